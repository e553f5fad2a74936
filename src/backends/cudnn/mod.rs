mod locate;
use super::*;
pub use locate::Installation;
pub struct Api;
impl Api {
    pub fn load(_: &Installation) -> Attempt<&'static Self> {
        Err(Failure::Broken("not built".into()))
    }
    pub fn version_text(&self) -> String {
        String::new()
    }
}
pub struct Cudnn;
impl Cudnn {
    pub fn new(
        _: &Api,
        _: &cuda::Gpu,
        _: &Settings,
        _: Option<crate::errata::Errata>,
    ) -> Attempt<Self> {
        Ok(Self)
    }
}
impl cuda::GpuBackend for Cudnn {
    fn modes(&mut self, _: &cuda::Gpu, _: &crate::case::Case, _: &Request) -> Attempt<Vec<Mode>> {
        Ok(Vec::new())
    }
    fn run(&mut self, _: &str, _: &cuda::Stage) -> Attempt {
        Ok(())
    }
}

//! bnaudit's own CUDA kernels: the second opinion when cuDNN is flagged.

use super::cuda::{Gpu, GpuBackend, Stage};
use super::nvrtc::Nvrtc;
use super::{Attempt, Failure, Mode, Request};
use crate::case::Case;

pub struct Custom {
    _nvrtc: Nvrtc,
}

impl Custom {
    pub fn new(nvrtc: Nvrtc) -> Self {
        Self { _nvrtc: nvrtc }
    }

    pub fn saved_statistics(&mut self, _: &Stage) -> Attempt<[u64; 2]> {
        Err(Failure::Unsupported("there is no custom batchnorm".into()))
    }
}

impl GpuBackend for Custom {
    fn modes(&mut self, _: &Gpu, _: &Case, _: &Request) -> Attempt<Vec<Mode>> {
        Ok(Vec::new())
    }

    fn run(&mut self, mode: &str, _: &Stage) -> Attempt {
        Err(Failure::Broken(format!("there is no mode `{mode}`")))
    }
}

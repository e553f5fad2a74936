//! NVRTC, which compiles CUDA sources at run time and needs no GPU to do so.

mod apart;
mod compile;
mod locate;

use std::path::PathBuf;

use apart::Task;
pub use apart::serve_compiler;
use compile::Compiler;

use super::cache::Cache;
use super::cuda::{Gpu, Module};
use crate::worker::{Attempt, Failure};

/// Spelt out, so that the arithmetic does not depend on NVRTC's defaults.
const ARITHMETIC: [&str; 4] = ["--fmad=true", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

/// A loaded NVRTC.
#[derive(Clone, Debug)]
pub struct Nvrtc {
    /// Where it was looked for first.
    near: Vec<PathBuf>,
    version: (i32, i32),
    /// The compute capabilities that it compiles for, as 10 · major + minor.
    architectures: Vec<i32>,
    /// The CUDA headers that were installed with it.
    headers: Option<PathBuf>,
    cache: Cache,
}

impl Nvrtc {
    /// Looks in the folders `near`, then on the loader's path, then in the CUDA toolkit.
    pub fn load(near: &[PathBuf]) -> Attempt<Self> {
        let (library, folder) = locate::open(near).map_err(Failure::Broken)?;
        let compiler = Compiler::new(library).map_err(Failure::Broken)?;
        let (version, architectures) = compiler.describe().map_err(Failure::Broken)?;
        let headers = folder.map(|folder| folder.join("../include")).filter(|path| path.is_dir());
        Ok(Self {
            near: near.to_vec(),
            version,
            architectures,
            headers,
            cache: Cache::of_user("kernels"),
        })
    }

    pub fn version(&self) -> String {
        format!("{}.{}", self.version.0, self.version.1)
    }

    /// Compiles one of bnaudit's own sources, which include no file, through the cache.
    pub fn compile_own(&self, source: &str, capability: (i32, i32)) -> Result<Vec<u8>, String> {
        let mut options = vec![self.target(capability)?, "--std=c++17".into()];
        options.extend(ARITHMETIC.map(String::from));
        // Entries without the first word were compiled beside cuDNN, and may have its options.
        let key = ["apart", &self.version(), &options.join(" "), source].join("\n");
        self.cache.get_or_make(&key, || self.compile(source, options))
    }

    /// Compiles a user's source. It is never cached: a header that it includes may have changed.
    pub fn compile_foreign(
        &self,
        source: &str,
        options: &[String],
        capability: (i32, i32),
    ) -> Result<Vec<u8>, String> {
        let mut options = options.to_vec();
        if !options.iter().any(|option| is_option(option, &["arch", "gpu-architecture"])) {
            options.push(self.target(capability)?);
        }
        if !options.iter().any(|option| is_option(option, &["std"])) {
            options.push("--std=c++17".into());
        }
        options.extend(self.headers.iter().map(|path| format!("-I{}", path.display())));
        self.compile(source, options)
    }

    fn compile(&self, source: &str, options: Vec<String>) -> Result<Vec<u8>, String> {
        let task = Task { near: self.near.clone(), source: source.to_owned(), options };
        // A unit test's program is not bnaudit.
        if cfg!(test) { task.run_here() } else { task.run_apart() }
    }

    /// Loads what this NVRTC compiled into the GPU's context.
    pub fn install(&self, gpu: &Gpu, image: &[u8]) -> Attempt<Module> {
        gpu.load(image).map_err(|failure| match failure {
            Failure::Crashed(reason) => Failure::Broken(format!(
                "the driver, which supports CUDA {}, refuses code from NVRTC {}: {reason}. Install \
                 an NVRTC that is no newer than the driver",
                gpu.cuda_version().unwrap_or_default(),
                self.version()
            )),
            other => other,
        })
    }

    fn target(&self, (major, minor): (i32, i32)) -> Result<String, String> {
        target(&self.architectures, 10 * major + minor).ok_or_else(|| {
            format!(
                "NVRTC {} does not compile for compute capability {major}.{minor}. Install an \
                 older one: pip install nvidia-cuda-nvrtc-cu12",
                self.version()
            )
        })
    }
}

/// A cubin where possible, since a driver refuses PTX from a newer NVRTC. For a GPU that is
/// newer than NVRTC, PTX that the driver translates.
fn target(architectures: &[i32], wanted: i32) -> Option<String> {
    let known = *architectures.iter().filter(|&&known| known <= wanted).max()?;
    let kind = if known == wanted { "sm" } else { "compute" };
    Some(format!("--gpu-architecture={kind}_{known}"))
}

fn is_option(option: &str, names: &[&str]) -> bool {
    option.trim_start_matches('-').split(['=', ' ']).next().is_some_and(|n| names.contains(&n))
}

#[cfg(test)]
impl Nvrtc {
    /// The NVRTC among NVIDIA's wheels, without a cache.
    pub fn from_wheels() -> Self {
        let wheels = std::env::var_os("BNAUDIT_WHEELS").expect("BNAUDIT_WHEELS names the wheels");
        let near = super::cudnn::Installation::at(wheels.as_ref()).unwrap().neighbours();
        Self { cache: Cache::default(), ..Self::load(&near).unwrap() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_is_newer_than_nvrtc_gets_ptx_and_an_older_one_nothing() {
        let target = |wanted| target(&[75, 80, 90], wanted);
        assert_eq!(target(90).unwrap(), "--gpu-architecture=sm_90");
        assert_eq!(target(120).unwrap(), "--gpu-architecture=compute_90");
        assert_eq!(target(70), None);
    }

    #[test]
    #[ignore = "needs NVIDIA's wheels"]
    fn wheels_of_nvrtc_11_are_found_and_compile() {
        let wheels = std::env::var_os("BNAUDIT_WHEELS_NVRTC11").expect("BNAUDIT_WHEELS_NVRTC11");
        let nvrtc = Nvrtc::load(&[PathBuf::from(wheels).join("nvidia/cuda_nvrtc/lib")]).unwrap();
        assert_eq!(nvrtc.version(), "11.8");
        let source = "extern \"C\" __global__ void one(float* y) { *y = 1; }";
        let compile = |capability| nvrtc.compile_foreign(source, &[], capability);
        assert!(compile((7, 0)).unwrap().starts_with(b"\x7fELF"));
        assert!(String::from_utf8(compile((12, 0)).unwrap()).unwrap().contains(".entry one"));
        assert!(compile((2, 0)).unwrap_err().contains("pip install"));
    }

    #[test]
    #[ignore = "needs NVIDIA's wheels"]
    fn wheels_compile_to_a_cubin_or_give_the_log() {
        let nvrtc = Nvrtc::from_wheels();
        let source = "extern \"C\" __global__ void one(float* y) { *y = ONE; }";
        let compile = |option: &str| nvrtc.compile_foreign(source, &[option.into()], (9, 0));
        assert!(compile("-DONE=1").unwrap().starts_with(b"\x7fELF"));
        assert!(compile("-DTWO=2").unwrap_err().contains("\"ONE\" is undefined"));
        assert!(compile("--no-such-option").unwrap_err().contains("--no-such-option"));
        assert!(compile("-DONE=\0").unwrap_err().contains("NUL"));
    }
}

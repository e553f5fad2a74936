//! Plans whose kernels cuDNN has compiled, kept on disk for other workers and later runs.

use std::env;
use std::path::Path;
use std::sync::Mutex;

use super::config::{Config, Plan};
use super::operation::Graph;
use crate::backends::native::cache::Cache;
use crate::backends::native::cuda::Gpu;
use crate::backends::native::cudnn::descriptors::Handle;
use crate::backends::native::libraries::{build_id, mapped_libraries};
use crate::case::Case;
use crate::system;
use crate::threads::lock;
use crate::worker::Attempt;

/// The starts of the names of the libraries and variables that can change a compiled plan.
const LIBRARIES: [&str; 3] = ["libcudnn", "libcuda.so", "libnvrtc.so"];
const VARIABLES: [&str; 4] = ["CUDNN_", "NVIDIA_TF32_", "CUDA_FORCE_", "CUDA_MPS_"];

pub struct PlanCache {
    cache: Cache,
    gpu: String,
    /// cuDNN opens its compiler only when it needs one. Until then this matches no stored plan,
    /// so another compiler's kernels are never taken.
    software: Mutex<String>,
}

impl PlanCache {
    pub fn new(gpu: &Gpu) -> Attempt<Self> {
        let gpu = format!("{} {}", gpu.name()?, gpu.multiprocessors()?);
        Ok(Self { cache: Cache::of_user("plans"), gpu, software: software().into() })
    }

    /// `case` is the one that the graph was made of.
    pub fn plan(
        &self,
        config: &Config,
        graph: &Graph,
        case: &Case,
        handle: Handle,
    ) -> Attempt<Plan> {
        if !config.compiles(graph) {
            return config.plan(graph, handle);
        }
        let key = || format!("{}\n{}\n{case}\n{config}", self.gpu, lock(&self.software));
        if let Some(Ok(plan)) = self.cache.get(&key()).map(|saved| Plan::restore(&saved, handle)) {
            return Ok(plan);
        }
        let plan = config.plan(graph, handle)?;
        system::return_freed_memory();
        *lock(&self.software) = software();
        if let Ok(saved) = plan.save() {
            self.cache.put(&key(), &saved);
        }
        Ok(plan)
    }
}

/// Tells this program, with the libraries that it has mapped and their settings, from any other.
fn software() -> String {
    let mut files = mapped_libraries(&LIBRARIES);
    files.insert("/proc/self/exe".into());
    let mut parts: Vec<_> = files.iter().map(|path| identity(path)).collect();
    let matters = |name: &str| VARIABLES.iter().any(|start| name.starts_with(start));
    let variables = env::vars_os().filter(|(name, _)| matters(&name.to_string_lossy()));
    parts.extend(variables.map(|variable| format!("{variable:?}")));
    parts.sort();
    parts.join("\n")
}

/// A build id stays the same where a CI job installs the file anew.
fn identity(path: &Path) -> String {
    let stamp = || format!("{:?}", path.metadata().map(|it| (it.len(), it.modified())));
    format!("{:?} {}", path.file_name(), build_id(path).unwrap_or_else(stamp))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_known_by_its_build_and_not_by_its_folder() {
        let (program, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
        let other = folder.path().join(program.file_name().unwrap());
        std::fs::copy(&program, &other).unwrap();
        assert_eq!(identity(&other), identity(&program));
        std::fs::write(&other, "one").unwrap();
        let before = identity(&other);
        std::fs::write(&other, "another").unwrap();
        assert!(before != identity(&program) && before != identity(&other));
    }
}

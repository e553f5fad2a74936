//! What a worker found and really loaded.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use object::Object;
use serde::{Deserialize, Serialize};

use crate::report::Library;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Each is absent if it was not asked for, and otherwise there or the reason why not.
    pub gpu: Option<Result<GpuFacts, String>>,
    pub cudnn: Option<Result<String, String>>,
    pub nvrtc: Option<Result<String, String>>,
    /// There is no driver, or it sees no device. A broken driver is not absent.
    pub gpu_absent: bool,
    pub cupti: bool,
    pub driver: Option<String>,
    pub libraries: Vec<Library>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuFacts {
    pub name: String,
    pub compute_capability: String,
    pub cuda: String,
    pub visible: usize,
    pub free_bytes: u64,
}

impl Facts {
    /// What was asked for and could not be had.
    pub fn problems(&self) -> Vec<String> {
        let gpu = self.gpu.clone().and_then(Result::err).map(|e| format!("no usable GPU: {e}"));
        let cudnn = self
            .cudnn
            .clone()
            .and_then(Result::err)
            .map(|e| format!("cuDNN cannot be audited: {e}"));
        let nvrtc = self.nvrtc.clone().and_then(Result::err).map(|e| {
            format!("the custom kernels cannot be audited: {e}. To leave them out, give --modes 'cudnn/*'")
        });
        [gpu, cudnn, nvrtc].into_iter().flatten().collect()
    }

    /// Adds what a later look, or another worker of the same setup, has found.
    pub fn add_libraries(&mut self, libraries: Vec<Library>) {
        self.libraries.extend(libraries);
        self.libraries.sort();
        self.libraries.dedup();
    }

    /// Notes the NVIDIA libraries among `files` that can change a result.
    pub fn note_libraries(&mut self, files: &BTreeSet<PathBuf>) {
        let library = |path: &PathBuf| {
            let name = path.file_name()?.to_string_lossy().into_owned();
            let matters = ["libcudnn", "libcuda.so", "libcublasLt", "libnvrtc"]
                .iter()
                .any(|p| name.starts_with(p));
            matters.then(|| Library { name, build_id: build_id(path) })
        };
        self.libraries = files.iter().filter_map(library).collect();
        self.libraries.sort();
        let in_name = self.libraries.iter().find_map(|l| l.name.strip_prefix("libcuda.so."));
        self.driver = in_name.filter(|v| v.contains('.')).map(str::to_owned).or_else(|| {
            let line = fs::read_to_string("/proc/driver/nvidia/version").ok()?;
            let is_version = |word: &&str| {
                word.contains('.') && word.split('.').all(|n| n.parse::<u32>().is_ok())
            };
            line.split_whitespace().find(is_version).map(str::to_owned)
        });
    }
}

fn build_id(path: &Path) -> Option<String> {
    let file = object::ReadCache::new(File::open(path).ok()?);
    let elf = object::read::elf::ElfFile64::<object::Endianness, _>::parse(&file).ok()?;
    Some(elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect())
}

//! What a report says of the libraries that workers have mapped.

use std::fs;
use std::path::PathBuf;

use crate::backends::native::libraries::build_id;
use crate::report::Library;

/// Sorted by name.
pub fn identify<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Vec<Library> {
    let library = |path: &PathBuf| {
        let name = path.file_name()?.to_string_lossy().into_owned();
        Some(Library { name, build_id: build_id(path) })
    };
    let mut libraries: Vec<_> = files.filter_map(library).collect();
    libraries.sort();
    libraries.dedup();
    libraries
}

/// The version of the NVIDIA driver, from its library's name or else from the kernel.
pub fn driver_version(libraries: &[Library]) -> Option<String> {
    let in_name = libraries.iter().find_map(|library| library.name.strip_prefix("libcuda.so."));
    in_name.filter(|version| version.contains('.')).map(str::to_owned).or_else(|| {
        let line = fs::read_to_string("/proc/driver/nvidia/version").ok()?;
        let is_version =
            |word: &&str| word.contains('.') && word.split('.').all(|n| n.parse::<u32>().is_ok());
        line.split_whitespace().find(is_version).map(str::to_owned)
    })
}

//! NVIDIA's shared libraries: where toolkits keep them, loading one, and which are loaded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use libloading::Library;
use object::Object;

/// These folders of each CUDA toolkit.
pub fn in_toolkits(folders: [&str; 2]) -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let roots = named.filter(|root| !root.is_empty()).map(PathBuf::from);
    roots.chain(["/usr/local/cuda".into()]).flat_map(move |root| folders.map(|at| root.join(at)))
}

pub fn open(path: &Path) -> Result<Library, String> {
    // SAFETY: loading runs the library's initialisers, which is one reason for the worker process.
    unsafe { Library::new(path) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        format!("{} cannot be loaded: {cause}", path.display())
    })
}

/// The files that this process has mapped.
pub fn mapped_files() -> BTreeSet<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..]))).collect()
}

/// Those whose name has one of these starts.
pub fn mapped_libraries(starts: &[&str]) -> BTreeSet<PathBuf> {
    let mut files = mapped_files();
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        starts.iter().any(|start| name.starts_with(start))
    });
    files
}

/// The hash that the linker left in a program or library.
pub fn build_id(path: &Path) -> Option<String> {
    let file = object::ReadCache::new(fs::File::open(path).ok()?);
    let elf = object::read::elf::ElfFile64::<object::Endianness, _>::parse(&file).ok()?;
    Some(elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect())
}

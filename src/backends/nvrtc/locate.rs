//! Finds NVRTC and loads it where cudarc will come upon it.
//!
//! cudarc opens the library by bare name only. The loader matches that name against the libraries
//! that are loaded already, so opening one by path first decides which cudarc gets.

use std::path::{Path, PathBuf};
use std::{env, fs};

use cudarc::nvrtc::sys;
use libloading::Library;

const NAMES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];
/// From a cuDNN wheel's `lib` folder to those of NVRTC's wheels.
const NEIGHBOURS: [&str; 3] = ["", "../../cu13/lib", "../../cuda_nvrtc/lib"];

/// Gives the library's folder, unless the loader found it by itself.
pub fn open(near: &[PathBuf]) -> Result<Option<PathBuf>, String> {
    let mut refusals = String::new();
    let mut first_of = |folders: Vec<PathBuf>| {
        folders.into_iter().find(|folder| {
            open_in(folder).unwrap_or_else(|cause| {
                refusals += &format!(" ({cause})");
                false
            })
        })
    };
    let around = near.iter().flat_map(|folder| NEIGHBOURS.map(|step| folder.join(step)));
    if let Some(folder) = first_of(around.collect()) {
        return Ok(Some(folder));
    }
    if is_present() {
        return Ok(None);
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let toolkits = toolkits.filter(|root| !root.is_empty()).map(PathBuf::from);
    let toolkits = toolkits.chain(["/usr/local/cuda".into()]);
    let folders = toolkits.flat_map(|root| ["lib64", "lib"].map(|name| root.join(name)));
    first_of(folders.collect()).map(Some).ok_or_else(|| {
        format!(
            "NVRTC (libnvrtc.so) was not found{refusals}. Install it beside cuDNN with `pip install \
             nvidia-cuda-nvrtc` (CUDA 12: nvidia-cuda-nvrtc-cu12), or set CUDA_HOME to a toolkit"
        )
    })
}

fn is_present() -> bool {
    // SAFETY: this only loads NVRTC. Every other cudarc call panics without it.
    unsafe { sys::is_culib_present() }
}

fn open_in(folder: &Path) -> Result<bool, String> {
    let Some(library) = NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
    else {
        return Ok(false);
    };
    // A wheel's NVRTC has no RUNPATH, so it finds its builtins only if they are loaded already.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so.") {
            keep_loaded(&entry.path())?;
        }
    }
    keep_loaded(&library)?;
    Ok(is_present())
}

fn keep_loaded(path: &Path) -> Result<(), String> {
    // SAFETY: NVRTC's initialisers have no preconditions, and it is never unloaded.
    let library = unsafe { Library::new(path) };
    library.map(std::mem::forget).map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        format!("{} does not load: {cause}", path.display())
    })
}

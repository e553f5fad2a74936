//! The Python source of the worker and the recorder. It is embedded, so that nothing is installed where it runs.

use std::{fs, io};

use tempfile::TempDir;

macro_rules! modules {
    ($($name:literal),*) => {
        &[$((concat!($name, ".py"), include_str!(concat!("../../../python/bnaudit/", $name, ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules!(
    "__init__",
    "arena",
    "backend",
    "bytecode",
    "case",
    "compiler",
    "cudnn",
    "environment",
    "failures",
    "flags",
    "functions",
    "impact/__init__",
    "impact/arm",
    "impact/batchnorm",
    "impact/builtin",
    "impact/exact",
    "impact/library",
    "impact/problem",
    "impact/seeds",
    "impact/user",
    "job",
    "kernels",
    "mode",
    "modes",
    "ops/__init__",
    "ops/attention",
    "ops/batchnorm",
    "ops/conv",
    "ops/dropout",
    "ops/norms",
    "ops/op",
    "ops/softmax",
    "ops/statistics",
    "poison",
    "recorder/__init__",
    "recorder/bundle",
    "recorder/calls",
    "recorder/capture",
    "recorder/compiled",
    "recorder/gradients",
    "recorder/hook",
    "recorder/imports",
    "recorder/intercept",
    "recorder/layers",
    "recorder/placement",
    "recorder/records",
    "recorder/sitecustomize",
    "recorder/startup",
    "recorder/used",
    "recorder/values",
    "release",
    "repro",
    "script",
    "stage",
    "tensors",
    "timing",
    "worker"
);

/// A temporary folder that Python runs as the worker.
pub fn unpack() -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("bnaudit-worker-").tempdir()?;
    fs::write(folder.path().join("__main__.py"), "from bnaudit.worker import main\n\nmain()\n")?;
    for (name, source) in MODULES {
        let path = folder.path().join("bnaudit").join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, source)?;
    }
    Ok(folder)
}

/// `bnaudit_hook.py` with the modules that it needs inside it.
pub fn hook() -> String {
    const HOOK: &str = include_str!("../../../python/bnaudit_hook.py");
    const EMPTY: &str = "SOURCES: dict[str, str] = {}";
    let is_needed = |name: &str| {
        name.starts_with("recorder/") || ["__init__.py", "flags.py", "release.py"].contains(&name)
    };
    let modules = MODULES.iter().filter(|module| is_needed(module.0));
    let entries: String =
        modules.map(|(name, source)| format!("\"bnaudit/{name}\": r'''{source}''',\n")).collect();
    HOOK.replace(EMPTY, &EMPTY.replace("{}", &format!("{{\n{entries}}}")))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    fn check(source: &Path, unpacked: &Path) {
        for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let copy = unpacked.join(path.file_name().unwrap());
            if path.is_dir() {
                check(&path, &copy);
            } else if path.extension().is_some_and(|it| it == "py") {
                assert!(copy.exists(), "{} is not embedded", path.display());
            }
        }
    }

    #[test]
    fn every_module_is_embedded() {
        check(Path::new("python/bnaudit"), &super::unpack().unwrap().path().join("bnaudit"));
    }
}

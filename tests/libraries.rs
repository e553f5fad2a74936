//! Drivers and cuDNN copies that are missing, broken or misbehaving.

mod common;

use std::path::PathBuf;
use std::process::Command;

use common::{Folder, Ran, Screens, repo, results};
use serde_json::Value;

const CONFIG: &str = "timeout = 2\n[[softmax]]\nshapes = [[4, 50]]\ndtypes = 'f32'\n\
                      passes = 'forward'\ninputs = 'normal'\n";
const RUN: &str = "run --config c.toml --cudnn cudnn --modes cudnn/* --out r.json";

/// A folder with a config, a stub driver in `driver/` and a stub cuDNN in `cudnn/`.
fn stubs() -> Folder {
    let folder = Folder::new();
    folder.write("c.toml", CONFIG);
    compile(&folder, repo("tests/stubs/cuda.c"), "driver/libcuda.so.999.1", 0);
    std::os::unix::fs::symlink("libcuda.so.999.1", folder.path("driver/libcuda.so")).unwrap();
    install_cudnn(&folder, "cudnn", 0);
    folder
}

fn install_cudnn(folder: &Folder, place: &str, minor: u32) {
    compile(folder, repo("tests/stubs/cudnn.c"), &format!("{place}/libcudnn.so.9"), minor);
    for part in ["graph", "ops"] {
        let empty = folder.write("empty.c", "int part;");
        compile(folder, empty, &format!("{place}/libcudnn_{part}.so.9"), minor);
    }
}

fn compile(folder: &Folder, source: PathBuf, library: &str, minor: u32) {
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O1", &format!("-DMINOR={minor}"), "-o"]);
    assert!(cc.arg(folder.write(library, "")).arg(source).arg("-lm").status().unwrap().success());
}

fn run(folder: &Folder, arguments: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = folder.command(arguments);
    // No Python, cuDNN or setting of this machine may show on a screen.
    command.env_clear().env("LD_LIBRARY_PATH", "driver").env("PATH", "bin");
    Ran::by(command.envs(variables.iter().copied()))
}

fn result(folder: &Folder, mode: &str) -> Value {
    results(&folder.json("r.json"))
        .into_iter()
        .find(|result| result["mode"] == mode)
        .unwrap()
        .clone()
}

#[test]
fn a_sound_library_passes_and_the_report_holds_no_path() {
    let folder = stubs();
    run(&folder, RUN, &[("NVIDIA_TF32_OVERRIDE", "0")]).exits(0);
    let environment = &folder.json("r.json")["environment"];
    assert_eq!((&environment["gpu"], &environment["cudnn"]), (&"Stub GPU".into(), &"9.0.0".into()));
    assert_eq!(environment["variables"]["NVIDIA_TF32_OVERRIDE"], "0");
    assert!(
        environment["libraries"]
            .as_array()
            .unwrap()
            .iter()
            .any(|l| l["name"] == "libcudnn_ops.so.9")
    );
    assert_eq!(result(&folder, "cudnn/accurate")["same_bits_as"], "cudnn/fast");
    assert!(!folder.read("r.json").contains(folder.root().to_str().unwrap()));
}

#[test]
fn a_faulty_mode_costs_one_result() {
    let screens = Screens::new();
    let folder = stubs();
    for (fault, verdict, detail, code) in [
        ("abort", "crashed", "the last words", 1),
        ("hang", "crashed", "timeout of 2 s", 1),
        ("error", "crashed", "status 5000", 1),
        ("refuse", "unsupported", "status 3000", 0),
        ("idle", "destroying", r#""nan_count":200"#, 1),
        ("idle-then-refuse", "destroying", r#""nan_count":200"#, 1),
        ("overrun", "destroying", "wrote past the end of y", 1),
        ("underrun", "destroying", "wrote before the start of y", 1),
        ("input", "destroying", "changed its input x", 1),
        ("second-run", "destroying", r#""deterministic":false"#, 1),
    ] {
        run(&folder, RUN, &[("STUB_FAULT", fault)]).exits(code).shown(&screens);
        let fast = result(&folder, "cudnn/fast");
        assert!(fast["verdict"] == verdict && fast.to_string().contains(detail), "{fault}: {fast}");
        assert_eq!(result(&folder, "cudnn/accurate")["verdict"], "ok", "{fault}");
        assert_eq!(folder.json("r.json")["complete"], true);
    }
}

#[test]
fn a_mode_whose_time_is_known_still_gets_every_repeat() {
    let folder = stubs();
    folder.write("c.toml", format!("{CONFIG}seeds = [1, 2]"));
    run(&folder, &format!("{RUN} --jobs 1"), &[("STUB_FAULT", "sixth-run")]).exits(1);
    let report = folder.json("r.json");
    let fast = results(&report).into_iter().filter(|result| result["mode"] == "cudnn/fast");
    let seen: Vec<_> = fast.map(|r| format!("{} {}", r["deterministic"], r["time_us"])).collect();
    assert_eq!(seen, ["true 10.0", "false 10.0"]);
}

#[test]
fn a_broken_or_old_driver_is_incomplete_and_never_falls_back() {
    let screens = Screens::new();
    let folder = stubs();
    run(&folder, "run", &[("STUB_DRIVER", "10020")]).exits(3).shown(&screens);
    run(&folder, "run", &[("STUB_INIT", "803")]).exits(3).shown(&screens);
    run(&folder, "run --device cuda:1", &[]).exits(3).shown(&screens);
    run(&folder, "doctor", &[("STUB_INIT", "803")]).exits(3).says("DRIVER_MISMATCH");
}

#[test]
fn a_gpu_out_of_memory_skips_the_case_and_keeps_the_others() {
    let screens = Screens::new();
    let folder = stubs();
    folder.write("c.toml", CONFIG.replace("[[4, 50]]", "[[1000, 1000], [4, 50]]"));
    run(&folder, RUN, &[("STUB_MEMORY", "1000000")]).exits(3).shown(&screens);
    let report = folder.json("r.json");
    let verdicts: Vec<_> = results(&report).iter().map(|result| &result["verdict"]).collect();
    assert_eq!(verdicts, ["skipped", "skipped", "ok", "ok"]);
}

#[test]
fn several_workers_give_the_results_of_one_worker_even_where_memory_is_short() {
    let screens = Screens::new();
    let folder = stubs();
    let shapes: Vec<_> = (1..=12).map(|rows| [rows * 100, 1000]).collect();
    folder.write("c.toml", CONFIG.replace("[[4, 50]]", &format!("{shapes:?}")));
    run(&folder, &format!("{RUN} --jobs 1"), &[]).exits(0);
    let alone = folder.json("r.json")["results"].clone();
    let several = format!("{RUN} --jobs 4 --memory 8G");
    run(&folder, &several, &[("STUB_BUSY", "busy")]).exits(0);
    assert!(folder.path("busy").exists());
    let on_gpu = |all: &Value| all.as_array().unwrap()[common::CONTROLS..].to_vec();
    assert_eq!(on_gpu(&folder.json("r.json")["results"]), on_gpu(&alone));

    run(&folder, &several, &[("STUB_FAULT", "abort")]).exits(1).shown(&screens);
}

#[test]
fn a_crash_that_does_not_come_again_alone_is_a_warning() {
    let screens = Screens::new();
    let folder = stubs();
    folder.write("c.toml", CONFIG.replace("[[4, 50]]", "[[4, 50], [8, 50]]"));
    let fault = [("STUB_FAULT", "error-once")];
    run(&folder, &format!("{RUN} --jobs 2 --memory 8G"), &fault).exits(0).shown(&screens);
    std::fs::remove_file(folder.path("failed")).unwrap();
    run(&folder, &format!("{RUN} --jobs 1"), &fault).exits(1).shown(&screens);
}

#[test]
fn a_misaligned_case_is_never_run_beside_other_workers() {
    let folder = stubs();
    folder.write("c.toml", CONFIG.replace("[[4, 50]]", "[[4, 50], [8, 50]]") + "offsets = 1");
    // Beside another worker, this crash would get a second try, which it passes.
    run(&folder, &format!("{RUN} --jobs 2 --memory 8G"), &[("STUB_FAULT", "error-once")]).exits(1);
    let report = folder.json("r.json");
    let verdicts: Vec<_> = results(&report).iter().map(|result| &result["verdict"]).collect();
    assert_eq!(verdicts.iter().filter(|verdict| **verdict == "crashed").count(), 1);
    assert_eq!(verdicts.len(), 4);
}

#[test]
fn an_audit_that_loses_its_gpu_ends_at_once_and_can_be_resumed() {
    let screens = Screens::new();
    let folder = stubs();
    let shapes: Vec<_> = (1..=60).map(|rows| [rows, 50]).collect();
    folder.write("c.toml", CONFIG.replace("[[4, 50]]", &format!("{shapes:?}")));
    let audit = format!("{RUN} --jobs 1");
    run(&folder, &audit, &[("STUB_FAULT", "lose-gpu")]).exits(1).shown(&screens);
    assert!(
        folder.read("lost").len() < 30,
        "it tried to start a worker for each case that was left"
    );
    assert_eq!(folder.json("r.json")["complete"], false);
    std::fs::remove_file(folder.path("lost")).unwrap();
    run(&folder, &format!("{audit} --resume"), &[]).exits(0);
    assert_eq!(results(&folder.json("r.json")).len(), 120);
}

#[test]
fn a_config_is_audited_on_the_cudnn_that_logged_it_or_says_otherwise() {
    let screens = Screens::new();
    let folder = stubs();
    install_cudnn(&folder, "venv/lib", 19);
    folder.write(
        "c.toml",
        format!("notes = ['logged by cuDNN 9.19.0']\n{CONFIG}used = 'cudnn/fast'"),
    );
    run(&folder, RUN, &[]).exits(0).shown(&screens);
    run(&folder, &format!("{RUN} --fail-scope used"), &[]).exits(3).shown(&screens);
    run(&folder, "diff r.json r.json --fail-scope used", &[]).exits(3).shown(&screens);

    let unnamed = RUN.replace("--cudnn cudnn", "--fail-scope used");
    run(&folder, &unnamed, &[("CUDNN_PATH", "cudnn"), ("VIRTUAL_ENV", "venv")]).exits(0);
    assert_eq!(folder.json("r.json")["environment"]["cudnn"], "9.19.0");
}

#[test]
fn another_cudnn_in_the_active_pytorch_is_named() {
    let screens = Screens::new();
    let folder = stubs();
    folder.write("packages/torch/__init__.py", "");
    install_cudnn(&folder, "packages/nvidia/cudnn/lib", 19);
    let active = [("PYTHONPATH", "packages"), ("PATH", "/usr/local/bin:/usr/bin")];
    run(&folder, RUN, &active).exits(0).shown(&screens);
    run(&folder, &RUN.replace("--cudnn cudnn", "--cudnn packages"), &active).exits(0);
    assert_eq!(folder.json("r.json").get("warnings"), None);
}

#[test]
fn a_missing_or_mismatched_part_is_incomplete() {
    let screens = Screens::new();
    let folder = stubs();
    run(&folder, RUN, &[("STUB_MISMATCH", "1")]).exits(3).shown(&screens);

    let other = folder.path("driver/libcudnn_ops.so.9");
    std::fs::copy(folder.path("cudnn/libcudnn_ops.so.9"), &other).unwrap();
    run(&folder, RUN, &[("LD_PRELOAD", other.to_str().unwrap())]).exits(3).shown(&screens);

    folder
        .write("c.toml", format!("{CONFIG}[[conv]]\nshapes = [1, 1, 4, 4]\nfilter = [1, 1, 1, 1]"));
    run(&folder, RUN, &[]).exits(3).shown(&screens);
    assert_eq!(result(&folder, "cudnn/accurate")["verdict"], "ok");

    std::fs::remove_file(folder.path("cudnn/libcudnn_ops.so.9")).unwrap();
    run(&folder, RUN, &[]).exits(3).shown(&screens);
    run(&folder, "run --cudnn driver", &[]).exits(2).shown(&screens);
}

#[test]
fn without_nvrtc_cudnn_is_still_audited_but_the_audit_is_incomplete() {
    let screens = Screens::new();
    let folder = stubs();
    // A file that is no library, in the first place that is searched, hides any real one.
    folder.write("cudnn/libnvrtc.so.13", "");
    run(&folder, "run --config c.toml --cudnn cudnn --out r.json", &[]).exits(3).shown(&screens);
    assert_eq!(result(&folder, "cudnn/accurate")["verdict"], "ok");
}

#[test]
fn cudnn_is_found_by_file_folder_environment_or_variable() {
    let folder = stubs();
    let lib = "venv/lib/python3.12/site-packages/nvidia/cudnn/lib";
    folder.write("venv/bin/python3", "");
    std::fs::create_dir_all(folder.path(lib)).unwrap();
    std::fs::rename(folder.path("cudnn"), folder.path(lib)).unwrap();
    for path in ["venv", "venv/bin/python3", lib, &format!("{lib}/libcudnn.so.9")] {
        run(&folder, &format!("doctor --cudnn {path}"), &[]).says("9.0.0");
    }
    for variable in ["CUDNN_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
        run(&folder, "doctor", &[(variable, "venv")]).says("9.0.0").says(variable);
    }
}

#[test]
#[ignore = "needs NVIDIA's wheels"]
fn wheels_of_cudnn_8_and_9_load_whatever_else_is_on_the_path() {
    let wheels = |name| PathBuf::from(std::env::var_os(name).expect(name));
    let (nine, eight) = (wheels("BNAUDIT_WHEELS"), wheels("BNAUDIT_WHEELS_CUDNN8"));
    let folder = stubs();
    for (wheels, version, part) in
        [(nine, "9.19.0", "libcudnn_ops.so.9"), (eight, "8.9.7", "libcudnn_ops_train.so.8")]
    {
        let mut doctor = folder.command("doctor --cudnn");
        doctor.arg(wheels).env("LD_LIBRARY_PATH", folder.path("cudnn"));
        Ran::of(doctor.output().unwrap()).says(&format!("cuDNN    {version}")).says(part);
    }
}

/// The stub driver runs no kernel, so a mode that gets as far as its launch leaves NaN.
#[test]
#[ignore = "needs NVIDIA's wheels"]
fn wheels_compile_a_kernel_for_a_worker_and_again_if_its_cache_is_damaged() {
    let (folder, wheels) = (stubs(), std::env::var("BNAUDIT_WHEELS").unwrap());
    let (cache, toolkit) = (folder.path("cache"), format!("{wheels}/nvidia/cu13"));
    let variables = [("XDG_CACHE_HOME", cache.to_str().unwrap()), ("CUDA_HOME", &toolkit)];
    let audit = || {
        run(&folder, "run --config c.toml --modes custom/* --out r.json", &variables).exits(1);
        assert_eq!(result(&folder, "custom/online")["outputs"][0]["nan_count"], 200);
    };
    audit();
    let files = std::fs::read_dir(cache.join("bnaudit/kernels")).unwrap();
    let entry = files.map(|file| file.unwrap().path()).find(|it| it.extension().is_none()).unwrap();
    let whole = std::fs::read(&entry).unwrap();
    std::fs::write(&entry, &whole[..100]).unwrap();
    audit();
    assert!(std::fs::read(&entry).unwrap() == whole);
}

#[test]
#[ignore = "needs NVIDIA's wheels"]
fn wheels_of_the_newest_cudnn_load() {
    let folder = stubs();
    let mut doctor = folder.command("doctor --cudnn");
    doctor.arg(std::env::var_os("BNAUDIT_WHEELS_NEWEST").expect("BNAUDIT_WHEELS_NEWEST"));
    Ran::of(doctor.output().unwrap()).says("cuDNN    9.29.0").says("libcudnn_ops.so.9");
}

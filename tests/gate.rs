//! `bnaudit gate`, and merging real shards. The host never loads its cuDNN, so an empty file does.

mod common;

use common::{Folder, Screens, list, repo, results};
use serde_json::{Value, json};

const CONFIG: &str = r#"
device = "host"

[[softmax]]
shapes = [[8, 100], [3, 700]]
dtypes = "f32"
inputs = ["normal", "shifted-logits"]

[[batchnorm]]
shapes = [[4, 3, 9, 9]]
dtypes = "bf16"
inputs = "normal"
"#;

fn project() -> Folder {
    let folder = Folder::new();
    folder.write("audit.toml", CONFIG);
    folder.write("cudnn/libcudnn.so.9", "");
    folder
}

/// Stores `old.json` as if another driver had made it, and returns it.
fn baseline(folder: &Folder, flags: &str) -> Value {
    folder.run(&format!("run {flags} --out old.json")).exits(0);
    let mut report = folder.json("old.json");
    report["environment"]["driver"] = json!("570.1");
    folder.write("old.json", report.to_string());
    report
}

fn untimed(mut report: Value) -> Value {
    for result in report["results"].as_array_mut().unwrap() {
        result["time_us"] = Value::Null;
    }
    report["results"].take()
}

#[test]
fn the_same_library_on_both_sides_is_no_pass() {
    let screens = Screens::new();
    let folder = project();
    let flags = "--config audit.toml --save-old a.json --save-new b.json.gz --out d.json";
    folder.run(&format!("gate --old cudnn --new cudnn {flags}")).exits(3).shown(&screens);
    assert_eq!(folder.json("d.json")["passed"], false);
    folder.run("diff a.json b.json.gz").exits(0);
    folder.run("gate --old a.json --new cudnn").exits(3).shown(&screens);
}

#[test]
fn a_stored_report_supplies_the_config() {
    let screens = Screens::new();
    let folder = project();
    let old = baseline(&folder, "--config audit.toml --modes host/* --shard 2/2");
    std::fs::remove_file(folder.path("audit.toml")).unwrap();
    folder.run("gate --old old.json --new cudnn --save-new new.json").exits(0).shown(&screens);
    assert_eq!(untimed(folder.json("new.json")), untimed(old));
    folder.run("gate --old old.json --new cudnn --shard 1/2").exits(3).shown(&screens);
}

#[test]
fn bad_arguments_are_refused_before_any_work() {
    let screens = Screens::new();
    let folder = project();
    baseline(&folder, "--config audit.toml");
    for flags in [
        "--old cudnn --new old.json",
        "--old typo --new cudnn",
        "--old old.json --new cudnn --save-new old.json",
        "--old cudnn --new cudnn --save-old a.json --save-new a.json",
    ] {
        folder.run(&format!("gate --device host {flags}")).exits(2).shown(&screens);
    }
}

#[test]
fn a_changed_bundle_is_not_compared() {
    let screens = Screens::new();
    let folder = project();
    let bundle = |name: &str| std::fs::read(repo("tests/data/recorded").join(name)).unwrap();
    folder.write("job/layer.safetensors", bundle("softmax-accurate-f32-normal.safetensors"));
    folder.write("job/audit.toml", "device = 'host'\n[[softmax]]\nbundles = ['layer.safetensors']");
    baseline(&folder, "--config job/audit.toml");
    folder.run("gate --old old.json --new cudnn").exits(0);
    folder.write("job/layer.safetensors", bundle("softmax-fast-f32-normal.safetensors"));
    folder.run("gate --old old.json --new cudnn").exits(3).shown(&screens);
}

#[test]
fn merged_shards_equal_one_run() {
    let folder = project();
    folder.run("run --config audit.toml --out whole.json").exits(0);
    for i in 1..=3 {
        folder.run(&format!("run --config audit.toml --shard {i}/3 --out {i}.json")).exits(0);
    }
    folder.run("report 3.json 1.json 2.json --judge --out merged.json").exits(0);
    let (merged, whole) = (folder.json("merged.json"), folder.json("whole.json"));
    assert_eq!(merged["environment"], whole["environment"]);
    assert_eq!(untimed(merged), untimed(whole));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reruns_pass_and_turning_tf32_on_fails() {
    let folder = Folder::new();
    let config = "[[conv]]\nshapes = [[16, 64, 28, 28]]\nfilter = [64, 64, 3, 3]\ndtypes = 'f32'\ninputs = 'normal'";
    folder.write("audit.toml", config);
    let audit = |name: &str| {
        folder.command(&format!("run --config audit.toml --fail-on never --out {name}"))
    };
    for command in [
        &mut audit("a.json"),
        &mut audit("b.json"),
        audit("exact.json").env("NVIDIA_TF32_OVERRIDE", "0"),
    ] {
        common::Ran::of(command.output().unwrap()).exits(0);
    }
    folder.run("diff a.json b.json").exits(0);
    folder.run("diff exact.json a.json").exits(1).says("NVIDIA_TF32_OVERRIDE");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_crash_of_the_call_for_dbias_leaves_the_engines_judged() {
    let folder = Folder::new();
    for keys in [
        "shape=1x248x16x127,filter=8x248x5x5,stride=2x2,padding=2x2,offset=255",
        "shape=3x256x1024,filter=256x104x3,stride=2,transposed=true,layout=nhwc,offset=1",
    ] {
        let case = format!("op=conv,{keys},bias=true,pass=backward-filter,dtype=f32");
        let modes = "cudnn/algo-0,cudnn/algo-1,cudnn/engine-0";
        folder.run(&format!("run --case {case} --modes {modes} --out r.json")).exits(1);
        let report = folder.json("r.json");
        let (sound, rest): (Vec<_>, Vec<_>) =
            common::results(&report).into_iter().partition(|result| result["verdict"] == "ok");
        assert_eq!((sound.len(), rest.len()), (2, 1), "{rest:?}");
        assert!(rest[0]["reason"].as_str().unwrap().starts_with("the call for dbias"), "{rest:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_bias_is_added_to_a_misaligned_y() {
    let case = "op=conv,shape=4x16x9x9,filter=32x16x3x3,bias=true,layout=nhwc,offset=1,beta=0.5";
    let (folder, modes) = (Folder::new(), "cudnn/implicit-gemm,cudnn/engine-0");
    folder.run(&format!("run --case {case} --modes {modes} --out r.json")).exits(0);
    let report = folder.json("r.json");
    let verdicts: Vec<_> = common::results(&report).iter().map(|it| &it["verdict"]).collect();
    assert_eq!(verdicts, ["ok", "ok"]);
}

#[test]
fn every_output_that_fails_is_named() {
    let screens = Screens::new();
    let folder = project();
    baseline(&folder, "--config audit.toml");
    // A socket's file passes the check before the audit, and cannot be written after it.
    for name in ["new.json", "diff.md"] {
        std::os::unix::net::UnixListener::bind(folder.path(name)).unwrap();
    }
    let ran = folder.run("gate --old old.json --new cudnn --save-new new.json --out diff.md");
    ran.exits(3).shown(&screens);
}

#[test]
fn a_baseline_with_the_same_bits_spares_the_references_and_changes_no_result() {
    let folder = Folder::new();
    folder.write("cudnn/libcudnn.so.9", "");
    folder.run("run --device host --suite smoke --ops conv,dropout --out old.json").exits(0);
    let gate = |old: &Value| {
        folder.write("old.json", old.to_string());
        folder
            .run("gate --old old.json --new cudnn --allow-unchanged --save-new new.json")
            .exits(0);
        folder.json("new.json")
    };
    let outputs = |report: &Value| {
        Vec::from_iter(list(&report["results"]).iter().map(|it| it["outputs"].clone()))
    };
    let old = folder.json("old.json");
    assert_eq!(outputs(&gate(&old)), outputs(&old));

    // A mark in the stored measurements shows which are taken over.
    let marked = |key: &str| {
        let mut old = old.clone();
        for result in old["results"].as_array_mut().unwrap() {
            result["outputs"][0]["max_ulps"] = json!(12345.0);
            result[key] = json!("0123456789abcdef");
        }
        old
    };
    let taken = |report: Value| {
        let is_marked = |it: &&Value| it["outputs"][0]["max_ulps"] == 12345.0;
        list(&report["results"]).iter().filter(is_marked).count()
    };
    assert_eq!(taken(gate(&marked("unread"))), results(&old).len());
    assert_eq!(taken(gate(&marked("outputs_digest"))), 0);
    let mut of_other_rule = marked("unread");
    of_other_rule["environment"]["verdict_rule"] = json!(2);
    assert_eq!(taken(gate(&of_other_rule)), 0);
}

#[test]
fn a_gate_times_its_suites_and_no_sound_case_of_a_config() {
    let folder = Folder::new();
    folder.write("cudnn/libcudnn.so.9", "");
    folder.write("own.toml", "[[softmax]]\nshapes = [[8, 100]]");
    for (source, is_timed) in [("--suite smoke --ops softmax", true), ("--config own.toml", false)]
    {
        let gate = "gate --old cudnn --new cudnn --device host --allow-unchanged --save-new r.json";
        folder.run(&format!("{gate} {source}")).exits(0);
        let report = folder.json("r.json");
        let is_as_said =
            |it: &&Value| it["time_us"].is_null() != is_timed && it["deterministic"] == true;
        assert!(results(&report).iter().all(is_as_said), "{source}");
    }
}

//! The commands that read reports, on the frozen reports that two releases wrote.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::{Folder, Ran, Screens, frozen, list, repo, results};
use serde_json::{Value, json};

const FIRST: [&str; 2] = ["first/default", "first/engines"];
const SECOND: [&str; 7] = [
    "second/default",
    "second/engines",
    "second/pytorch",
    "second/job",
    "second/flax",
    "second/custom-speed",
    "second/full",
];

/// Runs a command on frozen reports.
fn on(folder: &Folder, arguments: &str, names: &[&str]) -> Ran {
    Ran::by(folder.command(arguments).args(names.iter().map(|name| frozen(name))))
}

/// A frozen report as it is loaded today.
fn loaded(folder: &Folder, name: &str) -> Value {
    on(folder, "report --out r.json", &[name]).exits(0);
    folder.json("r.json")
}

#[test]
fn every_report_fits_one_screen_and_passes_against_itself() {
    let (folder, screens) = (Folder::new(), Screens::new());
    for name in FIRST.into_iter().chain(SECOND) {
        on(&folder, "report", &[name]).exits(0).fits().shown(&screens);
        on(&folder, "diff --out d.json", &[name, name]).exits(0);
        assert_eq!(folder.json("d.json")["environment_changes"], json!([]));
    }
}

#[test]
fn verbose_and_markdown_show_every_finding() {
    let (folder, screens) = (Folder::new(), Screens::new());
    for name in ["second/default", "second/pytorch", "second/job"] {
        on(&folder, "report --verbose --out r.md", &[name]).exits(0).shown(&screens);
        screens.add("r.md", &folder.read("r.md"));
    }
}

#[test]
fn a_jobs_minor_results_of_one_pass_are_one_finding() {
    let printed = on(&Folder::new(), "report --verbose", &["second/job"]).exits(0).stdout;
    let (_, minor) = printed.split_once("Findings of minor size").unwrap();
    assert_eq!(minor.matches("torch/eager, groupnorm backward").count(), 1, "{minor}");
}

#[test]
fn errata_block_the_engines_that_a_gpu_got_wrong() {
    let (folder, screens) = (Folder::new(), Screens::new());
    for name in ["first/engines", "second/engines", "second/default"] {
        on(&folder, "errata --out errata.json", &[name]).exits(0).shown(&screens);
        screens.add("errata.json", &folder.read("errata.json"));
    }
}

#[test]
fn the_default_scope_holds_pytorchs_batchnorm_and_names_what_it_lacks() {
    let (folder, screens) = (Folder::new(), Screens::new());
    for name in ["first/default", "second/default"] {
        on(&folder, "report --fail-scope default --out r.json", &[name]).exits(0).shown(&screens);
        let report = folder.json("r.json");
        let mut picks = results(&report);
        picks.retain(|result| result["op"] == "batchnorm" && result["default_pick"] == true);
        let modes: BTreeSet<_> = picks.iter().filter_map(|it| it["mode"].as_str()).collect();
        assert_eq!(modes, ["cudnn/persistent-ex", "cudnn/spatial-ex"].into());
    }
}

#[test]
fn faults_on_pointers_that_the_legacy_calls_do_not_take_are_no_crashes() {
    let report = loaded(&Folder::new(), "second/full");
    let verdict = |mode: &str, dtype: &str| {
        let is_it = |r: &&Value| r["mode"] == mode && r["case"].to_string().contains(dtype);
        results(&report).into_iter().find(is_it).unwrap()["verdict"].clone()
    };
    assert_eq!(verdict("cudnn/persistent-ex", "dtype=f16"), "unsupported");
    assert_eq!(verdict("cudnn/persistent-ex", "dtype=f32"), "crashed");
    assert_eq!(verdict("cudnn/engine-0", "dtype=f16"), "crashed");
}

#[test]
fn the_first_release_is_a_baseline_for_the_second() {
    let (folder, screens) = (Folder::new(), Screens::new());
    for (old, new) in FIRST.into_iter().zip(SECOND) {
        on(&folder, "diff", &[old, new]).exits(0).fits().shown(&screens);
    }
}

#[test]
fn baselines_of_both_releases_fail_a_worse_default_pick_and_a_lost_case() {
    let folder = Folder::new();
    for old in FIRST.into_iter().chain(SECOND.into_iter().take(4)) {
        let whole = loaded(&folder, &old.replace("first", "second"));
        let is_sound_pick = |r: &Value| r["default_pick"] == true && r["verdict"] == "ok";
        let place = list(&whole["results"]).iter().position(is_sound_pick).unwrap();
        let (mut worse, mut lost) = (whole.clone(), whole.clone());
        let pick = &mut worse["results"][place];
        pick["verdict"] = json!("destroying");
        pick["outputs_digest"] = json!("other bits");
        pick["outputs"][0]["verdict"] = json!("destroying");
        pick["outputs"][0]["relative_error"] = json!(0.5);
        pick["outputs"][0]["budget_ratio"] = json!(1e4);
        lost["results"].as_array_mut().unwrap().retain(|result| result["case"] != pick["case"]);
        for (new, exit) in [(whole, 0), (worse, 1), (lost, 3)] {
            folder.write("new.json", new.to_string());
            Ran::by(folder.command("diff").arg(frozen(old)).arg("new.json")).exits(exit);
        }
    }
}

/// A gate runs the config that its baseline holds, and compares only cases with the same inputs.
#[test]
fn baselines_of_both_releases_get_their_cases_and_inputs_again() {
    let folder = Folder::new();
    for name in ["first/default", "second/default", "second/pytorch"] {
        let old = loaded(&folder, name);
        folder.write("c.json", old["environment"]["config"].to_string());
        let listed = folder.run("run --config c.json --list").exits(0).stdout;
        let digests = |report: &Value| -> BTreeMap<String, Value> {
            let entry =
                |r: &Value| (r["case"].as_str().unwrap().into(), r["inputs_digest"].clone());
            results(report).into_iter().map(entry).collect()
        };
        let mut stored = digests(&old);
        assert!(stored.keys().all(|case| listed.lines().any(|id| id == case)), "{name}");

        let large = ["shape=32x64x56x56", "shape=1280x", "shape=256x", "shape=16x64x28x28"];
        stored.retain(|case, _| !large.iter().any(|shape| case.contains(shape)));
        let mut again = folder.command("run --device host --modes host/* --out again.json");
        Ran::by(again.args(stored.keys().flat_map(|case| ["--case", case]))).exits(0);
        assert_eq!(digests(&folder.json("again.json")), stored, "{name}");
    }
}

#[test]
fn host_baselines_of_both_releases_gate_this_one() {
    let folder = Folder::new();
    // The host never loads its cuDNN, so an empty file does.
    folder.write("cudnn/libcudnn.so.9", "");
    for baseline in [repo("tests/data/reports/schema-1.json"), frozen("second/host")] {
        let unpacked = Ran::by(std::process::Command::new("gzip").arg("-dcf").arg(baseline));
        let mut old: Value = serde_json::from_str(&unpacked.stdout).unwrap();
        old["environment"]["driver"] = json!("570.1");
        folder.write("old.json", old.to_string());
        folder.run("gate --old old.json --new cudnn --out d.json").exits(0);
        assert_eq!(folder.json("d.json")["compared"], results(&old).len());
    }
}

/// Replaces every sentence, with words that once decided something.
fn reword(value: &mut Value, words: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| reword(item, words)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("reason", field) => *field = json!(words),
                    ("warnings" | "incomplete", Value::Array(lines)) => lines.fill(json!(words)),
                    ("config", _) => {}
                    (_, field) => reword(field, words),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn no_message_of_a_current_report_decides_an_exit_code() {
    let folder = Folder::new();
    let exits = |old: &Value, new: &Value| {
        folder.write("old.json", old.to_string());
        folder.write("new.json", new.to_string());
        let commands =
            ["diff old.json new.json", "diff new.json old.json", "report --judge new.json"];
        commands.map(|command| folder.run(command).code)
    };
    let mut old = loaded(&folder, "second/engines");
    old["environment"]["bnaudit"] = json!(env!("CARGO_PKG_VERSION"));
    let is_spare = |r: &Value| r["verdict"] == "ok" && r["default_pick"] != true;
    let place = list(&old["results"]).iter().position(is_spare).unwrap();
    let unjudged =
        |verdict, cause| json!({ "verdict": verdict, "cause": cause, "outputs": [], "reason": "" });
    let stray = json!([{ "kind": "past-end", "tensor": "y" }]);
    for (changes, exit) in [
        (unjudged("skipped", "blocked"), 0),
        (unjudged("skipped", "no-memory"), 3),
        (unjudged("crashed", "context-lost"), 1),
        (json!({ "verdict": "destroying", "stray_writes": stray, "reason": "" }), 1),
    ] {
        let mut new = old.clone();
        let result = new["results"][place].as_object_mut().unwrap();
        result.extend(changes.as_object().unwrap().clone());
        let expected = exits(&old, &new);
        assert_eq!(expected[0], exit, "{changes}");
        for words in ["", "errata", "misaligned address", "changed its input x; out of memory"] {
            let mut sides = [old.clone(), new.clone()];
            sides.iter_mut().for_each(|side| reword(side, words));
            assert_eq!(exits(&sides[0], &sides[1]), expected, "{changes} as `{words}`");
        }
    }
}

#[test]
fn every_snapshot_belongs_to_a_test() {
    let entries = |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    for folder in entries(repo("tests/snapshots")) {
        let tests = repo("tests").join(folder.file_name().unwrap()).with_extension("rs");
        let source = std::fs::read_to_string(tests).unwrap();
        for file in entries(folder) {
            let test = format!("fn {}()", file.file_stem().unwrap().display());
            assert!(source.contains(&test), "delete {}", file.display());
        }
    }
}

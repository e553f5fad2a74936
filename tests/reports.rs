//! The commands that read reports, on the reports from real GPUs in `reports/`.

mod common;

use std::collections::BTreeSet;

use common::{Folder, Ran, repo};

#[test]
fn every_stored_report_opens_and_passes_against_itself() {
    let paths = std::fs::read_dir(repo("reports")).unwrap().map(|entry| entry.unwrap().path());
    // A gate's file is a diff.
    let is_report = |name: &str| name.ends_with(".json.gz") && !name.contains("gate");
    let reports: Vec<_> =
        paths.filter(|path| is_report(&path.file_name().unwrap().to_string_lossy())).collect();
    assert!(reports.len() >= 10);
    for path in reports {
        let output = Folder::new().command("diff").args([&path, &path]).output().unwrap();
        Ran::of(output).exits(0).says("The environment is unchanged");
    }
}

#[test]
fn the_remedy_for_a_synchronised_mode_is_synchronised_too() {
    let folder = Folder::new();
    let mut command = folder.command("report --out r.md");
    Ran::of(command.arg(repo("reports/default.json.gz")).output().unwrap()).exits(0);
    let page = folder.read("r.md");
    let row = page.lines().find(|line| line.contains("custom/sync-sums")).unwrap();
    assert!(row.contains("use custom/sync-welford"), "{row}");
}

#[test]
fn the_default_scope_holds_pytorchs_batchnorm_and_names_what_it_lacks() {
    let folder = Folder::new();
    let mut command = folder.command("report --fail-scope default --out r.json");
    Ran::of(command.arg(repo("reports/default.json.gz")).output().unwrap())
        .says("cases), softmax, dropout");
    let report = folder.json("r.json");
    let mut picks = common::results(&report);
    picks.retain(|result| result["op"] == "batchnorm" && result["default_pick"] == true);
    let modes: BTreeSet<_> = picks.iter().filter_map(|result| result["mode"].as_str()).collect();
    assert_eq!(modes, ["cudnn/persistent-ex", "cudnn/spatial", "cudnn/spatial-ex"].into());
}

#[test]
fn faults_on_pointers_that_the_legacy_calls_do_not_take_are_no_crashes() {
    let folder = Folder::new();
    let mut command = folder.command("report --out r.json");
    command.arg(repo("reports/full.json.gz")).output().unwrap();
    let report = folder.json("r.json");
    let mut results = common::results(&report);
    assert!(results.iter().any(|r| r["reason"].to_string().contains("aligned to 4 bytes")));
    results.retain(|result| result["verdict"] == "crashed");
    for result in results {
        let has = |key: &str, text| result[key].as_str().unwrap().contains(text);
        assert!(has("mode", "engine") || has("case", "dtype=f32"), "{result}");
    }
}

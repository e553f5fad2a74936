//! The reports from real GPUs hold what the manual says of them.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::{repo, results};
use serde_json::Value;

fn text(name: &str) -> String {
    std::fs::read_to_string(repo(name)).unwrap()
}

fn load(name: &str) -> Value {
    let file = std::fs::File::open(repo(&format!("reports/{name}.json.gz"))).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["complete"], true, "{name}");
    report
}

fn field<'a>(result: &'a Value, key: &str) -> &'a str {
    result[key].as_str().unwrap_or_default()
}

/// The results that ran, of the mode or of all that start so, whose case holds every word.
fn select<'a>(report: &'a Value, mode: &str, words: &str) -> Vec<&'a Value> {
    let is_mode = |own: &str| mode.strip_suffix('*').map_or(own == mode, |m| own.starts_with(m));
    let mut found = results(report);
    found.retain(|result| {
        is_mode(field(result, "mode"))
            && words.split(' ').all(|word| field(result, "case").contains(word))
            && !["unsupported", "skipped"].contains(&field(result, "verdict"))
    });
    assert!(!found.is_empty(), "{mode} has no result on {words}");
    found
}

#[track_caller]
fn assert_all(report: &Value, mode: &str, words: &str, verdict: &str) {
    for result in select(report, mode, words) {
        assert_eq!(result["verdict"], verdict, "{} on {}", result["mode"], result["case"]);
    }
}

#[test]
fn the_default_suite_flags_the_known_faults_and_no_sound_mode() {
    let report = load("default");
    for (mode, words, verdict) in [
        ("cudnn/persistent", "32x64x56x56 backward dtype=f32 tiny-gradients", "destroying"),
        ("cudnn/fast", "forward shifted-logits", "destroying"),
        ("cudnn/algo-0", "bf16 all-positive", "destroying"),
        ("cudnn/null-statistics", "", "destroying"),
        ("cudnn/running-statistics", "", "destroying"),
        ("custom/sync-sums", "large-mean", "destroying"),
        ("custom/sync-welford", "", "ok"),
        ("cudnn/spatial*", "", "ok"),
        ("cudnn/accurate", "", "ok"),
        ("cudnn/dropout", "", "ok"),
    ] {
        assert_all(&report, mode, words, verdict);
    }
    let winograd = select(&report, "cudnn/winograd-nonfused+fma", "x5x5");
    assert!(winograd.iter().all(|result| result["verdict"] != "ok"));
}

#[test]
fn the_inexact_convolutions_have_their_known_errors() {
    let report = load("engines");
    for (mode, words, errors) in [
        ("cudnn/algo-0", "all-positive dtype=bf16", 0.6..0.8),
        ("cudnn/engine-20", "all-positive dtype=bf16", 0.6..0.8),
        ("cudnn/engine-20", "all-positive dtype=f16", 0.07..0.09),
        ("cudnn/engine-22", "all-positive", 5e-3..1.1e-2),
        ("cudnn/winograd-nonfused+fma", "x5x5", 6e-4..2e-3),
        ("cudnn/engine-6", "x5x5 forward", 6e-4..2e-3),
        ("cudnn/engine-7", "x5x5 backward-data", 6e-4..2e-3),
        ("cudnn/engine-17", "x5x5 backward-filter", 6e-4..2e-3),
        ("cudnn/winograd-nonfused+half", "x3x3", 2e-2..4e-2),
        ("cudnn/algo-1", "x5x5 backward-filter", 2e-4..4e-4),
    ] {
        for result in select(&report, mode, words) {
            let error = result["outputs"][0]["relative_error"].as_f64().unwrap();
            assert!(errors.contains(&error), "{mode} on {}: {error}", result["case"]);
        }
    }
    assert_all(&report, "cudnn/algo-1", "x5x5 backward-filter", "ok");
    assert_all(&report, "cudnn/fft+fma", "spike", "degraded");

    let mut engines = BTreeMap::<_, BTreeSet<_>>::new();
    for result in select(&report, "cudnn/engine-*", "") {
        let engine = field(result, "mode").split('+').next();
        engines.entry(field(result, "case")).or_default().insert(engine);
    }
    assert!(engines.values().all(|of_case| of_case.len() >= 20));
}

#[test]
fn the_custom_kernels_are_sound_and_timed_beside_cudnn() {
    assert_all(&load("custom"), "custom/*", "", "ok");
    assert_all(&load("custom-speed"), "custom/*", "", "ok");
    let log = text("reports/sanitizers.txt");
    assert!(log.contains("ERROR SUMMARY: 0 errors") && log.contains("SUMMARY: 0 hazards"));
    assert_eq!(log.matches("PASSED").count(), 2);
}

#[test]
fn the_full_suite_raises_only_real_alarms_on_the_sound_modes() {
    let report = load("full");
    for mode in ["cudnn/accurate", "cudnn/log"] {
        assert_all(&report, mode, "", "ok");
    }
    for result in select(&report, "custom/*", "") {
        assert!(result["verdict"] == "ok" || result["mode"] == "custom/sync-sums", "{result}");
    }
    for result in select(&report, "cudnn/spatial*", "").into_iter().filter(|r| r["verdict"] != "ok")
    {
        let (case, reason) = (field(result, "case"), field(result, "reason"));
        assert!(
            case.contains("16,layout=nchw,offset=1") && reason.contains("misaligned address"),
            "{result}"
        );
    }
    // cuDNN takes p as f32, and in f64 its whole error is what that does to 1 / (1 − p).
    for result in select(&report, "cudnn/dropout", "").into_iter().filter(|r| r["verdict"] != "ok")
    {
        let p = field(result, "case").split(',').find_map(|pair| pair.strip_prefix("p="));
        let p: f64 = p.unwrap().parse().unwrap();
        let explained = ((1.0 - p) / (1.0 - f64::from(p as f32)) - 1.0).abs();
        let error = result["outputs"][0]["relative_error"].as_f64().unwrap();
        assert!(
            field(result, "case").contains("f64") && (error / explained - 1.0).abs() < 1e-3,
            "{result}"
        );
    }
    for mode in ["cudnn/engine-1", "cudnn/engine-20"] {
        assert_all(&report, mode, "padding_end=3 backward-filter", "destroying");
    }
    assert_all(&report, "cudnn/engine-0", "padding_end=3 backward-filter", "ok");
}

#[test]
fn real_tensors_set_off_persistent_batchnorm_alone() {
    let report = load("real-tensors");
    assert_all(&report, "cudnn/spatial*", "", "ok");
    let persistent = select(&report, "cudnn/persistent", "");
    let flagged = persistent.iter().filter(|result| result["verdict"] != "ok");
    let layers: BTreeSet<_> = flagged.map(|result| field(result, "name")).collect();
    let claim = format!("over budget in {} layers", layers.len());
    assert!(!layers.is_empty() && text("docs/your-model.md").contains(&claim), "{claim}");
}

#[test]
fn the_gate_and_the_reruns_raise_no_alarm() {
    assert_eq!(load("gate")["passed"], true);
    assert_eq!(text("reports/reruns.txt").matches("PASSED: no regression").count(), 20);
}

#[test]
fn the_other_suites_are_complete_and_the_readme_shows_the_real_summary() {
    for name in ["huge", "incidents", "resnext101", "r2plus1d"] {
        assert_eq!(load(name)["environment"]["device"], "cuda");
    }
    assert!(text("README.md").contains(&text("reports/default.txt")));
}

#[test]
fn the_remedy_for_a_synchronised_mode_is_synchronised_too() {
    let folder = common::Folder::new();
    let mut command = folder.command("report --out r.md");
    common::Ran::of(command.arg(repo("reports/default.json.gz")).output().unwrap()).exits(0);
    let page = folder.read("r.md");
    let row = page.lines().find(|line| line.contains("custom/sync-sums")).unwrap();
    assert!(row.contains("fastest ok mode: custom/sync-welford"), "{row}");
}

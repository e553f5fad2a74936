//! What a reader is told first: the answer, who is exposed, and what to change.

mod common;
mod sample;

use common::{Folder, Ran, repo};
use sample::*;
use serde_json::{Value, json};

fn summary_of(report: &Value, flags: &str) -> Ran {
    let folder = Folder::new();
    folder.write("r.json", report.to_string());
    fits(folder.run(&format!("report r.json {flags}")))
}

fn summary(results: &[Value], flags: &str) -> Ran {
    summary_of(&report(results), flags)
}

fn diff(old: &[Value], new: &[Value]) -> Ran {
    let folder = Folder::new();
    folder.write("old.json", report(old).to_string());
    folder.write("new.json", report(new).to_string());
    fits(folder.run("diff old.json new.json"))
}

fn stored(name: &str, flags: &str) -> Ran {
    let mut command = Folder::new().command(&format!("report {flags}"));
    Ran::of(command.current_dir(repo("reports")).arg(format!("{name}.json.gz")).output().unwrap())
}

#[track_caller]
fn fits(ran: Ran) -> Ran {
    let is_narrow = |line: &str| line.chars().count() <= 100 || line.trim().starts_with("$ ");
    assert!(
        ran.stdout.lines().count() <= 30 && ran.stdout.lines().all(is_narrow),
        "{}",
        ran.stdout
    );
    ran
}

#[track_caller]
fn in_order<const N: usize>(text: &str, parts: [&str; N]) {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let places =
        parts.map(|part| text.find(part).unwrap_or_else(|| panic!("no `{part}` in {text}")));
    assert!(places.is_sorted(), "{places:?} in {text}");
}

#[track_caller]
fn lacks(ran: &Ran, text: &str) {
    assert!(!ran.stdout.contains(text), "`{text}` in {}", ran.stdout);
}

fn on(keys: &str, result: Value) -> Value {
    with(result, json!({ "case": format!("{CASE},{keys}") }))
}

#[test]
fn every_stored_report_fits_one_screen() {
    for entry in std::fs::read_dir(repo("reports")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        // A gate's file is a diff.
        if let Some(name) = name.strip_suffix(".json.gz").filter(|&name| name != "gate") {
            fits(stored(name, "")).says("Not looked at: ");
        }
    }
}

#[test]
fn a_healthy_gpu_opens_with_its_sound_defaults() {
    let ran = stored("default", "");
    in_order(
        &ran.stdout,
        [
            "by default in cuDNN is sound",
            "Not looked at: PyTorch's own kernels",
            "autotuner may pick",
            "gradient dw is 68% off in bf16 on all-positive inputs",
            "torch.backends.cudnn.benchmark = False",
            "only if you ask",
            "cudnn/persistent batchnorm: dbeta is 366% off",
            "Minor",
            "--fail-scope default lets them by",
        ],
    );
    for absent in ["cudnn/engine-18", "custom/welford", "use cudnn/algo-0", "persistent-ex"] {
        lacks(&ran, absent);
    }
    let all = stored("default", "--verbose").says("cudnn/engine-18").says("Same bits");
    lacks(&all.says("same kernel as cudnn/persistent-ex"), "--verbose");
}

#[test]
fn markdown_and_html_open_with_the_same_answer() {
    let folder = Folder::new();
    folder.write(
        "r.json",
        report(&[default_pick(destroying("engine-1")), ok("engine-2")]).to_string(),
    );
    let ran = folder.run("report r.json --out o.md --out o.html");
    for text in [ran.stdout, folder.read("o.md"), folder.read("o.html")] {
        let parts =
            ["is not sound: in conv backward-filter, gradient dw is 68% off", "Not looked at"];
        in_order(&text, [parts[0], parts[1], "Fix: block the engine", "CUDNN_ERRATA_JSON_FILE"]);
    }
}

#[test]
fn thousands_of_findings_are_a_few_causes_with_the_urgent_ones_first() {
    let mut results = Vec::new();
    for seed in 0..30 {
        let engines = (0..200).map(|i| destroying(&format!("engine-{}+k2={}", i / 4, i % 4)));
        let special = [
            ok("gemm"),
            with(degraded("fft"), json!({ "used": true })),
            default_pick(degraded("engine-99")),
        ];
        let named = |result| with(result, json!({ "name": "layer1.conv" }));
        let keys = format!("inputs=spike,seed={seed}");
        results.extend(engines.chain(special).map(|result| on(&keys, named(result))));
    }
    results
        .push(with(degraded("fast"), json!({ "op": "softmax", "case": "op=softmax,shape=4x4" })));
    let order = [
        "What your job runs is not sound on all inputs",
        "cudnn/fft",
        "layer1.conv",
        "frameworks run by default",
        "engine-99",
        "cudnn/engine-0 and 49 more",
        "cudnn/fast",
    ];
    in_order(&summary(&results, "").stdout, order);
}

#[test]
fn long_names_and_many_warnings_still_fit() {
    let long = |text: &str| text.repeat(300);
    let fault = |i: usize| {
        let result = destroying(&format!("user/{i}{}", long("m")));
        with(result, json!({ "name": long("layer."), "used": i < 20, "reason": long("why ") }))
    };
    let mut crowded = report(&(0..40).map(fault).collect::<Vec<_>>());
    crowded["warnings"] = json!(vec![long("warning "); 9]);
    crowded["incomplete"] = json!(vec![long("gap "); 9]);
    summary_of(&crowded, "").says("Incomplete gap").says("--verbose").says("FAILED");
}

#[test]
fn minor_results_are_counted_and_never_lead() {
    let tiny = default_pick(judged("engine-1", "degraded", 9e-6));
    let near =
        [on("seed=2", judged("fft", "degraded", 7e-4)), on("seed=2", judged("gemm", "ok", 2e-4))];
    let results = [tiny.clone(), near[0].clone(), near[1].clone()];
    let ran = summary(&results, "--fail-on degraded").exits(1).says("Minor 2 degraded results");
    let ran = ran.says("is sound on these cases, minor errors aside");
    lacks(&ran.says("All are minor, and --fail-on destroying lets them by"), "Findings");
    diff(&[default_pick(ok("engine-1"))], &[tiny])
        .exits(1)
        .says("--fail-on destroying lets them by");

    // Neither an error of over 4 times a sound one's is minor, nor one that only TF32 comes near.
    let tf32 = with(judged("gemm", "ok", 3e-4), json!({ "arithmetic": "tf32" }));
    for sound in [judged("gemm", "ok", 1e-4), tf32] {
        lacks(&summary(&[degraded("fft"), sound], "--fail-on degraded").says("Findings"), "inor");
    }
}

#[test]
fn nothing_unseen_or_waived_is_called_sound() {
    let sound = [default_pick(ok("engine-1"))];
    let unfinished = with(report(&sound), json!({ "complete": false }));
    summary_of(&unfinished, "").exits(3).says("cannot say that what frameworks run");
    let waived = with(default_pick(destroying("engine-1")), json!({ "waived": "known" }));
    summary(&[waived], "").says("apart from the waived findings").says("Waived: known");
    summary(&[unjudged("fft", "skipped")], "").says("Nothing was audited");
    lacks(&summary(&[ok("fft")], ""), "by default");
}

#[test]
fn modes_with_the_same_bits_are_one_finding_under_the_most_exposed() {
    let bits = |result| with(result, json!({ "outputs_digest": "ab" }));
    let modes =
        [destroying("algo-0"), destroying("torch/native"), default_pick(destroying("torch/eager"))];
    let ran = summary(&modes.map(bits), "").says("same kernel as cudnn/algo-0, torch/native");
    assert_eq!(ran.stdout.matches("Findings in").count(), 1, "{}", ran.stdout);
}

#[test]
fn a_summary_does_not_contradict_itself() {
    lacks(&stored("custom-speed", "").says("cudnn/persistent-ex is ok"), "same kernel as");
    lacks(&stored("flax", "").says("Not looked at: PyTorch's own kernels;"), "add --python");
}

#[test]
fn a_remedy_is_within_reach_and_sound_nearby_or_comes_with_a_warning() {
    let mut results = vec![
        timed(destroying("fft"), 2.0),
        timed(ok("custom/direct"), 1.0),
        timed(ok("algo-0+fma"), 3.0),
        on("seed=2", destroying("algo-0+fma")),
    ];
    summary(&results, "")
        .says("use cudnn/algo-0+fma")
        .says("Beware: it is destroying on 1 other case");
    results.push(timed(ok("algo-1"), 9.0));
    let ran = summary(&results, "").says("Fix: use cudnn/algo-1 (ok on this case; time 4.5×)");
    lacks(&ran.says("algo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;"), "use custom");

    let in_torch = [default_pick(destroying("torch/eager")), ok("algo-1"), ok("torch/benchmark")];
    summary(&in_torch, "").says("No change that you can make was audited ok");
}

#[test]
fn a_mode_that_is_ok_only_by_declaring_tf32_is_no_remedy() {
    let as_bad = with(judged("fft+tensor-op", "ok", 6e-4), json!({ "arithmetic": "tf32" }));
    let results = [timed(degraded("fft+fma"), 2.0), timed(as_bad, 1.0), timed(ok("gemm"), 3.0)];
    summary(&results, "").says("use cudnn/gemm");
}

#[test]
fn a_remedy_that_cures_only_some_cases_says_so() {
    let results = [destroying("fft"), ok("gemm"), on("seed=2", destroying("fft"))];
    summary(&results, "").says("shown ok on only 1 of the 2 cases");
    let mostly_uncured = [&results[..], &[on("seed=3", destroying("fft"))]].concat();
    lacks(&summary(&mostly_uncured, ""), "Fix");
}

/// A captured job's batchnorm, with a verdict for each ending of a case id.
fn job(cases: &[(&str, &str)]) -> Ran {
    let result = |&(ending, verdict): &(&str, &str)| {
        let error = if verdict == "ok" { 1e-7 } else { 4e-3 };
        let keys = json!({
            "case": format!("op=batchnorm,shape=4x3x5x5,pass=backward,dtype=bf16,layout={ending}"),
            "name": "bn1, bn2", "op": "batchnorm", "pass": "backward", "used": ending.starts_with("nchw"),
            "outputs": [output("dgamma", verdict, error, error / 4e-7)],
        });
        with(judged("torch/eager", verdict, error), keys)
    };
    let mut captured = report(&cases.iter().map(result).collect::<Vec<_>>());
    let command = ["python", "train.py", "--name", "a b"];
    captured["environment"]["job"] =
        json!({ "calls": { "batchnorm": 2 }, "torch": ["2.11.0"], "command": command });
    summary_of(&captured, "")
}

#[test]
fn a_fault_at_the_job_s_scales_is_one_finding_whose_remedy_was_audited() {
    let summary = |twin, harsh| {
        job(&[
            ("nchw,inputs=job-scale,dy.std=1e-4", "degraded"),
            ("nhwc,inputs=job-scale,dy.std=1e-4", twin),
            ("nchw,inputs=spike", harsh),
        ])
    };
    let cured = summary("ok", "degraded");
    let order = [
        "What your job runs is not sound: in batchnorm backward, gradient dgamma is 0.4% off in bf16 at your scales",
        "model.to(memory_format=torch.channels_last)",
        "--ops batchnorm -- python train.py --name 'a b'",
        "PASSED, only because nothing is destroying. --fail-on degraded fails it",
    ];
    in_order(&cured.stdout, order);
    lacks(&cured, "drift");
    lacks(&summary("degraded", "degraded"), "channels_last");
    summary("ok", "destroying").says("if your values drift");
}

#[test]
fn a_fault_on_harsher_inputs_says_how_far_away_it_is() {
    job(&[
        ("nchw,inputs=job-scale,dy.std=1e-4", "ok"),
        ("nchw,dy.std=1e-6", "degraded"),
        ("nchw,inputs=tiny-gradients", "destroying"),
    ])
    .says("is sound at your own scales, but not if they drift")
    .says("first degraded at dy 100× smaller than yours");
}

#[test]
fn a_diff_says_whether_the_defaults_got_worse() {
    let old = [default_pick(ok("torch/eager")), ok("torch/native"), ok("fft")];
    let broken = [default_pick(destroying("torch/eager")), ok("torch/native"), destroying("fft")];
    let order =
        ["The new side is worse in what", "torch.backends.cudnn.enabled = False", "autotuner"];
    in_order(&diff(&old, &broken).exits(1).stdout, order);
    let elsewhere = [old[0].clone(), old[1].clone(), destroying("fft")];
    diff(&old, &elsewhere).exits(1).says("is no worse in what").says("are in other modes");
    diff(&broken, &broken).exits(0).says("though it has faults on both sides");
}

#[test]
fn only_a_terminal_gets_colour() {
    let folder = Folder::new();
    folder.write("r.json", report(&[destroying("fft")]).to_string());
    let plain = folder.run("report r.json").stdout;
    let forced = folder.command("report r.json").env("CLICOLOR_FORCE", "1").output().unwrap();
    let coloured = Ran::of(forced).stdout;
    assert!(!plain.contains('\x1b') && coloured.contains("\x1b[31mdestroying"), "{coloured}");
    assert_eq!(console::strip_ansi_codes(&coloured), plain);
}

#[test]
fn changes_that_never_fail_leave_the_room_to_regressions() {
    let regressed = |seed: usize, verdict: fn(&str) -> Value| {
        let case = json!({ "case": format!("op=op{seed},dtype=f32"), "op": format!("op{seed}") });
        with(default_pick(verdict("torch/eager")), case)
    };
    let side = |verdict, others: [Value; 4]| {
        (0..12).map(|seed| regressed(seed, verdict)).chain(others).collect::<Vec<_>>()
    };
    let old = side(ok, [degraded("a"), destroying("b"), timed(ok("c"), 100.0), ok("engine-1")]);
    let new = side(destroying, [ok("a"), destroying("b"), timed(ok("c"), 900.0), ok("d")]);
    let ran = diff(&old, &new).exits(1).says("Also Improved: 1;").says("Markedly slower: 1");
    assert!(ran.stdout.matches("torch/eager").count() > 8, "{}", ran.stdout);
}

//! What a reader is told first: the answer, who is exposed, and what to change.

mod common;
mod sample;

use common::{Folder, Ran, Screens, answer_in};
use sample::*;
use serde_json::{Value, json};

fn summary_of(report: &Value, flags: &str) -> Ran {
    let folder = Folder::new();
    folder.write("r.json", report.to_string());
    folder.run(&format!("report r.json {flags}")).fits()
}

fn summary(results: &[Value], flags: &str) -> Ran {
    summary_of(&report(results), flags)
}

fn diff(old: &[Value], new: &[Value]) -> Ran {
    let folder = Folder::new();
    folder.write("old.json", report(old).to_string());
    folder.write("new.json", report(new).to_string());
    folder.run("diff old.json new.json").fits()
}

fn on(keys: &str, result: Value) -> Value {
    with(result, json!({ "case": format!("{CASE},{keys}") }))
}

#[test]
fn markdown_and_html_open_with_the_same_answer() {
    let screens = Screens::new();
    let folder = Folder::new();
    folder.write(
        "r.json",
        report(&[default_pick(destroying("engine-1")), ok("engine-2")]).to_string(),
    );
    folder.run("report r.json --out o.md --out o.html").exits(0).shown(&screens);
    screens.add("o.md", &folder.read("o.md"));
    screens.add("o.html", answer_in(&folder.read("o.html")));
}

#[test]
fn thousands_of_findings_are_a_few_causes_with_the_urgent_ones_first() {
    let screens = Screens::new();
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
    summary(&results, "").shown(&screens);
}

#[test]
fn long_names_and_many_warnings_still_fit() {
    let screens = Screens::new();
    let long = |text: &str| text.repeat(300);
    let fault = |i: usize| {
        let result = destroying(&format!("user/{i}{}", long("m")));
        with(result, json!({ "name": long("layer."), "used": i < 20, "reason": long("why ") }))
    };
    let mut crowded = report(&(0..40).map(fault).collect::<Vec<_>>());
    crowded["warnings"] = json!(vec![long("warning "); 9]);
    crowded["incomplete"] = json!(vec![long("gap "); 9]);
    summary_of(&crowded, "").shown(&screens);
}

#[test]
fn an_error_that_is_still_ok_fails_only_at_the_job_s_own_scales() {
    let screens = Screens::new();
    let sides = |own: f64, harsher: f64| {
        [("inputs=job-scale", own), ("inputs=spike", harsher)].map(|(inputs, error)| {
            with(on(inputs, judged("gemm", "ok", error)), json!({ "used": true }))
        })
    };
    diff(&sides(2e-7, 2e-7), &sides(2e-7, 1e-6)).exits(0).shown(&screens);
    diff(&sides(2e-7, 2e-7), &sides(1e-6, 2e-7)).exits(1).says("grew but is still ok");
}

#[test]
fn minor_results_are_counted_and_never_lead() {
    let screens = Screens::new();
    let tiny = default_pick(judged("engine-1", "degraded", 9e-6));
    let near =
        [on("seed=2", judged("fft", "degraded", 7e-4)), on("seed=2", judged("gemm", "ok", 2e-4))];
    let results = [tiny.clone(), near[0].clone(), near[1].clone()];
    summary(&results, "--fail-on degraded").exits(1).shown(&screens);
    diff(&[default_pick(ok("engine-1"))], &[tiny]).exits(0).shown(&screens);

    // Two roundings of bf16 are 0.78%, and real tensors fail at `degraded` unless it is minor.
    for (error, exit) in [(7e-3, 0), (8e-3, 1)] {
        let case = format!("{},bundle=a.safetensors", CASE.replace("f32", "bf16"));
        let result = with(judged("gemm", "degraded", error), json!({ "case": case }));
        summary(std::slice::from_ref(&result), "--judge").exits(exit);
        summary(&[result], "--fail-on degraded").exits(1);
    }

    // Neither an error of over 4 times a sound one's is minor, nor one that only TF32 comes near.
    let tf32 = with(judged("gemm", "ok", 3e-4), json!({ "arithmetic": "tf32" }));
    for sound in [judged("gemm", "ok", 1e-4), tf32] {
        summary(&[degraded("fft"), sound], "--fail-on degraded").exits(1).shown(&screens);
    }
}

#[test]
fn a_degraded_result_is_named_by_its_largest_error() {
    let outputs = [output("dgamma", "degraded", 9e-3, 6.0), output("dbeta", "degraded", 1e-3, 1e3)];
    let result = with(default_pick(degraded("torch/eager")), json!({ "outputs": outputs }));
    summary(&[result], "").says("dgamma is 0.9% off");
}

#[test]
fn nothing_unseen_or_waived_is_called_sound() {
    let screens = Screens::new();
    let sound = [default_pick(ok("engine-1"))];
    let unfinished = with(report(&sound), json!({ "complete": false }));
    summary_of(&unfinished, "").exits(3).shown(&screens);
    let waived = with(default_pick(destroying("engine-1")), json!({ "waived": "known" }));
    summary(&[waived], "").shown(&screens);
    summary(&[unjudged("fft", "skipped")], "").shown(&screens);
    summary(&[ok("fft")], "").shown(&screens);
}

#[test]
fn modes_with_the_same_bits_are_one_finding_under_the_most_exposed() {
    let screens = Screens::new();
    let bits = |result| with(result, json!({ "outputs_digest": "ab" }));
    let modes =
        [destroying("algo-0"), destroying("torch/native"), default_pick(destroying("torch/eager"))];
    summary(&modes.map(bits), "").shown(&screens);
}

#[test]
fn a_mode_that_shares_one_fault_and_cures_another_tells_them_apart() {
    let mut results = Vec::new();
    for seed in 0..6 {
        let wrong = |mode| with(destroying(mode), json!({ "outputs_digest": "ab" }));
        let partly = if seed < 2 { wrong("torch/half-fix") } else { ok("torch/half-fix") };
        let modes = [default_pick(wrong("torch/eager")), partly, ok("torch/fix")];
        results.extend(modes.map(|result| on(&format!("seed={seed}"), result)));
    }
    summary(&results, "").says("2 of 6 cases").says("4 of 6 cases");
}

#[test]
fn a_remedy_is_within_reach_and_sound_nearby_or_comes_with_a_warning() {
    let screens = Screens::new();
    let mut results = vec![
        timed(destroying("fft"), 2.0),
        timed(ok("custom/direct"), 1.0),
        timed(ok("algo-0+fma"), 3.0),
        on("seed=2", destroying("algo-0+fma")),
    ];
    summary(&results, "").shown(&screens);
    results.push(timed(ok("algo-1"), 9.0));
    summary(&results, "").shown(&screens);

    let in_torch = [default_pick(destroying("torch/eager")), ok("algo-1"), ok("torch/benchmark")];
    summary(&in_torch, "").shown(&screens);
}

#[test]
fn a_mode_that_is_ok_only_by_declaring_tf32_is_no_remedy() {
    let screens = Screens::new();
    let as_bad = with(judged("fft+tensor-op", "ok", 6e-4), json!({ "arithmetic": "tf32" }));
    let results = [timed(degraded("fft+fma"), 2.0), timed(as_bad, 1.0), timed(ok("gemm"), 3.0)];
    summary(&results, "").shown(&screens);
}

#[test]
fn a_remedy_that_cures_only_some_cases_says_so() {
    let screens = Screens::new();
    let results = [destroying("fft"), ok("gemm"), on("seed=2", destroying("fft"))];
    summary(&results, "").shown(&screens);
    let mostly_uncured = [&results[..], &[on("seed=3", destroying("fft"))]].concat();
    summary(&mostly_uncured, "").shown(&screens);
}

/// A captured job's batchnorm, with a verdict for each ending of a case id.
fn job(cases: &[(&str, &str)]) -> Ran {
    summary_of(&captured(cases, 9e-3), "")
}

fn captured(cases: &[(&str, &str)], flagged_error: f64) -> Value {
    let result = |&(ending, verdict): &(&str, &str)| {
        let error = if verdict == "ok" { 1e-7 } else { flagged_error };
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
    captured
}

#[test]
fn a_minor_finding_keeps_the_fix_that_cures_it_at_the_job_s_scales() {
    let in_full = |twin| {
        let cases = [
            ("nchw,inputs=job-scale,dy.std=1e-4", "degraded"),
            ("nhwc,inputs=job-scale,dy.std=1e-4", twin),
            ("nchw,inputs=spike", "degraded"),
            ("nchw,inputs=normal", "degraded"),
        ];
        let folder = Folder::new();
        folder.write("r.json", captured(&cases, 3.6e-3).to_string());
        folder.run("report r.json --verbose").says("Minor")
    };
    in_full("ok").says("use channels-last");
    let uncured = in_full("degraded").stdout;
    assert!(!uncured.contains("use channels-last"), "{uncured}");
}

#[test]
fn a_fault_at_the_job_s_scales_is_one_finding_whose_remedy_was_audited() {
    let screens = Screens::new();
    let summary = |twin, harsh| {
        job(&[
            ("nchw,inputs=job-scale,dy.std=1e-4", "degraded"),
            ("nhwc,inputs=job-scale,dy.std=1e-4", twin),
            ("nchw,inputs=spike", harsh),
        ])
    };
    summary("ok", "degraded").shown(&screens);
    summary("degraded", "degraded").shown(&screens);
    summary("ok", "destroying").shown(&screens);
}

#[test]
fn a_fault_on_harsher_inputs_says_how_far_away_it_is() {
    let screens = Screens::new();
    job(&[
        ("nchw,inputs=job-scale,dy.std=1e-4", "ok"),
        ("nchw,dy.std=1e-6", "degraded"),
        ("nchw,inputs=tiny-gradients", "destroying"),
    ])
    .shown(&screens);
}

#[test]
fn a_diff_says_whether_the_defaults_got_worse() {
    let screens = Screens::new();
    let old = [default_pick(ok("torch/eager")), ok("torch/native"), ok("fft")];
    let broken = [default_pick(destroying("torch/eager")), ok("torch/native"), destroying("fft")];
    diff(&old, &broken).exits(1).shown(&screens);
    let elsewhere = [old[0].clone(), old[1].clone(), destroying("fft")];
    diff(&old, &elsewhere).exits(1).shown(&screens);
    diff(&broken, &broken).exits(0).shown(&screens);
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
    let screens = Screens::new();
    let regressed = |seed: usize, verdict: fn(&str) -> Value| {
        let case = json!({ "case": format!("op=op{seed},dtype=f32"), "op": format!("op{seed}") });
        with(default_pick(verdict("torch/eager")), case)
    };
    let side = |verdict, others: [Value; 4]| {
        (0..12).map(|seed| regressed(seed, verdict)).chain(others).collect::<Vec<_>>()
    };
    let old = side(ok, [degraded("a"), destroying("b"), timed(ok("c"), 100.0), ok("engine-1")]);
    let new = side(destroying, [ok("a"), destroying("b"), timed(ok("c"), 900.0), ok("d")]);
    diff(&old, &new).exits(1).shown(&screens);
}

//! `bnaudit diff`: each rule has a pair of reports that must fail and one that must not.

mod common;
mod sample;

use common::{Folder, Ran, Screens, list, repo};
use sample::*;
use serde_json::{Value, json};

fn diff_reports(old: &Value, new: &Value, flags: &str, waivers: &str) -> Ran {
    let folder = Folder::new();
    folder.write("old.json", old.to_string());
    folder.write("new.json", new.to_string());
    folder.write("waivers.toml", waivers);
    let ran =
        folder.run(&format!("diff old.json new.json --waivers waivers.toml --out d.json {flags}"));
    if ran.code != 2 {
        assert_eq!(folder.json("d.json")["passed"], ran.code == 0);
    }
    ran
}

fn diff(old: &[Value], new: &[Value]) -> Ran {
    diff_reports(&report(old), &report(new), "", "")
}

fn has_change(folder: &Folder, kind: &str) -> bool {
    list(&folder.json("d.json")["changes"]).iter().any(|change| change["kind"] == kind)
}

#[test]
fn a_worse_verdict_or_a_new_crash_fails() {
    let screens = Screens::new();
    for worse in [degraded("fft"), destroying("fft"), unjudged("fft", "crashed")] {
        let (good, bad) = ([ok("gemm"), ok("fft")], [ok("gemm"), worse]);
        diff(&good, &bad).exits(1).shown(&screens);
        diff(&bad, &good).exits(0).shown(&screens);
        diff(&bad, &bad).exits(0).shown(&screens);
    }
}

#[test]
fn an_error_that_grows_fails_even_inside_ok() {
    let screens = Screens::new();
    let (old, new) = (report(&[judged("gemm", "ok", 2e-7)]), report(&[judged("gemm", "ok", 1e-6)]));
    diff_reports(&old, &new, "", "").exits(1).shown(&screens);
    diff_reports(&old, &new, "--factor 6", "").exits(0);
    diff_reports(&old, &new, "--fail-on destroying", "").exits(0).shown(&screens);
    diff_reports(&old, &new, "--factor 1", "").exits(2);
}

#[test]
fn growth_from_almost_nothing_passes() {
    diff(&[judged("gemm", "ok", 0.0)], &[judged("gemm", "ok", 1.1e-7)]).exits(0);
    diff(&[judged("gemm", "ok", 0.0)], &[judged("gemm", "ok", 1e-6)]).exits(1);
    let half =
        |error| with(judged("gemm", "ok", error), json!({ "case": CASE.replace("f32", "f16") }));
    diff(&[half(1e-6)], &[half(2e-4)]).exits(0);
    diff(&[half(2e-4)], &[half(1.5e-3)]).exits(1);
}

#[test]
fn turning_tf32_on_fails() {
    let screens = Screens::new();
    let outputs = json!([output("dw", "ok", 3e-4, 0.6)]);
    let tf32 = with(ok("gemm"), json!({ "arithmetic": "tf32", "outputs": outputs }));
    let mut old = report(&[ok("gemm")]);
    old["environment"]["variables"] = json!({ "NVIDIA_TF32_OVERRIDE": "0" });
    diff_reports(&old, &report(&[tf32]), "", "").exits(1).shown(&screens);
}

#[test]
fn an_old_fault_hides_no_new_one() {
    let screens = Screens::new();
    let both = |dbias| {
        with(degraded("fft"), json!({ "outputs": [output("dw", "degraded", 6e-4, 1500.0), dbias] }))
    };
    let sound = both(output("dbias", "ok", 1e-6, 3.0));
    diff(&[sound], &[both(output("dbias", "degraded", 2e-6, 6.0))]).exits(1).shown(&screens);

    let mut nan = destroying("fft");
    nan["outputs"][0]["relative_error"] = json!("nan");
    diff(&[destroying("fft")], &[nan.clone()]).exits(1);
    diff(&[nan.clone()], &[nan]).exits(0);
}

#[test]
fn a_small_move_across_a_threshold_passes() {
    let screens = Screens::new();
    let diff = |old: &[Value], new: &[Value]| {
        diff_reports(&report(old), &report(new), "--fail-on degraded", "")
    };
    let varying = |verdict, error| {
        default_pick(with(judged("engine-20", verdict, error), json!({ "deterministic": false })))
    };
    diff(&[varying("ok", 1.5e-6)], &[varying("degraded", 2.9e-6)]).exits(0).shown(&screens);
    diff(&[varying("ok", 1.5e-6)], &[varying("degraded", 4e-6)]).exits(1);
    diff(&[varying("ok", 3e-7)], &[varying("degraded", 3e-7)]).exits(1);
    diff(&[varying("ok", 2e-7)], &[varying("ok", 1e-6)]).exits(0);
    diff(&[varying("ok", 1e-7)], &[varying("ok", 1e-6)]).exits(1);
    let beside_no_dbias = |mut result: Value| {
        result["outputs"].as_array_mut().unwrap().push(output("dbias", "unsupported", 0.0, 0.0));
        [result]
    };
    let [old, new] = [varying("ok", 1.5e-6), varying("degraded", 1.7e-6)].map(beside_no_dbias);
    diff(&old, &new).exits(0).shown(&screens);
    let overrun = with(varying("destroying", 1.7e-6), json!({ "reason": "wrote past dw" }));
    diff(&[varying("ok", 1.5e-6)], &[overrun]).exits(1);
    for (error, exit) in [(1.02e-2, 0), (1.3e-2, 1)] {
        diff(&[judged("fft", "degraded", 9.8e-3)], &[judged("fft", "destroying", error)])
            .exits(exit);
    }
}

#[test]
fn a_mode_that_was_rerun_fails_only_if_its_runs_lie_apart() {
    let runs = |verdict, best: f64, worst| {
        let mut result = judged("engine-20", verdict, worst);
        result["outputs"][0]["best"] = json!({ "relative_error": best, "excess": best / 16e-7 });
        [with(result, json!({ "deterministic": false, "reruns": 30 }))]
    };
    let old = runs("degraded", 1e-3, 4e-3);
    diff(&old, &runs("destroying", 3e-3, 1.2e-2)).exits(0);
    diff(&old, &runs("destroying", 5e-3, 1.2e-2)).exits(1);
    diff(&old, &runs("destroying", 1e-3, 0.5)).exits(1);
    diff(&runs("degraded", 1e-3, 1.1e-3), &runs("degraded", 5e-3, 5.1e-3)).exits(1);
}

#[test]
fn a_race_on_the_old_side_excuses_rare_faults_and_no_steady_one() {
    let between = |name, best: f64, worst: f64| {
        let verdict = if worst > 1e-2 { "destroying" } else { "ok" };
        let best = json!({ "relative_error": best, "excess": best / 16e-7 });
        with(output(name, verdict, worst, worst / 4e-7), json!({ "best": best }))
    };
    let nan = json!({ "relative_error": "inf", "budget_ratio": "inf", "nan_count": 32 });
    let sound = between("dbias", 1e-7, 1e-7);
    let rare_nan = with(between("dbias", 1e-7, 1.0), nan.clone());
    let steady_nan = with(output("dbias", "destroying", 0.0, 0.0), nan);
    for reruns in [0, 30] {
        let side = |dw: &Value, dbias: &Value| {
            let runs = json!({ "deterministic": false, "reruns": reruns, "outputs": [dw, dbias] });
            [with(destroying("engine-0"), runs)]
        };
        let racing = between("dw", 1e-7, 1.0);
        let (lucky, unlucky) = (side(&racing, &sound), side(&racing, &rare_nan));
        diff(&lucky, &unlucky).exits(0).says("Faults on both sides: 1");
        diff(&unlucky, &lucky).exits(0).says("Faults on both sides: 1");
        diff(&lucky, &side(&racing, &steady_nan)).exits(1);
        diff(&lucky, &[unjudged("engine-0", "crashed")]).exits(1);
        let stray = json!({ "reason": "wrote past the end of dw" });
        diff(&lucky, &[with(lucky[0].clone(), stray)]).exits(1);
        for no_race in [between("dw", 0.69, 0.7), between("dw", 1e-3, 2e-2)] {
            diff(&side(&no_race, &sound), &side(&no_race, &rare_nan)).exits(1);
        }
    }
}

#[test]
fn only_far_more_nan_is_a_regression() {
    let with_nan = |count: u64| {
        let mut result = destroying("fft");
        let lost = json!({ "relative_error": "inf", "budget_ratio": "inf", "nan_count": count });
        result["outputs"][0] = with(result["outputs"][0].clone(), lost);
        [result]
    };
    diff(&with_nan(205_920), &with_nan(207_360)).exits(0);
    diff(&with_nan(1), &with_nan(2304)).exits(1);
    diff(&with_nan(0), &with_nan(1)).exits(1);
}

#[test]
fn a_crash_that_became_a_wrong_result_is_no_improvement() {
    let crashed = [unjudged("fft", "crashed"), ok("gemm")];
    diff(&crashed, &[destroying("fft"), ok("gemm")]).exits(1).says("crashed → destroying");
    diff(&crashed, &[ok("fft"), ok("gemm")]).exits(0).says("Improved");
}

#[test]
fn a_case_that_is_too_ill_conditioned_is_compared_by_its_errors() {
    let screens = Screens::new();
    let measured = |verdict, error| {
        let mut result =
            with(default_pick(judged("gemm", verdict, error)), json!({ "used": true }));
        if verdict == "skipped" {
            result["cause"] = json!("ill-conditioned");
        }
        let other_case = with(ok("gemm"), json!({ "case": "op=conv", "used": true }));
        let mut report = report(&[result, other_case]);
        report["environment"]["bnaudit"] = json!(env!("CARGO_PKG_VERSION"));
        report
    };
    for (old, new, exit) in [
        (("skipped", 0.3), ("skipped", 0.4), 0),
        (("ok", 0.09), ("skipped", 0.11), 0),
        (("ok", 0.002), ("skipped", 0.3), 1),
        (("skipped", 0.3), ("destroying", 30.0), 1),
    ] {
        let [old, new] = [old, new].map(|(verdict, error)| measured(verdict, error));
        diff_reports(&old, &new, "--fail-scope used", "").exits(exit).shown(&screens);
    }
}

#[test]
fn a_worse_default_pick_fails_though_its_engine_was_already_bad() {
    let screens = Screens::new();
    let old = report(&[default_pick(ok("engine-1")), degraded("engine-2")]);
    let new = report(&[ok("engine-1"), default_pick(degraded("engine-2"))]);
    diff_reports(&old, &new, "--fail-scope default", "").exits(1).shown(&screens);
    diff_reports(&new, &old, "", "").exits(0).shown(&screens);

    let waiver = "[[waivers]]\nmode = 'cudnn/engine-2'\nreason = 'nobody runs it'\n";
    diff_reports(&old, &new, "", waiver).exits(1);
    diff_reports(&old, &new, "", &format!("{waiver}default_pick = true")).exits(0);
}

#[test]
fn renumbered_engines_are_followed() {
    let screens = Screens::new();
    let traits = [
        (json!({ "kernels": ["xmma"] }), json!({ "kernels": ["wino"] })),
        (json!({ "outputs_digest": "01" }), json!({ "outputs_digest": "02" })),
        (json!({ "notes": ["tensor-core"] }), json!({ "notes": ["winograd"] })),
    ];
    for (sound, faulty) in traits {
        let pair = |a, b| [with(ok(a), sound.clone()), with(degraded(b), faulty.clone())];
        let (old, new) = (pair("engine-1", "engine-2"), pair("engine-2", "engine-1"));
        diff(&old, &new).exits(0).shown(&screens);
    }
    let kernel = |result| with(result, json!({ "kernels": ["xmma"] }));
    let new = [kernel(degraded("engine-7")), destroying("engine-2"), ok("gemm")];
    diff(&[kernel(ok("engine-1")), destroying("engine-2"), ok("gemm")], &new)
        .exits(1)
        .shown(&screens);
}

#[test]
fn engines_may_come_and_go() {
    let screens = Screens::new();
    let old = [ok("engine-1"), ok("engine-1+k2=3"), degraded("engine-6")];
    let with_new = |result| [ok("engine-1"), degraded("engine-6"), result];
    diff(&old, &with_new(ok("engine-1+k2=4"))).exits(0).shown(&screens);
    diff(&old, &with_new(degraded("engine-6+k2=4"))).exits(0);
    for flagged in ["engine-1+k2=4", "engine-9"] {
        diff(&old, &with_new(degraded(flagged))).exits(1).shown(&screens);
    }
    let beside = |result| [&old[..], &[result]].concat();
    diff(&old, &beside(degraded("engine-9"))).exits(0);
    diff(&old, &beside(with(degraded("engine-9"), json!({ "used": true })))).exits(1);
    diff(&old, &beside(judged("engine-9", "degraded", 6e-3))).exits(1).shown(&screens);
    diff(&old, &beside(destroying("engine-9"))).exits(1).shown(&screens);
    diff(&old, &with_new(unjudged("engine-9", "crashed"))).exits(1);
    diff(&old, &[degraded("engine-6")]).exits(1).shown(&screens);
}

#[test]
fn harmless_changes_are_listed() {
    let screens = Screens::new();
    let old = json!({ "notes": ["tensor-core"], "deterministic": true, "time_us": 100, "outputs_digest": "01" });
    let new = json!({ "deterministic": true, "time_us": 300, "outputs_digest": "02" });
    let old = [with(ok("engine-80"), old), with(ok("gemm"), json!({ "deterministic": true }))];
    let new = [with(ok("engine-80"), new), with(ok("gemm"), json!({ "deterministic": false }))];
    diff(&old, &new).exits(0).shown(&screens);
}

#[test]
fn lost_coverage_never_passes() {
    let screens = Screens::new();
    let other = with(ok("gemm"), json!({ "case": CASE.replace("nchw", "nhwc") }));
    let lost = |old: &[Value], new: &[Value]| diff(old, new).exits(3).shown(&screens);
    lost(&[ok("gemm"), other.clone()], &[ok("gemm")]);
    diff(&[ok("gemm")], &[ok("gemm"), other.clone()]).exits(0);
    diff(&[ok("gemm"), other], &[degraded("gemm")]).exits(1);

    let refused = [unjudged("gemm", "unsupported"), ok("custom/tiled")];
    lost(&[ok("gemm"), ok("custom/tiled")], &refused);
    for flag in ["used", "named", "default_pick"] {
        let old = [ok("gemm"), with(ok("fft"), json!({ flag: true }))];
        lost(&old, &[ok("gemm"), unjudged("fft", "skipped")]);
    }
    lost(&[ok("gemm")], &[with(ok("gemm"), json!({ "outputs": [] }))]);
    lost(&[ok("gemm")], &[with(degraded("gemm"), json!({ "inputs_digest": "2e" }))]);
    let missed = with(ok("control/dropped-tap"), json!({ "control": true }));
    lost(&[ok("gemm")], &[missed, ok("gemm")]);
    lost(&[], &[]);

    let whole = report(&[ok("gemm")]);
    for (pointer, value) in [("/complete", json!(false)), ("/environment/device", json!("host"))] {
        let mut changed = whole.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        diff_reports(&whole, &changed, "", "").exits(3);
        diff_reports(&changed, &whole, "--fail-on never", "").exits(3);
    }
    diff_reports(&whole, &whole, "--fail-scope used", "").exits(3).shown(&screens);
}

#[test]
fn waivers_cover_regressions_within_their_bounds() {
    let screens = Screens::new();
    let (old, new) = (report(&[ok("gemm"), ok("fft")]), report(&[ok("gemm"), destroying("fft")]));
    let waived = |keys: &str| {
        diff_reports(
            &old,
            &new,
            "",
            &format!("[[waivers]]\nmode = '*/fft'\nreason = 'unused'\n{keys}"),
        )
    };
    for keys in [
        "",
        "case = 'dtype=f32, inputs=normal'",
        "case = '*28x28*'",
        "cudnn = '9.19'",
        "expires = 9999-01-01",
    ] {
        waived(keys).exits(0).shown(&screens);
    }
    waived("case = 'dtype=f16'").exits(1).shown(&screens);
    waived("up_to = 'degraded'").exits(1);
    waived("cudnn = '<9.19'").exits(1).shown(&screens);
    waived("expires = 2020-01-31").exits(1).shown(&screens);
    waived("expires = 'soon'").exits(2).shown(&screens);
    waived("expirs = 2020-01-31").exits(2).shown(&screens);
    diff_reports(&old, &new, "", "[[waivers]]\nmode = '*'").exits(2).shown(&screens);
    diff_reports(&old, &new, "", "[[waivers]]\nmode = '*'\nreason = ' '").exits(2).shown(&screens);
}

#[test]
fn a_stray_write_is_a_regression_even_in_a_mode_that_was_destroying() {
    let stray =
        [ok("gemm"), with(destroying("fft"), json!({ "reason": "wrote past the end of dw" }))];
    diff(&[ok("gemm"), destroying("fft")], &stray).exits(1);
    diff(&stray, &stray).exits(0);
}

#[test]
fn a_wider_budget_does_not_hide_an_error_that_grew() {
    let outputs = [output("dw", "ok", 5e-6, 0.01)];
    let tf32 = with(ok("gemm"), json!({ "arithmetic": "tf32", "outputs": outputs }));
    diff(&[ok("gemm")], &[tf32]).exits(1);
}

fn with_components(results: &[Value], components: Value) -> Value {
    let mut report = report(results);
    report["environment"]["components"] = components;
    report
}

#[test]
fn components_are_compared_by_name() {
    let screens = Screens::new();
    let sound = [ok("torch/eager")];
    let torch = |version| with_components(&sound, json!({ "cudnn": "9.19.0", "torch": version }));
    diff_reports(&torch("2.6.0"), &torch("2.11.0+cu130"), "", "").exits(0).shown(&screens);
    let named = with_components(&sound, json!({ "cudnn": "9.19.0" }));
    diff_reports(&report(&sound), &named, "", "").exits(0).shown(&screens);
}

#[test]
fn a_waiver_holds_for_the_versions_of_its_components() {
    let screens = Screens::new();
    let old = report(&[ok("torch/eager")]);
    let new = with_components(&[degraded("torch/eager")], json!({ "torch": "2.6.0.post100" }));
    let waived = |components: &str| {
        let waiver = format!("[[waivers]]\nmode = '*'\nreason = 'r'\ncomponents = {components}");
        diff_reports(&old, &new, "", &waiver)
    };
    waived("{ torch = '>=2.6, <2.8' }").exits(0);
    waived("{ Torch = '2.6', cudnn = '9.19' }").exits(0);
    waived("{ torch = '2.6', cudnn = '9.14' }").exits(1);
    waived("{ torch = '>=2.7' }").exits(1).shown(&screens);
    waived("{ torhc = '2.6' }").exits(1).shown(&screens);
    waived("{ torch = 2.6 }").exits(2).shown(&screens);
}

#[test]
fn stored_pairs_get_their_exit_codes() {
    let screens = Screens::new();
    let folder = repo("tests/data/false-passes");
    let table = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert!(table.lines().count() > 7);
    for row in table.lines().skip(1) {
        let [pair, flags, exit, _] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let sides = ["old", "new"].map(|side| folder.join(format!("{pair}.{side}.json.gz")));
        let scratch = Folder::new();
        let mut command = scratch.command(&format!("diff --out d.json {flags}"));
        Ran::by(command.args(sides)).exits(exit.parse().unwrap()).shown(&screens);
        assert!(!has_change(&scratch, "improved"), "{pair}");
    }
}

#[test]
fn a_mode_that_nobody_can_run_is_no_loss() {
    let screens = Screens::new();
    let old = [ok("gemm"), ok("fft"), ok("engine-1")];
    let blocked = with(unjudged("engine-1", "skipped"), json!({ "reason": "blocked by errata" }));
    diff(&old, &[ok("gemm"), unjudged("fft", "unsupported"), blocked]).exits(0);
    diff(&old, &[ok("gemm"), ok("fft")]).exits(0);
    diff(&old, &[ok("gemm"), ok("engine-1")]).exits(3).shown(&screens);
    diff(&old, &[ok("gemm"), ok("fft"), unjudged("engine-2", "skipped")]).exits(3).shown(&screens);
}

#[test]
fn only_weaker_settings_are_a_loss() {
    let screens = Screens::new();
    let configured = |config| {
        let mut report = report(&[ok("gemm")]);
        report["environment"]["config"] = config;
        report
    };
    for (strong, weak) in [
        (json!({ "repeats": 5 }), json!(null)),
        (json!({}), json!({ "guard_bytes": 0 })),
        (json!({ "knobs": "heuristics" }), json!({ "knobs": "default" })),
        (json!({ "knobs": "sweep" }), json!({ "knobs": "sweep", "sweep_limit": 2 })),
    ] {
        let (strong, weak) = (configured(strong), configured(weak));
        diff_reports(&strong, &weak, "", "").exits(3).shown(&screens);
        diff_reports(&weak, &strong, "", "").exits(0).shown(&screens);
    }
}

#[test]
fn a_time_that_holds_more_than_kernels_shows_no_slowdown() {
    for (mode, keys, repeats, is_listed) in [
        ("engine-33", "", 2, true),
        ("engine-33", "", 1, false),
        ("custom/direct", "", 1, false),
        ("torch/eager", "", 1, true),
        ("custom/sync-welford", ",shards=3x5", 2, false),
    ] {
        let [old, new] = [170.0, 4700.0].map(|time_us| {
            let result = with(ok(mode), json!({ "case": format!("{CASE}{keys}") }));
            let mut report = report(&[timed(result, time_us)]);
            report["environment"]["config"] = json!({ "repeats": repeats });
            report
        });
        let folder = Folder::new();
        folder.write("old.json", old.to_string());
        folder.write("new.json", new.to_string());
        folder.run("diff old.json new.json --out d.json").exits(0);
        assert_eq!(has_change(&folder, "slower"), is_listed, "{mode}");
    }
}

#[test]
fn a_baseline_under_another_rule_still_gates() {
    let screens = Screens::new();
    let vector = |verdict, error| {
        let mut result = default_pick(judged("gemm", verdict, error));
        result["outputs"][0]["name"] = json!("dbias");
        result
    };
    let across = |old: Value, new: Value| {
        let mut new = report(&[new]);
        new["environment"]["verdict_rule"] = json!(2);
        diff_reports(&report(&[old]), &new, "", "")
    };
    across(ok("gemm"), ok("gemm")).exits(0).shown(&screens);
    across(vector("degraded", 2e-3), vector("destroying", 3e-3)).exits(0);
    across(vector("destroying", 2e-3), vector("degraded", 2e-3)).exits(0).shown(&screens);
    across(vector("destroying", 2e-3), vector("degraded", 9e-3)).exits(1);
    across(vector("ok", 1e-6), vector("degraded", 2e-5)).exits(1);
    across(judged("gemm", "degraded", 9e-3), judged("gemm", "destroying", 2e-2)).exits(1);
    diff(&[vector("degraded", 2e-3)], &[vector("destroying", 3e-3)]).exits(1);
}

#[test]
fn what_only_the_new_side_audits_is_noted() {
    let screens = Screens::new();
    let old = report(&[default_pick(ok("gemm"))]);
    let attention = json!({ "op": "attention", "case": "op=attention,shape=1x1x8x8" });
    let control = with(destroying("control/new"), json!({ "control": true }));
    let with_torch = |result: Value| {
        let results = [
            control.clone(),
            default_pick(ok("gemm")),
            result,
            with(degraded("x"), attention.clone()),
        ];
        with_components(&results, json!({ "torch": "2.11.0" }))
    };
    for flags in ["", "--fail-scope default"] {
        diff_reports(&old, &with_torch(default_pick(degraded("torch/eager"))), flags, "")
            .exits(0)
            .shown(&screens);
        diff_reports(
            &old,
            &with_torch(default_pick(unjudged("torch/eager", "crashed"))),
            flags,
            "",
        )
        .exits(1);
    }
    let stray = with(destroying("x"), json!({ "reason": "wrote past y" }));
    diff(&[ok("gemm")], &[ok("gemm"), with(stray, attention)]).exits(1);
}

#[test]
fn another_kernel_behind_eager_is_one_entry_with_a_way_out() {
    let screens = Screens::new();
    let flash = json!({ "kernels": ["void flash::flash_bwd_kernel<a::B<64>>(flash::Params)"] });
    let cudnn = json!({ "kernels": ["at::vectorized_elementwise_kernel<4>", "cudnn_sdpa_bprop"] });
    let side = |eager: Value| {
        let modes =
            [default_pick(destroying("engine-1")), default_pick(eager), ok("torch/sdpa-flash")];
        let case = |seed| json!({ "case": format!("{CASE},seed={seed}") });
        let results: Vec<_> =
            (0..50).flat_map(|seed| modes.clone().map(|mode| with(mode, case(seed)))).collect();
        report(&results)
    };
    let old = side(with(ok("torch/eager"), flash));
    let sound = side(with(ok("torch/eager"), cudnn.clone()));
    diff_reports(&old, &sound, "", "").exits(0).shown(&screens);

    let broken = side(with(destroying("torch/eager"), cudnn));
    let waiver = "[[waivers]]\nmode = 'torch/eager'\nreason = 'not written for a default pick'";
    diff_reports(&old, &broken, "--fail-scope default", waiver).exits(1).shown(&screens);
}

#[test]
fn an_autotuner_may_choose_anew_only_where_nothing_else_changed() {
    let screens = Screens::new();
    let tuned = |result, kernel, torch| {
        with_components(&[with(result, json!({ "kernels": [kernel] }))], json!({ "torch": torch }))
    };
    let old = tuned(ok("torch/benchmark"), "gemm", "2.6.0");
    let against = |kernel, torch| {
        diff_reports(&old, &tuned(degraded("torch/benchmark"), kernel, torch), "", "")
    };
    against("winograd", "2.6.0").exits(0).shown(&screens);
    against("winograd", "2.11.0").exits(1);
    against("gemm", "2.6.0").exits(1);
}

#[test]
fn after_an_upgrade_an_autotuner_may_choose_another_kernel_that_keeps_its_budget() {
    let screens = Screens::new();
    let tuned = |error, kernel, torch| {
        let result = judged("torch/benchmark", "ok", error);
        with_components(&[with(result, json!({ "kernels": [kernel] }))], json!({ "torch": torch }))
    };
    let old = tuned(1e-7, "fma", "2.6.0");
    diff_reports(&old, &tuned(3e-4, "tf32", "2.11.0"), "", "").exits(0).shown(&screens);
    diff_reports(&old, &tuned(3e-4, "fma", "2.11.0"), "", "").exits(1);
}

#[test]
fn an_autotuner_s_flagged_kernel_is_noise_only_if_the_old_side_had_that_fault() {
    let screens = Screens::new();
    let gate = |engine: Value| {
        let side = |verdict, error, kernel, torch| {
            let tuned = judged("torch/benchmark", verdict, error);
            let results = [with(tuned, json!({ "kernels": [kernel] })), engine.clone()];
            with_components(&results, json!({ "torch": torch }))
        };
        let old = side("ok", 2e-4, "gemm", "2.6.0");
        diff_reports(&old, &side("degraded", 1.8e-3, "winograd", "2.11.0"), "", "")
    };
    gate(judged("cudnn/engine-17", "degraded", 1.8e-3)).exits(0).shown(&screens);
    gate(judged("cudnn/engine-17", "ok", 2e-4)).exits(1);
    gate(judged("cudnn/engine-17", "degraded", 2e-5)).exits(1);
    gate(judged("cudnn/engine-20", "destroying", 0.68)).exits(1);
    gate(judged("cudnn/winograd", "degraded", 1.8e-3)).exits(1);
}

#[test]
fn modes_that_a_scope_ran_only_to_find_a_remedy_are_not_compared() {
    let screens = Screens::new();
    let scoped = |results: &[Value]| {
        let mut scoped = report(results);
        scoped["environment"]["scope"] = json!("default");
        scoped
    };
    let sound = scoped(&[default_pick(ok("engine-1"))]);
    let faulty = scoped(&[default_pick(destroying("engine-1")), ok("engine-2"), destroying("fft")]);
    diff_reports(&sound, &faulty, "", "").exits(1).shown(&screens);
    diff_reports(&faulty, &sound, "", "").exits(0).shown(&screens);
}

//! The first sentence, the last line and the exit code agree, and a finding names its true trigger.

mod common;
mod sample;

use common::{Folder, Ran, Screens, repo};
use sample::*;
use serde_json::{Value, json};

fn judge(results: &[Value], flags: &str) -> Ran {
    let folder = Folder::new();
    folder.write("r.json", report(results).to_string());
    folder.run(&format!("report r.json --judge {flags}"))
}

fn diff(old: Value, new: Value, flags: &str) -> Ran {
    let folder = Folder::new();
    folder.write("old.json", old.to_string());
    folder.write("new.json", new.to_string());
    folder.run(&format!("diff old.json new.json {flags}"))
}

#[track_caller]
fn opens(ran: Ran, code: i32, start: &str) {
    let ran = ran.exits(code);
    let text = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let first = text.split("Not looked at").next().unwrap();
    let word = ["PASSED", "FAILED", "", "INCOMPLETE"][code as usize];
    let last = ran.stdout.rsplit("\n\n").next().unwrap();
    assert!(first.starts_with(start) && last.starts_with(word), "{}", ran.stdout);
    let is_glad =
        first.contains("is sound") || first.contains("no worse") || first.contains("passes");
    assert_eq!(is_glad, code == 0, "{first}");
    assert_eq!(text.ends_with("about accuracy, not speed."), code == 0, "{last}");
}

#[test]
fn an_audit_opens_with_the_reason_for_its_exit_code() {
    let modes = [default_pick(ok("gemm")), judged("fft", "destroying", 0.1), destroying("direct")];
    let avoid = "Avoid these modes, the worst first: cudnn/direct conv, cudnn/fft conv.";
    opens(judge(&modes, ""), 1, avoid);
    opens(judge(&modes, "--fail-scope default"), 0, "What frameworks run by default");
    opens(judge(&modes, "--fail-scope used"), 3, "The audit is incomplete: --fail-scope used");
    let weak = [default_pick(degraded("gemm"))];
    opens(judge(&weak, ""), 0, "What frameworks run by default in cuDNN passes, with errors");
    opens(judge(&weak, "--fail-on degraded"), 1, "What frameworks run by default in cuDNN is not");
}

#[test]
fn a_gate_opens_with_what_was_upgraded_and_the_reason_for_its_exit_code() {
    let old = || report(&[default_pick(ok("gemm")), ok("fft")]);
    let new = |results: &[Value]| {
        let mut new = report(results);
        new["environment"]["cudnn"] = json!("9.20.0");
        new
    };
    let upgrade = |rest: &str| format!("With cuDNN 9.19.0 → 9.20.0, the {rest}");
    let other = || new(&[default_pick(ok("gemm")), destroying("fft")]);
    opens(diff(old(), other(), ""), 1, &upgrade("new side is worse in cudnn/fft conv."));
    opens(diff(old(), other(), "--fail-scope default"), 0, &upgrade("new side is no worse"));
    let own = || new(&[default_pick(degraded("gemm")), ok("fft")]);
    opens(diff(old(), own(), ""), 1, &upgrade("new side is worse in what frameworks run"));
    opens(diff(old(), own(), "--fail-on destroying"), 0, &upgrade("new side passes, with regr"));
    let lost = new(&[default_pick(ok("gemm"))]);
    opens(diff(old(), lost, ""), 3, &upgrade("comparison is incomplete: a mode that was judged"));
    opens(diff(old(), old(), ""), 0, "With nothing upgraded, the new side is no worse");
}

/// PyTorch's plain call on an attention with these fields.
fn attention(result: Value, length: usize, fields: &str) -> Value {
    let case = format!("op=attention,shape=2x2x{length}x64,pass=backward,dtype=bf16,{fields}");
    let fields =
        json!({ "case": case, "op": "attention", "pass": "backward", "mode": "torch/eager" });
    default_pick(with(result, fields))
}

#[test]
fn a_trigger_is_what_the_sound_cases_lack() {
    let mut results = Vec::new();
    for length in [64, 100, 128, 192] {
        for fields in ["layout=bhsd", "layout=bshd", "layout=bhsd,scale=2"] {
            results.push(attention(ok(""), length, fields));
        }
        let low = if length % 128 == 64 { destroying("") } else { ok("") };
        results.push(attention(low, length, "layout=bhsd,inputs=negative-logits"));
        for fields in ["scale=0", "scale=-1", "p=0.25", "view=sliced"] {
            results.push(attention(destroying(""), length, &format!("layout=bhsd,{fields}")));
        }
    }
    let ran = judge(&results, "--verbose").exits(1).shown(&Screens::new());
    assert!(!ran.stdout.contains("with layout"));
    ran.says("8 of 8 cases with a scale of 0 or less")
        .says("4 of 4 cases with p=0.25 (the share that is dropped at random), and no other p")
        .says("4 of 4 cases with view=sliced (tensors that are slices of wider ones)")
        .says("on negative-logits inputs 2 of 4 cases with those inputs");
    judge(&[attention(destroying(""), 64, "layout=bhsd")], "").says("no sound case was tried");
}

#[test]
fn what_a_few_flagged_draws_share_by_luck_is_no_trigger() {
    let search = |with_eight_keys: usize| {
        let results = (1..=200).map(|length| {
            let result = if length <= 40 { destroying("") } else { ok("") };
            let keys = if length <= with_eight_keys { 8 } else { 1000 + length };
            let result = attention(result, length, &format!("layout=bhsd,keys={keys}"));
            with(result, json!({ "drawn": true }))
        });
        judge(&Vec::from_iter(results), "--verbose").exits(1)
    };
    assert!(!search(4).says("40 of 200 cases").stdout.contains("with keys=8"));
    search(20).says("20 of 20 cases with keys=8");
}

#[test]
fn a_framework_s_crashes_are_told_apart_by_their_message() {
    let reasons = ["misaligned address 0x7f01", "misaligned address 0x9a03", "a stride is wrong"];
    let results = (64..).zip(reasons).map(|(length, reason)| {
        let crash = json!({ "verdict": "crashed", "reason": reason, "outputs": [], "drawn": true });
        with(attention(ok(""), length, "layout=bhsd,inputs=spike"), crash)
    });
    let ran = judge(&Vec::from_iter(results), "--verbose").exits(1).says("on a drawn case");
    assert_eq!(ran.stdout.matches("  crashed    torch/eager").count(), 2, "{}", ran.stdout);
}

#[test]
fn only_a_convolution_s_engine_is_blocked_by_errata() {
    let engines = [destroying("engine-0"), ok("engine-2")];
    judge(&engines, "").says("Fix: block the engine").says("bnaudit errata");
    let case = "op=groupnorm,shape=64x32,groups=32,pass=forward,dtype=f32,layout=nchw";
    let of_norm = engines.map(|result| with(result, json!({ "case": case, "op": "groupnorm" })));
    let ran = judge(&of_norm, "").says("Fix: use another engine (ok on this case");
    assert!(!ran.stdout.contains("errata"), "{}", ran.stdout);
}

#[test]
fn the_fix_is_the_narrowest_switch_and_fits_the_op() {
    let fields = "dy_layout=bshd,layout=bhsd";
    let other = |mode: &str, time: f64| {
        let changes = json!({ "mode": mode, "default_pick": false, "time_us": time });
        with(attention(ok(""), 64, fields), changes)
    };
    let wrong = attention(destroying(""), 64, fields);
    let modes = [wrong.clone(), other("torch/sdpa-efficient", 1.0), other("torch/native", 9.0)];
    let ran = judge(&modes, "").says("torch.backends.cuda.enable_cudnn_sdp(False) # at the start");
    assert!(!ran.stdout.contains("sdpa_kernel") && !ran.stdout.contains("flash"));
    let modes = [wrong.clone(), other("torch/unfused", 1.0), other("torch/sdpa-efficient", 9.0)];
    judge(&modes, "").says("Fix: use torch/sdpa-efficient").says("enable_flash_sdp(False)");
    let ran = judge(&[wrong, attention(ok(""), 64, "layout=bhsd")], "").says("y.register_hook");
    assert!(!ran.stdout.contains("channels"));
}

#[test]
fn a_waiver_that_is_refused_says_why() {
    let folder = Folder::new();
    folder.write("old.json", report(&[default_pick(ok("gemm")), degraded("fft")]).to_string());
    folder.write("new.json", report(&[ok("gemm"), default_pick(degraded("fft"))]).to_string());
    folder.write("bad.json", report(&[destroying("fft")]).to_string());
    folder.write("w.toml", "[[waivers]]\nmode = 'cudnn/fft'\nreason = 'known'\nup_to = 'degraded'");
    folder.run("diff old.json new.json --waivers w.toml").exits(1).says("`default_pick = true`");
    let ran = folder.run("report bad.json --waivers w.toml").exits(1);
    ran.says("does not cover cudnn/fft: it is destroying, and `up_to` is degraded");
}

#[test]
fn report_renders_a_stored_diff_and_exploration() {
    let folder = Folder::new();
    folder.write("old.json", report(&[default_pick(ok("gemm")), ok("fft")]).to_string());
    folder.write("new.json", report(&[default_pick(ok("gemm")), destroying("fft")]).to_string());
    let first =
        folder.run("diff old.json new.json --out d.json.gz --out a.md --out a.csv").exits(1);
    let again = folder.run("report d.json.gz --out b.md --out b.csv --out b.html --out b.xml");
    assert_eq!(again.exits(0).stdout, first.stdout);
    assert_eq!(
        ["a.md", "a.csv"].map(|it| folder.read(it)),
        ["b.md", "b.csv"].map(|it| folder.read(it))
    );
    let suites = folder.read("b.xml").lines().nth(1).unwrap().to_owned();
    assert!(suites.starts_with("<testsuites") && !suites.contains("skipped"));
    folder.run("report d.json.gz --judge").exits(1);
    folder.run("report d.json.gz --fail-on never").exits(2);

    let case = "--case op=softmax,shape=8x100 --modes host/*,control/*";
    let first =
        folder.run(&format!("explore --device host {case} --out e.json --out a.svg")).exits(0);
    let again = folder.run("report e.json --out b.svg --out e.html").exits(0);
    assert_eq!((again.stdout, folder.read("b.svg")), (first.stdout, folder.read("a.svg")));
}

#[test]
fn report_renders_the_diffs_and_impacts_of_the_last_release() {
    let (folder, screens) = (Folder::new(), Screens::new());
    let arm = |mode: &str, conclusion: &str, values: [f64; 2], interval: [f64; 2]| {
        json!({
            "mode": mode, "conclusion": conclusion, "values": values, "mean": values[0] + 0.5,
            "difference": (interval[0] + interval[1]) / 2.0, "interval": interval,
            "corrected_interval": interval, "routed": { "batchnorm": 8 }, "not_routed": {},
            "failed_output": ["--token secret"],
        })
    };
    let impact = json!({
        "schema": 1, "complete": true, "incomplete": [], "bnaudit": "0.1.0", "software": [],
        "command": ["python", "train.py", "--token", "secret"], "metric": "accuracy (\\S+)",
        "lower_is_better": false, "ops": ["batchnorm"], "seeds": [1, 2], "seconds": 4.0,
        "arms": [
            arm("exact", "baseline", [90.0, 91.0], [0.0; 2]),
            arm("cudnn/persistent", "loss", [70.0, 71.0], [-22.0, -18.0]),
        ],
    });
    folder.write("impact.json", impact.to_string());
    folder.write("diff.json.gz", std::fs::read(repo("tests/data/gate-diff.json.gz")).unwrap());
    for name in ["diff.json.gz", "impact.json"] {
        folder.run(&format!("report {name} --judge --out page.html")).exits(1).shown(&screens);
        assert!(!folder.read("page.html").contains("secret"));
    }
}

//! `run` and `gate` with a command, on a CPU. `.ci/run` installs the releases and runs these.

mod common;
mod sample;

use common::{Folder, Ran, list, python, release, repo, results};
use sample::{ok, report, with};
use serde_json::{Value, json};

/// Runs bnaudit on a script of `tests/jobs`, which is given with its arguments.
fn on_job(folder: &Folder, flags: &str, script: &str) -> Ran {
    let name = script.split(' ').next().unwrap();
    folder.write(name, std::fs::read(repo(&format!("tests/jobs/{name}"))).unwrap());
    folder.run(&format!("{flags} -- python {script}"))
}

fn audit(script: &str, code: i32) -> Value {
    let (folder, flags) = (Folder::new(), format!("run --python {} --out r.json", release("2_11")));
    on_job(&folder, &flags, script).exits(code);
    folder.json("r.json")
}

fn own_calls<'a>(report: &'a Value, op: &str) -> Vec<&'a Value> {
    results(report).into_iter().filter(|it| it["mode"] == "job/as-run" && it["op"] == op).collect()
}

/// The results of the modes in which the job's stand-ins ran.
fn stand_ins(report: &Value) -> Vec<&Value> {
    let is_stand_in = |it: &&Value| it["used"] == true && it["mode"] != "job/as-run";
    results(report).into_iter().filter(is_stand_in).collect()
}

fn unjudged(report: &Value) -> Vec<[&str; 2]> {
    let all = list(&report["environment"]["job"]["as_run"]["unjudged"]).iter();
    all.map(|it| ["op", "reason"].map(|key| it[key].as_str().unwrap())).collect()
}

#[test]
fn a_job_that_gives_nothing_to_judge_is_no_pass() {
    let folder = Folder::new();
    folder.run("run -- true").exits(3).says("without a call");
    folder.run("run -- false").exits(3).says("did not finish");
    for flags in ["--steps 2", "--steps 0 -- true", "--suite smoke -- true"] {
        folder.run(&format!("run {flags}")).exits(2);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_miscompiled_graphs_are_flagged_and_each_repro_shows_it_alone() {
    let (folder, flags) = (Folder::new(), format!("run --python {} --out r.json", release("2_11")));
    on_job(&folder, &flags, "miscompiled.py").exits(1).says("leave this graph uncompiled");
    let report = folder.json("r.json");
    let wrong = own_calls(&report, "graph").into_iter().filter(|it| it["verdict"] == "destroying");
    let wrong: Vec<_> = wrong.collect();
    let places: Vec<_> = wrong.iter().map(|it| [&it["name"], &it["pass"]]).collect();
    let expected = json!([
        ["attend (miscompiled.py:11)", "forward"],
        ["write_then_flip (miscompiled.py:16)", "forward"],
        ["pool (miscompiled.py:23)", "backward"],
    ]);
    assert_eq!(json!(places), expected);
    for result in wrong {
        let script = folder.path(result["repro"].as_str().unwrap()).join("repro.py");
        let ran = Ran::by(std::process::Command::new(python("2_11")).arg(script));
        let errors = ran.stdout.split_whitespace().filter_map(|word| word.parse::<f64>().ok());
        assert!(errors.fold(0.0, f64::max) > 0.1, "{}{}", ran.stdout, ran.stderr);
    }
    on_job(&folder, &flags, "miscompiled.py --eager").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_healthy_models_pass_with_every_call_judged() {
    for model in ["convnet", "convnet bf16", "transformer", "transformer bf16"] {
        let report = audit(&format!("healthy.py {model}"), 0);
        assert!(unjudged(&report).iter().all(|it| it[1] == "random draws"), "{model}");
        assert!(report["environment"]["job"]["time_share"].as_f64().unwrap() > 0.9, "{model}");
        for pass in ["forward", "backward", "optimiser"] {
            assert!(results(&report).iter().any(|it| it["pass"] == pass), "{model}: {pass}");
        }
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_healthy_models_pass_compiled_and_stay_one_graph() {
    for model in ["convnet", "convnet bf16", "transformer", "transformer bf16"] {
        let report = audit(&format!("healthy.py {model} compile"), 0);
        let passes: Vec<_> = own_calls(&report, "graph").iter().map(|it| &it["pass"]).collect();
        assert_eq!(json!(passes), json!(["forward", "backward"]), "{model}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_what_a_compiler_calls_to_tune_its_kernels_is_not_the_jobs() {
    let (folder, flags) = (Folder::new(), "run --python python3 --out r.json");
    on_job(&folder, flags, "healthy.py transformer bf16 compile").exits(0);
    let report = folder.json("r.json");
    assert_eq!(own_calls(&report, "graph").len(), 2);
    assert!(report["environment"]["job"]["as_run"]["calls"].as_u64().unwrap() < 1000);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_older_releases_run_a_job_and_gate_it() {
    let folder = Folder::new();
    let [oldest, old, new] = ["2_1", "2_4", "2_6"].map(release);
    on_job(&folder, &format!("run --python {oldest}"), "healthy.py convnet").exits(0);
    let gate = format!("gate --old {old} --new {new} --save-new new.json --out diff.json");
    on_job(&folder, &gate, "healthy.py transformer").exits(0);
    assert!(!folder.read("new.json").contains("importlib"));
    assert!(folder.json("diff.json")["compared"].as_u64().unwrap() > 50);
    let again = format!("gate --old new.json --new {}", release("2_11"));
    on_job(&folder, &again, "healthy.py transformer").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_layer_is_judged_on_each_kind_of_values_and_a_gate_sees_what_broke() {
    let (folder, torch) = (Folder::new(), release("2_11"));
    on_job(&folder, &format!("run --python {torch} --out old.json"), "switched.py faulty").exits(0);
    assert!(unjudged(&folder.json("old.json")).contains(&["job.double", "a custom op"]));
    let gate = format!("gate --old old.json --new {torch}");
    on_job(&folder, &gate, "switched.py faulty --large").exits(1).says("aten.cumsum").says("25%");
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_exponents_shapes_ties_and_bounds_hide_no_fault_and_raise_no_alarm() {
    let report = audit("planted.py", 0);
    let is_fair = |it: &[&str; 2]| it[1] == "random draws" || it[1].starts_with("sparse");
    assert!(unjudged(&report).iter().all(is_fair), "{:?}", unjudged(&report));
    assert!(results(&report).iter().any(|it| it["case"].as_str().unwrap().contains("=e4m3")));
    let report = audit("planted.py faulty", 1);
    let ops = "pow masked_select nonzero eq gt binary_cross_entropy nan_to_num floor argmax";
    for op in ops.split(' ') {
        let calls = own_calls(&report, &format!("aten.{op}"));
        assert!(calls.iter().any(|it| it["verdict"] == "destroying"), "{op}: {calls:?}");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_job_that_computes_only_nan_is_no_pass() {
    let (folder, flags) = (Folder::new(), format!("run --python {}", release("2_11")));
    on_job(&folder, &flags, "switched.py not_a_number").exits(3).says("values are NaN at matmul");
    let others = format!("{flags} --ops conv");
    on_job(&folder, &others, "switched.py not_a_number").exits(3).says("is of an op in --ops");
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_the_fix_for_an_embedding_cures_the_job() {
    let (folder, flags) = (Folder::new(), format!("run --python {}", release("2_11")));
    let ran = on_job(&folder, &flags, "switched.py embedding").exits(1);
    let line = ran.stdout.lines().find(|line| line.contains("# in place of")).unwrap();
    folder.write("fix.py", line.trim());
    on_job(&folder, &flags, "switched.py embedding fix.py").exits(0);
}

#[test]
fn a_gate_is_incomplete_where_the_new_side_saw_less_of_the_job() {
    let side = |ops: &str, steps: u64, unjudged: &[(&str, f64)]| {
        let call = |op: &str| {
            let case = format!("op={op},shape=4,pass=forward,dtype=f32,inputs=as-run");
            let fields = json!({ "case": case, "op": op, "mode": "job/as-run", "used": true });
            with(with(ok(""), fields), json!({ "traits": { "provider": "job" } }))
        };
        let mut report = report(&Vec::from_iter(ops.split(' ').map(call)));
        let share = 1.0 - unjudged.iter().map(|it| it.1).sum::<f64>();
        let entry = |it: &(&str, f64)| json!({ "op": it.0, "reason": "why", "time_share": it.1 });
        let as_run =
            json!({ "steps": steps, "unjudged": Vec::from_iter(unjudged.iter().map(entry)) });
        report["environment"]["job"] = json!({ "time_share": share, "as_run": as_run });
        report
    };
    let folder = Folder::new();
    folder.write("old.json", side("a b c", 3, &[("allreduce", 0.1)]).to_string());
    let diff = |new: Value| {
        folder.write("new.json", new.to_string());
        folder.run("diff old.json new.json")
    };
    diff(side("a b d", 3, &[("allreduce", 0.7)])).exits(0);
    diff(side("a b c", 0, &[])).exits(3).says("made 0 steps on the new side, against 3");
    diff(side("a", 3, &[])).exits(3).says("judged 1 distinct call of the job, against 3");
    diff(side("a b", 3, &[("c", 0.01)])).exits(3).says("c is no longer judged: why");
    diff(side("a b c", 3, &[("custom", 0.5)])).exits(3).says("fell from 90% to 50%");
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_lengths_that_vary_get_neighbours_and_decoding_adds_no_case_for_each_token() {
    let report = audit("switched.py varying", 0);
    assert!(own_calls(&report, "attention").len() < 20);
    let ids: Vec<_> = stand_ins(&report).iter().map(|it| it["case"].as_str().unwrap()).collect();
    let padded = "shape=2x2x64x16,causal=true,mask=left-padding";
    assert!(ids.iter().any(|id| id.contains(padded) && id.contains("negative-logits")));
    assert!(ids.len() < 200);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_compiled_job_keeps_its_switches() {
    let report = audit("switched.py compiled_math", 0);
    assert!(own_calls(&report, "attention").is_empty() && !own_calls(&report, "matmul").is_empty());
    assert_eq!(report["environment"]["job"]["switches"]["attention"]["flash_sdp"], false);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_stand_ins_sum_in_16_bits_where_the_job_does() {
    let report = audit("switched.py narrow_math", 1);
    let is_wrong = |it: &&Value| it["verdict"] == "destroying" && it["mode"] == "torch/sdpa-math";
    assert!(stand_ins(&report).iter().any(is_wrong));
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_bias_that_needs_a_gradient_is_audited_in_the_kernel_that_gives_it() {
    let report = audit("switched.py learnt_bias", 0);
    let all = stand_ins(&report);
    assert!(!all.is_empty() && all.iter().all(|it| it["mode"] == "torch/sdpa-math"));
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_lenient_determinism_and_priorities_are_the_jobs() {
    let report = audit("switched.py lenient", 0);
    let switches = &report["environment"]["job"]["switches"]["attention"];
    assert_eq!([&switches["deterministic_algorithms"], &switches["only_warns"]], [true, true]);
    // The mode is the kernel that PyTorch chose under those priorities, and that the job called.
    assert_eq!(own_calls(&report, "attention").len(), 2);
    assert!(stand_ins(&report).iter().all(|it| it["mode"] == "torch/sdpa-flash"));
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_switch_around_the_forward_pass_does_not_reach_the_backward_pass() {
    let (folder, script) = (Folder::new(), repo("tests/jobs/switched.py"));
    let job = format!("{} {} forward_only", python("2_11"), script.display());
    folder.run(&format!("capture --out job.toml -- {job}")).exits(0);
    let config: Value = toml::from_str(&folder.read("job.toml")).unwrap();
    for block in list(&config["conv"]) {
        let mode = if block["passes"] == json!(["forward"]) { "native" } else { "eager" };
        assert_eq!(block["used"], json!([format!("torch/{mode}")]), "{block}");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_step_ends_when_every_optimiser_has_made_it() {
    let report = audit("switched.py two_optimisers", 0);
    let calls: Vec<_> = own_calls(&report, "matmul").iter().map(|it| &it["calls"]).collect();
    assert_eq!(json!(calls), json!([15, 15, 3, 3]));
}

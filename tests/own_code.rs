//! A user's own functions: none is called sound without being judged, and no report runs one unasked.

mod common;

use common::{Folder, Ran, list, release, results};
use serde_json::{Value, json};

const FORWARD: &str =
    "[[softmax]]\nshapes = [[4, 50]]\ndtypes = 'f32'\ninputs = 'normal'\npasses = 'forward'\n";

/// A config with these blocks, and each function of `tests/jobs/functions.py` with its op and keys.
fn with_functions(functions: &[(&str, &str, &str)], blocks: &str) -> Folder {
    let folder = Folder::new();
    folder.write("mine.py", include_str!("jobs/functions.py"));
    let block = |(name, op, keys): &(&str, &str, &str)| {
        format!("[[functions]]\nname = '{name}'\nop = '{op}'\nfile = 'mine.py'\n{keys}\n")
    };
    let functions: String = functions.iter().map(block).collect();
    folder.write("c.toml", format!("device = 'host'\n{blocks}\n{functions}"));
    folder
}

fn audit(folder: &Folder, modes: &str) -> (Ran, Value) {
    let flags = format!("--python {} --modes {modes} --out r.json", release("2_6"));
    (folder.run(&format!("run --config c.toml {flags}")), folder.json("r.json"))
}

/// The modes that have this verdict on some case.
fn modes_that_are<'a>(report: &'a Value, verdict: &str) -> Vec<&'a str> {
    let alike = results(report).into_iter().filter(|result| result["verdict"] == verdict);
    let mut modes: Vec<_> = alike.map(|result| result["mode"].as_str().unwrap()).collect();
    modes.sort();
    modes.dedup();
    modes
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_fault_in_any_call_is_flagged() {
    let usual = "dtypes = 'f32'\ninputs = 'normal'\nlayouts = 'nchw'";
    let blocks = format!(
        "{FORWARD}[[layernorm]]\nshapes = [[5, 30]]\npasses = 'forward'\n{usual}\n\
         [[dropout]]\nshapes = [[64, 256]]\n{usual}\n\
         [[attention]]\nshapes = [[2, 2, 9, 8]]\nmasks = 'bias'\n{usual}"
    );
    let functions = [
        ("sound", "softmax", "passes = 'forward'"),
        ("sound_attention", "attention", ""),
        ("sound_dropout", "dropout", ""),
        ("always_drops", "dropout", ""),
        ("bias_detached", "attention", ""),
        ("stale_weights", "layernorm", ""),
        ("wrong_first", "softmax", ""),
        ("wrong_when_timed", "softmax", ""),
    ];
    let folder = with_functions(&functions, &blocks);
    let (ran, report) = audit(&folder, "user/*,torch/eager");
    ran.exits(1);
    let faulty: Vec<_> = functions[3..].iter().map(|it| format!("user/{}", it.0)).collect();
    assert_eq!(modes_that_are(&report, "destroying"), faulty);
    assert!(modes_that_are(&report, "degraded").is_empty() && report["complete"] == true);
    let is_backward = |r: &&Value| r["op"] == "attention" && r["pass"] == "backward";
    let eager = results(&report).into_iter().find(is_backward).unwrap();
    let dmask = &eager["outputs"][3];
    assert_eq!([&eager["mode"], &dmask["name"], &dmask["verdict"]], ["torch/eager", "dmask", "ok"]);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_what_a_function_was_to_do_and_did_not_is_exit_3() {
    let usual = "shapes = [[8, 6]]\ndtypes = ['f32', 'f16']\ninputs = 'normal'";
    let blocks = ["softmax", "layernorm", "batchnorm"].map(|op| format!("[[{op}]]\n{usual}\n"));
    let functions = [
        ("only_dbeta", "layernorm", "", "gives no dx and dgamma in layernorm backward"),
        ("no_running_var", "batchnorm", "", "gives no new_running_var"),
        ("needs_more_than_y", "softmax", "", "not judged in softmax backward in f32"),
        ("too_large_in_f16", "softmax", "passes = 'forward'", "forward in f16: RuntimeError"),
    ];
    let folder = with_functions(&functions.map(|it| (it.0, it.1, it.2)), &blocks.concat());
    for (name, .., cause) in functions {
        audit(&folder, &format!("user/{name},host/*")).0.exits(3).says(cause);
    }

    let folder =
        with_functions(&[("sound", "softmax", "passes = ['forward', 'backward']")], FORWARD);
    let run = format!("run --config c.toml --python {} --scope default", release("2_6"));
    folder.run(&run).exits(3).says("declares the pass backward");
    // It may leave out the saved statistics, and decline some shapes.
    let blocks = "[[layernorm]]\nshapes = [[8, 6], [3, 7]]\ndtypes = 'f32'\ninputs = 'normal'";
    audit(&with_functions(&[("even_rows", "layernorm", "")], blocks), "user/*,host/*").0.exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_gate_passes_no_own_code_that_it_has_not_judged() {
    let sides = format!("--old {} --new {} --config c.toml", release("2_4"), release("2_6"));
    for (name, flags, exit, words) in [
        ("crashes", "--modes user/*,torch/eager", 3, "crashes on both sides"),
        ("crashes_then_wrong", "--modes user/*", 1, "crashed → destroying"),
        (
            "wrong_after_upgrade",
            "--scope default --modes !torch/compile",
            1,
            "worse in your own code",
        ),
    ] {
        let folder = with_functions(&[(name, "softmax", "")], FORWARD);
        let ran = folder.run(&format!("gate {sides} {flags}")).exits(exit).says(words);
        assert!(!ran.stdout.contains("The new side is no worse"), "{}", ran.stdout);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_gate_reruns_a_mode_that_varies_and_fails_only_if_it_is_really_worse() {
    let sides = format!("--old {} --new {} --config c.toml", release("2_4"), release("2_6"));
    let functions = [("unlucky_at_first", "softmax", ""), ("varies_and_worsens", "softmax", "")];
    let folder = with_functions(&functions, FORWARD);
    folder.run(&format!("gate {sides} --modes user/* --out d.json --save-new new.json")).exits(1);
    let diff = folder.json("d.json");
    let kind = |mode: &str| {
        list(&diff["changes"]).iter().find(|it| it["mode"] == mode).unwrap()["kind"].clone()
    };
    assert_eq!(
        ["user/unlucky_at_first", "user/varies_and_worsens"].map(kind),
        ["still-flagged", "regressed"]
    );
    assert_eq!(results(&folder.json("new.json"))[0]["reruns"], 30);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_gate_sees_each_output_in_all_runs() {
    let sides = format!("--old {} --new {} --config c.toml", release("2_4"), release("2_6"));
    let block = FORWARD.replace("softmax", "layernorm");
    for (name, exit) in [("races_in_both", 0), ("races_after_upgrade", 1)] {
        let folder = with_functions(&[(name, "layernorm", "passes = 'forward'")], &block);
        folder.run(&format!("gate {sides} --modes user/*")).exits(exit);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_gate_times_a_slower_mode_again() {
    let sides = format!("--old {} --new {} --config c.toml", release("2_4"), release("2_6"));
    let functions = [("disturbed_once", "softmax", ""), ("slows_down", "softmax", "")];
    let folder = with_functions(&functions, FORWARD);
    folder.run(&format!("gate {sides} --modes user/* --save-new new.json")).exits(0);
    let new = folder.json("new.json");
    let has_slept = |mode: &str| {
        let result = results(&new).into_iter().find(|it| it["mode"] == mode).unwrap();
        result["time_us"].as_f64().unwrap() >= 3e5
    };
    assert!(folder.path("disturbed").exists());
    assert_eq!(["user/disturbed_once", "user/slows_down"].map(has_slept), [false, true]);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_file_s_switches_hold_for_its_functions_alone() {
    let blocks = "[[attention]]\nshapes = [[1, 2, 64, 16]]\ndtypes = 'bf16'\ninputs = 'sharp-logits'\n\
        passes = 'forward'\nlayouts = 'bhsd'\n[[conv]]\nshapes = [[2, 2, 5]]\nfilter = [2, 2, 1]\n\
        dtypes = 'f32'\ninputs = 'normal'\npasses = 'forward'\ntf32 = [false, true]";
    let folder = with_functions(&[("conv", "conv", "")], blocks);
    let source = "import torch\ntorch.backends.cuda.matmul.fp32_precision = 'tf32'\n\
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)\n\
        def conv(x, w):\n    print(torch.backends.cuda.matmul.fp32_precision, file=open('seen', 'a'))\n    \
        return torch.conv1d(x, w)\n";
    folder.write("mine.py", source);
    let flags = format!("--python {} --modes user/*,torch/sdpa-math,torch/eager", release("2_11"));
    folder.run(&format!("run --config c.toml {flags} --fail-on degraded")).exits(0);
    let seen = folder.read("seen");
    assert!(seen.starts_with("ieee") && seen.contains("tf32"), "{seen}");
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_the_bytecode_cache_serves_no_edited_function_and_mends_itself() {
    let folder = with_functions(&[("mine", "softmax", "")], FORWARD);
    let run = |factor: &str| {
        let file = folder.write("mine.py", format!("def mine(x): return {factor} * x.softmax(1)"));
        std::fs::File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let flags = format!("--python {} --modes user/*", release("2_11"));
        let mut command = folder.command(&format!("run --config c.toml {flags}"));
        Ran::by(command.env("XDG_CACHE_HOME", folder.root()).env("PYTHONPYCACHEPREFIX", "none"))
    };
    run("1").exits(0);
    let truncate = "find bnaudit/python -path '*/torch/nn/*.pyc' -exec truncate -s 40 {} + -print";
    let mut shell = std::process::Command::new("sh");
    assert!(!Ran::by(shell.args(["-c", truncate]).current_dir(folder.root())).stdout.is_empty());
    run("2").exits(1);
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_report_states_the_threads_and_the_variables_that_change_kernels() {
    let folder = with_functions(&[], FORWARD);
    let errata = folder.write("errata.json", "{}");
    for threads in ["1", "2"] {
        let flags = format!("--python {} --modes torch/eager --out {threads}.json", release("2_6"));
        let mut command = folder.command(&format!("run --config c.toml {flags}"));
        command.envs([
            ("TORCH_CUDNN_V8_API_DISABLED", "1"),
            ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1"),
        ]);
        Ran::by(command.env("OMP_NUM_THREADS", threads).env("CUDNN_ERRATA_JSON_FILE", &errata))
            .exits(0);
    }
    let variables = json!({
        "CUDNN_ERRATA_JSON_FILE": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "TORCH_CUDNN_V8_API_DISABLED": "1",
    });
    assert_eq!(folder.json("1.json")["environment"]["variables"], variables);
    folder.run("diff 2.json 1.json").says("CPU threads: 2 → 1");
}

#[test]
fn a_report_runs_only_unchanged_files_under_the_working_folder() {
    let folder = with_functions(&[("sound", "softmax", "")], FORWARD);
    folder.write("sub/cudnn/libcudnn.so.9", "");
    folder.run("run --config c.toml --out r.json").exits(3);
    let whole = folder.json("r.json");
    let refuses = |report: &Value, within: &str, cause: &str| {
        let path = folder.write("edited.json", report.to_string());
        let library = folder.path("sub/cudnn");
        for arguments in [format!("gate --new {} --old", library.display()), "explore".into()] {
            let mut command = folder.command(&arguments);
            let ran = Ran::by(command.arg(&path).current_dir(folder.path(within)));
            assert_eq!(
                ran.stderr.contains("would run the code"),
                !cause.is_empty(),
                "{}",
                ran.stderr
            );
            if !cause.is_empty() {
                ran.exits(2).says(cause).says("give --config");
            }
        }
    };
    refuses(&whole, "", "");
    let (mut unhashed, mut outside) = (whole.clone(), whole.clone());
    unhashed["environment"]["files"] = json!({});
    refuses(&unhashed, "", "is not the one");
    outside["environment"]["source"][1] = json!("../c.toml");
    refuses(&outside, "sub", "no file under the working folder");
    folder.write("mine.py", "changed = True");
    refuses(&whole, "", "is not the one");
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_a_product_that_drops_its_tail_is_flagged_explored_and_routed() {
    let (folder, torch) = (Folder::new(), release("2_11"));
    let function = "def short(x, w, bias):\n    n = x.shape[-1] - x.shape[-1] % 16\n    \
        y = x[..., :n] @ w[..., :n, :]\n    return y if bias is None else y + bias\n";
    folder.write("short.py", function);
    let block = "[[matmul]]\nshapes = [[8, 64], [8, 72]]\ncolumns = 16\ndtypes = 'f32'\n\
        inputs = 'normal'\npasses = 'forward'\nmodes = 'user/*'\n";
    let own = "[[functions]]\nop = 'matmul'\nfile = 'short.py'\n";
    folder.write("c.toml", format!("device = 'host'\n{block}{own}"));
    folder.run(&format!("run --config c.toml --python {torch} --out r.json")).exits(1);
    for result in results(&folder.json("r.json")) {
        let is_whole = result["case"].as_str().unwrap().contains("8x64");
        assert_eq!(result["verdict"] == "ok", is_whole, "{result}");
    }
    folder.run(&format!("explore r.json --python {torch} --out e.json")).exits(0);
    let explored = folder.json("e.json");
    let mut sweeps = list(&explored["studies"][0]["sweeps"]).iter();
    let lengths = sweeps.find(|sweep| sweep["axis"] == "length").unwrap();
    for point in list(&lengths["curves"][0]["points"]) {
        let length = point["at"].as_f64().unwrap();
        assert!(length > 4096.0 || (point["verdict"] == "ok") == (length % 16.0 == 0.0), "{point}");
    }

    let job = "import torch\nlayer, x = torch.nn.Linear(24, 16), torch.randn(64, 24)\n\
        print('error', float((layer(x) - (x[:, None] * layer.weight).sum(2) - layer.bias).norm()))";
    folder.write("job.py", job);
    let flags = "--metric error.+ --lower-is-better --ops matmul --config c.toml --try user/short";
    let ran = folder.run(&format!("impact {flags} --seeds 3 -- {torch}/bin/python job.py"));
    ran.exits(1).says("LOSS under user/short");
}

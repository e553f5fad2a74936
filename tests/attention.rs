//! Attention through the command line: real kernels' outputs, bundles as inputs, and `explore`.

mod common;

use common::{Folder, list, repo, results};
use serde_json::{Value, json};

fn check(data: &str, code: i32) -> Value {
    let (ran, report) = common::check(&Folder::new(), data);
    ran.exits(code);
    report
}

fn edited(name: &str, edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    common::edited(&format!("golden-attention/attention-{name}"), edit)
}

#[test]
fn pytorchs_f64_results_are_ok_under_1e_12() {
    let report = check("tests/data/golden-attention", 0);
    let outputs: Vec<_> = results(&report).iter().flat_map(|r| list(&r["outputs"])).collect();
    assert_eq!(outputs.len(), 7 * 4);
    for output in outputs {
        let error = output["relative_error"].as_f64().unwrap();
        assert!(output["verdict"] == "ok" && error < 1e-12, "{output}");
    }
}

#[test]
fn recorded_kernels_get_their_verdicts() {
    let report = check("tests/data/recorded-attention", 1);
    let table =
        std::fs::read_to_string(repo("tests/data/recorded-attention/expected.tsv")).unwrap();
    assert_eq!(results(&report).len(), 17);
    for (file, verdict) in table.lines().skip(1).filter_map(|line| line.split_once('\t')) {
        let result = results(&report).into_iter().find(|result| result["case"] == file).unwrap();
        assert_eq!(result["verdict"], verdict, "{file}");
    }
}

#[test]
fn a_mask_may_leave_out_leading_axes_but_must_broadcast() {
    let folder = Folder::new();
    let with = |name, tensor: &str, shape: Value| {
        folder.write("b.safetensors", edited(name, |header| header[tensor]["shape"] = shape));
        folder.run("check b.safetensors")
    };
    with("bias", "mask", json!([4, 12, 16])).exits(0);
    with("bias", "mask", json!([4, 16, 12])).exits(2).says("does not broadcast");
    with("grouped", "k", json!([2, 3, 6, 12])).exits(2).says("do not divide");
    with("grouped", "q", json!([8, 5, 12])).exits(2).says("B, H, S, D");
}

#[test]
fn a_bundle_with_a_boolean_mask_is_a_configs_input() {
    let folder = Folder::new();
    folder.write("b.safetensors", edited("boolean", |_| {}));
    folder.write("c.toml", "[[attention]]\nbundles = 'b.safetensors'\ndtypes = ['f64', 'f16']");
    folder.run("run --config c.toml --device host --modes host/* --out r.json").exits(0);
    let report = folder.json("r.json");
    let own = results(&report).into_iter().filter(|result| result["mode"] == "host/fused");
    let sound = own.filter(|result| result["verdict"] == "ok");
    let ids: Vec<_> = sound.map(|result| result["case"].as_str().unwrap()).collect();
    assert_eq!(ids.len(), 2 * 2 * 2);
    assert!(ids.iter().all(|id| id.contains("boolean=true,mask_shape=2x1x1x17")), "{ids:?}");
}

#[test]
fn explore_finds_a_fault_that_needs_both_a_length_and_a_mean_logit() {
    // With whole blocks the control is sound. Otherwise keys of 0 are added, which large logits hide.
    let (folder, mode) = (Folder::new(), "control/attention-unmasked-last-block");
    let case = "op=attention,shape=1x1x2x4,keys=64,dtype=bf16";
    let modes = format!("--modes host/*,{mode}");
    folder
        .run(&format!("explore --device host --case {case} {modes} --out found.json"))
        .exits(0)
        .says("ok at 64, 128, 192, 256");
    let study = &folder.json("found.json")["studies"][0];
    let verdicts = |title: &str, mode: &str| -> Vec<(f64, &str)> {
        let titled = |sweep: &&Value| sweep["title"].as_str().unwrap().starts_with(title);
        let curves = list(&list(&study["sweeps"]).iter().find(titled).expect(title)["curves"]);
        let points = list(&curves.iter().find(|curve| curve["mode"] == mode).unwrap()["points"]);
        points.iter().map(|p| (p["at"].as_f64().unwrap(), p["verdict"].as_str().unwrap())).collect()
    };
    assert!(verdicts("-mean logit", mode).iter().all(|point| point.1 == "ok"));
    let far = "reduction length at -logit.mean";
    for (length, verdict) in verdicts(far, mode) {
        assert_eq!(verdict, if length % 64.0 == 0.0 { "ok" } else { "destroying" }, "{length}");
    }
    assert!(verdicts(far, "host/fused").iter().all(|point| point.1 == "ok"));
    assert_eq!(verdicts("-mean logit at length", mode).last(), Some(&(1000.0, "destroying")));
}

//! Small reports, as a GPU would give them, for the commands that read reports.
#![allow(dead_code, reason = "each test file uses a part")]

use serde_json::{Value, json};

pub const CASE: &str =
    "op=conv,shape=8x16x28x28,filter=16x16x3x3,pass=backward-filter,dtype=f32,layout=nchw";

/// An object with some keys replaced.
pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn output(name: &str, verdict: &str, error: f64, ratio: f64) -> Value {
    json!({ "name": name, "verdict": verdict, "relative_error": error, "budget_ratio": ratio })
}

/// A result on [`CASE`], whose budget is a relative error of 4e-7. `mode` is cuDNN's unless it has a slash.
pub fn judged(mode: &str, verdict: &str, error: f64) -> Value {
    json!({
        "case": CASE, "inputs_digest": "1f", "op": "conv", "pass": "backward-filter",
        "mode": if mode.contains('/') { mode.to_owned() } else { format!("cudnn/{mode}") },
        "control": false, "verdict": verdict, "outputs": [output("dw", verdict, error, error / 4e-7)],
    })
}

pub fn ok(mode: &str) -> Value {
    judged(mode, "ok", 3e-7)
}

pub fn degraded(mode: &str) -> Value {
    judged(mode, "degraded", 6e-4)
}

pub fn destroying(mode: &str) -> Value {
    judged(mode, "destroying", 0.68)
}

/// A result with no output.
pub fn unjudged(mode: &str, verdict: &str) -> Value {
    with(ok(mode), json!({ "verdict": verdict, "reason": "status 3000", "outputs": [] }))
}

pub fn default_pick(result: Value) -> Value {
    with(result, json!({ "default_pick": true }))
}

pub fn report(results: &[Value]) -> Value {
    let environment = json!({
        "bnaudit": "0.1.0", "verdict_rule": 1, "device": "cuda", "gpu": "H100", "cudnn": "9.19.0",
        "libraries": [{ "name": "libcudnn.so.9", "build_id": "aa" }],
    });
    json!({ "schema": 1, "complete": true, "environment": environment, "results": results })
}

pub fn timed(result: Value, time_us: f64) -> Value {
    with(result, json!({ "time_us": time_us }))
}

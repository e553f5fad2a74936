//! The blocked reference against the plain formulas, and what only attention has.

use super::sample::Sample;
use super::*;
use crate::case::Case;
use crate::judge::{self, Arithmetic, Judge, Region, Verdict};
use crate::ops::{Pass, Problem};
use crate::tensor::{Dtype, Tensor, Tensors};
use crate::testing::{Dice, judge_of};

fn case(keys: &str) -> Case {
    format!("op=attention,{keys}").parse().unwrap()
}

fn problem(case: &Case) -> &Attention {
    let Problem::Attention(problem) = &case.problem else { unreachable!() };
    problem
}

fn verdict(judge: &Judge, outputs: &Tensors) -> Verdict {
    judge::verdict(&judge.judge(outputs, Arithmetic::Native).unwrap())
}

fn on_host(case: &Case) -> (Judge, Tensors<'static>) {
    let judge = judge_of(case);
    let outputs = case.run_on_host(ATTENTION.host_mode, &judge.inputs).unwrap();
    (judge, outputs)
}

/// y, dq, dk and dv, one query at a time.
fn plain(problem: &Attention, inputs: &Tensors) -> [Vec<f64>; 4] {
    let [q, k, v, dy] = ["q", "k", "v", "dy"].map(|name| inputs.need(name).unwrap().to_f64());
    let ([_, heads, queries, size], keys, width) = (problem.shape, problem.keys, problem.v_dim);
    let [mut y, mut dq, mut dk, mut dv] = [&dy, &q, &k, &v].map(|like| vec![0.0; like.len()]);
    let dot = |a: &[f64], b: &[f64], n| (0..n).map(|d| a[d] * b[d]).sum::<f64>();
    for row in 0..q.len() / size {
        let (b, h, i) = (row / queries / heads, row / queries % heads, row % queries);
        let key = |j| (b * problem.kv_heads + h / problem.group()) * keys + j;
        let logit = |j| {
            let offset = inputs.get("mask").map_or(0.0, |mask| {
                let axes = mask.shape.iter().zip([b, h, i, j]);
                mask.get(axes.fold(0, |index, (&n, at)| index * n + if n == 1 { 0 } else { at }))
            });
            let s = problem.scale * dot(&q[row * size..], &k[key(j) * size..], size) + offset;
            if problem.causal && j > i { f64::NEG_INFINITY } else { s }
        };
        let powers: Vec<f64> = (0..keys).map(|j| logit(j).exp()).collect();
        let total: f64 = powers.iter().sum();
        let dp = |j| dot(&dy[row * width..], &v[key(j) * width..], width);
        let mean: f64 = (0..keys).map(|j| powers[j] / total * dp(j)).sum();
        for (j, p) in powers.iter().map(|power| power / total).enumerate() {
            let ds = problem.scale * p * (dp(j) - mean);
            for d in 0..width {
                y[row * width + d] += p * v[key(j) * width + d];
                dv[key(j) * width + d] += p * dy[row * width + d];
            }
            for d in 0..size {
                dq[row * size + d] += ds * k[key(j) * size + d];
                dk[key(j) * size + d] += ds * q[row * size + d];
            }
        }
    }
    [y, dq, dk, dv]
}

#[test]
fn the_blocked_reference_matches_the_plain_formulas() {
    let mut dice = Dice::new(3);
    let random = (0..60)
        .map(|_| dice.problem(&ATTENTION))
        .filter(|id| !id.contains("p=") && !id.contains("lowest"));
    let across_blocks = [
        "shape=1x2x300x4,keys=131,kv_heads=1,causal=true,mask=padding",
        "shape=2x1x70x3,keys=200,causal=true,v_dim=5",
        "shape=1x1x330x2,mask=window,window=10",
        "shape=2x2x65x2,mask_shape=2x1x65x1",
    ];
    for id in across_blocks.map(|keys| format!("op=attention,{keys}")).into_iter().chain(random) {
        let [forward, backward] = ["forward", "backward"]
            .map(|pass| format!("{id},dtype=f64,pass={pass}").parse::<Case>().unwrap());
        let judges = [judge_of(&forward), judge_of(&backward)];
        let expected = judges.iter().flat_map(Judge::expected);
        let expected: Vec<_> = expected.filter(|it| it.name != "dmask").collect();
        assert_eq!(expected.len(), 4);
        for (fast, plain) in expected.into_iter().zip(plain(problem(&forward), &judges[1].inputs)) {
            assert_eq!(fast.value.len(), plain.len());
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-11;
            assert!(fast.value.iter().zip(&plain).all(is_close), "{id}: {}", fast.name);
        }
    }
}

#[test]
fn bad_problems_name_the_cause() {
    for (keys, message) in [
        ("shape=4x8x8", "Give B, H, S and D"),
        ("shape=1x6x8x8,kv_heads=4", "do not divide"),
        ("shape=1x6x8x8,keys=0", "Use 1 or more"),
        ("shape=1x6x8x8,keys=18446744073709551615", "limit of 2^36"),
        ("shape=1x1x1000000x8,mask=window", "limit of 2^36"),
        ("shape=1x1x1000000x8,p=0.1", "limit of 2^36"),
        ("shape=2x6x8x8,mask_shape=3x8x8", "does not broadcast"),
        ("shape=2x6x8x8,mask=window,mask_shape=8", "cannot hold"),
        ("shape=2x6x8x8,window=0", "hides every key"),
        ("shape=2x6x8x8,scale=inf", "finite"),
        ("shape=2x6x8x8,p=1", "less than 1"),
    ] {
        let error = format!("op=attention,{keys}").parse::<Case>().unwrap_err();
        assert!(error.contains(message), "{keys}: {error}");
    }
    assert!("op=softmax,shape=2x2x2x2,layout=bshd".parse::<Case>().is_err());
}

#[test]
fn ids_are_canonical_and_a_worker_gets_every_parameter() {
    let case = case("shape=2x4x9x16,keys=9,window=3,layout=nhwc,scale=0.25");
    let id = "op=attention,shape=2x4x9x16,mask=window,window=3,pass=forward,dtype=f32,layout=bshd";
    assert_eq!(case.to_string(), id);
    let strides: Vec<_> = case.input_slots().iter().map(|slot| slot.strides()).collect();
    assert_eq!((&strides[0][..], &strides[3][..]), (&[576, 16, 64, 1][..], &[81, 81, 9, 1][..]));
    let parameters = serde_json::Value::from(case.problem.parameters());
    let expected = serde_json::json!({
        "shape": [2, 4, 9, 16], "keys": 9, "kv_heads": 4, "v_dim": 16, "causal": false,
        "scale": 0.25, "p": 0.0, "masks": "window", "window": 3, "boolean": false,
        "mask_shape": [1, 1, 9, 9], "mask_value": "-inf", "mask_dtype": "same",
    });
    assert_eq!(parameters, expected);
}

#[test]
fn seeded_masks_hide_what_they_say() {
    let seen = |keys: &str| {
        let inputs = case(keys).make_inputs(&Tensors::default()).unwrap();
        let values = inputs.need("mask").unwrap().to_f64();
        values.iter().map(|&value| if value == 0.0 { '#' } else { '.' }).collect::<String>()
    };
    assert_eq!(
        seen("shape=1x1x5x1,keys=4,window=2"),
        ["#...", "##..", ".##.", "..##", "..##"].concat()
    );
    assert_eq!(seen("shape=2x3x1x1,keys=8,mask=padding"), ["#####...", "##......"].concat());
    let long = case("shape=1x8x16384x64,mask=bias");
    assert_eq!(long.input_slots()[3].shape, [1, 8, 1, 16384]);
}

#[test]
fn long_rows_and_alike_rows_raise_no_alarm() {
    for keys in [
        "shape=1x1x600x16,keys=40,inputs=all-positive,dtype=bf16",
        "shape=1x1x600x16,keys=40,dy.mean=3,q.std=0.01,q.mean=0.1,v.mean=9,dtype=f16",
        "shape=1x2x1x32,keys=2048,dtype=f32",
        "shape=1x16x4x8,kv_heads=1,inputs=small-gradients,dtype=f16",
        "shape=1x1x40x16,mask=bias,mask.std=20,inputs=sharp-logits,p=0.3,dtype=f16",
        "shape=1x1x40x16,mask=bias,mask.mask=0.5,mask.mask_value=-3e38,dtype=bf16",
        // Many probabilities of one key round to zero, and every dy is the same.
        "shape=4x1x632x232,view=expanded,inputs=shifted-logits,dtype=f16",
    ] {
        let (judge, outputs) = on_host(&case(&format!("{keys},pass=backward")));
        for result in judge.judge(&outputs, Arithmetic::Native).unwrap() {
            assert!(result.verdict == Verdict::Ok || result.ill_conditioned, "{keys}: {result:?}");
        }
    }
}

#[test]
fn dropout_is_judged_against_the_draws_and_the_draws_are_tested() {
    for pass in ["forward", "backward"] {
        let with = |keys| on_host(&case(&format!("shape=1x2x64x8,causal=true,pass={pass},{keys}")));
        let (judge, sound) = with("p=0.25");
        assert_eq!(verdict(&judge, &sound), Verdict::Ok);
        let mut mixed = sound.clone();
        mixed.insert("keep", with("p=0.25,seed=2").1.need("keep").unwrap().clone());
        assert_eq!(verdict(&judge, &mixed), Verdict::Destroying, "other draws");

        // Half are dropped, and the rest scaled for a quarter: only the rate is wrong.
        let mut rare = with("p=0.5").1;
        for tensor in rare.0.values_mut() {
            *tensor = Tensor::from_fn(tensor.dtype, &tensor.shape, |i| tensor.get(i) / 1.5);
        }
        let keep = judge.judge(&rare, Arithmetic::Native).unwrap().pop().unwrap();
        assert!(keep.reason.unwrap().contains("of all elements, not 0.75"));
    }
}

/// A batch whose first `padding` keys are hidden by `offset`, as are those of each query's future.
fn left_padded(keys: &str, padding: usize, offset: f64) -> (Judge, Tensors<'static>) {
    let case = case(&format!("shape=1x2x70x8,mask_shape=70x70,{keys}"));
    let hidden = |i| if (padding..=i / 70).contains(&(i % 70)) { 0.0 } else { offset };
    let mut given = Tensors::default();
    given.insert("mask", Tensor::from_fn(Dtype::F64, &[1, 1, 70, 70], hidden));
    let judge = case.judge(case.make_inputs(&given).unwrap(), &case.region()).unwrap();
    let outputs = case.run_on_host(ATTENTION.host_mode, &judge.inputs).unwrap();
    (judge, outputs)
}

#[test]
fn a_wholly_masked_row_is_zero_and_adds_nothing() {
    let (judge, _) = left_padded("pass=backward,dtype=f64", 9, f64::NEG_INFINITY);
    let short = case("shape=1x2x61x8,causal=true,pass=backward,dtype=f64");
    let padded_index = |i: usize| (i / (61 * 8) * 70 + 9) * 8 + i % (61 * 8);
    let mut given = Tensors::default();
    for name in ["q", "k", "v", "dy"] {
        let value = |i| judge.inputs.need(name).unwrap().get(padded_index(i));
        given.insert(name, Tensor::from_fn(Dtype::F64, &[1, 2, 61, 8], value));
    }
    let unpadded = short.judge(given, &short.region()).unwrap();
    for (padded, unpadded) in judge.expected().zip(unpadded.expected()) {
        let mut right = vec![0.0; padded.value.len()];
        unpadded.value.iter().enumerate().for_each(|(i, &value)| right[padded_index(i)] = value);
        assert!(padded.value.iter().zip(right).all(|(a, b)| (a - b).abs() < 1e-12));
    }
}

#[test]
fn rows_under_minus_inf_or_the_lowest_value_are_judged() {
    for dtype in Dtype::ALL {
        // The square of f64's lowest value is beyond a budget's range.
        for offset in [f64::NEG_INFINITY, -dtype.largest().min(f32::MAX.into())] {
            for keys in ["pass=forward", "pass=backward", "pass=backward,p=0.2"] {
                let (judge, sound) = left_padded(&format!("{keys},dtype={dtype}"), 9, offset);
                assert_eq!(verdict(&judge, &sound), Verdict::Ok, "{keys}, {dtype}, {offset}");
                let name = if keys == "pass=forward" { "y" } else { "dq" };
                for wrong in [f64::NAN, 2.0] {
                    let (mut outputs, tensor) = (sound.clone(), sound.need(name).unwrap());
                    let value = |i| if i < 8 { wrong } else { tensor.get(i) };
                    outputs.insert(name, Tensor::from_fn(dtype, &tensor.shape, value));
                    assert_eq!(verdict(&judge, &outputs), Verdict::Destroying, "{keys}, {dtype}");
                }
            }
        }
    }
}

#[test]
fn seeded_padding_gets_no_gradient_and_may_hold_any_finite_value() {
    let keys = "shape=2x2x70x8,causal=true,mask=left-padding";
    let (judge, sound) = on_host(&case(&format!("{keys},pass=forward")));
    let y = sound.need("y").unwrap();
    let last = y.len() - 1;
    for (place, wrong, right) in [(0, 2.0, true), (0, f64::NAN, false), (last, 2.0, false)] {
        let (mut outputs, value) = (sound.clone(), |i| if i == place { wrong } else { y.get(i) });
        outputs.insert("y", Tensor::from_fn(y.dtype, &y.shape, value));
        assert_eq!(verdict(&judge, &outputs) == Verdict::Ok, right, "{wrong} at {place}");
    }
    let (judge, _) = on_host(&case(&format!("{keys},pass=backward")));
    let dy = judge.inputs.need("dy").unwrap();
    assert!((0..y.len()).all(|i| (dy.get(i) == 0.0) == (y.get(i) == 0.0)));
}

#[test]
fn a_case_too_large_is_sampled_up_to_its_last_row_or_refused() {
    let sample = |keys, pass| {
        let case = case(keys);
        Sample::of(problem(&case), pass, &case.region())
    };
    assert!(sample("shape=1x8x16384x64", Pass::Backward).unwrap().is_whole);
    assert_eq!(sample("shape=4x8x16384x64", Pass::Backward).unwrap().kv_heads, [0, 31]);
    let long = sample("shape=1x1x100000x64", Pass::Forward).unwrap();
    assert!(!long.is_whole && long.blocks.last().unwrap().end == 100_000);
    assert!(sample("shape=1x1x100000x64", Pass::Backward).err().unwrap().contains("too long"));
}

#[test]
fn a_sample_judges_like_the_whole() {
    for (pass, name) in [("forward", "y"), ("backward", "dk")] {
        let case = case(&format!("shape=3x2x1x1024,kv_heads=1,keys=400,v_dim=2,pass={pass}"));
        let (whole, mut outputs) = on_host(&case);
        let judge =
            case.judge_seen(whole.inputs, &Region { sample_from: 10, ..case.region() }).unwrap();
        let results = judge.judge(&outputs, Arithmetic::Native).unwrap();
        assert!(results.iter().all(|r| r.verdict == Verdict::Ok && r.sampled.is_some()));
        let tensor = outputs.need(name).unwrap().clone();
        assert!(pass == "forward" || results[1].sampled < Some(tensor.len() as u64));
        let element = |i| if i + 1 == tensor.len() { 77.0 } else { tensor.get(i) };
        outputs.insert(name, Tensor::from_fn(tensor.dtype, &tensor.shape, element));
        assert_eq!(verdict(&judge, &outputs), Verdict::Destroying);
    }
}

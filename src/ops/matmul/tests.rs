use super::MATMUL;
use crate::case::Case;
use crate::judge::{Arithmetic, Judge, OutputResult, Region, Verdict};
use crate::ops::{Pass, Problem};
use crate::tensor::{Dtype, Tensor, Tensors};
use crate::testing::{Dice, judge_of};

/// One element, as the formula reads.
fn element(case: &Case, inputs: &Tensors, index: usize) -> f64 {
    let Problem::Matmul(matmul) = &case.problem else { panic!("{case}") };
    let (&[m, k], n) = (matmul.shape.last_chunk().unwrap(), matmul.columns);
    let get = |name, at: usize| inputs.get(name).map(|tensor| tensor.get(at % tensor.len()));
    let x = |row: usize, i| get("x", row * k + i).unwrap() * get("x_scale", row).unwrap_or(1.0);
    let w = |row: usize, i, j| {
        get("w", (row / m * k + i) * n + j).unwrap()
            * get("w_scale", row / m * n + j).unwrap_or(1.0)
    };
    let dy = |row: usize, j| get("dy", row * n + j).unwrap();
    match case.pass {
        Pass::Forward => {
            let sum: f64 = (0..k).map(|i| x(index / n, i) * w(index / n, i, index % n)).sum();
            (sum + get("bias", index).unwrap_or(0.0)) / get("y_scale", 0).unwrap_or(1.0)
        }
        Pass::BackwardData => (0..n).map(|j| dy(index / k, j) * w(index / k, index % k, j)).sum(),
        _ => {
            let (all, first) = (matmul.shape.iter().product::<usize>() / k, index / (k * n) * m);
            let rows = if matmul.batched { first..first + m } else { 0..all };
            rows.map(|row| x(row, index / n % k) * dy(row, index % n)).sum()
        }
    }
}

fn judged(judge: &Judge, name: &str, tensor: Tensor<'static>) -> OutputResult {
    let outputs = Tensors([(name.to_owned(), tensor)].into());
    judge.judge(&outputs, Arithmetic::Native).unwrap().remove(0)
}

#[test]
fn the_reference_is_the_formula() {
    let mut dice = Dice::new(1);
    let thin = ["shape=2x17x5000,columns=7,batched=true", "shape=20x4096,columns=3,bias=true"];
    let mut cases = thin.map(|id| format!("op=matmul,{id}").parse::<Case>().unwrap()).to_vec();
    cases.extend((0..1500).map(|_| Case::draw(&MATMUL, &mut dice)));
    for mut case in cases {
        case.inputs.tweak("y_scale", crate::tensor::Tweak::Mean(3.0));
        let judge = judge_of(&case);
        let expected = judge.expected().next().unwrap();
        for index in [0, dice.below(expected.value.len()), expected.value.len() - 1] {
            let error = (expected.value[index] - element(&case, &judge.inputs, index)).abs();
            let limit =
                expected.arithmetic[index] * if case.dtype == Dtype::F64 { 30.0 } else { 1e-6 };
            assert!(error <= limit, "{case}: [{index}] is off by {error}");
        }
    }
}

#[test]
fn an_f32_sum_in_plain_order_passes_where_the_terms_cancel_and_16_bit_partial_sums_do_not() {
    for (pass, shape, columns) in
        [("fwd", "16x8192", 16), ("dgrad", "16x16", 8192), ("wgrad", "8192x16", 16)]
    {
        let id = format!("op=matmul,shape={shape},columns={columns},pass={pass},inputs=cancelling");
        let case: Case = id.parse().unwrap();
        let (judge, name) = (judge_of(&case), case.output_slots().remove(0).name);
        let Problem::Matmul(matmul) = &case.problem else { panic!("{case}") };
        let product = super::product::Product::of(matmul, case.pass, &judge.inputs).unwrap();
        let columns = product.sizes.columns_of_b();
        let serial = |index: usize| {
            let a = |i| product.a.get(index / 16 * 8192 + i) as f32;
            let b = |i| product.b.get(columns.index(index % 16, i)) as f32;
            f64::from((0..8192).fold(0.0, |sum, i| a(i).mul_add(b(i), sum)))
        };
        let result = judged(&judge, &name, Tensor::from_fn(Dtype::F32, &[16, 16], serial));
        assert_eq!(result.verdict, Verdict::Ok, "{id}: {result:?}");

        let case: Case = format!("{id},dtype=bf16").parse().unwrap();
        let judge = judge_of(&case);
        let outputs = case.run_on_host("control/16-bit-partial-sums", &judge.inputs).unwrap();
        let result = judge.judge(&outputs, Arithmetic::Native).unwrap().remove(0);
        assert_eq!(result.verdict, Verdict::Destroying, "{id}: {result:?}");
    }
}

#[test]
fn fp8_may_saturate_or_overflow_to_nan_and_nothing_else() {
    let case: Case =
        "op=matmul,shape=1x4,columns=1,dtype=e4m3,x.mean=400,w.mean=400".parse().unwrap();
    let judge = judge_of(&case);
    let verdict = |dtype, y| judged(&judge, "y", Tensor::from_values(dtype, &[1, 1], &[y])).verdict;
    assert_eq!([448.0, f64::NAN].map(|y| verdict(Dtype::E4m3, y)), [Verdict::Ok; 2]);
    assert_eq!([416.0, -448.0].map(|y| verdict(Dtype::E4m3, y)), [Verdict::Destroying; 2]);
    assert_eq!(verdict(Dtype::Bf16, f64::NAN), Verdict::Destroying);
}

#[test]
fn checksums_pass_a_sound_result_and_find_a_wrong_value_anywhere_beyond_the_sample() {
    let mut dice = Dice::new(2);
    for id in [
        "op=matmul,shape=700x90,columns=600,bias=true,dtype=bf16",
        "op=matmul,shape=3x200x70,columns=33,batched=true,inputs=all-positive",
        "op=matmul,shape=2x300x64,columns=48,dtype=e4m3,scales=row,bias=true",
        "op=matmul,shape=333x50,columns=90,pass=dgrad,dtype=f16,inputs=cancelling",
        "op=matmul,shape=2x70x130,columns=1,batched=true,pass=wgrad,dtype=f64",
        "op=conv,shape=9x6x40x40,filter=70x3x3x3,groups=2,bias=true,dtype=bf16",
        "op=conv,shape=70x16x30x30,filter=16x1x3x3,groups=16,padding=1,alpha=3,beta=0.3",
        "op=conv,shape=9x80x41x40,filter=4x40x3x3,groups=2,stride=2,pass=dgrad,dtype=f16",
    ] {
        let case: Case = id.parse().unwrap();
        let (inputs, name) = (judge_of(&case).inputs, case.output_slots().remove(0).name);
        let sound = case.run_on_host("host/direct", &inputs).unwrap().0.remove(&name).unwrap();
        let region = Region { outputs: vec![name.clone()], sample_from: 100 };
        let judge = case.judge_seen(inputs, &region).unwrap();
        let result = judged(&judge, &name, sound.clone());
        assert_eq!(result.verdict, Verdict::Ok, "{id}: {result:?}");
        assert!(result.sampled.unwrap() < sound.len() as u64, "{id}");

        let size = crate::judge::finite_rms(sound.to_f64().into_iter());
        let mut found_beyond = 0;
        for _ in 0..30 {
            let index = dice.below(sound.len());
            let error = 0.5 * size.hypot(sound.get(index));
            let wrong = |i| sound.get(i) + if i == index { error } else { 0.0 };
            let result = judged(&judge, &name, Tensor::from_fn(sound.dtype, &sound.shape, wrong));
            assert_eq!(result.verdict, Verdict::Destroying, "{id}: [{index}] {result:?}");
            found_beyond += usize::from(result.reason.unwrap().starts_with("beyond the sample"));
        }
        assert!(found_beyond > 0, "{id}");
    }
}

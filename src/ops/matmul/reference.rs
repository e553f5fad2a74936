//! The matrix product's f64 results with their budgets, which are convolution's.

use rayon::prelude::*;

use super::Matmul;
use super::partial_sums::{SHORTEST, STRETCHES, Stretches, overshoot, stretches};
use super::product::Product;
use crate::judge::{Expected, Reference, Region, Slicing};
use crate::ops::conv::{self, Budget};
use crate::ops::{Op, Pass};
use crate::tensor::{Dtype, Fold, Tensor, Tensors};

/// The RMS error of a rounding, as a share of its largest.
const TYPICAL_ROUNDING: f64 = 1.0 / 3.0;
/// Shorter rows are judged by column, since the RMS of a few elements says little.
const SHORTEST_ROW: usize = 16;

pub fn compute(
    matmul: &Matmul,
    pass: Pass,
    inputs: &Tensors,
    region: &Region,
) -> Result<Reference, String> {
    let mut outputs = Vec::new();
    for output in matmul.outputs(pass).iter().filter(|output| region.wants(output.name)) {
        outputs.push(match output.name {
            "dbias" => bias_gradient(conv::input(inputs, &matmul.operand("dy"))?, matmul.columns),
            name => expected(name, &output.shape, &Product::of(matmul, pass, inputs)?, region),
        });
    }
    Ok(Reference::Values(outputs))
}

fn expected(name: &'static str, shape: &[usize], whole: &Product, region: &Region) -> Expected {
    let (sizes, lines) = (whole.sizes, whole.sizes.sample(region));
    let sample = lines.as_ref().map(|rows| whole.of_rows(rows));
    let judged = sample.as_ref().unwrap_or(whole);
    let turned = judged.turned();
    let judged = turned.as_ref().unwrap_or(judged);
    let budget = Budget::new(whole.dtype, sizes.terms + usize::from(!whole.bias.is_empty()));
    let (mut value, mut arithmetic) = conv::whole(&judged.factors(), Some(budget));
    let terms = conv::terms_of(&arithmetic, budget, whole.dtype);
    finish(judged, budget, &mut value, &mut arithmetic);

    let mut checksums = lines.as_ref().and_then(|_| conv::checksums(&whole.factors(), budget));
    if let Some(checksums) = checksums.as_mut().filter(|_| !whole.bias.is_empty()) {
        let bias = |start: usize, into: &mut [f64]| {
            into.copy_from_slice(&whole.bias[start % sizes.columns..][..into.len()]);
        };
        checksums.add(1.0, &bias, stored_before_bias(whole));
    }
    let fold = sizes.rows_of(sizes.columns);
    let is_thin = sizes.columns < SHORTEST_ROW.min(fold.outer);
    let slicing = if is_thin { Slicing::Channels } else { Slicing::Rows };
    let plain = Expected::new(name, shape, (fold, slicing), lines, (value, arithmetic));
    Expected { tf32_gain: budget.tf32_gain(), terms, checksums, ..plain }
}

/// A kernel may store the product in this dtype, and add the bias to that.
fn stored_before_bias(product: &Product) -> Dtype {
    if product.dtype.is_fp8() { Dtype::F32 } else { product.dtype }
}

/// Adds the bias, and to each budget what the bias and the partial sums bring.
fn finish(product: &Product, budget: Budget, value: &mut [f64], arithmetic: &mut [f64]) {
    let Product { sizes, a, b, bias, .. } = product;
    let follows = |tensor, fold: Fold| match sizes.terms < SHORTEST {
        true => vec![[0.0; STRETCHES]; fold.lines()],
        false => stretches(tensor, fold),
    };
    let (of_a, of_b) = (follows(a, sizes.rows_of(sizes.terms)), follows(b, sizes.columns_of_b()));
    let stored = TYPICAL_ROUNDING * stored_before_bias(product).unit_roundoff();
    let rows = value.par_chunks_mut(sizes.columns).zip(arithmetic.par_chunks_mut(sizes.columns));
    rows.zip(&of_a).enumerate().for_each(|(row, ((value, arithmetic), of_a))| {
        let of_b = &of_b[row / sizes.rows * sizes.columns..];
        add_partial_sums(arithmetic, of_a, of_b, budget.of_partial(1.0));
        for ((value, arithmetic), &bias) in value.iter_mut().zip(arithmetic).zip(bias) {
            let added = (stored * *value).hypot(budget.of_partial(bias));
            *value += bias;
            *arithmetic = if value.is_finite() { arithmetic.hypot(added) } else { 0.0 };
        }
    });
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn add_partial_sums(arithmetic: &mut [f64], a: &Stretches, columns: &[Stretches], relative: f64) {
    for (budget, b) in arithmetic.iter_mut().zip(columns) {
        // A sum that is not finite has no budget, and gets none.
        let more = relative * relative * overshoot(a, b);
        let widened = (*budget * *budget + more).sqrt();
        *budget = if widened > *budget && *budget > 0.0 && widened.is_finite() {
            widened
        } else {
            *budget
        };
    }
}

fn bias_gradient(dy: &Tensor, columns: usize) -> Expected {
    let rows = dy.len() / columns;
    let fold = Fold { outer: rows, mid: columns, inner: 1 };
    let mut expected = conv::bias_gradient(dy, fold);
    if rows >= SHORTEST {
        let ones = [(rows as f64 / STRETCHES as f64).sqrt(); STRETCHES];
        let of_dy = stretches(dy, Fold { outer: 1, mid: rows, inner: columns });
        let relative = Budget::new(dy.dtype, rows).of_partial(1.0);
        add_partial_sums(&mut expected.arithmetic, &ones, &of_dy, relative);
    }
    expected
}

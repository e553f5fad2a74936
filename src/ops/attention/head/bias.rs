//! The gradient of a bias: dS, summed along the axes on which the bias is broadcast.

use std::ops::Range;

use ndarray::{Array2, Zip};
use rayon::prelude::*;

use super::{Call, Head};
use crate::judge::Expected;
use crate::ops::attention::estimate::{Estimate, Matrix};
use crate::ops::attention::{Attention, reference};
use crate::tensor::Tensor;

/// Queries in one task, and tasks whose results are held at a time.
const QUERIES: usize = 16;
const TASKS: usize = 32;

/// `shape` is the bias's. Every head adds to it, so it is never sampled.
pub fn gradient(call: Call, [q, k, v, dy]: [&Tensor; 4], shape: [usize; 4]) -> Expected {
    let (problem, rounding) = (call.problem, call.rounding);
    let ([batch, heads, queries, keys], rows) =
        (problem.logits_shape(), shape[..3].iter().product());
    let terms = batch * heads * queries * keys / (rows * shape[3]);
    let unscaled = Attention { scale: 1.0, ..problem.clone() };
    let blocks: Vec<_> =
        (0..queries).step_by(QUERIES).map(|i| i..queries.min(i + QUERIES)).collect();
    let (mut sums, mut shared) = (Estimate::zeros(rows, shape[3]), Array2::zeros((rows, shape[3])));
    let mut flushed = shared.clone();
    for index in 0..batch * heads {
        let k = Matrix::read(k, index / problem.group(), problem.k_shape());
        let v = Matrix::read(v, index / problem.group(), problem.v_shape());
        let [head, plain] = [call, Call { problem: &unscaled, ..call }].map(|call| {
            let q = Matrix::read(q, index, problem.shape);
            let dy = Some(Matrix::read(dy, index, problem.y_shape()));
            Head { call, index, q, k: &k, v: &v, dy, skips_future: false }
        });
        let Some(dy) = &head.dy else { continue };
        // A row's keys share the error of its D, and rows do as far as their dy are alike.
        let share = if shape[3] < keys { 1.0 } else { dy.alikeness.sqrt() };
        let first_row = (index / heads % shape[0] * shape[1] + index % heads % shape[1]) * shape[2];
        for blocks in blocks.chunks(TASKS) {
            let of_block = |block| head.bias_terms(&plain, dy, block, terms);
            let parts: Vec<_> = blocks.par_iter().map(of_block).collect();
            for (block, (ds, from_d)) in blocks.iter().zip(parts) {
                for ((i, key), value) in ds.value.indexed_iter() {
                    let at = (first_row + (block.start + i) % shape[2], key % shape[3]);
                    sums.value[at] += value;
                    sums.variance[at] += ds.variance[(i, key)];
                    shared[at] += share * from_d[(i, key)];
                    flushed[at] += ds.flushed.as_ref().map_or(0.0, |lost| lost[(i, key)]);
                }
            }
        }
    }
    sums.variance += &(shared.pow2() + flushed.pow2());
    sums.end_sums(rounding, terms, &|_| 0.0);
    let mut expected = reference::empty("dmask", shape, None);
    expected.value.extend(&sums.value);
    expected.arithmetic.extend(sums.variance.iter().map(|variance| variance.sqrt()));
    expected
}

impl Head<'_> {
    /// dS of some queries as terms of sums of `n`, and what the error of D does to each. `plain` is
    /// this head with a scale of 1, which is no factor on a bias.
    fn bias_terms(
        &self,
        plain: &Head,
        dy: &Matrix,
        queries: &Range<usize>,
        n: usize,
    ) -> (Estimate, Array2<f64>) {
        let (keys, rounding) = (0..self.call.problem.keys, self.call.rounding);
        let (_, rows) = self.of_queries(queries);
        let mut p = self.logits(queries, &keys);
        self.softmax(&mut p, &rows);
        for (row, (values, variances)) in rows.iter().zip(p.rows_mut()) {
            values.iter().zip(variances).for_each(|(p, e)| *e += (p * row.e_r).powi(2));
        }
        let from_d = plain.errors_from_d(&p, &rows);
        let mut ds = plain.logit_gradients(dy, [queries, &keys], &p, None, &rows);
        Zip::from(&mut ds.variance).and(&from_d).for_each(|variance, e| *variance += e * e);
        ds.round_factor(rounding, n, &|_| rounding.t);
        (ds, from_d)
    }
}

#[cfg(test)]
mod tests {
    use crate::case::Case;
    use crate::judge::{Arithmetic, Verdict};
    use crate::ops::attention::ATTENTION;
    use crate::tensor::{Dtype, Tensor, dims_text};
    use crate::testing::judge_of;

    #[test]
    fn every_broadcast_passes_on_the_host_and_a_gradient_of_zero_does_not() {
        for (axes, dtype) in (0..16).flat_map(|axes| Dtype::ALL.map(|dtype| (axes, dtype))) {
            let sizes = [2, 4, 37, 21].into_iter().zip(0..);
            let shape: Vec<_> =
                sizes.map(|(n, i)| if axes >> i & 1 == 1 { n } else { 1 }).collect();
            let id = format!(
                "op=attention,shape=2x4x37x8,keys=21,kv_heads=2,mask_shape={},pass=backward,\
                 dtype={dtype}",
                dims_text(&shape)
            );
            let case: Case = id.parse().unwrap();
            let judge = judge_of(&case);
            let mut outputs = case.run_on_host(ATTENTION.host_mode, &judge.inputs).unwrap();
            let dmask = |outputs: &_| judge.judge(outputs, Arithmetic::Native).unwrap().remove(3);
            assert_eq!(dmask(&outputs).verdict, Verdict::Ok, "{id}");
            // A bias that is the same for all keys changes nothing.
            outputs.insert("dmask", Tensor::from_fn(dtype, &shape, |_| 0.0));
            assert_eq!(dmask(&outputs).verdict.is_flagged(), shape[3] > 1, "{id}");
        }
    }
}

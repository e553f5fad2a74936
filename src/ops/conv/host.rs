//! Convolution on the host, and its controls, which list each element's products and add them.

use ndarray::{Array5, ArrayView5, Axis, NdFloat, indices};
use rayon::prelude::*;

use super::{Conv, Direction, Geometry, Product, matrix};
use crate::ops::Pass;
use crate::ops::host::{Control, Job, Results, narrow, sum, widen};
use crate::tensor::{Dtype, Fold};

const SHORT_ACCUMULATOR: Control = Control {
    name: "control/16-bit-accumulator",
    case: "op=conv,shape=16x2x12x12,filter=2x2x3x3,pass=backward-filter,dtype=bf16,inputs=all-positive",
};
const DROPPED_BORDER_TAP: Control = Control {
    name: "control/dropped-border-tap",
    case: "op=conv,shape=2x4x12x12,filter=4x4x3x3,padding=1",
};
const UNWRITTEN_TAIL: Control =
    Control { name: "control/unwritten-tail", case: "op=conv,shape=2x4x9x9,filter=4x4x3x3" };
pub const CONTROLS: &[Control] = &[SHORT_ACCUMULATOR, DROPPED_BORDER_TAP, UNWRITTEN_TAIL];

pub fn run<A: NdFloat>(job: &Job, problem: &Conv) -> Result<Results<A>, String> {
    let mut results = Results::new();
    for product in problem.products(job.pass) {
        results.push((product.result(), multiply(job, &problem.geometry(), product)?));
    }
    let fold = Fold::channels(&problem.output);
    match job.pass {
        Pass::Forward if problem.bias => {
            let bias = job.input::<A>("bias")?;
            results[0].1.iter_mut().enumerate().for_each(|(i, y)| *y += bias[fold.mid_of(i)]);
        }
        Pass::BackwardFilter | Pass::BackwardConcurrent if problem.bias => {
            let dy = job.input::<A>("dy")?;
            let channel =
                |k| (0..fold.lines()).map(|line| dy[fold.index(line, k)]).collect::<Vec<A>>();
            results.push(("dbias", (0..fold.mid).map(|k| sum(&channel(k))).collect()));
        }
        _ => {}
    }
    if job.is(UNWRITTEN_TAIL) {
        results[0].1.iter_mut().rev().take(3).for_each(|value| *value = A::nan());
    }
    Ok(results)
}

fn multiply<A: NdFloat>(job: &Job, g: &Geometry, product: Product) -> Result<Vec<A>, String> {
    let (group_c, group_k) = (g.c / g.groups, g.k / g.groups);
    let shape = |a, b, [d, h, w]: [usize; 3]| [a, b, d, h, w];
    let (x, w, y) =
        (shape(g.n, g.c, g.input), shape(g.k, group_c, g.kernel), shape(g.n, g.k, g.output));
    // The shapes of the two factors, of the result, and of what each element sums over.
    let ([first, second], result, summed) = match product.direction {
        Direction::Forward => ([x, w], y, shape(1, group_c, g.kernel)),
        Direction::Data => ([y, w], x, shape(1, group_k, g.kernel)),
        Direction::Filter => ([x, y], w, shape(1, g.n, g.output)),
    };
    let [left, right] = product.factors().map(|name| job.input::<A>(name));
    let (left, right) = (left?, right?);
    // Padding gives no term, and in a matrix its zeros would turn Inf into NaN.
    let is_finite = left.iter().chain(&right).all(|value| value.is_finite());
    if is_finite && !CONTROLS.iter().any(|&control| job.is(control)) {
        return Ok(matrix::multiply(g, product.direction, &left, &right));
    }
    let array = |shape, values| Array5::from_shape_vec(shape, values).map_err(|e| e.to_string());
    let (first, second) = (array(first, left)?, array(second, right)?);
    let at =
        |array: ArrayView5<A>, a: usize, b: usize, [d, h, w]: [usize; 3]| array[[a, b, d, h, w]];
    let (first, second) = (first.view(), second.view());

    // A kernel with a wrong bound misses the last column of its input.
    let width = first.len_of(Axis(4)) - usize::from(job.is(DROPPED_BORDER_TAP));
    let input_of = |output, tap| g.input_at(output, tap).filter(|place| place[2] < width);
    let output_of = |input, tap| g.output_at(input, tap).filter(|place| place[2] < width);
    let element = |(a, b, d, h, w)| {
        let own = [d, h, w];
        let term = |(_, j, d, h, w)| {
            let other = [d, h, w];
            Some(match product.direction {
                Direction::Forward => {
                    at(first, a, b / group_k * group_c + j, input_of(own, other)?)
                        * at(second, b, j, other)
                }
                Direction::Data => {
                    let k = b / group_c * group_k + j;
                    at(first, a, k, output_of(own, other)?) * at(second, k, b % group_c, other)
                }
                Direction::Filter => {
                    at(first, j, a / group_k * group_c + b, input_of(other, own)?)
                        * at(second, j, a, other)
                }
            })
        };
        let terms: Vec<A> = indices(summed).into_iter().filter_map(term).collect();
        if job.is(SHORT_ACCUMULATOR) {
            terms.iter().fold(A::zero(), |sum, &term| narrow(Dtype::Bf16.round(widen(sum + term))))
        } else {
            sum(&terms)
        }
    };
    Ok(indices(result).into_iter().collect::<Vec<_>>().into_par_iter().map(element).collect())
}

//! Dropout from a counter-based generator.

use ndarray::NdFloat;

use super::{Flaw, Job, Results, narrow};
use crate::case::Pass;
use crate::ops::dropout::{Dropout, NEXT_CALL, NEXT_SEED, SAME_SEED};
use crate::tensor::Stream;

pub fn run<A: NdFloat>(job: &Job<A>, problem: &Dropout) -> Result<Results<A>, String> {
    let (p, seed) = (problem.rate(job.case.pass), job.case.seed);
    let scale = if job.has(Flaw::NoScaling) { A::one() } else { (A::one() - narrow(p)).recip() };
    let drop = |input: &str, seed: u64, call: &str| {
        let stream = Stream::new(seed, "dropout").branch(call);
        let kept = |i| stream.uniform(problem.draw(i)) >= p;
        let values = job.input(input)?.into_iter().enumerate();
        Ok::<_, String>(values.map(|(i, x)| if kept(i) { x * scale } else { A::zero() }).collect())
    };
    let mut results = vec![("y", drop("x", seed, "first")?)];
    match job.case.pass {
        Pass::Forward => results.extend([
            (NEXT_CALL, drop("x", seed, "second")?),
            (NEXT_SEED, drop("x", seed.wrapping_add(1), "first")?),
            (SAME_SEED, drop("x", seed, "first")?),
        ]),
        Pass::Backward => {
            let call = if job.has(Flaw::OtherMaskInBackward) { "second" } else { "first" };
            results.push(("dx", drop("dy", seed, call)?));
        }
        _ => {}
    }
    Ok(results)
}

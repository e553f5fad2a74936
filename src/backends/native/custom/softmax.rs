//! `custom/online`: softmax that finds a row's maximum and sum in one reading.

use super::program::{Args, Library, Program, Step, kernel_file, queue};
use crate::backends::native::cuda::Stage;
use crate::ops::{Pass, Problem};
use crate::tensor::{Dtype, Fold};
use crate::worker::Attempt;

const MOST_THREADS: usize = 1024;
const LEAST_THREADS: usize = 256;
const WARP: usize = 32;
/// Elements that a thread loads at once.
const BATCH: usize = 8;
/// `BATCH` in the forward pass of a long row, which has few blocks to hide its latency behind.
const WIDE_BATCH: usize = 16;
/// Blocks that share the writing of a long row.
const MOST_PARTS: usize = 4;

fn program(dtype: Dtype, pass: Pass, wide: bool) -> Program {
    let batch = if wide && pass == Pass::Forward { WIDE_BATCH } else { BATCH };
    Program {
        entry: if pass == Pass::Forward { "softmax_forward" } else { "softmax_backward" },
        files: &[kernel_file!("softmax.cu")],
        dtype,
        vector: 1,
        threads: MOST_THREADS,
        defines: vec![("BATCH", batch), ("WIDE", wide.into())],
    }
}

#[cfg(test)]
pub fn variants(dtype: Dtype) -> Vec<Program> {
    let passes = |wide| [Pass::Forward, Pass::Backward].map(|pass| program(dtype, pass, wide));
    [false, true].map(passes).concat()
}

/// The lanes of a warp that each take a different row, and the threads that share a row.
fn team(fold: Fold) -> (usize, usize) {
    let lanes = fold.inner.next_power_of_two().min(WARP);
    (lanes, fold.mid.div_ceil(BATCH).next_power_of_two().min(MOST_THREADS / lanes))
}

pub fn online(library: &mut Library, stage: &Stage) -> Attempt {
    let case = stage.case;
    let Problem::Softmax(softmax) = &case.problem else { return Err(super::wrong_op()) };
    let tensors = match case.pass {
        Pass::Forward => [stage.address("x")?, 0, stage.address("y")?],
        _ => [stage.address("y")?, stage.address("dy")?, stage.address("dx")?],
    };
    let fold = softmax.memory_fold(case.placement.layout);
    let (lanes, depth) = team(fold);
    let threads = LEAST_THREADS.max(lanes * depth);
    let args = Args::default()
        .words(tensors)
        .sizes([fold.lines(), fold.mid, fold.inner, lanes, depth, softmax.log.into()])
        .blend(case.blend);
    let wide = fold.inner == 1 && fold.mid >= WIDE_BATCH * MOST_THREADS;
    let kernel = library.kernel(stage.gpu, &program(case.dtype, case.pass, wide))?;
    let mut step = Step::new(kernel, fold.lines().div_ceil(threads / depth), threads, args)?;
    if wide {
        step.launch.grid[1] =
            (stage.gpu.multiprocessors()? / fold.lines()).clamp(1, MOST_PARTS) as u32;
    }
    stage.timed(|| queue(stage.gpu, &[step]))
}

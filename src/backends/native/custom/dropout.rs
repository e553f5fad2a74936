//! `custom/philox`: dropout with a counter-based generator, which needs no state and no saved mask.

use super::program::{Args, Library, Program, Step, kernel_file, queue, vector_length};
use crate::backends::native::cuda::Stage;
use crate::ops::dropout::{Dropout, further_calls};
use crate::ops::{Pass, Problem};
use crate::tensor::{Dtype, Layout};
use crate::worker::Attempt;

const THREADS: usize = 256;
/// The length of the kernel's lists of axes.
const RANK: usize = 8;
const _: () = assert!(RANK >= crate::limits::RANK);

fn program(dtype: Dtype, vector: usize) -> Program {
    let files = &[kernel_file!("dropout.cu")];
    Program { entry: "dropout_philox", files, dtype, vector, threads: THREADS, defines: Vec::new() }
}

#[cfg(test)]
pub fn variants(dtype: Dtype) -> Vec<Program> {
    super::program::vector_lengths(dtype).map(|vector| program(dtype, vector)).into()
}

/// Extents and mask strides from the innermost axis outwards, with neighbouring axes joined
/// where the mask treats them alike.
fn mask_axes(dropout: &Dropout, layout: Layout) -> Vec<(usize, usize)> {
    let mut axes: Vec<(usize, usize)> = Vec::new();
    let mut draws = 1;
    for axis in layout.axes(dropout.shape.len()).into_iter().rev() {
        let (extent, shared) = (dropout.shape[axis], dropout.axes.contains(&axis));
        match axes.last_mut() {
            _ if extent == 1 => {}
            Some(last) if (last.1 == 0) == shared => last.0 *= extent,
            _ => axes.push((extent, if shared { 0 } else { draws })),
        }
        draws *= if shared { 1 } else { extent };
    }
    if axes.is_empty() { vec![(1, 0)] } else { axes }
}

pub fn philox(library: &mut Library, stage: &Stage) -> Attempt {
    let case = stage.case;
    let Problem::Dropout(dropout) = &case.problem else { return Err(super::wrong_op()) };
    let mut axes = mask_axes(dropout, case.placement.layout);
    let (rank, vector) = (axes.len(), vector_length(stage, axes[0].0));
    axes.resize(RANK, (1, 0));
    let kernel = library.kernel(stage.gpu, &program(case.dtype, vector))?;
    let (p, elements) = (dropout.rate(case.pass), dropout.shape.iter().product::<usize>());
    let step = |from: &str, to: &str, seed: u64, call: u64| {
        let args = Args::default()
            .words([stage.address(from)?, stage.address(to)?])
            .sizes([elements])
            .words([(p * 2f64.powi(32)).round() as u64])
            .reals([1.0 / (1.0 - p)])
            .words([seed, call])
            .sizes([rank])
            .sizes(axes.iter().map(|axis| axis.0))
            .sizes(axes.iter().map(|axis| axis.1));
        Step::new(kernel, elements.div_ceil(vector * THREADS), THREADS, args)
    };
    let (seed, first) = (case.seed, step("x", "y", case.seed, 0)?);
    let (audited, others) = match case.pass {
        Pass::Backward => (step("dy", "dx", seed, 0)?, vec![first]),
        Pass::Forward => {
            let further = further_calls(seed).map(|(y, seed, call)| step("x", y, seed, call));
            (first, further.into_iter().collect::<Attempt<_>>()?)
        }
        _ => (first, Vec::new()),
    };
    // No call depends on another, so their order is free.
    queue(stage.gpu, &others)?;
    stage.timed(|| queue(stage.gpu, &[audited]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_axes_are_joined_in_memory_order() {
        let axes = |shared: &[usize], layout| {
            let (shape, axes) = (vec![2, 3, 5, 7], shared.to_vec());
            mask_axes(&Dropout { shape, p: 0.5, axes, always: false }, layout)
        };
        assert_eq!(axes(&[], Layout::Nhwc), [(210, 1)]);
        assert_eq!(axes(&[2, 3], Layout::Nchw), [(35, 0), (6, 1)]);
        assert_eq!(axes(&[2, 3], Layout::Nhwc), [(3, 1), (35, 0), (2, 3)]);
    }
}

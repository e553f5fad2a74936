//! A convolution's bias and dbias, which are calls of their own after any algorithm or engine.

use super::descriptors::{Descriptor, Handle, Scalar};
use crate::backends::native::cuda::Stage;
use crate::case::{Slot, View};
use crate::ops::Pass;
use crate::ops::conv::Conv;
use crate::worker::{Attempt, Failure};

/// These calls can fault on misaligned tensors, which would leave every mode unjudged. So only these
/// modes, one for each pass, give them such tensors, and the others aligned copies.
const KEEP_MISALIGNMENT: [&str; 2] = ["cudnn/implicit-gemm", "cudnn/algo-0"];

/// Adds the bias to y, or computes dbias, once `mode` has queued its convolution.
pub fn apply(handle: Handle, problem: &Conv, mode: &str, stage: &Stage) -> Attempt {
    if !problem.bias || stage.case.pass == Pass::BackwardData {
        return Ok(());
    }
    let is_forward = stage.case.pass == Pass::Forward;
    let names = if is_forward { ["bias", "y"] } else { ["dy", "dbias"] };
    let call = |addresses| stage.timed(|| queue(handle, problem, addresses, stage));
    let ran = if stage.case.placement.offset == 0 {
        call(stage.addresses(names)?)
    } else if KEEP_MISALIGNMENT.contains(&mode) {
        stage.gpu.synchronize()?;
        let ran = call(stage.addresses(names)?).and_then(|()| stage.gpu.synchronize());
        ran.map_err(|failure| named(failure, if is_forward { "the bias" } else { "dbias" }))
    } else {
        let [read, written] = names;
        let copies = [stage.aligned_copy(read)?, stage.aligned_copy(written)?];
        let (own, bytes) = (stage.address(written)?, stage.slot(written)?.bytes());
        call(copies).and_then(|()| stage.gpu.copy(copies[1], own, bytes))
    };
    match ran {
        // The convolution has run, so to call it unsupported would let it pass unjudged.
        Err(Failure::Unsupported(reason)) if is_forward => Err(Failure::Broken(format!(
            "cuDNN cannot add the bias ({reason}). Audit with bias = false"
        ))),
        Err(Failure::Unsupported(reason)) => {
            stage.refuse("dbias", reason);
            Ok(())
        }
        other => other,
    }
}

fn named(failure: Failure, what: &str) -> Failure {
    match failure {
        Failure::Crashed(reason) => Failure::Crashed(format!(
            "the call for {what}, which is the same after every mode, faults here: {reason}"
        )),
        other => other,
    }
}

/// The addresses are those of the bias and y, or in a backward pass of dy and dbias.
fn queue(handle: Handle, problem: &Conv, [from, to]: [u64; 2], stage: &Stage) -> Attempt {
    let Handle { api, raw: h, .. } = handle;
    let case = stage.case;
    let [n, k, positions] =
        [problem.output[0], problem.output[1], problem.output[2..].iter().product()];
    let tensor =
        |dims: [usize; 4]| Descriptor::tensor(api, case.dtype, &dims, case.placement.layout);
    let is_usual = |dy: Slot| (dy.view, dy.layout) == (View::Packed, case.placement.layout);
    let whole = match case.slot_named("dy").is_none_or(is_usual) {
        true => tensor([n, k, positions, 1])?,
        false if problem.output.len() == 4 => Descriptor::of(api, case, "dy", &problem.output)?,
        false => return Err(Failure::Unsupported("dbias takes a packed or 2-D dy".into())),
    };
    let vector = tensor([1, k, 1, 1])?;
    let factors =
        [case.blend.alpha, case.blend.beta, 1.0].map(|value| Scalar::new(value, case.dtype));
    let [alpha, beta, one] = factors.each_ref().map(Scalar::pointer);
    if case.pass == Pass::Forward {
        // SAFETY: the buffers have the descriptors' sizes, and the factors outlive the call.
        unsafe { api.cudnnAddTensor(h, alpha, vector.raw, from, one, whole.raw, to) }
    } else {
        // SAFETY: as above.
        unsafe { api.cudnnConvolutionBackwardBias(h, alpha, whole.raw, from, beta, vector.raw, to) }
    }
}

//! A convolution's bias and dbias, which are calls of their own after any algorithm or engine.

use super::descriptors::{Descriptor, Handle, Scalar};
use crate::backends::native::cuda::Stage;
use crate::case::{Slot, View};
use crate::ops::Pass;
use crate::ops::conv::Conv;
use crate::worker::{Attempt, Failure};

/// The call for dbias can fault on a misaligned dy, which would leave every mode unjudged. So only
/// this mode gives it such a dy, and the others an aligned copy.
const KEEPS_MISALIGNED_DY: &str = "cudnn/algo-0";

/// Adds the bias to y, or computes dbias, once `mode` has queued its convolution.
pub fn apply(handle: Handle, problem: &Conv, mode: &str, stage: &Stage) -> Attempt {
    if !problem.bias || stage.case.pass == Pass::BackwardData {
        return Ok(());
    }
    let call = |data| stage.timed(|| queue(handle, problem, data, stage));
    // The convolution has run, so to call it unsupported would let it pass unjudged.
    if stage.case.pass == Pass::Forward {
        return call(stage.address("y")?).map_err(|failure| match failure {
            Failure::Unsupported(reason) => Failure::Broken(format!(
                "cuDNN cannot add the bias ({reason}). Audit with bias = false"
            )),
            other => other,
        });
    }
    let (dy, slot) = (stage.address("dy")?, stage.slot("dy")?);
    let ran = if slot.offset == 0 {
        call(dy)
    } else if mode == KEEPS_MISALIGNED_DY {
        stage.gpu.synchronize()?;
        call(dy).and_then(|()| stage.gpu.synchronize()).map_err(named)
    } else {
        let copy = stage.scratch("the aligned copy of dy", slot.bytes())?;
        stage.gpu.copy(dy, copy, slot.bytes()).and_then(|()| call(copy))
    };
    match ran {
        Err(Failure::Unsupported(reason)) => {
            stage.refuse("dbias", reason);
            Ok(())
        }
        other => other,
    }
}

fn named(failure: Failure) -> Failure {
    match failure {
        Failure::Crashed(reason) => Failure::Crashed(format!(
            "the call for dbias, which is the same after every mode, faults on this dy: {reason}"
        )),
        other => other,
    }
}

/// `data` is the address of y, or of dy in a backward pass.
fn queue(Handle { api, raw: h, .. }: Handle, problem: &Conv, data: u64, stage: &Stage) -> Attempt {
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
        let bias = stage.address("bias")?;
        // SAFETY: the buffers have the descriptors' sizes, and the factors outlive the call.
        unsafe { api.cudnnAddTensor(h, alpha, vector.raw, bias, one, whole.raw, data) }
    } else {
        let dbias = stage.address("dbias")?;
        // SAFETY: as above.
        unsafe {
            api.cudnnConvolutionBackwardBias(h, alpha, whole.raw, data, beta, vector.raw, dbias)
        }
    }
}

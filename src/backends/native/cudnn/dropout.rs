//! cuDNN's dropout.

use super::api::Api;
use super::descriptors::{Descriptor, Handle, queried};
use crate::backends::native::cuda::Stage;
use crate::ops::Pass;
use crate::ops::dropout::{Dropout, further_calls};
use crate::tensor::Layout;
use crate::worker::{Attempt, Failure, Mode};

pub fn modes() -> Vec<Mode> {
    vec![Mode::new("cudnn/dropout")]
}

pub fn run(Handle { api, raw: h, .. }: Handle, problem: &Dropout, stage: &Stage) -> Attempt {
    let case = stage.case;
    if !problem.axes.is_empty() {
        return Err(Failure::Unsupported("cuDNN cannot share a mask along axes".into()));
    }
    let data =
        Descriptor::tensor(api, case.dtype, &[1, stage.slot("x")?.len(), 1, 1], Layout::Nchw)?;
    // SAFETY: the first two calls are a pair, and the others get a live handle and descriptor.
    let (dropout, state_bytes, bytes) = unsafe {
        (
            Descriptor::new(
                api,
                |new| api.cudnnCreateDropoutDescriptor(new),
                Api::cudnnDestroyDropoutDescriptor,
            )?,
            queried(|bytes| api.cudnnDropoutGetStatesSize(h, bytes))?,
            queried(|bytes| api.cudnnDropoutGetReserveSpaceSize(data.raw, bytes))?,
        )
    };
    let (states, reserve) = (stage.workspace(state_bytes)?, stage.workspace(bytes)?);
    let (d, p) = (data.raw, problem.rate(case.pass) as f32);
    // SAFETY: the states have the size that was asked for.
    let reseed = |seed| unsafe {
        api.cudnnSetDropoutDescriptor(dropout.raw, h, p, states, state_bytes, seed)
    };
    let forward = |output| {
        let [x, y] = stage.addresses(["x", output])?;
        // SAFETY: the buffers have the descriptor's size, and the reserve space the one asked for.
        unsafe { api.cudnnDropoutForward(h, dropout.raw, d, x, d, y, reserve, bytes) }
    };

    reseed(case.seed)?;
    if case.pass == Pass::Backward {
        forward("y")?;
        let [dy, dx] = stage.addresses(["dy", "dx"])?;
        // SAFETY: as in `forward`.
        stage.timed(|| unsafe {
            api.cudnnDropoutBackward(h, dropout.raw, d, dy, d, dx, reserve, bytes)
        })?;
    } else {
        stage.timed(|| forward("y"))?;
    }
    if case.pass == Pass::Forward {
        for (output, seed, call) in further_calls(case.seed) {
            if call == 0 {
                reseed(seed)?;
            }
            forward(output)?;
        }
    }
    // The descriptor must outlast the calls that are still queued.
    stage.gpu.synchronize()
}

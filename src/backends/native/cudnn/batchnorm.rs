//! Batchnorm through the legacy calls.

use super::api::Raw;
use super::descriptors::{Descriptor, Handle, Scalar, queried};
use crate::backends::native::cuda::Stage;
use crate::case::Case;
use crate::judge::Blend;
use crate::ops::batchnorm::Batchnorm;
use crate::ops::{Pass, Problem};
use crate::tensor::{Dtype, Fold, Layout, Tensor};
use crate::worker::{Attempt, Mode};

const PER_ACTIVATION: i32 = 0;
const SPATIAL: i32 = 1;
const PERSISTENT: i32 = 2;
/// No fused activation or addition.
const PLAIN: i32 = 0;

/// Names, with cuDNN's mode and whether the Ex calls are used.
pub const MODES: [(&str, i32, bool); 5] = [
    ("cudnn/spatial", SPATIAL, false),
    ("cudnn/spatial-ex", SPATIAL, true),
    ("cudnn/persistent", PERSISTENT, false),
    ("cudnn/persistent-ex", PERSISTENT, true),
    ("cudnn/per-activation", PER_ACTIVATION, false),
];

/// cuDNN has no eval-mode backward. Frameworks have called the training one in these two ways.
const NULL_STATISTICS: &str = "cudnn/null-statistics";
const RUNNING_STATISTICS: &str = "cudnn/running-statistics";

pub fn modes(problem: &Batchnorm, case: &Case) -> Vec<Mode> {
    if case.pass == Pass::EvalBackward {
        return [NULL_STATISTICS, RUNNING_STATISTICS].map(Mode::new).into();
    }
    // With one position per channel, the two kinds of statistics are the same.
    let either = Fold::channels(&problem.shape).inner == 1;
    let fits = |&&(_, mode, ex): &&(&str, i32, bool)| {
        (either || (mode == PER_ACTIVATION) == problem.per_activation)
            && !(ex && case.pass == Pass::EvalForward)
    };
    let pick = pytorch_pick(case);
    let mode =
        |name| Mode { default_pick: pick == Some(name), has_fallback: true, ..Mode::new(name) };
    MODES.iter().filter(fits).map(|entry| mode(entry.0)).collect()
}

/// The mode that PyTorch runs on this case, or `None` where it uses its own kernel. It names a mode
/// of the legacy calls, so cuDNN's heuristics, which choose among graph engines, have no say.
pub fn pytorch_pick(case: &Case) -> Option<&'static str> {
    // The largest batches that it gives to cuDNN, in training and in eval mode.
    const MOST_TRAINING: usize = 880_801;
    const MOST_EVAL: usize = 65_535;
    let Problem::Batchnorm(Batchnorm { shape, per_activation, .. }) = &case.problem else {
        return None;
    };
    let has_own_kernel = case.dtype == Dtype::Bf16
        || *per_activation
        || !case.own_dtypes.are_default()
        || !case.placement.shards.is_empty()
        || shape.len() < 3
        || shape.iter().product::<usize>() >= i32::MAX as usize;
    // PyTorch has a channels-last format for images and videos only.
    let channels_last = case.placement.layout == Layout::Nhwc && shape.len() > 3;
    let (mode, most) = match case.pass {
        _ if has_own_kernel => return None,
        Pass::EvalBackward => return None,
        Pass::EvalForward => ("cudnn/spatial", MOST_EVAL),
        _ if channels_last => ("cudnn/persistent-ex", MOST_TRAINING),
        _ => ("cudnn/spatial-ex", MOST_TRAINING),
    };
    (shape[0] <= most).then_some(mode)
}

pub fn run(handle: Handle, problem: &Batchnorm, name: &str, stage: &Stage) -> Attempt {
    let usual = (name, if problem.per_activation { PER_ACTIVATION } else { SPATIAL }, false);
    let (_, mode, ex) = MODES.into_iter().find(|mode| mode.0 == name).unwrap_or(usual);
    let calls = Calls::new(handle, problem, stage, mode, ex)?;
    let updated = || stage.addresses(["new_running_mean", "new_running_var"]);
    let blend = stage.case.blend;
    match stage.case.pass {
        Pass::Forward => {
            let (y, running, saved) =
                (stage.address("y")?, updated()?, stage.addresses(["mean", "inv_std"])?);
            stage.timed(|| calls.train(blend, y, running, saved))?;
        }
        Pass::Backward => {
            let saved = calls.saved_statistics()?;
            stage.timed(|| calls.backward(saved))?;
        }
        Pass::EvalForward => {
            stage.timed(|| calls.infer(stage.addresses(["running_mean", "running_var"])?))?
        }
        Pass::TrainThenEval => {
            let (y, saved) = calls.forward_scratch()?;
            stage.timed(|| {
                (0..problem.steps)
                    .try_for_each(|_| calls.train(Blend::NONE, y, updated()?, saved))?;
                calls.infer(updated()?)
            })?;
        }
        _ if name == NULL_STATISTICS => stage.timed(|| calls.backward([0, 0]))?,
        _ => {
            let saved = [stage.address("running_mean")?, running_inv_std(problem, stage)?];
            stage.timed(|| calls.backward(saved))?;
        }
    }
    if mode == PERSISTENT && stage.case.pass != Pass::EvalForward {
        const BLOCKING: i32 = 2;
        let mut status = 0;
        // SAFETY: the pointer is to a live integer. Reading the flag clears it.
        if unsafe {
            handle.api.cudnnQueryRuntimeError(handle.raw, &mut status, BLOCKING, Raw::NULL)
        }
        .is_ok()
        {
            stage.note_overflow(matches!(status, 13 | 1007));
        }
    }
    Ok(())
}

/// The mean and inverse standard deviation that a SPATIAL forward pass saves.
pub fn spatial_statistics(handle: Handle, problem: &Batchnorm, stage: &Stage) -> Attempt<[u64; 2]> {
    let mut calls = Calls::new(handle, problem, stage, SPATIAL, false)?;
    if stage.case.placement.offset > 0 {
        // SPATIAL faults on some misaligned tensors, which must not be held against another mode.
        calls.x = stage.aligned_copy("x")?;
    }
    calls.saved_statistics()
}

/// cuDNN takes 4 or 5 dimensions.
pub fn dims(problem: &Batchnorm) -> Vec<usize> {
    let mut dims = problem.shape.clone();
    dims.resize(dims.len().max(4), 1);
    dims
}

/// 1 / sqrt(running_var + eps), which is the form of the saved variance.
fn running_inv_std(problem: &Batchnorm, stage: &Stage) -> Attempt<u64> {
    let slot = stage.slot("running_var")?;
    let mut bytes = vec![0; slot.bytes()];
    stage.gpu.download(stage.address("running_var")?, &mut bytes)?;
    let var = Tensor { dtype: slot.dtype, shape: slot.shape.clone(), bytes: bytes.into() };
    let inv_std =
        Tensor::from_fn(var.dtype, &var.shape, |c| (var.get(c) + problem.eps).sqrt().recip());
    let address = stage.scratch("the saved variance", slot.bytes())?;
    stage.gpu.upload(&inv_std.bytes, address).map(|()| address)
}

struct Calls<'a> {
    handle: Handle,
    problem: &'a Batchnorm,
    stage: &'a Stage<'a>,
    mode: i32,
    /// What the training forward pass reads.
    x: u64,
    /// Of x, of dy, and of the outputs y and dx.
    data: [Descriptor; 3],
    parameters: Descriptor,
    /// For the Ex calls: the workspace and the reserve space, each with its size.
    ex: Option<[(u64, usize); 2]>,
}

impl<'a> Calls<'a> {
    fn new(
        handle: Handle,
        problem: &'a Batchnorm,
        stage: &'a Stage,
        mode: i32,
        ex: bool,
    ) -> Attempt<Self> {
        let (Handle { api, raw: h, .. }, case) = (handle, stage.case);
        let describe = |name| Descriptor::of(api, case, name, &dims(problem));
        let data = [describe("x")?, describe("dy")?, describe("y")?];
        let parameters = Descriptor::empty_tensor(api)?;
        let ([xd, dyd, d], p, none) = (data.each_ref().map(|d| d.raw), parameters.raw, Raw::NULL);
        // SAFETY: the descriptors are live, and the unfused op reads none of the null ones.
        let sizes = unsafe {
            api.cudnnDeriveBNTensorDescriptor(p, d, mode)?;
            let sizes = || -> Attempt<_> {
                let forward = queried(|n| {
                    api.cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
                        h, mode, PLAIN, xd, none, d, p, none, n,
                    )
                })?;
                let backward = queried(|n| {
                    api.cudnnGetBatchNormalizationBackwardExWorkspaceSize(
                        h, mode, PLAIN, xd, none, dyd, none, d, p, none, n,
                    )
                })?;
                let reserve = queried(|n| {
                    api.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
                        h, mode, PLAIN, none, xd, n,
                    )
                })?;
                Ok([
                    if case.pass == Pass::Backward { forward.max(backward) } else { forward },
                    reserve,
                ])
            };
            ex.then(sizes).transpose()?
        };
        let allocate = |[work, reserve]: [usize; 2]| -> Attempt<_> {
            Ok([(stage.workspace(work)?, work), (stage.workspace(reserve)?, reserve)])
        };
        Ok(Self {
            handle,
            problem,
            stage,
            mode,
            x: stage.address("x")?,
            data,
            parameters,
            ex: sizes.map(allocate).transpose()?,
        })
    }

    fn raw_data(&self) -> [Raw; 3] {
        self.data.each_ref().map(|descriptor| descriptor.raw)
    }

    /// Room for the y and the saved statistics of a forward pass that is not judged.
    fn forward_scratch(&self) -> Attempt<(u64, [u64; 2])> {
        let like = |name, model| self.stage.scratch(name, self.stage.slot(model)?.bytes());
        Ok((
            like("y", "x")?,
            [like("the saved mean", "gamma")?, like("the saved variance", "gamma")?],
        ))
    }

    /// A backward pass runs on what the same mode's forward pass saved, as in a framework.
    fn saved_statistics(&self) -> Attempt<[u64; 2]> {
        let (y, saved) = self.forward_scratch()?;
        self.train(Blend::NONE, y, [0, 0], saved).map(|()| saved)
    }

    fn train(
        &self,
        blend: Blend,
        y: u64,
        [running_mean, running_var]: [u64; 2],
        [mean, inv_std]: [u64; 2],
    ) -> Attempt {
        let (Handle { api, raw: h, .. }, &Batchnorm { momentum, eps, .. }) =
            (self.handle, self.problem);
        let (mode, [xd, _, d], p, none) =
            (self.mode, self.raw_data(), self.parameters.raw, Raw::NULL);
        let factors = Scalar::pair(blend, self.stage.case.dtype);
        let [a, b] = factors.each_ref().map(Scalar::pointer);
        let (x, [scale, bias]) = (self.x, self.stage.addresses(["gamma", "beta"])?);
        // SAFETY: the buffers have the descriptors' sizes, and the factors outlive the call.
        unsafe {
            match self.ex {
                None => api.cudnnBatchNormalizationForwardTraining(
                    h,
                    mode,
                    a,
                    b,
                    xd,
                    x,
                    d,
                    y,
                    p,
                    scale,
                    bias,
                    momentum,
                    running_mean,
                    running_var,
                    eps,
                    mean,
                    inv_std,
                ),
                Some([work, reserve]) => api.cudnnBatchNormalizationForwardTrainingEx(
                    h,
                    mode,
                    PLAIN,
                    a,
                    b,
                    xd,
                    x,
                    none,
                    0,
                    d,
                    y,
                    p,
                    scale,
                    bias,
                    momentum,
                    running_mean,
                    running_var,
                    eps,
                    mean,
                    inv_std,
                    none,
                    work.0,
                    work.1,
                    reserve.0,
                    reserve.1,
                ),
            }
        }
    }

    fn infer(&self, [mean, var]: [u64; 2]) -> Attempt {
        let (Handle { api, raw: h, .. }, case, eps) =
            (self.handle, self.stage.case, self.problem.eps);
        let (mode, [xd, _, d], p) = (self.mode, self.raw_data(), self.parameters.raw);
        let factors = Scalar::pair(case.blend, case.dtype);
        let [a, b] = factors.each_ref().map(Scalar::pointer);
        let [x, y, scale, bias] = self.stage.addresses(["x", "y", "gamma", "beta"])?;
        // SAFETY: as in `train`.
        unsafe {
            api.cudnnBatchNormalizationForwardInference(
                h, mode, a, b, xd, x, d, y, p, scale, bias, mean, var, eps,
            )
        }
    }

    fn backward(&self, [mean, inv_std]: [u64; 2]) -> Attempt {
        let (Handle { api, raw: h, .. }, case, eps) =
            (self.handle, self.stage.case, self.problem.eps);
        let (mode, [xd, dyd, d], p, none) =
            (self.mode, self.raw_data(), self.parameters.raw, Raw::NULL);
        let factors = Scalar::pair(case.blend, case.dtype);
        let [a, b] = factors.each_ref().map(Scalar::pointer);
        let [x, dy, dx, scale, dscale, dbias] =
            self.stage.addresses(["x", "dy", "dx", "gamma", "dgamma", "dbeta"])?;
        // SAFETY: as in `train`.
        unsafe {
            match self.ex {
                None => api.cudnnBatchNormalizationBackward(
                    h, mode, a, b, a, b, xd, x, dyd, dy, d, dx, p, scale, dscale, dbias, eps, mean,
                    inv_std,
                ),
                Some([work, reserve]) => api.cudnnBatchNormalizationBackwardEx(
                    h, mode, PLAIN, a, b, a, b, xd, x, none, 0, dyd, dy, none, 0, d, dx, p, scale,
                    0, dscale, dbias, eps, mean, inv_std, none, work.0, work.1, reserve.0,
                    reserve.1,
                ),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pick_follows_pytorchs_dispatch() {
        for (pass, keys, mode) in [
            ("backward", "shape=8x4x6x6,dtype=f32,layout=nchw", Some("cudnn/spatial-ex")),
            ("forward", "shape=8x4x6x6,dtype=f16,layout=nhwc", Some("cudnn/persistent-ex")),
            ("backward", "shape=8x4x6x6x6,dtype=f32,layout=nhwc", Some("cudnn/persistent-ex")),
            ("backward", "shape=8x4x6,dtype=f32,layout=nhwc", Some("cudnn/spatial-ex")),
            ("eval-forward", "shape=8x4x6x6,dtype=f32,layout=nhwc", Some("cudnn/spatial")),
            ("eval-forward", "shape=70000x4x1,dtype=f32,layout=nchw", None),
            ("eval-backward", "shape=8x4x6x6,dtype=f32,layout=nchw", None),
            ("backward", "shape=8x4x6x6,dtype=bf16,layout=nhwc", None),
            ("backward", "shape=8x4x6,dtype=f16,parameter_dtype=same,layout=nchw", None),
            ("backward", "shape=8x4,dtype=f32,layout=nchw", None),
            ("backward", "shape=8x4x6,per_activation=true,dtype=f32,layout=nchw", None),
        ] {
            let case = format!("op=batchnorm,pass={pass},{keys}").parse().unwrap();
            assert_eq!(super::pytorch_pick(&case), mode, "{pass} {keys}");
        }
    }
}

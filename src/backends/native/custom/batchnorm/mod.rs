//! The custom batchnorm modes.

mod launcher;
mod sync;
mod tiling;

#[cfg(test)]
pub use launcher::variants;
use launcher::{Addresses, Launcher, Phase, Work};
pub use sync::{sync_sums, sync_welford};

use super::program::{Library, Step, queue};
use crate::backends::native::cuda::Stage;
use crate::judge::Blend;
use crate::ops::Pass;
use crate::worker::Attempt;

/// A partial result, or a channel's factors: four f32.
const RECORD_BYTES: usize = 16;

/// How a mode does one training pass.
type Training = fn(&mut Library, &Stage, &Launcher, Work, Addresses) -> Attempt<Vec<Step>>;

/// The case's own tensors. Those that its pass lacks are 0.
fn addresses(stage: &Stage) -> Addresses {
    let at = |name| stage.address(name).unwrap_or(0);
    let running = match stage.case.pass {
        Pass::EvalForward | Pass::EvalBackward => ["running_mean", "running_var"],
        _ => ["new_running_mean", "new_running_var"],
    };
    Addresses {
        x: at("x"),
        dy: at("dy"),
        out: stage.address("y").unwrap_or_else(|_| at("dx")),
        gamma: at("gamma"),
        beta: at("beta"),
        saved: ["mean", "inv_std"].map(at),
        running: running.map(at),
        gradients: ["dgamma", "dbeta"].map(at),
        ..Addresses::default()
    }
}

fn room_for_statistics(stage: &Stage, launcher: &Launcher) -> Attempt<[u64; 2]> {
    let bytes = launcher.fold.mid * size_of::<f32>();
    Ok([stage.scratch("the saved mean", bytes)?, stage.scratch("the saved inv_std", bytes)?])
}

pub fn saved_statistics(library: &mut Library, stage: &Stage) -> Attempt<[u64; 2]> {
    let launcher = Launcher::whole(stage)?;
    let scratch = |bytes| stage.scratch("the forward pass's workspace", bytes);
    let factors = scratch(launcher.fold.mid * RECORD_BYTES)?;
    let at =
        Addresses { saved: room_for_statistics(stage, &launcher)?, factors, ..addresses(stage) };
    queue(stage.gpu, &launcher.reduction(library, (Work::Forward, Phase::Finish), &at, scratch)?)?;
    Ok(at.saved)
}

/// `custom/welford`: a launch for each phase.
pub fn welford(library: &mut Library, stage: &Stage) -> Attempt {
    train(library, stage, |library, stage, launcher, work, at| {
        let workspace = |bytes| stage.workspace(bytes);
        let mut steps = launcher.reduction(library, (work, Phase::Finish), &at, workspace)?;
        steps.push(launcher.apply(library, work, &at)?);
        Ok(steps)
    })
}

/// `custom/persistent`: one launch, whose blocks wait for each other between the phases.
pub fn persistent(library: &mut Library, stage: &Stage) -> Attempt {
    train(library, stage, |library, stage, launcher, work, at| {
        let fitted = launcher.fit(library, work, Phase::Persistent)?;
        let partials = stage.workspace(fitted.tiling.partial_bytes())?;
        // Each launch leaves the counter ready for the next, so clearing it is no part of a call.
        let barrier = stage.workspace(size_of::<u32>())?;
        stage.gpu.fill(barrier, size_of::<u32>(), 0)?;
        Ok(vec![launcher.step(fitted, &Addresses { partials, barrier, ..at })?])
    })
}

fn train(library: &mut Library, stage: &Stage, training: Training) -> Attempt {
    let (gpu, launcher) = (stage.gpu, Launcher::whole(stage)?);
    let factors = stage.workspace(launcher.fold.mid * RECORD_BYTES)?;
    let mut at = Addresses { factors, ..addresses(stage) };
    if stage.case.pass == Pass::Forward {
        let steps = training(library, stage, &launcher, Work::Forward, at)?;
        return stage.timed(|| queue(gpu, &steps));
    }
    at.saved = room_for_statistics(stage, &launcher)?;
    let unjudged =
        Addresses { out: stage.scratch("the forward pass's y", launcher.bytes())?, ..at };
    let mut unblended = launcher;
    unblended.blend = Blend::NONE;
    let forward = training(library, stage, &unblended, Work::Forward, unjudged)?;
    if stage.case.pass == Pass::Backward {
        let steps = training(library, stage, &launcher, Work::Backward, at)?;
        queue(gpu, &forward)?;
        return stage.timed(|| queue(gpu, &steps));
    }
    let eval = [launcher.apply(library, Work::EvalForward, &at)?];
    stage.timed(|| {
        (0..launcher.batchnorm.steps).try_for_each(|_| queue(gpu, &forward))?;
        queue(gpu, &eval)
    })
}

/// `custom/eval`: both passes on the running statistics.
pub fn eval(library: &mut Library, stage: &Stage) -> Attempt {
    let (launcher, at) = (Launcher::whole(stage)?, addresses(stage));
    let steps = if stage.case.pass == Pass::EvalForward {
        vec![launcher.apply(library, Work::EvalForward, &at)?]
    } else {
        let workspace = |bytes| stage.workspace(bytes);
        launcher.reduction(library, (Work::EvalBackward, Phase::Finish), &at, workspace)?
    };
    stage.timed(|| queue(stage.gpu, &steps))
}

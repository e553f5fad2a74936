//! The launches of `kernels/batchnorm.cu`, for one tensor on one GPU.

use super::super::program::{Library, Program, Step, kernel_file, vector_length};
use super::tiling::{THREADS, Tiling};
use crate::backends::native::cuda::{Gpu, Kernel, Stage};
use crate::judge::Blend;
use crate::ops::Problem;
use crate::ops::batchnorm::Batchnorm;
use crate::tensor::{Dtype, Fold};
use crate::worker::Attempt;

/// What a kernel computes: its `PASS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Forward,
    Backward,
    EvalForward,
    EvalBackward,
    /// The sums of x and x².
    Sums,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Reduce,
    Finish,
    Apply,
    /// Instead of `Finish`, leaves a shard's totals in `factors`.
    Collect,
    /// `Reduce`, `Finish` and `Apply` in one launch.
    Persistent,
}

fn program(work: Work, phase: Phase, dtype: Dtype, vector: usize, planes: bool) -> Program {
    let entry = match phase {
        Phase::Reduce => "batchnorm_reduce",
        Phase::Finish => "batchnorm_finish",
        Phase::Apply => "batchnorm_apply",
        Phase::Collect => "batchnorm_collect",
        Phase::Persistent => "batchnorm_persistent",
    };
    // `Finish` and `Collect` never touch the tensor, so one variant serves all.
    let (dtype, vector, planes) = match phase {
        Phase::Finish | Phase::Collect => (Dtype::F32, 1, false),
        _ => (dtype, vector, planes),
    };
    let defines = vec![
        ("FORWARD", Work::Forward as usize),
        ("BACKWARD", Work::Backward as usize),
        ("EVAL_FORWARD", Work::EvalForward as usize),
        ("EVAL_BACKWARD", Work::EvalBackward as usize),
        ("SUMS", Work::Sums as usize),
        ("PASS", work as usize),
        ("PLANES", planes.into()),
    ];
    let files = &[kernel_file!("batchnorm_tile.cuh"), kernel_file!("batchnorm.cu")];
    Program { entry, files, dtype, vector, threads: THREADS, defines }
}

#[cfg(test)]
pub fn variants(dtype: Dtype) -> Vec<Program> {
    use Phase::{Apply, Collect, Finish, Persistent, Reduce};
    let mut programs = Vec::new();
    for (work, phases) in [
        (Work::Forward, &[Reduce, Finish, Apply, Collect, Persistent][..]),
        (Work::Backward, &[Reduce, Finish, Apply, Collect, Persistent]),
        (Work::EvalForward, &[Apply]),
        (Work::EvalBackward, &[Reduce, Finish]),
        (Work::Sums, &[Reduce, Collect]),
    ] {
        for &phase in phases {
            for vector in super::super::program::vector_lengths(dtype) {
                let variant = |planes| program(work, phase, dtype, vector, planes);
                programs.extend([false, true].map(variant));
            }
        }
    }
    programs.dedup_by_key(|program| program.header());
    programs
}

/// Device addresses. A tensor at 0 is absent: the kernel neither reads nor writes it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Addresses {
    pub x: u64,
    pub dy: u64,
    /// y or dx.
    pub out: u64,
    pub gamma: u64,
    pub beta: u64,
    /// mean and inv_std.
    pub saved: [u64; 2],
    /// The running mean and variance.
    pub running: [u64; 2],
    /// dgamma and dbeta.
    pub gradients: [u64; 2],
    pub partials: u64,
    pub factors: u64,
    pub barrier: u64,
}

/// Prepares the launches for a whole batch, or for one shard of it.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    pub gpu: &'a Gpu,
    pub batchnorm: &'a Batchnorm,
    pub fold: Fold,
    /// The values behind each channel's statistics.
    pub count: usize,
    pub blend: Blend,
    dtype: Dtype,
    vector: usize,
    interleaved: usize,
}

/// A kernel with the tiling that fills the GPU.
#[derive(Clone, Copy)]
pub struct Fitted {
    kernel: Kernel,
    phase: Phase,
    resident: usize,
    pub tiling: Tiling,
}

impl<'a> Launcher<'a> {
    pub fn whole(stage: &'a Stage) -> Attempt<Self> {
        let Problem::Batchnorm(batchnorm) = &stage.case.problem else {
            return Err(super::super::wrong_op());
        };
        let layout = stage.case.placement.layout;
        let fold = batchnorm.memory_fold(layout, batchnorm.shape[0]);
        let reordered = batchnorm.per_activation && layout.reorders(&batchnorm.shape);
        Ok(Self {
            gpu: stage.gpu,
            batchnorm,
            fold,
            count: fold.lines(),
            blend: stage.case.blend,
            dtype: stage.case.dtype,
            vector: vector_length(stage, if fold.inner > 1 { fold.inner } else { fold.mid }),
            interleaved: if reordered { batchnorm.shape[1] } else { 1 },
        })
    }

    /// The part with `batch` samples, on `gpu`. `count` stays that of the whole.
    pub fn shard(self, gpu: &'a Gpu, batch: usize) -> Self {
        let outer = self.fold.outer / self.batchnorm.shape[0] * batch;
        Self { gpu, fold: Fold { outer, ..self.fold }, ..self }
    }

    pub fn bytes(&self) -> usize {
        self.fold.len() * self.dtype.size()
    }

    pub fn fit(&self, library: &mut Library, work: Work, phase: Phase) -> Attempt<Fitted> {
        let program = program(work, phase, self.dtype, self.vector, self.fold.inner > 1);
        let kernel = library.kernel(self.gpu, &program)?;
        let resident = kernel.resident_blocks(THREADS as u32, 0)? * self.gpu.multiprocessors()?;
        Ok(Fitted {
            kernel,
            phase,
            resident,
            tiling: Tiling::new(self.fold, self.vector, resident),
        })
    }

    pub fn step(&self, fitted: Fitted, at: &Addresses) -> Attempt<Step> {
        let Fitted { kernel, phase, resident, tiling } = fitted;
        let args = tiling
            .args()
            .words([at.x, at.dy, at.out, at.gamma, at.beta])
            .words([at.saved, at.running, at.gradients].concat())
            .words([at.partials, at.factors, at.barrier])
            .sizes([self.count, tiling.team(), self.interleaved])
            .reals([self.batchnorm.eps, self.batchnorm.momentum])
            .blend(self.blend);
        let blocks = match phase {
            Phase::Reduce | Phase::Apply => tiling.tiles(),
            Phase::Finish | Phase::Collect => tiling.finishing_blocks().min(resident),
            Phase::Persistent => tiling.tiles().min(resident),
        };
        let mut step = Step::new(kernel, blocks, THREADS, args)?;
        step.launch.cooperative = phase == Phase::Persistent;
        Ok(step)
    }

    /// `Reduce`, and the phase that merges its partials, which `allocate` makes room for.
    pub fn reduction(
        &self,
        library: &mut Library,
        (work, merging): (Work, Phase),
        at: &Addresses,
        allocate: impl FnOnce(usize) -> Attempt<u64>,
    ) -> Attempt<Vec<Step>> {
        let reduce = self.fit(library, work, Phase::Reduce)?;
        let merge = Fitted { tiling: reduce.tiling, ..self.fit(library, work, merging)? };
        let at = Addresses { partials: allocate(reduce.tiling.partial_bytes())?, ..*at };
        Ok(vec![self.step(reduce, &at)?, self.step(merge, &at)?])
    }

    pub fn apply(&self, library: &mut Library, work: Work, at: &Addresses) -> Attempt<Step> {
        self.step(self.fit(library, work, Phase::Apply)?, at)
    }
}

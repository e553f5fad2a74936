//! cuDNN 8 and 9, through the legacy calls and the graph API.

mod api;
mod batchnorm;
mod bias;
mod builtin_errata;
mod calls;
mod conv;
mod descriptors;
mod dropout;
pub mod errata;
mod graph;
mod locate;
mod operands;
mod softmax;
mod traits;

pub use api::Api;
pub use batchnorm::{MODES as BATCHNORM_MODES, pytorch_pick as batchnorm_pick};
pub use builtin_errata::BuiltinErrata;
use descriptors::Handle;
use graph::{Config, Graphs, TWO_STREAMS};
pub use locate::Installation;
pub use traits::{MISALIGNED, is_bias_fault, is_misaligned, traits, workarounds};

use super::cuda::{Gpu, GpuBackend, Stage, Stream};
use crate::case::Case;
use crate::ops::Problem;
use crate::worker::{Attempt, Failure, Mode, Request, Settings};
use errata::Errata;

/// Stands for the graph engines where they are not listed, so that the reason is reported.
const ANY_ENGINE: &str = "cudnn/engine-*";

pub struct Cudnn {
    handle: Handle,
    graphs: Graphs,
    /// Why the latest case has `ANY_ENGINE` among its modes.
    unlisted: Option<Failure>,
}

impl Cudnn {
    pub fn new(
        api: &'static Api,
        gpu: &Gpu,
        settings: &Settings,
        errata: Option<Errata>,
        builtin: BuiltinErrata,
    ) -> Attempt<Self> {
        let handle = Handle::new(api, gpu, Stream::Main)?;
        Ok(Self {
            handle,
            graphs: Graphs::new(handle, gpu, settings, errata, builtin)?,
            unlisted: None,
        })
    }
}

impl GpuBackend for Cudnn {
    fn modes(&mut self, gpu: &Gpu, case: &Case, request: &Request) -> Attempt<Vec<Mode>> {
        let has_engines = self.handle.api.without_engines.clone().map_or(Ok(()), Err);
        let mut modes = match &case.problem {
            Problem::Batchnorm(problem) => batchnorm::modes(problem, case),
            Problem::Conv(problem) => {
                let may_ask = !request.careful && !request.narrow && self.refusal(case).is_none();
                let is_asked_ahead = |mode: &str| may_ask && request.filter.allows(mode);
                match (has_engines.clone()?, &problem.products(case.pass)[..]) {
                    ((), &[product]) => {
                        conv::modes(self.handle, problem, product, case, &is_asked_ahead)
                    }
                    _ => Vec::new(),
                }
            }
            Problem::Softmax(problem) => softmax::modes(problem),
            Problem::Dropout(_) => dropout::modes(),
            Problem::Norm(_) if !Graphs::covers(case) => vec![Mode::new(ANY_ENGINE)],
            _ => Vec::new(),
        };
        if Graphs::covers(case) && self.refusal(case).is_some() {
            modes.push(Mode::new(ANY_ENGINE));
        } else if Graphs::covers(case)
            && (request.filter.may_allow(traits::ENGINE) || request.filter.allows(TWO_STREAMS))
        {
            match has_engines.and_then(|()| self.graphs.modes(gpu, case, request)) {
                Ok(engines) => modes.extend(engines),
                Err(failure) if !request.filter.allows(ANY_ENGINE) => return Err(failure),
                Err(failure) => {
                    self.unlisted = Some(Failure::Broken(format!(
                        "the graph engines could not be listed: {}",
                        failure.reason()
                    )));
                    modes.push(Mode::new(ANY_ENGINE));
                }
            }
        }
        modes.retain(|mode| !(request.drawn && is_misaligned(&mode.name, case)));
        traits::declare(&mut modes, case, request);
        Ok(modes)
    }

    fn refusal(&self, case: &Case) -> Option<&'static str> {
        if let Problem::Norm(problem) = &case.problem {
            return graph::norm::refusal(problem, case);
        }
        if matches!(&case.problem, Problem::Conv(problem) if problem.pads_a_whole_stride()) {
            return Some("cuDNN takes only an output padding below the stride");
        }
        let takes_strides = matches!(case.problem, Problem::Conv(_) | Problem::Batchnorm(_));
        if !case.own_dtypes.are_default() {
            return Some("cuDNN takes parameters in the accumulator's dtype");
        }
        if case.placement.has_zero_strides() {
            return Some("cuDNN takes no strides of 0");
        }
        (!takes_strides && !case.placement.is_uniform())
            .then_some("this call takes packed tensors of one layout")
    }

    fn explain(&self, failure: Failure, mode: &str, stage: &Stage) -> Failure {
        let is_lost = matches!(failure, Failure::ContextLost(_));
        match is_lost && is_misaligned(mode, stage.case) && stage.gpu.has_misaligned_access() {
            true => Failure::Misaligned(MISALIGNED.into()),
            false => failure,
        }
    }

    fn run(&mut self, mode: &str, stage: &Stage) -> Attempt {
        if let Some(config) = Config::parse(mode) {
            return self.graphs.run(mode, &config, stage);
        }
        if let Some(failure) = self.unlisted.clone().filter(|_| mode == ANY_ENGINE) {
            return Err(failure);
        }
        match &stage.case.problem {
            Problem::Batchnorm(problem) => batchnorm::run(self.handle, problem, mode, stage),
            Problem::Conv(problem) => match problem.products(stage.case.pass)[..] {
                [product] => conv::run(self.handle, problem, product, mode, stage),
                _ => self.graphs.run_concurrently(stage),
            },
            Problem::Softmax(problem) => softmax::run(self.handle, problem, mode, stage),
            Problem::Dropout(problem) => dropout::run(self.handle, problem, stage),
            _ => Err(Failure::Unsupported(format!("{mode} does not compute this case"))),
        }
    }
}

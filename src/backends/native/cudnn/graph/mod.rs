//! Convolution and the norms through the graph API, which is how today's frameworks reach cuDNN.

mod config;
mod engines;
mod node;
pub mod norm;
mod operation;
mod plan_cache;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

pub use config::Config;
use engines::{Engines, Lister, unless_refused};
use operation::{EPS, Graph, MOMENTUM};
use plan_cache::PlanCache;

use super::descriptors::{Handle, Scalar};
use super::{BuiltinErrata, batchnorm, bias};
use crate::backends::native::cuda::{Gpu, Stage, Stream};
use crate::backends::native::cudnn::errata::Errata;
use crate::case::Case;
use crate::judge::{Arithmetic, Blend};
use crate::ops::{Pass, Problem};
use crate::worker::{Attempt, Failure, Mode, Request, Settings};

/// Both gradients at once, each by its default pick.
pub const TWO_STREAMS: &str = "cudnn/two-streams";
/// Input families repeat a pass's graphs, and these many cover its layouts, offsets and blends.
const KEPT_GRAPHS: usize = 16;

pub struct Graphs {
    handles: [Handle; 2],
    spare_handles: Mutex<Vec<Handle>>,
    cache: Arc<PlanCache>,
    settings: Settings,
    errata: Option<Errata>,
    builtin: BuiltinErrata,
    /// By a case without its inputs, the latest last. `None` where cuDNN refuses the graph.
    kept: VecDeque<(Case, Option<Engines>)>,
    /// The two picks of the latest `backward-concurrent` case.
    concurrent: Vec<(Case, Config)>,
}

/// The part of a case that its graph depends on.
fn key(case: &Case, pass: Pass) -> Case {
    Case { pass, ..case.without_values() }
}

impl Graphs {
    pub fn new(
        main: Handle,
        gpu: &Gpu,
        settings: &Settings,
        errata: Option<Errata>,
        builtin: BuiltinErrata,
    ) -> Attempt<Self> {
        let handles = [main, Handle::new(main.api, gpu, Stream::Side)?];
        let (spare_handles, kept, concurrent) = Default::default();
        let (cache, settings) = (Arc::new(PlanCache::new(gpu)?), settings.clone());
        Ok(Self { handles, spare_handles, cache, settings, errata, builtin, kept, concurrent })
    }

    /// Whether the graph API has an operation for this case.
    pub fn covers(case: &Case) -> bool {
        match &case.problem {
            Problem::Conv(problem) => !problem.pads_a_whole_stride(),
            Problem::Batchnorm(problem) => {
                !problem.per_activation
                    && case.blend == Blend::NONE
                    && matches!(case.pass, Pass::Forward | Pass::Backward)
            }
            Problem::Norm(problem) => norm::refusal(problem, case).is_none(),
            _ => false,
        }
    }

    pub fn modes(&mut self, gpu: &Gpu, case: &Case, request: &Request) -> Attempt<Vec<Mode>> {
        if case.pass == Pass::BackwardConcurrent {
            return self.concurrent_mode(gpu, case, request);
        }
        let mut modes = self
            .with_engines(gpu, &key(case, case.pass), request, Engines::modes)?
            .unwrap_or_default();
        if matches!(case.problem, Problem::Batchnorm(_)) && case.pass == Pass::Backward {
            // Forward and backward engines are numbered apart, so there is no "same mode".
            modes
                .iter_mut()
                .for_each(|mode| mode.notes.push("statistics-of-spatial-forward".into()));
        }
        if matches!(case.problem, Problem::Norm(_)) && case.pass == Pass::Backward {
            modes.iter_mut().for_each(|mode| mode.notes.push("exact-statistics".into()));
        }
        // PyTorch asks the heuristics about convolutions only.
        if !matches!(case.problem, Problem::Conv(_)) {
            modes.iter_mut().for_each(|mode| mode.default_pick = false);
        }
        Ok(modes)
    }

    fn concurrent_mode(&mut self, gpu: &Gpu, case: &Case, request: &Request) -> Attempt<Vec<Mode>> {
        let mut both = Mode::new(TWO_STREAMS);
        self.concurrent.clear();
        for key in [Pass::BackwardData, Pass::BackwardFilter].map(|pass| key(case, pass)) {
            let pick = |engines: &mut Engines, lister: &Lister| {
                engines
                    .default_pick(lister)
                    .map(|pick| Ok((engines.mode(&pick, case)?, pick)))
                    .transpose()
            };
            if let Some((mode, pick)) = self.with_engines(gpu, &key, request, pick)?.flatten() {
                both.notes.extend(mode.notes);
                if mode.arithmetic == Arithmetic::Tf32 {
                    both.arithmetic = mode.arithmetic;
                }
                self.concurrent.push((key, pick));
            }
        }
        both.notes.sort();
        both.notes.dedup();
        Ok(vec![both])
    }

    fn with_engines<T>(
        &mut self,
        gpu: &Gpu,
        key: &Case,
        request: &Request,
        work: impl FnOnce(&mut Engines, &Lister) -> Attempt<T>,
    ) -> Attempt<Option<T>> {
        let (handle, settings) = (self.handles[0], &self.settings);
        let known =
            self.kept.iter().position(|entry| entry.0 == *key).and_then(|i| self.kept.remove(i));
        let mut engines = match known {
            Some((_, engines)) => engines,
            None => {
                let graph = match &key.problem {
                    Problem::Conv(conv) => {
                        Graph::conv(handle, key, conv, conv.products(key.pass)[0])
                    }
                    Problem::Batchnorm(batchnorm) => Graph::batchnorm(handle, key, batchnorm),
                    Problem::Norm(problem) => norm::graph(handle, key, problem),
                    _ => return Ok(None),
                };
                unless_refused(graph)?
                    .map(|graph| {
                        Engines::new(handle, graph, key.clone(), self.cache.clone(), settings)
                    })
                    .transpose()?
            }
        };
        let version = handle.api.version_text();
        let is_blocked = |mode: &str| match &self.errata {
            _ if request.passed_over.iter().any(|failed| failed == mode) => true,
            Some(errata) => errata.blocks(key, mode, &version),
            None => self.builtin.skip(key, mode, &version),
        };
        let lister = Lister {
            gpu,
            case: key,
            request,
            is_blocked: &is_blocked,
            spare_handles: &self.spare_handles,
        };
        let result = engines.as_mut().map(|engines| work(engines, &lister)).transpose();
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_GRAPHS - 1));
        self.kept.push_back((key.clone(), engines));
        result
    }

    fn engines(&mut self, key: &Case) -> Attempt<&mut Engines> {
        let (_, engines) = (self.kept.iter_mut().find(|entry| entry.0 == *key))
            .ok_or_else(|| Failure::Broken("a new worker could not list the engines".into()))?;
        engines
            .as_mut()
            .ok_or_else(|| Failure::Unsupported("the graph API refuses this case".into()))
    }

    pub fn run(&mut self, name: &str, config: &Config, stage: &Stage) -> Attempt {
        let (case, handle) = (stage.case, self.handles[0]);
        if self
            .errata
            .as_ref()
            .is_some_and(|errata| errata.blocks(case, name, &handle.api.version_text()))
        {
            return Err(Failure::Blocked("blocked by errata".into()));
        }
        let is_backward = case.pass == Pass::Backward;
        let (scalars, saved) = match &case.problem {
            Problem::Batchnorm(problem) => (
                [problem.eps, problem.momentum],
                is_backward.then(|| batchnorm::spatial_statistics(handle, problem, stage)),
            ),
            Problem::Norm(problem) => {
                ([problem.eps, 0.0], is_backward.then(|| norm::saved_statistics(problem, stage)))
            }
            _ => ([0.0; 2], None),
        };
        let scalars = scalars.map(|value| Scalar::new(value, case.dtype));
        let saved = saved.transpose()?.into_iter().flatten();
        let mut extras: Vec<_> = ["mean", "inv_std"].into_iter().zip(saved).collect();
        extras.extend(
            [EPS, MOMENTUM]
                .into_iter()
                .zip(scalars.each_ref().map(|scalar| scalar.pointer() as u64)),
        );
        let address = |name: &str| {
            extras.iter().find(|e| e.0 == name).map_or_else(|| stage.address(name), |e| Ok(e.1))
        };
        let bound = self
            .engines(&key(case, case.pass))?
            .bind(config, address, |bytes| stage.workspace(bytes))?;
        stage.timed(|| bound.execute(handle))?;
        self.finish(name, stage)
    }

    pub fn run_concurrently(&mut self, stage: &Stage) -> Attempt {
        let mut bound = Vec::new();
        for (key, pick) in self.concurrent.clone() {
            bound.push(self.engines(&key)?.bind(
                &pick,
                |name| stage.address(name),
                |bytes| stage.workspace(bytes),
            )?);
        }
        let [data, filter] = &bound[..] else {
            return Err(Failure::Unsupported(
                "one of the two gradients has no default pick".into(),
            ));
        };
        stage.timed(|| {
            stage.gpu.fork()?;
            data.execute(self.handles[0]).and(filter.execute(self.handles[1])).and(stage.gpu.join())
        })?;
        self.finish(TWO_STREAMS, stage)
    }

    fn finish(&self, mode: &str, stage: &Stage) -> Attempt {
        match &stage.case.problem {
            Problem::Conv(problem) => bias::apply(self.handles[0], problem, mode, stage),
            _ => Ok(()),
        }
    }
}

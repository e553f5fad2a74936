//! One device with one cuDNN: runs a case's modes in a worker, and outlives that worker's crashes.

use std::collections::HashMap;
use std::time::Instant;

use super::audited::{Audited, blank_result, result_of, summarise};
use super::turns::{self, Company, Turn};
use super::{Prepared, Timers};
use crate::backends::{Attempt, Failure, Mode, Request, Run};
use crate::case::Case;
use crate::config::Entry;
use crate::errata::Errata;
use crate::error::{Error, Result};

use crate::report::{Arithmetic, ModeResult, OutputResult};
use crate::tensor::Tensors;
use crate::worker::{Facts, Listing, Lost, Setup, Worker};

/// A signal ended the case before it was finished.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted;

pub struct Auditor {
    setup: Setup,
    errata: Option<Errata>,
    worker: Option<Worker>,
    /// As the first worker found them.
    pub facts: Facts,
    pub timers: Timers,
}

/// Why a mode gave no verdict.
enum Stop {
    Failed(Failure),
    Interrupted,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Lost> for Stop {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::Crashed(reason) => Self::Failed(Failure::Crashed(reason)),
            Lost::NoMemory(reason) => Self::Failed(Failure::NoMemory(reason)),
            Lost::Interrupted => Self::Interrupted,
        }
    }
}

/// A mode's runs, each with its result.
type Runs = Vec<(Run, ModeResult)>;

/// One case in progress.
struct Hearing<'a> {
    case: &'a Case,
    prepared: &'a Prepared,
    request: Request,
    /// Bits that have been judged already.
    judged: HashMap<(u64, Arithmetic), Vec<OutputResult>>,
    observe: &'a mut dyn FnMut(&Mode, &Tensors),
    turn: Turn,
}

impl Auditor {
    pub fn start(setup: Setup) -> Result<Self> {
        let errata = setup.errata.as_deref().map(Errata::load).transpose()?;
        let (worker, facts) = Worker::start(&setup).map_err(ended)?;
        Ok(Self { setup, errata, worker: Some(worker), facts, timers: Timers::default() })
    }

    /// Another auditor of the same target, with no worker until `wake`.
    pub fn twin(&self) -> Self {
        let (setup, errata, facts) = (self.setup.clone(), self.errata.clone(), self.facts.clone());
        Self { setup, errata, worker: None, facts, timers: Timers::default() }
    }

    /// Starts a worker. False if that fails.
    pub fn wake(&mut self) -> bool {
        self.worker = self.restart().ok();
        self.worker.is_some()
    }

    /// Takes over what a twin has learnt.
    pub fn absorb(&mut self, twin: Self) {
        self.facts.merge(twin.facts);
        self.timers.merge(twin.timers);
    }

    /// Compiles the user's kernels for these cases. A compile error is bad input.
    pub fn compile<'c>(&mut self, cases: impl Iterator<Item = &'c Case>) -> Result<()> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        for case in cases.filter(|case| self.setup.kernels.iter().any(|k| k.applies_to(case))) {
            worker.compile(case).map_err(ended)?.map_err(Error::input)?;
        }
        Ok(())
    }

    /// Asks again which libraries are loaded, since cuDNN opens some only when it needs them.
    pub fn refresh_facts(&mut self) {
        if let Some(Ok(facts)) = self.worker.as_mut().map(Worker::describe) {
            self.facts.merge(facts);
        }
    }

    /// The host memory that the worker keeps from earlier cases.
    pub fn held_bytes(&self) -> usize {
        self.worker.as_ref().map_or(0, Worker::held_bytes)
    }

    /// Frees that memory. The next case starts a new worker.
    pub fn release(&mut self) {
        self.worker = None;
    }

    /// Runs and judges the modes of a case that the entry and `modes` both select.
    /// `observe` sees each distinct set of outputs.
    pub fn audit(
        &mut self,
        entry: &Entry,
        modes: &[String],
        prepared: &Prepared,
        observe: &mut dyn FnMut(&Mode, &Tensors),
    ) -> Result<Audited, Interrupted> {
        let filter = entry.filter().and(modes);
        let named: Vec<String> = filter.named().cloned().collect();
        let request = Request { extra: [&named[..], &entry.used].concat(), filter, careful: false };
        let (judged, turn) = Default::default();
        let mut hearing = Hearing { case: &entry.case, prepared, request, judged, observe, turn };
        let blank = |mode: &Mode| ModeResult {
            inputs_digest: prepared.digest.clone(),
            named: named.contains(&mode.name),
            ..blank_result(entry, mode)
        };

        // A worker that dies while it prepares all modes at once gets to try them one by one.
        let listed = self.load(&hearing).or_else(|stop| {
            hearing.request.careful = true;
            if matches!(stop, Stop::Failed(Failure::Crashed(_))) {
                self.load(&hearing)
            } else {
                Err(stop)
            }
        });
        let listing = match listed {
            Ok(listing) => listing,
            Err(Stop::Failed(failure)) => {
                Listing { modes: Vec::new(), failures: vec![(String::new(), failure)] }
            }
            Err(Stop::Interrupted) => return Err(Interrupted),
        };

        let mut audited = Audited::default();
        for (prefix, failure) in &listing.failures {
            self.recover(failure);
            audited.fail(blank(&Mode::new(format!("{prefix}*"))), failure);
            audited
                .gaps
                .push(format!("the modes {prefix}* could not be listed: {}", failure.reason()));
        }
        let heard = self.hear(&mut hearing, &listing.modes, blank)?;
        for (mode, runs) in listing.modes.iter().zip(heard) {
            match runs {
                Ok(runs) => audited.results.extend(summarise(&runs)),
                Err(failure) => {
                    audited.fail(blank(mode), &failure);
                    audited.gaps.extend(
                        matches!(failure, Failure::Broken(_)).then(|| failure.reason().to_owned()),
                    );
                }
            }
        }
        // What the config asks for by name must not go missing in silence.
        let own_filter = entry.filter();
        for name in
            own_filter.named().chain(&entry.used).filter(|name| hearing.request.filter.allows(name))
        {
            if !audited.results.iter().any(|result| result.mode == *name) {
                let reason = "this device and library have no such mode for this case";
                audited.fail(blank(&Mode::new(name)), &Failure::Unsupported(reason.into()));
            }
        }
        audited.mark_identical_bits();
        Ok(audited)
    }

    fn recover(&mut self, failure: &Failure) {
        if matches!(failure, Failure::Crashed(_)) {
            self.release();
        }
    }

    fn load(&mut self, hearing: &Hearing) -> Result<Listing, Stop> {
        let start = Instant::now();
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => turns::untimed(|| self.restart())?,
        };
        let listing =
            worker.load(hearing.case, &hearing.prepared.judge.inputs, &hearing.request)?;
        self.worker = Some(worker);
        self.timers.add("load", start);
        Ok(listing)
    }

    /// A new worker must have all that the first had, or its modes would vanish unnoticed.
    fn restart(&self) -> Result<Worker, Stop> {
        let (worker, facts) = Worker::start(&self.setup)?;
        match facts.problems().into_iter().find(|problem| !self.facts.problems().contains(problem))
        {
            Some(problem) => {
                Err(Failure::Broken(format!("a new worker could not start: {problem}")).into())
            }
            None => Ok(worker),
        }
    }

    /// Runs each mode `repeats` times. The first runs also load the kernels, so they share the GPU
    /// and are not timed, unless they are the only ones.
    fn hear(
        &mut self,
        hearing: &mut Hearing,
        modes: &[Mode],
        blank: impl Fn(&Mode) -> ModeResult,
    ) -> Result<Vec<Attempt<Runs>>, Interrupted> {
        let version = self.facts.cudnn.clone().and_then(Result::ok).unwrap_or_default();
        let admit = |mode: &Mode| match &self.errata {
            Some(errata) if errata.blocks(hearing.case, &mode.name, &version) => {
                Err(Failure::Skipped("blocked by errata".into()))
            }
            _ => Ok(Vec::new()),
        };
        let mut heard: Vec<_> = modes.iter().map(admit).collect();
        let repeats = self.setup.settings.repeats;
        let untimed = usize::from(repeats > 1);
        for (company, count) in [(Company::Shared, untimed), (Company::Alone, repeats - untimed)] {
            for (mode, attempt) in modes.iter().zip(&mut heard) {
                for _ in 0..count {
                    let Ok(runs) = attempt else { break };
                    match self.run_once(hearing, mode, company) {
                        Ok((run, outputs)) => runs.push(result_of(run, outputs, blank(mode))),
                        Err(Stop::Failed(failure)) => {
                            self.recover(&failure);
                            *attempt = Err(failure);
                        }
                        Err(Stop::Interrupted) => return Err(Interrupted),
                    }
                }
            }
        }
        hearing.turn.end();
        Ok(heard)
    }

    fn run_once(
        &mut self,
        hearing: &mut Hearing,
        mode: &Mode,
        company: Company,
    ) -> Result<(Run, Vec<OutputResult>), Stop> {
        if self.worker.is_none() {
            hearing.turn.end();
            self.load(hearing)?;
        }
        let worker = self.worker.as_mut().ok_or(Failure::Broken("there is no worker".into()))?;
        let start = Instant::now();
        hearing.turn.take(company);
        self.timers.add("waiting_for_gpu", start);
        let start = Instant::now();
        let ran = worker.run(&mode.name);
        self.timers.add(if company == Company::Alone { "timed_runs" } else { "first_runs" }, start);
        let run = ran??;
        let key = (run.digest, mode.arithmetic);
        if let Some(outputs) = hearing.judged.get(&key) {
            return Ok((run, outputs.clone()));
        }
        hearing.turn.end();
        let start = Instant::now();
        let tensors = worker.fetch(hearing.case)??;
        self.timers.add("fetch", start);
        let start = Instant::now();
        let judged = hearing.prepared.judge.judge(&tensors, mode.arithmetic);
        let outputs = judged
            .map_err(|cause| Failure::Broken(format!("bnaudit cannot judge this: {cause}")))?;
        self.timers.add("judge", start);
        (hearing.observe)(mode, &tensors);
        hearing.judged.insert(key, outputs.clone());
        Ok((run, outputs))
    }
}

fn ended(lost: Lost) -> Error {
    match lost {
        Lost::Crashed(reason) | Lost::NoMemory(reason) => {
            Error::incomplete(format!("while it was starting, {reason}. Run `bnaudit doctor`"))
        }
        Lost::Interrupted => Error::incomplete("interrupted"),
    }
}

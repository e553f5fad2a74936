//! One device with one cuDNN: runs a case's modes in a worker, and outlives that worker's crashes.

use std::collections::HashMap;
use std::time::Instant;

use super::audited::{Audited, blank_result, summarise};
use super::{Prepared, Timers};
use crate::backends::{Failure, Mode, Request, Run};
use crate::case::Case;
use crate::config::Entry;
use crate::errata::Errata;
use crate::error::{Error, Result};
use crate::judge;
use crate::report::{Arithmetic, ModeResult, OutputResult, Verdict};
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
            Lost::NoMemory(reason) => Self::Failed(Failure::Skipped(reason)),
            Lost::Interrupted => Self::Interrupted,
        }
    }
}

/// One case in progress.
struct Hearing<'a> {
    case: &'a Case,
    prepared: &'a Prepared,
    request: Request,
    /// Bits that have been judged already.
    judged: HashMap<(u64, Arithmetic), Vec<OutputResult>>,
    observe: &'a mut dyn FnMut(&Mode, &Tensors),
}

impl Auditor {
    pub fn start(setup: Setup) -> Result<Self> {
        let errata = setup.errata.as_deref().map(Errata::load).transpose()?;
        let (worker, facts) = Worker::start(&setup).map_err(ended)?;
        Ok(Self { setup, errata, worker: Some(worker), facts, timers: Timers::default() })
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
            self.facts = facts;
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
        let mut hearing =
            Hearing { case: &entry.case, prepared, request, judged: HashMap::new(), observe };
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
            self.fail(&mut audited, blank(&Mode::new(format!("{prefix}*"))), failure);
            audited
                .gaps
                .push(format!("the modes {prefix}* could not be listed: {}", failure.reason()));
        }
        for mode in &listing.modes {
            match self.hear(&mut hearing, mode, blank(mode)) {
                Ok(result) => audited.results.push(result),
                Err(Stop::Failed(failure)) => {
                    self.fail(&mut audited, blank(mode), &failure);
                    audited.gaps.extend(
                        matches!(failure, Failure::Broken(_)).then(|| failure.reason().to_owned()),
                    );
                }
                Err(Stop::Interrupted) => return Err(Interrupted),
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

    fn fail(&mut self, audited: &mut Audited, blank: ModeResult, failure: &Failure) {
        if matches!(failure, Failure::Crashed(_)) {
            self.release();
        }
        audited.fail(blank, failure);
    }

    fn load(&mut self, hearing: &Hearing) -> Result<Listing, Stop> {
        let start = Instant::now();
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.restart()?,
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

    /// Runs a mode `repeats` times and keeps the worst.
    fn hear(
        &mut self,
        hearing: &mut Hearing,
        mode: &Mode,
        blank: ModeResult,
    ) -> Result<ModeResult, Stop> {
        let version = self.facts.cudnn.clone().and_then(Result::ok).unwrap_or_default();
        if self
            .errata
            .as_ref()
            .is_some_and(|errata| errata.blocks(hearing.case, &mode.name, &version))
        {
            return Err(Failure::Skipped("blocked by errata".into()).into());
        }
        if self.worker.is_none() {
            self.load(hearing)?;
        }
        let mut runs: Vec<(Run, ModeResult)> = Vec::new();
        for _ in 0..self.setup.settings.repeats {
            let (run, outputs) = self.run_once(hearing, mode)?;
            let verdict =
                if run.faults.is_empty() { judge::verdict(&outputs) } else { Verdict::Destroying };
            let reason = match verdict {
                Verdict::Skipped => {
                    Some("the reference is NaN everywhere, so nothing was judged".into())
                }
                _ => Some(run.faults.join("; ")).filter(|faults| !faults.is_empty()),
            };
            let outputs_digest = Some(format!("{:016x}", run.digest));
            runs.push((
                run,
                ModeResult { verdict, reason, outputs, outputs_digest, ..blank.clone() },
            ));
        }
        Ok(summarise(&runs).unwrap_or(blank))
    }

    fn run_once(
        &mut self,
        hearing: &mut Hearing,
        mode: &Mode,
    ) -> Result<(Run, Vec<OutputResult>), Stop> {
        let worker = self.worker.as_mut().ok_or(Failure::Broken("there is no worker".into()))?;
        let start = Instant::now();
        let ran = worker.run(&mode.name);
        self.timers.add("modes", start);
        let run = ran??;
        let key = (run.digest, mode.arithmetic);
        if let Some(outputs) = hearing.judged.get(&key) {
            return Ok((run, outputs.clone()));
        }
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

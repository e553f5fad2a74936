//! One back end's part of a case: its modes are listed, run and judged.

use std::time::Instant;

use super::audited::{debt, result_of, summarise};
use super::gpu_lock::{self, Access, GpuLock};
use super::judged::Judged;
use super::times::{self, LONG_US, Times};
use super::{Audited, Interrupted, Timers, Timing};
use crate::backends::{Session, Stop};
use crate::case::Case;
use crate::config::{Entry, Origin};
use crate::judge::{OutputResult, Verdict};
use crate::report::ModeResult;
use crate::worker::{Failure, Listing, Lost, Mode, Request, Run, Worker};

/// A mode may stop for each kernel that it lacks, on each GPU.
const MOST_PREPARATIONS: usize = 256;

/// A call with its judged outputs.
type Measured = (Run, Vec<OutputResult>);

pub struct CaseRuns<'a> {
    session: &'a mut Session,
    timers: &'a mut Timers,
    times: &'a mut Times,
    case: &'a Case,
    origin: Origin,
    timing: Timing,
    request: Request,
    lock: GpuLock,
    /// The modes that this worker has compiled for the case.
    compiled: Vec<String>,
    /// The worker was replaced, so the first runs have not loaded its kernels.
    is_cold: bool,
    /// Why no new worker started. Trying again for each mode could take a timeout each.
    failed_start: Option<Failure>,
}

/// A mode's runs, each with its result, and what ended them early.
#[derive(Default)]
struct Record {
    runs: Vec<(Run, ModeResult)>,
    /// The calls that were no runs, such as those that compiled or timed it.
    further: Vec<(Run, ModeResult)>,
    failure: Option<Failure>,
    time_us: Option<f64>,
}

impl<'a> CaseRuns<'a> {
    pub fn new(
        session: &'a mut Session,
        timers: &'a mut Timers,
        times: &'a mut Times,
        entry: &'a Entry,
        request: Request,
        timing: Timing,
    ) -> Self {
        let (case, origin) = (&entry.case, entry.origin);
        let (lock, compiled, is_cold, failed_start) = Default::default();
        times.begin(case);
        Self {
            session,
            timers,
            times,
            case,
            origin,
            timing,
            request,
            lock,
            compiled,
            is_cold,
            failed_start,
        }
    }

    /// Adds a result for each mode to `audited`. `blank` gives a result's fields before any run.
    pub fn finish(
        mut self,
        repeats: usize,
        is_wanted: &dyn Fn(&Mode) -> bool,
        judged: &mut Judged,
        blank: &dyn Fn(&Mode) -> ModeResult,
        audited: &mut Audited,
    ) -> Result<(), Interrupted> {
        let mut listing = self.list(judged)?;
        listing.modes.retain(is_wanted);
        for (prefix, failure) in &listing.failures {
            self.recover(failure);
            audited.fail(blank(&Mode::new(format!("{prefix}*"))), failure);
            let is_finding = self.origin == Origin::Drawn && failure.is_crash();
            let gap = format!("the modes {prefix}* could not be listed: {}", failure.reason());
            audited.gaps.extend((!is_finding).then_some(gap));
        }
        let records = self.run_all(&listing.modes, repeats, judged, blank)?;
        let mut tried: Vec<_> = listing.modes.into_iter().zip(records).collect();
        while let Some(pick) = self.next_pick(&mut tried, judged)? {
            let record = self.run_all(std::slice::from_ref(&pick), repeats, judged, blank)?;
            tried.extend([pick].into_iter().zip(record));
        }
        for (mut mode, record) in tried {
            let is_refused = |failure: &Failure| failure.kind().verdict() == Verdict::Unsupported;
            mode.default_pick &=
                !(mode.has_fallback && record.failure.as_ref().is_some_and(is_refused));
            if let Some(failure @ (Failure::Broken(_) | Failure::NoWorker(_))) = &record.failure {
                audited.gaps.push(failure.reason());
            }
            let calls = [record.further, record.runs].concat();
            audited.gaps.extend(calls.iter().find_map(|call| debt(&mode, &call.0, self.case)));
            // What a call has shown stands, even if a later one is refused.
            let is_flagged = calls.iter().any(|run| run.1.verdict.is_flagged());
            match record.failure.filter(|f| f.is_crash() || !is_flagged) {
                Some(failure) => audited.fail(blank(&mode), &failure),
                None => audited.results.extend(
                    summarise(&calls, record.time_us)
                        .map(|result| ModeResult { default_pick: mode.default_pick, ..result }),
                ),
            }
        }
        Ok(())
    }

    /// Moves the mark of the default pick on, as a framework does when its plan fails to execute.
    /// Returns the new pick if that has not run yet.
    fn next_pick(
        &mut self,
        tried: &mut [(Mode, Record)],
        judged: &Judged,
    ) -> Result<Option<Mode>, Interrupted> {
        loop {
            let is_passed_over = |(mode, record): &(Mode, Record)| {
                mode.default_pick
                    && record.runs.is_empty()
                    && matches!(record.failure, Some(Failure::PassedOver(_)))
            };
            let Some(failed) = tried.iter().position(is_passed_over) else { return Ok(None) };
            self.request.passed_over.push(tried[failed].0.name.clone());
            let modes = self.list(judged)?.modes;
            let is_next = |mode: &Mode| {
                mode.default_pick
                    && self.request.filter.allows(&mode.name)
                    && !self.request.passed_over.contains(&mode.name)
            };
            let Some(next) = modes.into_iter().find(is_next) else { return Ok(None) };
            tried[failed].0.default_pick = false;
            match tried.iter_mut().find(|entry| entry.0.name == next.name) {
                Some(entry) => entry.0.default_pick = true,
                None => return Ok(Some(next)),
            }
        }
    }

    /// Gives an order to the worker. One that is lost is ended at once, since a kernel that hangs
    /// would disturb every timing once the lock is released.
    fn order<T>(&mut self, order: impl FnOnce(&mut Worker) -> Result<T, Lost>) -> Result<T, Stop> {
        let worker = self.session.worker.as_mut();
        let answer = order(worker.ok_or(Failure::Broken("there is no worker".into()))?);
        Ok(answer.inspect_err(|_| self.session.worker = None)?)
    }

    fn recover(&mut self, failure: &Failure) {
        if failure.ends_worker() {
            self.session.worker = None;
        }
    }

    fn restart(&mut self) -> Result<(), Stop> {
        if let Some(failure) = &self.failed_start {
            return Err(failure.clone().into());
        }
        gpu_lock::restart(self.session).inspect_err(|stop| {
            if let Stop::Failed(failure) = stop {
                self.failed_start = Some(failure.clone());
            }
        })
    }

    /// Hands the case to the worker, which is started if there is none.
    fn load(&mut self, judged: &Judged) -> Result<Listing, Stop> {
        self.lock.release();
        self.compiled.clear();
        self.times.forget_launches();
        let (start, case, request) = (Instant::now(), self.case, self.request.clone());
        if self.session.worker.is_none() {
            self.restart()?;
        }
        let listing = self.order(|worker| worker.load(case, &judged.prepared.inputs, &request));
        self.timers.add("load", start);
        listing
    }

    /// A worker that dies while it prepares all modes at once gets to try them one by one.
    fn list(&mut self, judged: &Judged) -> Result<Listing, Interrupted> {
        let mut listed = self.load(judged);
        if matches!(listed, Err(Stop::Failed(Failure::Crashed(_) | Failure::Hung(_)))) {
            self.request.careful = true;
            listed = self.load(judged);
        }
        match listed {
            Ok(listing) => Ok(listing),
            Err(Stop::Failed(failure)) => {
                Ok(Listing { modes: Vec::new(), failures: vec![(String::new(), failure)] })
            }
            Err(Stop::Interrupted) => Err(Interrupted),
        }
    }

    /// Runs each mode `repeats` times, or once if it is sound on a drawn case.
    fn run_all(
        &mut self,
        modes: &[Mode],
        repeats: usize,
        judged: &mut Judged,
        blank: &dyn Fn(&Mode) -> ModeResult,
    ) -> Result<Vec<Record>, Interrupted> {
        let start = |mode: &Mode| Record {
            failure: mode.refusal.clone().map(Failure::Unsupported),
            ..Record::default()
        };
        let mut records: Vec<Record> = modes.iter().map(start).collect();
        if matches!(self.origin, Origin::Listed | Origin::Added) {
            let needs_fix = |(_, result): &(Run, ModeResult)| {
                let is_run = result.default_pick || result.used || result.is_own_code();
                is_run && result.is_finding() && !result.is_minor_by_itself()
            };
            self.warm_up(modes, &mut records, repeats, judged, blank)?;
            let mut runs = records.iter().flat_map(|record| &record.runs);
            if self.timing == Timing::All || runs.any(needs_fix) {
                self.time_all(modes, &mut records, repeats, judged, blank)?;
            }
        }
        for (mode, record) in modes.iter().zip(&mut records) {
            let is_settled = |record: &Record, origin| {
                origin == Origin::Drawn
                    && matches!(&record.runs[..], [only] if !only.1.verdict.is_flagged())
            };
            while record.runs.len() < repeats
                && record.failure.is_none()
                && !is_settled(record, self.origin)
            {
                self.add_run(mode, Access::Shared, record, judged, blank)?;
            }
        }
        self.lock.release();
        Ok(records)
    }

    /// The first runs also load the kernels, so they share the GPU and are not timed, unless they
    /// are the only ones.
    fn warm_up(
        &mut self,
        modes: &[Mode],
        records: &mut [Record],
        repeats: usize,
        judged: &mut Judged,
        blank: &dyn Fn(&Mode) -> ModeResult,
    ) -> Result<(), Interrupted> {
        for (mode, record) in modes.iter().zip(records) {
            let untimed = if mode.traits.timed_apart { repeats } else { usize::from(repeats > 1) };
            while record.runs.len() < untimed && record.failure.is_none() {
                self.add_run(mode, Access::Shared, record, judged, blank)?;
            }
        }
        Ok(())
    }

    /// Those whose time is not known yet.
    fn time_all(
        &mut self,
        modes: &[Mode],
        records: &mut [Record],
        repeats: usize,
        judged: &mut Judged,
        blank: &dyn Fn(&Mode) -> ModeResult,
    ) -> Result<(), Interrupted> {
        for (mode, record) in modes.iter().zip(records).filter(|it| it.1.failure.is_none()) {
            record.time_us = self.times.known(mode, record.runs.last().map(|run| &run.0));
            let mut taken = Vec::new();
            if record.time_us.is_none() && mode.traits.timed_apart {
                let timed = self.time(mode, judged);
                taken.extend(self.unless_failed(timed, record)?);
                self.add_further_calls(mode, record, judged, blank)?;
            }
            while record.time_us.is_none()
                && record.runs.len() < repeats
                && record.failure.is_none()
                && taken.last().is_none_or(|&time_us| time_us < LONG_US)
            {
                taken.extend(self.add_run(mode, Access::Exclusive, record, judged, blank)?);
            }
            record.time_us = record.time_us.or(times::typical(taken));
            // The time of an only run may include loading the kernels.
            let is_warm = repeats > 1 || mode.traits.timed_apart;
            if let Some((time_us, run)) = record.time_us.zip(record.runs.last()).filter(|_| is_warm)
            {
                self.times.note(mode, &run.0, time_us);
            }
        }
        Ok(())
    }

    /// Gives the run's microseconds, unless it failed.
    fn add_run(
        &mut self,
        mode: &Mode,
        access: Access,
        record: &mut Record,
        judged: &mut Judged,
        blank: &dyn Fn(&Mode) -> ModeResult,
    ) -> Result<Option<f64>, Interrupted> {
        if access == Access::Exclusive && (self.is_cold || self.session.worker.is_none()) {
            let warming = self.run_once(mode, Access::Shared, judged);
            let Some((run, found)) = self.unless_failed(warming, record)? else { return Ok(None) };
            record.further.push(result_of(run, found, blank(mode)));
        }
        let ran = self.run_once(mode, access, judged);
        let Some((run, found)) = self.unless_failed(ran, record)? else { return Ok(None) };
        let time_us = run.time_us;
        record.runs.push(result_of(run, found, blank(mode)));
        self.add_further_calls(mode, record, judged, blank)?;
        Ok(Some(time_us))
    }

    fn add_further_calls(
        &mut self,
        mode: &Mode,
        record: &mut Record,
        judged: &mut Judged,
        blank: &dyn Fn(&Mode) -> ModeResult,
    ) -> Result<(), Interrupted> {
        while mode.makes_further_calls && record.failure.is_none() {
            let taken = self.take(mode, judged);
            let Some((run, found)) = self.unless_failed(taken, record)?.flatten() else { break };
            record.further.push(result_of(run, found, blank(mode)));
        }
        Ok(())
    }

    fn take(&mut self, mode: &Mode, judged: &mut Judged) -> Result<Option<Measured>, Stop> {
        let taken = self.order(|worker| worker.take(mode))??;
        taken.map(|run| self.judge(run, mode, judged)).transpose()
    }

    /// A failure goes into the mode's record.
    fn unless_failed<T>(
        &mut self,
        outcome: Result<T, Stop>,
        record: &mut Record,
    ) -> Result<Option<T>, Interrupted> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(Stop::Failed(failure)) => {
                self.recover(&failure);
                record.failure = Some(failure);
                Ok(None)
            }
            Err(Stop::Interrupted) => Err(Interrupted),
        }
    }

    /// Gets a worker that has the mode compiled, and then the GPU.
    fn make_ready(&mut self, mode: &Mode, access: Access, judged: &Judged) -> Result<(), Stop> {
        if self.session.worker.is_none() {
            self.is_cold = true;
            self.load(judged)?;
        }
        if mode.compiles && !self.compiled.contains(&mode.name) {
            self.lock.release();
            let start = Instant::now();
            self.order(|worker| worker.prepare(mode))??;
            self.compiled.push(mode.name.clone());
            self.timers.add("compile", start);
        }
        let start = Instant::now();
        self.lock.acquire(access);
        self.timers.add("waiting_for_gpu", start);
        Ok(())
    }

    fn time(&mut self, mode: &Mode, judged: &Judged) -> Result<f64, Stop> {
        self.make_ready(mode, Access::Exclusive, judged)?;
        let start = Instant::now();
        let time_us = self.order(|worker| worker.time(mode))??;
        self.timers.add("timed_runs", start);
        Ok(time_us)
    }

    fn run_prepared(&mut self, mode: &Mode, access: Access, judged: &Judged) -> Result<Run, Stop> {
        for _ in 0..MOST_PREPARATIONS {
            self.make_ready(mode, access, judged)?;
            let (start, is_timed) = (Instant::now(), access == Access::Exclusive);
            let ran = self.order(|worker| worker.run(mode, is_timed))?;
            self.timers.add(if is_timed { "timed_runs" } else { "first_runs" }, start);
            match ran {
                Err(Failure::Unprepared(_)) => self.compiled.retain(|name| *name != mode.name),
                other => return Ok(other?),
            }
        }
        Err(Failure::Broken(format!("{} is never prepared", mode.name)).into())
    }

    fn run_once(
        &mut self,
        mode: &Mode,
        access: Access,
        judged: &mut Judged,
    ) -> Result<Measured, Stop> {
        let run = self.run_prepared(mode, access, judged)?;
        self.judge(run, mode, judged)
    }

    fn judge(&mut self, mut run: Run, mode: &Mode, judged: &mut Judged) -> Result<Measured, Stop> {
        if let Some(results) = judged.known(&run, mode) {
            return Ok((run, results));
        }

        let start = Instant::now();
        self.order(Worker::fetch)??;
        self.lock.release();
        self.timers.add("fetch", start);
        let (start, case, had_reference) =
            (Instant::now(), self.case, judged.prepared.has_reference());
        let results =
            self.order(|worker| Ok(judged.judge(&mut run, mode, case, worker.fetched())))??;
        let is_first = judged.prepared.has_reference() != had_reference;
        self.timers.add(if is_first { "reference" } else { "judge" }, start);
        Ok((run, results))
    }
}

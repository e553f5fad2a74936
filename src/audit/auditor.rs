//! One target with a session for each of its back ends. It audits a case at a time.

use super::audited::blank_result;
use super::judged::{Judged, Judgements};
use super::runs::CaseRuns;
use super::times::Times;
use super::{Audited, Prepared, Timers, Timing, gpu_lock, scope};
use crate::backends::{Demand, Session, Stop, Target};
use crate::case::Case;
use crate::config::{Entry, Suite};
use crate::error::Result;
use crate::judge::Verdict;
use crate::report::{ModeResult, Scope};
use crate::tensor::Tensors;
use crate::threads::on_each;
use crate::worker::{Device, FailureKind, Mode, ModeFilter, Request, SharedTensors, Worker};

/// A signal ended the case before it was finished.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted;

impl From<Interrupted> for Stop {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}

/// The modes of a case that the entry and `modes` both select.
pub(super) fn request(entry: &Entry, modes: &[String]) -> Request {
    let filter = entry.filter().and(modes);
    let extra = filter.named().chain(&entry.used).cloned().collect();
    Request {
        extra,
        filter,
        used: entry.used.clone(),
        autotuned: entry.autotuned,
        drawn: entry.is_drawn(),
        ..Request::default()
    }
}

pub struct Auditor {
    pub device: Device,
    pub sessions: Vec<Session>,
    pub(super) repeats: usize,
    pub timers: Timers,
    times: Times,
}

impl Auditor {
    /// Starts the back ends that the suite and `modes` can reach, and checks the user's code on the
    /// entries. The second value lists what is missing and so makes the audit incomplete.
    pub fn start(
        target: &Target,
        suite: &Suite,
        entries: &[Entry],
        modes: &[String],
    ) -> Result<(Self, Vec<String>)> {
        let mut filters: Vec<_> = suite.entries.iter().map(|e| e.filter().and(modes)).collect();
        filters.dedup();
        let demand = Demand {
            settings: &suite.settings,
            kernels: &suite.kernels,
            functions: &suite.functions,
            filters,
            logged_cudnn: &suite.notes.recording.cudnn,
            switches: suite.notes.job.as_ref().map(|job| job.switches.clone()).unwrap_or_default(),
        };
        let mut gaps = Vec::new();
        let mut sessions = target.start(&demand, &mut gaps)?;
        for session in &mut sessions {
            entries.iter().try_for_each(|entry| session.check(&entry.case))?;
        }
        let (device, repeats) = (target.device, suite.settings.repeats);
        let (timers, times) = Default::default();
        Ok((Self { device, sessions, repeats, timers, times }, gaps))
    }

    /// Another auditor of the same target, with no workers until `wake`.
    pub(super) fn idle_copy(&self) -> Self {
        let sessions = self.sessions.iter().map(Session::idle_copy).collect();
        Self { sessions, timers: Timers::default(), times: Times::default(), ..*self }
    }

    /// Starts the workers that these cases need and lack.
    pub(super) fn wake(
        &mut self,
        entries: &[Entry],
        modes: &[String],
        scope: Scope,
    ) -> Result<(), Stop> {
        let is_wanted = |session: &&mut Session| {
            let offers =
                |e: &Entry| session.backend.may_offer(&e.case, &scope::filter(e, scope).and(modes));
            session.worker.is_none() && entries.iter().any(offers)
        };
        let mut wanted: Vec<_> = self.sessions.iter_mut().filter(is_wanted).collect();
        on_each(&mut wanted, &|session| gpu_lock::restart(session)).into_iter().collect()
    }

    /// Takes over the libraries and times that a copy has noted.
    pub(super) fn absorb(&mut self, copy: Self) {
        for (own, other) in self.sessions.iter_mut().zip(copy.sessions) {
            own.description.files.extend(other.description.files);
        }
        self.timers.merge(copy.timers);
    }

    pub(super) fn compiles(&self, filter: &ModeFilter) -> bool {
        self.sessions.iter().any(|session| session.backend.compiles(filter))
    }

    /// The most host memory that its workers take for a case.
    pub fn worker_bytes(&self, case: &Case, filter: &ModeFilter) -> u64 {
        let backends = self.sessions.iter().map(|session| &session.backend);
        let used = backends.filter(|backend| backend.may_offer(case, filter));
        used.map(|backend| SharedTensors::bytes_for(case) as u64 + backend.working_bytes(case))
            .sum()
    }

    /// The host memory that its workers keep from earlier cases.
    pub(super) fn held_bytes(&self) -> u64 {
        self.sessions.iter().flat_map(|session| &session.worker).map(Worker::held_bytes).sum()
    }

    /// Frees that memory. The next case starts new workers.
    pub(super) fn release(&mut self) {
        gpu_lock::untimed(|| self.sessions.iter_mut().for_each(|session| session.worker = None));
    }

    /// Runs and judges the modes of a case that the entry and `modes` both select.
    /// `observe` sees each distinct set of outputs.
    pub fn audit(
        &mut self,
        entry: &Entry,
        modes: &[String],
        prepared: &Prepared,
        observe: &mut dyn FnMut(&Tensors),
    ) -> Result<Audited, Interrupted> {
        let judged = &mut Judged { prepared, judgements: &Judgements::default(), observe };
        self.audit_some(entry, request(entry, modes), &|_| true, Timing::All, judged)
    }

    /// The same for the modes that the request lists and `is_wanted` takes. That sees a result's
    /// fields before any run.
    pub(super) fn audit_some(
        &mut self,
        entry: &Entry,
        request: Request,
        is_wanted: &dyn Fn(&ModeResult) -> bool,
        timing: Timing,
        judged: &mut Judged,
    ) -> Result<Audited, Interrupted> {
        let prepared = judged.prepared;
        let blank = |mode: &Mode| ModeResult {
            inputs_digest: prepared.digest.clone(),
            named: request.filter.named().any(|name| *name == mode.name),
            ..blank_result(entry, mode)
        };
        let is_wanted = |mode: &Mode| request.filter.allows(&mode.name) && is_wanted(&blank(mode));
        let mut audited = Audited::default();
        for session in &mut self.sessions {
            if session.backend.may_offer(&entry.case, &request.filter) {
                let (timers, times) = (&mut self.timers, &mut self.times);
                let runs = CaseRuns::new(session, timers, times, entry, request.clone(), timing);
                runs.finish(self.repeats, &is_wanted, judged, &blank, &mut audited)?;
                audited.gaps.extend(session.update_description());
            }
        }
        // What the config asks for by name must not go missing in silence.
        let own_filter = entry.filter();
        let wanted = own_filter.named().chain(&entry.used);
        for name in wanted.filter(|&name| is_wanted(&Mode::new(name))) {
            if !audited.results.iter().any(|result| result.mode == *name) {
                let reason = "this device and library have no such mode for this case";
                audited
                    .results
                    .push(blank(&Mode::new(name)).unjudged(FailureKind::NoSuchMode, reason));
            }
        }
        audited
            .results
            .retain(|result| !entry.is_drawn() || result.verdict != Verdict::Unsupported);
        audited.excuse_refused_candidates();
        audited.mark_identical_bits();
        Ok(audited)
    }

    /// A program that runs a mode without bnaudit, if its back end writes such.
    pub fn script(&mut self, case: &Case, mode: &str) -> Option<String> {
        let mut workers = self.sessions.iter_mut().flat_map(|session| &mut session.worker);
        workers.find_map(|worker| worker.script(case, mode).ok()?)
    }
}

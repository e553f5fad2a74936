//! An audit: controls, then every case through its reference and modes, into a report per target.

mod audited;
mod auditor;
mod baseline;
mod bundles;
mod coverage;
mod crashes;
mod environment;
mod gpu_lock;
mod jobs;
mod journal;
mod judged;
pub mod libraries;
mod memory;
mod prepared;
mod progress;
mod reruns;
mod runs;
mod schedule;
mod scope;
mod shard;
mod stand_ins;
mod times;
mod warnings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use audited::Audited;
pub use auditor::{Auditor, Interrupted};
pub use baseline::Baseline;
pub use bundles::{check_bundles, judge_pass};
pub use environment::{bare_environment, environment, libraries_of};
pub use journal::Journal;
pub use memory::{memory_limit, reference_bytes};
pub use prepared::{Prepared, bundle_inputs};
use progress::Progress;
pub use progress::progress_bar;
pub use shard::{parse_shard, select_shard};

use crate::backends::native::cache;
use crate::backends::{Stop, Target};
use crate::config::{Entry, Origin, Suite};
use crate::error::{Error, Exit, Result};
use crate::ops::host::controls;
use crate::report::{Environment, Report, SCHEMA, Scope, Search, Shard};
use crate::threads::on_each;
use crate::{signals, text};

#[derive(Clone)]
pub struct Audit {
    pub suite: Suite,
    /// The `--case` ids that the suite was narrowed to.
    pub cases: Vec<String>,
    /// The `--ops` that it was narrowed to.
    pub ops: Vec<String>,
    /// The drawn cases, which are among the suite's.
    pub search: Option<Search>,
    /// The `--modes` patterns.
    pub modes: Vec<String>,
    pub scope: Scope,
    pub shard: Option<Shard>,
    /// They share each case's inputs and reference.
    pub targets: Vec<Target>,
    /// Bytes of host memory.
    pub memory: u64,
    /// The most cases in progress at once.
    pub jobs: Option<usize>,
    pub journal: Option<PathBuf>,
    pub resume: bool,
    pub timing: Timing,
    pub baseline: Arc<Baseline>,
}

/// Which of the listed cases are timed. A timed run keeps every other worker off the GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    All,
    /// Those on which a mode that the reader runs needs a fix, whose cost is then stated.
    Fixes,
}

pub struct Finished {
    /// One per target.
    pub reports: Vec<Report>,
    /// To be removed once the reports are written. Absent if `--resume` still needs it.
    pub journal: Option<Journal>,
}

/// Seconds by phase, added up over the threads.
#[derive(Clone, Debug, Default)]
pub struct Timers(BTreeMap<String, f64>);

impl Timers {
    fn add(&mut self, phase: &str, since: Instant) {
        self.count(phase, since.elapsed());
    }

    fn count(&mut self, phase: &str, taken: Duration) {
        *self.0.entry(phase.to_owned()).or_default() += taken.as_secs_f64();
    }

    /// Counts what is left of the time since `start` as `other`. The sum was `before` then.
    fn complete(&mut self, start: Instant, before: f64) {
        let left = start.elapsed().as_secs_f64() - (self.sum() - before);
        *self.0.entry("other".to_owned()).or_default() += left.max(0.0);
    }

    fn sum(&self) -> f64 {
        self.0.values().sum()
    }

    fn merge(&mut self, other: Self) {
        for (phase, seconds) in other.0 {
            *self.0.entry(phase).or_default() += seconds;
        }
    }
}

impl Audit {
    /// The cases that this run audits.
    pub fn entries(&self) -> Vec<Entry> {
        let all = &self.suite.entries;
        let own = self.shard.map_or_else(|| all.clone(), |shard| select_shard(all, shard));
        self.suite.with_added_cases(own, &self.modes)
    }

    /// Fails on bad input alone. Whatever else goes wrong is in the reports, which are then incomplete.
    pub fn run(&self) -> Result<Finished> {
        signals::catch_interruptions();
        cache::trim_in_background();
        let (start, entries) = (Instant::now(), self.entries());
        let selection = Environment {
            source: self.suite.source.clone(),
            modes: self.modes.clone(),
            scope: self.scope,
            cases: self.cases.clone(),
            ops: self.ops.clone(),
            config: self.suite.resolved.clone(),
            logged_cudnn: self.suite.notes.recording.cudnn.clone(),
            job: self.suite.notes.job.clone(),
            files: self.suite.files.hashes()?,
            ..bare_environment()
        };
        let (mut auditors, mut reports) = (Vec::new(), Vec::new());
        let start_target =
            |target: &mut Target| Auditor::start(target, &self.suite, &entries, &self.modes);
        let started = on_each(&mut self.targets.clone(), &start_target);
        for (target, started) in self.targets.iter().zip(started) {
            let sessions = started.as_ref().map_or(&[][..], |started| &started.0.sessions);
            let environment = environment(target, sessions, selection.clone());
            let incomplete = match started {
                Ok((auditor, mut gaps)) => {
                    if self.cases.is_empty() {
                        gaps.extend(self.suite.notes.recording.gaps());
                    }
                    if self.cases.is_empty() && self.modes.is_empty() && self.ops.is_empty() {
                        gaps.extend(self.suite.idle_functions());
                        if !target.device.is_host() {
                            gaps.extend(self.suite.idle_kernels());
                        }
                    }
                    auditors.push(auditor);
                    gaps
                }
                Err(Error { exit: Exit::Incomplete, message }) => vec![message],
                Err(error) => return Err(error),
            };
            let (seconds, results, warnings) = Default::default();
            reports.push(Report {
                schema: SCHEMA,
                complete: false,
                incomplete,
                warnings,
                shard: self.shard,
                environment,
                search: self.search.clone(),
                seconds,
                results,
            });
        }
        let mut journal = None;
        if auditors.len() == reports.len() {
            journal = self.open_journal(&reports)?;
            let is_done = self.audit(&entries, &mut auditors, &mut reports, journal.as_mut());
            journal = journal.filter(|journal| is_done || journal.is_empty());
        } else {
            let idle = reports.iter_mut().filter(|report| report.incomplete.is_empty());
            idle.for_each(|report| {
                report.incomplete.push("the other library could not be started".into())
            });
        }
        for report in &mut reports {
            report.incomplete = text::shareable_lines(&report.incomplete);
            report.complete = report.incomplete.is_empty();
            report.seconds.insert("total".to_owned(), start.elapsed().as_secs_f64());
            report
                .seconds
                .values_mut()
                .for_each(|seconds| *seconds = (*seconds * 1e3).round() / 1e3);
        }
        Ok(Finished { reports, journal })
    }

    fn open_journal(&self, reports: &[Report]) -> Result<Option<Journal>> {
        let Some(path) = &self.journal else { return Ok(None) };
        let heading = serde_json::to_string(reports).map_err(Error::incomplete)?;
        Journal::open(path, &heading, self.resume).map(Some)
    }

    /// Returns false if `--resume` would have cases to try.
    fn audit(
        &self,
        entries: &[Entry],
        auditors: &mut [Auditor],
        reports: &mut [Report],
        mut journal: Option<&mut Journal>,
    ) -> bool {
        let mut done: BTreeMap<String, Vec<Audited>> = BTreeMap::new();
        let (mut left, mut all_whole) = (Vec::new(), true);
        for entry in entries {
            let id = entry.case.to_string();
            match journal
                .as_mut()
                .and_then(|journal| journal.take(&id))
                .filter(|a| a.len() == reports.len())
            {
                Some(audited) => _ = done.insert(id, audited),
                None => left.push(entry.clone()),
            }
        }
        let mut progress = Progress::new(left.iter().map(shard::cost).sum(), entries.len());
        let (files, modes, memory, jobs) = (&self.suite.files, &self.modes, self.memory, self.jobs);
        let (scope, timing, baseline) = (self.scope, self.timing, &*self.baseline);
        let schedule = schedule::Schedule { files, modes, scope, memory, jobs, timing, baseline };
        let ending = run_controls(auditors, reports).map_err(Stop::from).and_then(|()| {
            schedule.run(auditors, &left, |entry, audited| {
                let id = entry.case.to_string();
                // A case with a gap is tried again by `--resume`.
                let is_seen = |side: &Audited| {
                    coverage::looked(side)
                        || entry.origin == Origin::Added
                        || entry.is_drawn() && side.results.is_empty()
                };
                let is_whole = audited.iter().all(|side| side.gaps.is_empty() && is_seen(side));
                all_whole &= is_whole || audited.iter().all(|side| side.results.is_empty());
                if let Some(journal) = journal.as_mut().filter(|_| is_whole) {
                    journal.record(&id, &audited);
                }
                done.insert(id, audited);
                progress.advance(shard::cost(entry), done.len());
            })
        });
        progress.finish();

        let finished: Vec<_> =
            entries.iter().filter_map(|e| Some((e, done.get(&e.case.to_string())?))).collect();
        for (side, (report, auditor)) in reports.iter_mut().zip(auditors).enumerate() {
            let cases: Vec<_> =
                finished.iter().map(|(entry, audited)| (*entry, &audited[side])).collect();
            if let Err(stop) = &ending {
                let hint =
                    if self.journal.is_some() { ". Add --resume to finish the rest" } else { "" };
                let after = format!("after {} of {} cases", cases.len(), entries.len());
                report.incomplete.push(match stop {
                    Stop::Interrupted => format!("interrupted {after}{hint}"),
                    Stop::Failed(failure) => {
                        format!("{after}, {}. Run `bnaudit doctor`{hint}", failure.reason())
                    }
                });
            } else {
                let has_own_calls =
                    self.suite.notes.job.as_ref().is_some_and(|it| it.as_run.is_some());
                let may_be_empty = self.shard.is_some() || has_own_calls;
                report.incomplete.extend(coverage::gaps(&cases, &self.modes, may_be_empty));
                report.warnings.extend(scope::left_out(self.scope, &cases));
            }
            report.warnings.extend(coverage::unconfirmed_crashes(&cases));
            report.results.extend(cases.iter().flat_map(|case| case.1.results.clone()));
            report.mark_minor();
            stand_ins::mark_other_kernels(report);
            if report.incomplete.is_empty() {
                report.incomplete = report.unmet_requests();
            }
            report.environment.libraries = libraries_of(&auditor.sessions);
            report.seconds = auditor.timers.0.clone();
        }
        ending.is_ok() && all_whole
    }
}

fn run_controls(auditors: &mut [Auditor], reports: &mut [Report]) -> Result<(), Interrupted> {
    for control in controls() {
        let prepared = control
            .case
            .parse()
            .and_then(|case| Ok((Prepared::new(&case, &Default::default())?, case)));
        for (auditor, report) in auditors.iter_mut().zip(&mut *reports) {
            let mut audited = Audited::default();
            if let Ok((prepared, case)) = &prepared {
                let entry = Entry::new(case.clone());
                audited =
                    auditor.audit(&entry, &[control.name.to_owned()], prepared, &mut |_| {})?;
            }
            report.incomplete.extend(coverage::missed_control(control.name, &audited));
            report.results.append(&mut audited.results);
        }
    }
    Ok(())
}

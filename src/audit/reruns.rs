//! More runs of some modes, for a gate that has to tell a regression from noise.

use std::collections::{BTreeMap, HashMap};

use super::{Audit, Timing};
use crate::config::{Entry, Origin, Suite};
use crate::error::Result;
use crate::report::{ModeResult, Report, Scope};

/// So many runs of one library lie wholly above as many others less than once in 10^16 times.
const RERUNS: usize = 30;
/// More slow cases than these are no chance, and would take long to time one by one.
const MOST_RETIMED: usize = 50;

/// The modes to run again, by case.
type Modes = BTreeMap<String, Vec<String>>;

impl Audit {
    /// Runs these modes again on every target, and adds the runs to the results in the targets'
    /// reports.
    pub fn rerun(&self, modes: &Modes, reports: &mut [Report]) -> Result<()> {
        let mut again = self.narrowed(modes, Origin::Rerun);
        again.suite.settings.repeats = RERUNS;
        for (report, again) in reports.iter_mut().zip(again.run()?.reports) {
            merge(report, &again, |result, more| {
                if !result.control && more.verdict.is_judged() {
                    result.add_runs(more);
                    result.reruns = RERUNS;
                }
            });
            report.mark_minor();
        }
        Ok(())
    }

    /// Times these modes again on the last target, with no other worker on the GPU. A disturbance
    /// can only add time, so the lesser time stands.
    pub fn retime(&self, modes: &Modes, report: &mut Report) -> Result<()> {
        if modes.len() > MOST_RETIMED {
            return Ok(());
        }
        let targets = Vec::from_iter(self.targets.last().cloned());
        let (jobs, timing) = (Some(1), Timing::All);
        let alone = Self { targets, jobs, timing, ..self.narrowed(modes, Origin::Listed) };
        for again in alone.run()?.reports {
            merge(report, &again, |result, more| {
                result.time_us = result.time_us.map(|own| own.min(more.time_us.unwrap_or(own)));
            });
        }
        Ok(())
    }

    fn narrowed(&self, modes: &Modes, origin: Origin) -> Self {
        let wanted = |entry: Entry| {
            let modes = modes.get(&entry.case.to_string())?.clone();
            Some(Entry { modes, origin, ..Entry::new(entry.case) })
        };
        let entries = self.entries().into_iter().filter_map(wanted).collect();
        let suite = Suite { entries, ..self.suite.clone() };
        let (scope, shard, journal, resume) = (Scope::All, None, None, false);
        Self { suite, scope, shard, journal, resume, ..self.clone() }
    }
}

fn merge(report: &mut Report, again: &Report, add: impl Fn(&mut ModeResult, &ModeResult)) {
    let by_name: HashMap<_, _> =
        again.results.iter().map(|result| ((&result.case, &result.mode), result)).collect();
    for result in report.results.iter_mut().filter(|result| result.verdict.is_judged()) {
        if let Some(more) = by_name.get(&(&result.case, &result.mode)) {
            add(result, more);
        }
    }
}

//! Takes the cases through reference and modes, computing the next reference while the GPU works.

use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use super::audited::blank_result;
use super::prepared::Footprint;
use super::{Audited, Auditor, Interrupted, Prepared, Timers, shard};
use crate::backends::{Failure, Mode};
use crate::config::{Entry, Files};
use crate::{signals, text};

pub struct Schedule<'a> {
    pub auditors: &'a mut [Auditor],
    pub files: &'a Files,
    pub modes: &'a [String],
    pub on_host: bool,
    /// Bytes of host memory.
    pub memory: u64,
    pub timers: Timers,
}

impl Schedule<'_> {
    /// Calls `finished` with each case and what every auditor made of it.
    pub fn run(
        &mut self,
        entries: &[Entry],
        mut finished: impl FnMut(&Entry, Vec<Audited>),
    ) -> Result<(), Interrupted> {
        let (groups, files) = (shard::by_reference(entries), self.files);
        // A pool of its own, or the judge's short tasks would queue behind the reference's long ones.
        let pool = rayon::ThreadPoolBuilder::new().build().ok();
        let prepare = |group: &[Entry]| {
            let (start, make) = (Instant::now(), || Prepared::new(&group[0].case, files));
            (pool.as_ref().map_or_else(make, |pool| pool.install(make)), start.elapsed())
        };
        thread::scope(|scope| {
            let mut ahead: Option<ScopedJoinHandle<_>> = None;
            for (index, &group) in groups.iter().enumerate() {
                let (need, start) = (self.make_room(group), Instant::now());
                let (prepared, took) = match ahead.take() {
                    Some(thread) => thread
                        .join()
                        .unwrap_or((Err("the reference failed".into()), start.elapsed())),
                    None if need <= self.memory => prepare(group),
                    None => {
                        let limit = text::bytes(self.memory);
                        (
                            Err(format!(
                                "needs {need} bytes of host memory, over the --memory limit of {limit}"
                            )),
                            start.elapsed(),
                        )
                    }
                };
                self.timers.add("waiting_for_reference", start);
                self.timers.add_duration("reference", took);
                if let Some(&next) =
                    groups.get(index + 1).filter(|next| need + self.need(next) <= self.memory)
                {
                    ahead = thread::Builder::new().spawn_scoped(scope, move || prepare(next)).ok();
                }
                for entry in group {
                    if signals::interrupted() {
                        return Err(Interrupted);
                    }
                    let audit = |auditor: &mut Auditor| match &prepared {
                        Ok(prepared) => auditor.audit(entry, self.modes, prepared, &mut |_, _| {}),
                        Err(reason) => Ok(skipped(entry, reason)),
                    };
                    finished(entry, self.auditors.iter_mut().map(audit).collect::<Result<_, _>>()?);
                }
            }
            Ok(())
        })
    }

    /// A group's host memory, with what the workers keep from larger cases.
    fn need(&self, group: &[Entry]) -> u64 {
        let Footprint { prepared, per_worker } = Footprint::of(&group[0].case, self.on_host);
        prepared
            + self
                .auditors
                .iter()
                .map(|auditor| per_worker.max(auditor.held_bytes() as u64))
                .sum::<u64>()
    }

    fn make_room(&mut self, group: &[Entry]) -> u64 {
        if self.need(group) > self.memory {
            let own = Footprint::of(&group[0].case, self.on_host).per_worker;
            self.auditors
                .iter_mut()
                .filter(|a| a.held_bytes() as u64 > own)
                .for_each(Auditor::release);
        }
        self.need(group)
    }
}

fn skipped(entry: &Entry, reason: &str) -> Audited {
    let mut audited = Audited::default();
    audited.fail(blank_result(entry, &Mode::new("*")), &Failure::Skipped(reason.to_owned()));
    audited
}

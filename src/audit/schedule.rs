//! Takes the cases through reference and modes, in several threads at once.
//!
//! cuDNN compiles the kernels of some engines as it builds their plans, and that takes far longer
//! than running them. So each thread has workers of its own, and an equal share of the memory. A
//! case that does not fit beside the others, or in which a mode crashes or is likely to, runs alone
//! at the end. If no worker starts even then, the audit ends: its GPU may be lost.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::audited::blank_result;
use super::crashes::{Crashes, invites_a_fault};
use super::judged::{Judged, Judgements};
use super::{
    Audited, Auditor, Baseline, Interrupted, Prepared, Timing, reference_bytes, scope, shard,
};
use crate::backends::Stop;
use crate::config::{Entry, Files};
use crate::report::Scope;
use crate::threads::{both, give_way, lock, on_each};
use crate::worker::{Failure, Mode};
use crate::{signals, text};

/// Threads open one after another, so that a short audit ends before it has started many workers.
const STAGGER: Duration = Duration::from_millis(100);

pub struct Schedule<'a> {
    pub files: &'a Files,
    pub modes: &'a [String],
    pub scope: Scope,
    /// Bytes of host memory.
    pub memory: u64,
    /// The most threads. Without it they follow from the cores and the memory.
    pub jobs: Option<usize>,
    pub timing: Timing,
    pub baseline: &'a Baseline,
}

/// What the threads share.
struct Queue<'e, F> {
    /// Batches of cases that share their plans.
    /// With each is whether it needs a framework's compiler.
    waiting: VecDeque<(&'e [Entry], bool)>,
    /// Cases with one reference each, to be run alone.
    put_off: Vec<Vec<Entry>>,
    crashes: Crashes,
    finished: F,
}

impl<'e, F> Queue<'e, F> {
    /// The first batch of the preferred kind, or else the first.
    fn take(&mut self, prefers_compiling: bool) -> Option<&'e [Entry]> {
        let preferred = self.waiting.iter().position(|batch| batch.1 == prefers_compiling);
        Some(self.waiting.remove(preferred.unwrap_or(0))?.0)
    }
}

impl Schedule<'_> {
    /// Calls `finished` with each case and what every auditor made of it.
    pub fn run<'e>(
        &self,
        auditors: &mut [Auditor],
        entries: &'e [Entry],
        finished: impl FnMut(&Entry, Vec<Audited>) + Send,
    ) -> Result<(), Stop> {
        let mut batches: Vec<_> = entries.chunk_by(|a, b| a.case.shares_plans(&b.case)).collect();
        let threads = self.threads(auditors, entries).min(batches.len());
        if threads > 1 {
            // Drawn cases come last, since they would keep the timed runs waiting.
            let cost = |batch: &[Entry]| batch.iter().map(shard::cost).sum::<u64>();
            batches.sort_by_cached_key(|batch| (batch[0].is_drawn(), Reverse(cost(batch))));
            rayon::broadcast(|_| give_way());
        }
        let compiles = |entry: &Entry| self.compiles(auditors, entry);
        let with_kind = |batch: &'e [Entry]| (batch, threads > 1 && batch.iter().any(compiles));
        let waiting = batches.into_iter().map(with_kind).collect();
        let (put_off, crashes) = Default::default();
        let queue = Mutex::new(Queue { waiting, put_off, crashes, finished });
        let helped = thread::scope(|scope| {
            let open = |number: usize| {
                let (copies, queue) = (auditors.iter().map(Auditor::idle_copy).collect(), &queue);
                let help = move || self.help(copies, queue, number, threads);
                thread::Builder::new().spawn_scoped(scope, help).ok()
            };
            let helpers: Vec<_> = (1..threads).filter_map(open).collect();
            let mut ending = accounted(auditors, |own| self.work(own, &queue, 0, threads));
            for helper in helpers {
                let (copies, own) = helper.join().unwrap_or_else(|panic| resume_unwind(panic));
                auditors.iter_mut().zip(copies).for_each(|(auditor, copy)| auditor.absorb(copy));
                ending = ending.and(own);
            }
            ending
        });
        helped?;
        if lock(&queue).crashes.has_first_tries() {
            // A worker remembers the plans that it had no memory for.
            auditors.iter_mut().for_each(Auditor::release);
        }
        let mut put_off = std::mem::take(&mut lock(&queue).put_off);
        for (batch, _) in std::mem::take(&mut lock(&queue).waiting) {
            put_off.extend(shard::by_reference(batch).into_iter().map(<[Entry]>::to_vec));
        }
        put_off.iter().try_for_each(|group| {
            accounted(auditors, |auditors| {
                let room = self.make_room(auditors, group, self.memory);
                self.beside_reference(auditors, group, room, true, |auditors, prepared| {
                    self.audit(auditors, group, prepared, &queue, true)
                })??;
                Ok(())
            })
        })
    }

    /// A further thread.
    fn help<F: FnMut(&Entry, Vec<Audited>)>(
        &self,
        mut copies: Vec<Auditor>,
        queue: &Mutex<Queue<F>>,
        number: usize,
        threads: usize,
    ) -> (Vec<Auditor>, Result<(), Interrupted>) {
        let is_needed = || !lock(queue).waiting.is_empty() && !signals::interrupted();
        (0..number).take_while(|_| is_needed()).for_each(|_| thread::sleep(STAGGER));
        let ending = accounted(&mut copies, |own| self.work(own, queue, number, threads));
        copies.iter_mut().for_each(Auditor::release);
        (copies, ending)
    }

    /// If this thread's workers cannot start, it leaves the rest to the others.
    fn work<F: FnMut(&Entry, Vec<Audited>)>(
        &self,
        auditors: &mut [Auditor],
        queue: &Mutex<Queue<F>>,
        number: usize,
        threads: usize,
    ) -> Result<(), Interrupted> {
        // A compiler takes seconds to load in each worker, and leaves the GPU idle while it works. So
        // half of the threads start with what compiles, and the others keep the GPU busy.
        let batches = std::iter::from_fn(|| lock(queue).take(number.is_multiple_of(2)));
        let is_alone = threads * auditors.len() == 1;
        for batch in batches {
            let mut groups = VecDeque::from(shard::by_reference(batch));
            while let Some(group) = groups.pop_front() {
                let room = self.make_room(auditors, group, self.memory / threads as u64);
                if room.is_err() && threads > 1 {
                    lock(queue).put_off.push(group.to_vec());
                    continue;
                }
                let audit = |auditors: &mut [Auditor], prepared: &_| {
                    self.audit(auditors, group, prepared, queue, is_alone)
                };
                let Ok(ending) = self.beside_reference(auditors, group, room, is_alone, audit)
                else {
                    let left = [group].into_iter().chain(groups);
                    lock(queue).put_off.extend(left.map(<[Entry]>::to_vec));
                    return Ok(());
                };
                ending?;
            }
        }
        Ok(())
    }

    /// Calls `audit` with a group's inputs, once the workers that it lacked have started.
    /// The reference is computed meanwhile, since workers need none to build their plans. Only a
    /// case that runs alone waits for it, so that nothing disturbs its modes.
    fn beside_reference<T>(
        &self,
        auditors: &mut [Auditor],
        group: &[Entry],
        room: Result<(), u64>,
        is_alone: bool,
        audit: impl FnOnce(&mut [Auditor], &Result<Prepared, String>) -> T,
    ) -> Result<T, Stop> {
        if let Err(need) = room {
            let limit = text::bytes(self.memory);
            let reason =
                format!("needs {need} bytes of host memory, over the --memory limit of {limit}");
            return Ok(audit(auditors, &Err(reason)));
        }
        let prepared = LazyLock::new(|| Prepared::new(&group[0].case, self.files));
        let reference = || {
            let Ok(prepared) = &*prepared else { return };
            // It needs none if every mode refuses it, or gives bits that were judged before.
            let may_need_none = |entry: &Entry| {
                let stored = self.baseline.measurements(entry.case.to_string(), &prepared.digest);
                entry.is_drawn() || !stored.is_empty()
            };
            if !group.iter().all(may_need_none) {
                // A failure is kept, and reported with each result that needs it.
                _ = prepared.judge();
            }
        };
        let modes = || {
            let start = Instant::now();
            let woken = on_each(auditors, &|own| own.wake(group, self.modes, self.scope));
            woken.into_iter().collect::<Result<(), _>>()?;
            let (waking, prepared) = (start.elapsed(), &*prepared);
            let drawn = start.elapsed();
            if is_alone {
                reference();
            }
            for timers in auditors.iter_mut().map(|auditor| &mut auditor.timers) {
                timers.count("starting_workers", waking);
                timers.count("inputs", drawn - waking);
                timers.count("reference", start.elapsed() - drawn);
            }
            Ok(audit(auditors, prepared))
        };
        both(modes, reference).0
    }

    /// Audits cases that share a reference. Alone, even the sides of a gate take turns.
    fn audit<F: FnMut(&Entry, Vec<Audited>)>(
        &self,
        auditors: &mut [Auditor],
        group: &[Entry],
        prepared: &Result<Prepared, String>,
        queue: &Mutex<Queue<F>>,
        is_alone: bool,
    ) -> Result<(), Interrupted> {
        let mut put_off = Vec::new();
        for entry in group {
            if signals::interrupted() {
                return Err(Interrupted);
            }
            if !is_alone && invites_a_fault(entry) {
                put_off.push(entry.clone());
                continue;
            }
            let first_try = lock(queue).crashes.take_first_try(entry);
            if let Some(audited) = first_try {
                (lock(queue).finished)(entry, audited);
                continue;
            }
            let inputs = prepared.as_ref().map_or("", |prepared| &prepared.digest);
            let stored = self.baseline.measurements(entry.case.to_string(), inputs);
            let judgements = &Judgements::knowing(stored);
            let audit = |auditor: &mut Auditor| match prepared {
                Ok(prepared) => {
                    let judged = &mut Judged { prepared, judgements, observe: &mut |_| {} };
                    scope::audit(auditor, entry, self.modes, self.scope, self.timing, judged)
                }
                Err(reason) => Ok(skipped(entry, reason)),
            };
            let sides = if is_alone {
                auditors.iter_mut().map(audit).collect()
            } else {
                on_each(auditors, &audit)
            };
            let (sides, queue) = (sides.into_iter().collect::<Result<_, _>>()?, &mut *lock(queue));
            match queue.crashes.settle(entry, sides, is_alone) {
                Some(audited) => (queue.finished)(entry, audited),
                None => put_off.push(entry.clone()),
            }
        }
        lock(queue).put_off.extend((!put_off.is_empty()).then_some(put_off));
        Ok(())
    }

    /// Ends workers that keep too much from larger cases. Fails with the bytes that the group needs.
    fn make_room(&self, auditors: &mut [Auditor], group: &[Entry], room: u64) -> Result<(), u64> {
        let bytes = |(auditor, entry): (&Auditor, &Entry)| {
            auditor.worker_bytes(&entry.case, &entry.filter().and(self.modes))
        };
        let pairs =
            auditors.iter().flat_map(|auditor| group.iter().map(move |entry| (auditor, entry)));
        let per_target = pairs.map(bytes).max().unwrap_or(0);
        let need = reference_bytes(&group[0].case) + auditors.len() as u64 * per_target;
        let excess = |auditor: &Auditor| auditor.held_bytes().saturating_sub(per_target);
        if need > room {
            return Err(need);
        }
        if need + auditors.iter().map(excess).sum::<u64>() > room {
            auditors.iter_mut().filter(|auditor| excess(auditor) > 0).for_each(Auditor::release);
        }
        Ok(())
    }
}

/// Does the work so that each auditor's phases add up to the time that it took.
fn accounted<T>(auditors: &mut [Auditor], work: impl FnOnce(&mut [Auditor]) -> T) -> T {
    let before: Vec<_> = auditors.iter().map(|auditor| auditor.timers.sum()).collect();
    let (start, outcome) = (Instant::now(), work(auditors));
    auditors.iter_mut().zip(before).for_each(|(own, before)| own.timers.complete(start, before));
    outcome
}

fn skipped(entry: &Entry, reason: &str) -> Audited {
    let mut audited = Audited::default();
    audited.fail(blank_result(entry, &Mode::new("*")), &Failure::Skipped(reason.to_owned()));
    audited
}

//! Which crashes count. Other workers can make a mode crash by holding the memory, and hang by
//! stalling the GPU, so its case is tried again alone.

use std::collections::{HashMap, HashSet};

use super::Audited;
use crate::config::Entry;
use crate::judge::Verdict;
use crate::report::ModeResult;

const NOT_CONFIRMED: &str = ". It was not tried again alone, since the new side is no worse";

/// A crash's op, mode and reason.
type Crash = [String; 3];

#[derive(Default)]
pub struct Crashes {
    /// What the cases that wait for their second try have shown, by id and side.
    first_tries: HashMap<String, Vec<Audited>>,
    /// Those that came again alone.
    confirmed: HashSet<Crash>,
}

/// Kernels often fault on misaligned tensors, and a GPU that other workers share has not always
/// recovered from that.
pub fn invites_a_fault(entry: &Entry) -> bool {
    entry.case.placement.offset != 0
}

fn is_crash(result: &ModeResult) -> bool {
    result.verdict == Verdict::Crashed
}

fn crashes_of(side: &Audited) -> impl Iterator<Item = Crash> {
    let crashed = side.results.iter().filter(|result| is_crash(result));
    crashed.map(|it| [it.op.clone(), it.mode.clone(), it.reason.clone().unwrap_or_default()])
}

impl Crashes {
    pub fn has_first_tries(&self) -> bool {
        !self.first_tries.is_empty()
    }

    /// A case's final results, or `None` if it has to be tried again alone.
    pub fn settle(
        &mut self,
        entry: &Entry,
        mut sides: Vec<Audited>,
        was_alone: bool,
    ) -> Option<Vec<Audited>> {
        let id = entry.case.to_string();
        let is_doubtful = |side: &Audited| side.lacked_memory || side.results.iter().any(is_crash);
        if !was_alone && sides.iter().any(is_doubtful) {
            self.first_tries.insert(id, sides);
            return None;
        }
        self.confirmed.extend(sides.iter().flat_map(crashes_of));
        let first_try = self.first_tries.remove(&id).unwrap_or_default();
        sides.iter_mut().zip(first_try).for_each(|(now, first)| keep_findings(now, first));
        Some(sides)
    }

    /// The first try at a drawn case, if a second would change nothing. A search may meet one crash
    /// hundreds of times.
    pub fn take_first_try(&mut self, entry: &Entry) -> Option<Vec<Audited>> {
        let id = entry.case.to_string();
        let sides = self.first_tries.get_mut(&id).filter(|_| entry.is_drawn())?;
        if sides.iter().any(|side| side.lacked_memory) {
            return None;
        }
        // A stall reaches both sides of a gate at once.
        let is_on_both = |crash: &Crash| {
            let has_it = |side: &Audited| !side.has_hung && crashes_of(side).any(|it| it == *crash);
            sides.len() > 1 && sides.iter().all(has_it)
        };
        let is_known = |crash: Crash| self.confirmed.contains(&crash) || is_on_both(&crash);
        if !sides.iter().flat_map(crashes_of).all(is_known) {
            let [old, new] = &mut sides[..] else { return None };
            if !new.results.iter().filter(|it| it.is_finding()).all(|it| is_as_wrong(old, it)) {
                return None;
            }
            for crashed in old.results.iter_mut().filter(|result| is_crash(result)) {
                crashed.reason.get_or_insert_default().push_str(NOT_CONFIRMED);
            }
        }
        self.first_tries.remove(&id)
    }
}

/// Whether the old side's outputs in this mode got that verdict too, so that no crash excuses it.
fn is_as_wrong(old: &Audited, new: &ModeResult) -> bool {
    !is_crash(new) && old.results.iter().any(|it| it.mode == new.mode && it.verdict == new.verdict)
}

/// A wrong output or a stray write may not come again, so the first try's stay. A mere crash
/// counts only if the mode neither runs through by itself nor refuses the case.
fn keep_findings(now: &mut Audited, first_try: Audited) {
    let is_cleared = |it: &ModeResult| it.verdict.is_judged() || it.verdict == Verdict::Unsupported;
    for found in first_try.results.into_iter().filter(ModeResult::is_finding) {
        let is_mere_crash = is_crash(&found) && found.stray_writes.is_empty();
        match now.results.iter_mut().find(|result| result.mode == found.mode) {
            // A drawn case keeps no refusal, and a listing that succeeds has no result.
            again if is_mere_crash && again.as_deref().is_none_or(is_cleared) => {
                now.unconfirmed_crashes.push(found)
            }
            Some(again) if again.verdict.is_judged() && found.verdict.is_judged() => {
                again.add_runs(&found)
            }
            Some(again) if again.verdict.ran() && again.verdict >= found.verdict => {}
            Some(again) => *again = found,
            None => now.results.push(found),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Origin;
    use crate::worker::Failure;

    fn entry() -> Entry {
        Entry { origin: Origin::Drawn, ..Entry::new("op=softmax,shape=4".parse().unwrap()) }
    }

    /// Each word is what became of one mode.
    fn side(outcomes: &str) -> Audited {
        let mut side = Audited::default();
        for (number, outcome) in outcomes.split_whitespace().enumerate() {
            let blank = ModeResult { mode: format!("a/{number}"), ..ModeResult::default() };
            match outcome {
                "hang" => side.fail(blank, &Failure::Hung("hung".into())),
                "crash" => side.fail(blank, &Failure::Crashed("failed".into())),
                "refusal" => side.fail(blank, &Failure::Unsupported("no".into())),
                "wrong" => side.results.push(ModeResult { verdict: Verdict::Destroying, ..blank }),
                _ => side.results.push(ModeResult { verdict: Verdict::Ok, ..blank }),
            }
        }
        side
    }

    fn after_first_try(sides: &[&str]) -> Crashes {
        let (mut crashes, sides) = (Crashes::default(), sides.iter().copied().map(side).collect());
        assert!(crashes.settle(&entry(), sides, false).is_none());
        crashes
    }

    #[test]
    fn a_drawn_case_is_tried_again_wherever_its_crash_could_decide_a_gate() {
        let stands = |sides: &[&str]| after_first_try(sides).take_first_try(&entry()).is_some();
        assert!(stands(&["crash", "crash"]) && stands(&["hang wrong", "ok wrong"]));
        assert!(!stands(&["crash"]) && !stands(&["ok", "crash"]) && !stands(&["hang", "hang"]));
        assert!(!stands(&["hang", "wrong"]) && !stands(&["crash", "ok wrong"]));
    }

    #[test]
    fn a_drawn_case_that_is_misaligned_runs_alone_too() {
        let mut misaligned = entry();
        misaligned.case.placement.offset = 1;
        assert!(invites_a_fault(&misaligned) && !invites_a_fault(&entry()));
    }

    #[test]
    fn a_hang_counts_only_if_it_comes_again_alone() {
        for (again, counted) in [("hang", 1), ("ok", 0), ("refusal", 0), ("", 0)] {
            let sides = after_first_try(&["hang"]).settle(&entry(), vec![side(again)], true);
            let own = &sides.unwrap()[0];
            assert_eq!(crashes_of(own).count(), counted, "{again}");
            assert_eq!(own.unconfirmed_crashes.len(), 1 - counted, "{again}");
        }
    }
}

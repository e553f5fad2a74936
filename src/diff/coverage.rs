//! What one side looked at and the other did not.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Diff, settings};
use crate::backends::words::component_title;
use crate::judge::Verdict;
use crate::report::groups::{group_by, tally};
use crate::report::{ModeResult, Report, Scope};
use crate::text::{self, count, some_of};
use crate::worker::{FailureKind, ModeFilter, Provider};

/// Frameworks pass over such an engine, as over one that refuses.
fn is_unbuilt(result: &ModeResult) -> bool {
    result.is_engine() && result.cause == Some(FailureKind::LeftOut)
}

pub struct Coverage<'a> {
    old: &'a Report,
    new: &'a Report,
    /// The components that only the new side has, such as `torch` against a baseline without it.
    new_components: BTreeMap<&'a str, &'a str>,
    pub has_narrower_guards: bool,
    new_ran_once: bool,
    /// The cases that both sides drew, if they ran the same part of theirs.
    drawn: HashSet<&'a str>,
}

impl<'a> Coverage<'a> {
    pub fn new(old: &'a Report, new: &'a Report) -> Self {
        let (before, mut new_components) = (old.environment.versions(), new.environment.versions());
        let ran_before = |name: &str| old.results.iter().any(|result| result.component() == name);
        new_components.retain(|name, _| !before.contains_key(name) && !ran_before(name));
        let weakened = settings::weakened(&old.environment, &new.environment);
        let has_narrower_guards = weakened.iter().any(|(was, _)| was.key == settings::GUARD_BYTES);
        let new_ran_once = settings::ran_each_mode_once(&new.environment);
        let [was, is] = [old, new].map(|report| {
            let search = report.search.iter().filter(|_| new.shard == old.shard);
            HashSet::from_iter(search.flat_map(|search| &search.cases).map(String::as_str))
        });
        let drawn = &was & &is;
        Self { old, new, new_components, has_narrower_guards, new_ran_once, drawn }
    }

    /// Whether this is a drawn case on which a mode can be missing only because it refused.
    pub fn may_refuse(&self, before: &[&ModeResult], after: &[&ModeResult]) -> bool {
        let filter = ModeFilter::default().and(&self.new.environment.modes);
        let is_lost =
            |new: &&ModeResult| new.cause.is_some_and(FailureKind::is_loss) && !is_unbuilt(new);
        before.iter().all(|old| self.drawn.contains(&*old.case) && filter.allows(&old.mode))
            && !after.iter().any(is_lost)
    }

    /// Whether the old side, which has no result of this case, has tried it.
    pub fn was_refused(&self, case: &str) -> bool {
        self.drawn.contains(case)
            && self.old.complete
            && self.old.environment.modes == self.new.environment.modes
    }

    /// A back end may refuse any drawn case, but not all of an op's. A few plans may fail to build.
    fn review_search(&self, diff: &mut Diff<'a>) {
        let [was, is] = [self.old, self.new].map(|side| {
            side.results.iter().filter(|result| result.drawn && is_unbuilt(result)).count()
        });
        if is > 2 * was + 10 {
            diff.lose(
                None,
                format!("{is} engines could not be built for drawn cases, against {was}"),
            );
        }
        let judged = |report: &'a Report| -> BTreeSet<_> {
            let drawn = report.results.iter().filter(|it| it.drawn && it.verdict.is_judged());
            drawn.map(|result| (result.backend(), &result.op)).collect()
        };
        for (backend, op) in judged(self.old).difference(&judged(self.new)) {
            diff.lose(
                None,
                format!("no {backend} mode is judged on the drawn cases of {op} any more"),
            );
        }
    }

    /// Whether this new result's time is that of its kernels alone. The time of an only run may
    /// include loading them, unless further runs time the mode. Shards wait for the CPU midway.
    pub fn has_kernel_time(&self, result: &ModeResult) -> bool {
        result.traits.provider != Provider::Host
            && result.field("shards").is_none()
            && (result.traits.timed_apart || !self.new_ran_once)
    }

    /// Whether the old side had the software that gave this new result.
    pub fn has_baseline(&self, result: &ModeResult) -> bool {
        !self.new_components.contains_key(result.component())
    }

    /// The loss of a judged mode, if the user asked for that very one.
    pub fn loss_of_wanted(old: &ModeResult) -> Option<String> {
        let why = if old.used { "the job used" } else { "was asked for by name" };
        // A tuner does without a candidate that is gone.
        let is_wanted = (old.used || old.named) && !old.tuner_candidate;
        is_wanted.then(|| format!("{}, which {why}, is no longer judged", old.mode))
    }

    /// Why an old mode that no new one continues is lost coverage. It is not where the library no
    /// longer offers or accepts it, or an errata file blocks it: then nobody can run it.
    pub fn loss(
        &self,
        old: &ModeResult,
        before: &[&ModeResult],
        after: &[&ModeResult],
    ) -> Option<String> {
        if !old.verdict.is_judged() {
            return None;
        }
        let namesake = after.iter().find(|new| new.mode == old.mode);
        // An engine that did not run has left no evidence of its old number.
        let may_be_it = |new: &ModeResult| {
            let is_first_skip =
                || !before.iter().any(|was| was.mode == new.mode && !was.verdict.ran());
            new.mode == old.mode || old.is_engine() && new.is_engine() && is_first_skip()
        };
        let is_lost = |new: &ModeResult| {
            new.verdict == Verdict::Skipped
                && new.cause != Some(FailureKind::Blocked)
                && !new.is_ill_conditioned()
        };
        let skipped = after.iter().any(|new| is_lost(new) && may_be_it(new));
        let is_refused = namesake.is_some_and(|new| !new.verdict.ran() && !is_lost(new));
        let cause = match namesake {
            _ if is_refused => None,
            _ if skipped => {
                Some("a mode that was judged is now skipped, such as for lack of memory")
            }
            Some(_) => None,
            None if !ModeFilter::default().and(&self.new.environment.modes).allows(&old.mode) => {
                Some("the new side's --modes leaves out a mode that was judged")
            }
            None if self.is_left_out_by_config(old) => {
                Some("the new config's `modes` leave out a mode that was judged")
            }
            // Any other mode is listed even where the library refuses it.
            None => (!old.is_engine())
                .then_some("a mode that was judged is missing from the new report"),
        };
        Self::loss_of_wanted(old).or(cause.map(str::to_owned))
    }

    /// Whether a block of this op has `modes` without this one, and did not have them before.
    fn is_left_out_by_config(&self, old: &ModeResult) -> bool {
        let leaving_out = |report: &Report| {
            let lists = report.configured_modes(&old.op).into_iter();
            lists.filter(|list| !ModeFilter::default().and(list).allows(&old.mode)).count()
        };
        leaving_out(self.new) > leaving_out(self.old)
    }

    /// Adds the gaps and the notes that concern the reports as wholes.
    pub fn review(&self, diff: &mut Diff<'a>) {
        let (old, new) = (self.old, self.new);
        for (was, is) in settings::weakened(&old.environment, &new.environment) {
            let (key, was, is) = (was.key, was.value, is.value);
            diff.lose(None, format!("the new side can see less: `{key}` went from {was} to {is}"));
        }
        if !old.controls().is_empty() && new.controls().is_empty() {
            diff.lose(None, "the new report has no controls, so nothing shows that it can fail");
        }
        self.review_unjudged(diff);
        self.review_search(diff);
        diff.notes.extend(diff.threshold.fail_scope.blind_spots(new));

        let old_cases: HashSet<_> = old.results.iter().map(|r| &r.case).collect();
        let audited = new.results.iter().filter(|result| !result.control && result.verdict.ran());
        let firsts = audited.filter(|result| !result.is_of_job()).filter(|r| {
            !(old_cases.contains(&r.case) || self.was_refused(&r.case)) || !self.has_baseline(r)
        });
        let what = |result: &'a ModeResult| match self.has_baseline(result) {
            true => format!("new cases of {}", text::excerpt(&result.op)),
            false => text::excerpt(component_title(result.component())),
        };
        for results in group_by(firsts, |&result| what(result)) {
            let findings = results.iter().filter(|result| result.is_finding()).count();
            diff.notes.push(format!(
                "the old report has nothing on {}: {} with {} had no comparison",
                what(results[0]),
                count(results.len(), "result"),
                count(findings, "finding"),
            ));
        }
    }

    /// A narrow scope promises an answer for each of its modes, even one that neither side judged.
    fn review_unjudged(&self, diff: &mut Diff<'a>) {
        let key = |result: &'a ModeResult| (&result.case, &result.mode);
        let (scope, is_unjudged) = (diff.threshold.fail_scope, |r: &&ModeResult| r.is_unanswered());
        if scope == Scope::All {
            let used = self.new.results.iter().filter(is_unjudged).filter(|result| result.used);
            let modes: Vec<_> = tally(used.map(|r| &r.mode)).iter().map(|entry| entry.0).collect();
            let note =
                || format!("modes that the job used were not judged: {}", some_of(&modes, 3));
            return diff.notes.extend((!modes.is_empty()).then(note));
        }
        let in_scope = |report: &'a Report| report.results.iter().filter(move |r| scope.names(r));
        let now: HashMap<_, _> = self.new.results.iter().map(|r| (key(r), r)).collect();
        let was_wanted = in_scope(self.old).filter(is_unjudged);
        let was_wanted = was_wanted.filter(|old| now.get(&key(old)).is_none_or(is_unjudged));
        // A default pick that only the new side lists is no loss. The job asked for each used mode.
        let is_wanted = in_scope(self.new).filter(is_unjudged).filter(|_| scope == Scope::Used);
        for same in group_by(was_wanted.chain(is_wanted), |&result| key(result)) {
            let cause = format!("{} is in --fail-scope, and has no verdict", same[0].mode);
            diff.lose(Some(&same[0].case), cause);
        }
    }
}

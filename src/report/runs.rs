//! One result for several runs of a mode. A fault of one run must not hide another run's, so each
//! output is that of the run in which it was worst.

use std::cmp::Ordering;

use super::ModeResult;
use crate::judge::{BestRun, Number, OutputResult, Verdict};
use crate::worker::StrayWrite;

impl ModeResult {
    /// Orders the runs of one mode, the worst last. One with no verdict is worse only than `ok`.
    pub fn by_gravity(&self, other: &Self) -> Ordering {
        let rank = |it: &Self| {
            (it.verdict.ran() && it.verdict != Verdict::Ok, it.verdict, it.stray_writes.len())
        };
        let excess = |it: &Self| it.worst_output().map_or(0.0, |output| output.budget_ratio.0);
        rank(self).cmp(&rank(other)).then(excess(self).total_cmp(&excess(other)))
    }

    /// Adds later runs of the mode, which have a verdict as this result has.
    pub fn add_runs(&mut self, more: &Self) {
        let first = self.clone();
        if more.by_gravity(&first).is_gt() {
            let Self { verdict, reason, stray_writes, outputs, outputs_digest, .. } = more.clone();
            *self =
                Self { verdict, reason, stray_writes, outputs, outputs_digest, ..first.clone() };
            self.same_bits_as.clone_from(&more.same_bits_as);
        }
        [&first, more].into_iter().for_each(|runs| self.note_lesser_run(runs));
        let is_same = [first.deterministic, more.deterministic, more.same_bits(&first)];
        self.deterministic = Some(!is_same.contains(&Some(false)));
    }

    /// Takes in a run that is no graver: what is worse in it, and each output's least error.
    pub fn note_lesser_run(&mut self, run: &Self) {
        let size = |it: &OutputResult| (it.verdict, it.nan_count + it.inf_count, it.budget_ratio.0);
        let best = |own: &OutputResult| {
            let (a, b) = (own.best_run(), run.output(&own.name).unwrap_or(own).best_run());
            let least = |a: Number, b: Number| Number(a.0.min(b.0));
            let relative_error = least(a.relative_error, b.relative_error);
            BestRun { relative_error, excess: least(a.excess, b.excess) }
        };
        let bests: Vec<_> = self.outputs.iter().map(best).collect();
        self.take_outputs(run, |its, own| size(its) > size(own));
        self.outputs.iter_mut().zip(bests).for_each(|(own, best)| own.best = Some(best));
        for write in &run.stray_writes {
            if !self.stray_writes.contains(write) {
                self.stray_writes.push(write.clone());
                self.reason = Some(StrayWrite::sentence(&self.stray_writes));
            }
        }
    }

    /// Takes in a call on other tensors that is no graver. Only a worse verdict counts there, so
    /// that the errors stay those of the call that the result names.
    pub fn note_lesser_call(&mut self, call: &Self) {
        self.take_outputs(call, |its, own| its.verdict > own.verdict);
    }

    fn take_outputs(
        &mut self,
        from: &Self,
        is_worse: impl Fn(&OutputResult, &OutputResult) -> bool,
    ) {
        for own in &mut self.outputs {
            let replaces = |its: &&OutputResult| match own.verdict.is_judged() {
                true => its.verdict.is_judged() && is_worse(its, own),
                false => its.verdict.is_flagged(),
            };
            if let Some(its) = from.output(&own.name).filter(replaces) {
                *own = its.clone();
                // No run gave these outputs, so a later gate must not take them for any bits.
                self.outputs_digest = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge;
    use crate::worker::Damage;

    /// A run with these budget ratios of its two outputs.
    fn run(ratios: [f64; 2]) -> ModeResult {
        let output = |(name, ratio): (&str, f64)| OutputResult {
            name: name.into(),
            verdict: if ratio > 4.0 { Verdict::Destroying } else { Verdict::Ok },
            relative_error: Number(ratio / 100.0),
            budget_ratio: Number(ratio),
            nan_count: ratio.is_infinite().into(),
            ..OutputResult::default()
        };
        let outputs: Vec<_> = ["dx", "dgamma"].into_iter().zip(ratios).map(output).collect();
        let (verdict, outputs_digest) = (judge::verdict(&outputs), Some(format!("{ratios:?}")));
        ModeResult { verdict, outputs, outputs_digest, ..ModeResult::default() }
    }

    fn ratios(result: &ModeResult) -> Vec<f64> {
        result.outputs.iter().map(|output| output.budget_ratio.0).collect()
    }

    #[test]
    fn each_output_is_that_of_its_worst_run_in_either_order() {
        const INF: f64 = f64::INFINITY;
        for (one, other, worst, is_one_run) in [
            ([INF, 0.0], [INF, INF], [INF, INF], None),
            ([900.0, 1.0], [1.0, 50.0], [900.0, 50.0], Some(false)),
            ([3.0, 1.0], [2.0, 2.0], [3.0, 2.0], Some(false)),
            ([3.0, 2.0], [2.0, 1.0], [3.0, 2.0], Some(true)),
        ] {
            for (first, second) in [(one, other), (other, one)] {
                let mut all = run(first);
                all.add_runs(&run(second));
                assert_eq!((ratios(&all), all.deterministic), (worst.into(), Some(false)));
                let least = all.outputs[1].best_run().relative_error.0;
                assert_eq!(least, one[1].min(other[1]) / 100.0);
                assert!(is_one_run.is_none_or(|is| is == all.outputs_digest.is_some()));
            }
        }
    }

    #[test]
    fn the_stray_writes_of_all_runs_stay() {
        let [mut one, other] = ["x", "dy"].map(|tensor| ModeResult {
            verdict: Verdict::Destroying,
            stray_writes: vec![StrayWrite { kind: Damage::ChangedInput, tensor: tensor.into() }],
            ..run([1.0, 1.0])
        });
        one.add_runs(&other);
        assert_eq!(one.reason.as_deref(), Some("changed its input x; changed its input dy"));
    }

    #[test]
    fn another_call_adds_its_faults_and_not_its_rounding() {
        for (other, expected) in [([1.0, 50.0], [900.0, 50.0]), ([1.0, 2.0], [900.0, 1.0])] {
            let mut worst = run([900.0, 1.0]);
            worst.note_lesser_call(&run(other));
            assert_eq!(ratios(&worst), expected);
        }
    }
}

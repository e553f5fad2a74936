//! Whether one result is really less accurate than another.

use std::collections::HashSet;

use super::Kind;
use crate::case::Case;
use crate::judge::{OutputResult, Verdict};
use crate::report::{ModeResult, Report};
use crate::tensor::Dtype;
use crate::upgrade::Rules;

/// How far the error of a mode that varies is taken to move between runs, where it was not rerun.
const NOISE: f64 = 2.0;
/// An error that grows by less is much the same, even if that takes it across a threshold.
const SMALL_MOVE: f64 = 1.25;
/// An output that has NaN or Inf is worse once it has this many times as many.
const MORE_NOT_FINITE: f64 = 2.0;
/// An error under this share of its budget never counts as grown: it is still ordinary rounding.
const NEGLIGIBLE_RATIO: f64 = 0.25;
/// An output with such an error has no correct digit.
const GARBAGE: f64 = 0.1;

type ModeKey<'a> = (&'a str, &'a str, &'a str);

fn mode_key(result: &ModeResult) -> ModeKey<'_> {
    (&result.op, &result.pass, result.family())
}

pub struct Rule<'a> {
    factor: f64,
    /// The modes that each side saw vary on some case. A few repeats may agree by chance.
    varying: [HashSet<ModeKey<'a>>; 2],
    rules: Rules,
    pub is_same_stack: bool,
}

/// What became of a result's accuracy.
pub struct Movement<'a> {
    /// `Regressed`, `Improved` or `Noise`.
    pub kind: Option<Kind>,
    /// The output that shows it best.
    pub output: Option<&'a str>,
}

impl<'a> Rule<'a> {
    pub fn new(factor: f64, old: &'a Report, new: &'a Report) -> Self {
        let varying =
            |report: &'a Report| report.results.iter().filter(|it| it.varies()).map(mode_key);
        Self {
            factor,
            varying: [old, new].map(|report| varying(report).collect()),
            rules: super::rules(old, new),
            is_same_stack: super::is_same_stack(&old.environment, &new.environment),
        }
    }

    /// Whether the old and the new side know the mode to vary from run to run.
    pub fn varies(&self, old: &ModeResult, new: &ModeResult) -> [bool; 2] {
        [self.varying[0].contains(&mode_key(old)), self.varying[1].contains(&mode_key(new))]
    }

    /// Whether a rerun alone could explain other bits.
    pub fn is_noisy(&self, old: &ModeResult, new: &ModeResult) -> bool {
        let [before, after] = self.varies(old, new);
        (before || after) && old.same_bits(new) != Some(true)
    }

    /// Whether the new verdict is worse, and not just by another version of the rule.
    pub fn has_worse_verdict(&self, old: &ModeResult, new: &ModeResult) -> bool {
        let is_no_worse = |is: &OutputResult| {
            let was = old.output(&is.name).filter(|was| was.verdict.is_judged());
            !is.verdict.is_judged()
                || self.rules.brought(&is.name)
                || was.is_some_and(|was| is.verdict <= was.verdict || self.rules.regrade(was, is))
        };
        let is_regraded = self.rules.differ()
            && new.is_inexact()
            && new.outputs.iter().any(|is| is.verdict == new.verdict)
            && (old.same_bits(new) == Some(true) || new.outputs.iter().all(is_no_worse));
        new.verdict > old.verdict && !is_regraded
    }

    /// Whether it would be a regression in a mode that does not vary.
    pub fn looks_worse(&self, old: &ModeResult, new: &ModeResult) -> bool {
        self.movement_within(old, new, false).kind == Some(Kind::Regressed)
    }

    /// `noisy` says that the mode varies. If it was rerun, its runs show by how much.
    pub fn movement<'r>(
        &self,
        old: &'r ModeResult,
        new: &'r ModeResult,
        noisy: bool,
    ) -> Movement<'r> {
        let was_rerun = noisy && new.reruns > 0;
        let movement = self.movement_within(old, new, noisy && !was_rerun);
        let (better, worse) = match movement.kind {
            Some(Kind::Regressed) => (old, new),
            Some(Kind::Improved) => (new, old),
            _ => return movement,
        };
        let races = noisy && is_racing(better) && worse.verdict.is_judged();
        if !(races || was_rerun) || self.are_apart(better, worse, races) {
            return movement;
        }
        // A race stays among the faults on both sides.
        Movement { kind: (!races).then_some(Kind::Noise), ..movement }
    }

    /// Whether every run of `worse` errs more than every run of `better`. A fault that strikes only
    /// now and then sets them apart too, by one run that lies far outside, unless `better` `races`.
    fn are_apart(&self, better: &ModeResult, worse: &ModeResult, races: bool) -> bool {
        let is_apart = |is: &OutputResult| {
            let Some(was) = better.output(&is.name).filter(|was| was.verdict.is_judged()) else {
                return true;
            };
            let (best, error, excess) = (is.best_run(), was.relative_error.0, was.excess());
            let has_outlier = is.relative_error.0 >= self.factor * error
                || is.verdict.is_flagged() && is.excess() >= self.factor * excess
                || is_less_finite(was, is);
            best.relative_error.0 > error
                || best.excess.0 > excess
                || is.verdict > was.verdict && is.flaw.is_some()
                || has_outlier && !races
        };
        worse.strays_beyond(better)
            || better.verdict == Verdict::Crashed
            || worse.outputs.iter().filter(|is| is.verdict.is_judged()).any(is_apart)
    }

    /// An output whose error grew by the factor, whatever its verdicts.
    pub fn grown_output<'r>(
        &self,
        old: &ModeResult,
        new: &'r ModeResult,
        noisy: bool,
    ) -> Option<&'r str> {
        let has_grown = |is: &&OutputResult| {
            old.output(&is.name).is_some_and(|was| {
                let (before, after) = (was.relative_error.0, is.relative_error.0);
                let allowed = self.factor * if noisy { NOISE } else { 1.0 };
                let is_new = self.rules.measures_more(was, is);
                !is_new && growth(before, after, least_error(new, is)) >= allowed
                    || is_less_finite(was, is)
            })
        };
        new.outputs.iter().find(has_grown).map(|is| is.name.as_str())
    }

    /// `noisy` allows for the noise of a mode that varies.
    fn movement_within<'r>(
        &self,
        old: &'r ModeResult,
        new: &'r ModeResult,
        noisy: bool,
    ) -> Movement<'r> {
        let worst = |result: &'r ModeResult| result.worst_output().map(|o| o.name.as_str());
        let moved = |kind, output| Movement { kind: Some(kind), output };
        let (better, worse) = if new.verdict < old.verdict { (new, old) } else { (old, new) };
        let hop = old.verdict != new.verdict && is_hop(better, worse, noisy);
        let was_unjudged = |is: &&OutputResult| {
            old.verdict.is_judged()
                && !old.output(&is.name).is_some_and(|was| was.verdict.is_judged())
                && !self.rules.brought(&is.name)
        };
        // No old fault excuses a new stray write.
        if new.strays_beyond(old) {
            moved(Kind::Regressed, worst(new))
        } else if old.verdict == Verdict::Crashed && new.verdict.is_flagged() {
            // A crash is seen at once, and a wrong result may never be.
            Movement { kind: new.is_grave().then_some(Kind::Regressed), output: worst(new) }
        } else if old.same_bits(new) == Some(true) && self.rules.differ() && !old.strays_beyond(new)
        {
            Movement { kind: None, output: worst(new) }
        } else if self.has_worse_verdict(old, new) && !hop {
            moved(Kind::Regressed, worst(new))
        } else if let Some(output) = worsened(self, old, new, noisy) {
            moved(Kind::Regressed, Some(output))
        } else if let Some(is) =
            new.outputs.iter().filter(was_unjudged).find(|is| is.verdict.is_flagged())
        {
            moved(Kind::Regressed, Some(&is.name))
        } else if hop {
            moved(Kind::Noise, worst(worse))
        } else if self.has_worse_verdict(new, old) {
            moved(Kind::Improved, worst(old))
        } else if let Some(output) = worsened(self, new, old, noisy) {
            moved(Kind::Improved, Some(output))
        } else {
            Movement { kind: None, output: worst(new) }
        }
    }
}

/// Whether an output is garbage in some runs and far better in others. What such a race does in
/// its rare runs, and to which output, no number of runs can bound.
fn is_racing(result: &ModeResult) -> bool {
    result.outputs.iter().any(|it| {
        it.verdict == Verdict::Destroying
            && it.error_size() >= GARBAGE
            && it.relative_error.0 > NOISE * it.best_run().relative_error.0
    })
}

/// Whether a flagged output has far more NaN than before, or far more NaN and Inf together.
fn is_less_finite(was: &OutputResult, is: &OutputResult) -> bool {
    let counts = |output: &OutputResult| {
        [output.nan_count as f64, output.nan_count as f64 + output.inf_count as f64]
    };
    is.verdict.is_flagged()
        && counts(is).into_iter().zip(counts(was)).any(|(is, was)| is > MORE_NOT_FINITE * was)
}

/// The output that got a worse verdict or more NaN, or else the one whose error grew the most, if by
/// the factor. One output's old fault must not hide a new one in another.
fn worsened<'a>(
    rule: &Rule,
    old: &ModeResult,
    new: &'a ModeResult,
    noisy: bool,
) -> Option<&'a str> {
    let factor = rule.factor * if noisy { NOISE } else { 1.0 };
    let growths = new.outputs.iter().filter(|is| is.verdict.is_judged()).filter_map(|is| {
        let was = old.output(&is.name).filter(|was| was.verdict.is_judged())?;
        let is_excused = is_near(was, is, noisy) || rule.rules.regrade(was, is);
        if rule.rules.measures_more(was, is) {
            return is_less_finite(was, is).then_some((f64::INFINITY, is));
        }
        if is.verdict > was.verdict && !is_excused || is_less_finite(was, is) {
            return Some((f64::INFINITY, is));
        }
        // The worst slice shows a fault that a few large elements hide in the relative error.
        let comparable = is.verdict.is_flagged()
            && old.arithmetic == new.arithmetic
            && rule.rules.have_same_budgets();
        let ratios = growth(was.budget_ratio.0, is.budget_ratio.0, 1.0);
        let (before, after) = (was.relative_error.0, is.relative_error.0);
        // The floor takes parsing the case's id, and matters only to an error that grew.
        let errors = growth(
            before,
            after,
            if after >= factor * before { least_error(new, is) } else { before },
        );
        let negligible = is.budget_ratio.0 < NEGLIGIBLE_RATIO && old.arithmetic == new.arithmetic;
        (!negligible).then_some((if comparable { errors.max(ratios) } else { errors }, is))
    });
    let (most, output) = growths.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (most >= factor).then_some(&output.name)
}

/// `new / old`, with an old value of at least `floor`. NaN is as bad as Inf.
fn growth(old: f64, new: f64, floor: f64) -> f64 {
    match (old.is_finite(), new.is_finite()) {
        (true, true) => new / old.max(floor),
        (true, false) => f64::INFINITY,
        (false, _) => 1.0,
    }
}

/// The relative error of a correctly rounded output, about half its unit roundoff. Less is luck.
fn least_error(result: &ModeResult, output: &OutputResult) -> f64 {
    let dtype = result.dtype.as_deref().or(result.field("dtype")).unwrap_or("f32");
    let case =
        result.case.parse().or_else(|_| Case::example(&result.op, &format!(",dtype={dtype}")));
    let stored = case.ok().and_then(|case| case.output_dtype(&output.name));
    stored.or(dtype.parse().ok()).unwrap_or(Dtype::F32).unit_roundoff() / 2.0
}

/// Whether two verdicts differ only because the mode sits at a threshold.
fn is_hop(better: &ModeResult, worse: &ModeResult, noisy: bool) -> bool {
    let crossed = |is: &&OutputResult| is.verdict.is_judged() && is.verdict > better.verdict;
    let near =
        |is: &OutputResult| better.output(&is.name).is_some_and(|was| is_near(was, is, noisy));
    worse.verdict != Verdict::Crashed
        && worse.stray_writes.is_empty()
        && worse.outputs.iter().any(|output| crossed(&output))
        && worse.outputs.iter().filter(crossed).all(near)
}

fn is_near(better: &OutputResult, worse: &OutputResult, noisy: bool) -> bool {
    let allowed = if noisy { NOISE } else { SMALL_MOVE };
    worse.nan_count <= better.nan_count
        && worse.inf_count <= better.inf_count
        && worse.relative_error.0 <= allowed * better.relative_error.0
        && worse.excess() > 1.0
        && worse.excess() <= allowed * better.excess()
}

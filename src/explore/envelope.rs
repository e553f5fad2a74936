//! Sweeps one quantity over its whole range, then bisects every change of verdict.

use super::axis::Axis;
use super::model::{Curve, Point, Span, Sweep};
use super::trials::Trials;
use super::variant::Variant;
use crate::judge::{Number, Verdict};
use crate::report::ModeResult;
use crate::tensor::dims_text;

/// Enough to narrow any gap of the first grid down to neighbours.
const ROUNDS: usize = 8;
/// More than any sweep spans.
const MILD_DECADES: f64 = 1e3;

pub fn sweep(trials: &mut Trials, start: &Variant, axis: Axis, modes: &[String]) -> Sweep {
    let blank = |mode: &String| Curve { mode: mode.clone(), spans: Vec::new(), points: Vec::new() };
    let mut curves: Vec<Curve> = modes.iter().map(blank).collect();
    let mut wanted: Vec<(f64, Vec<String>)> =
        axis.grid(trials, start).into_iter().map(|at| (at, modes.to_vec())).collect();
    for _ in 0..=ROUNDS {
        for (at, modes) in wanted {
            let Some(variant) = axis.variant(start, at) else { continue };
            let shape =
                matches!(axis, Axis::Length(_)).then(|| dims_text(variant.case.op().shape()));
            for result in trials.results(&variant, &modes) {
                let curve = curves.iter_mut().filter(|curve| curve.mode == result.mode);
                curve.for_each(|curve| curve.points.push(point(at, shape.clone(), &result)));
            }
        }
        curves.iter_mut().for_each(|curve| curve.points.sort_by(|a, b| a.at.total_cmp(&b.at)));
        wanted = midpoints(&curves, |low, high| axis.between(start, low, high));
    }
    curves.iter_mut().for_each(|curve| curve.spans = spans(&curve.points));
    curves.retain(|curve| !curve.points.is_empty());
    let (case, start) = (start.to_string(), axis.value(start));
    Sweep { axis: axis.key(), title: axis.title(), case, start, curves }
}

fn point(at: f64, shape: Option<String>, result: &ModeResult) -> Point {
    let (output, unmeasured) = (result.worst_output(), Number(f64::INFINITY));
    Point {
        at,
        shape,
        verdict: result.verdict,
        output: output.map(|output| output.name.clone()).unwrap_or_default(),
        relative_error: output.map_or(unmeasured, |output| output.relative_error),
        budget_ratio: output.map_or(unmeasured, |output| output.budget_ratio),
        result: result.clone(),
    }
}

/// The next values to try, each with the modes whose verdict changes around it.
fn midpoints(
    curves: &[Curve],
    between: impl Fn(f64, f64) -> Option<f64>,
) -> Vec<(f64, Vec<String>)> {
    let mut wanted: Vec<(f64, Vec<String>)> = Vec::new();
    for curve in curves {
        let changes = curve.points.windows(2).filter(|pair| pair[0].verdict != pair[1].verdict);
        for at in changes.filter_map(|pair| between(pair[0].at, pair[1].at)) {
            match wanted.iter_mut().find(|entry| entry.0 == at) {
                Some(entry) => entry.1.push(curve.mode.clone()),
                None => wanted.push((at, vec![curve.mode.clone()])),
            }
        }
    }
    wanted
}

fn spans(points: &[Point]) -> Vec<Span> {
    let span = |run: &[Point]| Span {
        verdict: run[0].verdict,
        from: run[0].at,
        to: run[run.len() - 1].at,
    };
    points.chunk_by(|a, b| a.verdict == b.verdict).map(span).collect()
}

/// A stretch of flagged points that does not hold the sweep's start.
pub struct Breach {
    /// Decades from the start to its witness. Stretches that never destroy count as further away.
    pub distance: f64,
    /// Where it is best probed: the nearest destroying point, or else the worst one.
    pub at: f64,
    /// The nearest point with the same verdict that lies a decade or more beyond.
    pub deeper: Option<f64>,
}

/// `start_fails` says whether the mode is flagged on the case that the sweep starts from.
pub fn breaches(start: f64, start_fails: bool, curve: &Curve) -> Vec<Breach> {
    let start = start.max(curve.points.first().map_or(0.0, |first| first.at));
    let distance = |point: &Point| (point.at / start).log10().abs();
    let breach = |run: &[Point]| {
        let nearest = run.iter().map(distance).fold(f64::INFINITY, f64::min);
        let destroying = run.iter().filter(|point| point.verdict == Verdict::Destroying);
        let worst = || run.iter().max_by(|a, b| a.budget_ratio.0.total_cmp(&b.budget_ratio.0));
        let witness =
            destroying.min_by(|a, b| distance(a).total_cmp(&distance(b))).or_else(worst)?;
        let is_new = witness.verdict.is_flagged() && !(start_fails && nearest == 0.0);
        let penalty = if witness.verdict == Verdict::Destroying { 0.0 } else { MILD_DECADES };
        let is_deeper = |point: &&Point| {
            point.verdict == witness.verdict && distance(point) >= distance(witness) + 1.0
        };
        let deeper =
            run.iter().filter(is_deeper).min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let (distance, deeper) = (distance(witness) + penalty, deeper.map(|point| point.at));
        is_new.then_some(Breach { distance, at: witness.at, deeper })
    };
    let runs = curve.points.chunk_by(|a, b| a.verdict.is_flagged() == b.verdict.is_flagged());
    runs.filter_map(breach).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Verdict::{Degraded, Destroying, Ok};

    #[test]
    fn every_failing_stretch_is_found_when_error_is_not_monotonic() {
        let verdicts = [Destroying, Destroying, Degraded, Ok, Ok, Degraded, Ok, Destroying];
        let points = (0..).zip(verdicts).map(|(power, verdict)| {
            point(10f64.powi(power), None, &ModeResult { verdict, ..ModeResult::default() })
        });
        let curve = Curve { mode: "a".into(), spans: Vec::new(), points: points.collect() };
        assert_eq!(spans(&curve.points).len(), 6);
        let found: Vec<_> = breaches(1e3, false, &curve).iter().map(|b| (b.at, b.deeper)).collect();
        assert_eq!(found, [(1e1, Some(1.0)), (1e5, None), (1e7, None)]);
        assert_eq!(midpoints(&[curve], |low, _| Some(2.0 * low)).len(), 5);
    }
}

//! A report's findings, each with the sound modes beside it, and grouped by mode.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::exposure::Exposure;
use super::groups::{group_by, tally};
use super::job_scale::JobScales;
use super::{ModeResult, Report};
use crate::judge::{Arithmetic, OutputResult, Verdict};

/// A flagged or crashed result, with the modes that passed the same case.
#[derive(Clone, Copy, Debug)]
pub struct Finding<'a> {
    pub result: &'a ModeResult,
    /// The fastest `ok` mode that is most like it: the same arithmetic, back end and API.
    pub sound: Option<&'a ModeResult>,
    /// The fastest `ok` mode that its user can switch to.
    pub fastest: Option<&'a ModeResult>,
}

fn time(result: &ModeResult) -> f64 {
    result.time_us.unwrap_or(f64::INFINITY)
}

/// The `ok` modes of a case that could take the place of `result`: first those with its arithmetic,
/// back end and API, and among equals the fastest.
pub fn sound_modes<'a>(result: &ModeResult, case: &[&'a ModeResult]) -> Vec<&'a ModeResult> {
    let tf32_allowed = result.field("tf32") != Some("false");
    // A mode that is `ok` only under TF32's wider budget is no remedy unless it errs less.
    let is_usable = |other: &&ModeResult| {
        let is_fit = other.arithmetic == Arithmetic::Native
            || tf32_allowed
                && (result.arithmetic == Arithmetic::Tf32
                    || other.errs_less_than(result, None) != Some(false));
        other.verdict == Verdict::Ok && is_fit
    };
    let distance = |other: &ModeResult| {
        let api = other.is_engine() != result.is_engine();
        (other.arithmetic != result.arithmetic, other.backend() != result.backend(), api)
    };
    let mut sound: Vec<_> = case.iter().copied().filter(is_usable).collect();
    sound.sort_by(|a, b| distance(a).cmp(&distance(b)).then(time(a).total_cmp(&time(b))));
    sound
}

impl<'a> Finding<'a> {
    /// `case` are all results of the finding's case.
    pub fn new(result: &'a ModeResult, case: &[&'a ModeResult]) -> Self {
        let sound = sound_modes(result, case);
        let within_reach = sound.iter().copied().filter(|other| result.can_switch_to(other));
        let fastest = within_reach.min_by(|a, b| time(a).total_cmp(&time(b)));
        Self { result, sound: sound.first().copied(), fastest }
    }

    /// The worst of the outputs that are over budget. Among degraded ones that has the largest
    /// error, which is what decides whether the result is minor.
    pub fn output(&self) -> Option<&'a OutputResult> {
        let worst = self.result.worst_output().filter(|output| output.verdict.is_flagged())?;
        let degraded = self.result.outputs.iter().filter(|it| it.verdict == Verdict::Degraded);
        match worst.verdict {
            Verdict::Degraded => degraded.max_by(|a, b| a.error_size().total_cmp(&b.error_size())),
            _ => Some(worst),
        }
    }

    /// Why an output that is within its budget is flagged, as when a dropout mask is not random.
    pub fn failed_test(&self) -> Option<&'a str> {
        self.output()
            .filter(|output| output.excess() <= 1.0 && output.relative_error.0.is_finite())?
            .reason
            .as_deref()
    }

    /// The sound mode's relative error on that output.
    pub fn sound_error(&self) -> Option<f64> {
        Some(self.sound?.output(&self.output()?.name)?.error_size())
    }

    /// Orders by verdict, then by error, the worst first.
    pub fn worst_first(&self, other: &Self) -> Ordering {
        let error = |finding: &Self| match finding.output() {
            Some(output) if !output.error_size().is_nan() => output.error_size(),
            _ => f64::INFINITY,
        };
        other.result.verdict.cmp(&self.result.verdict).then(error(other).total_cmp(&error(self)))
    }

    /// The layer's or the block's name.
    pub fn layer(&self) -> Option<&'a str> {
        self.result.name.as_deref()
    }

    /// The input family, with the fills that the config changed.
    pub fn inputs(&self) -> String {
        if self.result.has_real_tensors() {
            return "real tensors".into();
        }
        if self.result.is_at_job_scale() {
            return "your scales".into();
        }
        let parts: Vec<_> =
            self.result.field("inputs").into_iter().chain(self.result.fills()).collect();
        if parts.is_empty() { "normal".into() } else { parts.join(" ") }
    }
}

/// How many cases each mode destroys or crashes on, so that no advice hides that.
#[derive(Default)]
pub struct Faults<'a>(HashMap<(ModeKey<'a>, &'a str), usize>);

impl<'a> Faults<'a> {
    pub fn of(results: impl IntoIterator<Item = &'a ModeResult>) -> Self {
        let grave = results.into_iter().filter(|result| result.is_grave());
        Self(tally(grave.map(|it| (mode_key(it), it.mode.as_str()))).into_iter().collect())
    }

    /// Whether the result is `ok`, in a mode that has none.
    pub fn is_sound(&self, result: &'a ModeResult) -> bool {
        result.verdict == Verdict::Ok && self.count(result) == 0
    }

    pub fn count(&self, like: &'a ModeResult) -> usize {
        self.0.get(&(mode_key(like), like.mode.as_str())).copied().unwrap_or(0)
    }
}

/// Findings that belong together.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    /// Worst first, and never empty.
    pub findings: Vec<Finding<'a>>,
}

pub(super) type ModeKey<'a> = (&'a str, &'a str, &'a str);

/// A mode with its knob and math variants. Engines are numbered anew in each pass, and each stored
/// bundle stands alone.
pub(super) fn mode_key(result: &ModeResult) -> ModeKey<'_> {
    let within = match result {
        _ if result.is_bundle() => &result.case,
        _ if result.is_engine() => &result.pass,
        _ => "",
    };
    (&result.op, within, result.family())
}

impl<'a> Group<'a> {
    pub fn worst(&self) -> &Finding<'a> {
        &self.findings[0]
    }

    /// The values that the findings have, the worst finding's first.
    pub fn distinct<T>(&self, of: impl Fn(&Finding<'a>) -> Option<T>) -> Vec<T>
    where
        T: std::hash::Hash + Eq + Clone,
    {
        let groups = group_by(self.findings.iter().filter_map(of), T::clone);
        groups.into_iter().flat_map(|group| group.into_iter().take(1)).collect()
    }

    /// The mode's full name if all findings share it, and otherwise the part that they share.
    /// Stored tensors go by their file's name.
    pub fn mode(&self) -> String {
        let worst = self.worst().result;
        if worst.is_bundle() {
            return worst.case.clone();
        }
        let results = || self.findings.iter().map(|finding| finding.result);
        if results().all(|result| result.mode == worst.mode) {
            return worst.mode.clone();
        }
        let sums = worst.f16_suffix().filter(|_| results().all(ModeResult::adds_in_f16));
        format!("{}{}", worst.family(), sums.unwrap_or_default())
    }

    /// The op, with the pass if all findings share it.
    pub fn operation(&self) -> String {
        let op = &self.worst().result.op;
        match self.distinct(|finding| Some(&finding.result.pass))[..] {
            [pass] if !op.ends_with(pass.as_str()) => format!("{op} {pass}"),
            _ => op.clone(),
        }
    }

    /// The number of cases with a finding.
    pub fn cases_flagged(&self) -> usize {
        self.distinct(|finding| Some(&finding.result.case)).len()
    }

    /// The inputs that set the findings off, the worst first. Drawn fills are too many to name.
    pub fn inputs(&self) -> Vec<String> {
        self.distinct(|finding| match finding.result {
            it if it.drawn && it.fills().next().is_some() => Some("drawn fills".into()),
            _ => Some(finding.inputs()),
        })
    }

    /// The layers that have findings, the worst first.
    pub fn layers(&self) -> Vec<&'a str> {
        let names = self.distinct(Finding::layer).into_iter().flat_map(|name| name.split(", "));
        group_by(names, |&name| name).into_iter().map(|same| same[0]).collect()
    }
}

/// The findings of these cases, each with who is exposed to it.
pub fn exposed<'a>(
    cases: &[Vec<&'a ModeResult>],
    scales: &JobScales,
) -> Vec<(Exposure, Finding<'a>)> {
    let of_case = |case: &Vec<&'a ModeResult>| -> Vec<_> {
        let flagged = case.iter().filter(|result| result.is_finding());
        flagged.map(|result| Finding::new(result, case)).collect()
    };
    let place = |finding: Finding<'a>| match finding.result.waived {
        Some(_) => (Exposure::Waived, finding),
        None => (Exposure::of(&finding, scales), finding),
    };
    cases.iter().flat_map(of_case).map(place).collect()
}

/// Every finding of the report by its mode, the most urgent first.
pub fn groups(report: &Report) -> Vec<Group<'_>> {
    let cases = report.cases();
    let mut all = exposed(&cases, &JobScales::of(&cases));
    all.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.worst_first(&b.1)));
    let groups = group_by(all.into_iter(), |entry| (entry.0, mode_key(entry.1.result)));
    let group = |entries: Vec<(_, _)>| Group { findings: entries.iter().map(|e| e.1).collect() };
    groups.into_iter().map(group).collect()
}

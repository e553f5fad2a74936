//! What to change about a finding. Only a change that the same audit found `ok` is a remedy.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::ModeResult;
use super::findings::{Finding, sound_modes};
use super::groups::{group_by, tally};
use super::job_scale::CHANNELS_LAST_RANKS;
use crate::judge::{Arithmetic, Verdict};

/// The cheapest to make come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change<'a> {
    /// Autotuning off.
    NoAutotuning,
    /// The incoming gradient in the output's memory order.
    GradientOrder,
    ChannelsLast,
    ChannelsFirst,
    F32Parameters,
    /// A copy of a sliced tensor.
    Packed,
    /// The same legacy convolution, with its sums in f32.
    F32Sums,
    /// Whatever runs when no mode is named.
    DefaultPick,
    /// The engine blocked, so that another runs.
    OtherEngine,
    Mode(&'a str),
    /// A job's compiled code is fused, so an op compiled by itself is weak evidence.
    Compile,
    F32,
}

const OF_THE_CASE: [Change; 6] = [
    Change::GradientOrder,
    Change::ChannelsLast,
    Change::ChannelsFirst,
    Change::F32Parameters,
    Change::Packed,
    Change::F32,
];

#[derive(Clone, Copy, Debug)]
pub struct Remedy<'a> {
    pub change: Change<'a>,
    /// The worst finding that it cures, and what ran in its place.
    pub example: (&'a ModeResult, &'a ModeResult),
    /// The cases on which it was `ok`.
    pub cured: usize,
    /// The op's other cases on which it brings a result that is destroying or crashes.
    pub own_faults: usize,
}

pub enum Trial<'a> {
    Cures(&'a ModeResult),
    /// The audit has no result of it for this case.
    Untried,
    Fails,
}

impl Change<'_> {
    /// The case id after the change.
    fn apply(self, result: &ModeResult) -> String {
        let (id, layout) = (&result.case, result.field("layout"));
        let is_futile =
            |from| layout != Some(from) || !CHANNELS_LAST_RANKS.contains(&result.rank());
        if self == Self::ChannelsLast && is_futile("nchw")
            || self == Self::ChannelsFirst && is_futile("nhwc")
        {
            return id.clone();
        }
        let field = |pair: &'_ str| match (self, pair.split_once('=')?) {
            (Self::ChannelsLast | Self::ChannelsFirst, (key, _)) if key.ends_with("_layout") => {
                None
            }
            (Self::ChannelsLast | Self::Packed, ("view", "sliced"))
            | (Self::GradientOrder, ("dy_layout", _) | ("view", "expanded"))
            | (Self::F32Parameters | Self::F32, ("parameter_dtype", _)) => None,
            (Self::ChannelsLast, ("layout", "nchw")) => Some("layout=nhwc".to_owned()),
            (Self::ChannelsFirst, ("layout", "nhwc")) => Some("layout=nchw".to_owned()),
            (Self::F32, ("dtype", "f16" | "bf16")) => Some("dtype=f32".to_owned()),
            _ => Some(pair.to_owned()),
        };
        id.split(',').filter_map(field).collect::<Vec<_>>().join(",")
    }
}

/// The results of an audit, in which remedies are looked up.
pub struct Remedies<'a> {
    cases: HashMap<&'a str, Vec<&'a ModeResult>>,
    /// The results that are destroying or crashed.
    faults: Vec<&'a ModeResult>,
}

impl<'a> Remedies<'a> {
    pub fn new(results: impl Iterator<Item = &'a ModeResult>) -> Self {
        let (mut cases, mut faults) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for result in results {
            cases.entry(result.case.as_str()).or_default().push(result);
            faults.extend(result.is_grave().then_some(result));
        }
        Self { cases, faults }
    }

    pub(super) fn case(&self, id: &str) -> &[&'a ModeResult] {
        self.cases.get(id).map_or(&[], Vec::as_slice)
    }

    /// The change that cures the most of these findings. Among equals it is one that leaves the
    /// framework a choice of kernels, then one that brings no fault, the cheapest, and the fastest.
    pub fn best(&self, findings: &[Finding<'a>]) -> Option<Remedy<'a>> {
        let proposals = findings.iter().flat_map(|finding| self.proposals(finding.result));
        let remedies =
            tally(proposals).into_iter().filter_map(|(it, _)| self.measure(it, findings));
        remedies.min_by_key(|remedy| {
            let kind =
                if let Change::Mode(_) = remedy.change { Change::Mode("") } else { remedy.change };
            let (from, to) = remedy.example;
            // Only a program that calls the library itself can name an algorithm.
            let names_algorithm = kind == Change::Mode("") && from.is_tunable() && to.is_tunable();
            // No switch selects it, so the model would have to be rewritten.
            let is_rewrite = kind == Change::Mode("")
                && to.is_framework()
                && !to.default_pick
                && to.traits.select.is_none();
            let is_last_resort = remedy.change >= Change::Compile || names_algorithm || is_rewrite;
            let is_unlike = (!to.is_framework(), to.arithmetic != from.arithmetic);
            let time = to.time_us.unwrap_or(f64::INFINITY).to_bits();
            let risks = (to.traits.holds_to_kernel, remedy.own_faults > 0);
            (is_last_resort, Reverse(remedy.cured), risks, kind, is_unlike, time)
        })
    }

    /// The changes that whoever runs this mode can make.
    fn proposals(&self, result: &'a ModeResult) -> Vec<Change<'a>> {
        let mut changes = Vec::new();
        let is_tuned = result.tuner_candidate || result.traits.picks_by_timing || !result.used;
        if result.is_tunable() && is_tuned && !result.default_pick {
            changes.push(Change::NoAutotuning);
        } else if !result.default_pick && !result.used {
            changes.push(Change::DefaultPick);
        }
        changes.extend(result.adds_in_f16().then_some(Change::F32Sums));
        let is_its_engine = |other: &&ModeResult| other.is_engine() && other.is_same_kernel(result);
        if result.is_engine()
            || result.is_tunable() && self.case(&result.case).iter().any(is_its_engine)
        {
            changes.push(Change::OtherEngine);
        }
        if result.is_framework() || result.default_pick {
            changes.extend(OF_THE_CASE);
        }
        for other in sound_modes(result, self.case(&result.case)) {
            // An engine has no name that a program can pass, and an autotuner's pick is a draw.
            let is_other_api = result.is_engine() && other.backend() == result.backend();
            let is_nameable = !(other.is_engine() || other.traits.picks_by_timing || is_other_api);
            changes.extend((is_nameable && result.can_switch_to(other)).then_some(
                if other.traits.compiled { Change::Compile } else { Change::Mode(&other.mode) },
            ));
        }
        changes
    }

    /// Whether `other` is what runs after the change, on a case that has the change made.
    fn is_result_of(change: Change, result: &ModeResult, other: &ModeResult) -> bool {
        let is_default = other.default_pick && result.can_switch_to(other);
        match change {
            Change::Mode(mode) => other.mode == mode,
            Change::F32Sums => result.traits.with_f32_sums.as_ref() == Some(&other.mode),
            Change::Compile => other.traits.compiled,
            Change::NoAutotuning | Change::DefaultPick => is_default,
            Change::OtherEngine => {
                other.is_engine()
                    && other.is_tunable() == result.is_tunable()
                    && other.verdict == Verdict::Ok
            }
            _ if result.is_framework() => other.mode == result.mode,
            _ => is_default && other.backend() == result.backend(),
        }
    }

    pub fn trial(&self, change: Change, result: &'a ModeResult) -> Trial<'a> {
        let id = change.apply(result);
        if OF_THE_CASE.contains(&change) && id == result.case {
            return Trial::Fails;
        }
        let after = self.case(&id).iter().filter(|other| Self::is_result_of(change, result, other));
        let time = |other: &&&ModeResult| other.time_us.unwrap_or(f64::INFINITY).to_bits();
        let Some(&other) = after.min_by_key(time) else { return Trial::Untried };
        // To be `ok` is no gain under TF32's wider budget, or beside a result that is `ok` too.
        let widens = other.arithmetic == Arithmetic::Tf32 && result.arithmetic != Arithmetic::Tf32;
        let is_better =
            result.is_finding() && !widens || other.errs_less_than(result, None) != Some(false);
        if other.verdict == Verdict::Ok && is_better { Trial::Cures(other) } else { Trial::Fails }
    }

    fn measure(&self, change: Change<'a>, findings: &[Finding<'a>]) -> Option<Remedy<'a>> {
        let cure = |finding: &Finding<'a>| match self.trial(change, finding.result) {
            Trial::Cures(other) => Some((finding.result, other)),
            _ => None,
        };
        let example = findings.iter().find_map(cure)?;
        // A fault that the mode has too is none that the change brings.
        let is_as_bad = |it: &&ModeResult| {
            let is_as_usual = matches!(change, Change::Packed | Change::GradientOrder);
            it.mode == example.0.mode
                && it.is_grave()
                && (is_as_usual || !OF_THE_CASE.contains(&change))
        };
        let faults = self.faults.iter().filter(|other| {
            other.op == example.0.op
                && Self::is_result_of(change, example.0, other)
                && change.apply(other) == other.case
                && !self.case(&other.case).iter().any(is_as_bad)
        });
        let cases = group_by(findings.iter(), |finding| &finding.result.case);
        let cured = cases.iter().filter(|case| case.iter().all(|it| cure(it).is_some())).count();
        let own_faults = HashSet::<_>::from_iter(faults.map(|other| &other.case)).len();
        Some(Remedy { change, example, cured, own_faults })
    }
}

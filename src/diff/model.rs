//! The diff. Released fields keep their names and meaning.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backends::words::LIBRARY;
use crate::error::Exit;
use crate::judge::{Number, Verdict};
use crate::report::{Environment, ModeResult, Reach, Report, Threshold};

/// The outcome of `bnaudit diff` or `bnaudit gate`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diff<'a> {
    /// The version of this format.
    pub schema: u32,
    /// Whether it is complete and no change fails.
    pub passed: bool,
    /// Whether everything that the old report covered could be compared.
    pub complete: bool,
    /// What could not be compared.
    pub gaps: Vec<Gap<'a>>,
    pub threshold: Threshold,
    /// By how much an error had to grow to be a regression.
    pub factor: f64,
    pub old: &'a Environment,
    pub new: &'a Environment,
    pub environment_changes: Vec<EnvironmentChange>,
    /// The number of results that were matched with one of the other side.
    pub compared: usize,
    /// For a captured job: how much of it the new side audited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<String>,
    /// How far the new side's drawn cases reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Reach>,
    /// Waivers that do nothing.
    pub warnings: Vec<String>,
    /// What the comparison does not cover, though nothing was lost.
    pub notes: Vec<String>,
    /// By kind, then in the order of the cases. One result may have changes of several kinds.
    pub changes: Vec<Change<'a>>,
    /// The ids of both sides' cases.
    #[serde(skip)]
    pub cases: Vec<&'a str>,
    /// Every matched result, changed or not.
    #[serde(skip)]
    pub pairs: Vec<Pair<'a>>,
    /// The new side's results, by case.
    #[serde(skip)]
    pub new_cases: Vec<Vec<&'a ModeResult>>,
    /// It was read back from JSON, so it has no result that did not change.
    #[serde(skip)]
    pub is_stored: bool,
    /// The one that was stored with it.
    #[serde(skip)]
    pub summary: Option<&'a serde_json::Value>,
}

fn by_case<'a>(modes: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, Vec<String>> {
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for (case, mode) in modes {
        cases.entry(case.to_owned()).or_default().push(mode.to_owned());
    }
    cases
}

impl Diff<'_> {
    /// By case, the modes that may vary from run to run and look worse, so that only more runs can tell.
    pub fn doubtful_modes(&self) -> BTreeMap<String, Vec<String>> {
        let doubtful = self.pairs.iter().filter(|pair| pair.is_doubtful);
        by_case(doubtful.flat_map(|Pair { old, new, .. }| {
            [old.mode, new.mode].map(|mode| (new.result.case.as_str(), mode))
        }))
    }

    /// By case, the modes that look markedly slower.
    pub fn slower_modes(&self) -> BTreeMap<String, Vec<String>> {
        let slower = self.changes.iter().filter(|change| change.kind == Kind::Slower);
        by_case(slower.map(|change| (change.case, change.mode)))
    }

    /// The new side as the next gate's baseline. A job's modes were named under the old library,
    /// so their counterparts under the new one become the modes that it uses.
    pub fn next_baseline(&self, new: &Report) -> Report {
        let mut next = new.clone();
        if self.old.wrong_library().is_none() && self.new.wrong_library().is_some() {
            let used = self.pairs.iter().filter(|pair| pair.old.result.used);
            let used = HashSet::<_>::from_iter(used.map(|it| (&it.new.result.case, it.new.mode)));
            for result in &mut next.results {
                result.used |= used.contains(&(&result.case, &*result.mode));
            }
            next.environment.logged_cudnn =
                Vec::from_iter(self.new.components.get(LIBRARY).cloned());
        }
        next
    }

    pub fn exit(&self) -> Exit {
        match (self.changes.iter().any(|change| change.fails), self.complete) {
            (true, _) => Exit::Findings,
            (false, false) => Exit::Incomplete,
            (false, true) => Exit::Clean,
        }
    }
}

/// One mode on both sides, with the output whose error moved the most.
#[derive(Clone, Copy, Debug)]
pub struct Pair<'a> {
    pub old: Side<'a>,
    pub new: Side<'a>,
    /// What became of its accuracy. `None` if it is `ok` with the same bits.
    pub kind: Option<Kind>,
    /// It varies from run to run, or may since it ran once, and would have regressed if it did not.
    pub is_doubtful: bool,
}

/// Lost coverage, or another reason why the two sides do not compare.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gap<'a> {
    /// Absent where it concerns a whole report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<&'a str>,
    pub cause: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EnvironmentChange {
    pub what: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// Only `regressed` can fail.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Regressed,
    Improved,
    DefaultPickChanged,
    ArithmeticChanged,
    DeterminismChanged,
    Added,
    Gone,
    Renumbered,
    /// A mode crossed a threshold that it was near, its reruns on the two sides overlap, or an
    /// autotuned one chose another kernel in the same environment.
    Noise,
    /// An error grew but is still `ok`, on a drawn case or on harsher inputs than a captured job's.
    Grew,
    /// A fault on both sides.
    StillFlagged,
    BitsChanged,
    Slower,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Regressed => "Regressed",
            Self::Improved => "Improved",
            Self::DefaultPickChanged => "Default pick changed",
            Self::ArithmeticChanged => "Arithmetic changed",
            Self::DeterminismChanged => "Determinism changed",
            Self::Added => "Modes added",
            Self::Gone => "Modes gone",
            Self::Renumbered => "Engines renumbered",
            Self::Noise => "Noise and small moves",
            Self::Grew => "Grew but still ok, on drawn or harsher inputs",
            Self::StillFlagged => "Faults on both sides",
            Self::BitsChanged => "Bits changed only",
            Self::Slower => "Markedly slower",
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Change<'a> {
    pub kind: Kind,
    pub case: &'a str,
    /// The config block's `name`, or the bundle's `layer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    /// The mode's new name, or its old one if it is gone.
    pub mode: &'a str,
    /// What changed, in words.
    pub detail: String,
    /// Whether it makes the command exit 1.
    pub fails: bool,
    /// Whether the case's default pick has a worse verdict than the old default had.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(default)]
    pub worse_default: bool,
    /// The reason of the waiver that covers this regression.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
    /// For a regression, the modes of its back end that are `ok` on the new side, the most alike first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub sound_modes: Vec<&'a str>,
    pub old: Option<Side<'a>>,
    pub new: Option<Side<'a>>,
    #[serde(skip)]
    pub(super) subject: &'a ModeResult,
}

impl<'a> Change<'a> {
    pub(super) fn about(kind: Kind, subject: &'a ModeResult, detail: String) -> Self {
        Self {
            kind,
            case: &subject.case,
            name: subject.name.as_deref(),
            mode: &subject.mode,
            detail,
            fails: false,
            worse_default: false,
            waived: None,
            sound_modes: Vec::new(),
            old: None,
            new: None,
            subject,
        }
    }

    pub(super) fn between(kind: Kind, old: Side<'a>, new: Side<'a>, detail: String) -> Self {
        Self { old: Some(old), new: Some(new), ..Self::about(kind, new.result, detail) }
    }

    pub(super) fn arrival(kind: Kind, new: &'a ModeResult, detail: String) -> Self {
        Self { new: Some(Side::worst(new)), ..Self::about(kind, new, detail) }
    }

    pub(super) fn departure(old: &'a ModeResult, detail: String) -> Self {
        Self { old: Some(Side::worst(old)), ..Self::about(Kind::Gone, old, detail) }
    }

    /// The new result, or the old one if it is gone.
    pub fn subject(&self) -> &'a ModeResult {
        self.subject
    }
}

/// A result, with the output that the change is about.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Side<'a> {
    pub mode: &'a str,
    pub verdict: Verdict,
    pub default_pick: bool,
    pub output: Option<&'a str>,
    pub relative_error: Option<Number>,
    pub budget_ratio: Option<Number>,
    pub time_us: Option<f64>,
    #[serde(skip)]
    pub result: &'a ModeResult,
}

impl<'a> Side<'a> {
    pub(super) fn new(result: &'a ModeResult, output: Option<&str>) -> Self {
        let output = output.and_then(|name| result.output(name));
        Self {
            mode: &result.mode,
            verdict: result.verdict,
            default_pick: result.default_pick,
            output: output.map(|output| output.name.as_str()),
            relative_error: output.map(|output| output.relative_error),
            budget_ratio: output.map(|output| output.budget_ratio),
            time_us: result.time_us,
            result,
        }
    }

    pub(super) fn worst(result: &'a ModeResult) -> Self {
        Self::new(result, result.worst_output().map(|output| output.name.as_str()))
    }
}

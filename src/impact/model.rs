//! What `bnaudit impact` found.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::statistics::{Paired, mean};
use crate::error::Exit;
use crate::judge::Number;

pub const SCHEMA: u32 = 1;
/// One minus the confidence of an interval.
const LEVEL: f64 = 0.05;
/// A loss of this share of the baseline's mean, as from 65% to 63%, is one that people act on.
const NOTABLE: f64 = 0.03;

/// The outcome of `bnaudit impact`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Impact {
    /// The version of this format.
    pub schema: u32,
    /// Whether every arm was compared with the baseline on every seed.
    pub complete: bool,
    /// The reasons why it is not complete.
    pub incomplete: Vec<String>,
    /// bnaudit's version.
    pub bnaudit: String,
    /// The devices and library versions that the job's calls ran on.
    pub software: Vec<String>,
    /// The job, with absolute paths cut down to their file names.
    pub command: Vec<String>,
    /// The pattern that finds the metric.
    pub metric: String,
    pub lower_is_better: bool,
    /// The ops that were routed.
    pub ops: Vec<&'static str>,
    pub seeds: Vec<usize>,
    /// Wall-clock time, without that of resumed runs.
    pub seconds: f64,
    /// The baseline, `exact`, and then each mode that was tried.
    pub arms: Vec<Arm>,
}

/// The runs of the job under one mode.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Arm {
    pub mode: String,
    pub conclusion: Conclusion,
    /// The metric for each seed, or null where that run did not finish.
    pub values: Vec<Option<Number>>,
    /// Null unless every run finished.
    pub mean: Option<Number>,
    /// The mean of this arm's value minus the baseline's on the same seed.
    pub difference: Option<Number>,
    /// The 95% confidence interval of `difference`.
    pub interval: Option<[Number; 2]>,
    /// That interval widened for the number of arms, by Bonferroni's rule. It decides a loss.
    pub corrected_interval: Option<[Number; 2]>,
    /// The calls that went through the mode, by op, over all finished runs.
    pub routed: BTreeMap<String, u64>,
    /// The other calls of the chosen ops, by the reason and then by op.
    pub not_routed: BTreeMap<String, BTreeMap<String, u64>>,
    /// The end of what a failed run printed.
    pub failed_output: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Baseline,
    /// A metric is not finite, or the corrected interval lies wholly on the worse side of zero.
    Loss,
    /// No loss is shown, and the interval rules out one of 3% of the baseline's mean.
    NoLossShown,
    /// No loss is shown, but the interval allows one of 3% of the baseline's mean.
    Undecided,
    /// There is nothing to compare.
    #[default]
    Incomplete,
}

impl Impact {
    pub fn arms_with(&self, conclusion: Conclusion) -> Vec<&str> {
        let arms = self.arms.iter().filter(|arm| arm.conclusion == conclusion);
        arms.map(|arm| arm.mode.as_str()).collect()
    }

    pub fn exit(&self) -> Exit {
        match (self.arms_with(Conclusion::Loss).is_empty(), self.complete) {
            (false, _) => Exit::Findings,
            (true, false) => Exit::Incomplete,
            (true, true) => Exit::Clean,
        }
    }

    /// An arm's value minus the baseline's, for each seed.
    pub fn differences(&self, arm: &Arm) -> Vec<Option<f64>> {
        let baseline = self.arms.iter().take(1).flat_map(|baseline| &baseline.values);
        let pairs = arm.values.iter().zip(baseline);
        pairs.map(|(own, other)| Some((*own)?.0 - (*other)?.0)).collect()
    }
}

impl Arm {
    pub fn new(mode: &str, values: Vec<Option<Number>>) -> Self {
        let mut arm = Self { mode: mode.into(), values, ..Self::default() };
        arm.mean = arm.all_values().map(|values| Number(mean(&values)));
        arm
    }

    fn all_values(&self) -> Option<Vec<f64>> {
        self.values.iter().map(|value| Some((*value)?.0)).collect()
    }

    pub fn diverged_runs(&self) -> usize {
        self.values.iter().flatten().filter(|value| !value.0.is_finite()).count()
    }

    /// The largest loss within `interval`. It is negative if that holds only gains.
    pub fn largest_loss(&self, lower_is_better: bool) -> Option<f64> {
        self.interval.map(|interval| losses(interval, lower_is_better)[1])
    }

    pub fn smallest_loss(&self, lower_is_better: bool) -> Option<f64> {
        self.interval.map(|interval| losses(interval, lower_is_better)[0])
    }

    /// Without a baseline it is the baseline. An error says why finished runs cannot be compared.
    pub fn compare(
        &mut self,
        baseline: Option<&Self>,
        tried: usize,
        lower_is_better: bool,
    ) -> Result<(), &'static str> {
        let Some(baseline) = baseline else {
            let none = self.mean.map(|_| Number(0.0));
            (self.conclusion, self.difference) = (Conclusion::Baseline, none);
            self.interval = none.map(|zero| [zero; 2]);
            self.corrected_interval = self.interval;
            return Ok(());
        };
        let Some(exact) = baseline.all_values() else { return Ok(()) };
        if self.diverged_runs() > 0 {
            self.conclusion = Conclusion::Loss;
            self.difference = Some(Number(f64::NAN));
            self.interval = Some([Number(f64::NAN); 2]);
            self.corrected_interval = self.interval;
            return Ok(());
        }
        let Some(own) = self.all_values() else { return Ok(()) };
        let paired = Paired::of(&own, &exact).ok_or(
            "the metric is the same on every seed, so noise cannot be told from a loss. Choose a \
             finer metric, or let the job take its seed from BNAUDIT_SEED",
        )?;
        let [interval, corrected] =
            [LEVEL, LEVEL / tried as f64].map(|level| paired.interval(level).map(Number));
        self.conclusion = if losses(corrected, lower_is_better)[0] > 0.0 {
            Conclusion::Loss
        } else if losses(interval, lower_is_better)[1] < NOTABLE * mean(&exact).abs() {
            Conclusion::NoLossShown
        } else {
            Conclusion::Undecided
        };
        self.difference = Some(Number(paired.difference));
        (self.interval, self.corrected_interval) = (Some(interval), Some(corrected));
        Ok(())
    }
}

/// An interval of differences as the smallest and the largest loss.
fn losses([Number(low), Number(high)]: [Number; 2], lower_is_better: bool) -> [f64; 2] {
    if lower_is_better { [low, high] } else { [-high, -low] }
}

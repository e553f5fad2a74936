//! One finding in words.

use super::remedy::beware;
use crate::judge::{Arithmetic, SLICE_LIMIT, Verdict};
use crate::report::findings::{Faults, Finding};
use crate::text::{percent, rough, thousands};

impl Finding<'_> {
    /// What went wrong, in a few words: `dbeta is 366% off`.
    pub fn symptom(&self) -> String {
        let Some(output) = self.output() else {
            return match (self.result.verdict, &self.result.reason) {
                (Verdict::Crashed, _) => "it crashes".into(),
                (_, reason) => reason.clone().unwrap_or_else(|| "no reason given".into()),
            };
        };
        if let Some(test) = self.failed_test() {
            return format!("the random mask is wrong: {test}");
        }
        let name = &output.name;
        match (output.nan_count.saturating_sub(output.unjudged), output.error_size()) {
            (nans @ 1.., _) => format!("{name} has {} NaN", thousands(nans as usize)),
            (_, error) if output.error_of_terms.is_some() && error.is_finite() => {
                format!("{name}, whose terms cancel, is off by {} of their size", percent(error))
            }
            (_, error @ 100.0..f64::INFINITY) => {
                format!("{name} is off by {}× its size", rough(error))
            }
            (_, error) if error.is_finite() => format!("{name} is {} off", percent(error)),
            _ if output.inf_count > 0 => {
                format!("{name} has {} Inf", thousands(output.inf_count as usize))
            }
            _ => format!("{name} is wholly wrong"),
        }
    }

    /// The same with the kind of output: `gradient dbeta is 366% off`.
    pub fn plain_symptom(&self) -> String {
        let kind = match self.output().filter(|_| self.failed_test().is_none()) {
            Some(it) if it.name.starts_with('d') && self.result.pass.contains("backward") => {
                "gradient "
            }
            Some(_) => "output ",
            None => "",
        };
        format!("{kind}{}", self.symptom())
    }

    /// The broken part of the rule, beside a sound mode's error.
    pub fn measures(&self) -> Vec<String> {
        let Some(output) = self.output() else {
            return Vec::from_iter(
                self.result.reason.clone().filter(|_| self.result.verdict == Verdict::Crashed),
            );
        };
        let ratio = output.budget_ratio.0;
        let excess = match output.reason.clone() {
            _ if !ratio.is_finite() || self.failed_test().is_some() => None,
            _ if ratio > SLICE_LIMIT => Some(format!("{}× its budget", rough(ratio))),
            reason => reason,
        };
        let sound = self.sound.zip(self.sound_error());
        let sound = sound.map(|(it, error)| {
            let is_itself = it.is_engine() && it.mode == self.result.family();
            let mode = if is_itself { "with its default knobs it" } else { &it.mode };
            match error {
                ..1e-5 => format!("{mode} is ok at under 0.001%"),
                _ if error.is_nan() || error >= 1.0 => {
                    format!("{mode} is ok, and the true value is zero or nearly")
                }
                _ => format!("{mode} is ok at {}", percent(error)),
            }
        });
        [excess, sound, self.result.reason.clone()].into_iter().flatten().collect()
    }

    /// The symptom with its measures.
    pub fn evidence(&self) -> String {
        [vec![self.plain_symptom()], self.measures()].concat().join("; ")
    }

    /// The mode to switch to, and what that costs. Stored tensors have no other mode.
    pub fn remedy(&self, faults: &Faults) -> Option<String> {
        let Some(fastest) = self.fastest else {
            return (!self.result.is_bundle())
                .then(|| "no mode that you can switch to is ok here".into());
        };
        let widens =
            fastest.arithmetic == Arithmetic::Tf32 && self.result.arithmetic != Arithmetic::Tf32;
        let cost = self.result.switch_cost(fastest).map(|cost| format!(", {cost}"));
        let (tf32, cost) = (if widens { " (TF32)" } else { "" }, cost.unwrap_or_default());
        Some(format!(
            "fastest ok mode: {}{tf32}{cost}{}",
            fastest.mode,
            beware(faults.count(fastest))
        ))
    }
}

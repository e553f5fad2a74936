//! What follows from a report's fields.

use std::collections::BTreeMap;

use super::groups::group_by;
use super::{ModeResult, Report};
use crate::judge::Verdict;
use crate::ops::JOB_SCALE;
use crate::text::{duration, time_ratio};

impl Report {
    /// The results that are no controls, by case, in the order in which the cases first appear.
    pub fn cases(&self) -> Vec<Vec<&ModeResult>> {
        group_by(self.results.iter().filter(|result| !result.control), |&result| &result.case)
    }

    /// Each control, and whether it was caught.
    pub fn controls(&self) -> BTreeMap<&str, bool> {
        let mut controls = BTreeMap::new();
        for result in self.results.iter().filter(|result| result.control) {
            *controls.entry(result.mode.as_str()).or_default() |= result.verdict.is_flagged();
        }
        controls
    }

    /// Why the audit is incomplete. Empty if it is complete.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = self.incomplete.clone();
        if gaps.is_empty() {
            let missed = self.controls().into_iter().filter(|(_, caught)| !caught);
            gaps.extend(missed.map(|(mode, _)| format!("{mode} was not caught")));
        }
        if gaps.is_empty() && !self.complete {
            gaps.push("the audit did not finish".into());
        }
        gaps
    }
}

impl ModeResult {
    /// The value of a key in the case id, still escaped.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.case.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    /// The fills that the config changed, such as `dy.std=1e-8`.
    pub fn fills(&self) -> impl Iterator<Item = &str> {
        self.case
            .split(',')
            .filter(|pair| pair.split('=').next().is_some_and(|key| key.contains('.')))
    }

    /// The case id without what chooses the inputs' values.
    pub fn problem(&self) -> String {
        let is_kept = |pair: &&str| {
            let key = pair.split_once('=').map_or("", |(key, _)| key);
            !key.contains('.') && key != "inputs" && key != "seed"
        };
        self.case.split(',').filter(is_kept).collect::<Vec<_>>().join(",")
    }

    /// Whether the inputs are drawn with the means and spreads of a captured job's.
    pub fn is_at_job_scale(&self) -> bool {
        self.field("inputs") == Some(JOB_SCALE.name)
    }

    /// Whether the inputs are a user's and not drawn from a seed.
    pub fn has_real_tensors(&self) -> bool {
        self.is_bundle() || self.field("bundle").is_some()
    }

    /// Whether another program computed the outputs, and `bnaudit check` judged them.
    pub fn is_bundle(&self) -> bool {
        self.mode == "bundle"
    }

    /// Whether only cuDNN's dbias is flagged. It comes from a call of its own, so no engine is to blame.
    pub fn is_bias_fault(&self) -> bool {
        let flagged = self.outputs.iter().filter(|output| output.verdict.is_flagged());
        self.backend() == "cudnn"
            && self.reason.is_none()
            && flagged.map(|output| &output.name).eq(["dbias"])
    }

    /// The number of faults that are not rounding: writes outside an output, and changed inputs.
    /// A judged result has a `reason` only for those.
    pub fn stray_writes(&self) -> usize {
        let reason = self.reason.as_ref().filter(|_| self.verdict.is_judged());
        reason.map_or(0, |faults| faults.split("; ").count())
    }

    /// Whether it is flagged for its values alone, with no stray write.
    pub(crate) fn is_inexact(&self) -> bool {
        self.verdict.is_flagged() && self.stray_writes() == 0
    }

    /// Whether the mode chooses its kernel by timing, and so may choose another in each process.
    pub fn is_autotuned(&self) -> bool {
        self.mode == "torch/benchmark"
    }

    /// Whether it is a finding that is destroying or crashed.
    pub fn is_grave(&self) -> bool {
        self.is_finding() && self.verdict != Verdict::Degraded
    }

    /// The dtype of the case or of the bundle.
    pub fn dtype(&self) -> Option<&str> {
        self.dtype.as_deref().or_else(|| self.field("dtype"))
    }

    /// Whether this is a legacy convolution that adds in f16.
    pub fn adds_in_f16(&self) -> bool {
        self.backend() == "cudnn" && self.mode.ends_with("+half")
    }

    /// The mode without its knobs and math type.
    pub fn base_mode(&self) -> &str {
        self.mode.split('+').next().unwrap_or_default()
    }

    /// Whether this is an engine of cuDNN's graph API, whose number means nothing in another
    /// pass, version or GPU.
    pub fn is_engine(&self) -> bool {
        self.mode.starts_with("cudnn/engine-")
    }

    /// Whether two results of one case come from one kernel: by their bits, or where those vary from
    /// run to run, by the kernels' names.
    pub fn is_same_kernel(&self, other: &Self) -> bool {
        let varies = [self, other].iter().all(|result| result.deterministic == Some(false));
        self.verdict == other.verdict
            && (self.outputs_digest.is_some() && self.outputs_digest == other.outputs_digest
                || varies && !self.kernels.is_empty() && self.kernels == other.kernels)
    }

    /// Whether its error is under half of the other's, on the other's worst output.
    pub fn errs_less_than(&self, other: &Self) -> bool {
        let pair = other.worst_output().and_then(|its| Some((self.output(&its.name)?, its)));
        pair.is_none_or(|(own, its)| {
            its.relative_error.0.is_nan() || 2.0 * own.relative_error.0 < its.relative_error.0
        })
    }

    /// What going from this mode to another costs in time, if both were timed.
    pub fn switch_cost(&self, to: &Self) -> Option<String> {
        let (before, after) = (self.time_us.filter(|&time| time > 0.0)?, to.time_us?);
        Some(format!(
            "{} against {} ({})",
            duration(after),
            duration(before),
            time_ratio(after / before)
        ))
    }
}

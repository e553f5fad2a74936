//! The results at a captured job's own scales, and what they add to its findings.

use std::collections::HashMap;

use super::ModeResult;
use super::drift::{self, Drift};
use super::findings::Finding;
use crate::case::Case;

/// PyTorch has a channels-last format for tensors of these ranks.
pub const CHANNELS_LAST_RANKS: [usize; 2] = [4, 5];

pub struct JobScales {
    /// The cases of the job, by problem.
    cases: HashMap<String, Vec<Case>>,
}

impl JobScales {
    pub fn of(all: &[Vec<&ModeResult>]) -> Self {
        let mut cases: HashMap<_, Vec<_>> = HashMap::new();
        for case in all.iter().filter(|case| case[0].is_at_job_scale()) {
            if case.iter().any(|result| result.used && result.verdict.ran()) {
                cases.entry(case[0].problem()).or_default().extend(case[0].case.parse());
            }
        }
        Self { cases }
    }

    pub fn covers(&self, result: &ModeResult) -> bool {
        self.cases.contains_key(&result.problem())
    }

    /// The finding whose inputs are nearest to the job's, with the way there.
    pub fn first_fault<'a>(&self, findings: &[Finding<'a>]) -> Option<(&'a ModeResult, Drift)> {
        let nearest = |result: &'a ModeResult| {
            let (case, own) = (result.case.parse().ok()?, self.cases.get(&result.problem())?);
            let drifts = own.iter().filter_map(|job| drift::distance(job, &case));
            Some((result, drifts.min_by(|a, b| a.factor.total_cmp(&b.factor))?))
        };
        let all = findings.iter().filter_map(|finding| nearest(finding.result));
        all.min_by(|a, b| a.1.factor.total_cmp(&b.1.factor))
    }
}

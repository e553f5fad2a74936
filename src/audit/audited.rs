//! The results of one case, put together from its modes' runs and failures.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::config::Entry;
use crate::judge::{OutputResult, Verdict};
use crate::report::ModeResult;
use crate::worker::{Failure, FailureKind, Mode, Provider, Run, StrayWrite};
use crate::{judge, text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audited {
    pub results: Vec<ModeResult>,
    /// Why the audit is incomplete because of this case.
    pub gaps: Vec<String>,
    /// Crashes that did not come again when the case ran alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed_crashes: Vec<ModeResult>,
    /// `--scope` selected none of its modes.
    #[serde(skip)]
    pub is_out_of_scope: bool,
    /// A mode was skipped for memory that other work may have held.
    #[serde(skip)]
    pub lacked_memory: bool,
    /// A mode gave no answer in time, as all do while another worker's kernel stalls the GPU.
    #[serde(skip)]
    pub has_hung: bool,
}

impl Audited {
    pub(super) fn fail(&mut self, blank: ModeResult, failure: &Failure) {
        let kind = failure.kind();
        self.lacked_memory |= matches!(kind, FailureKind::NoMemory | FailureKind::NoWorker);
        self.has_hung |= matches!(failure, Failure::Hung(_));
        self.results.push(ModeResult {
            stray_writes: failure.stray_writes().to_vec(),
            ..blank.unjudged(kind, text::without_paths(&failure.reason()))
        });
    }

    /// A tuner passes over a mode that refuses the case, as long as it has another.
    pub(super) fn excuse_refused_candidates(&mut self) {
        if self.results.iter().any(|result| result.tuner_candidate && result.verdict.ran()) {
            let is_refused =
                |r: &&mut ModeResult| r.tuner_candidate && r.verdict == Verdict::Unsupported;
            for result in self.results.iter_mut().filter(is_refused) {
                (result.used, result.tuner_candidate, result.calls) = (false, false, None);
            }
        }
    }

    /// Names an earlier mode with the same bits. That is the first, but for a framework's call it is
    /// the library's mode that it ran, as far as their kernels and the default pick tell.
    pub(super) fn mark_identical_bits(&mut self) {
        for place in 0..self.results.len() {
            let (earlier, own) = (&self.results[..place], &self.results[place]);
            let was_run = |other: &&ModeResult| {
                let is_inner = own.is_framework() && other.traits.provider == Provider::Library;
                let launched = other.kernels.iter().all(|kernel| own.kernels.contains(kernel));
                Reverse(is_inner.then_some((launched, other.default_pick, other.traits.renumbered)))
            };
            let twins = earlier.iter().filter(|other| own.same_bits(other) == Some(true));
            self.results[place].same_bits_as = twins.min_by_key(was_run).map(|it| it.mode.clone());
        }
    }
}

pub(super) fn blank_result(entry: &Entry, mode: &Mode) -> ModeResult {
    let tuner_candidate = mode.tuner_candidate;
    let used = tuner_candidate || entry.used.contains(&mode.name);
    ModeResult {
        case: entry.case.to_string(),
        name: entry.name.clone(),
        drawn: entry.is_drawn(),
        op: entry.case.op().name().to_owned(),
        pass: entry.case.pass.to_string(),
        mode: mode.name.clone(),
        traits: mode.traits.clone(),
        control: mode.control,
        arithmetic: mode.arithmetic,
        notes: mode.notes.clone(),
        default_pick: mode.default_pick,
        used,
        tuner_candidate,
        calls: entry.calls.filter(|_| used),
        ..ModeResult::default()
    }
}

/// One run's result, from its judged outputs.
pub(super) fn result_of(
    run: Run,
    mut outputs: Vec<OutputResult>,
    blank: ModeResult,
) -> (Run, ModeResult) {
    for output in &mut outputs {
        if let Some((name, reason)) = run.refused.iter().find(|refused| refused.0 == output.name) {
            let (name, reason) = (name.clone(), Some(text::without_paths(reason)));
            *output =
                OutputResult { name, verdict: Verdict::Unsupported, reason, ..Default::default() };
        }
    }
    let stray_writes = run.stray_writes.clone();
    let (verdict, reason) = match &stray_writes[..] {
        [] => (judge::verdict(&outputs), None),
        all => (Verdict::Destroying, Some(StrayWrite::sentence(all))),
    };
    let outputs_digest = run.digest.map(|digest| format!("{digest:016x}"));
    let result = ModeResult { verdict, reason, stray_writes, outputs, outputs_digest, ..blank };
    (run, result.explained())
}

/// A gap, if the run lacks outputs that the mode was bound to give.
pub(super) fn debt(mode: &Mode, run: &Run, case: &Case) -> Option<String> {
    let (op, pass, owed) = (case.op().name(), case.pass, text::all_of(&run.owed));
    (!run.owed.is_empty())
        .then(|| format!("{} gives no {owed} in {op} {pass}, so that was not judged", mode.name))
}

/// The worst of a mode's runs, with what all of them show together.
pub(super) fn summarise(runs: &[(Run, ModeResult)], time_us: Option<f64>) -> Option<ModeResult> {
    let (run, worst) = runs.iter().max_by(|a, b| a.1.by_gravity(&b.1))?;
    let mut worst = worst.clone();
    if runs.iter().any(|other| other.0.digest != run.digest || other.1.strays_beyond(&worst)) {
        runs.iter().for_each(|other| worst.note_lesser_run(&other.1));
    }
    Some(ModeResult {
        time_us: time_us.map(|time_us| (time_us * 10.0).round() / 10.0),
        workspace_bytes: run.workspace_bytes,
        kernels: runs.last()?.0.kernels.clone(),
        deterministic: (runs.len() > 1)
            .then(|| runs.iter().all(|other| other.0.digest == run.digest)),
        overflow_flag: runs.iter().filter_map(|run| run.0.overflow_flag).max(),
        ..worst
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_autotuned_job_uses_every_candidate_that_runs() {
        let entry = Entry::new("op=conv,shape=1x1x4,filter=1x1x1".parse().unwrap());
        let used = |verdict| {
            let mut audited = Audited::default();
            for (tuner_candidate, verdict) in
                [(true, verdict), (false, Verdict::Ok), (true, Verdict::Unsupported)]
            {
                let mode = Mode { tuner_candidate, ..Mode::new("a/b") };
                audited.results.push(ModeResult { verdict, ..blank_result(&entry, &mode) });
            }
            audited.excuse_refused_candidates();
            audited.results.iter().map(|result| u8::from(result.used)).collect::<Vec<_>>()
        };
        assert_eq!(used(Verdict::Ok), [1, 0, 0]);
        assert_eq!(used(Verdict::Unsupported), [1, 0, 1]);
    }

    #[test]
    fn a_frameworks_call_has_the_bits_of_the_mode_that_it_ran() {
        let result = |(mode, provider, kernel): (&str, Provider, &str)| ModeResult {
            mode: mode.into(),
            traits: crate::worker::Traits::of(provider),
            kernels: vec![kernel.into()],
            outputs_digest: Some("01".into()),
            ..ModeResult::default()
        };
        let modes = [
            ("a/1", Provider::Library, "p"),
            ("a/2", Provider::Library, "q"),
            ("b/1", Provider::Framework, "q"),
        ];
        let mut audited = Audited { results: modes.map(result).into(), ..Audited::default() };
        audited.mark_identical_bits();
        let twins: Vec<_> = audited.results.iter().map(|it| it.same_bits_as.as_deref()).collect();
        assert_eq!(twins, [None, Some("a/1"), Some("a/2")]);
    }

    #[test]
    fn a_refused_output_leaves_the_others_to_decide() {
        let run = Run { refused: vec![("dbias".into(), "no bf16".into())], ..Run::default() };
        for verdict in [Verdict::Ok, Verdict::Destroying] {
            let outputs =
                [("dw", verdict), ("dbias", Verdict::Destroying)].map(|(name, verdict)| {
                    OutputResult { name: name.into(), verdict, ..Default::default() }
                });
            let (_, result) = result_of(run.clone(), outputs.into(), ModeResult::default());
            assert_eq!(
                (result.verdict, result.outputs[1].verdict),
                (verdict, Verdict::Unsupported)
            );
        }
    }
}

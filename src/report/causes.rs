//! Findings gathered by cause, however many layers, knobs and aliases show each.

use std::collections::{BTreeSet, HashMap};

use super::ModeResult;
use super::contrast::{Contrast, by_trigger};
use super::drift::Drift;
use super::exposure::Exposure;
use super::findings::{Finding, Group, ModeKey, mode_key};
use super::groups::{group_by, tally};
use super::job_scale::JobScales;
use super::remedy::{Remedies, Remedy, Trial};
use crate::judge::Verdict;
use crate::worker::Provider;

#[derive(Clone, Debug)]
pub struct Cause<'a> {
    pub exposure: Exposure,
    pub group: Group<'a>,
    /// The results of other modes that ran the same kernel on these cases.
    pub aliases: Vec<&'a ModeResult>,
    pub contrast: Contrast<'a>,
    /// At the job's scales: the findings on harsher inputs that are no worse, and so not listed.
    pub repeats: usize,
    /// On harsher inputs: the finding that is nearest to the job's scales.
    pub first_fault: Option<(&'a ModeResult, Drift)>,
    pub remedy: Option<Remedy<'a>>,
    /// If drawn cases show it: the result of its smallest case that has the worst verdict.
    pub smallest: Option<&'a ModeResult>,
}

impl<'a> Cause<'a> {
    /// Its findings' results, and those of their aliases.
    pub fn results(&self) -> impl Iterator<Item = &'a ModeResult> + Clone {
        self.group.findings.iter().map(|it| it.result).chain(self.aliases.iter().copied())
    }
}

type Exposed<'a> = (Exposure, Finding<'a>);
/// By the case and mode of the finding that stands for them.
type Aliases<'a> = HashMap<(&'a str, &'a str), Vec<&'a ModeResult>>;

/// The most urgent first. `cases` are all results of the audit.
pub fn causes<'a>(
    mut findings: Vec<Exposed<'a>>,
    cases: &[Vec<&'a ModeResult>],
    scales: &JobScales,
    remedies: &Remedies<'a>,
) -> Vec<Cause<'a>> {
    let mut aliases = take_aliases(&mut findings);
    let mut repeats = take_repeats(&mut findings);
    findings.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.worst_first(&b.1)));
    let ran = cases.iter().flatten().copied().filter(|result| result.verdict.ran());
    let ran: HashMap<_, _> = group_by(ran, |&result| mode_key(result))
        .into_iter()
        .map(|all| (mode_key(all[0]), all))
        .collect();

    let mut causes = Vec::new();
    for alike in gather(findings) {
        let exposure = alike[0].0;
        let findings: Vec<_> = alike.into_iter().map(|entry| entry.1).collect();
        let is_at_scale = exposure == Exposure::JobScale;
        let run_of = |result: &'a ModeResult| {
            let mut run = ran.get(&mode_key(result)).cloned().unwrap_or_default();
            run.retain(|result| !is_at_scale || result.used && result.is_at_job_scale());
            run
        };
        let parts = match findings[0].result {
            first if first.is_framework() && !findings.iter().any(|it| it.result.used) => {
                let parts = by_trigger(findings, &run_of(first));
                parts.into_iter().flat_map(|part| by_kernel(part, remedies)).collect()
            }
            _ => vec![findings],
        };
        let parts = parts.into_iter().flat_map(|part| split(part, exposure, remedies));
        for (findings, remedy) in parts {
            let (mode, run) = (mode_key(findings[0].result), run_of(findings[0].result));
            let own =
                findings.iter().map(|each| (each.result.case.as_str(), each.result.mode.as_str()));
            causes.push(Cause {
                exposure,
                aliases: own.filter_map(|key| aliases.remove(&key)).flatten().collect(),
                contrast: Contrast::of(&findings, &run),
                repeats: is_at_scale.then(|| repeats.remove(&mode)).flatten().unwrap_or(0),
                first_fault: (exposure == Exposure::Drift)
                    .then(|| scales.first_fault(&findings))
                    .flatten(),
                remedy,
                smallest: smallest(&findings),
                group: Group { findings },
            });
        }
    }
    // bnaudit's own kernels are the last that anybody runs.
    let rank = |cause: &Cause| {
        (cause.exposure, cause.group.worst().result.traits.provider == Provider::Bnaudit)
    };
    causes.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.group.worst().worst_first(b.group.worst())));
    causes
}

fn smallest<'a>(findings: &[Finding<'a>]) -> Option<&'a ModeResult> {
    let results = || findings.iter().map(|finding| finding.result);
    results().find(|result| result.drawn)?;
    let worst = results().filter(|result| result.verdict == findings[0].result.verdict);
    worst.min_by_key(|result| result.elements())
}

/// Of the modes that ran one kernel on a case, this keeps the one that the reader is most exposed to.
fn take_aliases<'a>(findings: &mut Vec<Exposed<'a>>) -> Aliases<'a> {
    let mut aliases = Aliases::new();
    for mut case in group_by(std::mem::take(findings).into_iter(), |entry| &entry.1.result.case) {
        case.sort_by_key(|(exposure, it)| {
            (*exposure, !it.result.is_framework(), it.result.is_engine())
        });
        let start = findings.len();
        for (exposure, finding) in case {
            let mut leaders = findings[start..].iter().map(|entry| entry.1.result);
            let leader = leaders.find(|leader| leader.is_same_kernel(finding.result));
            match leader.filter(|_| exposure < Exposure::Minor) {
                Some(it) => aliases.entry((&it.case, &it.mode)).or_default().push(finding.result),
                None => findings.push((exposure, finding)),
            }
        }
    }
    aliases
}

/// Harsher inputs tell nothing new of a pass that is as wrong at the job's own scales. This takes
/// such findings out, and counts them by mode.
fn take_repeats<'a>(findings: &mut Vec<Exposed<'a>>) -> HashMap<ModeKey<'a>, usize> {
    let key = |result: &'a ModeResult| (mode_key(result), &result.pass, result.dtype());
    let mut worst = HashMap::new();
    for (_, Finding { result, .. }) in findings.iter().filter(|entry| entry.0 == Exposure::JobScale)
    {
        let verdict = worst.entry(key(result)).or_insert(result.verdict);
        *verdict = result.verdict.max(*verdict);
    }
    let is_repeat = |(exposure, Finding { result, .. }): &mut Exposed<'a>| {
        *exposure == Exposure::Drift
            && worst.get(&key(result)).is_some_and(|&own| own >= result.verdict)
    };
    let repeats = findings.extract_if(.., is_repeat);
    tally(repeats.map(|entry| mode_key(entry.1.result))).into_iter().collect()
}

/// One mode's faults of one kind are one cause. So are the legacy calls' sums in f16, the bundles of
/// one op, and the engines of a pass that fail on the very same dtypes and inputs.
fn gather(findings: Vec<Exposed<'_>>) -> Vec<Vec<Exposed<'_>>> {
    let by_mode = group_by(findings.into_iter(), |&(exposure, finding)| {
        let result = finding.result;
        let mode = match result {
            _ if result.is_bundle() => (result.op.as_str(), "", result.dtype().unwrap_or_default()),
            _ if result.adds_in_f16() => ("", "", ""),
            _ => mode_key(result),
        };
        let kind = (
            result.verdict.is_judged(),
            !result.stray_writes.is_empty(),
            finding.failed_test().is_some(),
            // Behind a framework's one mode, NaN and a small error come from different kernels.
            result.is_framework()
                && finding.output().is_some_and(|it| !it.relative_error.0.is_finite()),
            (result.is_framework() && result.verdict == Verdict::Crashed)
                .then(|| without_numbers(result.reason.as_deref().unwrap_or_default())),
        );
        (exposure, mode, kind, result.waived.as_ref().filter(|_| exposure == Exposure::Waived))
    });
    let merged = group_by(by_mode.into_iter().enumerate(), |(place, alike)| {
        let (exposure, Finding { result, .. }) = alike[0];
        let triggers =
            alike.iter().map(|(_, it)| (it.result.dtype(), it.inputs(), it.result.verdict));
        let pass = result.verdict.is_judged().then_some(&result.pass);
        match result.is_engine() && exposure != Exposure::Waived {
            true => Ok((exposure, &result.op, pass, BTreeSet::from_iter(triggers))),
            false => Err(*place),
        }
    });
    merged
        .into_iter()
        .map(|groups| groups.into_iter().flat_map(|group| group.1).collect())
        .collect()
}

/// The start of a message, without the sizes and addresses that differ from case to case.
fn without_numbers(reason: &str) -> Vec<&str> {
    reason.split_whitespace().filter(|word| !word.contains(char::is_numeric)).take(8).collect()
}

/// A mode that runs the same kernel on some findings, and is `ok` on all the others, tells two
/// faults apart.
fn by_kernel<'a>(findings: Vec<Finding<'a>>, remedies: &Remedies<'a>) -> Vec<Vec<Finding<'a>>> {
    let is_shared = |mode: &str, Finding { result, .. }: &Finding| {
        let other = remedies.case(&result.case).iter().find(|other| other.mode == mode)?;
        let is_same = result.is_same_kernel(other);
        (is_same || other.verdict == Verdict::Ok).then_some(is_same)
    };
    let parts = |other: &&ModeResult| {
        let (mut shared, mut cured) = (Vec::new(), Vec::new());
        for finding in &findings {
            if is_shared(&other.mode, finding)? { &mut shared } else { &mut cured }.push(*finding);
        }
        (!shared.is_empty() && !cured.is_empty()).then_some(vec![shared, cured])
    };
    let modes = findings.first().map_or(&[][..], |first| remedies.case(&first.result.case));
    modes.iter().filter(|other| other.is_framework()).find_map(parts).unwrap_or(vec![findings])
}

/// The results on which a change had its chance. A job's are tried only at its own scales.
fn chances<'a>(findings: &[Finding<'a>]) -> impl Iterator<Item = &'a ModeResult> {
    let results = || findings.iter().map(|finding| finding.result);
    let is_job_s = |result: &ModeResult| result.used && result.is_at_job_scale();
    let has_job_s = results().any(is_job_s);
    results().filter(move |result| !has_job_s || is_job_s(result))
}

/// A framework's one mode is many kernels. Findings that need different changes have different causes.
fn split<'a>(
    mut rest: Vec<Finding<'a>>,
    exposure: Exposure,
    remedies: &Remedies<'a>,
) -> Vec<(Vec<Finding<'a>>, Option<Remedy<'a>>)> {
    rest.sort_by(Finding::worst_first);
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let remedy = remedies.best(&rest).filter(|_| exposure != Exposure::Waived);
        let Some(Remedy { change, .. }) = remedy.filter(|_| exposure.is_urgent()) else {
            // What cures under half of the cases was ok there by chance.
            let cases = tally(chances(&rest).map(|result| &result.case)).len();
            parts.push((rest, remedy.filter(|remedy| 2 * remedy.cured >= cases)));
            break;
        };
        let trial = |finding: &Finding<'a>| remedies.trial(change, finding.result);
        let symptom =
            |finding: &Finding<'a>| (finding.result.verdict, finding.output().map(|it| &it.name));
        let cured = rest.iter().filter(|finding| matches!(trial(finding), Trial::Cures(_)));
        let symptoms: BTreeSet<_> = cured.map(symptom).collect();
        let belongs = |finding: &mut Finding<'a>| match trial(finding) {
            Trial::Cures(_) => true,
            Trial::Untried => symptoms.contains(&symptom(finding)),
            Trial::Fails => false,
        };
        parts.push((rest.extract_if(.., belongs).collect(), remedy));
    }
    parts
}

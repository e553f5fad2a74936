//! What an audit did not look at. Any of it makes the audit incomplete.

use super::Audited;
use crate::config::Entry;
use crate::report::Verdict;
use crate::text;

/// Whether a mode of this case was judged or crashed.
pub fn looked(audited: &Audited) -> bool {
    audited
        .results
        .iter()
        .any(|result| result.verdict.is_judged() || result.verdict == Verdict::Crashed)
}

/// The gaps that the finished cases leave. `modes` are the `--modes` patterns, which may leave
/// whole cases out on purpose; a shard need not meet every one of them.
pub fn gaps(cases: &[(&Entry, &Audited)], modes: &[String], is_shard: bool) -> Vec<String> {
    let mut gaps: Vec<String> = cases.iter().flat_map(|case| case.1.gaps.clone()).collect();
    let is_selected = |audited: &Audited| modes.is_empty() || !audited.results.is_empty();
    let unseen: Vec<_> =
        cases.iter().filter(|case| is_selected(case.1) && !looked(case.1)).collect();
    if let Some((entry, audited)) = unseen.first() {
        let reason =
            audited.results.iter().min_by_key(|r| r.verdict).and_then(|r| r.reason.as_deref());
        gaps.push(format!(
            "no mode was judged in {}, such as {}: {}",
            text::count(unseen.len(), "case"),
            entry.case,
            reason.unwrap_or("the config's `modes` select none on this device"),
        ));
    }
    let results = || cases.iter().flat_map(|case| &case.1.results);
    if cases.is_empty() && !is_shard {
        gaps.push("nothing was selected: the config has no cases".into());
    }
    for pattern in modes.iter().filter(|_| !is_shard && unseen.is_empty()) {
        if !results().any(|result| text::glob(pattern, &result.mode)) {
            let pattern = text::excerpt(pattern);
            gaps.push(format!(
                "nothing was selected by --modes {pattern}: no mode on this device matches"
            ));
        }
    }
    gaps
}

/// A control that was not flagged shows that this build cannot be trusted to fail.
pub fn missed_control(name: &str, audited: &Audited) -> Option<String> {
    let caught = audited.results.iter().any(|result| result.verdict.is_flagged());
    (!caught).then(|| format!("{name} is wrong on purpose, and was not caught"))
}

//! `--scope`: only the default picks or a job's modes run, and the others where one is flagged.

use super::auditor::request;
use super::judged::Judged;
use super::{Audited, Auditor, Interrupted, Timing};
use crate::backends::OWN_CODE;
use crate::config::Entry;
use crate::ops::JOB_SCALE;
use crate::report::groups::tally;
use crate::report::{ModeResult, Scope};
use crate::text::count;
use crate::worker::{ModeFilter, Request};

fn used_backends(entry: &Entry) -> Vec<&str> {
    entry.used.iter().filter_map(|mode| Some(mode.split_once('/')?.0)).collect()
}

/// A captured job's config has cases in which it tries a remedy, such as another layout.
fn tries_a_remedy(entry: &Entry) -> bool {
    used_backends(entry).is_empty() && entry.case.inputs.family == JOB_SCALE
}

/// The entry's modes, without the back ends that the scope leaves out.
pub fn filter(entry: &Entry, scope: Scope) -> ModeFilter {
    let used = used_backends(entry);
    if scope != Scope::Used || used.is_empty() {
        return entry.filter();
    }
    let backends = used.into_iter().chain([OWN_CODE]);
    entry.filter().and(&backends.map(|backend| format!("{backend}/*")).collect::<Vec<_>>())
}

pub fn audit(
    auditor: &mut Auditor,
    entry: &Entry,
    modes: &[String],
    scope: Scope,
    timing: Timing,
    judged: &mut Judged,
) -> Result<Audited, Interrupted> {
    let all = request(entry, modes);
    if scope == Scope::All {
        return auditor.audit_some(entry, all, &|_| true, timing, judged);
    }
    let narrow = Request { narrow: true, filter: filter(entry, scope).and(modes), ..all.clone() };
    let (used, is_remedy) = (used_backends(entry), tries_a_remedy(entry));
    let scope = if is_remedy || entry.is_drawn() { Scope::Default } else { scope };
    let is_selected = |result: &ModeResult| scope.selects(result, |name| used.contains(&name));
    let mut audited = auditor.audit_some(entry, narrow, &is_selected, timing, judged)?;
    audited.is_out_of_scope = audited.results.is_empty();

    if audited.results.iter().any(|result| result.is_finding() && !is_remedy) {
        let is_new = |result: &ModeResult| audited.results.iter().all(|it| it.mode != result.mode);
        let others = auditor.audit_some(entry, all, &is_new, Timing::All, judged)?;
        let results: Vec<_> = others.results.into_iter().filter(is_new).collect();
        audited.results.extend(results);
        audited.gaps.extend(others.gaps);
        audited.lacked_memory |= others.lacked_memory;
        audited.has_hung |= others.has_hung;
        audited.mark_identical_bits();
    }
    Ok(audited)
}

/// A sentence on the cases in which the scope holds no mode. They are not in the report.
pub fn left_out(scope: Scope, cases: &[(&Entry, &Audited)]) -> Option<String> {
    let unseen = cases.iter().filter(|case| case.1.is_out_of_scope && !case.0.is_drawn());
    let ops = tally(unseen.map(|case| case.0.case.op().name()));
    let ops: Vec<_> = ops.iter().map(|(op, n)| format!("{op} ({})", count(*n, "case"))).collect();
    (!ops.is_empty())
        .then(|| format!("--scope {} holds nothing in {}", scope.name(), ops.join(", ")))
}

//! The page of `diff` and `gate`.

use std::collections::{HashMap, HashSet};

use serde_json::{Value as Json, json};

use super::table::Table;
use crate::diff::{Change, Diff};
use crate::render::words::diff as words;
use crate::render::words::summary::Medium;
use crate::report::groups::group_by;

pub fn diff(diff: &Diff) -> Result<String, String> {
    let page = json!({
        "summary": words::summary(diff, Medium::File),
        "tone": super::tone(diff.exit()),
        "version": diff.new.bnaudit,
    });
    super::render("diff.html", page, &table(diff))
}

/// Every changed result under its most telling change, then the unchanged ones.
fn table(diff: &Diff) -> Json {
    let (mut table, mut changed) =
        (Table::of(diff.new_cases.iter().flatten().copied()), HashSet::new());
    let cases: HashMap<_, _> =
        diff.new_cases.iter().map(|case| (case[0].case.as_str(), case)).collect();
    let beside = |case: &str| cases.get(case).map_or(&[][..], |case| case.as_slice());
    for changes in group_by(diff.changes.iter(), |change| (change.case, change.mode)) {
        let Change { kind, case, mode, old, new, .. } = *changes[0];
        let details: Vec<_> = changes.iter().map(|change| change.detail.as_str()).collect();
        table.push(
            if new.is_some() { diff.new } else { diff.old },
            changes[0].subject(),
            beside(case),
        );
        table.compare(Some(kind), &details.join("; "), [old, new]);
        changed.insert((case, mode));
    }
    for pair in &diff.pairs {
        if !changed.contains(&(pair.new.result.case.as_str(), pair.new.mode)) {
            table.push(diff.new, pair.new.result, beside(&pair.new.result.case));
            table.compare(pair.kind, "", [Some(pair.old), Some(pair.new)]);
        }
    }
    table.finish()
}

//! The page of `run` and `check`.

use serde_json::json;

use super::table::Table;
use crate::render::words::report as words;
use crate::render::words::summary::Medium;
use crate::report::Report;

pub fn report(report: &Report) -> Result<String, String> {
    let (environment, mut table) = (&report.environment, Table::of(&report.results));
    for case in report.cases() {
        case.iter().for_each(|result| table.push(environment, result, &case));
    }
    let page = json!({
        "summary": words::summary(report, environment.threshold, Medium::File),
        "tone": super::tone(environment.threshold.exit(report)),
        "libraries": environment.libraries.iter().map(|library| &library.name).collect::<Vec<_>>(),
        "version": environment.bnaudit,
    });
    super::render("run.html", page, &table.finish())
}

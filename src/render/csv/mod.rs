//! CSV that is safe to open in a spreadsheet.

mod diff;
mod impact;
mod report;

use std::fmt::Display;

pub use diff::render as diff;
pub use impact::render as impact;
pub use report::render as report;

use crate::judge::Number;

/// A cell that a spreadsheet shows as it is, and never runs as a formula.
fn text(value: &str) -> String {
    let formula = value.trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if formula || value.starts_with(['\t', '\r']) { "'" } else { "" };
    format!("{guard}{}", crate::text::printable(value))
}

fn maybe_text(value: &Option<String>) -> String {
    text(value.as_deref().unwrap_or_default())
}

fn number(Number(value): Number) -> String {
    if value.is_nan() { "nan".into() } else { crate::text::exact(value) }
}

fn maybe(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A heading, and how to fill its cell.
type Column<Row> = (&'static str, fn(&Row) -> String);

fn table<Row>(columns: &[Column<Row>], rows: impl Iterator<Item = Row>) -> Result<Vec<u8>, String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| column.0)).map_err(|e| e.to_string())?;
    for row in rows {
        let cells = columns.iter().map(|column| column.1(&row));
        writer.write_record(cells).map_err(|e| e.to_string())?;
    }
    writer.into_inner().map_err(|e| e.to_string())
}

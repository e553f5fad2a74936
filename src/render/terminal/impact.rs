//! An impact on the terminal.

use crate::impact::Impact;
use crate::render::words::impact as words;
use crate::text::{self, aligned, first_lines};

pub fn render(impact: &Impact) -> String {
    let mut lines = vec![words::headline(impact), String::new()];
    if impact.arms.iter().any(|arm| arm.mean.is_some()) {
        let head = words::COLUMNS.map(String::from);
        let rows = [head].into_iter().chain(impact.arms.iter().map(words::row)).collect();
        lines.extend(aligned(rows).iter().map(|line| line.trim_end().to_owned()));
        lines.push(String::new());
        lines.extend(words::sentences(impact));
        let gaps = first_lines(words::not_covered(impact), 8);
        lines.extend(gaps.iter().map(|line| format!("Not covered: {line}.")));
    }
    for arm in impact.arms.iter().filter(|arm| !arm.failed_output.is_empty()) {
        lines.push(format!("The end of the job's output under {}:", arm.mode));
        lines.extend(arm.failed_output.iter().map(|line| format!("  {line}")));
    }
    lines.extend(impact.incomplete.iter().map(|line| format!("Incomplete: {line}")));
    lines.push(words::outcome(impact));
    lines.iter().map(|line| text::printable(line) + "\n").collect()
}

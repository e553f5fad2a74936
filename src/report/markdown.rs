//! Markdown, short enough for a pull request comment or a job summary.

use super::findings::{self, Section};
use super::rerun::rerun;
use super::words::{first_lines, some_of};
use super::{Report, overview};
use crate::text::{self, count};

/// GitHub refuses a comment of more than 65,536 characters.
const MOST_BYTES: usize = 60_000;

/// Text that renders as it is: no markup, HTML, link or mention.
fn escape(value: &str) -> String {
    let mut clean = String::new();
    for c in text::printable(value).chars() {
        match c {
            '&' => clean += "&amp;",
            '<' => clean += "&lt;",
            '>' => clean += "&gt;",
            '@' | '#' => clean.extend(['\\', c, '\u{2060}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => clean.extend(['\\', c]),
            _ => clean.push(c),
        }
    }
    clean.replace("://", ":\u{2060}//").replace("www.", "www\u{2060}.")
}

/// Blocks of Markdown. Every method takes plain text.
pub struct Page {
    blocks: Vec<String>,
}

impl Page {
    pub fn new(outcome: &str) -> Self {
        Self { blocks: vec![format!("## bnaudit\n\n**{}**", escape(outcome))] }
    }

    pub fn heading(&mut self, title: &str) {
        self.blocks.push(format!("### {}", escape(title)));
    }

    pub fn list(&mut self, items: Vec<String>) {
        let lines: Vec<_> =
            first_lines(items, 20).iter().map(|i| format!("- {}", escape(i))).collect();
        self.blocks.push(lines.join("\n"));
    }

    /// A list under a heading, or nothing if it has no items.
    pub fn section(&mut self, title: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.heading(title);
            self.list(items);
        }
    }

    /// The first `most` rows, and a count of the others.
    pub fn table<const N: usize>(
        &mut self,
        head: [&str; N],
        rows: impl ExactSizeIterator<Item = [String; N]>,
        most: usize,
    ) {
        let rest = rows.len().saturating_sub(most);
        let mut table = format!("| {} |\n|{}", head.join(" | "), "---|".repeat(N));
        for row in rows.take(most) {
            table += &format!("\n| {} |", row.map(|cell| escape(&cell)).join(" | "));
        }
        self.blocks.push(table);
        if rest > 0 {
            self.blocks.push(format!("The JSON, CSV and HTML hold {}.", count(rest, "more row")));
        }
    }

    /// Each command is one line that starts with a word, so none can close the fence.
    pub fn commands(&mut self, commands: impl Iterator<Item = String>) {
        let lines: String = commands.map(|command| command + "\n").collect();
        let summary = "<summary>Rerun the worst case of each row</summary>";
        self.blocks.push(format!("<details>{summary}\n\n```sh\n{lines}```\n\n</details>"));
    }

    pub fn finish(self) -> String {
        let mut page = String::new();
        for block in self.blocks {
            if page.len() + block.len() > MOST_BYTES {
                return page + "The rest does not fit a comment. The JSON, CSV and HTML hold it.\n";
            }
            page += &(block + "\n\n");
        }
        page.pop();
        page
    }
}

pub(super) fn report(report: &Report) -> String {
    const MOST_ROWS: usize = 40;
    let threshold = report.environment.threshold;
    let mut page = Page::new(&overview::outcome(report, threshold));
    let facts = overview::facts(report).into_iter().map(|(label, line)| format!("{label}: {line}"));
    page.list(
        [format!("Audited: {}", overview::headline(report))].into_iter().chain(facts).collect(),
    );
    page.section("Incomplete", threshold.gaps(report));

    for groups in findings::groups(report).chunk_by(|a, b| a.section == b.section) {
        let section = groups[0].section;
        page.heading(section.title());
        page.blocks.extend(section.caveat().map(str::to_owned));
        let rows = groups.iter().map(|group| {
            let worst = group.worst();
            let layer = worst.layer().map(|name| format!("{name}: ")).unwrap_or_default();
            [
                worst.result.verdict.to_string(),
                group.mode().to_owned(),
                format!("{}, {}", group.operation(), group.extent()),
                some_of(&group.inputs(), 3),
                layer + &worst.evidence(),
                worst.result.waived.clone().or(worst.remedy()).unwrap_or_default(),
            ]
        });
        let last = if section == Section::Waived { "Waived because" } else { "Instead" };
        page.table(["Verdict", "Mode", "Where", "Inputs", "Worst case", last], rows, MOST_ROWS);
        let groups = groups.iter().take(MOST_ROWS);
        page.commands(groups.map(|group| rerun(&report.environment, group.worst().result)));
    }
    page.finish()
}

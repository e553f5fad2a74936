//! Markdown, short enough for a pull request comment or a job summary.

mod exploration;
mod impact;
mod summary;

pub use exploration::render as exploration;
pub use impact::render as impact;
pub use summary::{of_diff as diff, of_report as report};

use crate::text::{self, count, first_lines};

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
struct Page {
    blocks: Vec<String>,
}

impl Page {
    fn new(opening: &str) -> Self {
        Self { blocks: vec![format!("## bnaudit\n\n**{}**", escape(opening))] }
    }

    fn heading(&mut self, title: &str) {
        self.blocks.push(format!("### {}", escape(title)));
    }

    fn list(&mut self, items: Vec<String>) {
        let lines: Vec<_> =
            first_lines(items, 20).iter().map(|i| format!("- {}", escape(i))).collect();
        self.blocks.push(lines.join("\n"));
    }

    /// A list under a heading, or nothing if it has no items.
    fn section(&mut self, title: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.heading(title);
            self.list(items);
        }
    }

    /// The first `most` rows, and a count of the others.
    fn table<const N: usize>(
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
    fn commands(&mut self, commands: impl Iterator<Item = String>) {
        let lines: String = commands.map(|command| command + "\n").collect();
        let summary = "<summary>Commands that tell more</summary>";
        if !lines.is_empty() {
            self.blocks.push(format!("<details>{summary}\n\n```sh\n{lines}```\n\n</details>"));
        }
    }

    fn finish(self) -> String {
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

//! Lists and tables that stay short enough to read.

use super::thousands;

/// The first `most` items, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<_> = items.iter().take(most).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} and {} more", shown.join(", "), thousands(rest)),
    }
}

/// `a, b and c`.
pub fn all_of(items: &[impl AsRef<str>]) -> String {
    match items {
        [rest @ .., last] if !rest.is_empty() => {
            format!("{} and {}", some_of(rest, rest.len()), last.as_ref())
        }
        _ => some_of(items, 1),
    }
}

/// The first `most` lines, with a last one that counts the others.
pub fn first_lines(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most {
        let rest = lines.split_off(most.saturating_sub(1)).len();
        lines.push(format!("and {} more", thousands(rest)));
    }
    lines
}

/// Pads each column to its widest cell.
pub fn aligned<const N: usize>(rows: Vec<[String; N]>) -> Vec<String> {
    let width = |i: usize| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            format!("  {cell}{}", " ".repeat(width - cell.chars().count()))
        };
        row.iter().zip(widths).map(pad).collect()
    };
    rows.iter().map(line).collect()
}

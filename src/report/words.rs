//! Phrases that the formats share.

use super::{Environment, ModeResult};
use crate::text::thousands;

/// The first `most` items, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<_> = items.iter().take(most).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} and {} more", shown.join(", "), thousands(rest)),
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

pub fn duration(microseconds: f64) -> String {
    match microseconds {
        ..10.0 => format!("{microseconds:.1} µs"),
        ..1e3 => format!("{microseconds:.0} µs"),
        ..1e6 => format!("{:.1} ms", microseconds / 1e3),
        _ => format!("{:.1} s", microseconds / 1e6),
    }
}

/// What going from one mode to another costs in time, if both were timed.
pub fn switch_cost(from: &ModeResult, to: &ModeResult) -> Option<String> {
    let (before, after) = (from.time_us.filter(|&time| time > 0.0)?, to.time_us?);
    Some(format!(
        "{} against {} ({})",
        duration(after),
        duration(before),
        time_ratio(after / before)
    ))
}

/// `+12%`, `3.5×` or `40× faster`.
pub fn time_ratio(ratio: f64) -> String {
    match ratio {
        2.0.. => format!("{ratio:.1}×"),
        ..0.1 if ratio > 0.0 => format!("{:.0}× faster", 1.0 / ratio),
        _ => format!("{:+.0}%", (ratio - 1.0) * 100.0),
    }
}

/// The GPU and its libraries.
pub fn machine(environment: &Environment) -> String {
    let mut parts = vec![match (&environment.gpu, environment.device.as_str()) {
        (_, "host") => "Host modes only, no GPU".to_owned(),
        (_, "bundle") => "Stored tensors".to_owned(),
        (Some(gpu), _) => gpu.clone(),
        (None, _) => "No GPU".to_owned(),
    }];
    parts.extend(environment.driver.iter().map(|version| format!("driver {version}")));
    parts.extend(environment.cudnn.iter().map(|version| format!("cuDNN {version}")));
    parts.extend(environment.variables.iter().map(|(name, value)| format!("{name}={value}")));
    parts.join(", ")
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

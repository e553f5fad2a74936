//! Phrases that the formats share.

use super::{Environment, Local, ModeResult};
use crate::text::{self, thousands};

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

/// Each distinct item with its number, the most frequent first, then in order of appearance.
pub fn tally<T: std::hash::Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> Vec<(T, usize)> {
    let groups = group_by(items, T::clone).into_iter();
    let mut counts: Vec<_> = groups.map(|group| (group[0].clone(), group.len())).collect();
    counts.sort_by_key(|entry| std::cmp::Reverse(entry.1));
    counts
}

/// Items with equal keys, in order of appearance. No group is empty.
pub fn group_by<T, K: std::hash::Hash + Eq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut places = std::collections::HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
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

/// A shell command that runs just this result again. It holds no path of this machine.
pub fn rerun(environment: &Environment, result: &ModeResult) -> String {
    command(environment, result, &Local::default())
}

/// The same for the terminal, with the library, GPU and files that were given.
pub fn rerun_here(environment: &Environment, result: &ModeResult) -> String {
    command(environment, result, &environment.local)
}

fn command(environment: &Environment, result: &ModeResult, local: &Local) -> String {
    let path = local.bundles.get(&result.case).unwrap_or(&result.case);
    let path = format!("{}{path}", if path.starts_with('-') { "./" } else { "" });
    let mut words = vec!["bnaudit"];
    if result.is_bundle() {
        words.extend(["check", &path]);
    } else {
        words.push("run");
        words.extend(local.flags.iter().map(String::as_str));
        if environment.device == "host" {
            words.extend(["--device", "host"]);
        }
        if result.has_real_tensors() || result.backend() == "user" {
            words.extend(environment.source.iter().map(String::as_str));
        }
        words.extend(["--case", &result.case, "--modes", &result.mode]);
    }
    let numerics = environment.variables.get_key_value("NVIDIA_TF32_OVERRIDE");
    let settings = numerics.map(|(name, value)| format!("{name}={}", text::shell_word(value)));
    let words: Vec<_> =
        settings.into_iter().chain(words.into_iter().map(text::shell_word)).collect();
    text::printable(&words.join(" "))
}

/// Pads each column to its widest cell.
pub fn aligned<const N: usize>(rows: Vec<[String; N]>) -> Vec<String> {
    let width = |i: usize| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("  {cell:<width$}")).collect()
    };
    rows.iter().map(line).collect()
}

//! Numbers as people like to read them.

/// The shortest spelling that parses back to the same number.
pub fn exact(value: f64) -> String {
    if value == 0.0 || (1e-3..1e5).contains(&value.abs()) {
        format!("{}", value + 0.0)
    } else {
        format!("{value:e}")
    }
}

/// A measurement to two digits.
pub fn rough(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        0.1..10.0 => format!("{value:.2}"),
        10.0..1000.0 => format!("{value:.0}"),
        _ => format!("{value:.1e}"),
    }
}

/// A size in binary units.
pub fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

/// `12,345`.
pub fn thousands(n: usize) -> String {
    match n {
        ..1000 => n.to_string(),
        _ => format!("{},{:03}", thousands(n / 1000), n % 1000),
    }
}

/// `1 case`, `2,000 cases`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(n), if n == 1 { "" } else { "s" })
}

/// The bytes in a line of a `/proc` file, such as `MemAvailable: 8 kB`.
pub fn kibibytes(file: &str, key: &str) -> Option<u64> {
    let line = file.lines().find_map(|line| line.strip_prefix(key))?;
    line.trim().trim_end_matches(" kB").parse::<u64>().ok().map(|count| count << 10)
}

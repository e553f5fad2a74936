//! Text as people save and type it, and as they like to read it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};

/// Reads a text file of at most `limit` bytes: UTF-8 or UTF-16, with or without a byte order mark.
pub fn read_file(path: &Path, limit: u64) -> Result<String> {
    let unreadable = |e| Error::in_file(path, format!("cannot be read: {e}. Check the path"));
    let too_large =
        || Error::in_file(path, format!("is larger than the limit of {}. Split it", bytes(limit)));
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(too_large());
    }
    let mut raw = Vec::new();
    file.take(limit + 1).read_to_end(&mut raw).map_err(unreadable)?;
    if raw.len() as u64 > limit {
        return Err(too_large());
    }
    decode(raw).map_err(|cause| Error::in_file(path, cause))
}

/// Decodes UTF-8 or UTF-16 and drops byte order marks.
pub fn decode(raw: Vec<u8>) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = raw.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units)
            .ok()
            .filter(|_| rest.is_empty())
            .ok_or("is not valid UTF-16. Save it as UTF-8")
    };
    let mut text = match raw[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(raw).map_err(|e| {
            let valid = &e.as_bytes()[..e.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&b| b == b'\n').count();
            format!("line {line} is not UTF-8 text. Save the file as UTF-8")
        })?,
    };
    let marks = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..marks);
    Ok(text)
}

/// A name without the differences that people do not mean: case, outer spaces, `_` against `-`.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', ' '], "-")
}

/// Says that `given` is no known `kind`, with the likeliest fix.
pub fn unknown(kind: &str, given: &str, known: &[&str]) -> String {
    let folded = fold(given);
    let nearest = known
        .iter()
        .filter(|_| folded.len() <= 64)
        .map(|name| (strsim::normalized_damerau_levenshtein(&folded, &fold(name)), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = nearest.map(|(_, name)| format!(" Did you mean `{name}`?")).unwrap_or_default();
    format!("unknown {kind} `{}`.{hint} Use one of: {}", excerpt(given), known.join(", "))
}

/// The start of a user's text, on one line, for a message.
pub fn excerpt(text: &str) -> String {
    let mut short: String = text.chars().take(80).collect();
    if short.len() < text.len() {
        short.push('…');
    }
    printable(&short)
}

/// Escapes control characters, so that a name cannot break a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { clean.extend(c.escape_default()) } else { clean.push(c) }
    }
    clean
}

/// A path for a report: relative to the current folder if it lies there, else its file name.
pub fn shareable_path(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = path.strip_prefix(here).unwrap_or(path);
    let name = path.file_name().filter(|_| relative.has_root());
    name.unwrap_or(relative.as_os_str()).to_string_lossy().into_owned()
}

/// Cuts every absolute path in a message down to its file name, since reports are passed on.
pub fn without_paths(message: &str) -> String {
    let shorten = |word: &str| {
        let bare = word.trim_start_matches(['`', '\'', '"', '(', '[']);
        match bare.trim_end().trim_end_matches('/').rsplit_once('/') {
            Some((folder, _)) if bare.starts_with('/') && !folder.is_empty() => {
                [&word[..word.len() - bare.len()], &bare[folder.len() + 1..]].concat()
            }
            _ => word.to_owned(),
        }
    };
    message.split_inclusive(char::is_whitespace).map(shorten).collect()
}

/// One word of a POSIX shell command.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=,./:%@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Matches `text` against a pattern in which `*` is any run of characters and `?` any one.
pub fn glob(pattern: &str, text: &str) -> bool {
    let (pattern, text): (Vec<char>, Vec<char>) =
        (pattern.chars().collect(), text.chars().collect());
    let (mut p, mut t, mut retry) = (0, 0, None);
    while t < text.len() {
        match (pattern.get(p), retry) {
            (Some('*'), _) => {
                p += 1;
                retry = Some((p, t));
            }
            (Some(&c), _) if c == '?' || c == text[t] => (p, t) = (p + 1, t + 1),
            (_, Some((after_star, taken))) => {
                (p, t) = (after_star, taken + 1);
                retry = Some((p, t));
            }
            _ => return false,
        }
    }
    pattern[p..].iter().all(|&c| c == '*')
}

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

/// `1 case`, `2 cases`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "name = \"größe\"\r\n";
        for marked in [text.to_owned(), format!("\u{feff}{text}")] {
            let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for raw in [little, big, marked.into_bytes()] {
                assert_eq!(decode(raw).unwrap(), text);
            }
        }
        assert!(decode(b"a\nb\xf6".to_vec()).unwrap_err().contains("line 2"));
    }

    #[test]
    fn globs_match_whole_names() {
        assert!(glob("cudnn/*", "cudnn/engine-1"));
        assert!(glob("*e*-?", "cudnn/engine-1"));
        assert!(!glob("cudnn/engine-1", "cudnn/engine-10"));
        assert!(!glob("*/spatial", "cudnn/spatial-ex"));
    }

    #[test]
    fn messages_lose_their_absolute_paths() {
        let message = "`/usr/lib/a.so`: and /opt/b.so, but not C / groups or cudnn/fast";
        assert_eq!(without_paths(message), "`a.so`: and b.so, but not C / groups or cudnn/fast");
    }

    #[test]
    fn shell_words_stay_one_word() {
        assert_eq!(shell_word("cudnn/a+k2=3"), "cudnn/a+k2=3");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}

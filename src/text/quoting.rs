//! Users' text made fit for a message, a report or a shell.

use std::collections::HashSet;
use std::path::Path;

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

/// The distinct lines, in order and without absolute paths.
pub fn shareable_lines(lines: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    lines.iter().map(|line| without_paths(line)).filter(|line| seen.insert(line.clone())).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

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

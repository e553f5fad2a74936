//! Text files as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::bytes;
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
}

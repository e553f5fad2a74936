//! A log file as a stream of lines, whatever its compression and encoding.

use std::io::{self, BufReader, Cursor, Read};

use crate::text;

/// Longer lines are cut to their end, where a record may start after a progress bar.
const LINE_BYTES: usize = 1 << 16;
/// `xz -9` needs 65 MiB.
const XZ_MEMORY_KIB: u32 = 80 << 10;

type Stream<'a> = Box<dyn Read + 'a>;

/// Calls `visit` with each line. CR and LF both end one, so CRLF adds empty lines. After an error,
/// the lines before it have been visited.
pub fn for_each_line(raw: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut text = text::decoder(decompress(Box::new(raw))?);
    let mut buffer = vec![0; 4 * LINE_BYTES];
    let mut kept = 0;
    loop {
        let filled = match text.read(&mut buffer[kept..]) {
            Ok(count @ 1..) => kept + count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            end => {
                visit(&buffer[..kept]);
                return end.map(drop);
            }
        };
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', &buffer[kept..filled]) {
            visit(&buffer[start..kept + end]);
            start = kept + end + 1;
        }
        start = start.max(filled.saturating_sub(LINE_BYTES));
        buffer.copy_within(start..filled, 0);
        kept = filled - start;
    }
}

/// The first bytes, and the stream with them still in it. Pipes cannot seek.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    stream.by_ref().take(6).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn decompress(raw: Stream) -> io::Result<Stream> {
    let (start, raw) = peek(raw)?;
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(raw)),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(BufReader::new(raw), true, XZ_MEMORY_KIB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'B', b'Z', b'h', ..] | [b'P', b'K', 3, 4, ..] => {
            return Err(io::Error::other("it is compressed, but not by xz or gzip. Unpack it"));
        }
        _ => raw,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_is_bounded_and_keeps_its_end() {
        let mut lines = Vec::new();
        let stream = io::repeat(b'.').take(10 << 20).chain(&b"end\nnext"[..]);
        for_each_line(stream, |line| lines.push(line.to_vec())).unwrap();
        assert!(lines[0].len() <= 4 * LINE_BYTES && lines[0].ends_with(b".end"));
        assert_eq!(lines[1..], [b"next"]);
    }

    #[test]
    fn utf16_survives_reads_that_split_a_character() {
        let bytes: Vec<u8> =
            "\u{feff}first\nsecond".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut lines = Vec::new();
        for_each_line(bytes[..9].chain(&bytes[9..]), |line| lines.push(line.to_vec())).unwrap();
        assert_eq!(lines, [&b"first"[..], b"second"]);
    }
}

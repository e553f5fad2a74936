//! Lines to records. A record is a header, indented arguments and a footer:
//!
//! ```text
//! I! CuDNN (v91900 56) function cudnnSoftmaxForward() called:
//! i!     alpha: type=CUDNN_DATA_FLOAT; val=1.000000;
//! i! Time: 2026-01-01T05:41:18.735044 (0d+0h+0m+0s since start)
//! i! Process=639; Thread=639; GPU=0; Handle=0x37ab2cd0; StreamId=(nil) (defaultStream).
//! ```
//!
//! Launchers put their own prefix before each line and mix the lines of their processes.

use std::collections::VecDeque;

use memchr::memmem;

use super::record::{Origin, Record};

/// Records that may be unfinished at once: one for each process that shares the file.
const OPEN_RECORDS: usize = 1024;
/// Bytes of arguments held over all unfinished records. An attention graph has about 50 KB.
const OPEN_BYTES: usize = 8 << 20;
const NAME_BYTES: usize = 128;

pub enum Event {
    Record(Record),
    /// The record of this function has no end.
    CutOff(String),
}

struct Open {
    writer: Vec<u8>,
    /// Whether its lines start with `i!`. Those in NVIDIA's manual do not.
    marked: bool,
    /// Absent for a record that is passed over.
    record: Option<Record>,
}

pub struct Scanner {
    wanted: fn(&str) -> bool,
    open: VecDeque<Open>,
    open_bytes: usize,
    /// Headers seen, wanted or not.
    pub headers: u64,
}

impl Scanner {
    pub fn new(wanted: fn(&str) -> bool) -> Self {
        Self { wanted, open: VecDeque::new(), open_bytes: 0, headers: 0 }
    }

    pub fn line(&mut self, line: &[u8], emit: &mut impl FnMut(Event)) {
        let line = line.trim_ascii_end();
        if let Some(header) = line.strip_suffix(b"() called:") {
            self.header(header);
        } else if let Some((prefix, body)) = split_at_mark(line) {
            self.body(prefix, body, emit);
        } else if self.open.back().is_some_and(|open| !open.marked) {
            self.body(b"", line, emit);
        }
        while self.open.len() > OPEN_RECORDS || self.open_bytes > OPEN_BYTES {
            self.abandon_oldest(emit);
        }
    }

    pub fn finish(&mut self, emit: &mut impl FnMut(Event)) {
        while !self.open.is_empty() {
            self.abandon_oldest(emit);
        }
    }

    fn abandon_oldest(&mut self, emit: &mut impl FnMut(Event)) {
        if let Some(record) = self.close(0) {
            emit(Event::CutOff(record.function));
        }
    }

    fn close(&mut self, index: usize) -> Option<Record> {
        let record = self.open.remove(index)?.record?;
        self.open_bytes -= record.arguments.len();
        Some(record)
    }

    fn header(&mut self, line: &[u8]) {
        let Some(space) = memchr::memrchr(b' ', line) else { return };
        let (lead, name) = (&line[..space], &line[space + 1..]);
        let plausible = name.starts_with(b"cudnn")
            && name.len() <= NAME_BYTES
            && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let (true, Ok(function)) = (plausible, str::from_utf8(name)) else { return };
        let mark = memchr::memrchr(b'!', lead).filter(|&at| lead[at..].starts_with(b"! CuDNN"));
        let (prefix, level) = match mark.and_then(|at| lead[..at].split_last()) {
            Some((&level, prefix)) => (prefix, level),
            None if lead.ends_with(b"unction") => (&b""[..], b'I'),
            None => return,
        };
        self.headers += 1;
        // Sound calls warn too, so `W!` says nothing about the outcome.
        let record = (level != b'W' && (self.wanted)(function)).then(|| Record {
            function: function.to_owned(),
            version: version(lead),
            failed: level != b'I',
            ..Record::default()
        });
        self.open.push_back(Open { writer: writer(prefix), marked: mark.is_some(), record });
    }

    fn body(&mut self, prefix: &[u8], body: &[u8], emit: &mut impl FnMut(Event)) {
        let Some(newest) = self.open.len().checked_sub(1) else { return };
        let index = match newest > 0 && !prefix.is_empty() {
            true => {
                let writer = writer(prefix);
                self.open.iter().rposition(|open| open.writer == writer).unwrap_or(newest)
            }
            false => newest,
        };
        let content = body.trim_ascii_start();
        if content.starts_with(b"Process") {
            if let Some(record) = self.close(index) {
                let origin = Origin::parse(&String::from_utf8_lossy(content));
                emit(Event::Record(Record { origin, ..record }));
            }
        } else if let Some(record) = &mut self.open[index].record
            && let Ok(text) = str::from_utf8(body)
        {
            record.arguments.extend([text, "\n"]);
            self.open_bytes += text.len() + 1;
        }
    }
}

/// The text before and after `i! `, or after a warning's or an error's mark.
fn split_at_mark(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = line.windows(3).position(|w| matches!(w, [b'i' | b'w' | b'e', b'!', b' ' | b'\t']))?;
    Some((&line[..at], &line[at + 2..]))
}

/// The part of a line's prefix that names its process: time stamps differ from line to line.
fn writer(prefix: &[u8]) -> Vec<u8> {
    let stamp = |w: &[u8]| matches!(w, [b'0'..=b'9', b':' | b'.', b'0'..=b'9']);
    let words = prefix.split(|byte| !byte.is_ascii_graphic());
    words.filter(|word| !word.windows(3).any(stamp)).flatten().take(NAME_BYTES).copied().collect()
}

/// The number in `CuDNN (v91900 56)`.
fn version(header: &[u8]) -> Option<u32> {
    let rest = &header[memmem::rfind(header, b"(v")? + 2..];
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}

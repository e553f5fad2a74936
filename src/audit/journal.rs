//! Finished cases on disk, one line each, so that `--resume` can go on after any ending.

use std::collections::HashMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Audited;
use crate::error::{Error, Result};

/// `T` is what is kept of a case. An audit keeps an entry per library.
pub struct Journal<T = Vec<Audited>> {
    path: PathBuf,
    /// Absent after a failed write, so that no line follows a torn one.
    file: Option<File>,
    /// By case id.
    done: HashMap<String, T>,
    /// Whether the file holds no case.
    is_empty: bool,
}

impl Journal {
    /// The journal that goes with a report file.
    pub fn path_for(report: &Path) -> PathBuf {
        let mut path = report.as_os_str().to_owned();
        path.push(".journal");
        path.into()
    }
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// `heading` is one line that says what is audited, and with what. Only an equal one resumes.
    pub fn open(path: &Path, heading: &str, resume: bool) -> Result<Self> {
        let failed = |e| {
            Error::in_file(
                path,
                format!("cannot be used as the journal: {e}. Choose another --out"),
            )
        };
        let file =
            OpenOptions::new().read(true).append(true).create(true).open(path).map_err(failed)?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(Error::in_file(
                path,
                "another audit is writing this report. Choose another --out",
            ));
        }
        let (mut reader, mut line, mut intact) = (BufReader::new(&file), Vec::new(), 0);
        let mut done = HashMap::new();
        while resume
            && reader.read_until(b'\n', &mut line).map_err(failed)? > 0
            && line.ends_with(b"\n")
        {
            if intact > 0 {
                let Ok((case, audited)) = serde_json::from_slice(&line) else { break };
                done.insert(case, audited);
            } else if line.trim_ascii_end() != heading.as_bytes() {
                let cause =
                    "is from another config, job, selection, GPU or library. Run without --resume";
                return Err(Error::in_file(path, cause));
            }
            intact += std::mem::take(&mut line).len() as u64;
        }
        file.set_len(intact).map_err(failed)?;
        let mut journal =
            Self { path: path.to_owned(), file: Some(file), is_empty: done.is_empty(), done };
        if intact == 0 {
            journal.append(heading.as_bytes());
        }
        Ok(journal)
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// What an earlier run found for this case.
    pub fn take(&mut self, case: &str) -> Option<T> {
        self.done.remove(case)
    }

    pub fn record(&mut self, case: &str, audited: &T) {
        if let Ok(line) = serde_json::to_vec(&(case, audited)) {
            self.append(&line);
            self.is_empty = false;
        }
    }

    /// A full disk costs only the ability to resume: the results are still in memory.
    fn append(&mut self, line: &[u8]) {
        self.file.take_if(|file| file.write_all(&[line, b"\n"].concat()).is_err());
    }

    /// Once the reports are safely written.
    pub fn remove(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

//! Errors that end a command, and the exit codes of the contract.

use std::fmt::{self, Display};
use std::path::Path;

/// How a command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clean = 0,
    Findings = 1,
    BadInput = 2,
    Incomplete = 3,
}

/// A message for the user that names the file, the place, the cause and the fix.
#[derive(Clone, Debug)]
pub struct Error {
    pub exit: Exit,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A bad flag or input file.
    pub fn input(message: impl Display) -> Self {
        Self { exit: Exit::BadInput, message: message.to_string() }
    }

    /// A bad input file, named before the message.
    pub fn in_file(path: &Path, message: impl Display) -> Self {
        Self::input(format!("{}: {message}", path.display()))
    }

    /// The request was fine, but the work could not be finished.
    pub fn incomplete(message: impl Display) -> Self {
        Self { exit: Exit::Incomplete, message: message.to_string() }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

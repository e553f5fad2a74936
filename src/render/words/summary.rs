//! What a reader is told of a report or a diff. The terminal, Markdown and HTML all lay out this.

use serde::Serialize;

use crate::judge::Verdict;
use crate::report::rerun::{rerun, rerun_here};
use crate::report::{Environment, ModeResult};

#[derive(Serialize)]
pub struct Summary {
    /// Whether what the reader runs is sound.
    pub answer: String,
    /// What the answer does not cover.
    pub not_covered: String,
    /// The most urgent first.
    pub topics: Vec<Topic>,
    pub facts: Vec<Fact>,
    /// It explains the exit code, and starts with PASSED, FAILED or INCOMPLETE.
    pub outcome: String,
}

#[derive(Serialize)]
pub struct Topic {
    pub title: String,
    /// What to know before acting on it.
    pub caveat: Option<&'static str>,
    pub weight: Weight,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    /// The reader has to act.
    Urgent,
    /// The reader may have to.
    Likely,
    /// A line each is enough.
    Aside,
}

/// One cause, or the changes of one kind to one mode.
#[derive(Default, Serialize)]
pub struct Item {
    /// Absent for a change that is no regression.
    pub verdict: Option<Verdict>,
    /// The mode and the op.
    pub subject: String,
    /// What is wrong in the worst case.
    pub problem: String,
    /// Those two, shorter.
    pub brief: String,
    /// A few words on the remedy, to follow `brief`.
    pub hint: Option<String>,
    /// How far it reaches.
    pub details: Vec<String>,
    pub remedy: Option<String>,
    /// The remedy as a line of code or a command.
    pub paste: Option<String>,
    /// Shell commands that tell more.
    pub commands: Vec<String>,
    /// The worst result's case and mode.
    pub target: [String; 2],
}

#[derive(Serialize)]
pub struct Fact {
    pub label: &'static str,
    pub text: String,
    /// Whether a pass means less for it.
    pub is_essential: bool,
}

impl Fact {
    pub fn essential(label: &'static str, text: String) -> Self {
        Self { label, text, is_essential: true }
    }

    pub fn aside(label: &'static str, text: String) -> Self {
        Self { label, text, is_essential: false }
    }
}

/// Where a summary is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    /// A file, which holds no path of this machine.
    File,
    Screen,
    /// The terminal under `--verbose`.
    Verbose,
}

impl Medium {
    /// How many items of a list are named.
    pub fn most(self, usually: usize) -> usize {
        if self == Self::Verbose { usize::MAX } else { usually }
    }

    pub fn rerun(self, environment: &Environment, result: &ModeResult) -> String {
        if self == Self::File {
            rerun(environment, result)
        } else {
            rerun_here(environment, result)
        }
    }
}

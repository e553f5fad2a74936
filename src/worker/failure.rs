//! Why a mode gave no output, and the damage that is not rounding. Sentences are made from these,
//! and never read.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::judge::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Damage {
    ChangedInput,
    BeforeStart,
    PastEnd,
    /// A kind that a later release names.
    #[serde(other)]
    Other,
}

/// A write outside a mode's outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StrayWrite {
    pub kind: Damage,
    /// The tensor or workspace that it hit or ran over.
    pub tensor: String,
}

impl StrayWrite {
    pub fn sentence(all: &[Self]) -> String {
        all.iter().map(Self::to_string).collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for StrayWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let deed = match self.kind {
            Damage::ChangedInput => "changed its input",
            Damage::BeforeStart => "wrote before the start of",
            Damage::PastEnd => "wrote past the end of",
            Damage::Other => "damaged",
        };
        write!(f, "{deed} {}", self.tensor)
    }
}

/// Why a result was not judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// The mode refuses the case.
    Refused,
    /// It was asked for by name, and no back end offers it.
    NoSuchMode,
    /// It faulted on pointers that are less aligned than its interface asks for.
    Misaligned,
    /// An errata file keeps frameworks from running it.
    Blocked,
    /// It needs more than a limit allows or than the machine has, or could not be built.
    LeftOut,
    /// It did not fit in the memory that was free.
    NoMemory,
    /// No worker could be started for it.
    NoWorker,
    /// The installation is at fault.
    Broken,
    /// The reference is NaN everywhere.
    NoReference,
    /// It is far off and yet within its budget, so the case tells nothing about it.
    IllConditioned,
    /// It accepted the case, and then failed or hung.
    Crashed,
    /// It crashed so that its process could use the GPU no more.
    ContextLost,
    /// A cause that a later release names.
    #[serde(other)]
    Other,
}

impl FailureKind {
    /// Whether another machine or limit might have let the mode be judged.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::LeftOut | Self::NoMemory | Self::NoWorker | Self::Broken | Self::Other)
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Refused | Self::NoSuchMode | Self::Misaligned => Verdict::Unsupported,
            Self::Crashed | Self::ContextLost => Verdict::Crashed,
            _ => Verdict::Skipped,
        }
    }
}

/// Why a mode gave no output, with the words of whoever found that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The mode refuses this case.
    Unsupported(String),
    /// It faulted on pointers that its interface does not take. The worker is replaced.
    Misaligned(String),
    /// It is left out, or could never fit. The reason gives the bytes it needs.
    Skipped(String),
    /// An errata file blocks it.
    Blocked(String),
    /// It does not fit in the memory that is free now.
    NoMemory(String),
    /// It accepted the case and then failed. The worker is replaced.
    Crashed(String),
    /// The same, and its process can use the GPU no more.
    ContextLost(String),
    /// Its worker gave no answer in time, and is replaced.
    #[serde(skip)]
    Hung(String),
    /// It wrote astray, and then failed for this reason. The worker is replaced.
    Damaged { stray_writes: Vec<StrayWrite>, reason: String },
    /// After this failure of its default pick, a framework goes on to its next choice.
    PassedOver(Box<Failure>),
    /// The installation is at fault, so the audit is incomplete.
    Broken(String),
    /// No new worker could start, as when others hold the memory.
    #[serde(skip)]
    NoWorker(String),
    /// It has to be prepared further, and can then be run again.
    Unprepared(String),
}

impl Failure {
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Unsupported(_) => FailureKind::Refused,
            Self::Misaligned(_) => FailureKind::Misaligned,
            Self::Skipped(_) => FailureKind::LeftOut,
            Self::Blocked(_) => FailureKind::Blocked,
            Self::NoMemory(_) => FailureKind::NoMemory,
            Self::Crashed(_) | Self::Hung(_) | Self::Damaged { .. } => FailureKind::Crashed,
            Self::ContextLost(_) => FailureKind::ContextLost,
            Self::PassedOver(failure) => failure.kind(),
            Self::Broken(_) | Self::Unprepared(_) => FailureKind::Broken,
            Self::NoWorker(_) => FailureKind::NoWorker,
        }
    }

    pub fn is_crash(&self) -> bool {
        self.kind().verdict() == Verdict::Crashed
    }

    /// Whether the worker is of no further use.
    pub fn ends_worker(&self) -> bool {
        self.is_crash() || self.kind() == FailureKind::Misaligned
    }

    pub fn stray_writes(&self) -> &[StrayWrite] {
        if let Self::Damaged { stray_writes, .. } = self { stray_writes } else { &[] }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::ContextLost(reason) => format!("{reason}, and the CUDA context was lost"),
            Self::Damaged { stray_writes, reason } => {
                format!("{}, and then failed: {reason}", StrayWrite::sentence(stray_writes))
            }
            Self::PassedOver(failure) => failure.reason(),
            Self::NoWorker(reason) => format!("a new worker could not start: {reason}"),
            Self::Unsupported(reason)
            | Self::Misaligned(reason)
            | Self::Skipped(reason)
            | Self::Blocked(reason)
            | Self::NoMemory(reason)
            | Self::Crashed(reason)
            | Self::Hung(reason)
            | Self::Broken(reason)
            | Self::Unprepared(reason) => reason.clone(),
        }
    }
}

pub type Attempt<T = ()> = Result<T, Failure>;

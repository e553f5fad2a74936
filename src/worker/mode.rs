//! A mode as a worker lists it, and what came of running it.

use serde::{Deserialize, Serialize};

use crate::judge::Arithmetic;

/// One way to compute a case, as it declares itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mode {
    /// `backend/name`.
    pub name: String,
    pub arithmetic: Arithmetic,
    pub notes: Vec<String>,
    pub default_pick: bool,
    /// An autotuner would try it. It is told only if the request asks.
    pub tuner_candidate: bool,
    /// It compiles kernels before it first runs, which `timeout` does not count.
    pub compiles: bool,
    /// It is timed by an order of its own, so that its checks need not keep others off the GPU.
    pub is_timed_apart: bool,
    /// It takes as long on any values, so cases that differ only in those are timed once.
    pub ignores_values: bool,
    /// Why it does not support the case, if that is known without a run.
    pub refusal: Option<String>,
}

impl Mode {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// In the reason for a crash, this follows the stray writes that were seen before it.
pub const AFTER_FAULTS: &str = ", and then failed: ";

/// Why a mode gave no output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The mode refuses this case.
    Unsupported(String),
    /// It is left out, or could never fit. The reason gives the bytes it needs.
    Skipped(String),
    /// It does not fit in the memory that is free now.
    NoMemory(String),
    /// It accepted the case and then failed. The worker is replaced.
    Crashed(String),
    /// The installation is at fault, so the audit is incomplete.
    Broken(String),
    /// It has to be prepared further, and can then be run again.
    Unprepared(String),
}

impl Failure {
    pub fn reason(&self) -> &str {
        let (Self::Unsupported(reason)
        | Self::Skipped(reason)
        | Self::NoMemory(reason)
        | Self::Crashed(reason)
        | Self::Broken(reason)
        | Self::Unprepared(reason)) = self;
        reason
    }
}

pub type Attempt<T = ()> = Result<T, Failure>;

/// What one run of a mode showed, besides its outputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// A hash of the outputs' bits, if the worker takes one.
    pub digest: Option<u64>,
    /// Writes outside the outputs.
    pub faults: Vec<String>,
    /// Outputs that the library refused to compute, each with its reason.
    pub refused: Vec<(String, String)>,
    pub time_us: f64,
    pub kernels: Vec<String>,
    /// A hash of the kernels with their grids. Modes that have the same take the same time.
    pub launches: Option<u64>,
    pub workspace_bytes: Option<u64>,
    pub overflow_flag: Option<bool>,
}

//! The report. Released fields keep their names and meaning; new ones need a default.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Scope, Search, Seen, Threshold, Waiver};
use crate::judge::{Arithmetic, OutputResult, Verdict};
use crate::worker::{FailureKind, StrayWrite, Traits};

/// The version of the report format.
pub const SCHEMA: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Drops waivers with a key of a later release: that key may narrow them, and cannot be applied.
fn known_waivers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Waiver>, D::Error> {
    let all = Vec::<serde_json::Value>::deserialize(deserializer)?;
    Ok(all.into_iter().filter_map(|waiver| serde_json::from_value(waiver).ok()).collect())
}

/// The outcome of `bnaudit run` or `bnaudit check`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this format.
    pub schema: u32,
    /// Whether everything that was asked for was audited.
    pub complete: bool,
    /// The reasons why it is not complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<String>,
    /// What a reader should know before relying on the verdicts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The part of the cases that this report covers, if `--shard` split them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub environment: Environment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// Wall-clock seconds of the audit (`total`), and of its phases added up over all workers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seconds: BTreeMap<String, f64>,
    /// Controls first, then the cases in the config's order.
    pub results: Vec<ModeResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// From 1.
    pub index: usize,
    pub count: usize,
}

/// What ran the audit. It holds no host name, user name, serial number or absolute path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Environment {
    /// bnaudit's version.
    pub bnaudit: String,
    /// The version of the verdict rule.
    pub verdict_rule: u32,
    /// `cuda`, `host`, or `bundle` for `bnaudit check`.
    pub device: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compute_capability: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// The newest CUDA version that the driver supports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<String>,
    /// As major.minor.patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cudnn: Option<String>,
    /// The versions of cuDNN under which the config's job was logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logged_cudnn: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvrtc: Option<String>,
    /// The version of each piece of software that ran modes, such as `cudnn` or `torch`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<String, String>,
    /// The NVIDIA libraries that were really loaded, sorted by name.
    #[serde(default)]
    pub libraries: Vec<Library>,
    /// Environment variables that change numerics.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// On the host, the threads that a framework's kernels split their sums over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<u32>,
    /// The flags that select the cases again, such as `--suite default`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<String>,
    /// The `--modes` patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modes: Vec<String>,
    /// The `--scope`. Other modes ran only on cases where one in scope was flagged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Scope,
    /// The `--case` ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<String>,
    /// The `--ops` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<String>,
    /// The `--fail-on` and `--fail-scope` of the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub threshold: Threshold,
    /// The waivers of the run, from its config and from `--waivers`.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "known_waivers")]
    pub waivers: Vec<Waiver>,
    /// The config with its defaults filled in. It is a valid JSON config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<serde_json::Value>,
    /// What was seen of the job that the config or the bundles were captured from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Seen>,
    /// The SHA-256 of each bundle and kernel that the config names, by relative path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// The SHA-256 of the `--errata` file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errata: Option<String>,
    #[serde(skip)]
    pub local: Local,
}

/// What a rerun needs on this machine. It holds paths, so only the terminal shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Local {
    /// `--cudnn` and `--device`, where they were given.
    pub flags: Vec<String>,
    /// The path of each bundle that was checked, by its `case`.
    pub bundles: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    /// The file's name.
    pub name: String,
    /// The ELF build id, in hexadecimal.
    pub build_id: Option<String>,
}

/// One mode on one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModeResult {
    /// The case id, or the bundle's file name for `bnaudit check`.
    pub case: String,
    /// The config block's `name`, or the bundle's `layer`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether a search drew the case. It is then not timed, and modes that refuse it have no result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drawn: bool,
    pub inputs_digest: String,
    pub op: String,
    pub pass: String,
    /// The dtype of a bundle that `bnaudit check` judged. A case id holds its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    /// `backend/name`.
    pub mode: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: Traits,
    /// Whether the mode is wrong on purpose.
    pub control: bool,
    pub verdict: Verdict,
    /// Whether it is `degraded` by too little to act on. It then fails only under `--fail-on degraded`.
    #[serde(default)]
    pub minor: bool,
    /// Why it was not judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<FailureKind>,
    /// Its writes outside its outputs. Any of them is `destroying`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stray_writes: Vec<StrayWrite>,
    /// The cause or the stray writes in words, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The reason of the waiver that covers this result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub arithmetic: Arithmetic,
    /// cuDNN's numerical notes, such as `tensor-core` or `winograd`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Whether a framework runs this mode unless told otherwise. A case has at most one a back end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_pick: bool,
    /// Whether the imported job used this mode.
    #[serde(default, skip_serializing_if = "is_default")]
    pub used: bool,
    /// Whether it counts as used because the job's autotuner could pick it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tuner_candidate: bool,
    /// Whether it stands in for a job's call, and launched kernels that the job never did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_kernels: bool,
    /// For a job's own call: the folder with a script and tensors that show the finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repro: Option<String>,
    /// How often the imported job ran this case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    /// Whether the config or `--modes` names this mode without a wildcard.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: bool,
    /// The typical time of one call in microseconds, by GPU events where there is a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_us: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_bytes: Option<u64>,
    /// The GPU kernels that ran, where CUPTI is installed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<String>,
    /// Whether all repeats gave the same bits. Absent after a single run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deterministic: Option<bool>,
    /// How many more runs a gate made, to tell a regression from noise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reruns: usize,
    /// A hash of the judged run's outputs, the same from every back end. Absent if `outputs` are
    /// of several runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs_digest: Option<String>,
    /// Whether that is a hash that bnaudit 0.1.0 took on the CPU, which compares only with its like.
    #[serde(default, skip_serializing_if = "is_default")]
    pub old_digest: bool,
    /// An earlier mode of this case that gave the very same bits: the first, or for a framework's
    /// call the library's mode that it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_bits_as: Option<String>,
    /// cuDNN's overflow flag after a persistent batchnorm. It never decides a verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overflow_flag: Option<bool>,
    /// Each is that of the run in which it was worst.
    pub outputs: Vec<OutputResult>,
}

impl ModeResult {
    /// The same result, with the verdict that this cause gives.
    pub fn unjudged(self, cause: FailureKind, reason: impl Into<String>) -> Self {
        Self { verdict: cause.verdict(), cause: Some(cause), reason: Some(reason.into()), ..self }
    }

    /// The same result with the cause, if its outputs leave it without a verdict.
    pub fn explained(self) -> Self {
        match self.outputs.iter().find(|output| output.ill_conditioned) {
            _ if self.verdict != Verdict::Skipped => self,
            Some(output) => {
                let reason = format!("the case is too ill-conditioned to judge {}", output.name);
                self.unjudged(FailureKind::IllConditioned, reason)
            }
            None => self.unjudged(FailureKind::NoReference, "the reference is NaN everywhere"),
        }
    }

    /// The part of the mode's name before the slash.
    pub fn backend(&self) -> &str {
        self.mode.split('/').next().unwrap_or_default()
    }

    /// A flagged or crashed mode that is no control.
    pub fn is_finding(&self) -> bool {
        !self.control && (self.verdict.is_flagged() || self.verdict == Verdict::Crashed)
    }

    /// The output with the worst verdict, and among those the largest budget ratio.
    pub fn worst_output(&self) -> Option<&OutputResult> {
        self.outputs.iter().filter(|output| output.verdict.is_judged()).max_by(|a, b| {
            a.verdict.cmp(&b.verdict).then(a.budget_ratio.0.total_cmp(&b.budget_ratio.0))
        })
    }

    pub fn output(&self, name: &str) -> Option<&OutputResult> {
        self.outputs.iter().find(|output| output.name == name)
    }
}

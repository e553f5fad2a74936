//! Whether an audit met the modes that it was asked for. A pattern with a typo must not pass.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::{Environment, Report, Scope};
use crate::text;
use crate::worker::ModeFilter;

/// The reason of a result that stands for a named mode which no back end offered.
pub const NO_SUCH_MODE: &str = "this device and library have no such mode for this case";

impl Report {
    /// The `modes` patterns of each of the config's blocks for this op that has any.
    pub fn configured_modes(&self, op: &str) -> Vec<Vec<String>> {
        let blocks = self.environment.config.as_ref().and_then(|config| config.get(op));
        blocks.map(mode_lists).unwrap_or_default()
    }

    /// A gap for each pattern of `--modes` or of the config that matched no mode in any case.
    /// One shard need not meet them all, so they are checked again after merging.
    pub fn unmatched_patterns(&self) -> Vec<String> {
        let environment = &self.environment;
        if self.shard.is_some_and(|shard| shard.count > 1) {
            return Vec::new();
        }
        let cases = self.results.iter().filter(|r| r.reason.as_deref() != Some(NO_SUCH_MODE));
        let modes: BTreeSet<&str> = cases.map(|result| result.mode.as_str()).collect();
        let flags = environment.modes.iter().map(|pattern| ("--modes", pattern.to_lowercase()));
        // Flags narrow a config on purpose, and one config may serve both the host and a GPU.
        let narrowing = ModeFilter::default().and(&environment.modes);
        let is_selected = |own: &String| {
            environment.cases.is_empty() && environment.scope == Scope::All && narrowing.allows(own)
        };
        let on_host = environment.device == "host";
        let configured = environment.config.iter().flat_map(patterns_of).filter(is_selected);
        let configured = configured.filter(|pattern| !(on_host && needs_gpu(pattern, environment)));
        let asked: BTreeSet<_> = flags.chain(configured.map(|p| ("the config's", p))).collect();
        (asked.iter().filter(|(_, pattern)| {
            !pattern.starts_with('!') && !modes.iter().any(|mode| text::glob(pattern, mode))
        }))
        .map(|(source, pattern)| {
            let pattern = text::excerpt(pattern);
            format!("nothing was selected by {source} {pattern}: no mode on this device matches")
        })
        .collect()
    }
}

/// Whether the pattern names modes that only a GPU runs. Under `user/` are CUDA kernels, and also
/// Python functions, which run wherever PyTorch does.
fn needs_gpu(pattern: &str, environment: &Environment) -> bool {
    let kernels = environment.config.iter().filter_map(|config| config.get("kernels"));
    let mut names = kernels.flat_map(items).filter_map(kernel_name);
    match pattern.split_once('/') {
        Some(("cudnn" | "custom", _)) => true,
        Some(("user", own)) => {
            !environment.components.contains_key("torch")
                || names.any(|name| text::glob(own, &name))
        }
        _ => false,
    }
}

/// The name of a `[[kernels]]` block, which is its file's unless it has its own.
fn kernel_name(block: &Value) -> Option<String> {
    let of_file = || Path::new(block.get("file")?.as_str()?).file_stem()?.to_str();
    let name = block.get("name").and_then(Value::as_str).or_else(of_file)?;
    Some(name.trim().trim_start_matches("user/").to_lowercase())
}

/// A list's items, or a single value as a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn patterns_of(config: &Value) -> impl Iterator<Item = String> {
    config.as_object().into_iter().flat_map(|keys| keys.values()).flat_map(mode_lists).flatten()
}

/// The `modes` of each block that has them.
fn mode_lists(blocks: &Value) -> Vec<Vec<String>> {
    let pattern = |pattern: &Value| Some(pattern.as_str()?.trim().to_lowercase());
    let lists = items(blocks).iter().filter_map(|block| block.get("modes"));
    lists.map(|list| items(list).iter().filter_map(pattern).collect()).collect()
}

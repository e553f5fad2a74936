//! Waivers: known faults that stay visible and do not fail.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::date::Date;
use super::version::{Version, VersionRange};
use crate::error::{Error, Result};
use crate::report::{ModeResult, Report, Verdict};
use crate::tensor::{Dtype, Layout};
use crate::{config, text};

/// A known fault that does not fail. It covers findings, crashes and regressions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    /// A pattern for the mode, with `*` and `?`.
    #[serde(deserialize_with = "filled")]
    mode: String,
    /// A pattern for the whole case id or name, or `key=pattern` pairs that must all match.
    #[serde(default = "any", deserialize_with = "filled")]
    case: String,
    /// Why this fault is acceptable.
    #[serde(deserialize_with = "filled")]
    pub reason: String,
    /// The cuDNN versions that it applies to, such as `9.19` or `>=9.14, <9.20`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    cudnn: Option<VersionRange>,
    /// The last day on which it applies, as YYYY-MM-DD in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    expires: Option<Date>,
    /// The worst verdict that it covers. Left out, it covers all, crashes included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    up_to: Option<Ceiling>,
    /// Whether it also covers an upgrade that gives a case a worse default pick.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub default_pick: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Ceiling {
    #[serde(alias = "Degraded", alias = "DEGRADED")]
    Degraded,
    #[serde(alias = "Destroying", alias = "DESTROYING")]
    Destroying,
}

fn any() -> String {
    "*".into()
}

fn filled<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match String::deserialize(deserializer)?.trim() {
        "" => Err(de::Error::custom("is empty. Fill it in")),
        given => Ok(given.to_owned()),
    }
}

const KEYS: [&str; 7] = ["mode", "case", "reason", "cudnn", "expires", "up_to", "default_pick"];

impl Waiver {
    /// Reads the `waivers` of a TOML or JSON file, which may be a whole config.
    pub fn load(path: &Path) -> Result<Vec<Self>> {
        let source = config::read_text(path)?;
        let file: Value = if source.trim_start().starts_with('{') {
            serde_json::from_str(&source).map_err(|e| Error::in_file(path, e))?
        } else {
            from_toml(toml::from_str(&source).map_err(|e| Error::in_file(path, e))?)
        };
        Self::listed_in(&file).map_err(|cause| Error::in_file(path, cause))
    }

    /// The waivers in the config of the report that was read from `path`.
    pub fn stored_in(report: &Report, path: &Path) -> Result<Vec<Self>> {
        let config = report.environment.config.as_ref().filter(|c| c.get("waivers").is_some());
        let waivers = config.map_or(Ok(Vec::new()), Self::listed_in);
        waivers.map_err(|cause| Error::in_file(path, cause))
    }

    fn listed_in(file: &Value) -> Result<Vec<Self>, String> {
        let entries = match file.get("waivers") {
            Some(Value::Array(entries)) => entries.as_slice(),
            Some(one) => std::slice::from_ref(one),
            None if file.as_object().is_some_and(|keys| keys.is_empty()) => &[],
            None => return Err("has no `waivers`. Start each one with [[waivers]]".into()),
        };
        let parse = |(i, entry): (usize, &Value)| {
            let mut keys = entry.as_object().into_iter().flat_map(|table| table.keys());
            let parsed = match keys.find(|key| !KEYS.contains(&key.as_str())) {
                Some(key) => Err(text::unknown("key", key, &KEYS)),
                None => serde_path_to_error::deserialize(entry).map_err(|e| e.to_string()),
            };
            parsed.map_err(|cause| format!("waiver {}: {cause}", i + 1))
        };
        entries.iter().enumerate().map(parse).collect()
    }

    /// Its last day, if that has passed.
    pub(super) fn expired(&self, today: Date) -> Option<Date> {
        self.expires.filter(|&last| last < today)
    }

    /// A waiver for certain versions does not fit an unknown one.
    pub(super) fn fits(&self, cudnn: Option<&str>) -> bool {
        let version = cudnn.and_then(Version::parse);
        self.cudnn.as_ref().is_none_or(|range| version.is_some_and(|v| range.contains(&v)))
    }

    pub fn covers(&self, result: &ModeResult) -> bool {
        let worst = match self.up_to {
            Some(Ceiling::Degraded) => Verdict::Degraded,
            Some(Ceiling::Destroying) => Verdict::Destroying,
            None => Verdict::Crashed,
        };
        result.verdict <= worst
            && text::glob(&self.mode.to_lowercase(), &result.mode)
            && self.names_case(result)
    }

    fn names_case(&self, result: &ModeResult) -> bool {
        let value = |key: &str| match key {
            "op" => Some(result.op.as_str()),
            "pass" => Some(result.pass.as_str()),
            "name" => result.name.as_deref(),
            "inputs" if !result.has_real_tensors() && result.fills().next().is_none() => {
                result.field(key).or(Some("normal"))
            }
            _ => result.field(key),
        };
        let pair_matches = |pair: &str| {
            pair.split_once('=').is_some_and(|(key, pattern)| {
                let key = key.trim().to_lowercase();
                value(&key).is_some_and(|value| text::glob(&spelt_as_in_ids(&key, pattern), value))
            })
        };
        self.case.trim_end_matches(',').split(',').all(pair_matches)
            || text::glob(&self.case, &result.case)
            || result.name.as_ref().is_some_and(|name| text::glob(&self.case, name))
    }
}

fn spelt_as_in_ids(key: &str, pattern: &str) -> String {
    let known = match key {
        "dtype" => pattern.parse::<Dtype>().ok().map(|dtype| dtype.to_string()),
        "layout" => pattern.parse::<Layout>().ok().map(|layout| layout.to_string()),
        "op" | "pass" | "inputs" => Some(text::fold(pattern)),
        _ => None,
    };
    known.unwrap_or_else(|| pattern.trim().to_owned())
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "for {}", text::excerpt(&self.mode))?;
        if self.case == "*" { Ok(()) } else { write!(f, " on {}", text::excerpt(&self.case)) }
    }
}

/// TOML's dates become strings.
fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(date) => date.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(k, v)| (k, from_toml(v))).collect(),
        plain => serde_json::to_value(plain).unwrap_or_default(),
    }
}

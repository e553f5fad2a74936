//! The flags that say what fails.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::policy::{FailOn, Policy, Scope, Threshold, Waiver};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PolicyArgs {
    /// The mildest verdict that fails. A crash fails unless it is waived
    /// [default: destroying; degraded for real tensors and for regressions]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    fail_on: Option<FailOn>,

    /// Which modes may fail: all, cuDNN's default picks, or those that an imported job used
    #[arg(long, value_name = "SCOPE", ignore_case = true, default_value = "all")]
    fail_scope: Scope,

    /// A TOML or JSON file of [[waivers]]: known faults that do not fail. May be repeated
    #[arg(long, value_name = "FILE")]
    waivers: Vec<PathBuf>,
}

impl PolicyArgs {
    pub fn resolve(&self, config_waivers: &[Waiver]) -> Result<Policy> {
        let mut waivers = config_waivers.to_vec();
        for path in &self.waivers {
            let fresh: Vec<_> =
                Waiver::load(path)?.into_iter().filter(|w| !waivers.contains(w)).collect();
            waivers.extend(fresh);
        }
        Ok(Policy::new(Threshold { fail_on: self.fail_on, fail_scope: self.fail_scope }, waivers))
    }

    /// The files that these flags read.
    pub fn files(&self) -> Vec<&Path> {
        self.waivers.iter().map(PathBuf::as_path).collect()
    }

    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.fail_on.is_some() || self.fail_scope != Scope::All || !self.waivers.is_empty()
    }
}

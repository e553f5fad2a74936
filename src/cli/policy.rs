//! The flags that say what fails.

use std::path::{Path, PathBuf};

use crate::config::waivers;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::report::{FailOn, Scope, Threshold, Waiver};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PolicyArgs {
    /// The mildest verdict that fails. A crash fails unless it is waived
    /// [default: destroying; degraded for real tensors and for regressions]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    fail_on: Option<FailOn>,

    /// Which modes may fail: all, frameworks' default picks, or those that a captured job used
    /// [default: the --scope, or all]
    #[arg(long, value_name = "SCOPE", ignore_case = true)]
    fail_scope: Option<Scope>,

    /// A TOML or JSON file of [[waivers]]: known faults that do not fail. May be repeated
    #[arg(long, value_name = "FILE")]
    waivers: Vec<PathBuf>,
}

impl PolicyArgs {
    pub fn resolve(&self, config_waivers: &[Waiver]) -> Result<Policy> {
        self.on_top_of(Threshold::default(), config_waivers)
    }

    /// For an audit of this `--scope`. What ran only in search of a remedy does not fail.
    pub fn within(&self, scope: Scope, config_waivers: &[Waiver]) -> Result<Policy> {
        if self.fail_scope.is_some_and(|own| own != scope && scope != Scope::All) {
            let scope = scope.name();
            return Err(Error::input(format!(
                "--scope {scope} does not run all that --fail-scope names. Leave one out"
            )));
        }
        self.on_top_of(Threshold { fail_scope: scope, ..Threshold::default() }, config_waivers)
    }

    /// Flags that were not given keep their value in `stored`.
    pub fn on_top_of(&self, stored: Threshold, config_waivers: &[Waiver]) -> Result<Policy> {
        let mut waivers = config_waivers.to_vec();
        for path in &self.waivers {
            let fresh: Vec<_> =
                waivers::load(path)?.into_iter().filter(|w| !waivers.contains(w)).collect();
            waivers.extend(fresh);
        }
        let fail_scope = self.fail_scope.unwrap_or(stored.fail_scope);
        Ok(Policy::new(Threshold { fail_on: self.fail_on.or(stored.fail_on), fail_scope }, waivers))
    }

    /// The files that these flags read.
    pub fn files(&self) -> Vec<&Path> {
        self.waivers.iter().map(PathBuf::as_path).collect()
    }

    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.fail_on.is_some() || self.fail_scope.is_some() || !self.waivers.is_empty()
    }
}

//! The flags that choose what is audited, which `run` and `gate` share.

use std::path::{Path, PathBuf};

use super::print;
use crate::audit::{self, Audit, Journal};
use crate::backends::Target;
use crate::backends::native::Native;
use crate::config::Suite;
use crate::error::{Error, Exit, Result};
use crate::report::{Scope, Shard};
use crate::text::fields;
use crate::worker::DeviceChoice;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// A TOML or JSON config. `bnaudit init` writes one to start from
    #[arg(long, value_name = "FILE", conflicts_with = "suite")]
    pub config: Option<PathBuf>,
    /// An embedded suite. `bnaudit suites` lists them [default: default, or smoke on the host]
    #[arg(long, value_name = "NAME")]
    pub suite: Option<String>,
    /// cuda, cuda:N, host or auto [default: the config's, or cuda]
    #[arg(long)]
    pub device: Option<DeviceChoice>,
    /// Audit this environment's PyTorch too: an interpreter, or a virtual or conda environment
    #[arg(long, value_name = "ENV")]
    pub python: Option<PathBuf>,
    /// Only the modes that match, such as 'cudnn/*'. Repeat it, or join patterns with commas
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    pub modes: Vec<String>,
    /// Only frameworks' default picks, or the modes that a captured job used. Where one is flagged,
    /// the others run too, to find a remedy [default: all]
    #[arg(long, value_name = "SCOPE", ignore_case = true)]
    pub scope: Option<Scope>,
    /// Only this case, which need not be in the config. May be repeated
    #[arg(long = "case", value_name = "ID")]
    pub cases: Vec<String>,
    /// Print one case id a line, and audit nothing
    #[arg(long)]
    pub list: bool,
    /// Part I of N, from 1. `bnaudit report` merges the parts
    #[arg(long, value_name = "I/N", value_parser = audit::parse_shard)]
    pub shard: Option<Shard>,
    /// Keep what an unfinished audit with the same flags has done, and do the rest
    #[arg(long)]
    pub resume: bool,
    /// Leave out the engines that this cudnn-frontend errata file blocks
    #[arg(long, value_name = "FILE")]
    pub errata: Option<PathBuf>,
    /// Host memory to stay within, such as 16G. Larger cases are skipped [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = fields::bytes)]
    pub memory: Option<u64>,
    /// The most cases in progress at once [default: on a GPU up to 16, as cores and memory allow]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub jobs: Option<u8>,
}

/// The software of one report.
#[derive(Clone)]
pub struct Side {
    pub cudnn: Option<PathBuf>,
    pub python: Option<PathBuf>,
}

impl Selection {
    /// An audit with a target per side. `stored` replaces `--config` and `--suite`.
    /// The journal lies beside the first of `outputs`.
    pub fn audit(
        &self,
        stored: Option<Suite>,
        sides: &[Side],
        outputs: &[PathBuf],
    ) -> Result<Audit> {
        let named = match (stored, &self.config, &self.suite) {
            (Some(suite), ..) => Some(suite),
            (_, Some(path), _) => Some(Suite::load(path)?),
            (_, _, Some(name)) => Some(Suite::embedded(name)?),
            _ => None,
        };
        let configured = named.as_ref().and_then(|suite| suite.device);
        let device = Native::device(self.device.or(configured));
        let usual = if device.is_host() { "smoke" } else { "default" };
        let mut suite = match named {
            Some(suite) => suite,
            None if !self.cases.is_empty() => Suite::default(),
            None if sides.len() > 1 && sides.iter().all(|side| side.python.is_some()) => {
                Suite::embedded_with_pytorch(usual)?
            }
            None => Suite::embedded(usual)?,
        };
        suite.select(&self.cases)?;
        if self.resume && outputs.is_empty() {
            return Err(Error::input(
                "--resume: the journal lies beside the report. Add the same --out as before",
            ));
        }
        let target =
            |Side { cudnn, python }| Target { device, cudnn, python, errata: self.errata.clone() };
        Ok(Audit {
            suite,
            cases: self.cases.clone(),
            modes: self.modes.iter().map(|pattern| pattern.trim().to_lowercase()).collect(),
            scope: self.scope.unwrap_or_default(),
            shard: self.shard,
            targets: sides.iter().cloned().map(target).collect(),
            memory: audit::memory_limit(self.memory),
            jobs: self.jobs.map(usize::from),
            journal: outputs.first().map(|report| Journal::path_for(report)),
            resume: self.resume,
        })
    }

    /// The files that the audit reads, which no output may replace.
    pub fn files<'a>(&'a self, audit: &'a Audit) -> Vec<&'a Path> {
        let flags = self.config.iter().chain(&self.errata).map(PathBuf::as_path);
        flags.chain(audit.suite.files.paths()).collect()
    }

    /// What `--list` does.
    pub fn print_cases(&self, audit: &Audit) -> Result<Exit> {
        if audit.suite.entries.is_empty() {
            return Err(Error::incomplete("nothing was selected: the config has no cases"));
        }
        print(audit.entries().iter().map(|entry| format!("{}\n", entry.case)).collect::<String>())?;
        Ok(Exit::Clean)
    }
}

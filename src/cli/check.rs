use std::path::{Path, PathBuf};

use super::output::Outputs;
use super::policy::PolicyArgs;
use super::run::conclude;
use crate::error::{Exit, Result};
use crate::{audit, text};

const EXAMPLES: &str = "\
Examples:
  bnaudit check step/*.safetensors --out layers.json
  bnaudit check my-kernel.safetensors --fail-on destroying";

/// Judge tensors that any other program computed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Safetensors files with an op's inputs and outputs, and its parameters as metadata
    #[arg(required = true, value_name = "BUNDLE")]
    bundles: Vec<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn execute(args: Args) -> Result<Exit> {
    let inputs: Vec<&Path> =
        args.bundles.iter().map(PathBuf::as_path).chain(args.policy.files()).collect();
    args.outputs.check(&inputs)?;
    let policy = args.policy.resolve(&[])?;
    let mut defaults = String::new();
    let report = audit::check_bundles(&args.bundles, |recording| {
        if !recording.defaults.is_empty() {
            let path = text::printable(&recording.bundle.path.display().to_string());
            defaults += &format!("{path}: by default {}\n", recording.defaults.join(", "));
        }
    })?;
    let printed = super::print(defaults);
    let exit = conclude(report, &policy, &args.outputs, None)?;
    printed.map(|()| exit)
}

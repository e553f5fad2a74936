use std::path::PathBuf;

use super::output::Outputs;
use super::policy::PolicyArgs;
use crate::config::waivers;
use crate::diff::{self, Diff};
use crate::error::{Exit, Result};
use crate::render::terminal;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  bnaudit diff old.json new.json
  bnaudit diff old.json new.json --fail-scope default --out diff.md --out junit.xml
  bnaudit diff old.json.gz new.json.gz --waivers waivers.toml --factor 8

Exit codes: 0 no regression, 1 a regression, 2 bad input, 3 coverage lost or a side incomplete.";

/// Compare two reports, and fail on regressions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The report from before the change
    old: PathBuf,
    /// The report from after it. The waivers in its config apply
    new: PathBuf,
    #[command(flatten)]
    growth: Growth,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
pub struct Growth {
    /// An error that grows this many times is a regression, even inside `ok`
    #[arg(long, value_name = "N", default_value_t = diff::DEFAULT_FACTOR, value_parser = factor)]
    pub factor: f64,
}

fn factor(given: &str) -> Result<f64, String> {
    let factor = crate::text::fields::number(given)?;
    if factor > 1.0 { Ok(factor) } else { Err("use a number above 1".into()) }
}

pub fn execute(args: Args) -> Result<Exit> {
    args.outputs.check(&[&[&*args.old, &*args.new], &args.policy.files()[..]].concat())?;
    let (old, new) = rayon::join(|| Report::load(&args.old), || Report::load(&args.new));
    let (old, new) = (old?, new?);
    let policy = args.policy.resolve(&waivers::configured_in(&new, &args.new)?)?;
    let diff = Diff::new(&old, &new, &policy, args.growth.factor);
    args.outputs.deliver(&diff, &terminal::diff(&diff, args.outputs.verbose), diff.exit())
}

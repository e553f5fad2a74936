use super::print;
use crate::config::{self, SUITES, Suite};
use crate::error::{Exit, Result};

/// List the embedded suites, or print one as a config
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  bnaudit suites\n  bnaudit suites resnet50 > mine.toml")]
pub struct Args {
    /// The suite to print
    name: Option<String>,
}

pub fn execute(args: Args) -> Result<Exit> {
    if let Some(name) = args.name {
        print(config::suite_text(&name)?)?;
        return Ok(Exit::Clean);
    }
    for (name, text) in SUITES {
        let cases = Suite::embedded(name)?.entries.len();
        let about = text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
        print(format_args!("{name:<12}{cases:>5} cases  {about}\n"))?;
    }
    Ok(Exit::Clean)
}

use clap::CommandFactory;
use clap_complete::Shell;

use crate::error::{Exit, Result};

const EXAMPLES: &str = "\
Examples:
  bnaudit completions bash > ~/.local/share/bash-completion/completions/bnaudit
  bnaudit completions fish > ~/.config/fish/completions/bnaudit.fish";

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    shell: Shell,
}

pub fn execute(args: Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "bnaudit", &mut script);
    super::print(String::from_utf8_lossy(&script)).map(|()| Exit::Clean)
}

use crate::error::{Error, Exit, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn execute(_: Args) -> Result<Exit> {
    Err(Error::incomplete("this command is not built yet"))
}

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Exit, output};
use crate::parse::policy::{
    BUILT_IN, {self},
};

/// List the built-in policies, or check and print one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck policy derecho > site.toml")]
pub struct Args {
    #[arg(value_name = "NAME|FILE")]
    name: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Exit> {
    let text = match args.name {
        Some(name) => {
            let text = policy::source(&name)?;
            policy::parse(&name.to_string_lossy(), &text)?;
            text
        }
        None => {
            let row = |&(name, _)| Ok(format!("{name:12} {}\n", policy::load(Path::new(name))?.description));
            BUILT_IN.iter().map(row).collect::<Result<_>>()?
        }
    };
    output::print(&text).map(|()| Exit::Fine)
}

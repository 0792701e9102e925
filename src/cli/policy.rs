use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Exit, output};
use crate::parse::policy::{self, BUILT_IN};
use crate::rules::check_names;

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
            policy::parse(&name.to_string_lossy(), &text, &check_names())?;
            text
        }
        None => {
            let row =
                |&(name, _)| Ok(format!("{name:12} {}\n", policy::load(Path::new(name), &check_names())?.description));
            BUILT_IN.iter().map(row).collect::<Result<_>>()?
        }
    };
    output::print(&text).map(|()| Exit::Fine)
}

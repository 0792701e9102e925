use anyhow::Result;

use super::Exit;
use super::live::LiveFlags;
use super::run::SoakFlags;
use crate::model::{Command, Request, Stage};

/// Test all of each GPU's free memory, and the arithmetic of every SM
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck gpu --soak 5m --out burn-in.html")]
pub struct Args {
    #[command(flatten)]
    soak: SoakFlags,
    /// Test the arithmetic of GPUs that another process is using. Their memory is never taken
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    live: LiveFlags,
}

pub fn run(Args { soak: SoakFlags { soak: soak_s, pulse }, force, live }: Args) -> Result<Exit> {
    live.examine(Command::Gpu, Request { stages: vec![Stage::Gpu], soak_s, pulse, force, ..Request::default() }, false)
}

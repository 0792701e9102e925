use anyhow::Result;

use super::Exit;
use super::live::LiveFlags;
use crate::model::{Command, Request};

/// Read inventory and status only. It makes no CUDA context, so it is safe on a busy node
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck probe --format line")]
pub struct Args {
    #[command(flatten)]
    live: LiveFlags,
}

pub fn run(args: Args) -> Result<Exit> {
    args.live.examine(Command::Probe, Request::default(), false)
}

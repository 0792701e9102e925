use anyhow::Result;

use super::Exit;
use super::live::{LiveFlags, positive_seconds};
use crate::model::{Command, Request, Stage};

/// Run the copy matrices alone: host, local and peer
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck p2p --gpus 0,3")]
pub struct Args {
    /// Keep checked traffic on all links at once for this long
    #[arg(long, value_name = "T", value_parser = positive_seconds)]
    soak: Option<f64>,
    /// Test GPUs that another process is using
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    live: LiveFlags,
}

pub fn run(args: Args) -> Result<Exit> {
    let request = Request { stages: vec![Stage::P2p], soak_s: args.soak, force: args.force, ..Request::default() };
    args.live.examine(Command::P2p, request, false)
}

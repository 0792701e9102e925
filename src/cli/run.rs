use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::Exit;
use super::live::{LiveFlags, positive_seconds};
use crate::model::{Command, Request, Stage};

/// Probe, run checked copies, RDMA and collectives, isolate any fault, and give a verdict
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck run --expect-gpus 8 --out node.json")]
pub struct Args {
    #[command(flatten)]
    pub stages: StageFlags,
    /// Do not write fabcheck-HOST-TIME.json
    #[arg(long, help_heading = "Output")]
    pub no_bundle: bool,
    #[command(flatten)]
    pub live: LiveFlags,
}

#[derive(clap::Args)]
pub struct StageFlags {
    /// Leave a stage out; repeatable
    #[arg(long, value_name = "STAGE", value_delimiter = ',')]
    skip: Vec<Stage>,
    /// Keep checked traffic on all links at once for this long
    #[arg(long, value_name = "T", value_parser = positive_seconds)]
    soak: Option<f64>,
    /// Test GPUs that another process is using
    #[arg(long)]
    force: bool,
    /// For testing: run this many NCCL ranks on each GPU. Their speed is not judged
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16))]
    ranks_per_gpu: Option<u32>,
}

impl StageFlags {
    pub fn request(&self) -> Result<Request> {
        let (skipped, stages): (Vec<_>, Vec<_>) =
            Stage::value_variants().iter().copied().partition(|stage| self.skip.contains(stage));
        ensure!(self.soak.is_none() || stages.contains(&Stage::P2p), "--soak runs copies, which --skip p2p leaves out");
        let Self { soak: soak_s, force, ranks_per_gpu, .. } = *self;
        Ok(Request { stages, skipped, soak_s, force, ranks_per_gpu, ..Request::default() })
    }
}

pub fn run(args: Args) -> Result<Exit> {
    args.live.examine(Command::Run, args.stages.request()?, !args.no_bundle)
}

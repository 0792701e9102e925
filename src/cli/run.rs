use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::Exit;
use super::live::{LiveFlags, positive_seconds};
use crate::model::{Command, Request, Stage};

/// Probe, test each GPU, run checked copies, RDMA and collectives, isolate any fault, and give a verdict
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
    #[command(flatten)]
    soak: SoakFlags,
    /// Also check each of NCCL's algorithms, registered and symmetric buffers, and CUDA graphs
    #[arg(long)]
    all_paths: bool,
    /// Test GPUs that another process is using. Their memory is not tested
    #[arg(long)]
    force: bool,
    /// For testing: run this many NCCL ranks on each GPU. Their speed is not judged
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16))]
    ranks_per_gpu: Option<u32>,
}

#[derive(clap::Args, Clone, Copy)]
pub struct SoakFlags {
    /// Keep the GPUs at full power for this long, with checked arithmetic, memory and any traffic
    #[arg(long, value_name = "T", value_parser = positive_seconds)]
    pub soak: Option<f64>,
    /// With --soak: switch all GPUs between idle and full power in step. This can trip a weak power supply or breaker
    #[arg(long, requires = "soak")]
    pub pulse: bool,
}

impl StageFlags {
    pub fn request(&self) -> Result<Request> {
        let (skipped, stages): (Vec<_>, Vec<_>) =
            Stage::value_variants().iter().copied().partition(|stage| self.skip.contains(stage));
        let Self { soak: SoakFlags { soak: soak_s, pulse }, all_paths, force, ranks_per_gpu, .. } = *self;
        let [loads, copies] = [Stage::Gpu, Stage::P2p].map(|stage| stages.contains(&stage));
        ensure!(
            soak_s.is_none() || loads || copies,
            "--soak needs the gpu stage or the p2p stage, and --skip leaves out both"
        );
        ensure!(!pulse || loads, "--pulse needs the gpu stage, which --skip gpu leaves out");
        ensure!(
            !all_paths || stages.contains(&Stage::Nccl),
            "--all-paths needs the nccl stage, which --skip nccl leaves out"
        );
        Ok(Request { stages, skipped, soak_s, pulse, all_paths, force, ranks_per_gpu, ..Request::default() })
    }
}

pub fn run(args: Args) -> Result<Exit> {
    args.live.examine(Command::Run, args.stages.request()?, !args.no_bundle)
}

use anyhow::Result;

use super::Exit;
use super::live::LiveFlags;
use crate::model::{Command, Request, Stage};

/// Move checked data through each RDMA adapter, from host memory and GPU memory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  NCCL_IB_HCA=mlx5_0,mlx5_1 fabcheck rdma --wire")]
pub struct Args {
    /// Also send between this node's adapters, over their cables and switches
    #[arg(long)]
    wire: bool,
    /// Test the adapters of GPUs that another process is using
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    live: LiveFlags,
}

pub fn run(Args { wire, force, live }: Args) -> Result<Exit> {
    live.examine(Command::Rdma, Request { stages: vec![Stage::Rdma], wire, force, ..Request::default() }, false)
}

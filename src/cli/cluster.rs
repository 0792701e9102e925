use std::path::PathBuf;

use anyhow::{Context, Result};

use super::job::{JoinFlags, LaunchedTask};
use super::output::BadNodes;
use super::{Exit, run};
use crate::model::{Command, Soak};

const SOAK_RETESTS: f64 = 4.0;

/// `run` on every node of a job, then RDMA and collectives across them, by pairs and by rails
#[derive(clap::Args)]
#[command(
    after_help = "Start one on each node, with all of its CPUs:\n  salloc --nodes 16 --exclusive srun --ntasks-per-node 1 fabcheck cluster"
)]
#[group(id = "cluster")]
pub struct Args {
    /// Write the hosts that failed, as a list for scontrol or --exclude
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    bad_nodes: Option<PathBuf>,
    #[command(flatten)]
    run: run::Args,
    #[command(flatten)]
    join: JoinFlags,
}

pub fn run(Args { bad_nodes, run, join }: Args) -> Result<Exit> {
    let launch = join.launch(run.live.timeout, false);
    let is_member = matches!(&launch, Ok(Some(launch)) if launch.rank > 0);
    let bad_nodes = bad_nodes.filter(|_| !is_member).map(BadNodes::open).transpose()?;
    let launch = launch?.context(
        "no launcher started this process: start one on each node with srun, mpirun or torchrun, \
         or pass --leader, --rank and --nodes",
    )?;
    let job = LaunchedTask { command: Command::Cluster, launch, keeps_a_bundle: !run.no_bundle, bad_nodes };
    let request = run.stages.request()?;
    // The soak across nodes follows each node's own, and may need retests.
    let across_s = request.soak_s.map_or(0.0, |soak_s| soak_s + SOAK_RETESTS * soak_s.min(Soak::LONGEST_RETEST_S));
    job.run(&run.live, &join, request, across_s)
}

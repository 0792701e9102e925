use anyhow::Result;

use super::{Exit, output};

/// Print the host of this job's rank 0, as PMIx knows it
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<Exit> {
    output::print(&crate::sys::pmix::host_of_rank_zero()?).map(|()| Exit::Fine)
}

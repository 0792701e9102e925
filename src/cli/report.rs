use std::path::PathBuf;

use anyhow::Result;

use super::baseline::BaselineFlags;
use super::flags::JudgeFlags;
use super::output::OutputFlags;
use super::{Exit, redaction};
use crate::cluster::ticket;
use crate::parse;

/// Show a stored bundle
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fabcheck report bundle.json --rejudge --expect-gpus 8\n  fabcheck report cluster.json --node gpu-07 --out gpu-07.md"
)]
pub struct Args {
    bundle: PathBuf,
    /// Show only this node of a cluster, with its parts and figures, as a ticket for a vendor
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Apply today's rules to the stored evidence. The judging flags that change what is asked imply it
    #[arg(long)]
    rejudge: bool,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    baseline: BaselineFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args) -> Result<Exit> {
    let output = args.output.open()?;
    let mut bundle = parse::bundle::load(&args.bundle)?;
    args.baseline.revise(&mut bundle, &args.judge, args.rejudge)?;
    if let Some(name) = &args.node {
        // The ticket no longer lists the other nodes, but its logs and an error may still name them.
        let names: Vec<String> = ticket::names_in(&bundle).into_iter().map(String::from).collect();
        redaction::learn_hosts(names.iter().chain([name]));
        bundle = ticket::extract(bundle, name)?;
    }
    output.finish(&bundle)
}

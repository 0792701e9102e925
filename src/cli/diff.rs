use std::path::PathBuf;

use anyhow::Result;

use super::Exit;
use super::baseline::{BaselineFlags, Tolerance, load_run};
use super::flags::{JudgeFlags, has_default_policy};
use super::output::OutputFlags;
use crate::model::Command;

/// Tell whether a node got worse between two bundles, and what changed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck diff before.json after.json --out diff.html")]
pub struct Args {
    /// The baseline: the same node earlier, or a known-good twin
    old: PathBuf,
    /// The bundle to judge
    new: PathBuf,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args) -> Result<Exit> {
    let output = args.output.open()?;
    let mut bundle = load_run(&args.new)?;
    let baseline = BaselineFlags { baseline: Some(args.old), tolerance: args.tolerance };
    baseline.revise(&mut bundle, &args.judge, has_default_policy())?;
    bundle.command = Command::Diff;
    output.finish(&bundle)
}

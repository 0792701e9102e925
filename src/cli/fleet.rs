use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::baseline::Tolerance;
use super::bundles::{Bundles, is_json};
use super::flags::{Demands, JudgeFlags};
use super::output::{BadNodes, OutputFlags};
use super::{Exit, new_bundle};
use crate::analysis::compare::fleet::{Survey, samples};
use crate::model::{Bundle, Command, Request};
use crate::rules;

/// Find the odd nodes among many bundles
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck fleet bundles/ --out fleet.html")]
pub struct Args {
    /// Bundles, or folders to search for .json files
    #[arg(required = true, value_name = "BUNDLE|FOLDER")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    judge: JudgeFlags,
    /// Write the hosts that failed, as a list for scontrol or --exclude; with --strict, those that warn too
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    bad_nodes: Option<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args) -> Result<Exit> {
    // `--bad-nodes *.json`, with the list's name forgotten, must not cost a bundle.
    if let Some(path) = args.bad_nodes.as_ref().filter(|path| is_json(path)) {
        bail!("--bad-nodes writes a list of hosts, so it must not name a .json file such as {}", path.display());
    }
    let (bad_nodes, output) = (args.bad_nodes.map(BadNodes::open).transpose(), args.output.open());
    let (bad_nodes, output) = (bad_nodes?, output?);
    let (demands, mut request) = (args.judge.demands()?, Request::default());
    demands.apply(&mut request);
    let (mut bundles, mut survey) = (Bundles::find(&args.paths), Survey::default());
    let reduce = |mut bundle: Bundle, file: &str| {
        if demands != Demands::default() {
            demands.apply(&mut bundle.request);
            rules::judge(&mut bundle);
        }
        samples(&bundle, file)
    };
    bundles.read(reduce, |_, samples| samples.into_iter().for_each(|sample| survey.add(sample)));

    let mut bundle = new_bundle(Command::Fleet, request);
    bundle.simulated = survey.is_simulated();
    let mut fleet = survey.finish(args.tolerance.percent());
    ensure!(!fleet.nodes.is_empty(), bundles.none_found());
    fleet.unreadable = bundles.unreadable;
    bundle.fleet = Some(fleet);
    rules::judge(&mut bundle);
    let listed = bad_nodes.map(|list| list.write(&bundle));
    let exit = output.finish(&bundle)?;
    listed.transpose().map(|_| exit)
}

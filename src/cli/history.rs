use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::baseline::{Tolerance, load_run};
use super::bundles::Bundles;
use super::flags::SiteFlags;
use super::output::OutputFlags;
use super::record::saved_at;
use super::{Exit, new_bundle, redaction};
use crate::analysis::counters::as_previous;
use crate::analysis::history::{self, Sample, samples};
use crate::model::{Command, Request};
use crate::rules;

/// A sample of each stays in memory.
const MAX_FILES: usize = 250_000;

/// Follow each GPU and adapter over time: failures, repeat offenders, slow decline and changes of software
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck history /var/lib/fabcheck --out history.html")]
pub struct Args {
    /// Bundles, or folders to search for .json files, such as that of --record
    #[arg(required = true, value_name = "BUNDLE|FOLDER")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    tolerance: Tolerance,
    // Of a policy, only the severities and the waivers apply.
    #[command(flatten, next_help_heading = "Judging")]
    site: SiteFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args) -> Result<Exit> {
    let output = args.output.open()?;
    let mut request = Request::default();
    args.site.apply(&mut request)?;
    let mut bundles = Bundles::find(&args.paths);
    let count = bundles.files.len();
    ensure!(count <= MAX_FILES, "{count} files are over the limit of {MAX_FILES}: name the folders of fewer hosts");
    let mut all = Vec::new();
    bundles
        .read(|bundle, file| samples(&bundle, file), |index, read| all.extend(read.into_iter().map(|it| (index, it))));
    ensure!(!all.is_empty(), bundles.none_found());
    // A bundle's time has whole seconds only.
    all.sort_by_cached_key(|(index, sample)| (sample.time, saved_at(&bundles.files[*index]), *index));
    let runs = all.into_iter().map(|(_, sample)| sample);
    let mut runs = runs
        .unique_by(|it| (it.host.clone(), it.time, it.duration_s.to_bits(), it.coverage.across_nodes))
        .collect_vec();
    judge_the_gaps(&mut runs);

    let mut bundle = new_bundle(Command::History, request);
    bundle.simulated = runs.iter().any(|sample| sample.simulated);
    let mut history = history::build(&runs, args.tolerance.percent());
    redaction::learn_hosts(history.hosts.iter().map(|host| &host.name));
    history.unreadable = bundles.unreadable;
    bundle.history = Some(history);
    rules::judge(&mut bundle);
    output.finish(&bundle)
}

/// Bundles that were saved without `--record` have not judged what happened between them.
fn judge_the_gaps(runs: &mut [Sample]) {
    let mut latest = HashMap::new();
    for index in 0..runs.len() {
        let earlier = latest.insert(runs[index].host.clone(), index).map(|earlier| &runs[earlier]);
        let earlier = earlier.filter(|earlier| runs[index].has_unjudged_errors_since(earlier));
        if let Some(judged) = earlier.and_then(|earlier| judged_against(&runs[index], earlier)) {
            runs[index] = judged;
        }
    }
}

fn judged_against(run: &Sample, earlier: &Sample) -> Option<Sample> {
    let (old, mut new) = (load_run(Path::new(&earlier.file)).ok()?, load_run(Path::new(&run.file)).ok()?);
    let previous = as_previous(&old, old.nodes.iter().find(|node| node.name == run.host)?, &earlier.file, false);
    new.nodes.iter_mut().find(|node| node.name == run.host)?.facts.previous.push(previous);
    rules::judge(&mut new);
    samples(&new, &run.file).into_iter().find(|sample| sample.host == run.host)
}

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::baseline::{Tolerance, require_evidence};
use super::flags::{Demands, JudgeFlags};
use super::output::{BadNodes, OutputFlags};
use super::{Exit, new_bundle, redaction};
use crate::analysis::compare::fleet::{Sample, Survey, samples};
use crate::model::{Command, Request};
use crate::{parse, rules};

/// Each reader holds a whole bundle in memory.
const MAX_READERS: usize = 8;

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
    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    for path in &args.paths {
        if path.is_dir() { search(path, &mut files, &mut unreadable) } else { files.push(path.clone()) }
    }
    let files = files.into_iter().unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone())).collect_vec();
    let survey = survey(&files, &demands, &mut unreadable);
    unreadable.sort();

    let mut bundle = new_bundle(Command::Fleet, request);
    bundle.simulated = survey.is_simulated();
    let mut fleet = survey.finish(args.tolerance.percent());
    if fleet.nodes.is_empty() {
        let place = args.paths.iter().map(|path| path.display()).take(3).join(", ");
        bail!("{}", unreadable.first().unwrap_or(&format!("there is no node's bundle in {place}")));
    }
    fleet.unreadable = unreadable;
    bundle.fleet = Some(fleet);
    rules::judge(&mut bundle);
    let listed = bad_nodes.map(|list| list.write(&bundle));
    let exit = output.finish(&bundle)?;
    listed.transpose().map(|_| exit)
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Links to folders are not followed, since they may form a loop.
fn search(folder: &Path, files: &mut Vec<PathBuf>, unreadable: &mut Vec<String>) {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match entries.with_context(|| format!("cannot read {}", folder.display())) {
        Err(error) => unreadable.push(format!("{error:#}")),
        Ok(entries) => {
            for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    search(&path, files, unreadable);
                } else if is_json(&path) {
                    files.push(path);
                }
            }
        }
    }
}

fn survey(files: &[PathBuf], demands: &Demands, unreadable: &mut Vec<String>) -> Survey {
    let readers = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_READERS);
    let queue = Mutex::new(files.iter());
    let next = || queue.lock().ok()?.next();
    let (sender, results) = mpsc::sync_channel(readers * 4);
    let mut survey = Survey::default();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, readers) {
            scope.spawn(move || {
                std::iter::from_fn(next).try_for_each(|path| sender.send((path, read(path, demands))).ok())
            });
        }
        for (path, result) in results {
            match result {
                Ok(samples) => samples.into_iter().for_each(|sample| survey.add(sample)),
                Err(error) => {
                    // Its name and its folder's are all that tells whose it is.
                    let stems = path.ancestors().take(2).filter_map(Path::file_stem);
                    let names = stems.map(|stem| stem.to_string_lossy().into_owned()).collect_vec();
                    redaction::learn_hosts(names.iter().filter(|name| name.contains(char::is_numeric)));
                    redaction::learn_file(path);
                    unreadable.push(format!("{error:#}"));
                }
            }
        }
    });
    survey
}

fn read(path: &Path, demands: &Demands) -> Result<Vec<Sample>> {
    let bundle = parse::bundle::load(path)?;
    // An earlier comparison or a check of files, saved beside the bundles.
    if bundle.fleet.is_some() || matches!(bundle.command, Command::Env | Command::TopoLint) {
        return Ok(Vec::new());
    }
    let mut bundle = require_evidence(bundle, path)?;
    if *demands != Demands::default() {
        demands.apply(&mut bundle.request);
        rules::judge(&mut bundle);
    }
    Ok(samples(&bundle, &path.display().to_string()))
}

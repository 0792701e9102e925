use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::flags::{JudgeFlags, seconds};
use super::output::OutputFlags;
use super::{Exit, new_bundle};
use crate::host::ras;
use crate::model::{Bundle, Command, Facts, Request, Status, StoredVerdict};
use crate::parse::paste::Paste;
use crate::rules;

/// Name the cause in pasted logs and tool output; needs no GPU
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fabcheck explain ticket.txt nvidia-bug-report.log.gz\n  dmesg | fabcheck explain\n  fabcheck explain job.log dumps/\n  fabcheck explain --ras"
)]
pub struct Args {
    /// Text or gzip files and folders, read as one body of evidence; standard input if there are none, or for `-`
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Ask a running job's NCCL where it is stuck [default: localhost:28028]
    #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, require_equals = true, default_missing_value = ras::DEFAULT_ADDRESS)]
    ras: Option<String>,
    /// The time between the two questions of `--ras`; make it longer than one step of the job
    #[arg(long, value_name = "T", value_parser = seconds, default_value = "5s", requires = "ras")]
    ras_interval: f64,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(mut args: Args) -> Result<Exit> {
    let output = args.output.open()?;
    let mut request = Request::default();
    let demands = args.judge.demands()?;
    demands.apply(&mut request);
    if args.files.is_empty() && args.ras.is_none() {
        ensure!(!std::io::stdin().is_terminal(), "name a file, pipe the text in, or give `-` and paste it");
        args.files.push("-".into());
    }
    let mut paste = Paste::default();
    for path in &args.files {
        let read = match path.to_string_lossy().as_ref() {
            "-" => paste.read("stdin", std::io::stdin().lock()),
            _ if path.is_dir() => {
                paste.read_folder(path);
                continue;
            }
            name => File::open(path).and_then(|file| paste.read(name, file)),
        };
        read.with_context(|| format!("cannot read {}", path.display()))?;
    }
    if let Some(address) = &args.ras {
        ask_twice(address, Duration::from_secs_f64(args.ras_interval), &mut paste);
    }
    for stored in paste.bundles() {
        ensure!(
            !stored.is_of_other_bundles() || !args.judge.any_given(),
            "a fleet's report or a history does not hold its nodes' evidence: give the judging flags to `fabcheck {}`",
            stored.command
        );
        // As with `report`, the stored verdict stands unless a flag asks for more. A pass needs evidence, though.
        let is_baseless =
            stored.verdict.status == Status::Pass && stored.nodes.is_empty() && !stored.is_of_other_bundles();
        if args.judge.any_given() || is_baseless {
            demands.apply(&mut stored.request);
            rules::judge(stored);
        }
    }
    let only_bundle = paste.bundles().exactly_one().ok().cloned();
    let mut bundle = new_bundle(Command::Explain, request);
    bundle.nodes = paste.finish();
    rules::judge(&mut bundle);
    let bundle = only_bundle.filter(|_| holds_nothing_else(&bundle)).unwrap_or(bundle);
    output.finish(&bundle)
}

/// In one report alone, even a healthy job's ranks differ.
fn ask_twice(address: &str, interval: Duration, paste: &mut Paste) {
    let first = ras::report(address);
    let has_answered = first.is_ok();
    paste.read_ras("RAS report 1", first);
    if has_answered {
        std::thread::sleep(interval);
        paste.read_ras("RAS report 2", ras::report(address));
    }
}

/// Whether the input was one bundle, with at most prose around it.
fn holds_nothing_else(bundle: &Bundle) -> bool {
    let [node] = &bundle.nodes[..] else { return false };
    let (recognised, stored_verdicts) = (node.facts.recognised.clone(), node.facts.stored_verdicts.clone());
    recognised.iter().all(|seen| seen.tool == StoredVerdict::TOOL)
        && node.facts == Facts { recognised, stored_verdicts, ..Facts::default() }
}

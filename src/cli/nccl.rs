use anyhow::{Result, ensure};
use clap::value_parser;
use itertools::Itertools;

use super::Exit;
use super::files::check_writable;
use super::flags::LONGEST_TIME;
use super::job::{self, JoinFlags, LaunchedTask};
use super::live::LiveFlags;
use super::sweep_flags::SweepFlags;
use crate::model::{Collective, Command, Layout, Request, Stage, SweepRequest, Variation};
use crate::parse::nccl_tests;

/// Sweep one NCCL collective, with the flags and the table of nccl-tests
#[derive(clap::Args)]
#[command(args_override_self = true, after_help = "Example:\n  fabcheck nccl all_reduce -b 8 -e 8G -f 2 -g 8")]
pub struct Args {
    #[arg(default_value = "all_reduce")]
    pub collective: Collective,
    #[command(flatten)]
    pub flags: Flags,
    /// The program of nccl-tests under whose name fabcheck was started.
    #[arg(skip)]
    pub program: Option<String>,
}

#[derive(clap::Args)]
pub struct Flags {
    /// How the ranks are divided among processes
    #[arg(long, default_value = "single-process")]
    layout: Layout,
    /// Compare values of a setting with the default, at the largest size; repeatable
    #[arg(long, value_name = "NAME=a,b", value_parser = variation)]
    vary: Vec<Variation>,
    /// For testing: run this many ranks on each GPU. Their speed is not judged
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=16))]
    ranks_per_gpu: Option<u32>,
    /// Leave out the reruns that look for the cause of a failure
    #[arg(long, value_name = "STAGE", value_parser = ["isolate"])]
    skip: Option<String>,
    /// Test GPUs that another process is using
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    live: LiveFlags,
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    join: JoinFlags,
}

pub fn run(Args { collective, mut flags, program }: Args) -> Result<Exit> {
    if program.is_some() {
        // nccl-tests takes one GPU, busy or not, for as long as the sweep lasts.
        flags.sweep.ngpus.get_or_insert(1);
        flags.live.timeout = Some(LONGEST_TIME.as_secs_f64());
        flags.force = true;
    }
    if flags.sweep.stall_seconds > 0 {
        flags.live.stall = flags.sweep.stall_seconds.into();
    }
    let request = flags.request(collective, program.clone())?;
    let launch = flags.join.launch(flags.live.timeout, program.is_some())?.filter(|launch| launch.tasks > 1);
    if let Some(path) = flags.sweep.output_file.take().filter(|_| launch.as_ref().is_none_or(|it| it.rank == 0)) {
        let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        ensure!(is_json, "-J {}: the name must end in .json", path.display());
        check_writable(&path)?;
        flags.live.sweep_json = Some(path);
    }
    let Some(launch) = launch else {
        let is_split = request.sweep.as_ref().is_some_and(|asked| asked.split.is_some());
        let has_one_process = flags.layout == Layout::SingleProcess;
        ensure!(
            !is_split || has_one_process,
            "NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK need a launcher's tasks to split"
        );
        return flags.live.examine(Command::Nccl, request, false);
    };
    ensure!(flags.vary.is_empty(), "--vary works on one node only: run it without a launcher");
    let task = LaunchedTask { command: Command::Nccl, launch, keeps_a_bundle: false, bad_nodes: None };
    task.run(&flags.live, &flags.join, request, 0.0)
}

impl Flags {
    fn request(&self, collective: Collective, program: Option<String>) -> Result<Request> {
        for Variation { name, values } in &self.vary {
            ensure!(
                !values.iter().any(|value| crate::parse::settings::looks_secret(name, value)),
                "--vary {name}: this looks like a secret, and the values would stand in the report and the bundle"
            );
        }
        let Self { layout, force, ranks_per_gpu, .. } = *self;
        let asked = self.sweep.request(collective, ranks_per_gpu.unwrap_or(1))?;
        let mut asked = SweepRequest { layout, vary: self.vary.clone(), program, ..asked };
        nccl_tests::apply(&job::environment(), &mut asked)?;
        let (skipped, stages) = [Stage::Nccl, Stage::Isolate]
            .into_iter()
            .partition(|&stage| stage == Stage::Isolate && self.skip.is_some());
        Ok(Request { stages, skipped, sweep: Some(asked), force, ranks_per_gpu, ..Request::default() })
    }
}

fn variation(text: &str) -> Result<Variation, String> {
    let (name, values) = text.split_once('=').ok_or("expected NAME=a,b")?;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("the name may hold only letters, digits and _".into());
    }
    if values.split(',').any(|value| value.is_empty() || value.contains(char::is_control)) {
        return Err("a value is empty or holds a control character".into());
    }
    Ok(Variation { name: name.into(), values: values.split(',').unique().map(String::from).collect() })
}

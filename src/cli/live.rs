//! What the commands that look at this machine share: their flags, signals and ending.

use std::path::PathBuf;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::baseline::BaselineFlags;
use super::console::{Console, exit_of_hook};
use super::flags::{JudgeFlags, seconds};
use super::output::{Output, OutputFlags, complain};
use super::record::Records;
use super::{Exit, drop_in, watchdog};
use crate::model::{Bundle, Command, Gpu, Limits, Request, Stage, Status};
use crate::supervise::{self, Program, Supervisor};
use crate::{rules, sys};

const PROBE_TIMEOUT_S: f64 = 180.0;

#[derive(clap::Args)]
pub struct LiveFlags {
    /// nvidia-smi indices, UUIDs, bus ids or /dev/nvidiaN [default: those that CUDA_VISIBLE_DEVICES leaves]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = gpu_name)]
    gpus: Vec<String>,
    /// Which libnccl to load
    #[arg(long, value_name = "PATH")]
    nccl_lib: Option<PathBuf>,
    /// For prologs: end once the culprit is known, and exit 1 only if the node needs a reset or a repair
    #[arg(long)]
    pub hook: bool,
    /// Save the bundle in this folder, and judge the errors since this host's previous record there
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Exit within 2 s of this, whatever hangs [default: 15m plus any soak or join; probe: 3m]
    #[arg(long, value_name = "T", value_parser = positive_seconds, help_heading = "Time limits")]
    pub timeout: Option<f64>,
    /// No progress in traffic for this long is a hang
    #[arg(long, value_name = "T", value_parser = positive_seconds, default_value = "10s", help_heading = "Time limits")]
    pub stall: f64,
    /// No progress in start-up or teardown for this long is a hang
    #[arg(long, value_name = "T", value_parser = positive_seconds, default_value = "2m", help_heading = "Time limits")]
    startup: f64,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    baseline: BaselineFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    /// The file of nccl-tests' `-J`.
    #[arg(skip)]
    pub sweep_json: Option<PathBuf>,
}

impl LiveFlags {
    /// Completes a request whose stages and soak are set.
    pub fn apply(&self, mut request: Request) -> Result<Request> {
        let usual = if request.wants_traffic() {
            // Without the GPU stage, copies and collectives soak one after the other.
            let soaks = if request.wants(Stage::Nccl) && !request.wants(Stage::Gpu) { 2.0 } else { 1.0 };
            Limits::default().timeout_s + soaks * request.soak_s.unwrap_or(0.0)
        } else {
            PROBE_TIMEOUT_S
        };
        request.limits =
            Limits { timeout_s: self.timeout.unwrap_or(usual), stall_s: self.stall, startup_s: self.startup };
        watchdog::start(request.limits.timeout_s, self.hook);
        request.hook = self.hook;
        request.gpus = self.gpus.clone();
        if let Some(path) = &self.nccl_lib {
            // Absolute, since the loader would search for a bare name.
            let found = path.metadata().and_then(|_| std::path::absolute(path));
            let found = found.with_context(|| format!("cannot use --nccl-lib {}", path.display()))?;
            request.nccl_lib = Some(found.to_string_lossy().into_owned());
        }
        watchdog::reading("the policy", || self.judge.apply(&mut request))?;
        Ok(request)
    }

    /// `keep` asks for a bundle under the default name, unless `--out` names one.
    pub fn start(&self, command: Command, request: Request, keep: bool) -> Result<Session> {
        let output = if self.hook { self.output.open_unchecked() } else { self.output.open() }?;
        let is_cluster = command == Command::Cluster;
        let mut session = start(command, request, output, self.hook)?;
        session.observer.baseline = watchdog::reading("the baseline", || self.baseline.attach(&mut session.bundle))?;
        self.open_records(&mut session)?;
        session.observer.sweep_json = self.sweep_json.clone();
        if keep && (self.record.is_none() || is_cluster) {
            session.observer.output.name_default_bundle(&session.bundle);
        }
        Ok(session)
    }

    /// The previous records are read now, since one that is saved during this run holds later counters than its first.
    pub fn open_records(&self, session: &mut Session) -> Result<()> {
        let Some(root) = &self.record else { return Ok(()) };
        let records = Records::new(root, &session.bundle.host);
        if !self.hook {
            records.check()?;
        }
        session.bundle.nodes[0].facts.previous.extend(watchdog::reading("the records", || records.previous()));
        session.observer.records = Some(records);
        Ok(())
    }

    /// The whole of a command that examines this node alone.
    pub fn examine(&self, command: Command, request: Request, keep: bool) -> Result<Exit> {
        let mut session = self.start(command, self.apply(request)?, keep)?;
        session.examine()?;
        finish(session)
    }
}

pub fn positive_seconds(text: &str) -> Result<f64, String> {
    seconds(text).and_then(|seconds| if seconds > 0.0 { Ok(seconds) } else { Err("it must be more than zero".into()) })
}

fn gpu_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let known = name.parse::<crate::model::GpuId>().is_ok()
        || Gpu::minor_in(name).is_some()
        || name.len() > 4 && name.to_uppercase().starts_with("GPU-");
    if known {
        Ok(name.into())
    } else {
        Err("expected an index, a UUID such as GPU-5fd2a1, a bus id such as 0000:5d:00.0 or a file such as /dev/nvidia3".into())
    }
}

pub type Session = supervise::Session<Console>;

pub fn start(command: Command, request: Request, output: Output, hook: bool) -> Result<Session> {
    let interrupted = watchdog::interrupted();
    // Under nohup, a run outlasts its terminal.
    let hang_up = (!sys::process::is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, interrupted.clone()).context("cannot watch for signals")?;
    }
    sys::process::close_inherited_on_exec();
    sys::process::keep_exit_statuses();
    let started = watchdog::start(request.limits.timeout_s, hook);
    let supervisor = Supervisor::new(Program::this_binary(), &request, started, interrupted);
    Ok(Session::new(super::new_bundle(command, request), supervisor, Console::new(output, hook)))
}

/// A task of a job records its own node. What ran across the nodes is in rank 0's bundle.
pub fn record_own_node(session: &mut Session) {
    if session.observer.records.is_some() {
        let mut own = session.bundle.clone();
        rules::judge(&mut own);
        session.observer.record(&own);
        session.observer.output.record = None;
    }
}

/// Judges the run, and writes its result.
pub fn finish(mut session: Session) -> Result<Exit> {
    session.end_workers();
    let Session { mut bundle, mut observer, .. } = session;
    // A cluster's other nodes have arrived only now.
    observer.baseline.give_to(&mut bundle);
    rules::judge(&mut bundle);
    observer.record(&bundle);
    let Console { output, hook, sweep, .. } = observer;
    let written = sweep.map_or(Ok(()), |sweep| sweep.finish(&bundle));
    if hook {
        return Ok(finish_hook(&bundle, output, |output| output.finish(&bundle).map(drop)));
    }
    if bundle.verdict.status == Status::Fail {
        watchdog::would_exit(Exit::Fault);
    }
    let exit = output.finish(&bundle)?;
    let stands_in = bundle.request.stands_in();
    written.map(|()| if stands_in { drop_in::exit(&bundle) } else { exit })
}

/// Any exit code but 0 drains the node, and a full disk is no reason to.
pub fn finish_hook(bundle: &Bundle, mut output: Output, write: impl FnOnce(Output) -> Result<()>) -> Exit {
    let exit = exit_of_hook(bundle);
    if exit == Exit::Fine {
        output.keep_no_bundle();
    }
    watchdog::would_exit(exit);
    write(output).unwrap_or_else(|error| complain(&error));
    exit
}

/// This machine's facts, not yet judged.
pub fn probe(command: Command, mut request: Request) -> Result<Bundle> {
    request.limits.timeout_s = request.limits.timeout_s.min(PROBE_TIMEOUT_S);
    let mut session = start(command, request, OutputFlags::default().open()?, false)?;
    session.examine()?;
    session.end_workers();
    Ok(session.bundle)
}

//! One file for each command: arguments in, exit code out.

mod baseline;
mod bundles;
mod cluster;
mod completions;
mod console;
mod diff;
mod drop_in;
mod env;
mod explain;
mod files;
mod flags;
mod fleet;
mod gpu;
mod history;
mod job;
mod live;
mod man;
mod nccl;
mod output;
mod p2p;
mod policy;
mod probe;
mod rank_zero;
mod rdma;
mod record;
mod redaction;
mod report;
mod rules;
mod run;
mod schema;
mod sweep_flags;
mod sweep_output;
mod topo;
mod watchdog;
mod worker;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use clap::Parser;

use crate::model::{Bundle, Command, Request, Setting, Status};
use crate::parse::settings::looks_secret;

#[derive(Parser)]
#[command(name = "fabcheck", version, about, max_term_width = 110)]
#[command(after_help = "Examples:\n  fabcheck run --expect-gpus 8\n  fabcheck explain job.log\n\n\
    Exit codes: 0 pass or warn, 1 a fault was found, 2 bad usage or input, 3 inconclusive")]
pub struct Cli {
    #[command(subcommand)]
    command: Subcommand,
    /// Log to standard error; twice for every driver call
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Run(run::Args),
    Probe(probe::Args),
    Gpu(gpu::Args),
    P2p(p2p::Args),
    Rdma(rdma::Args),
    Nccl(Box<nccl::Args>),
    Cluster(cluster::Args),
    Topo(topo::Args),
    Env(env::Args),
    Explain(explain::Args),
    Report(report::Args),
    Diff(diff::Args),
    Fleet(fleet::Args),
    History(history::Args),
    Rules(rules::Args),
    Policy(policy::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Man(man::Args),
    #[command(hide = true)]
    Worker(worker::Args),
    #[command(hide = true)]
    RankZero(rank_zero::Args),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Fine,
    Fault,
    Refused,
    Inconclusive,
    /// Under the name of one of its programs.
    AsNcclTests(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Fine => 0,
            Self::Fault => 1,
            Self::Refused => 2,
            Self::Inconclusive => 3,
            Self::AsNcclTests(code) => code,
        }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Pass | Status::Warn => Self::Fine,
            Status::Fail => Self::Fault,
            Status::Inconclusive => Self::Inconclusive,
        }
    }
}

pub fn main() -> ExitCode {
    let stand_in = drop_in::parse().map(|(args, verbose)| Cli { command: Subcommand::Nccl(Box::new(args)), verbose });
    let cli = stand_in.unwrap_or_else(Cli::parse);
    start_logging(cli.verbose);
    if !matches!(cli.command, Subcommand::Worker(_)) {
        // A file over `ulimit -f` is then an error like a full disk, not a sudden death.
        let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)));
    }
    let exit = dispatch(cli.command).unwrap_or_else(|error| {
        output::complain(&error);
        Exit::Refused
    });
    ExitCode::from(exit.code())
}

fn dispatch(command: Subcommand) -> Result<Exit> {
    match command {
        Subcommand::Run(args) => run::run(args),
        Subcommand::Probe(args) => probe::run(args),
        Subcommand::Gpu(args) => gpu::run(args),
        Subcommand::P2p(args) => p2p::run(args),
        Subcommand::Rdma(args) => rdma::run(args),
        Subcommand::Nccl(args) => nccl::run(*args),
        Subcommand::Worker(args) => worker::run(args),
        Subcommand::RankZero(args) => rank_zero::run(args),
        Subcommand::Topo(args) => topo::run(args),
        Subcommand::Env(args) => env::run(args),
        Subcommand::Cluster(args) => cluster::run(args),
        Subcommand::Explain(args) => explain::run(args),
        Subcommand::Report(args) => report::run(args),
        Subcommand::Diff(args) => diff::run(args),
        Subcommand::Fleet(args) => fleet::run(args),
        Subcommand::History(args) => history::run(args),
        Subcommand::Rules(args) => rules::run(args),
        Subcommand::Policy(args) => policy::run(args),
        Subcommand::Schema(args) => schema::run(args),
        Subcommand::Completions(args) => completions::run(args),
        Subcommand::Man(args) => man::run(args),
    }
}

fn start_logging(verbose: u8) {
    let level = [tracing::Level::WARN, tracing::Level::DEBUG, tracing::Level::TRACE][usize::from(verbose.min(2))];
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_writer(|| redaction::Stderr)
        .log_internal_errors(false)
        .init();
}

/// An empty bundle for this invocation.
pub fn new_bundle(command: Command, mut request: Request) -> Bundle {
    let masked =
        |arg: String| if arg.contains(['=', '@']) && looks_secret("", &arg) { Setting::MASK.into() } else { arg };
    request.command_line = std::env::args_os().map(|arg| masked(arg.to_string_lossy().into_owned())).collect();
    let now = jiff::Timestamp::now();
    let mut bundle =
        Bundle::new(command, crate::host::host_name(), now.round(jiff::Unit::Second).unwrap_or(now), request);
    bundle.simulated = crate::host::is_simulated();
    bundle
}

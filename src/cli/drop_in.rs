//! Under the name of one of nccl-tests' programs, fabcheck behaves as that program.

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};

use super::{Exit, nccl};
use crate::analysis::sweep;
use crate::model::{Action, Api, Bundle, Collective, Outcome, Severity};

/// The exit codes of nccl-tests.
const INTERNAL_ERROR: u8 = 1;
const CUDA_ERROR: u8 = 2;
const NCCL_ERROR: u8 = 3;
const TIMEOUT: u8 = 4;
const WRONG_OR_SLOW: u8 = 7;

/// This is fabcheck, standing in for a program of nccl-tests
#[derive(Parser)]
#[command(args_override_self = true, infer_long_args = true, max_term_width = 110)]
struct Arguments {
    #[command(flatten)]
    flags: nccl::Flags,
    /// Log to standard error; twice for every driver call
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

/// The command and its verbosity. `None` if this process has no such name.
pub fn parse() -> Option<(nccl::Args, u8)> {
    let mut arguments = std::env::args_os();
    let path = arguments.next()?;
    let name = Path::new(&path).file_name()?.to_str()?;
    let collective = Collective::from_str(name.trim_end_matches("_mpi").strip_suffix("_perf")?, false).ok()?;
    // There it is the long form of -T.
    let renamed = |argument: OsString| match argument.to_str().and_then(|text| text.strip_prefix("--timeout")) {
        Some(rest) if rest.is_empty() || rest.starts_with('=') => format!("-T{rest}").into(),
        _ => argument,
    };
    let command = Arguments::command().mut_arg("timeout", |timeout| timeout.hide(true));
    let matches = command.get_matches_from([name.into()].into_iter().chain(arguments.map(renamed)));
    let Arguments { flags, verbose } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    Some((nccl::Args { collective, flags, program: Some(name.into()) }, verbose))
}

/// A sweep that ran to its end fails only if the verdict does. Scripts slow NCCL down on purpose to compare settings,
/// so a failure that the settings explain is left to the comment lines.
pub fn exit(bundle: &Bundle) -> Exit {
    if let Some(totals) = sweep::totals(bundle) {
        let mut failures = bundle.findings.iter().filter(|finding| finding.severity == Severity::Fail);
        let reaches_its_floor = bundle.request.sweep.as_ref().and_then(|it| it.reaches_its_floor(totals.average_gbps));
        let has_failed = totals.wrong > 0
            || reaches_its_floor == Some(false)
            || failures.any(|finding| finding.action != Action::FixConfig || bundle.request.strict);
        return if has_failed { Exit::AsNcclTests(WRONG_OR_SLOW) } else { Exit::Fine };
    }
    let outcomes = sweep::outcomes(bundle);
    let error = outcomes.iter().find_map(|outcome| outcome.error());
    let has_hung = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Hung { .. }));
    Exit::AsNcclTests(match error.map(|error| error.api) {
        Some(Api::Cuda) => CUDA_ERROR,
        Some(Api::Nccl) => NCCL_ERROR,
        _ if has_hung => TIMEOUT,
        _ => INTERNAL_ERROR,
    })
}

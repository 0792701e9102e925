//! Where a live run shows its progress, and keeps its result.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;

use super::baseline::Earlier;
use super::output::{Output, complain};
use super::record::Records;
use super::sweep_output::SweepOutput;
use super::{Exit, redaction, watchdog};
use crate::model::{Action, Bundle, RankDevice};
use crate::plan::{self, Round};
use crate::report::Format;
use crate::rules;
use crate::supervise::{News, Observer};

/// How often a soak's progress gets a line of its own, where there is no terminal to draw on.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Console {
    pub output: Output,
    pub hook: bool,
    pub baseline: Earlier,
    pub records: Option<Records>,
    pub sweep_json: Option<PathBuf>,
    pub sweep: Option<SweepOutput>,
    progress: ProgressBar,
    last_progress_line: Instant,
}

impl Console {
    pub fn new(output: Output, hook: bool) -> Self {
        // It draws only on a terminal, and would tear log lines.
        let progress =
            if tracing::enabled!(tracing::Level::DEBUG) { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        let (baseline, records, sweep_json, sweep) = Default::default();
        Self { output, hook, baseline, records, sweep_json, sweep, progress, last_progress_line: Instant::now() }
    }

    /// Saves one node's judged bundle, once. A failure to do so leaves the verdict and its exit code as they are.
    pub fn record(&mut self, bundle: &Bundle) {
        let Some(records) = self.records.take() else { return };
        watchdog::would_exit(if self.hook { exit_of_hook(bundle) } else { bundle.verdict.status.into() });
        self.output.record = records.save(bundle).inspect_err(complain).ok();
    }

    fn show_progress(&mut self, progress: &str) {
        if !self.progress.is_hidden() {
            self.progress.set_message(progress.to_owned());
        } else if !self.hook && self.last_progress_line.elapsed() >= PROGRESS_LINE_INTERVAL {
            self.last_progress_line = Instant::now();
            // A closed pipe must not end the soak.
            drop(writeln!(redaction::Stderr, "{progress}"));
        }
    }
}

impl Observer for Console {
    fn round_starts(&mut self, round: &Round) {
        if !self.progress.is_hidden() {
            self.progress.enable_steady_tick(Duration::from_millis(100));
            self.progress.set_message(redaction::text(&round.first().map(plan::Task::describe).unwrap_or_default()));
        }
    }

    fn sweep_starts(&mut self, bundle: &Bundle, ranks: Option<Vec<RankDevice>>) {
        let (takes_text, json) = (self.output.format == Format::Text, self.sweep_json.take());
        self.sweep = self.progress.suspend(|| SweepOutput::start(bundle, ranks, takes_text, json));
        self.output.has_printed_rows = self.sweep.as_ref().is_some_and(SweepOutput::has_printed);
    }

    fn hears(&mut self, news: News) {
        match (news, &mut self.sweep) {
            (News::Progress(progress), _) => self.show_progress(&progress),
            (News::Row(row), Some(sweep)) => self.progress.suspend(|| sweep.add(*row)),
            (News::Log { pid, lines }, Some(sweep)) if !lines.is_empty() => {
                self.progress.suspend(|| sweep.log(pid, lines))
            }
            _ => {}
        }
    }

    fn save(&mut self, bundle: &mut Bundle) -> Result<()> {
        if self.hook || !self.output.keeps_a_bundle() {
            return Ok(());
        }
        rules::judge(bundle);
        self.output.save_bundle(bundle)
    }

    fn withdraw(&mut self) {
        self.output.withdraw_bundles();
    }

    fn workers_ended(&mut self) {
        self.progress.finish_and_clear();
    }
}

pub fn exit_of_hook(bundle: &Bundle) -> Exit {
    if bundle.verdict.action >= Action::Reset { Exit::Fault } else { Exit::Fine }
}

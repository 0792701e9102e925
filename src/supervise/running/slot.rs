//! One worker's part in a task: its last call, its facts and how it ended.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::model::{Call, Fact, GpuIndex, Limits, Outcome, Phase, Rank, Row, VendorError, stats};
use crate::supervise::process::Process;
use crate::supervise::transcript::Transcript;
use crate::worker::protocol::{Assignment, Event, Order, STARVED};

/// A step may take this many times what the previous one predicts.
const PREDICTION_MARGIN: f64 = 4.0;
/// The most that one wait between two looks counts for. Beyond it the supervisor itself was not running, as in a
/// suspended job, and the worker may not have been either.
const LONGEST_LOOK: Duration = Duration::from_millis(250);
/// Slurm and systemd signal every process of a job, so the supervisor's own signal may be this far behind.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
const REQUESTS_TO_END: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];

pub struct WorkerSlot {
    pub process: Option<Process>,
    pub pid: Option<u32>,
    pub rank: Option<Rank>,
    pub gpus: Vec<GpuIndex>,
    pub outcome: Option<Outcome>,
    pub stopped: bool,
    pub facts: Vec<Fact>,
    pub results_so_far: BTreeMap<Option<GpuIndex>, Vec<Fact>>,
    /// Those that have yet to be joined with the other ranks'.
    pub rows: Vec<(Rank, Row)>,
    pub is_ready: bool,
    /// The latest word on a soak, until it is shown.
    pub progress: Option<String>,
    pub output: [Transcript; 2],
    /// Spent in start-up calls that returned.
    pub startup_s: f64,
    pub unique_id: Option<Vec<u8>>,
    pub loading: bool,
    call: Call,
    call_started: Instant,
    last_look: Instant,
    exit_seen: Option<Instant>,
    memory_kills_before: Option<u64>,
}

impl WorkerSlot {
    pub fn new(process: io::Result<Process>, assignment: Assignment, gpus: Vec<GpuIndex>) -> Self {
        let outcome = process.as_ref().err().map(|error| Outcome::NotStarted { reason: error.to_string() });
        let process = process.ok();
        let mut slot = Self {
            pid: process.as_ref().map(Process::pid),
            process,
            rank: assignment.rank,
            gpus,
            outcome,
            stopped: false,
            facts: Vec::new(),
            results_so_far: BTreeMap::new(),
            rows: Vec::new(),
            is_ready: false,
            progress: None,
            output: Default::default(),
            startup_s: 0.0,
            unique_id: None,
            loading: false,
            call: Call { name: "the start of the job".into(), phase: Phase::Startup, ..Call::default() },
            call_started: Instant::now(),
            last_look: Instant::now(),
            exit_seen: None,
            memory_kills_before: memory_kills(),
        };
        slot.send(&Order::Start(Box::new(assignment)));
        slot
    }

    pub fn send(&mut self, order: &Order) {
        self.process.iter_mut().for_each(|process| process.send(order));
    }

    pub fn advance(&mut self, limits: &Limits) {
        let Some(process) = self.process.as_mut().filter(|_| self.outcome.is_none()) else { return };
        let now = Instant::now();
        self.call_started += (now - std::mem::replace(&mut self.last_look, now)).saturating_sub(LONGEST_LOOK);
        // Asked first, so that whatever the worker said before it died is read below.
        let exit = process.exit_status();
        match process.receive() {
            Ok(events) => events.into_iter().for_each(|event| self.note(event)),
            Err(how) => self.outcome = Some(Outcome::Crashed { call: self.call.clone(), how }),
        }
        if self.outcome.is_none() {
            self.outcome = match exit {
                Some(status)
                    if was_asked_to_end(status) && now - *self.exit_seen.get_or_insert(now) < SIGNAL_SPREAD =>
                {
                    None
                }
                Some(status) => Some(self.death(status)),
                None => self.hang(limits),
            };
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            // Another thread may go on for a moment after one has failed.
            Event::Call(_) | Event::Failed(..) if self.outcome.is_some() => {}
            Event::Call(call) => {
                tracing::trace!("worker {}: {} {:?}", self.pid.unwrap_or(0), call.name, call.gpus);
                if self.call.phase == Phase::Startup {
                    self.startup_s += self.call_started.elapsed().as_secs_f64();
                }
                (self.call, self.call_started) = (call, Instant::now());
            }
            Event::Fact(fact) => self.facts.push(fact),
            Event::ResultsSoFar(gpu, facts) => drop(self.results_so_far.insert(gpu, facts)),
            Event::Row(rank, row) => self.rows.push((rank, *row)),
            Event::Ready => self.is_ready = true,
            Event::Progress(text) => self.progress = Some(text),
            Event::UniqueId(id) => self.unique_id = Some(id),
            Event::UnderLoad => self.loading = true,
            Event::Finished => self.outcome = Some(Outcome::Finished),
            Event::Failed(error, last_warning) => {
                let error = VendorError { last_warning, ..error };
                self.outcome = Some(Outcome::Failed { call: self.call.clone(), error });
            }
        }
    }

    fn death(&self, status: ExitStatus) -> Outcome {
        let call = self.call.clone();
        let limited = |what: &str| Outcome::NotStarted { reason: format!("it met the limit on {what}") };
        match status.signal().map(Signal::try_from) {
            Some(Ok(Signal::SIGKILL)) => {
                Outcome::Killed { call, out_of_memory: memory_kills() > self.memory_kills_before }
            }
            _ if was_asked_to_end(status) => Outcome::Killed { call, out_of_memory: false },
            Some(Ok(Signal::SIGXFSZ)) => limited("file size"),
            Some(Ok(Signal::SIGXCPU)) => limited("CPU time"),
            _ if status.code() == Some(STARVED) => limited("open files or threads"),
            Some(Ok(signal)) => Outcome::Crashed { call, how: format!("it got {signal}") },
            _ if status.code() == Some(101) => Outcome::Crashed { call, how: "it panicked".into() },
            _ => Outcome::Crashed { call, how: format!("it ended with {status}") },
        }
    }

    fn hang(&self, limits: &Limits) -> Option<Outcome> {
        let usual = if self.call.phase == Phase::Traffic { limits.stall_s } else { limits.startup_s };
        let waited = self.last_look.saturating_duration_since(self.call_started).as_secs_f64();
        (waited > usual.max(PREDICTION_MARGIN * self.call.predicted_s.unwrap_or(0.0)))
            .then(|| Outcome::Hung { call: self.call.clone(), waited_s: stats::rounded(waited) })
    }

    pub fn cut_short(&mut self) {
        self.outcome.get_or_insert_with(|| Outcome::CutShort { call: self.call.clone() });
    }

    pub fn take_process(&mut self) -> Option<Process> {
        let mut process = self.process.take()?;
        self.stopped = process.is_stopped();
        self.output = process.take_output();
        Some(process)
    }
}

fn was_asked_to_end(status: ExitStatus) -> bool {
    REQUESTS_TO_END.iter().any(|&signal| status.signal() == Some(signal as i32))
}

/// How many processes the kernel has killed for memory, in any cgroup.
fn memory_kills() -> Option<u64> {
    std::fs::read_to_string("/proc/vmstat").ok()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

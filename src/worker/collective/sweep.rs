//! A job's sweeps, row by row: checked calls first, then timed ones.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::check::Checked;
use super::shape::Shape;
use super::team::Team;
use super::timing::Timing;
use crate::model::{Blocking, Call, CollectiveResult, Fact, Phase, Row, Sweep, stats};
use crate::sys::cuda::Result;
use crate::worker::protocol::{Event, Order};
use crate::worker::soak::Traffic;

/// Below this size a call's time is all latency, which does not grow.
const LATENCY_BOUND_BYTES: u64 = 1 << 20;
/// A first size of this many bytes has no smaller one to predict its time, and may need more than `--stall`.
const LARGE_BYTES: u64 = 64 << 20;
/// For so long a soak's load is looked after while calls are waited for. After that, only their end counts as progress.
const PATIENCE: Duration = Duration::from_secs(1);

const FOR_EVER_S: f64 = 1e8;

pub struct Sweeper<'a> {
    pub team: Team<'a>,
    /// The same on every rank, so that all derive the same values.
    rows_done: u64,
    seconds_per_byte: f64,
    was_wrong: bool,
}

impl<'a> Sweeper<'a> {
    pub fn new(team: Team<'a>) -> Self {
        Self { team, rows_done: 0, seconds_per_byte: 0.0, was_wrong: false }
    }

    pub fn run(&mut self) -> Result<()> {
        let job = self.team.context.job;
        if let Some(duration_s) = job.sustain_s {
            return self.sustain(duration_s);
        }
        if job.method.blocking != Blocking::Never {
            self.connect_the_poll()?;
        }
        let mut first = 0;
        for sweep in &job.sweeps {
            self.connect(sweep)?;
            for _ in (1..).take_while(|&cycle| job.method.cycles == 0 || cycle <= u64::from(job.method.cycles)) {
                (first..).zip(sweep.rows()).try_for_each(|(index, row)| self.measure(sweep, row, index, None))?;
            }
            first += sweep.rows().count();
        }
        Ok(())
    }

    /// The ranks' clocks differ, so they agree after each cycle on whether it was the last.
    fn sustain(&mut self, duration_s: f64) -> Result<()> {
        self.connect_all()?;
        self.connect_the_poll()?;
        let started = Instant::now();
        loop {
            self.turn(&mut || Ok(()))?;
            if self.team.poll(self.was_wrong || started.elapsed().as_secs_f64() >= duration_s)? {
                return Ok(());
            }
        }
    }

    fn connect_the_poll(&self) -> Result<()> {
        self.team.context.channel.announce("ncclSend/ncclRecv", Phase::Startup, &self.team.gpus());
        self.team.meet()
    }

    pub fn connect_all(&mut self) -> Result<()> {
        self.team.context.job.sweeps.iter().try_for_each(|sweep| self.connect(sweep))
    }

    /// NCCL connects its ranks when a size first needs an algorithm, so one call at each doubling counts as start-up.
    fn connect(&mut self, sweep: &Sweep) -> Result<()> {
        let sizes = sweep.sizes_bytes.iter().dedup_by(|a, b| a.leading_zeros() == b.leading_zeros());
        for (turn, &bytes) in sizes.enumerate() {
            let (shapes, started) = (self.team.shapes(sweep.operation, (bytes, false)), Instant::now());
            self.team.announce(&shapes[0], Phase::Startup, 0.0);
            self.team.enqueue(&shapes, 0..1)?;
            if self.team.context.job.method.limits_every_wait {
                self.team.announce(&shapes[0], Phase::Traffic, 0.0);
            }
            self.team.wait()?;
            if turn == 0 && bytes >= LARGE_BYTES {
                self.note_pace(&shapes[0], started.elapsed().as_secs_f64());
            }
        }
        Ok(())
    }

    fn note_pace(&mut self, shape: &Shape, call_s: f64) {
        self.seconds_per_byte = call_s / shape.total.max(LATENCY_BOUND_BYTES) as f64;
    }

    fn predict_s(&self, shape: &Shape, calls: f64) -> f64 {
        self.seconds_per_byte * shape.total.max(LATENCY_BOUND_BYTES) as f64 * calls
    }

    fn announce(&self, shape: &Shape, calls: f64) {
        self.team.announce(shape, Phase::Traffic, self.predict_s(shape, calls));
    }

    fn measure(
        &mut self,
        sweep: &Sweep,
        row: (u64, bool),
        index: usize,
        mut between: Option<&mut dyn FnMut() -> Result<()>>,
    ) -> Result<()> {
        let (job, channel) = (self.team.context.job, self.team.context.channel);
        let shapes = self.team.shapes(sweep.operation, row);
        if job.span.as_ref().is_some_and(|span| span.in_step) {
            // A group that hangs is found by its own tasks, and the leader then ends the others.
            let name = "the wait for the other groups".into();
            channel.send(&Event::Call(Call { name, predicted_s: Some(FOR_EVER_S), ..Call::default() }));
            channel.send(&Event::Ready);
            while !matches!(channel.receive(), Order::Go) {}
        }
        self.announce(&shapes[0], sweep.checks.into());
        let checked = self.team.check(&shapes, sweep, self.rows_done, &mut |calls| {
            let started = Instant::now();
            while let Some(between) = between.as_mut().filter(|_| started.elapsed() < PATIENCE) {
                between()?;
                if self.team.is_idle()? {
                    break;
                }
            }
            self.announce(&shapes[0], calls as f64);
            self.team.wait()
        })?;
        let timing = if sweep.iterations > 0 {
            self.time(sweep, &shapes)?
        } else {
            Timing { call_s: checked.call_s, ..Timing::default() }
        };
        self.was_wrong |= !checked.corruptions.is_empty();
        let result = self.result(&shapes[0], checked, timing);
        let iterations_us_by_process = Vec::from_iter(job.method.per_iteration.then(|| result.iterations_us.clone()));
        let row = Row { serial: self.rows_done, index, result, iterations_us_by_process };
        channel.send(&Event::Row(self.team.members[0].communicator.rank, Box::new(row)));
        self.rows_done += 1;
        Ok(())
    }

    fn time(&mut self, sweep: &Sweep, shapes: &[Shape]) -> Result<Timing> {
        let (method, warmups) = (&self.team.context.job.method, sweep.warmups.max(1));
        self.announce(&shapes[0], warmups.into());
        let started = Instant::now();
        self.team.enqueue(shapes, 0..warmups.into())?;
        self.team.wait()?;
        self.note_pace(&shapes[0], started.elapsed().as_secs_f64() / f64::from(warmups));
        let calls = [sweep.iterations, method.aggregated, method.graph_launches.max(1)].map(f64::from);
        self.announce(&shapes[0], calls.iter().product());
        let timing = self.team.time(shapes, sweep.iterations, self.predict_s(&shapes[0], calls.iter().product()))?;
        self.note_pace(&shapes[0], timing.call_s);
        Ok(timing)
    }

    fn result(&self, shape: &Shape, Checked { calls, corruptions, .. }: Checked, timing: Timing) -> CollectiveResult {
        let (job, microseconds) = (self.team.context.job, |seconds: f64| stats::rounded(seconds * 1e6));
        let mut result = CollectiveResult {
            operation: shape.operation,
            in_place: shape.in_place,
            bytes: shape.total,
            count: shape.piece / shape.operation.data_type.bytes(),
            ranks: Some(job.ranks()),
            nodes: Some(job.span.as_ref().map_or(1, |span| span.nodes.len() as u32)),
            gpus: job.gpus.clone(),
            wrong: (calls > 0).then(|| corruptions.iter().map(|corruption| corruption.wrong).sum()),
            corruption: corruptions.into_iter().next(),
            checked_calls: Some(calls),
            cpu_time_us: job.method.cpu_time.then(|| microseconds(timing.cpu_s)),
            iterations_us: timing.iterations_s.into_iter().map(microseconds).collect(),
            ..CollectiveResult::default()
        };
        result.set_time(timing.call_s * 1e6);
        result
    }
}

impl Traffic for Sweeper<'_> {
    fn turn(&mut self, between: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let rows = self.team.context.job.sweeps.iter().flat_map(|sweep| sweep.rows().map(move |row| (sweep, row)));
        rows.enumerate().try_for_each(|(index, (sweep, row))| self.measure(sweep, row, index, Some(&mut *between)))
    }

    fn has_found_a_fault(&self) -> bool {
        self.was_wrong
    }

    /// NCCL's kernels hold their SMs while they wait for the other ranks. That cost an H200's load a quarter of its rate.
    fn disturbs_the_load(&self) -> bool {
        true
    }

    /// Each row was sent as it was finished.
    fn results(&self) -> Vec<Fact> {
        Vec::new()
    }
}

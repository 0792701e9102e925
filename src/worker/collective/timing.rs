//! The timed calls of a row, made in the way that the job's method asks for.

use std::cell::Cell;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::shape::Shape;
use super::team::Team;
use crate::model::{Blocking, Collective, Method, Phase};
use crate::sys::cuda::{Event, Graph, Result};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// All in seconds for one call.
#[derive(Default)]
pub struct Timing {
    pub call_s: f64,
    /// What the host took to enqueue it.
    pub cpu_s: f64,
    /// In each iteration, on this thread's slowest rank. It is empty unless the method asks for it.
    pub iterations_s: Vec<f64>,
}

impl Team<'_> {
    /// `predicted_s` is for all the calls.
    pub fn time(&mut self, shapes: &[Shape], iterations: u32, predicted_s: f64) -> Result<Timing> {
        let (method, iterations) = (&self.context.job.method, iterations as usize);
        let leaves_gaps = method.blocking == Blocking::WaitAndMeetUntimed;
        // Iteration i is timed from event `stride * i` to the next.
        let stride = if leaves_gaps { 2 } else { usize::from(method.per_iteration) };
        let last = (stride * iterations).max(1);
        for member in &mut self.members {
            (member.events.len()..=last)
                .try_for_each(|_| Event::new(member.gpu.context).map(|it| member.events.push(it)))?;
        }
        let record = |event| self.record(event);
        let all = |iteration: &dyn Fn(usize) -> Result<()>| (0..iterations).try_for_each(iteration);
        let in_graphs = method.graph_launches > 0;
        let graphs = in_graphs.then(|| self.capture(|| all(&|it| self.iterate(shapes, it)))).transpose()?;

        self.announce(&shapes[0], Phase::Traffic, predicted_s);
        // Waiting costs time that no call predicts, so its progress is reported.
        let last_report = Cell::new(Instant::now());
        let wait = || {
            if last_report.get().elapsed() > REPORT_INTERVAL {
                last_report.set(Instant::now());
                self.announce(&shapes[0], Phase::Traffic, predicted_s / iterations as f64);
            }
            self.wait_closely()
        };
        // An untimed call lines the ranks up on the GPUs themselves.
        self.enqueue(shapes, 0..1)?;
        if method.blocking != Blocking::Never {
            self.wait_closely()?;
        }
        let started = Instant::now();
        record(0)?;
        match &graphs {
            Some(graphs) => (0..method.graph_launches).try_for_each(|_| graphs.iter().try_for_each(Graph::launch)),
            None => all(&|iteration| {
                (stride * iteration > 0).then(|| record(stride * iteration)).transpose()?;
                self.iterate(shapes, iteration)?;
                (method.blocking != Blocking::Never).then(wait).transpose()?;
                leaves_gaps.then(|| record(stride * iteration + 1)).transpose()?;
                if leaves_gaps || method.blocking == Blocking::WaitAndMeet { self.meet() } else { Ok(()) }
            }),
        }?;
        let cpu_s = started.elapsed().as_secs_f64();
        record(last)?;
        self.wait()?;
        graphs.into_iter().flatten().try_for_each(Graph::destroy)?;

        let Method { aggregated, graph_launches, average, per_iteration, .. } = *method;
        let spans = if stride > 0 { iterations } else { 1 };
        let spans_of = |events: &[Event]| -> Result<Vec<f64>> {
            (0..spans).map(|span| events[stride * span + 1].seconds_since(events[stride * span])).collect()
        };
        let by_rank: Vec<_> = self.members.iter().map(|member| spans_of(&member.events)).try_collect()?;
        let slowest = |span: usize| by_rank.iter().map(|spans| spans[span]).fold(0.0, f64::max) / f64::from(aggregated);
        let enqueued = iterations as f64 * f64::from(aggregated);
        let totals = by_rank.iter().map(|spans| spans.iter().sum()).collect_vec();
        Ok(Timing {
            call_s: average.of(&totals) / enqueued / f64::from(graph_launches.max(1)),
            cpu_s: cpu_s / enqueued,
            iterations_s: (0..spans).filter(|_| per_iteration).map(slowest).collect(),
        })
    }

    fn iterate(&self, shapes: &[Shape], iteration: usize) -> Result<()> {
        let aggregated = u64::from(self.context.job.method.aggregated);
        let first = 1 + iteration as u64 * aggregated;
        let enqueue = || self.enqueue(shapes, first..first + aggregated);
        // The steps of a hypercube depend on each other, and a group would run them all at once.
        let is_grouped = aggregated > 1 && shapes[0].operation.collective != Collective::Hypercube;
        if is_grouped { self.context.nccl.group(enqueue) } else { enqueue() }
    }
}

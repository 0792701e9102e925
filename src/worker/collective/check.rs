//! Calls on fresh values, each of which is compared on every GPU that receives.

use itertools::Itertools;

use super::shape::Shape;
use super::team::Team;
use crate::model::{Average, Corruption, Sweep};
use crate::sys::cuda::{Graph, Result, Values};
use crate::worker::pattern_seed;

/// No reduction of the inputs gives all ones.
const POISON: u8 = 0xff;
/// The calls of a batch run back to back, as they do in a job, each on its own part of the buffers.
const LARGEST_BATCH: u64 = 128;
/// A graph holds one batch, and is launched again for each other.
const LARGEST_GRAPH: u64 = 16;

#[derive(Default)]
pub struct Checked {
    pub calls: u64,
    /// The time of one call in the last batch. It is taken only for a sweep that times no others.
    pub call_s: f64,
    /// What each rank found, if anything.
    pub corruptions: Vec<Corruption>,
}

impl Team<'_> {
    /// Makes at least the sweep's checked calls. `key` must be the same on all ranks, and new each time. `finish` waits for a batch
    /// of so many calls.
    pub fn check(
        &self,
        shapes: &[Shape],
        sweep: &Sweep,
        key: u64,
        finish: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Checked> {
        let (calls, is_timed) = (u64::from(sweep.checks), sweep.iterations == 0);
        if calls == 0 || !shapes[0].is_checkable() {
            return Ok(Checked::default());
        }
        let in_graphs = self.context.job.method.graph_launches > 0;
        let batches = calls.div_ceil(self.slots(&shapes[0]).min(if in_graphs { LARGEST_GRAPH } else { LARGEST_BATCH }));
        let each = calls.div_ceil(batches);
        let graphs = in_graphs.then(|| self.capture(|| self.enqueue(shapes, 0..each))).transpose()?;
        self.members.iter().try_for_each(|member| member.mismatches.clear(member.stream))?;
        let (operation, ranks) = (shapes[0].operation, self.context.job.ranks());
        for batch in 0..batches {
            let values = Values { operation, seed: pattern_seed((key, batch)), ranks, rank: None, first: 0 };
            self.fill(shapes, each, values)?;
            is_timed.then(|| self.record(0)).transpose()?;
            match &graphs {
                Some(graphs) => graphs.iter().try_for_each(Graph::launch),
                None => self.enqueue(shapes, 0..each),
            }?;
            is_timed.then(|| self.record(1)).transpose()?;
            finish(each)?;
            self.compare(shapes, each, values)?;
        }
        finish(0)?;
        graphs.into_iter().flatten().try_for_each(Graph::destroy)?;
        let found = self.members.iter().map(|member| member.mismatches.read()).flatten_ok();
        let within_a_call =
            |it: Corruption| Corruption { first_offset_bytes: it.first_offset_bytes % shapes[0].total.max(1), ..it };
        let timed = self.members.iter().filter(|_| is_timed);
        let times: Vec<f64> = timed.map(|member| member.events[1].seconds_since(member.events[0])).try_collect()?;
        Ok(Checked {
            calls: batches * each,
            call_s: Average::Mean.of(&times) / each as f64,
            corruptions: found.map_ok(within_a_call).try_collect()?,
        })
    }

    /// Values are keyed by their position in the buffer, so one fill gives each call other inputs.
    fn fill(&self, shapes: &[Shape], calls: u64, values: Values) -> Result<()> {
        for (member, shape) in self.members.iter().zip(shapes).filter(|(_, shape)| shape.total > 0) {
            let (input, output) = self.buffers(member, shape);
            if !shape.in_place {
                member.stream.set(output.part(0, calls * shape.total), POISON)?;
            }
            let own = Values { rank: Some(member.communicator.rank), ..values };
            member.gpu.kernels.fill_values(member.stream, input.part(0, calls * shape.total), own)?;
        }
        Ok(())
    }

    fn compare(&self, shapes: &[Shape], calls: u64, values: Values) -> Result<()> {
        for (member, shape) in self.members.iter().zip(shapes) {
            let (_, output) = self.buffers(member, shape);
            for expected in shape.expected_of(calls) {
                let first = expected.source / shape.operation.data_type.bytes();
                let piece = output.part(expected.place.start, expected.place.end - expected.place.start);
                let values = Values { rank: expected.from, first, ..values };
                member.gpu.kernels.check_values(member.stream, piece, values, &member.mismatches)?;
            }
        }
        Ok(())
    }
}

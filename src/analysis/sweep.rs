//! The sweep that a user asked for: what it can run on, and what came of it.

use itertools::Itertools;

use super::largest_fitting_bytes;
use crate::model::{
    Attempt, Bundle, Collective, CollectiveResult, Gpu, GpuIndex, Node, Outcome, Purpose, RankDevice, Request, Sweep,
    SweepRequest,
};

const GIB: u64 = 1 << 30;

/// The chosen GPUs in the order in which the sweep takes them. Where nccl-tests' numbers are meant, that is CUDA's.
pub fn candidates(request: &Request, node: &Node) -> Vec<GpuIndex> {
    let mut gpus = node.chosen_gpus(request);
    let as_nccl_tests =
        request.sweep.as_ref().is_some_and(|asked| asked.program.is_some() || asked.first_gpu.is_some());
    if as_nccl_tests && gpus.iter().all(|gpu| node.cuda_lists(gpu)) {
        gpus.sort_by_key(|gpu| ordinal(node, gpu));
    }
    let first = request.sweep.as_ref().and_then(|asked| asked.first_gpu).unwrap_or(0);
    gpus.into_iter().skip(first as usize).filter_map(|gpu| gpu.id.index()).collect()
}

fn ordinal(node: &Node, gpu: &Gpu) -> Option<u32> {
    Some(node.facts.cuda_devices.iter().find(|device| Some(&device.uuid) == gpu.uuid.as_ref())?.ordinal.0)
}

pub fn rank_devices(node: &Node, gpus: &[GpuIndex], pid: u32) -> Vec<RankDevice> {
    let device = |gpu: &Gpu| RankDevice {
        group: 0,
        pid,
        host: node.name.clone(),
        ordinal: ordinal(node, gpu).unwrap_or(0),
        bus_id: gpu.bus_id,
        name: gpu.name.clone().unwrap_or_default(),
    };
    gpus.iter().filter_map(|&gpu| node.facts.gpu(gpu)).map(|gpu| device(gpu)).collect()
}

/// Why the sweep cannot run as it was asked for, on so many ranks and with this node's NCCL.
pub fn misfit(asked: &SweepRequest, ranks: u32, node: &Node) -> Option<String> {
    let (method, collective) = (&asked.method, asked.sweeps.first()?.operation.collective);
    // `-r all` lists more roots than there can be ranks, starting from 0.
    let root = asked.sweeps.iter().filter_map(|sweep| sweep.operation.root).min().unwrap_or(0);
    let rows = method.shares.matrix.len();
    let needed = if rows > 0 { method.shares.largest(ranks.min(rows as u32), 0) } else { 0 };
    if root >= ranks {
        Some(format!("-r {root}: there are only {ranks} ranks"))
    } else if collective == Collective::Hypercube && !ranks.is_power_of_two() {
        Some(format!("hypercube needs a number of ranks that is a power of two, and there are {ranks}"))
    } else if (1..ranks as usize).contains(&rows) {
        Some(format!("NCCL_TESTS_ALLTOALLV_MATRIX_FILE has {rows} rows, and there are {ranks} ranks"))
    } else if needed > asked.range.max_bytes {
        Some(format!("NCCL_TESTS_ALLTOALLV_MATRIX_FILE needs -b and -e of at least {needed}"))
    } else {
        let found = node.facts.nccl_version().filter(|&found| found < method.buffers.since())?;
        Some(format!("-R {} needs NCCL {}, and this is {found}", method.buffers as u32, method.buffers.since()))
    }
}

/// The largest message that is run. Under one of its names, nccl-tests' own limit holds too, so that the average is
/// taken over the same sizes.
pub fn largest_bytes(request: &Request, node: &Node, gpus: &[GpuIndex]) -> u64 {
    let as_nccl_tests = request.sweep.as_ref().filter(|asked| asked.program.is_some()).and_then(|asked| {
        let memory = gpus.iter().filter_map(|&gpu| node.facts.gpu(gpu)?.memory_bytes).min()?;
        let reserved = (memory.div_ceil(16 * GIB).min(4) + 1) * GIB;
        Some(memory.saturating_sub(reserved) / if asked.sweeps.first()?.checks > 0 { 3 } else { 2 })
    });
    largest_fitting_bytes(node, gpus).min(as_nccl_tests.unwrap_or(u64::MAX))
}

/// Leaves out the sizes that do not fit, and the roots that are no ranks.
pub fn fit(request: &Request, mut sweeps: Vec<Sweep>, largest: u64, ranks: u32) -> Vec<Sweep> {
    let shrinks = request.sweep.as_ref().is_some_and(|it| it.program.is_some() && it.method.shares.matrix.is_empty());
    for sizes in sweeps.iter_mut().map(|sweep| &mut sweep.sizes_bytes) {
        sizes.retain(|&bytes| bytes <= largest);
        sizes.extend((shrinks && sizes.is_empty()).then_some(largest));
    }
    sweeps.retain(|sweep| !sweep.sizes_bytes.is_empty() && sweep.operation.root.is_none_or(|root| root < ranks));
    sweeps
}

/// The rows of the table. In a job of several tasks they are rank 0's, into which the others' were merged.
pub fn rows(bundle: &Bundle) -> Vec<&CollectiveResult> {
    let Some(node) = bundle.nodes.first() else { return Vec::new() };
    let is_measured = |attempt: &Attempt| attempt.purpose == Purpose::Measure;
    let rows = node.facts.collectives.iter().filter(|row| node.attempt(&row.origin).is_some_and(is_measured));
    rows.map(|row| &row.fact).collect()
}

/// How each process or task ended its part of the sweep.
pub fn outcomes(bundle: &Bundle) -> Vec<&Outcome> {
    let trials = bundle.cluster.iter().flat_map(|cluster| &cluster.trials).filter(|it| it.purpose == Purpose::Measure);
    let of_trials = trials.flat_map(|trial| {
        trial.by_member.iter().map(|sent| &sent.outcome).pad_using(trial.members.len(), |_| &Outcome::Unknown)
    });
    let own = bundle.nodes.iter().take(1).flat_map(|node| &node.attempts).filter(|it| it.purpose == Purpose::Measure);
    own.filter(|it| it.job.collective().is_some()).map(|it| &it.outcome).chain(of_trials).collect()
}

/// What the footer says.
pub struct Totals {
    pub wrong: u64,
    /// Over all sizes, in place and out of place.
    pub average_gbps: f64,
}

/// `None` unless the sweep ran to its end.
pub fn totals(bundle: &Bundle) -> Option<Totals> {
    let rows = rows(bundle);
    let is_whole = !rows.is_empty() && outcomes(bundle).into_iter().all(|outcome| *outcome == Outcome::Finished);
    is_whole.then(|| Totals {
        wrong: rows.iter().filter_map(|row| row.wrong).fold(0, u64::saturating_add),
        average_gbps: rows.iter().map(|row| row.busbw_gbps).sum::<f64>() / rows.len() as f64,
    })
}

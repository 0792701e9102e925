//! The collectives that fabcheck chooses by itself, and their sizes.

use crate::model::Collective::{AllGather, AllReduce, Alltoall, Broadcast, ReduceScatter};
use crate::model::{Lane, Request, Sweep, TrafficPath};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Processes that take turns on one GPU need up to 130 ms for a call, so they make this many times fewer.
const FEWER_ON_A_SHARED_GPU: u32 = 64;

/// Each kind at two small sizes, then the three that are judged for speed, then the checked calls.
pub fn on_a_node(shared_gpus: bool) -> Vec<Sweep> {
    let small = [AllReduce, AllGather, ReduceScatter, Broadcast, Alltoall].map(|collective| Sweep {
        in_place: collective == AllReduce,
        ..Sweep::checked(collective, vec![4 * KIB, 2 * MIB], 1)
    });
    // Ranks that take turns on one GPU would need minutes, for a figure that is never judged.
    let large = [AllReduce, AllGather, Alltoall].map(|collective| Sweep::checked(collective, vec![GIB], 5));
    small.into_iter().chain(large.into_iter().filter(|_| !shared_gpus)).chain(checked_calls(shared_gpus)).collect()
}

/// Adds each collective that the policy gives a floor of its own, unless it is timed at a large size already.
pub fn with_named_floors(mut sweeps: Vec<Sweep>, request: &Request, path: TrafficPath) -> Vec<Sweep> {
    let is_large = |sweep: &Sweep| sweep.sizes_bytes.contains(&GIB);
    // Where nothing is timed, the ranks share GPUs.
    if let Some(last) = sweeps.iter().rposition(is_large) {
        for (collective, _) in request.named_floors(path) {
            if !sweeps.iter().any(|sweep| sweep.operation.collective == collective && is_large(sweep)) {
                sweeps.insert(last + 1, Sweep::checked(collective, vec![GIB], 5));
            }
        }
    }
    sweeps
}

/// Over a thousand calls, for a fault that strikes rarely or in one protocol.
///
/// NCCL's own model picks LL for small messages and Simple for large ones. On eight GPUs with NVLink it picks LL128
/// between about 4 and 20 MiB, except where NVLS takes the all_reduce. Forcing LL128 would override its test of whether
/// that protocol is safe. No two collectives share a size, since older releases do not log which one they ran.
pub fn checked_calls(shared_gpus: bool) -> Vec<Sweep> {
    let all = [
        (AllReduce, vec![KIB, 16 * KIB, 256 * KIB, MIB, 3 * MIB], 128),
        (AllGather, vec![64 * KIB, 8 * MIB], 128),
        (ReduceScatter, vec![128 * KIB, 6 * MIB], 128),
        (AllReduce, vec![12 * MIB, 48 * MIB], 8),
        (AllGather, vec![16 * MIB, 40 * MIB], 8),
    ];
    let fewer = if shared_gpus { FEWER_ON_A_SHARED_GPU } else { 1 };
    all.into_iter()
        .map(|(collective, sizes, calls)| Sweep::only_checked(collective, sizes, u32::div_ceil(calls, fewer)))
        .collect()
}

/// One turn of a node's soak. It is short, so that the other traffic keeps its share of the time.
pub fn at_full_power() -> Vec<Sweep> {
    vec![Sweep::only_checked(AllReduce, vec![16 * KIB, 12 * MIB], 2), Sweep::only_checked(AllGather, vec![8 * MIB], 2)]
}

/// Each size predicts how long the next may take, so that a slow network is not taken for a hang.
pub fn across_nodes(lane: Lane, shared_gpus: bool, has_twins: bool) -> Vec<Sweep> {
    if lane.path.is_some() {
        return checked_calls(shared_gpus);
    }
    // Ranks that take turns on one GPU would need minutes, for a figure that is never judged.
    let gathered = [2 * MIB, 32 * MIB].into_iter().chain((!shared_gpus).then_some(GIB)).collect();
    let reduced = vec![4 * KIB, 2 * MIB, 16 * MIB];
    if lane.soak {
        return vec![
            Sweep::only_checked(AllReduce, reduced, 8),
            Sweep { checks: 4, ..Sweep::checked(AllGather, gathered, 2) },
        ];
    }
    let compared = [
        Sweep { warmups: 20, ..Sweep::checked(AllReduce, vec![Sweep::LATENCY_BYTES], 200) },
        Sweep::checked(Alltoall, vec![256 * MIB], 5),
    ];
    let always = [Sweep::checked(AllReduce, reduced, 1), Sweep::checked(AllGather, gathered, 5)];
    always.into_iter().chain(compared.into_iter().filter(|_| has_twins && !shared_gpus)).collect()
}

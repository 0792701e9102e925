//! Many checked calls, each on a slice of its own. With `--nocapture`, it prints what they cost in real time.

use std::env;
use std::time::Instant;

use crate::driver::*;
use crate::nccl_client::*;
use crate::support::program;

const RANKS: u64 = 8;
const CALLS: u64 = 1500;
/// The elements of the largest call's part, and of a slice.
const PART: u64 = 4096;
const SLICE: u64 = RANKS * PART;

/// Looks each function up only once, so that the time is fabsim's.
fn entry(name: &'static str) -> impl Fn([u64; 7]) {
    let function: extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> i32 =
        unsafe { std::mem::transmute(symbol(name)) };
    move |[a, b, c, d, e, f, g]| assert_eq!(function(a, b, c, d, e, f, g), 0, "{name}")
}

/// Five functions take turns, with a fill before and a check after each `round` of calls. Returns the wrong elements.
fn run(ranks: &[Rank], round: u64) -> u64 {
    let [start, end, sum, gather, scatter, send, receive] = [
        "ncclGroupStart",
        "ncclGroupEnd",
        "ncclAllReduce",
        "ncclAllGather",
        "ncclReduceScatter",
        "ncclSend",
        "ncclRecv",
    ]
    .map(entry);
    let mut wrong = 0;
    for function in (0..CALLS / round).map(|turn| turn % 5) {
        let op = if function < 2 { SUM } else { MOVED };
        ranks.iter().for_each(|r| r.fill(round * SLICE, op, RANKS));
        for slice in 0..round {
            start([0; 7]);
            for r in ranks {
                let (from, to, count) = (r.send + 4 * SLICE * slice, r.receive + 4 * SLICE * slice, PART - slice);
                let (comm, stream) = (r.comm, r.gpu.stream);
                let exchange = |part: u64, next, previous| {
                    send([from + 4 * count * part, count, F32, next, comm, stream, 0]);
                    receive([to + 4 * count * part, count, F32, previous, comm, stream, 0]);
                };
                match function {
                    0 => sum([from, to, count, F32, SUM, comm, stream]),
                    1 => scatter([from, to, count, F32, SUM, comm, stream]),
                    2 => gather([from, to, count, F32, comm, stream, 0]),
                    3 => (0..RANKS).for_each(|peer| exchange(peer, peer, peer)),
                    _ => exchange(0, (r.number + 1) % RANKS, (r.number + RANKS - 1) % RANKS),
                }
            }
            end([0; 7]);
        }
        for r in ranks {
            let (first, count) = ((round - 1) * SLICE, PART - (round - 1));
            let (part, of) =
                [(0, REDUCED), (r.number, REDUCED), (0, 0), (r.number, 0), (0, (r.number + RANKS - 1) % RANKS)]
                    [function as usize];
            wrong += r.gpu.check(
                c"fc_values_check",
                &[r.receive + 4 * first, count, first + part * count, 1, F32, op, RANKS, of],
            )[0];
        }
    }
    wrong
}

#[test]
fn many_checked_calls_are_right_in_both_layouts() {
    let program = program(|round| {
        let own = env::var("LOCAL_RANK").map_or_else(|_| gpus(RANKS), |rank| vec![Gpu::open(rank.parse().unwrap())]);
        let (ranks, began) = (join_job(&own, 4 * SLICE * CALLS).unwrap().0, Instant::now());
        (run(&ranks, round.parse().unwrap()), began.elapsed().as_secs_f64())
    });
    for (tasks, round) in [(1, "30"), (1, "300"), (8, "30"), (8, "300")] {
        let began = Instant::now();
        let outcome = program.run(&format!("machine = 'hgx-h100-8'; nodes = 1; tasks_per_node = {tasks}"), round);
        let [calls, all] = [outcome[1].as_f64().unwrap(), began.elapsed().as_secs_f64()];
        println!("{tasks} processes, rounds of {round}: {calls:.3} s for the calls, {all:.3} s with start-up");
        assert_eq!(outcome[0], 0);
    }
}

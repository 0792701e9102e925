//! The ways in which nccl-tests and a soak use NCCL.

use std::thread;

use crate::driver::*;
use crate::gpu_client::{LONG_LOAD, Sms};
use crate::nccl_client::*;
use crate::support::program;

const H100: &str = "machine = 'hgx-h100-8'";
const N: u64 = 1000;

fn wrong_moved(r: &Rank, at: u64, count: u64, first: u64, from: u64) -> u64 {
    r.gpu.check(c"fc_values_check", &[r.receive + 4 * at, count, first, 1, F32, MOVED, 4, from])[0]
}

#[test]
fn threads_drive_their_own_ranks() {
    let program = program(|who_joins| {
        let (gpus, id) = (gpus(8), Id::new());
        let shared = if who_joins == "main" { ranks_on(&gpus, MIB).unwrap() } else { Vec::new() };
        let drive = |first: usize| match shared.get(first..first + 2) {
            Some(ranks) => all_reduce(ranks, 8, MIB).1,
            None => all_reduce(&id.join(&gpus[first..first + 2], first as u64, 8, MIB).unwrap(), 8, MIB).1,
        };
        thread::scope(|scope| {
            [0, 2, 4, 6].map(|first| scope.spawn(move || drive(first))).map(|own| own.join().unwrap())
        })
    });
    for who_joins in ["main", "each"] {
        assert_eq!(program.run(H100, who_joins), serde_json::json!([0, 0, 0, 0]));
    }
}

#[test]
fn calls_may_share_a_group_or_follow_one_another_on_slices() {
    let program = program(|_| {
        let ranks = try_ranks(4, MIB).unwrap();
        let sum = |slice: u64| on_each(&ranks, |r| r.collective("ncclAllReduce", 4 * (3 + slice * N), N, &[SUM]));
        ranks.iter().for_each(|r| r.fill(MIB / 4, SUM, 4));
        grouped(|| (0..10).for_each(sum));
        (10..50).for_each(sum);
        for slice in 50..90 {
            sum(slice);
            ranks.iter().for_each(|r| r.gpu.record(slice as usize % 2));
        }
        assert!(ranks[1].gpu.seconds() > 5e-6);
        assert_eq!([ranks[1].wrong_sums(3, 90 * N, 4), ranks[1].wrong_sums(3 + 7 * N, N, 4)], [0, 0]);
        assert_eq!(ranks[1].wrong_sums(0, 3, 4), 3);

        // The second call reads what the first one wrote.
        on_each(&ranks, |r| r.collective("ncclAllReduce", 400 * N, N, &[SUM]));
        on_each(&ranks, |r| call("ncclBroadcast", &[r.receive + 400 * N, r.send, N, F32, 2, r.comm, r.gpu.stream]));
        assert_eq!(ranks[0].gpu.check(c"fc_values_check", &[ranks[0].send, N, 100 * N, 1, F32, SUM, 4, REDUCED])[0], 0);

        let in_place = |r: &Rank| call("ncclAllReduce", &[r.send, r.send, N, F32, SUM, r.comm, r.gpu.stream]);
        (0..3).for_each(|_| grouped(|| (0..4).for_each(|_| on_each(&ranks, in_place))));
        ranks.iter().for_each(|r| r.gpu.call("cuMemsetD8Async", &[r.send, r.number + 1, 16, r.gpu.stream]));
        on_each(&ranks, |r| call("ncclAllGather", &[r.send, r.receive, 16, 1, r.comm, r.gpu.stream]));
        assert_eq!(
            ranks[3].gpu.read(ranks[3].receive),
            [1, 1, 2, 2, 3, 3, 4, 4].map(|byte| u64::from_le_bytes([byte; 8]))
        );
    });
    program.run(H100, "");
}

#[test]
fn exchanges_may_be_uneven_and_in_steps() {
    let program = program(|_| {
        let ranks = try_ranks(4, MIB).unwrap();
        ranks.iter().for_each(|r| r.fill(4 * N, MOVED, 4));
        ranks.iter().for_each(|r| r.gpu.copy(r.receive + 4 * N * r.number, r.send, 4 * N));
        for step in [1, 2] {
            on_each(&ranks, |r| {
                let held = r.number & !(step - 1);
                r.transfer("ncclSend", r.receive + 4 * N * held, N * step, r.number ^ step);
                r.transfer("ncclRecv", r.receive + 4 * N * (held ^ step), N * step, r.number ^ step);
            });
        }
        (0..4).for_each(|from| assert_eq!(wrong_moved(&ranks[1], from * N, N, 0, from), 0));

        let count = |from: u64, to: u64| from * (to + 1) % 4 * 100;
        for _ in 0..5 {
            on_each(&ranks, |r| {
                for peer in (0..4).filter(|&peer| count(r.number, peer) > 0) {
                    r.transfer("ncclSend", r.send + 4 * N * peer, count(r.number, peer), peer);
                }
                for peer in (0..4).filter(|&peer| count(peer, r.number) > 0) {
                    r.transfer("ncclRecv", r.receive + 4 * N * peer, count(peer, r.number), peer);
                }
            });
        }
        for (r, from) in ranks.iter().flat_map(|r| (0..4).map(move |from| (r, from))) {
            assert_eq!(wrong_moved(r, from * N, count(from, r.number), r.number * N, from), 0);
        }
    });
    program.run(H100, "");
}

#[test]
fn a_communicator_works_between_peer_copies_and_tensor_load() {
    let program = program(|_| {
        let ranks = try_ranks(2, MIB).unwrap();
        let (a, b) = (&ranks[0], &ranks[1]);
        let sms = Sms::on(a.gpu.with_new_stream());
        a.gpu.reach(&b.gpu);
        [(); 2].map(|()| {
            sms.load(LONG_LOAD);
            a.gpu.copy(b.receive, a.send, MIB);
            a.gpu.sync();
            all_reduce(&ranks, 2, MIB).1
        })
    });
    assert_eq!(program.run(H100, ""), serde_json::json!([0, 0]));
}

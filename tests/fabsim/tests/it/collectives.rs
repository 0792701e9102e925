//! What collectives do to data, how fast they are, and how they cross processes and nodes.

use std::env;

use serde_json::json;

use crate::driver::*;
use crate::nccl_client::join_job;
use crate::support::{Program, assert_near, program, text};

const GIB: u64 = 1 << 30;

#[test]
fn each_collective_puts_the_right_values_in_the_right_place() {
    const N: u64 = 1000;
    const PART: u64 = 4 * N;
    let program = program(|_| {
        let ranks = try_ranks(4, 4 * PART).unwrap();
        let run = |op, each: &dyn Fn(&Rank)| {
            ranks.iter().for_each(|r| r.gpu.launch(c"fc_values_fill", &[r.send, 4 * N, 0, 1, F32, op, 4, r.number]));
            ranks.iter().for_each(|r| r.gpu.call("cuMemsetD8Async", &[r.receive, 0xFF, 4 * PART, r.gpu.stream]));
            grouped(|| ranks.iter().for_each(each));
        };
        let plain = |op, name, middle: &[u64]| {
            run(op, &|r| call(name, &[&[r.send, r.receive, N, F32], middle, &[r.comm, r.gpu.stream]].concat()))
        };
        let own = &ranks[2];
        let wrong =
            |address, first, op, of| own.gpu.check(c"fc_values_check", &[address, N, first, 1, F32, op, 4, of])[0];

        plain(SUM, "ncclAllReduce", &[SUM]);
        assert_eq!([wrong(own.receive, 0, SUM, REDUCED), wrong(own.receive + PART, N, SUM, REDUCED)], [0, N]);
        plain(SUM, "ncclAllReduce", &[2]);
        assert_eq!(wrong(own.receive, 0, SUM, REDUCED), N, "another operation");
        plain(SUM, "ncclReduceScatter", &[SUM]);
        assert_eq!([wrong(own.receive, 2 * N, SUM, REDUCED), wrong(own.receive, 0, SUM, REDUCED)], [0, N]);
        for (root, expected) in [(2, 0), (1, N)] {
            plain(SUM, "ncclReduce", &[SUM, root]);
            assert_eq!(wrong(own.receive, 0, SUM, REDUCED), expected);
        }
        plain(MOVED, "ncclBroadcast", &[1]);
        assert_eq!([wrong(own.receive, 0, MOVED, 1), wrong(own.receive, 0, MOVED, 2)], [0, N]);
        plain(MOVED, "ncclAllGather", &[]);
        assert_eq!(wrong(own.receive + 3 * PART, 0, MOVED, 3), 0);
        plain(MOVED, "ncclAlltoAll", &[]);
        assert_eq!(
            [wrong(own.receive + PART, 2 * N, MOVED, 1), wrong(own.receive + 2 * PART, 2 * N, MOVED, 2)],
            [0, 0]
        );
        plain(MOVED, "ncclGather", &[2]);
        assert_eq!(wrong(own.receive + 3 * PART, 0, MOVED, 3), 0);
        plain(MOVED, "ncclScatter", &[1]);
        assert_eq!(wrong(own.receive, 2 * N, MOVED, 1), 0);
        run(MOVED, &|r| {
            call("ncclSend", &[r.send, N, F32, (r.number + 1) % 4, r.comm, r.gpu.stream]);
            call("ncclRecv", &[r.receive, N, F32, (r.number + 3) % 4, r.comm, r.gpu.stream]);
        });
        assert_eq!(wrong(own.receive, 0, MOVED, 1), 0);

        let in_place = |r: &Rank| call("ncclAllReduce", &[r.send, r.send, N, F32, SUM, r.comm, r.gpu.stream]);
        run(SUM, &in_place);
        assert_eq!(wrong(own.send, 0, SUM, REDUCED), 0);
        grouped(|| ranks.iter().for_each(in_place));
        assert_eq!(wrong(own.send, 0, SUM, REDUCED), N, "reduced twice");
        run(SUM, &|_| {});
        (0..9).for_each(|_| grouped(|| ranks.iter().for_each(in_place)));
        assert_eq!(wrong(own.send, 0, SUM, REDUCED), N, "a batch in place is not one reduction");
        ranks.iter().for_each(|r| call("ncclCommDestroy", &[r.comm]));
    });
    program.run("machine = 'a100-sxm-4'; nccl = '2.28.3'", "");
}

#[test]
fn all_reduce_gives_the_published_figures_and_follows_faults() {
    let program = program(|count| {
        let count = count.parse().unwrap();
        all_reduce(&try_ranks(count, GIB).unwrap(), count, GIB)
    });
    let cases = [
        ("machine = 'hgx-a100-8'", "8", 229.0, 0),
        ("machine = 'hgx-h100-8'", "8", 466.0, 0),
        ("machine = 'hgx-h100-8'; env.NCCL_NVLS_ENABLE = '0'", "8", 361.0, 0),
        ("machine = 'hgx-h100-8'; env.NCCL_ALGO = 'Ring'", "8", 361.0, 0),
        ("machine = 'hgx-h100-8'; env.NCCL_MAX_NCHANNELS = '2'", "4", 48.0, 0),
        ("machine = 'hgx-h100-8'; env.NCCL_P2P_DISABLE = '1'", "8", 28.3, 0),
        ("machine = 'dgx1-v100-8'", "8", 134.0, 0),
        (
            "machine = 'hgx-a100-8'; fault = [{ kind = 'slow', path = 'collective', gpus = [1], factor = 0.3 }]",
            "8",
            69.0,
            0,
        ),
        ("machine = 'hgx-a100-8'; fault = [{ kind = 'slow', path = 'peer', gpus = [1], factor = 0.5 }]", "8", 116.0, 0),
        ("machine = 'hgx-a100-8'; fault = [{ kind = 'slow', path = 'collective', factor = 3 }]", "8", 687.0, 0),
        (
            "machine = 'hgx-a100-8'; fault = [{ kind = 'slow', path = 'collective', factor = 3, times = 200 }]",
            "8",
            687.0,
            0,
        ),
        ("machine = 'hgx-a100-8'; fault = [{ kind = 'corrupt', path = 'collective', gpus = [5] }]", "8", 229.0, 8),
        ("machine = 'hgx-a100-8'; fault = [{ kind = 'corrupt', path = 'collective', gpus = [5] }]", "4", 221.0, 0),
    ];
    for (scenario, count, speed, wrong) in cases {
        let outcome = program.run(scenario, count);
        assert_near(&outcome[0], speed);
        assert_eq!(outcome[1], wrong, "{scenario}");
    }
}

/// One process a node, with the argument's number of GPUs each.
pub fn across_nodes() -> Program {
    program(|count| match join_job(&gpus(count.parse().unwrap()), GIB) {
        Ok((ranks, size)) if env::var_os("POLL").is_none() => json!(all_reduce(&ranks, size, GIB)),
        Ok((ranks, _)) => json!(first_async_error(&ranks[0])),
        Err(error) => json!(error),
    })
}

fn first_async_error(rank: &Rank) -> u64 {
    call("ncclAllReduce", &[rank.send, rank.receive, 1, F32, SUM, rank.comm, rank.gpu.stream]);
    let mut error = 0u64;
    while error == 0 && try_call("cuStreamQuery", &[rank.gpu.stream]) == 600 {
        call("ncclCommGetAsyncError", &[rank.comm, &raw mut error as u64]);
    }
    call("ncclCommAbort", &[rank.comm]);
    error
}

#[test]
fn the_network_sets_the_pace_across_nodes() {
    let program = across_nodes();
    let slow_rail = "fault = [{ kind = 'slow', path = 'net', nics = ['mlx5_5'], factor = 0.3, node = 1 }]";
    let cases = [
        ("hgx-h100-8", "", "8", 361.0),
        ("hgx-h100-8", "", "1", 46.4),
        ("hgx-h100-8", slow_rail, "8", 111.0),
        ("hgx-h100-8", slow_rail, "1", 46.4),
        ("hgx-h100-8", "env.NCCL_IB_HCA = '=mlx5_0,mlx5_1'", "2", 92.0),
        ("hgx-h100-8", "fault = [{ kind = 'nic-down', nics = ['mlx5_2'], node = 0 }]", "8", 361.0 * 7.0 / 8.0),
        ("hgx-h100-8", "fault = [{ kind = 'no-gdr' }]", "1", 31.5),
        ("hgx-h100-8", "limits.cpus = 2", "8", 92.0),
        ("hgx-h100-8", "limits.cpus = 1", "1", 46.4),
        ("slingshot-a100-4", "", "4", 46.4),
        ("slingshot-a100-4", "fault = [{ kind = 'no-net-plugin' }]", "4", 2.4),
        ("gb200-4", "", "4", 715.0),
        ("gb200-4", "env.NCCL_CUMEM_ENABLE = '0'", "4", 183.0),
    ];
    for (machine, more, count, speed) in cases {
        let outcome = program.run(&format!("machine = '{machine}'; nodes = 3; {more}"), count);
        assert_near(&outcome[0], speed);
        assert_eq!(outcome[1], 0);
    }
}

#[test]
fn other_nodes_faults_reach_this_one() {
    let program = across_nodes();
    let with = |more| format!("machine = 'slingshot-a100-4'; nodes = 2; env.NCCL_DEBUG = 'WARN'; {more}");
    let mismatch = program.output(&with("fault = [{ kind = 'software', nccl = '2.21.5', node = 1 }]"), "1");
    assert!(text(&mismatch.stdout).contains("Mismatched NCCL version detected : rank 1 version 22105"));
    assert_eq!(program.run(&with("fault = [{ kind = 'corrupt', path = 'net', node = 1 }]"), "1")[1], 1);
    assert_eq!(program.run(&with("env.POLL = ''; fault = [{ kind = 'dies', node = 1 }]"), "1"), 6);
    assert_eq!(program.run(&with("env.POLL = ''"), "1"), 0);
    let leader = program.output(&with("env.POLL = ''; fault = [{ kind = 'dies', node = 0 }]"), "1");
    assert_eq!(leader.status.code(), Some(128 + libc::SIGKILL));
}

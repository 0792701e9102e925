//! Faults that only some of NCCL's calls meet.

use std::{env, fs};

use serde_json::json;

use crate::driver::*;
use crate::nccl_client::*;
use crate::support::{assert_near, program, result, shell, text, with_fault};

#[test]
fn corruption_keeps_to_its_calls() {
    let program = program(|buffers| {
        let mut ranks = try_ranks(8, 64 * MIB).unwrap();
        if !buffers.is_empty() {
            register(&mut ranks, 64 * MIB, buffers == "windows");
        }
        ranks.iter().for_each(|r| r.fill(16 * MIB, SUM, 8));
        let sum = |first: u64, count| on_each(&ranks, |r| r.collective("ncclAllReduce", 4 * first, count, &[SUM]));
        // Calls 1 to 7 are a timed batch, 8 to 10 are checked, 11 is large, and 12 comes from a graph.
        (0..7).for_each(|_| sum(0, 64));
        (1..4).for_each(|slice| sum(64 * slice, 64));
        sum(MIB, 15 * MIB);
        replay(&ranks, &capture(&ranks, || sum(256, 64)));
        let pieces = [(64, 64), (128, 64), (192, 64), (MIB, 15 * MIB), (256, 64)];
        pieces.map(|(first, count)| ranks[0].wrong_sums(first, count, 8))
    });
    let cases = [
        ("every = 3", "", [0, 1, 0, 0, 1]),
        ("every = 11, protocol = 'll'", "", [0, 0, 0, 0, 1]),
        ("protocol = 'LL128'", "", [0; 5]),
        ("algorithm = 'nvls'", "", [0, 0, 0, 1, 0]),
        ("graph = true", "", [0, 0, 0, 0, 1]),
        ("buffers = 'registered'", "", [0; 5]),
        ("buffers = 'registered'", "windows", [1; 5]),
        ("buffers = 'registered'", "plain", [1; 5]),
        ("buffers = 'symmetric'", "plain", [0; 5]),
        ("buffers = 'symmetric'", "windows", [1; 5]),
    ];
    for (fields, buffers, wrong) in cases {
        let scenario = with_fault(&format!("kind = 'corrupt', path = 'collective', gpus = [3], {fields}"));
        assert_eq!(program.run(&scenario, buffers), json!(wrong), "{fields} {buffers}");
    }
}

#[test]
fn a_hang_comes_at_its_call_and_after_the_line_in_the_log() {
    let program = program(|_| {
        let ranks = try_ranks(8, 64 * MIB).unwrap();
        let ends = |count| {
            (0..2).for_each(|_| on_each(&ranks, |r| r.collective("ncclAllReduce", 0, count, &[SUM])));
            ranks[0].gpu.call("cuCtxSetCurrent", &[ranks[0].gpu.context]);
            try_call("cuStreamQuery", &[ranks[0].gpu.stream]) == 0
        };
        [8, 8, 16 * MIB].map(ends)
    });
    let logged = "env.NCCL_DEBUG = 'INFO'; env.NCCL_DEBUG_SUBSYS = 'TUNING'";
    for (fields, ends) in [("every = 4", [true, false, false]), ("protocol = 'Simple'", [true, true, false])] {
        let fault = with_fault(&format!("kind = 'hang', in = 'collective', {fields}"));
        let output = program.output(&format!("{fault}; {logged}"), "");
        assert!(text(&output.stdout).contains("proto SIMPLE"));
        assert_eq!(result(output), json!(ends), "{fields}");
    }
}

#[test]
fn each_version_takes_broken_multicast_in_its_own_way() {
    let program = program(|_| try_comms(&gpus(4)).err().unwrap_or(0));
    let cases = [
        ("2.25.1", 2, 1, "NCCL WARN Cuda failure 1"),
        ("2.27.7", 2, 0, "Proceeding without NVLS support"),
        ("2.28.3", 2, 0, " 0 nvls channels"),
        ("2.28.3", 1, 1, "Do not force-enable NVLS"),
        ("2.29.2", 2, 1, "Disable NVLS"),
        ("2.29.2", 0, 0, " 0 nvls channels"),
    ];
    for (version, enable, error, line) in cases {
        let more = format!("nccl = '{version}'; env.NCCL_DEBUG = 'INFO'; env.NCCL_NVLS_ENABLE = '{enable}'");
        let output = program.output(&format!("{}; {more}", with_fault("kind = 'no-nvls'")), "");
        assert!(text(&output.stdout).contains(line), "{version}: {}", text(&output.stdout));
        assert_eq!(result(output), error);
    }
}

#[test]
fn slow_paths_between_nodes_spare_other_traffic() {
    let program = program(|count| {
        let (ranks, size) = join_job(&gpus(count.parse().unwrap()), 1 << 30).unwrap();
        let sum = |count| seconds_each(&ranks, || on_each(&ranks, |r| r.collective("ncclAllReduce", 0, count, &[SUM])));
        let exchange = || on_each(&ranks, |r| r.collective("ncclAlltoAll", 0, (1 << 28) / size, &[]));
        [sum(1 << 28), seconds_each(&ranks, exchange), sum(1)]
    });
    let slow = |fields| format!("kind = 'slow', factor = 0.5, {fields}");
    let cases = [
        ("gb200-4", 2, "1", slow("path = 'remote-nvlink', gpus = [0], node = 1"), [1.96, 1.96, 1.0]),
        ("gb200-4", 2, "1", slow("path = 'remote-nvlink', gpus = [1]"), [1.0; 3]),
        ("gb200-4", 1, "4", slow("path = 'remote-nvlink', gpus = [0]"), [1.0; 3]),
        ("hgx-h100-8", 2, "1", slow("path = 'net', only = 'alltoall'"), [1.0, 2.0, 1.0]),
        ("hgx-h100-8", 2, "1", slow("path = 'net', only = 'latency'"), [1.0, 1.0, 1.6]),
        ("hgx-h100-8", 2, "1", slow("path = 'net', after = '1h'"), [1.0; 3]),
        ("hgx-h100-8", 1, "8", slow("path = 'collective', protocol = 'LL'"), [1.0, 1.0, 1.94]),
    ];
    for (machine, nodes, count, fault, ratios) in cases {
        let healthy = format!("machine = '{machine}'; nodes = {nodes}; nccl = '2.28.3'");
        let [before, after] =
            [healthy.clone(), format!("{healthy}; fault = [{{ {fault} }}]")].map(|own| program.run(&own, count));
        (0..3).for_each(|index| assert_near(&after[index], before[index].as_f64().unwrap() * ratios[index]));
    }
}

#[test]
fn the_network_leads_to_another_clique() {
    let program = program(|_| all_reduce(&join_job(&gpus(4), 1 << 30).unwrap().0, 12, 1 << 30).0);
    let fault = "fault = [{ kind = 'other-clique', node = 0 }]";
    let output = program.output(&format!("machine = 'gb200-4'; nodes = 3; env.NCCL_DEBUG = 'INFO'; {fault}"), "");
    for line in ["cliqueId 0x7ffd", "nRanks 12 nNodes 2 localRanks 4", "via NET/IB"] {
        assert!(text(&output.stdout).contains(line), "{line}");
    }
    assert_near(&result(output), 183.0);
}

#[test]
fn ports_count_packets_and_faults_wait_for_their_time() {
    let program = program(|_| {
        let (ranks, size) = join_job(&gpus(1), MIB).unwrap();
        let port = env::var("FABCHECK_SYSROOT").unwrap() + "/sys/class/infiniband/mlx5_0/ports/1";
        let read = |name| fs::read_to_string(format!("{port}/{name}")).unwrap().trim().parse::<u64>().unwrap();
        let before = read("counters/port_xmit_packets");
        let round = |pause| {
            std::thread::sleep(std::time::Duration::from_millis(pause));
            [all_reduce(&ranks, size, MIB).1, read("hw_counters/packet_seq_err").min(1)]
        };
        // A round that begins after the pause adds it to the time under load only as it ends.
        let rounds = [0, 450, 0].map(round);
        json!([rounds[0], rounds[2], read("counters/port_xmit_packets") - before])
    });
    let faults = "{ kind = 'packet-loss', after = '400ms' }, { kind = 'corrupt', path = 'net', after = '400ms' }";
    let outcome = program.run(&format!("machine = 'hgx-h100-8'; nodes = 2; fault = [{faults}]"), "");
    assert_eq!(outcome, json!([[0, 0], [1, 1], 3 * 21 * 256]));
}

#[test]
fn a_selector_that_could_change_nothing_is_an_error() {
    let cases = [
        ("kind = 'corrupt', path = 'peer', every = 2", "only a fault in collectives"),
        ("kind = 'slow', path = 'net', factor = 0.5, every = 2", "takes no `every`"),
        ("kind = 'slow', path = 'nic', factor = 0.5, only = 'latency'", "for the path `net`"),
        ("kind = 'hang', in = 'collective', protocol = 'LL64'", "none of LL, LL128, Simple"),
        ("kind = 'other-clique'", "no NVLink between nodes"),
    ];
    for (fields, cause) in cases {
        let stderr = text(&shell(&with_fault(fields), "true").stderr);
        assert!(stderr.contains(cause), "{stderr}");
    }
}

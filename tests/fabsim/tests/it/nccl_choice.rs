//! The algorithm and the protocol that NCCL picks, and what it logs about them.

use std::env;

use crate::driver::*;
use crate::nccl_client::*;
use crate::support::{Program, program, text};

const LOGGED: &str = "env.NCCL_DEBUG = 'INFO'; env.NCCL_DEBUG_SUBSYS = 'TUNING'";

/// The argument is a function, the GPUs of each node and the sizes of the whole buffer. Returns the last error.
fn calls() -> Program {
    program(|argument| {
        let words: Vec<_> = argument.split(' ').collect();
        let (name, local) = (format!("nccl{}", words[0]), gpus(words[1].parse().unwrap()));
        let (mut ranks, size) = join_job(&local, 1 << 30).unwrap();
        if env::var_os("WINDOWS").is_some() {
            register(&mut ranks, 1 << 30, true);
        }
        let middle: &[u64] = if words[0] == "AllGather" { &[] } else { &[0] };
        let parts = if words[0].contains("Gather") || words[0].contains("Scatter") { size } else { 1 };
        let run = |bytes: &&str| {
            call("ncclGroupStart", &[]);
            ranks.iter().for_each(|r| r.collective(&name, 0, bytes.parse::<u64>().unwrap() / 4 / parts, middle));
            try_call("ncclGroupEnd", &[])
        };
        words[2..].iter().map(run).fold(0, |_, error| error)
    })
}

#[test]
fn the_choice_follows_the_size_the_machine_and_the_settings() {
    let program = calls();
    let cases = [
        ("hgx-h100-8", 1, "", "AllGather 8 65536 8388608 1073741824", "RING LL, RING LL128, RING SIMPLE"),
        ("hgx-a100-8", 1, "", "ReduceScatter 8 65536 8388608 1073741824", "RING LL, RING LL128, RING SIMPLE"),
        ("hgx-h100-8", 1, "", "AllReduce 8 1024 1073741824", "RING LL, NVLS SIMPLE"),
        ("hgx-h100-8", 1, "", "AllReduce 4 1073741824", "RING SIMPLE"),
        ("hgx-h100-8", 1, "", "AllReduce 1 1024", ""),
        ("l40s-8", 1, "nccl = '2.27.7'", "AllGather 8 1024 524288 8388608", "RING LL, RING LL, RING SIMPLE"),
        ("hgx-h100-8", 1, "env.NCCL_ALGO = 'tree'; env.NCCL_PROTO = 'LL128'", "AllReduce 8 8", "TREE LL128"),
        ("hgx-h100-8", 2, "", "AllReduce 8 1024 1073741824", "TREE LL, NVLS_TREE SIMPLE"),
        ("hgx-h100-8", 4, "env.NCCL_PROTO = 'Simple'", "AllGather 1 1024", "PAT SIMPLE"),
    ];
    for (machine, nodes, more, argument, expected) in cases {
        let output = program.output(&format!("machine = '{machine}'; nodes = {nodes}; {LOGGED}; {more}"), argument);
        let log = text(&output.stdout);
        let choices = log.lines().filter_map(|line| line.split_once("Algo ")?.1.split_once(" channel"));
        let choices: Vec<_> = choices.map(|(choice, _)| choice.replace(" proto", "")).collect();
        assert_eq!(choices.join(", "), expected, "{machine} {argument}: {}", text(&output.stderr));
    }
}

#[test]
fn each_version_logs_in_its_own_form() {
    let program = calls();
    let cases = [
        ("2.19.4", "", None),
        ("2.21.5", "", Some("INFO 8388608 Bytes -> Algo 1 proto 1 time 49.")),
        ("2.23.4", "", Some("INFO AllGather: 8388608 Bytes -> Algo 1 proto 1 time 49.")),
        ("2.23.4", "env.NCCL_ALGO = 'Tree'", Some("Algo 1 proto 1")),
        ("2.24.3", "", Some("INFO AllGather: 1048576 Bytes -> Algo RING proto LL128 channel{Lo..Hi}={0..31}")),
        ("2.24.3", "env.NCCL_ALGO = 'Tree'", Some("for function AllGather with datatype ncclInt8. NCCL_ALGO was set")),
        ("2.27.7", "env.WINDOWS = ''", Some("INFO AllGather [Symmetric]: 1048576 Bytes -> Kernel AllGather_STMC")),
    ];
    for (version, more, line) in cases {
        let scenario = format!("machine = 'hgx-h100-8'; nodes = 1; nccl = '{version}'; {LOGGED}; {more}");
        let log = text(&program.output(&scenario, "AllGather 8 8388608").stdout);
        assert!(line.map_or(!log.contains("Bytes"), |line| log.contains(line)), "{version}: {log}");
    }
}

//! The soak, the racks, the paths and the comparisons across simulated nodes.

use crate::support::{Folder, Report};

fn cluster(machine: &str, nodes: u32, fault: &str, flags: &str) -> Report {
    let scenario = format!("machine = '{machine}'\nnodes = {nodes}\nfault = [{fault}]");
    Folder::new().simulate(&scenario, &format!("cluster --no-bundle --format json {flags}")).report()
}

fn subjects(report: &Report) -> String {
    report.0["findings"][0]["subjects"].to_string()
}

/// No trial before the soak makes so many calls.
#[test]
fn the_soak_names_the_rail_that_delivers_a_rare_wrong_result() {
    let fault = "{ kind = 'corrupt', path = 'net', node = 1, nics = ['mlx5_1'], every = 401 }";
    let report = cluster("hgx-a100-8", 3, fault, "--skip gpu,rdma --gpus 0,1,2 --soak 2s");
    report.assert("fail", &["data-corruption"], &["node:node1"]);
    assert!(report.message().contains("through mlx5_1, in the soak"), "{}", report.message());
}

#[test]
fn the_soak_names_the_rail_that_loses_packets() {
    let fault = "{ kind = 'packet-loss', node = 2, nics = ['mlx5_1'] }";
    let report = cluster("hgx-a100-8", 3, fault, "--skip gpu,rdma --gpus 0,1,2 --soak 1s");
    assert_eq!((report.rules(), subjects(&report)), (vec!["net-errors"], r#"["node:node2/nic:mlx5_1"]"#.into()));
}

#[test]
fn alltoall_and_latency_are_judged_against_twins() {
    for (only, rule, words) in
        [("alltoall", "low-bandwidth", "alltoall between node1"), ("latency", "high-latency", "us of like")]
    {
        let fault = format!("{{ kind = 'slow', path = 'net', node = 1, factor = 0.15, only = '{only}' }}");
        let report = cluster("hgx-a100-8", 4, &fault, "--skip gpu,p2p,rdma --gpus 0");
        assert_eq!((report.rules(), report.suspects()), (vec![rule], vec!["node:node1"]));
        assert!(report.message().contains(words), "{}", report.message());
    }
}

#[test]
fn a_rack_names_the_gpu_that_is_slow_to_other_trays_and_the_tray_in_another_clique() {
    let slow = "{ kind = 'slow', path = 'remote-nvlink', node = 2, gpus = [1], factor = 0.5 }";
    let report = cluster("gb200-4", 3, slow, "--skip gpu,p2p,rdma");
    report.assert("fail", &["low-bandwidth"], &["node:node2"]);
    assert_eq!(subjects(&report), r#"["node:node2/gpu:1"]"#);
    let report = cluster("gb200-4", 3, "{ kind = 'other-clique', node = 1 }", "--skip gpu,p2p,rdma");
    report.assert("warn", &["transport-fallback"], &["node:node1"]);
}

#[test]
fn all_paths_run_across_nodes_and_a_failure_is_traced_on_its_path() {
    let fault = "{ kind = 'corrupt', path = 'net', node = 2, algorithm = 'PAT' }";
    let report = cluster("hgx-a100-8", 3, fault, "--skip gpu,p2p,rdma --gpus 0 --all-paths");
    report.assert("fail", &["data-corruption"], &["node:node2"]);
    assert!(report.message().contains("with NCCL_ALGO=PAT"), "{}", report.message());
    assert_eq!(
        ["tree", "collnet-chain", "pat"].map(|it| report.check(&format!("path-{it}")).0),
        ["pass", "skipped", "fail"]
    );
}

/// NCCL 2.30 words its refusal differently.
#[test]
fn an_algorithm_that_a_newer_nccl_refuses_is_skipped() {
    let software = "{ kind = 'software', nccl = '2.30.7' }";
    let report = cluster("hgx-a100-8", 2, software, "--skip gpu,p2p,rdma --gpus 0 --all-paths");
    report.assert("pass", &[], &[]);
    assert_eq!(report.check("path-collnet-chain").0, "skipped");
}

#[test]
fn a_slow_rail_is_soaked_with_the_others() {
    let fault = "{ kind = 'slow', path = 'net', node = 1, nics = ['mlx5_1'], factor = 0.4 }";
    let report = cluster("hgx-a100-8", 3, fault, "--skip gpu,rdma --gpus 0,1,2 --soak 500ms");
    assert_eq!((report.rules(), subjects(&report)), (vec!["low-bandwidth"], r#"["node:node1/nic:mlx5_1"]"#.into()));
    let (status, reason) = report.check("network-soak");
    assert!(status == "fail" && reason.contains("on 3 nodes"), "{reason}");
}

//! `--hook` ends once the culprit is known, and its line names rule, part and figure.

use itertools::Itertools;

use crate::support::{Folder, Report};

const LINK_DOWN: &str = "{ kind = 'nvlink-down', gpus = [1] }";
const WRONG_COPIES: &str = "{ kind = 'corrupt', path = 'peer', gpus = [2] }";
const WAIVER: &str = "[[waivers]]\nrule = 'nvlink-down'\nreason = 'known'\nexpires = 2999-01-01\n";

/// Runs a hook that must drain the node, and leaves its bundle in `b.json`. Gives that and the line.
#[track_caller]
fn drained(folder: &Folder, faults: &str, args: &str) -> (Report, String) {
    let scenario = format!("machine = 'a100-sxm-4'\n{faults}");
    let ran = folder.simulate(&scenario, &format!("{args} --hook --format line --out b.json"));
    assert_eq!(ran.code, Some(1), "{}{}", ran.stdout, ran.stderr);
    (Report(serde_json::from_str(&folder.read("b.json")).unwrap()), ran.stdout.trim_end().replace(" (simulated)", ""))
}

fn purposes(report: &Report) -> Vec<&str> {
    let attempts = report.0["nodes"][0]["attempts"].as_array().unwrap();
    attempts.iter().map(|attempt| attempt["purpose"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_left_out(report: &Report, stages: &str) {
    let (status, reason) = report.check("complete");
    assert!(status == "skipped" && reason.ends_with(&format!("not run: {stages}")), "{status}: {reason}");
}

#[test]
fn a_fault_in_the_status_needs_no_traffic_and_no_waiver_makes_that_a_pass() {
    let folder = Folder::new();
    folder.write("required.toml", "checks.required = ['memory']").write("waiver.toml", WAIVER);
    folder.write("milder.toml", "severity.nvlink-down = 'warn'");
    let (report, line) = drained(&folder, &format!("fault = [{LINK_DOWN}]"), "run --policy required.toml");
    report.assert("fail", &["nvlink-down"], &["pair:0-1"]);
    assert_left_out(&report, "gpu, p2p, rdma, nccl");
    assert!(line.starts_with("FAIL nvlink-down pair:0-1") && line.contains("11 of 12 NVLinks"), "{line}");
    for policy in ["waiver.toml", "milder.toml"] {
        let again = folder.run(&format!("report b.json --format json --policy {policy}")).report();
        assert_eq!((again.status(), again.rules()[0]), ("inconclusive", "run-incomplete"));
    }
}

#[test]
fn a_waived_fault_or_a_warning_does_not_end_the_run() {
    let folder = Folder::new();
    folder.write("waiver.toml", WAIVER);
    let faults = format!("fault = [{LINK_DOWN}, {{ kind = 'xid', code = 74, when = 'before' }}, {WRONG_COPIES}]");
    let (report, _) = drained(&folder, &faults, "run --skip gpu --strict --policy waiver.toml");
    assert_eq!(report.rules()[0], "data-corruption");
    assert_left_out(&report, "rdma, nccl");
}

#[test]
fn a_slow_result_is_measured_again_and_the_counters_are_read_before_the_end() {
    let slow = "{ kind = 'slow', path = 'peer', factor = 0.4, gpus = [1] }";
    let (report, line) = drained(&Folder::new(), &format!("fault = [{slow}]"), "run --skip gpu");
    assert!(purposes(&report).contains(&"retest"));
    assert_eq!(line, "FAIL low-bandwidth gpu:1[0000:41:00.0]: peer 35.5 of 88.7 GB/s");
    let faults = format!("fault = [{slow}, {{ kind = 'nvlink-errors', when = 'during', gpus = [1] }}]");
    let (report, _) = drained(&Folder::new(), &faults, "run --skip gpu");
    report.assert("fail", &["nvlink-errors"], &["gpu:1"]);
    assert_left_out(&report, "rdma, nccl");
}

#[test]
fn isolation_ends_when_it_has_named_the_gpu() {
    let fault = "fault = [{ kind = 'corrupt', path = 'collective', gpus = [1] }]";
    let (report, _) = drained(&Folder::new(), fault, "run --skip gpu,p2p,rdma");
    report.assert("fail", &["data-corruption"], &["gpu:1"]);
    assert!(report.message().ends_with("every failing set holds GPU 1"), "{}", report.message());
    let counts = purposes(&report).into_iter().counts();
    assert_eq!((counts["isolate"], counts.get("setting")), (4, None));
}

#[test]
fn a_setting_is_tried_only_if_the_policy_may_excuse_what_it_shows() {
    let folder = Folder::new();
    folder.write("waiver.toml", WAIVER.replace("nvlink-down", "nvls-failure"));
    let fault = "fault = [{ kind = 'crash', in = 'collective', gpus = [1] }]";
    let (report, _) = drained(&folder, fault, "run --skip gpu,p2p,rdma --gpus 0,1 --policy waiver.toml");
    assert_eq!(purposes(&report).into_iter().counts()["setting"], 1);
}

#[test]
fn in_a_cluster_only_the_faulty_node_ends_early() {
    let folder = Folder::new();
    folder.write("waiver.toml", WAIVER);
    let faults = "nodes = 3\nfault = [{ kind = 'nvlink-down', gpus = [1], node = 1 }]";
    let (report, line) = drained(&folder, faults, "cluster --skip gpu,p2p,rdma");
    report.assert("fail", &["nvlink-down"], &["node:node1"]);
    assert!(line.starts_with("FAIL nvlink-down node:node1: pair:0-1 ") && line.contains("11 of 12"), "{line}");
    assert_eq!(report.0["cluster"]["trials"][0]["members"], serde_json::json!([0, 2]));
    let again = folder.run("report b.json --format json --policy waiver.toml").report();
    assert_eq!(again.status(), "inconclusive");
}

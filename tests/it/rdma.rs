//! Traffic through simulated adapters. `tests/guest` runs it on real verbs.

use serde_json::{Value, json};

use crate::support::{Folder, Report};

const H100: &str = "hgx-h100-8";
const ROCE: &str = "hgx-h100-roce-8";

fn run(machine: &str, lines: &str, command: &str) -> Report {
    Folder::new().simulate(&format!("machine = '{machine}'\n{lines}"), &format!("{command} --format json")).report()
}

fn with_fault(machine: &str, fault: &str, command: &str) -> Report {
    run(machine, &format!("fault = [{{ {fault} }}]"), command)
}

/// RDMA alone, on one rail or two of each node.
fn cluster(nodes: u32, fault: &str) -> Report {
    let lines = format!("nodes = {nodes}\ngranted = [2, 3]\nfault = [{fault}]");
    run(H100, &lines, "cluster --skip gpu,p2p,nccl --no-bundle")
}

#[test]
fn the_stage_is_quick_and_small_and_makes_no_context_of_its_own() {
    let stats = |flags: &str| -> Value {
        let folder = Folder::new();
        let mut command = folder.command(Some("machine = 'hgx-h100-8'"), &format!("run --no-bundle {flags}"));
        assert!(command.env("FABSIM_STATS", folder.path("stats")).output().unwrap().status.success());
        serde_json::from_str(&folder.read("stats")).unwrap()
    };
    let (with, without) = (stats(""), stats("--skip rdma"));
    let modelled = |stats: &Value| stats["modelled_seconds"].as_f64().unwrap();
    assert!((0.01..1.0).contains(&(modelled(&with) - modelled(&without))), "{with} {without}");
    assert!((1..=64 << 20).contains(&with["registered_bytes"].as_u64().unwrap()));
    assert_eq!(with["contexts"], without["contexts"]);
}

#[test]
fn gpu_memory_is_registered_as_nccl_would() {
    for (machine, setting, how) in [
        ("gb200-4", "", "dma-buf"),
        ("dgx1-v100-8", "", "peermem"),
        ("gb200-cx8-4", "", "data-direct"),
        ("gb200-cx8-4", "env.NCCL_IB_DATA_DIRECT = '0'", "dma-buf"),
    ] {
        let report = run(machine, setting, "rdma");
        report.assert("pass", &[], &[]);
        let mut on_gpus = report.facts("rdma").iter().filter(|result| !result["gpu"].is_null()).peekable();
        assert!(on_gpus.peek().is_some() && on_gpus.all(|result| result["registration"] == how), "{machine}");
    }
}

#[test]
fn only_the_adapters_of_this_jobs_gpus_and_settings_get_traffic() {
    for (lines, flags, expected) in [
        ("granted = [4, 5]", "", "mlx5_4 mlx5_5"),
        ("", "--gpus 1", "mlx5_1"),
        ("env.NCCL_IB_HCA = '=mlx5_6'", "", "mlx5_6"),
        ("fault = [{ kind = 'busy', gpus = [0, 1, 2, 3, 4, 5, 6] }]", "", "mlx5_7"),
    ] {
        let report = run(H100, lines, &format!("rdma {flags}"));
        let used: std::collections::BTreeSet<_> =
            report.facts("rdma").iter().map(|it| it["from"]["name"].as_str().unwrap()).collect();
        assert_eq!(Vec::from_iter(used).join(" "), expected);
    }
}

#[test]
fn a_stage_that_cannot_run_is_skipped_in_a_run_and_no_pass_by_name() {
    for (machine, lines, reason) in [
        ("rtx4090-4", "", "no RDMA adapter"),
        ("slingshot-a100-4", "", "Slingshot has no verbs"),
        ("a100-sxm-4", "fault = [{ kind = 'no-verbs' }]", "/dev/infiniband"),
        ("a100-sxm-4", "env.NCCL_IB_DISABLE = '1'", "NCCL_IB_DISABLE"),
    ] {
        let whole = run(machine, lines, "run --skip p2p,nccl --no-bundle");
        let (status, why) = whole.check("rdma");
        assert!(
            status == "skipped" && why.contains(reason) && ["pass", "warn"].contains(&whole.status()),
            "{machine}: {why}"
        );
        assert_eq!(run(machine, lines, "rdma").status(), "inconclusive", "{machine}");
    }
    with_fault(H100, "kind = 'nic-unopenable', nics = ['mlx5_2']", "rdma").assert(
        "inconclusive",
        &["run-incomplete"],
        &[],
    );
}

#[test]
fn each_fault_of_an_adapter_or_its_path_is_named_once() {
    for (fault, status, rule, suspect) in [
        ("kind = 'slow', path = 'nic', nics = ['mlx5_3'], factor = 0.5", "fail", "low-bandwidth", "nic:mlx5_3"),
        ("kind = 'slow', path = 'nic', nics = ['mlx5_3'], factor = 0.86", "warn", "low-bandwidth", "nic:mlx5_3"),
        ("kind = 'corrupt', path = 'nic', nics = ['mlx5_5']", "fail", "data-corruption", "nic:mlx5_5"),
        ("kind = 'hang', in = 'rdma', nics = ['mlx5_1']", "fail", "driver-hang", "nic:mlx5_1"),
        ("kind = 'crash', in = 'rdma', nics = ['mlx5_1']", "fail", "worker-crash", "nic:mlx5_1"),
        ("kind = 'pcie-link', nics = ['mlx5_2'], width = 8", "fail", "pcie-degraded", "nic:mlx5_2"),
        ("kind = 'pcie-link', gpus = [6], width = 8", "fail", "pcie-degraded", "gpu:6"),
        ("kind = 'no-gdr'", "warn", "gdr-unavailable", "config"),
        ("kind = 'gdr-blocked', gpus = [3]", "fail", "acs-redirect", "config"),
        ("kind = 'acs'", "warn", "acs-redirect", "config"),
    ] {
        let report = with_fault(H100, fault, "rdma --wire --startup 3s");
        assert_eq!(
            (report.status(), report.rules(), report.suspects()),
            (status, vec![rule], vec![suspect]),
            "{fault}"
        );
    }
}

#[test]
fn adapters_that_are_all_slow_fail_with_none_named() {
    with_fault(H100, "kind = 'slow', path = 'nic', factor = 0.1", "rdma").assert(
        "fail",
        &["low-bandwidth"],
        &["fabric"],
    );
}

#[test]
fn acs_that_cannot_be_read_still_shows_in_gpu_memory() {
    run(H100, "unprivileged = true\nfault = [{ kind = 'acs' }]", "rdma").assert(
        "warn",
        &["low-bandwidth"],
        &["config"],
    );
}

#[test]
fn one_slow_moment_is_cleared_by_its_retest() {
    let report = with_fault(H100, "kind = 'slow', path = 'nic', nics = ['mlx5_3'], factor = 0.3, times = 10", "rdma");
    report.assert("pass", &[], &[]);
    assert!(report.facts("rdma").iter().any(|result| result["concurrency"] == "retest"));
}

#[test]
fn a_wrong_setting_blames_no_adapter() {
    let memlock = "unprivileged = true\nlimits.memlock_bytes = 65536";
    run("a100-sxm-4", memlock, "rdma").assert("inconclusive", &["memlock-limit"], &[]);
    run("a100-sxm-4", memlock, "run --no-bundle").assert("warn", &["memlock-limit"], &["config"]);
    run(ROCE, "env.NCCL_IB_GID_INDEX = '9'", "rdma").assert("fail", &["roce-gid"], &["config"]);
}

#[test]
fn the_wire_names_a_bad_cable_and_clears_its_partners() {
    for (fault, status, rule) in [
        ("kind = 'black-hole'", "fail", "ib-retry-exceeded"),
        ("kind = 'small-switch-mtu'", "fail", "rdma-error"),
        ("kind = 'packet-loss'", "warn", "net-errors"),
        ("kind = 'slow', path = 'net', factor = 0.5", "fail", "low-bandwidth"),
        ("kind = 'corrupt', path = 'net'", "fail", "data-corruption"),
    ] {
        let scenario = format!("granted = [0, 1, 2, 3]\nfault = [{{ {fault}, nics = ['mlx5_2'] }}]");
        run(H100, &scenario, "rdma --wire").assert(status, &[rule], &["nic:mlx5_2"]);
        cluster(3, &format!("{{ {fault}, node = 1, nics = ['mlx5_2'] }}")).assert(status, &[rule], &["node:node1"]);
    }
}

#[test]
fn loopback_says_that_it_proves_no_cable() {
    let report = with_fault("a100-sxm-4", "kind = 'black-hole'", "rdma");
    assert!(report.status() == "pass" && report.0["verdict"]["summary"].as_str().unwrap().contains("no network cable"));
}

#[test]
fn isolated_rails_are_untested_on_a_node_and_tested_across_nodes() {
    for machine in [H100, ROCE] {
        with_fault(machine, "kind = 'isolated-rails'", "rdma --wire").assert("inconclusive", &["run-incomplete"], &[]);
    }
    let report = cluster(2, "{ kind = 'isolated-rails' }");
    report.assert("pass", &[], &[]);
    assert!(report.check("rdma-rails").1.starts_with("4 ports"));
}

#[test]
fn two_nodes_share_the_blame_for_a_dead_cable_and_nccl_never_meets_it() {
    let lines = "nodes = 2\ngranted = [2, 3]\nfault = [{ kind = 'black-hole', node = 1, nics = ['mlx5_3'] }]";
    let report = run(H100, lines, "cluster --no-bundle");
    report.assert("fail", &["ib-retry-exceeded"], &["node:node0", "node:node1"]);
    assert_eq!(report.0["cluster"]["trials"], Value::Array(Vec::new()));
}

#[test]
fn a_counter_at_its_ceiling_is_unknown() {
    let report = with_fault("a100-sxm-4", "kind = 'saturated-counters'", "rdma");
    assert_eq!((report.status(), report.check("port-counters").0), ("pass", "skipped"));
}

#[test]
fn nccl_forced_through_the_adapters_is_judged_against_them() {
    let forced = "env = { NCCL_P2P_DISABLE = '1', NCCL_SHM_DISABLE = '1' }";
    let sweep = "nccl all_reduce -b 1G -e 1G";
    run(H100, forced, sweep).assert("warn", &["transport-fallback"], &["config"]);
    let slow = run(H100, &format!("{forced}\nfault = [{{ kind = 'slow', path = 'nic', factor = 0.1 }}]"), sweep);
    assert!(
        slow.status() == "fail" && slow.0["findings"].to_string().contains("of adapters"),
        "{}",
        slow.0["findings"]
    );
}

#[test]
fn the_figures_reach_every_report_and_the_identifiers_are_redacted() {
    let folder = Folder::new();
    let scenario = |host: u32, factor: f64| {
        format!(
            "machine = '{ROCE}'\nhost = {host}\ngranted = [0, 1]\nfault = [{{ kind = 'slow', path = 'nic', nics = ['mlx5_1'], factor = {factor} }}]"
        )
    };
    for (name, host, factor) in [("a", 0, 1.0), ("b", 1, 1.0), ("c", 2, 1.0), ("slow", 3, 0.92)] {
        assert_eq!(folder.simulate(&scenario(host, factor), &format!("rdma --out {name}.json")).code, Some(0));
    }
    folder.run("diff a.json slow.json --format json").report().assert("fail", &["regression"], &["nic:mlx5_1"]);
    let fleet = folder.run("fleet a.json b.json c.json slow.json --format json").report();
    assert_eq!((fleet.rules(), fleet.suspects()), (vec!["fleet-outlier"], vec!["node:node3"]));
    let metrics = folder.run("report a.json --format prometheus").stdout;
    assert_eq!(metrics.lines().filter(|line| line.starts_with("fabcheck_rdma_bytes_per_second{")).count(), 8);
    assert_eq!(metrics.lines().filter(|line| line.starts_with("fabcheck_rdma_latency_seconds{")).count(), 2);

    let bundle: Value = serde_json::from_str(&folder.read("a.json")).unwrap();
    let nic = &bundle["nodes"][0]["facts"]["nics"][0];
    let [guid, serial, gid] = [&nic["guid"], &nic["serial"], &nic["gids"][3]["address"]].map(|it| it.as_str().unwrap());
    let html = folder.run("report a.json --format html").stdout;
    assert!([guid, serial, "RDMA in loopback", "GPU 1 by dma-buf"].iter().all(|text| html.contains(text)));
    let redacted = folder.run("report a.json --format json --redact=all").stdout;
    assert!(redacted.contains("mlx5_1") && ![guid, serial, gid].iter().any(|text| redacted.contains(text)));
}

#[test]
fn a_baseline_from_before_the_stage_is_no_gap_but_one_that_skipped_it_is() {
    let folder = Folder::new();
    folder.simulate("machine = 'a100-sxm-4'", "run --out now.json");
    folder.simulate("machine = 'a100-sxm-4'", "run --skip rdma --out skipped.json");
    let mut earlier: Value = serde_json::from_str(&folder.read("skipped.json")).unwrap();
    earlier["request"]["skipped"] = Value::Array(Vec::new());
    folder.write("earlier.json", earlier.to_string());
    for (files, status) in [
        ("earlier.json now.json", "pass"),
        ("now.json earlier.json", "pass"),
        ("skipped.json now.json", "inconclusive"),
    ] {
        assert_eq!(folder.run(&format!("diff {files} --format json")).report().status(), status, "{files}");
    }
}

#[test]
fn a_job_that_tests_only_rdma_does_not_pass_on_cables_that_carried_nothing() {
    let fewer_ports = "{ kind = 'software', node = 1, env = { NCCL_IB_HCA = '^mlx5_2' } }";
    for (nodes, fault) in [(2, "{ kind = 'no-verbs' }"), (2, fewer_ports), (3, fewer_ports)] {
        assert_eq!(cluster(nodes, fault).status(), "inconclusive", "{nodes}: {fault}");
    }
}

#[test]
fn a_slow_adapter_is_one_finding_and_hides_no_dead_cable() {
    let slow = "{ kind = 'slow', path = 'nic', node = 1, nics = ['mlx5_2'], factor = 0.85 }";
    let whole = run(H100, &format!("nodes = 2\ngranted = [2, 3]\nfault = [{slow}]"), "cluster --no-bundle");
    whole.assert("warn", &["low-bandwidth"], &["node:node1"]);
    let dead = cluster(3, &format!("{slow}, {{ kind = 'black-hole', node = 1, nics = ['mlx5_2'] }}"));
    dead.assert("fail", &["ib-retry-exceeded", "low-bandwidth"], &["node:node1"]);
}

#[test]
fn faults_are_placed_on_bonds_cards_and_distant_gpus() {
    for (machine, fault, status, rule, suspects) in [
        ("hgx-h100-bond-8", "kind = 'slow', path = 'nic', factor = 0.3", "warn", "low-bandwidth", "fabric"),
        ("hgx-h100-bond-8", "kind = 'acs'", "warn", "low-bandwidth", "config"),
        ("gb200-4", "kind = 'slow', path = 'nic', gpus = [3], factor = 0.4", "warn", "low-bandwidth", "gpu:3"),
        ("a100-sxm-4", "kind = 'pcie-link', nics = ['mlx5_0'], width = 4", "warn", "pcie-degraded", "nic:mlx5_0"),
        ("a100-sxm-4", "kind = 'gdr-blocked'", "warn", "acs-redirect", "config"),
        (H100, "kind = 'hang', in = 'rdma'", "fail", "driver-hang", "driver"),
        (
            H100,
            "kind = 'corrupt', path = 'net', nics = ['mlx5_2', 'mlx5_3']",
            "fail",
            "data-corruption",
            "nic:mlx5_2 nic:mlx5_3",
        ),
    ] {
        let wire = if fault.contains("'net'") { "--wire" } else { "" };
        let report = run(
            machine,
            &format!("unprivileged = true\nfault = [{{ {fault} }}]"),
            &format!("rdma --startup 2s {wire}"),
        );
        assert_eq!(
            (report.status(), report.rules(), report.suspects().join(" ")),
            (status, vec![rule], suspects.into()),
            "{fault}"
        );
    }
}

#[test]
fn an_address_that_was_resolved_on_the_retest_is_no_fault() {
    let mut bundle = cluster(2, "").0;
    let wires = bundle["cluster"]["wires"].as_array_mut().unwrap();
    let mut first = wires[0].clone();
    let error = json!({"api": "verbs", "call": "ibv_modify_qp", "code": 110, "message": "Connection timed out"});
    let Value::Object(ends) = first["results"][0].take() else { unreachable!() };
    first["results"] = json!([{"from": ends["from"], "to": ends["to"], "node": ends["node"], "failure": {"step": "connect", "error": error}}]);
    wires.insert(0, first);
    let folder = Folder::new();
    folder.write("b.json", bundle.to_string()).run("report b.json --rejudge --format json").report().assert(
        "pass",
        &[],
        &[],
    );
}

#[test]
fn large_writes_that_gave_up_amid_sequence_errors_are_loss_and_not_the_mtu() {
    let mut bundle =
        run(H100, "granted = [0, 1, 2]\nfault = [{ kind = 'small-switch-mtu', nics = ['mlx5_2'] }]", "rdma --wire").0;
    let results = bundle["nodes"][0]["facts"]["rdma"].as_array_mut().unwrap();
    results
        .iter_mut()
        .filter(|it| !it["failure"].is_null())
        .for_each(|it| it["counter_rises"] = json!({"packet_seq_err": 30}));
    let report =
        Folder::new().write("b.json", bundle.to_string()).run("report b.json --rejudge --format json").report();
    report.assert("fail", &["net-errors"], &["nic:mlx5_2"]);
}

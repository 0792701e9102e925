//! What happened between two runs.

use serde_json::{Value, json};

use super::{HEALTHY, facts, record, records, with};
use crate::support::{Folder, Report};

const RECOVERIES: &str = "kind = 'nvlink-errors', when = 'before', gpus = [2]";

#[test]
fn a_rise_is_reported_once_and_not_across_a_reboot() {
    let folder = Folder::new();
    assert_eq!(record(&folder, HEALTHY, "").check("previous-record").0, "skipped");
    let risen = record(&folder, &with(RECOVERIES), "");
    risen.assert("fail", &["nvlink-errors"], &["gpu:2"]);
    assert!(risen.message().contains("since the previous record: "), "{}", risen.message());
    let stored = records(&folder, "node0").pop().unwrap();
    let judged_again = folder.run(&format!("report {} --rejudge --format json", stored.display())).report();
    assert_eq!(judged_again.0["findings"], risen.0["findings"]);

    let flat = record(&folder, &with(RECOVERIES), "");
    assert_eq!((flat.status(), flat.check("previous-record").0), ("pass", "pass"));
    let other_boot = format!("boot = 1\n{}", with("kind = 'nvlink-errors', when = 'before', gpus = [1]"));
    assert_eq!(record(&folder, &other_boot, "").status(), "pass");
    assert_eq!(records(&folder, "node0").len(), 4);
}

#[test]
fn a_run_on_other_gpus_leaves_a_rise_to_the_next() {
    let folder = Folder::new();
    record(&folder, HEALTHY, "");
    assert_eq!(record(&folder, &with(RECOVERIES), "--gpus 0,1").status(), "pass");
    let newest = records(&folder, "node0").pop().unwrap();
    let (first_half, second_half) = newest.to_str().unwrap().split_once("Z-").unwrap();
    for microsecond in 0..80 {
        let name = format!("{}9999{microsecond:02}Z-{second_half}", &first_half[..first_half.len() - 6]);
        std::fs::copy(&newest, name).unwrap();
    }
    record(&folder, &with(RECOVERIES), "--gpus 2,3").assert("fail", &["nvlink-errors"], &["gpu:2"]);
}

#[test]
fn a_new_xid_fails_however_old_and_is_then_known() {
    let (folder, xid) = (Folder::new(), with("kind = 'xid', code = 48, when = 'before', gpus = [3]"));
    record(&folder, HEALTHY, "");
    record(&folder, &xid, "--since 1s").assert("fail", &["gpu-memory-error"], &["gpu:3"]);
    assert_eq!(record(&folder, &xid, "").status(), "pass");
    // A baseline is no report that anyone has acted on.
    folder.simulate(&xid, "probe --out old.json");
    assert_eq!(folder.simulate(&xid, "probe --baseline old.json --format json").report().status(), "warn");
}

#[test]
fn a_port_that_went_down_warns_until_it_is_up() {
    let (folder, down) = (Folder::new(), with("kind = 'nic-down', nics = ['mlx5_1']"));
    let statuses = [HEALTHY, &down, &down, &down, HEALTHY].map(|it| record(&folder, it, "").status().to_owned());
    assert_eq!(statuses, ["pass", "warn", "warn", "warn", "pass"]);
}

#[test]
fn redacted_records_compare_and_name_nobody() {
    let (folder, named) = (Folder::new(), |scenario: &str| format!("{scenario}\nhost = 4711"));
    let uuid = folder.simulate(&named(HEALTHY), "probe --format json").report().facts("gpus")[2]["uuid"].clone();
    record(&folder, &named(HEALTHY), "--redact");
    let risen = record(&folder, &named(&with(RECOVERIES)), "--redact");
    risen.assert("fail", &["nvlink-errors"], &["gpu:2"]);
    let stored = records(&folder, risen.0["host"].as_str().unwrap()).pop().unwrap();
    let text = format!("{} {}", stored.display(), std::fs::read_to_string(&stored).unwrap());
    assert!(!text.contains("node4711") && !text.contains(uuid.as_str().unwrap()));
}

#[test]
fn a_nodes_own_records_do_not_clear_a_fault_across_nodes() {
    let (folder, slow) = (Folder::new(), with("kind = 'slow', path = 'net', factor = 0.3, node = 1"));
    folder.simulate(&format!("nodes = 3\n{slow}"), "cluster --skip gpu,p2p,rdma --record log --out all.json");
    folder.simulate(&format!("host = 1\n{HEALTHY}"), "run --record log");
    let report = folder.run("history log all.json --format json").report();
    assert_eq!((report.status(), report.suspects()), ("fail", vec!["node:node1"]));
}

#[test]
fn each_task_of_a_cluster_records_and_judges_its_own_node() {
    let (folder, args) = (Folder::new(), "cluster --skip gpu,p2p,rdma --record log --no-bundle --format json");
    assert_eq!(folder.simulate(&format!("{HEALTHY}\nnodes = 2"), args).report().status(), "pass");
    let risen = folder.simulate(&format!("nodes = 2\n{}", with(&format!("{RECOVERIES}, node = 1"))), args).report();
    assert_eq!((risen.rules()[0], risen.suspects()), ("nvlink-errors", vec!["node:node1"]));
    assert_eq!(["node0", "node1"].map(|host| records(&folder, host).len()), [2, 2]);
    assert_eq!(folder.run("history log --format json").report().suspects(), ["node:node1"]);
}

/// `diff` of a probe and the same probe ten minutes later, with one number set in each.
fn diff_with(folder: &Folder, probe: &Value, (kind, index, pointer): (&str, usize, &str), values: [u64; 2]) -> Report {
    for (name, time, value) in
        [("old.json", "2027-01-01T00:00:00Z", values[0]), ("new.json", "2027-01-01T00:10:00Z", values[1])]
    {
        let mut bundle = probe.clone();
        bundle["time"] = json!(time);
        *facts(&mut bundle, kind)[index].pointer_mut(pointer).unwrap() = json!(value);
        folder.write(name, bundle.to_string());
    }
    folder.run("diff old.json new.json --format json").report()
}

#[test]
fn every_kind_of_counter_is_judged_against_a_baseline() {
    let folder = Folder::new();
    let mut probe = folder.simulate(HEALTHY, "probe --format json").report().0;
    let adapter = facts(&mut probe, "nics")[1]["bus_id"].clone();
    let its_link = facts(&mut probe, "pci_states").iter().position(|it| it["bus_id"] == adapter).unwrap();
    let (gpu, port) = (|pointer| ("gpu_states", 1, pointer), |pointer| ("nics", 1, pointer));
    for (place, values, expected) in [
        (gpu("/counters/nvlink-recovery"), [900, 900], "pass"),
        (gpu("/counters/nvlink-recovery"), [900, 0], "pass"),
        (gpu("/counters/nvlink-recovery"), [900, 2], "fail nvlink-errors gpu:1"),
        (gpu("/counters/pcie-replay"), [0, 70], "pass"),
        (gpu("/counters/pcie-replay"), [0, 90], "warn pcie-errors gpu:1"),
        (gpu("/memory_health/volatile_uncorrected"), [1, 2], "fail gpu-memory-error gpu:1"),
        (gpu("/memory_health/volatile_corrected"), [1, 50], "warn gpu-memory-error gpu:1"),
        (("pci_states", its_link, "/counters/aer-fatal"), [0, 1], "fail pcie-errors nic:mlx5_1"),
        (port("/counters/link_downed"), [4, 5], "warn ib-port-down nic:mlx5_1"),
        (port("/counters/link_downed"), [4, 7], "fail ib-port-down nic:mlx5_1"),
        (port("/counters/symbol_error"), [0, 15], "pass"),
        (port("/counters/symbol_error"), [0, 25], "warn ib-port-down nic:mlx5_1"),
        (port("/counters/packet_seq_err"), [0, 500], "pass"),
        (port("/counters/packet_seq_err"), [0, 5000], "warn net-errors nic:mlx5_1"),
        (port("/counters/rx_icrc_encapsulated"), [0, 1], "warn net-errors nic:mlx5_1"),
    ] {
        let report = diff_with(&folder, &probe, place, values);
        let found = [&[report.status()], &report.rules()[..report.rules().len().min(1)], &report.suspects()].concat();
        assert_eq!(found.join(" "), expected, "{place:?} {values:?}");
    }
    // Neither a later bundle nor the same one shows what happened since.
    diff_with(&folder, &probe, gpu("/counters/nvlink-recovery"), [5, 9]);
    assert_eq!(["diff new.json old.json", "diff new.json new.json"].map(|args| folder.run(args).code), [Some(0); 2]);
    folder.run("history new.json old.json --format json").report().assert("fail", &["nvlink-errors"], &["gpu:1"]);
}

#[test]
fn a_probe_judges_its_baseline_and_exports_counters_links_and_sensors() {
    let folder = Folder::new();
    folder.simulate(HEALTHY, "probe --out old.json --redact");
    let report = folder.simulate(&with(RECOVERIES), "probe --baseline old.json --out now.prom --format json").report();
    report.assert("fail", &["nvlink-errors", "regression"], &["gpu:2"]);
    let metrics = folder.read("now.prom");
    let value = |name: &str, labels: [&str; 2]| {
        let mut lines = metrics.lines().filter(|line| line.starts_with(&format!("fabcheck_{name}{{")));
        let line = lines.find(|line| labels.iter().all(|label| line.contains(label))).unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let state = &report.facts("gpu_states")[2];
    let gpu = "gpu=\"2\"";
    assert_eq!(
        value("gpu_errors_total", [gpu, "nvlink-recovery"]),
        state["counters"]["nvlink-recovery"].as_f64().unwrap()
    );
    assert_eq!(value("gpu_temperature_celsius", [gpu, ""]), state["temperature_c"].as_f64().unwrap());
    assert_eq!(value("gpu_power_watts", [gpu, ""]), state["power_w"].as_f64().unwrap());
    assert_eq!([value("gpu_nvlinks", [gpu, "\"up\""]), value("port_up", ["mlx5_1", ""])], [12.0, 1.0]);
}

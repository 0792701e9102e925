use serde_json::{Value, json};

use super::{MACHINE, corrupt, facts, folder_with, healthy, on_host, simulated, slowed};
use crate::support::{Folder, Report};

fn diff(old: &Value, new: &Value, flags: &str) -> Report {
    folder_with(&[("old.json", old), ("new.json", new)])
        .run(&format!("diff old.json new.json --format json {flags}"))
        .report()
}

fn said(report: &Report) -> String {
    report.0["findings"].to_string()
}

fn one_slower_gpu() -> Value {
    slowed(healthy(), 0.9, |gpu, peer| peer.is_some_and(|peer| peer != gpu && [gpu, peer].contains(&2)))
}

#[test]
fn a_noisy_twin_on_another_driver_passes_and_the_changes_are_shown() {
    let new = simulated("host = 1\nseed = 9\nnoise = 0.03\ndriver = '575.57.08'\nenv = { NCCL_DEBUG = 'WARN' }", "");
    let report = diff(&healthy(), &new, "");
    report.assert("pass", &[], &[]);
    assert!(said(&report).contains("is 575.57.08") && said(&report).contains("NCCL_DEBUG was (unset), is WARN"));
}

#[test]
fn a_drop_past_the_tolerance_names_the_gpu_and_carries_its_figure() {
    let report = diff(&healthy(), &one_slower_gpu(), "");
    report.assert("fail", &["regression"], &["gpu:2"]);
    let finding = &report.0["findings"][0];
    let share = finding["measured"].as_f64().unwrap() / finding["expected"].as_f64().unwrap();
    assert!(finding["path"] == "peer" && (share - 0.9).abs() < 0.001, "{finding}");
    diff(&healthy(), &one_slower_gpu(), "--tolerance 12%").assert("pass", &[], &[]);
    diff(&one_slower_gpu(), &healthy(), "").assert("pass", &[], &[]);
}

#[test]
fn gpus_are_matched_by_uuid_whatever_their_index() {
    let mut old = slowed(healthy(), 0.8, |gpu, peer| gpu == 0 && peer.is_none());
    let new = slowed(healthy(), 0.8, |gpu, peer| gpu == 1 && peer.is_none());
    diff(&on_host(old.clone(), "twin"), &new, "").assert("fail", &["regression"], &["gpu:1"]);
    let [first, second, ..] = &mut facts(&mut old, "gpus")[..] else { unreachable!() };
    std::mem::swap(&mut first["uuid"], &mut second["uuid"]);
    diff(&old, &new, "").assert("pass", &[], &[]);
}

#[test]
fn a_new_failure_is_a_regression_and_an_old_one_still_fails() {
    diff(&healthy(), &corrupt(), "").assert("fail", &["data-corruption", "regression"], &["gpu:1"]);
    diff(&corrupt(), &corrupt(), "").assert("fail", &["data-corruption"], &["gpu:1"]);
}

#[test]
fn a_lost_link_port_or_gpu_is_a_regression() {
    let mut new = healthy();
    for state in facts(&mut new, "gpu_states").iter_mut().filter(|state| state["gpu"] == 3) {
        state["links"].as_array_mut().unwrap().pop();
    }
    diff(&healthy(), &new, "").assert("fail", &["regression"], &["gpu:3"]);

    let mut new = healthy();
    facts(&mut new, "nics").retain(|nic| nic["name"] != "mlx5_1");
    diff(&healthy(), &new, "").assert("fail", &["regression"], &["nic:mlx5_1"]);

    let mut new = healthy();
    let bus_id = facts(&mut new, "gpus").pop().unwrap()["bus_id"].clone();
    assert_eq!(diff(&healthy(), &new, "").status(), "inconclusive", "a GPU that is on the bus is only not ours");
    facts(&mut new, "pci").retain(|device| device["bus_id"] != bus_id);
    diff(&healthy(), &new, "").assert("fail", &["regression"], &[&format!("gpu:{}", bus_id.as_str().unwrap())]);
}

#[test]
fn traffic_that_only_one_run_measured_is_inconclusive() {
    let partial = simulated("", "--skip nccl");
    for (old, new, side) in [(&healthy(), &partial, "the baseline"), (&partial, &healthy(), "this run")] {
        let report = diff(old, new, "");
        report.assert("inconclusive", &["run-incomplete"], &[]);
        assert!(said(&report).contains(&format!("only {side} measured collectives")), "{}", said(&report));
    }
}

#[test]
fn other_hardware_is_no_twin() {
    let mut old = on_host(healthy(), "other");
    facts(&mut old, "gpus").iter_mut().for_each(|gpu| gpu["name"] = json!("NVIDIA H200"));
    diff(&old, &one_slower_gpu(), "").assert("inconclusive", &["run-incomplete"], &[]);
}

#[test]
fn a_stored_regression_outlives_its_baseline_file() {
    let stored = diff(&healthy(), &one_slower_gpu(), "").0;
    let folder = folder_with(&[("diff.json", &stored), ("slow.json", &one_slower_gpu())]);
    let report = |flags: &str| folder.run(&format!("report diff.json --format json {flags}")).report();
    assert_eq!(report("--rejudge").0["findings"][0], stored["findings"][0]);
    report("--tolerance 15").assert("pass", &[], &[]);
    report("--baseline slow.json").assert("pass", &[], &[]);
}

#[test]
fn a_live_run_is_held_to_its_baseline() {
    let slow = format!("{MACHINE}fault = [{{ kind = 'slow', path = 'peer', factor = 0.92 }}]");
    let ran = folder_with(&[("old.json", &healthy())]).simulate(&slow, "run --baseline old.json --format json");
    ran.report().assert("fail", &["regression"], &["fabric"]);
    assert_eq!(ran.code, Some(1));
}

#[test]
fn a_bad_baseline_is_refused_before_any_work() {
    let folder = folder_with(&[("simulated.json", &healthy())]);
    folder.write("cut.json", &healthy().to_string()[..500]);
    for (flags, message) in [
        ("--baseline simulated.json", "is simulated"),
        ("--baseline cut.json", "truncated"),
        ("--baseline none.json", "none.json"),
        ("--tolerance 5", "give --baseline"),
        ("--baseline cut.json --tolerance 0.05", "write 5% or 0.05%"),
        ("--baseline cut.json --tolerance nan", "expected a percentage"),
    ] {
        folder.run(&format!("run --out new.json {flags}")).assert_refused(message);
        assert!(!folder.path("new.json").exists());
    }
}

#[test]
fn clusters_are_compared_node_by_node_and_across() {
    let cluster = |fault: &str| {
        let scenario = format!("{MACHINE}nodes = 2\nfault = [{fault}]");
        Folder::new().simulate(&scenario, "cluster --format json --no-bundle").report().0
    };
    let old = cluster("");
    diff(&old, &old, "").assert("pass", &[], &[]);
    let host = cluster("{ kind = 'slow', path = 'host', factor = 0.9, gpus = [2], node = 1 }");
    let report = diff(&old, &host, "");
    report.assert("fail", &["regression"], &["node:node1"]);
    assert_eq!(report.0["findings"][0]["subjects"], json!(["node:node1/gpu:2"]));
    let report = diff(&old, &cluster("{ kind = 'slow', path = 'net', factor = 0.9 }"), "");
    report.assert("fail", &["regression"], &["fabric"]);
    assert_eq!(report.0["findings"][0]["path"], "net");
}

#[test]
fn losing_gpudirect_rdma_fails_and_gaining_it_passes() {
    let without = simulated("fault = [{ kind = 'no-gdr' }]", "");
    let report = diff(&healthy(), &without, "");
    report.assert("fail", &["regression", "gdr-unavailable"], &["config"]);
    assert!(said(&report).contains("was IB, is IB without GPUDirect RDMA"));
    diff(&without, &healthy(), "").assert("pass", &[], &[]);
}

#[test]
fn a_waiver_for_one_regression_does_not_hide_another() {
    let slow_host = slowed(healthy(), 0.9, |gpu, peer| gpu == 0 && peer.is_none());
    let both = slowed(slow_host.clone(), 0.9, |gpu, peer| peer.is_some_and(|peer| peer != gpu));
    for (new, status) in [(slow_host, "pass"), (both, "fail")] {
        for scope in ["path = 'host'", "subject = 'gpu:0'"] {
            let folder = folder_with(&[("old.json", &healthy()), ("new.json", &new)]);
            folder.write(
                "p.toml",
                format!("[[waivers]]\nrule = 'regression'\nreason = 'riser'\nexpires = 2999-01-01\n{scope}"),
            );
            let report = folder.run("diff old.json new.json --policy p.toml --format json").report();
            assert_eq!(report.status(), status, "{scope}: {}", said(&report));
        }
    }
}

#[test]
fn a_port_at_a_lower_rate_is_a_regression() {
    let mut new = healthy();
    facts(&mut new, "nics").iter_mut().for_each(|nic| nic["rate_gbit_s"] = json!(25));
    let report = diff(&healthy(), &new, "");
    assert!(report.status() == "fail" && said(&report).contains("runs at 25 Gb/s"), "{}", said(&report));
    diff(&new, &healthy(), "").assert("pass", &[], &[]);
}

#[test]
fn the_default_policy_applies_to_a_diff_and_a_fleet() {
    let folder = folder_with(&[("old.json", &healthy()), ("new.json", &healthy())]);
    let scenario = format!("{MACHINE}files.'/etc/fabcheck/policy.toml' = 'gpus.count = 16'");
    for command in ["diff old.json new.json", "fleet new.json"] {
        let report = folder.simulate(&scenario, &format!("{command} --format json")).report();
        assert!(report.rules().contains(&"gpu-count"), "{command}");
    }
}

#[test]
fn the_text_shows_each_test_before_and_after() {
    let mut new = one_slower_gpu();
    facts(&mut new, "driver")[0]["version"] = json!("575.57.08");
    let text = folder_with(&[("old.json", &healthy()), ("new.json", &new)]).run("diff old.json new.json").stdout;
    let row = |start: &str| {
        let mut rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        rows.find(|row| row.starts_with(start)).unwrap_or_else(|| panic!("no {start} in {text}"))
    };
    assert!(row("driver ").ends_with(" 575.57.08"));
    assert!(row("6 of 12 worse peer write (SM)").ends_with("-10.0%"));
    assert!(row("no worse host read (SM)").ends_with("+0.0% +0.0%"));
}

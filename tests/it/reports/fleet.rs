use serde_json::{Value, json};

use super::{corrupt, facts, healthy, on_host, slowed};
use crate::support::{Folder, Report};

/// Six healthy nodes, up to 2% apart, and the odd ones.
fn fleet_with(odd: &[(&str, Value)]) -> Folder {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("all/rack")).unwrap();
    for number in 0..6 {
        let bundle = slowed(healthy(), 1.0 - 0.004 * f64::from(number), |_, _| true);
        folder.write(&format!("all/rack/{number}.json"), on_host(bundle, &format!("good{number}")).to_string());
    }
    for (number, (name, bundle)) in odd.iter().enumerate() {
        folder.write(&format!("all/odd{number}.json"), on_host(bundle.clone(), name).to_string());
    }
    folder
}

fn survey(folder: &Folder) -> Report {
    folder.run("fleet all --format json").report()
}

fn slow_host_link() -> Value {
    slowed(healthy(), 0.85, |gpu, peer| gpu == 2 && peer.is_none())
}

fn old_driver() -> Value {
    let mut bundle = healthy();
    facts(&mut bundle, "driver")[0]["version"] = json!("535.161.07");
    bundle
}

#[test]
fn a_clusters_drift_is_reported_once() {
    let fault = "{ kind = 'firmware', node = 2, version = '92.00.00.00.01', gpus = [1] }";
    let folder = Folder::new();
    let scenario = format!("machine = 'a100-sxm-4'\nnodes = 3\nfault = [{fault}]");
    folder.simulate(&scenario, "cluster --skip gpu,p2p,rdma --out all.json");
    folder.run("fleet all.json --format json").report().assert("warn", &["config-drift"], &["node:node2"]);
}

#[test]
fn an_even_fleet_passes_and_its_own_report_is_no_node() {
    let folder = fleet_with(&[]);
    assert_eq!(folder.run("fleet all --out all/fleet.json").code, Some(0));
    let report = folder.run("fleet all all/rack/0.json --format json").report();
    report.assert("pass", &[], &[]);
    assert_eq!(report.0["fleet"]["nodes"].as_array().unwrap().len(), 6);
    assert_eq!((&report.0["verdict"]["traffic"], &report.0["simulated"]), (&json!(true), &json!(true)));
}

#[test]
fn the_worst_nodes_come_first_and_a_stored_report_judges_the_same() {
    let folder = fleet_with(&[("drifted", old_driver()), ("slow", slow_host_link()), ("broken", corrupt())]);
    let report = folder.run("fleet all --format json --out fleet.json").report();
    report.assert("fail", &["data-corruption", "fleet-outlier", "config-drift"], &["node:broken"]);
    let names: Vec<_> = (0..4).map(|place| &report.0["fleet"]["nodes"][place]["name"]).collect();
    assert_eq!(names, ["broken", "slow", "drifted", "good5"]);
    assert_eq!(report.0["findings"][1]["subjects"], json!(["node:slow/gpu:2"]));
    assert!(report.0["parts"]["node:slow/gpu:2"]["serial"].is_string());
    assert!(report.0["findings"][2]["message"].as_str().unwrap().starts_with("drifted: driver is 535.161.07"));
    assert_eq!(folder.run("report fleet.json --rejudge --format json").report().0, report.0);
    folder.run("report fleet.json --expect-gpus 8").assert_refused("fabcheck fleet");
}

#[test]
fn only_like_hardware_is_compared() {
    let mut other = slowed(old_driver(), 0.5, |_, _| true);
    facts(&mut other, "gpus").iter_mut().for_each(|gpu| gpu["name"] = json!("Tesla V100"));
    let report = survey(&fleet_with(&[("other", other)]));
    report.assert("pass", &[], &[]);
    assert_eq!(report.0["fleet"]["groups"].as_array().unwrap().len(), 2);
}

#[test]
fn a_node_that_lacks_a_gpu_stays_among_its_like() {
    let mut short = healthy();
    let bus_id = facts(&mut short, "gpus").pop().unwrap()["bus_id"].clone();
    facts(&mut short, "pci").retain(|device| device["bus_id"] != bus_id);
    survey(&fleet_with(&[("short", short)])).assert("warn", &["fleet-outlier"], &["node:short"]);
}

#[test]
fn a_later_run_of_a_node_replaces_an_earlier_one() {
    let mut earlier = corrupt();
    earlier["time"] = json!("2020-01-01T00:00:00Z");
    let report = survey(&fleet_with(&[("good0", earlier)]));
    report.assert("pass", &[], &[]);
    assert_eq!(report.0["fleet"]["superseded"], 1);
    assert!(report.message().starts_with("good0 failed in an earlier run"));
}

#[test]
fn an_unreadable_bundle_is_reported_and_stops_nothing() {
    let folder = fleet_with(&[("slow", slow_host_link())]);
    folder.write("all/cut.json", "{\"schema\": 1, ");
    let report = survey(&folder);
    report.assert("inconclusive", &["run-incomplete", "fleet-outlier"], &["node:slow"]);
    assert!(report.0["findings"][0]["message"].as_str().unwrap().contains("all/cut.json: it is truncated"));
    folder.run("fleet all/cut.json").assert_refused("truncated");
    Folder::new().run("fleet .").assert_refused("no node's bundle");
}

#[test]
fn judging_flags_apply_to_every_node() {
    let report = fleet_with(&[]).run("fleet all --expect-gpus 8 --format json").report();
    assert_eq!((report.rules(), report.suspects().len()), (vec!["gpu-count"], 6));
}

#[test]
fn a_run_counts_once_and_a_check_of_files_is_no_node() {
    let folder = fleet_with(&[("odd", slow_host_link()), ("odd", slow_host_link())]);
    folder.run("diff all/odd0.json all/odd0.json --out all/diff.json");
    folder.write("nccl.conf", "NCCL_DEBUG=WARN\n").run("env nccl.conf --out all/env.json");
    let report = survey(&folder);
    report.assert("warn", &["fleet-outlier"], &["node:odd"]);
    assert_eq!(report.0["fleet"]["nodes"].as_array().unwrap().len(), 7);
}

#[test]
fn the_speed_column_agrees_with_the_findings() {
    let (crawling, lagging) = (slowed(healthy(), 0.3, |_, peer| peer.is_none()), slowed(healthy(), 0.95, |_, _| true));
    let folder = fleet_with(&[("slow", slow_host_link()), ("lagging", lagging)]);
    let row = |text: &str, name: &str| {
        let line = text.lines().find(|line| line.split_whitespace().nth(1) == Some(name)).unwrap();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let text = folder.run("fleet all --tolerance 8").stdout;
    assert!(row(&text, "slow").starts_with("warn slow 1 86% host 14% worse"), "{text}");
    assert!(row(&text, "lagging").starts_with("pass lagging 1 96% speed within the 8% tolerance"), "{text}");

    // Nodes that are all equally slow are level with their group, and far below what their links should carry.
    for name in ["a", "b", "c"] {
        folder.write(&format!("{name}.json"), on_host(crawling.clone(), name).to_string());
    }
    let text = folder.run("fleet a.json b.json c.json --strict").stdout;
    assert!(row(&text, "a").starts_with("inconclusive a 1 2"), "{text}");
}

#[test]
fn bad_nodes_lists_the_failed_hosts_by_their_real_names() {
    let folder = fleet_with(&[("slow-1", slow_host_link()), ("broken-1", corrupt())]);
    for (flags, listed) in
        [("all", "broken-1\n"), ("all --strict --redact", "broken-1,slow-1\n"), ("all/rack/0.json", "")]
    {
        folder.run(&format!("fleet {flags} --bad-nodes bad"));
        assert_eq!(folder.read("bad"), listed, "{flags}");
    }
    folder.run("fleet nothing --bad-nodes bad").assert_refused("nothing");
    assert!(!folder.path("bad").exists());
    folder.run("fleet --bad-nodes all/odd0.json all/odd1.json").assert_refused("list of hosts");
    assert!(folder.path("all/odd0.json").exists());
}

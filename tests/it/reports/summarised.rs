//! The nodes of a large cluster, which send their figures in place of their evidence.

use fabcheck::cluster::evidence::to_send;
use fabcheck::model::Bundle;
use fabcheck::report::{Format, render};
use serde_json::{Value, json};

use super::{cluster_of, folder_with, healthy, slowed};
use crate::support::Folder;

fn with_a_slow_gpu() -> Value {
    let slow = slowed(healthy(), 0.9, |gpu, peer| gpu == 2 && peer.is_none());
    cluster_of(&[healthy(), healthy(), healthy(), slow], true)
}

#[test]
fn fleet_and_diff_see_a_slow_gpu_in_a_summary() {
    let old = cluster_of(&vec![healthy(); 4], true);
    let folder = folder_with(&[("old.json", &old), ("new.json", &with_a_slow_gpu())]);
    for (command, status, rule) in [("fleet", "warn", "fleet-outlier"), ("diff old.json", "fail", "regression")] {
        let report = folder.run(&format!("{command} new.json --format json --out out.json")).report();
        report.assert(status, &[rule], &["node:n3"]);
        assert_eq!(report.0["findings"][0]["subjects"], json!(["node:n3/gpu:2"]));
        assert_eq!(folder.run("report out.json --rejudge --format json").report().0["findings"], report.0["findings"]);
    }
}

#[test]
fn a_summary_compares_as_the_full_evidence_does() {
    let [full, summarised] = [false, true].map(|is_large| cluster_of(&vec![healthy(); 2], is_large));
    let folder = folder_with(&[("full.json", &full), ("summarised.json", &summarised)]);
    for files in ["full.json summarised.json", "summarised.json full.json"] {
        let report = folder.run(&format!("diff {files} --tolerance 0.1% --format json")).report();
        assert_eq!((report.status(), &report.0["findings"]), ("pass", &json!([])));
    }
}

#[test]
fn a_summary_without_figures_is_not_compared() {
    let mut old = with_a_slow_gpu();
    old["nodes"][3]["summary"].as_object_mut().unwrap().retain(|key, _| ["findings", "checks"].contains(&&**key));
    let folder = folder_with(&[("old.json", &old), ("new.json", &cluster_of(&vec![healthy(); 4], true))]);
    for command in ["fleet old.json", "diff old.json new.json", "diff new.json old.json"] {
        folder.run(&format!("{command} --format json")).report().assert("pass", &[], &[]);
    }
}

#[test]
fn new_demands_hold_for_a_summary() {
    let folder = folder_with(&[("all.json", &with_a_slow_gpu())]);
    for (policy, status, rules) in [
        ("floors.host.gbps = 5", "pass", &[][..]),
        ("floors.host.gbps = 100", "inconclusive", &["low-bandwidth"]),
        ("floors.host.share = 0.1", "inconclusive", &["run-incomplete"]),
        ("floors.collective.all_reduce.gbps = 900", "inconclusive", &["low-bandwidth"]),
        ("inventory.driver = '>=900'", "fail", &["inventory-policy"]),
        ("gpus.count = 8", "fail", &["gpu-count"]),
    ] {
        let report =
            folder.write("p.toml", policy).run("report all.json --node n3 --policy p.toml --format json").report();
        assert_eq!((report.status(), &report.rules()[..]), (status, rules), "{policy}");
    }
}

#[test]
fn a_healthy_node_with_many_adapters_takes_at_most_20_kb() {
    let ran = Folder::new().simulate("machine = 'hgx-b300-cx8-8'\nnoise = 0.01", "run --format json --no-bundle");
    let own: Bundle = serde_json::from_str(&ran.stdout).unwrap();
    let size = |nodes| {
        let mut bundle = Bundle { nodes: vec![to_send(&own, false); nodes], ..own.clone() };
        fabcheck::rules::judge(&mut bundle);
        render(&bundle, Format::Json, None).len()
    };
    assert!(size(3) - size(2) <= 20_000, "{} bytes", size(3) - size(2));
}

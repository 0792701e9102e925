//! `report --node`.

use serde_json::{Value, json};

use super::{cluster_of, corrupt, folder_with, healthy};
use crate::support::{Folder, Report};

/// Also checks that the ticket keeps its verdict when it is judged again.
fn ticket(folder: &Folder, args: &str) -> Report {
    let ran = folder.run(&format!("report all.json --node {args} --format json --out ticket.json"));
    let (report, again) = (ran.report(), folder.run("report ticket.json --rejudge --format json"));
    assert_eq!((&again.report().0["verdict"], again.code), (&report.0["verdict"], ran.code));
    report
}

fn rejudged(bundle: &Value) -> Folder {
    let folder = folder_with(&[("edited.json", bundle)]);
    folder.run("report edited.json --rejudge --out all.json");
    folder
}

#[test]
fn a_ticket_holds_its_own_faults_parts_and_figures() {
    for is_large in [false, true] {
        let all = cluster_of(&[corrupt(), healthy(), corrupt()], is_large);
        let folder = folder_with(&[("all.json", &all)]);
        ticket(&folder, "n2").assert("fail", &["data-corruption"], &["gpu:1"]);
        assert!(!folder.read("ticket.json").contains("\"n0"));
        let serial = all["nodes"][2]["facts"]["gpus"][3]["serial"].as_str().unwrap();
        for format in ["text", "markdown", "html"] {
            let shown = folder.run(&format!("report ticket.json --format {format}")).stdout;
            assert!(shown.contains(serial) && shown.contains("peer write (SM)"), "{shown}");
        }

        let report = ticket(&folder, "N1.example.com");
        report.assert("pass", &[], &[]);
        assert_eq!(report.0["verdict"]["traffic"], true);
        let report = ticket(&folder, "n1 --baseline all.json");
        assert!(report.status() == "pass" && report.0["baseline"]["failures"] == json!([]));
    }
}

#[test]
fn a_ticket_is_a_baseline_for_the_repaired_node() {
    let folder = folder_with(&[("all.json", &cluster_of(&vec![healthy(); 2], true)), ("run.json", &healthy())]);
    ticket(&folder, "n1");
    let report = folder.run("diff ticket.json run.json --format json").report();
    report.assert("pass", &[], &[]);
    assert!(!report.check("baseline").1.starts_with("0 figures"));
}

#[test]
fn findings_across_nodes_follow_the_node_that_they_blame() {
    let mut all = cluster_of(&vec![healthy(); 5], true);
    for rank in [2, 3] {
        all["nodes"][rank]["facts"]["driver"][0]["version"] = json!("535.161.07");
    }
    let folder = rejudged(&all);
    ticket(&folder, "n1 --strict").assert("pass", &[], &[]);
    ticket(&folder, "n3 --strict").assert("fail", &["config-drift"], &["node:n3"]);
    assert!(ticket(&folder, "n3").message().starts_with("n3: driver is 535.161.07"));
    folder.write("p.toml", "severity.config-drift = 'info'");
    folder.run("report ticket.json --policy p.toml --format json").report().assert("pass", &[], &[]);
}

#[test]
fn a_node_that_never_joined_or_dropped_out_does_not_pass() {
    let mut all = cluster_of(&vec![healthy(); 4], true);
    all["nodes"].as_array_mut().unwrap().truncate(2);
    all["cluster"]["members"][2]["presence"] = json!({ "kind": "never-joined" });
    all["cluster"]["members"][3]["presence"] = json!({ "kind": "lost", "how": "silence", "during": "its own run" });
    let folder = rejudged(&all);
    ticket(&folder, "n1").assert("pass", &[], &[]);
    ticket(&folder, "n2").assert("inconclusive", &["ranks-not-joined"], &[]);
    ticket(&folder, "n3").assert("fail", &["peer-unreachable", "run-incomplete"], &["node:n3"]);
    assert_eq!((folder.run("fleet all.json --bad-nodes bad").code, &*folder.read("bad")), (Some(1), "n3\n"));

    all["cluster"]["cut_short"] = json!("--timeout ran out");
    ticket(&rejudged(&all), "n1").assert("inconclusive", &["run-incomplete"], &[]);
}

#[test]
fn other_names_and_other_bundles() {
    let folder = folder_with(&[("all.json", &cluster_of(&vec![healthy(); 2], true)), ("run.json", &corrupt())]);
    folder.run("report all.json --node n11").assert_refused("the nearest names are n1, n0");
    folder.run("report run.json --node node0 --format json").report().assert("fail", &["data-corruption"], &["gpu:1"]);
    folder.run("report run.json --node n1").assert_refused("node0");
    folder.run("fleet all.json --out fleet.json");
    folder.run("report fleet.json --node n1").assert_refused("fabcheck report all.json --node n1");
}

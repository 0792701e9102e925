use std::collections::HashMap;

use super::{cluster_of, corrupt, folder_with, healthy, on_host, slowed};

fn rows(text: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_cluster_and_its_fleet_give_each_node_its_own_result_serials_and_figures() {
    let slow = slowed(healthy(), 0.9, |gpu, peer| gpu == 2 && peer.is_none());
    let all = cluster_of(&[healthy(), corrupt(), slow, healthy(), healthy()], true);
    let folder = folder_with(&[("all.json", &all)]);
    folder.run("report all.json --out cluster.csv");
    folder.run("fleet all.json --strict --out fleet.json");
    let (cluster, fleet) =
        (rows(&folder.read("cluster.csv")), rows(&folder.run("report fleet.json --format csv").stdout));
    let result = |row: &HashMap<String, String>| ["node", "status", "rules", "suspects"].map(|it| &*row[it]).join(",");
    assert_eq!([&cluster[1], &cluster[2]].map(result), ["n1,fail,data-corruption,gpu:1", "n2,pass,,"]);
    assert_eq!([&fleet[0], &fleet[1]].map(result), ["n1,fail,data-corruption,gpu:1", "n2,fail,fleet-outlier,gpu:2"]);
    assert_eq!((cluster.len(), fleet.len(), &*fleet[1]["speed (%)"]), (5, 5, "90"));

    let serial = all["nodes"][2]["facts"]["gpus"][0]["serial"].as_str().unwrap();
    let speed = |row: &HashMap<String, String>| row["host read (GB/s)"].parse::<f64>().unwrap();
    for row in [&cluster[2], &fleet[1]] {
        assert!(row["GPU serials"].starts_with(&format!("gpu:0={serial} ")), "{row:?}");
        assert!(
            row["chassis serial"].ends_with(all["nodes"][2]["facts"]["system"][0]["chassis_serial"].as_str().unwrap())
        );
        assert_eq!(row["driver"], all["nodes"][2]["facts"]["driver"][0]["version"]);
        assert!((speed(row) / speed(&cluster[0]) - 0.9).abs() < 0.02);
    }
    assert!(!folder.run("report fleet.json --format csv --redact=all").stdout.contains(serial));
}

#[test]
fn a_name_stays_one_cell_of_text() {
    let folder = folder_with(&[("run.json", &on_host(healthy(), "=SUM(1,2)"))]);
    for command in ["report", "fleet"] {
        let rows = rows(&folder.run(&format!("{command} run.json --format csv")).stdout);
        assert_eq!((rows.len(), &*rows[0]["node"], &*rows[0]["status"]), (1, "'=SUM(1,2)", "pass"));
    }
}

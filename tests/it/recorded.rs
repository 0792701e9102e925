//! A bundle from a real H200, with its identifiers replaced, and the simulated machine that stands for it.

use serde_json::Value;

use crate::support::Folder;

const REAL: &str = include_str!("../../fixtures/recorded/h200-vm-1.json");

#[test]
fn the_real_machine_still_passes() {
    let report = Folder::new().write("real.json", REAL).run("report real.json --rejudge --format json").report();
    report.assert("pass", &[], &[]);
    assert_eq!((&report.0["simulated"], &report.0["verdict"]["traffic"]), (&Value::Bool(false), &Value::Bool(true)));
}

#[test]
fn the_simulated_machine_matches_the_real_one() {
    let real: Value = serde_json::from_str(REAL).unwrap();
    let simulated = Folder::new().simulate("machine = 'h200-vm-1'", "run --format json").report().0;
    let both = |place: &str| {
        [&real, &simulated]
            .map(|bundle| bundle["nodes"][0]["facts"].pointer(place).unwrap_or_else(|| panic!("no {place}")))
    };
    let gpu = ["name", "bus_id", "vbios", "compute_capability", "memory_bytes", "numa_node", "pcie_max", "mig"]
        .map(|field| format!("/gpus/0/{field}"));
    let state = [
        "links",
        "pcie",
        "fabric",
        "memory_health/volatile_uncorrected",
        "memory_health/remap_pending",
        "recovery_action",
    ]
    .map(|field| format!("/gpu_states/0/{field}"));
    let others = [
        "/pci",
        "/pci_states/0",
        "/driver",
        "/system/0/virtual_machine",
        "/transports/0/network",
        "/transports/0/nccl_version",
    ]
    .map(String::from);
    for place in gpu.iter().chain(&state).chain(&others) {
        let [real, simulated] = both(place);
        assert_eq!(real, simulated, "{place}");
    }
    let checks = |bundle: &Value| {
        bundle["checks"]
            .as_array()
            .unwrap()
            .iter()
            // The recording's release had no such checks.
            .filter(|check| {
                !["rdma", "memory", "arithmetic", "checked-calls"].contains(&check["name"].as_str().unwrap())
            })
            .map(|check| format!("{} {}", check["name"], check["status"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(checks(&real), checks(&simulated));

    // The recording's host was shared, and its host copies ran up to a fifth below those of a quiet one.
    let host = (1..=5).map(|copy| (format!("/copies/{copy}/samples_gbps/1"), 0.3));
    let steady = [("/copies/0/samples_gbps/1", 0.02), ("/latencies/0/latency_ns", 0.1)];
    for (place, tolerance) in host.chain(steady.map(|(place, tolerance)| (place.into(), tolerance))) {
        let [real, simulated] = both(&place).map(|figure| figure.as_f64().unwrap());
        assert!((real / simulated - 1.0).abs() < tolerance, "{place}: {real} against {simulated}");
    }
    let [real, simulated] = both("/collectives").map(|rows| {
        let largest = rows.as_array().unwrap().iter().find(|row| row["bytes"] == 1 << 30).unwrap();
        largest["algbw_gbps"].as_f64().unwrap()
    });
    assert!((real / simulated - 1.0).abs() < 0.03, "{real} against {simulated}");
}

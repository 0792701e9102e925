//! Every simulated machine passes while nothing is wrong with it.

use std::ops::Range;

use itertools::Itertools;

use crate::support::Folder;

pub const MACHINES: [&str; 17] = [
    "h200-vm-1",
    "a100-sxm-4",
    "hgx-a100-8",
    "hgx-a800-8",
    "hgx-h100-8",
    "hgx-h100-vm-8",
    "hgx-h100-roce-8",
    "hgx-h100-bond-8",
    "hgx-b300-8",
    "hgx-b300-cx8-8",
    "gb200-4",
    "gb200-cx8-4",
    "dgx1-v100-8",
    "h100-bridged-4",
    "l40s-8",
    "rtx4090-4",
    "slingshot-a100-4",
];

/// What the machine's owner must set for NCCL to use its network well.
fn site_setting(machine: &str) -> &'static str {
    match machine {
        // A flat VM needs this or a topology file.
        "hgx-a800-8" | "hgx-h100-vm-8" => "env.NCCL_NET_GDR_LEVEL = 'SYS'",
        // Its only InfiniBand ports manage the NVSwitches.
        "hgx-b300-8" => "env.NCCL_IB_DISABLE = '1'",
        _ => "",
    }
}

/// `nodes` gives the size of the job for each seed.
fn assert_healthy(command: &str, seeds: Range<u32>, nodes: fn(u32) -> u32) {
    let mut doubts = MACHINES.into_iter().cartesian_product(seeds).filter_map(|(machine, seed)| {
        let on_slingshot = machine.starts_with("slingshot") && nodes(seed) > 1;
        let env = if on_slingshot { "env.NCCL_SOCKET_IFNAME = 'hsn'" } else { site_setting(machine) };
        let scenario = format!("machine = '{machine}'\nnodes = {}\nnoise = 0.05\nseed = {seed}\n{env}", nodes(seed));
        let report = Folder::new().simulate(&scenario, &format!("{command} --no-bundle --format json")).report();
        assert!(report.0["simulated"] == true && report.0["verdict"]["traffic"] == true, "{scenario}");
        (report.status() != "pass")
            .then(|| format!("{machine}, seed {seed}: {:?} {}", report.rules(), report.0["verdict"]))
    });
    let doubts = doubts.join("\n");
    assert!(doubts.is_empty(), "{doubts}");
}

#[test]
fn every_healthy_machine_passes() {
    assert_healthy("run", 0..1, |_| 1);
}

#[test]
#[ignore = "340 runs; `.ci/run` includes it"]
fn every_healthy_machine_passes_with_twenty_noise_seeds() {
    assert_healthy("run", 1..21, |_| 1);
}

#[test]
#[ignore = "340 jobs; `.ci/run` includes it"]
fn every_healthy_cluster_passes_with_twenty_noise_seeds() {
    assert_healthy("cluster", 1..21, |seed| match seed % 10 {
        0 => 4,
        5 => 3,
        _ => 2,
    });
}

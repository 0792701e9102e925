use super::*;
use crate::analysis::adapters::tests::{bundle_of, machine};
use crate::model::{Ending, Node, Summary};

/// Two GPUs with an adapter each, and a slower adapter with another chip.
fn node() -> Node {
    let mut node = Node { ending: Some(Ending::Finished), ..machine(2, 1, 1) };
    for gpu in &mut node.facts.gpus {
        (gpu.name, gpu.vbios, gpu.ecc) = (Some("NVIDIA H200".into()), Some("96.00.A5.00.1A".into()), Some(true));
    }
    node.facts.nics.iter_mut().for_each(|nic| nic.firmware = Some("28.43.2026".into()));
    let mut storage = node.facts.nics[0].clone();
    (storage.name, storage.bus_id, storage.rate_gbit_s) = ("mlx5_9".into(), None, Some(100.0));
    storage.firmware = Some("22.39.1002".into());
    node.facts.nics.push(storage);
    node
}

fn judged(node: Node, demand: &str) -> Vec<String> {
    let mut bundle = bundle_of(vec![node]);
    bundle.request.policy = Some(crate::parse::policy::parse("p", &format!("[inventory]\n{demand}"), &[]).unwrap());
    let (scope, mut found) = (Scope::new(&bundle, 0), Vec::new());
    match &scope.node.summary {
        Some(summary) => {
            found.clone_from(&summary.findings);
            judge_summary(&bundle, 0, &mut found, &mut Vec::new());
        }
        None => drop(run(&scope, &mut found)),
    }
    found.iter().map(|it| format!("{} [{}] {}", it.severity, it.subjects.iter().join(" "), it.message)).collect()
}

#[test]
fn only_the_parts_that_differ_are_named() {
    let mut odd = node();
    (odd.facts.gpus[1].vbios, odd.facts.gpus[0].ecc) = (Some("96.00.74.00.0D".into()), Some(false));
    assert_eq!(
        judged(odd, "gpu_model = ['B200', 'H200']\nvbios = '>=96.00.99'\necc = 'Enabled'"),
        ["fail [gpu:1] VBIOS is 96.00.74.00.0D, and p orders >=96.00.99", "fail [gpu:0] ECC is off, and p orders on"]
    );
}

#[test]
fn an_adapter_off_the_fabric_counts_only_if_its_chip_is_ordered() {
    assert_eq!(judged(node(), "nic_firmware = '>=28.39'"), [""; 0]);
    let named = |demand| judged(node(), demand).concat().split(']').next().unwrap().to_owned();
    assert_eq!(named("nic_firmware = ['28.43', '22.41']"), "fail [nic:mlx5_9");
    assert_eq!(named("nic_firmware = '40.45'"), "fail [nic:mlx5_0 nic:mlx5_1");
}

#[test]
fn what_a_run_did_not_read_is_inconclusive_and_pasted_text_may_lack_it() {
    let mut old = node();
    old.facts.gpus[1].ecc = None;
    let demands = "ecc = true\nnccl = '2.28'";
    assert_eq!(judged(old.clone(), demands), ["inconclusive [gpu:1] not known, though p orders it: ECC, NCCL"]);
    assert_eq!(judged(Node { ending: None, ..old }, demands), [""; 0]);
}

#[test]
fn a_summarised_node_is_held_to_the_policy_of_today() {
    let findings = vec![RULE.finding(Severity::Fail, "of an earlier policy")];
    let summarised = Node { summary: Some(Summary { findings, ..Summary::default() }), ..node() };
    assert_eq!(judged(summarised, "ecc = false"), ["fail [gpu:0 gpu:1] ECC is on, and p orders off"]);
}

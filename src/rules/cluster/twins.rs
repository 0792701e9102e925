//! Compares each node with the others: NCCL's version, network ports, software and settings.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::ClusterScope;
use crate::analysis::adapters::data_ports;
use crate::model::{CheckResult, Finding, Nic, Node, Part, Severity, Sourced, stats};
use crate::rules::CheckOutcome;
use crate::rules::nccl::nccl_version_mismatch;
use crate::rules::network::ib_port_down::{down_finding, slow_finding};
use crate::rules::network::socket_fallback;
use crate::rules::rule::worst;
use crate::text::some_of;

pub fn nccl_versions(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let version = |node: &Node| node.facts.nccl_version_text().map(String::from);
    let known = scope.bundle.nodes.iter().enumerate().filter_map(|(index, node)| Some((version(node)?, (index, node))));
    let by_count = known.into_group_map().into_iter().sorted_by_key(|(version, nodes)| (nodes.len(), version.clone()));
    let groups = by_count.rev().collect_vec();
    let ((usual, most), others) = groups.split_first()?;
    let names = |nodes: &[(usize, &Node)]| some_of(nodes.iter().map(|(_, node)| &node.name));
    let outcome =
        CheckOutcome::Seen(groups.iter().map(|(version, nodes)| format!("{version} on {}", nodes.len())).join(", "));
    if let Some((_, next)) = others.first() {
        let odd = others.iter().map(|(version, nodes)| format!("{version} on {}", names(nodes))).join(", ");
        let nodes = others.iter().flat_map(|(_, nodes)| nodes);
        let subjects = match next.len() < most.len() {
            true => nodes.clone().map(|(_, node)| Part::Config.on(&node.name)).collect(),
            false => vec![Part::Config],
        };
        let message = format!("NCCL is {odd}, but {usual} on {}", names(most));
        let mut finding = nccl_version_mismatch::RULE.finding(Severity::Fail, message).about(subjects);
        finding.evidence.extend(nodes.map(|(index, _)| format!("/nodes/{index}/facts/libraries")));
        findings.push(finding);
    }
    outcome.result("nccl-version", (!others.is_empty()).then_some(Severity::Fail))
}

/// Twins have the same server model and the same adapters, so they are most likely cabled alike.
pub fn ports(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let mut same_ports: BTreeMap<_, Vec<(usize, &Sourced<Nic>)>> = BTreeMap::new();
    let (mut builds, mut open_ports) = (BTreeMap::new(), Vec::new());
    for (index, node) in scope.bundle.nodes.iter().enumerate() {
        let product = node.facts.system.first().and_then(|system| system.product.as_ref());
        let spare =
            node.summary.iter().flat_map(|it| it.spare_ports.keys()).filter_map(|it| Some(it.rsplit_once(':')?.0));
        let adapters = node.facts.nics.iter().map(|nic| nic.name.as_str()).chain(spare).sorted().dedup().collect_vec();
        let next = builds.len();
        let build = *builds.entry((product, adapters)).or_insert(next);
        let ports = data_ports(&node.facts);
        open_ports.push(ports.iter().filter(|nic| nic.accessible == Some(true)).count());
        for nic in ports {
            same_ports.entry((build, &nic.name, nic.port)).or_default().push((index, nic));
        }
    }

    for twins in same_ports.values() {
        let up = twins.iter().filter(|(_, nic)| nic.up == Some(true)).collect_vec();
        let rates = || up.iter().filter_map(|(_, nic)| nic.rate_gbit_s);
        let (median, fastest) = (stats::median(rates()), rates().reduce(f64::max));
        // Containers may each be granted other adapters, so only one that has fewer than a twin lacks any.
        let most_open =
            up.iter().filter(|(_, nic)| nic.accessible == Some(true)).map(|(index, _)| open_ports[*index]).max();
        for &(index, nic) in twins {
            let found = match (nic.up, nic.rate_gbit_s, fastest) {
                (Some(false), ..) if up.len() * 2 >= twins.len() => {
                    down_finding(nic, Severity::Fail, &format!("although it is up on {} of its twins", up.len()))
                }
                (Some(true), Some(rate), Some(fastest)) if Some(rate) < median => {
                    slow_finding(nic, rate, fastest, "that of twin nodes")
                }
                (Some(true), ..) if nic.accessible == Some(false) && Some(open_ports[index]) < most_open => {
                    socket_fallback::unopenable(format!("{} cannot be opened, although it can on twin nodes", nic.name))
                }
                _ => continue,
            };
            let subject = Part::Nic(nic.name.clone()).on(&scope.bundle.nodes[index].name);
            findings.push(found.about([subject]).citing([format!("/nodes/{index}/facts/nics")]));
        }
    }
    let outcome = CheckOutcome::Seen("compared with those of twin nodes".into());
    outcome.result("twin-ports", worst(findings)).filter(|_| same_ports.values().any(|twins| twins.len() > 1))
}

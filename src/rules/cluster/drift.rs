//! Software and settings that differ between the nodes of a job.

use itertools::Itertools;

use super::ClusterScope;
use crate::analysis::compare::{digest, fleet};
use crate::model::{CheckResult, Digest, Finding, Library, Node, Part, Severity};
use crate::rules::CheckOutcome;
use crate::rules::comparison::config_drift;

/// Launchers and job scripts give each task its own value of a setting whose name holds one of these.
const PER_TASK: [&str; 9] =
    ["VISIBLE_DEVICES", "HOSTID", "DEBUG_FILE", "DUMP_FILE", "CACHE_PATH", "_DIRECTORY", "_UUID", "_ADDR", "CUDA_MPS_"];

pub fn inspect(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let nodes = &scope.bundle.nodes;
    let compares_topology_files = digest::can_compare_topology_files(scope.bundle);
    let digests = nodes.iter().map(|node| comparable(scope, node, compares_topology_files)).collect_vec();
    let model = |&index: &usize| digests[index].gpus.first().and_then(|gpu| gpu.name.as_ref());
    let (mut drifted, mut outvoted) = (Vec::new(), true);
    for alike in (0..nodes.len()).into_group_map_by(model).into_values() {
        let (usual, _) = fleet::usual(alike.iter().map(|&index| &digests[index]));
        let changes = alike.iter().map(|&index| (index, digest::changes(&usual, &digests[index])));
        let odd = changes.filter(|(_, changes)| !changes.is_empty()).collect_vec();
        outvoted &= odd.len() * 2 < alike.len();
        drifted.extend(odd);
    }
    drifted.sort();
    let each =
        drifted.iter().map(|(index, changes)| (format!("/nodes/{index}/facts"), &*nodes[*index].name, &changes[..]));
    for mut finding in config_drift::on_nodes(each) {
        if !outvoted {
            finding = Finding { subjects: vec![Part::Config], ..finding }
                .detail("there is no majority to say which is right");
        }
        findings.push(finding);
    }
    let text = if drifted.is_empty() { "alike on all nodes".into() } else { format!("differs on {}", drifted.len()) };
    let severity = (!drifted.is_empty()).then_some(Severity::Warn);
    CheckOutcome::Seen(text).result("node-software", severity).filter(|_| nodes.len() > 1)
}

fn comparable(scope: &ClusterScope, node: &Node, compares_topology_files: bool) -> Digest {
    let mut digest = digest::of(node, &scope.bundle.request);
    // A job may unpack the same library into a folder of each node's own.
    for library in &node.facts.libraries {
        digest.software.remove(&library.name);
        digest.software.extend(library.version.clone().map(|version| (library.name.clone(), version)));
    }
    if !compares_topology_files {
        digest.software.remove(digest::TOPOLOGY_FILE);
    }
    // Its version has a rule of its own.
    digest.software.remove(Library::NCCL);
    if let Some(settings) = &mut digest.settings {
        settings.retain(|name, _| !PER_TASK.iter().any(|part| name.contains(part)));
    }
    digest
}

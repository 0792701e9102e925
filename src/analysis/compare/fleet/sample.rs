//! What a survey keeps of each node in a bundle.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::compare::digest;
use crate::model::{Bundle, Command, Digest, Fault, FleetNode, Identity, Node, Part, Severity};

/// These settings name the node or the job, so they differ everywhere.
const OWN_SETTINGS: [&str; 7] = [
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "NCCL_HOSTID",
    "NCCL_COMM_ID",
    "NCCL_DEBUG_FILE",
    "NCCL_TOPO_DUMP_FILE",
    "NCCL_GRAPH_DUMP_FILE",
];

pub struct Sample {
    pub node: FleetNode,
    pub command: Command,
    pub simulated: bool,
    pub hardware: Hardware,
    pub installed_gpus: usize,
    pub digest: Digest,
    pub identities: BTreeMap<Part, Identity>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hardware {
    pub description: String,
    /// The count is rounded up to a power of two, so that a node that has lost a GPU stays in its group.
    gpu_slots: usize,
}

pub fn samples(bundle: &Bundle, file: &str) -> Vec<Sample> {
    bundle.nodes.iter().map(|node| sample(bundle, node, file)).collect()
}

fn sample(bundle: &Bundle, node: &Node, file: &str) -> Sample {
    let facts = &node.facts;
    let mut digest = digest::with_network(node, &bundle.request);
    digest.figures.retain(|figure| figure.series.test.is_timed());
    digest.settings.iter_mut().for_each(|settings| settings.retain(|name, _| !OWN_SETTINGS.contains(&name.as_str())));
    let installed_gpus = facts.gpus.len().max(facts.pci.iter().filter(|device| device.is_gpu()).count());
    let gpus = facts.gpus.iter().map(|gpu| (Part::gpu(gpu.id), gpu.identity()));
    let named = bundle.parts.iter().filter_map(|(part, identity)| Some((on(node, part)?, identity.clone())));
    Sample {
        node: FleetNode {
            name: if bundle.nodes.len() == 1 { bundle.host.clone() } else { node.name.clone() },
            file: file.into(),
            time: bundle.time,
            traffic: bundle.verdict.traffic,
            faults: faults(bundle, node),
            ..FleetNode::default()
        },
        command: bundle.command.clone(),
        simulated: bundle.simulated,
        hardware: Hardware { description: describe(bundle, node), gpu_slots: installed_gpus.next_power_of_two() },
        installed_gpus,
        digest,
        identities: gpus.chain(named).collect(),
    }
}

fn describe(bundle: &Bundle, node: &Node) -> String {
    let models = node.facts.gpus.iter().flat_map(|gpu| &gpu.name).sorted().dedup().join(" and ");
    let system = node.facts.system.first();
    let traits = [
        Some(if models.is_empty() { "unknown GPU" } else { &models }),
        system.and_then(|system| system.product.as_deref()),
        system.and_then(|system| system.cpu.as_deref()),
        node.facts.in_virtual_machine().then_some("virtual machine"),
        bundle.simulated.then_some("simulated"),
    ];
    traits.into_iter().flatten().join(", ")
}

/// The findings that name this node, or that name none.
fn faults(bundle: &Bundle, node: &Node) -> Vec<Fault> {
    let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
    let own = raised.filter_map(|finding| {
        let subjects = finding.subjects.iter().filter_map(|part| on(node, part)).collect_vec();
        (!subjects.is_empty() || finding.subjects.is_empty()).then(|| Fault { subjects, ..digest::fault(finding) })
    });
    own.collect()
}

/// The part as this node knows it, unless it is another node's.
fn on(node: &Node, part: &Part) -> Option<Part> {
    match part {
        Part::Within(name, inner) => (*name == node.name).then(|| (**inner).clone()),
        Part::Node(name) if *name != node.name => None,
        _ => Some(part.clone()),
    }
}

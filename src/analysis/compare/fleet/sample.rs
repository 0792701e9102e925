//! What a survey keeps of each node in a bundle.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::compare::blamed::absent_nodes;
use crate::analysis::compare::{digest, figures, overview};
use crate::model::stats::rounded;
use crate::model::{
    Bundle, Command, Digest, Fault, Figure, Finding, FleetNode, Identity, Node, Part, Severity, TrafficPath, Unit,
};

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
    let across = bundle.cluster.as_ref().map(figures::with_partners).unwrap_or_default();
    let (absent, compares_topology_files) = (absent_nodes(bundle), digest::can_compare_topology_files(bundle));
    let of_node = |node: &Node| {
        let mut sample = sample(bundle, node, file, across.get(&*node.name).map_or(&[], Vec::as_slice));
        sample.digest.software.retain(|what, _| compares_topology_files || what != digest::TOPOLOGY_FILE);
        sample
    };
    bundle.nodes.iter().chain(&absent).map(of_node).collect()
}

fn sample(bundle: &Bundle, node: &Node, file: &str, across: &[Figure]) -> Sample {
    let facts = &node.facts;
    let mut digest = digest::with_network(node, &bundle.request);
    digest.figures.retain(|figure| figure.series.test.is_timed());
    digest.settings.iter_mut().for_each(|settings| settings.retain(|name, _| !OWN_SETTINGS.contains(&name.as_str())));
    let installed_gpus = facts.gpus.len().max(facts.pci.iter().filter(|device| device.is_gpu()).count());
    let gpus = facts.gpus.iter().map(|gpu| (Part::gpu(gpu.id), gpu.identity()));
    let named = bundle.parts.iter().filter_map(|(part, identity)| Some((on(node, part)?, identity.clone())));
    let own = faults(bundle, node);
    let names_no_node = |finding: &Finding| finding.subjects.iter().all(|part| part.node().is_none());
    let common = own.iter().filter(|(finding, _)| bundle.cluster.is_some() && names_no_node(finding));
    Sample {
        node: FleetNode {
            name: if bundle.nodes.len() == 1 && bundle.cluster.as_ref().is_none_or(|it| it.members.is_empty()) {
                bundle.host.clone()
            } else {
                node.name.clone()
            },
            file: file.into(),
            time: bundle.time,
            traffic: bundle.verdict.traffic && !facts.gpus.is_empty(),
            faults: own.iter().map(|(_, fault)| fault.clone()).collect(),
            common_faults: common.map(|(finding, _)| finding.rule.clone()).collect(),
            slow_paths: own
                .iter()
                .filter_map(|(finding, _)| slowness(finding))
                .into_grouping_map()
                .min_by(|_, a, b| a.total_cmp(b))
                .into_iter()
                .collect(),
            overview: overview::of(node, &digest, across),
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
fn faults<'a>(bundle: &'a Bundle, node: &Node) -> Vec<(&'a Finding, Fault)> {
    let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
    let own = raised.filter_map(|finding| {
        let subjects = finding.subjects.iter().filter_map(|part| on(node, part)).collect_vec();
        (!subjects.is_empty() || finding.subjects.is_empty())
            .then(|| (finding, Fault { subjects, ..digest::fault(finding) }))
    });
    own.collect()
}

/// The finding's figure as a percentage of the expected one, if it is worse.
fn slowness(finding: &Finding) -> Option<(TrafficPath, f64)> {
    let ratio = finding.measured? / finding.expected?;
    let ratio = if finding.unit == Some(Unit::Ns.to_string()) { ratio.recip() } else { ratio };
    Some((finding.path?, rounded(100.0 * ratio))).filter(|_| (0.0..1.0).contains(&ratio))
}

/// The part as this node knows it, unless it is another node's.
fn on(node: &Node, part: &Part) -> Option<Part> {
    match part {
        Part::Within(name, inner) => (*name == node.name).then(|| (**inner).clone()),
        Part::Node(name) if *name != node.name => None,
        _ => Some(part.clone()),
    }
}

//! What a history needs of one node's run. A year of them must fit in memory.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use crate::analysis::adapters::all_ports;
use crate::analysis::compare::digest;
use crate::analysis::counters::{Periods, Samples};
use crate::model::stats::median;
use crate::model::{
    Boot, Bundle, Ending, Fault, Figure, Finding, GpuId, Identity, Node, Part, Severity, Shape, Stage, Status, Test,
    counter,
};

pub struct Sample {
    pub host: String,
    pub file: String,
    pub time: Timestamp,
    pub duration_s: f64,
    pub boot: Boot,
    pub coverage: Coverage,
    /// It tested all that it set out to.
    pub is_whole: bool,
    /// Those that it judged. Figures compare only among runs on the same GPUs, which had the same partners.
    pub gpus: Vec<GpuId>,
    pub status: Status,
    pub traffic: bool,
    pub simulated: bool,
    /// All its GPUs' counters were judged against an earlier record's.
    pub was_compared: bool,
    /// How many lines of the kernel log pointed to a rule.
    pub kernel_lines: u64,
    pub software: BTreeMap<String, String>,
    /// Above `info`, worst first, with parts as the node itself names them.
    pub faults: Vec<Seen>,
    pub parts: Vec<PartSample>,
    /// Of the tests that all GPUs run together.
    pub figures: Vec<Value>,
}

pub struct Seen {
    pub fault: Fault,
    /// The tests between nodes found it.
    pub across_nodes: bool,
}

/// How much a run set out to test. A probe has none of it.
#[derive(Clone, PartialEq)]
pub struct Coverage {
    stages: Vec<Stage>,
    gpus: usize,
    /// A soak, `--wire` and `--all-paths`.
    extras: [bool; 3],
    pub across_nodes: bool,
}

impl Coverage {
    fn of(bundle: &Bundle, gpus: usize) -> Self {
        let request = &bundle.request;
        let stages = request.stages.iter().copied().filter(|&stage| stage != Stage::Isolate).collect_vec();
        let extras = [request.soak_s.is_some(), request.wire, request.all_paths];
        Self { gpus: if stages.is_empty() { 0 } else { gpus }, stages, extras, across_nodes: bundle.cluster.is_some() }
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.stages.iter().all(|stage| self.stages.contains(stage))
            && self.gpus >= other.gpus
            && self.extras.iter().zip(&other.extras).all(|(own, other)| own >= other)
            && self.across_nodes >= other.across_nodes
    }
}

pub struct PartSample {
    pub part: Part,
    pub identity: Identity,
    pub model: Option<String>,
    /// The verdict was about it.
    pub is_judged: bool,
    /// The error counters that are not zero, when the run began and when it ended. `None` if they were not read.
    pub counters: Option<[BTreeMap<String, u64>; 2]>,
    pub temperature_c: Option<u32>,
    pub figures: Vec<Value>,
}

/// The median of one test's figures.
#[derive(Clone, Copy)]
pub struct Value {
    pub test: Test,
    pub measured: f64,
    pub noise: f64,
}

/// One sample for each node that ran.
pub fn samples(bundle: &Bundle, file: &str) -> Vec<Sample> {
    bundle.nodes.iter().filter(|node| node.is_live()).map(|node| sample(bundle, node, file)).collect()
}

fn sample(bundle: &Bundle, node: &Node, file: &str) -> Sample {
    let (facts, digest, faults) = (&node.facts, digest::of(node, &bundle.request), faults(bundle, node));
    let (chosen, periods) = (node.chosen_gpus(&bundle.request), Periods::new(node, bundle.time));
    let gpus = facts.gpus.iter().map(|gpu| PartSample {
        part: Part::Gpu(gpu.id),
        identity: gpu.identity(),
        model: gpu.name.clone(),
        is_judged: chosen.iter().any(|it| it.id == gpu.id),
        counters: errors(Samples::of_gpu(facts, gpu.id).into_iter()),
        temperature_c: facts.states_of(gpu.id).filter_map(|state| state.temperature_c).max(),
        figures: figures_of(&digest.figures, &Part::Gpu(gpu.id)),
    });
    let ports = all_ports(facts);
    let adapters = ports.iter().unique_by(|port| &port.name).map(|nic| PartSample {
        part: nic.id().part(),
        identity: facts.nic(&nic.id()).unwrap_or(nic).identity(),
        model: Some(format!("{} adapter", nic.kind.name())),
        is_judged: true,
        counters: errors(ports.iter().filter(|it| it.name == nic.name).filter_map(|it| Samples::of_port(facts, it))),
        temperature_c: None,
        figures: figures_of(&digest.figures, &nic.id().part()),
    });
    let kernel_lines = facts.log_events.iter().filter(|it| it.rule.is_some() && (it.age_s.is_some() || it.during_run));
    Sample {
        host: node.name.clone(),
        file: file.into(),
        time: bundle.time,
        duration_s: bundle.duration_s(),
        boot: Boot::of(node, bundle.time),
        coverage: Coverage::of(bundle, chosen.len()),
        is_whole: node.ending == Some(Ending::Finished)
            && faults.iter().all(|it| it.fault.severity != Severity::Inconclusive),
        gpus: chosen.iter().map(|gpu| gpu.bus_id.map_or(gpu.id, GpuId::Bus)).collect(),
        status: faults.first().map_or(Status::Pass, |worst| worst.fault.severity.into()),
        traffic: bundle.verdict.traffic,
        simulated: bundle.simulated,
        was_compared: chosen.iter().all(|gpu| periods.has_a_record_of(gpu)),
        kernel_lines: kernel_lines.map(|line| line.count).fold(0, u64::saturating_add),
        parts: gpus.chain(adapters).collect(),
        figures: medians(digest.figures.iter().filter(|it| it.series.test.shape() == Shape::Group)),
        software: digest.software,
        faults,
    }
}

/// A finding that names no node is every node's.
fn faults(bundle: &Bundle, node: &Node) -> Vec<Seen> {
    let is_own = |part: &&Part| part.node().is_none_or(|name| name == node.name);
    let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
    let own = raised.filter(|finding| finding.subjects.is_empty() || finding.subjects.iter().any(|it| is_own(&it)));
    let fault = |finding: &Finding| {
        let subjects = finding.subjects.iter().filter(is_own).map(|part| part.split().1.clone()).collect();
        let across_nodes = finding.evidence.iter().any(|place| place.starts_with("/cluster"));
        Seen { fault: Fault { subjects, ..digest::fault(finding) }, across_nodes }
    };
    own.map(fault).collect()
}

/// Loss and congestion are left out, since a healthy port counts them too.
fn errors<'a>(all: impl Iterator<Item = Samples<'a>>) -> Option<[BTreeMap<String, u64>; 2]> {
    let is_error = |name: &str| {
        counter::link_of(name).is_none() && ![counter::PORT_LOSS, counter::PORT_RECORDED].concat().contains(&name)
    };
    let mut sums = None::<[BTreeMap<String, u64>; 2]>;
    for samples in all.filter(|samples| !samples.first.0.counters.is_empty()) {
        let ends = [samples.first.0.counters.clone(), samples.last().counters];
        for (sum, counters) in sums.get_or_insert_default().iter_mut().zip(ends) {
            for (name, count) in counters.into_iter().filter(|(name, count)| *count > 0 && is_error(name)) {
                sum.entry(name).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
            }
        }
    }
    sums
}

/// An RDMA figure is its adapter's, whichever GPU held the memory.
fn figures_of(all: &[Figure], part: &Part) -> Vec<Value> {
    let is_its = |Figure { series, .. }: &&Figure| {
        let is_owner = series.other_endpoints.is_empty() || matches!(part, Part::Nic(_));
        series.is_point_to_point() && is_owner && series.parts().contains(part)
    };
    medians(all.iter().filter(is_its))
}

fn medians<'a>(figures: impl Iterator<Item = &'a Figure>) -> Vec<Value> {
    let steady = figures.filter(|it| it.series.test.is_steady() && it.series.variant.is_empty() && it.measured > 0.0);
    let value = |(test, all): (Test, Vec<&Figure>)| {
        let (measured, noise) = (median(all.iter().map(|it| it.measured))?, median(all.iter().map(|it| it.noise))?);
        Some(Value { test, measured, noise })
    };
    steady.into_group_map_by(|it| it.series.test).into_iter().filter_map(value).collect()
}

impl Sample {
    /// Whether errors came between that run and this one, and no verdict has weighed them.
    pub fn has_unjudged_errors_since(&self, earlier: &Self) -> bool {
        let has_risen = |now: &PartSample| {
            let then = earlier.parts.iter().find(|then| then.identity.bus_id == now.identity.bus_id);
            let counters = then.and_then(|then| then.counters.as_ref()).zip(now.counters.as_ref());
            counters.is_some_and(|([_, then], [now, _])| !now.is_empty() && now != then)
        };
        !self.was_compared
            && self.boot.is(&earlier.boot) == Some(true)
            && (self.kernel_lines > earlier.kernel_lines || self.parts.iter().any(has_risen))
    }
}

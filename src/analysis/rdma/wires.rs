//! Traffic over the cables, within a node or between nodes: how each crossing went, and which end is at fault.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{Cause, wire_ports};
use crate::analysis::measurement::rdma::{peers, wire_expectation};
use crate::analysis::{Class, Expectation, PairResults};
use crate::model::{
    Cluster, Corruption, Node, Origin, Part, RdmaOperation, RdmaResult, Request, Severity, TaskRank, Unit, WirePort,
    counter, stats,
};

/// Healthy Soft-RoCE sent up to 0.02% of its packets again, and with 2% lost, about 1%.
const LOSSY_SHARE: f64 = 0.001;
const FEWEST_LOSSES: u64 = 8;
/// A connection that gives up on a lossy path has been told of seven gaps. Where the MTU is at fault it is told of none.
const FEWEST_GAPS: u64 = 4;

pub struct WireEnd<'a> {
    /// The member and its name, unless all ends are on one node.
    pub node: Option<(TaskRank, &'a str)>,
    /// Its place among its node's ports.
    pub rail: usize,
    pub port: WirePort,
}

impl WireEnd<'_> {
    pub fn part(&self) -> Part {
        self.node.map_or(self.port.port.part(), |(_, name)| self.port.port.part().on(name))
    }
}

impl std::fmt::Display for WireEnd<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.port.port)?;
        self.node.map_or(Ok(()), |(_, name)| write!(f, " on {name}"))
    }
}

pub enum Trouble<'a> {
    Slow {
        result: &'a RdmaResult,
        gbps: f64,
        expected: Expectation,
        twins: Option<f64>,
        severity: Severity,
    },
    /// The sender's counters show this many packets sent again.
    Lossy {
        result: &'a RdmaResult,
        resent: u64,
        packets: u64,
    },
    Failed(&'a RdmaResult, Cause),
    Corrupt(&'a Corruption),
}

impl Trouble<'_> {
    pub fn may_be_by_design(&self) -> bool {
        matches!(self, Self::Failed(_, cause) if cause.may_be_by_design())
    }

    /// It delivered the right bytes, so a clean retest clears it.
    pub fn is_mild(&self) -> bool {
        matches!(self, Self::Slow { .. } | Self::Lossy { .. })
    }
}

/// One route's results from one attempt or trial.
pub struct Crossing<'a> {
    /// Indices into the ends, with the sender first.
    pub ends: [usize; 2],
    /// The index of the attempt, or of the trial.
    pub source: usize,
    pub results: Vec<&'a RdmaResult>,
    pub trouble: Option<Trouble<'a>>,
}

impl Crossing<'_> {
    /// Whether it moved data, and not only a few bytes to see if the ends reach each other.
    pub fn carried_data(&self) -> bool {
        self.results.iter().any(|result| result.checked_bytes > 0)
    }

    pub fn figure(&self, operation: RdmaOperation) -> Option<f64> {
        stats::median(self.results.iter().find(|result| result.operation == operation)?.samples.iter().copied())
    }

    pub fn is_apart(&self) -> bool {
        self.trouble.as_ref().is_some_and(Trouble::may_be_by_design)
    }
}

/// Ends that are at fault, with the crossings that show it.
pub struct WireCase {
    pub ends: Vec<usize>,
    pub crossings: Vec<usize>,
    /// Its partners did well with others. Otherwise either end of each crossing may be the one.
    pub convicted: bool,
}

pub struct Wires<'a> {
    pub ends: Vec<WireEnd<'a>>,
    pub crossings: Vec<Crossing<'a>>,
    pub pairs: PairResults<usize>,
    /// The same, where a crossing that is only as slow as its like counts as good. This finds a bad port in a slow network.
    among_the_slow: PairResults<usize>,
    spans_nodes: bool,
}

impl<'a> Wires<'a> {
    pub fn of_node(request: &Request, node: &'a Node) -> Self {
        let on_the_wire = node.facts.rdma.iter().filter(|result| !result.route.is_loopback()).collect_vec();
        let mut ports = wire_ports(request, node);
        // A port that went down under the test is in no rail now.
        let used = on_the_wire.iter().flat_map(|result| result.route.ports()).unique();
        let gone = used.filter(|&used| ports.iter().all(|it| it.port != *used)).cloned().collect_vec();
        ports.extend(gone.into_iter().map(|port| WirePort { port, ..WirePort::default() }));
        let ends = ports.into_iter().enumerate().map(|(rail, port)| WireEnd { node: None, rail, port }).collect();
        let results = on_the_wire.into_iter().filter_map(|result| match result.origin {
            Origin::Attempt(index) => Some((index, [None; 2], &result.fact)),
            Origin::Line(_) => None,
        });
        Self::new(request, ends, results, false)
    }

    pub fn of_cluster(request: &Request, cluster: &'a Cluster) -> Self {
        let ends = cluster.members.iter().enumerate().flat_map(|(rank, member)| {
            let end = move |(rail, port)| WireEnd { node: Some((rank, &*member.name)), rail, port };
            member.profile.ports.iter().cloned().enumerate().map(end)
        });
        let trials = cluster.wires.iter().enumerate();
        let results =
            trials.flat_map(|(index, it)| it.results.iter().map(move |one| (index, it.members.map(Some), one)));
        Self::new(request, ends.collect(), results, true)
    }

    /// Each result comes with its source, and the members at its two ends.
    fn new(
        request: &Request,
        ends: Vec<WireEnd<'a>>,
        results: impl Iterator<Item = (usize, [Option<TaskRank>; 2], &'a RdmaResult)>,
        spans_nodes: bool,
    ) -> Self {
        let places: HashMap<_, _> = ends
            .iter()
            .enumerate()
            .map(|(place, end)| ((end.node.map(|(rank, _)| rank), &end.port.port), place))
            .collect();
        let placed = results.filter_map(|(source, [a, b], result)| {
            Some(((source, [*places.get(&(a, &result.route.from))?, *places.get(&(b, &result.route.to))?]), result))
        });
        let routes = placed.into_group_map().into_iter().sorted_by_key(|&(key, _)| key);
        let crossings = routes.map(|((source, ends), results)| Crossing { ends, source, results, trouble: None });
        let (pairs, among_the_slow) = Default::default();
        let mut wires = Self { crossings: crossings.collect(), ends, pairs, among_the_slow, spans_nodes };
        let like = |it: &Crossing, operation| Some(((operation, wires.gbps(it)?.to_bits()), it.figure(operation)?));
        let figures = wires.crossings.iter().cartesian_product([RdmaOperation::Write, RdmaOperation::Read]);
        let twins = figures.filter_map(|(it, operation)| like(it, operation)).into_group_map();
        let usual = twins.into_iter().filter_map(|(like, all)| Some((like, peers(true).usual(all)?))).collect();
        for index in 0..wires.crossings.len() {
            let crossing = &wires.crossings[index];
            let (trouble, [a, b]) = (wires.trouble(request, crossing, &usual), crossing.ends);
            let stands_out = trouble.as_ref().is_some_and(|it| !matches!(it, Trouble::Slow { twins: None, .. }));
            for (results, is_bad) in [(&mut wires.pairs, trouble.is_some()), (&mut wires.among_the_slow, stands_out)] {
                match is_bad {
                    true => results.add_failure(index, a, b),
                    false => results.good.extend(crossing.ends.into_iter().filter(|_| crossing.carried_data())),
                }
            }
            wires.crossings[index].trouble = trouble;
        }
        wires
    }

    /// What the slower end allows.
    fn gbps(&self, crossing: &Crossing) -> Option<f64> {
        let [a, b] = crossing.ends.map(|end| self.ends[end].port.gbps);
        Some(a?.min(b?)).filter(|&gbps| gbps > 0.0)
    }

    /// What the crossing's ports should carry. `None` if its speed is not judged.
    pub fn expectation(&self, request: &Request, crossing: &Crossing) -> Option<Expectation> {
        Some(wire_expectation(request, self.gbps(crossing)?, self.is_steady(crossing)))
    }

    fn is_steady(&self, crossing: &Crossing) -> bool {
        crossing.ends.iter().all(|&end| self.ends[end].port.steady)
    }

    fn trouble(
        &self,
        request: &Request,
        crossing: &Crossing<'a>,
        usual: &BTreeMap<(RdmaOperation, u64), f64>,
    ) -> Option<Trouble<'a>> {
        let results = || crossing.results.iter().copied();
        let went_on = crossing.figure(RdmaOperation::Latency).is_some();
        let rises = results().flat_map(|result| &result.counter_rises);
        let saw_gaps =
            rises.into_iter().any(|(name, &rise)| counter::PORT_GAPS.contains(&name.as_str()) && rise >= FEWEST_GAPS);
        let cause = |result| match Cause::of(result, went_on)? {
            Cause::LargePacketsLost if saw_gaps => Some(Cause::HeavyLoss),
            cause => Some(cause),
        };
        let slow = |result: &'a RdmaResult| {
            let (raw, gbps) = (self.gbps(crossing)?, stats::median(result.samples.iter().copied())?);
            let (steady, expected) = (self.is_steady(crossing), self.expectation(request, crossing)?);
            let twins = usual.get(&(result.operation, raw.to_bits())).copied();
            // A switch may send all of a bond's connections to one member, and its twins' to both.
            let twins = twins.filter(|_| steady || gbps < Class::Wire.floors().warn * raw);
            let behind = twins.and_then(|twins| peers(steady).severity(Unit::Gbps, gbps, twins));
            let severity = expected.severity(gbps).max(behind)?;
            Some((severity, Trouble::Slow { result, gbps, expected, twins: behind.and(twins), severity }))
        };
        let slowest =
            results().filter(|it| it.operation != RdmaOperation::Latency).filter_map(slow).max_by_key(|it| it.0);
        (results().find_map(|result| result.corruption.as_ref()).map(Trouble::Corrupt))
            .or_else(|| results().find_map(|result| Some(Trouble::Failed(result, cause(result)?))))
            .or_else(|| results().find_map(lossy))
            .or(slowest.map(|(_, trouble)| trouble))
    }

    /// Whether the end is convicted only of not reaching its partners.
    pub fn is_lonely(&self, end: usize) -> bool {
        self.pairs.convicts(end) && self.pairs.failures(end).iter().all(|&(index, _)| self.crossings[index].is_apart())
    }

    pub fn cases(&self) -> Vec<WireCase> {
        let of_one = |end: usize| {
            let results = [&self.pairs, &self.among_the_slow].into_iter().find(|results| results.convicts(end))?;
            let with_good = results.failures(end).iter().filter(|(_, partner)| results.good.contains(partner));
            let crossings = with_good.map(|&(index, _)| index).collect();
            Some((end, WireCase { ends: vec![end], crossings, convicted: true }))
        };
        let convicted: BTreeMap<usize, WireCase> = self.pairs.suspects().filter_map(of_one).collect();
        // Between nodes, a rail must work if any does. Within one, ports may be on networks that never meet.
        let must_connect = self.spans_nodes && self.crossings.iter().any(|crossing| !crossing.is_apart());
        let is_open = |&index: &usize| {
            let Crossing { ends, trouble: Some(trouble), .. } = &self.crossings[index] else { return false };
            // NCCL tries to resolve an address 35 times, so one failure of that harms no job.
            let may_pass = trouble.is_mild() || matches!(trouble, Trouble::Failed(_, Cause::AddressUnresolved));
            let is_cleared = may_pass && ends.iter().all(|end| self.pairs.good.contains(end));
            !ends.iter().any(|end| convicted.contains_key(end))
                && !is_cleared
                && (must_connect || !trouble.may_be_by_design())
        };
        let is_mild = |&index: &usize| self.crossings[index].trouble.as_ref().is_some_and(Trouble::is_mild);
        let (mild, grave): (Vec<_>, Vec<_>) = (0..self.crossings.len()).filter(is_open).partition(is_mild);
        let undecided = |crossings: Vec<usize>| {
            let all = crossings.iter().flat_map(|&index| self.crossings[index].ends).sorted().dedup();
            let (cleared, suspects): (Vec<_>, Vec<_>) = all.partition(|end| self.pairs.good.contains(end));
            let ends = if suspects.is_empty() { cleared } else { suspects };
            (!ends.is_empty()).then_some(WireCase { ends, crossings, convicted: false })
        };
        convicted.into_values().chain([grave, mild].into_iter().filter_map(undecided)).collect()
    }
}

fn lossy(result: &RdmaResult) -> Option<Trouble<'_>> {
    // The read brings as much back.
    let packets = (result.checked_bytes / u64::from(result.mtu_bytes?.max(1))).saturating_mul(2);
    let resent = result.counter_rises.values().copied().max()?;
    is_lossy(resent, packets).then_some(Trouble::Lossy { result, resent, packets })
}

pub fn is_lossy(resent: u64, packets: u64) -> bool {
    resent >= FEWEST_LOSSES && resent as f64 > LOSSY_SHARE * packets as f64
}

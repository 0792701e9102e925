//! A policy's floors for single collectives. The checks of speed apply them; this one sees that none was left out.

use itertools::Itertools;

use super::low_bandwidth::RULE;
use crate::analysis::cluster::expect;
use crate::analysis::compare::figures;
use crate::analysis::{JUDGED_BYTES, Speed};
use crate::model::{
    Action, Bundle, CheckResult, Collective, Command, Finding, Floor, Node, Part, Severity, Stage, Test, TrafficPath,
    Unit,
};
use crate::rules::rule::worst;
use crate::rules::run::run_incomplete;
use crate::rules::{CheckOutcome, merge, policy};
use crate::text::{rate, rate_range};

const CHECK: &str = "collective-floors";
const NOT_TIMED: &str = "it was not timed at 1 GiB or more";

/// The slowest figure that a floor was held against, or why there is none.
type Applied = Result<f64, &'static str>;

/// What became of one floor, on one node or across all.
struct Case<'a> {
    path: TrafficPath,
    collective: Collective,
    floor: Floor,
    node: Option<(usize, &'a Node)>,
    applied: Applied,
}

pub fn inspect(bundle: &Bundle, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let cases = cases(bundle);
    let mut found = merge::repeats(cases.iter().filter_map(|case| finding(bundle, case, findings)).collect());
    let only_node = bundle.nodes.first().filter(|_| !bundle.spans_nodes());
    found.iter_mut().for_each(|finding| policy::apply(bundle, only_node, finding));
    let by_floor = cases.iter().chunk_by(|case| (case.path, case.collective));
    let text = by_floor.into_iter().map(|(_, alike)| describe(&alike.collect_vec())).join("; ");
    let is_missed = |case: &Case| case.applied.is_ok_and(|gbps| Some(gbps) < case.floor.gbps);
    let missed = findings.iter().filter(|it| it.rule == RULE.id && cases.iter().any(is_missed)).map(|it| it.severity);
    let severity = worst(&found).max(missed.max());
    findings.append(&mut found);
    match cases.iter().all(|case| case.applied.is_ok()) {
        _ if cases.is_empty() => None,
        true => CheckOutcome::Seen(text).result(CHECK, severity),
        false => CheckOutcome::Skipped(text).result(CHECK, severity),
    }
}

fn cases(bundle: &Bundle) -> Vec<Case<'_>> {
    let nodes = bundle.nodes.iter().enumerate();
    let nodes = nodes.filter(|(_, node)| node.is_live() || !node.facts.collectives.is_empty());
    let nodes = nodes.filter(|_| !matches!(bundle.command, Command::Env | Command::TopoLint));
    let path = TrafficPath::Collective;
    let on_nodes = bundle.request.named_floors(path).flat_map(|(collective, floor)| {
        nodes.clone().map(move |(index, node)| {
            let applied = on_a_node(bundle, node, collective, floor);
            Case { path, collective, floor, node: Some((index, node)), applied }
        })
    });
    let path = TrafficPath::Net;
    let across = bundle.request.named_floors(path).filter_map(|(collective, floor)| {
        let cluster = bundle.cluster.as_ref()?;
        let held = cluster.trials.iter().filter_map(|trial| {
            Some(expect::against_named_floor(&bundle.request, cluster, trial, collective)?.0.busbw_gbps)
        });
        let applied = held.reduce(f64::min).ok_or("it was not timed at 1 GiB or more over RDMA, on 2 to 8 nodes");
        Some(Case { path, collective, floor, node: None, applied })
    });
    on_nodes.chain(across).collect()
}

fn on_a_node(bundle: &Bundle, node: &Node, collective: Collective, floor: Floor) -> Applied {
    if bundle.cluster.is_some() && bundle.request.sweep.is_some() {
        return Err("its ranks ran as a job's tasks");
    }
    let large = |test: Test| match test {
        Test::Collective { operation, ranks, nodes: 1, bytes: Some(JUDGED_BYTES..), .. } => {
            (operation.collective == collective).then_some(ranks)
        }
        _ => None,
    };
    let speed = Speed::new(&bundle.request, node);
    let assessed = speed.assess();
    let own = assessed.iter().filter(|it| it.expectation.as_ref().is_some_and(|it| it.site_floor_gbps.is_some()));
    let counts = |ranks: u32| floor.gbps.is_none() || speed.is_whole_node(ranks);
    if let Some(gbps) = own.filter(|it| large(it.test).is_some_and(counts)).map(|it| it.figure).reduce(f64::min) {
        return Ok(gbps);
    }
    let figures = figures::of_node(node).into_iter().filter_map(|it| Some((large(it.series.test)?, it.measured)));
    let figures = figures.collect_vec();
    let slowest = figures.iter().filter(|(ranks, _)| counts(*ranks)).map(|(_, gbps)| *gbps).reduce(f64::min);
    match slowest {
        None if figures.is_empty() => Err(NOT_TIMED),
        None => Err("it ran on only some of the node's GPUs"),
        // A summary's figures were held to the floor by its node, or else by `comparison::summarised`.
        Some(gbps) if node.summary.is_some() || !node.is_live() && floor.gbps.is_some() => Ok(gbps),
        Some(_) => Err("its links' rate is unknown, or its GPUs were in use or restricted"),
    }
}

/// `None` where the floor was reached, or another finding has already kept the node from a pass.
fn finding(bundle: &Bundle, case: &Case, known: &[Finding]) -> Option<Finding> {
    let name = case.node.map(|(_, node)| node.name.as_str()).filter(|_| bundle.spans_nodes());
    let is_here = |it: &Finding| {
        it.subjects.iter().filter_map(Part::node).all(|own| name.is_none_or(|it| it == own))
            || it.subjects.iter().any(|part| part.node() == name)
    };
    let mut raised = known.iter().filter(|it| is_here(it));
    let Case { path, collective, .. } = *case;
    let found = match case.applied {
        // Only these commands set out to run every collective that the policy names.
        Err(_) if !matches!(bundle.command, Command::Run | Command::Cluster) => return None,
        Err(reason) => {
            let is_skipped = bundle.request.skipped.contains(&Stage::Nccl);
            let is_explained =
                raised.any(|it| it.severity >= Severity::Inconclusive && it.path.is_none_or(|own| own == path));
            let reason = Some(if is_skipped { "--skip nccl" } else { reason }).filter(|_| !is_explained)?;
            let message = format!("the policy's [floors.{path}.{collective}] was not checked: {reason}");
            let step =
                "Run again with this policy on all GPUs, while they are idle, or take the floor out of the policy.";
            run_incomplete::RULE.finding(Severity::Inconclusive, message).action(Action::FixConfig).only_step(step)
        }
        // Pasted text may lack the links' rate, without which the checks of speed hold no floor against it.
        Ok(gbps) => {
            let (index, node) = case.node.filter(|(_, node)| !node.is_live())?;
            let is_told = raised.any(|it| it.rule == RULE.id && it.path == Some(path) && it.severity == Severity::Fail);
            let floor = case.floor.gbps.filter(|&floor| gbps < floor && !is_told)?;
            let (speed, least) = (rate(gbps), rate(floor));
            let message = format!("{collective} gave {speed} GB/s busbw, and the policy's floor is {least} GB/s");
            let row = node.facts.collectives.iter().rfind(|row| row.operation.collective == collective)?;
            let found = RULE.finding(Severity::Fail, message).figure(path, gbps, Some(floor), Unit::Gbps);
            let step = "Run `fabcheck run` on the node, with this policy: it finds the slow part.";
            found.action(Action::Retry).only_step(step).citing([row.origin.evidence(index)])
        }
    };
    Some(found.about(name.map(|name| Part::Node(name.into()))))
}

/// Takes the cases of one floor.
fn describe(cases: &[&Case]) -> String {
    let Case { path, collective, floor, .. } = *cases[0];
    let name = if path == TrafficPath::Net { format!("{collective} across nodes") } else { collective.to_string() };
    if let Some(reason) = cases.iter().find_map(|case| case.applied.err()) {
        return format!("{name} was not checked: {reason}");
    }
    let gbps = floor.gbps.map(|gbps| format!("{} GB/s", rate(gbps)));
    let floor = gbps.into_iter().chain(floor.share.map(|share| format!("{share} of the links' rate"))).join(" and ");
    let speeds = rate_range(cases.iter().filter_map(|case| case.applied.ok())).unwrap_or_default();
    format!("{name} {speeds} GB/s, against a floor of {floor}")
}

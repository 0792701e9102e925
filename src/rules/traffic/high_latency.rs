use itertools::Itertools;

use crate::analysis::speed::{SLOWEST_PEER_LATENCY_NS, Speed, standing_latencies};
use crate::analysis::suspects::{
    Tested, {self},
};
use crate::model::{Action, Concurrency, Finding, Latency, RuleId, Severity, Sourced, TrafficPath};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::HighLatency,
    summary: "A peer answers slowly",
    explanation: "A direct access to a peer takes under 3 microseconds; one that is staged through the host takes about 18.",
    next_steps: &["Check ACS, the IOMMU and the pair's links."],
    action: Action::None,
    checks: &[Check { name: "latency", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let (speed, all) = (Speed::new(scope.request, scope.node), standing_latencies(scope.node));
    let is_direct = |latency: &&&Sourced<Latency>| {
        let route = latency.route;
        route.remote().is_some_and(|peer| {
            speed.links.allows_access(route.gpu, peer) || speed.links.nvlinks(route.gpu, peer).is_some()
        }) && !route.gpus().any(|gpu| scope.facts.is_restricted(gpu))
    };
    let peers = all.iter().filter(is_direct).collect_vec();
    let is_high = |latency: &Latency| latency.latency_ns > SLOWEST_PEER_LATENCY_NS;
    if let Some(worst) =
        peers.iter().filter(|latency| is_high(latency)).max_by(|a, b| a.latency_ns.total_cmp(&b.latency_ns))
    {
        let unconfirmed = scope.node.is_live() && worst.concurrency == Concurrency::Isolated;
        let message =
            format!("{:.1} us between {}, where a direct access takes under 3", worst.latency_ns / 1e3, worst.route);
        let tested = peers.iter().map(|latency| Tested { route: latency.route, kind: (), failed: is_high(latency) });
        let finding = RULE
            .finding(if unconfirmed { Severity::Inconclusive } else { Severity::Warn }, message)
            .about(suspects::reduce(tested));
        findings.push(
            finding.figure(TrafficPath::Peer, worst.latency_ns, Some(3000.0), "ns").citing([scope.cite(&worst.origin)]),
        );
    }
    let highest = |path: TrafficPath| {
        let ns = all
            .iter()
            .filter(|latency| latency.route.path() == path)
            .map(|latency| latency.latency_ns)
            .reduce(f64::max)?;
        Some(format!("{path} {:.2} us", ns / 1e3))
    };
    let seen = [TrafficPath::Host, TrafficPath::Peer].into_iter().filter_map(highest).join(", ");
    if seen.is_empty() { CheckOutcome::Unlisted } else { CheckOutcome::Seen(format!("at most: {seen}")) }
}

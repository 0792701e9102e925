use itertools::Itertools;

use crate::analysis::{Assessed, Links, Tested, suspects};
use crate::model::{Action, Finding, RuleId, Severity, TestKind, TrafficPath, Unit};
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
    let (links, all) = (Links::new(scope.facts), scope.assessed().iter().filter(|it| it.kind() == TestKind::Latency));
    let is_direct = |latency: &&Assessed| {
        latency.gpus().collect_tuple().is_some_and(|(a, b)| links.allows_access(a, b) || links.nvlinks(a, b).is_some())
            && !latency.gpus().any(|gpu| scope.facts.is_restricted(gpu))
    };
    let peers = all.clone().filter(is_direct);
    if let Some(worst) = peers.clone().filter(|it| it.slow.is_some()).max_by(|a, b| a.figure.total_cmp(&b.figure)) {
        let message =
            format!("{:.1} us between {}, where a direct access takes under 3", worst.figure / 1e3, worst.label);
        let tested = peers.map(|latency| Tested { ends: latency.parts(), kind: (), failed: latency.slow.is_some() });
        let severity = if worst.needs_retest { Severity::Inconclusive } else { Severity::Warn };
        let finding =
            RULE.finding(severity, message).about(suspects::reduce(tested)).citing([scope.cite(&worst.origin)]);
        findings.push(finding.figure(TrafficPath::Peer, worst.figure, Some(3000.0), Unit::Ns));
    }
    let highest = |path: TrafficPath| {
        let ns = all.clone().filter(|it| it.test.path() == path).map(|it| it.figure).reduce(f64::max)?;
        Some(format!("{path} {:.2} us", ns / 1e3))
    };
    let seen = [TrafficPath::Host, TrafficPath::Peer].into_iter().filter_map(highest).join(", ");
    if seen.is_empty() { CheckOutcome::Unlisted } else { CheckOutcome::Seen(format!("at most: {seen}")) }
}

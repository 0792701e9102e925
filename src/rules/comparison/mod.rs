pub mod config_drift;
mod coverage;
mod fleet_outlier;
mod fleet_results;
pub mod regression;
pub mod summarised;
mod ticket;

use super::history::{self, repeat_offender};
use super::{Area, CheckOutcome};
use crate::analysis::Comparison;
use crate::analysis::compare::baseline;
use crate::model::{Bundle, CheckResult, Finding, RuleId, Severity, Status};

pub static AREA: Area = Area {
    title: "Comparison",
    rules: &[&repeat_offender::RULE, &regression::RULE, &fleet_outlier::RULE, &config_drift::RULE],
};

/// Every finding of a comparison with a baseline cites it.
const BASELINE: &str = "/baseline";
/// A finding lists this many of its cases, and counts the rest.
const MAX_DETAILS: usize = 12;

/// Adds what the bundle's summaries, ticket, baseline, fleet or history show, in place of what an earlier comparison showed.
pub fn inspect(bundle: &Bundle, findings: &mut Vec<Finding>, checks: &mut Vec<CheckResult>) {
    summarised::inspect(bundle, findings);
    ticket::inspect(bundle, findings, checks);
    if let Some(stored) = &bundle.baseline {
        findings.retain(|finding| !finding.evidence.iter().any(|place| place == BASELINE));
        checks.retain(|check| ![regression::CHECK, config_drift::CHECK].contains(&check.name.as_str()));
        let comparisons = baseline::compare(bundle, stored);
        let mut found = regression::inspect(bundle, stored, &comparisons, findings);
        found.extend(coverage::inspect(bundle, &comparisons, findings.iter().chain(&found)));
        checks.extend(check(regression::CHECK, &found, regression::seen(stored, &comparisons)));
        found.extend(config_drift::since_baseline(bundle, &comparisons, checks));
        findings.extend(found.into_iter().map(|finding| finding.citing([BASELINE.into()])));
    }
    bundle.history.iter().for_each(|all| history::inspect(all, findings, checks));
    if let Some(fleet) = &bundle.fleet {
        // A cluster has compared its nodes' software already, and the fleet does so again.
        let is_repeated = |finding: &Finding| {
            let has_drifted =
                |name: Option<&str>| fleet.nodes.iter().any(|node| Some(&*node.name) == name && !node.drift.is_empty());
            (&finding.rule, finding.severity) == (&RuleId::ConfigDrift, Severity::Warn)
                && finding.subjects.iter().all(|part| has_drifted(part.node()))
        };
        findings.extend(fleet_results::inspect(fleet, checks).into_iter().filter(|it| !is_repeated(it)));
        findings.extend(fleet_outlier::inspect(fleet, checks));
        findings.extend(config_drift::within_fleet(fleet, checks));
    }
}

/// Adds to a verdict what the bundle's own nodes cannot tell.
pub fn complete(bundle: &mut Bundle) {
    ticket::complete(bundle);
    history::complete(bundle);
    let passed = bundle.verdict.status == Status::Pass;
    if bundle.baseline.is_some() && passed {
        bundle.verdict.summary += "; no worse than the baseline";
    }
    if let Some(fleet) = &bundle.fleet {
        bundle.verdict.traffic = fleet.nodes.iter().all(|node| node.traffic);
        for node in &fleet.nodes {
            bundle.parts.extend(node.parts.iter().map(|(part, identity)| (part.on(&node.name), identity.clone())));
        }
        if passed {
            bundle.verdict.summary = fleet_results::summary(fleet);
        }
    }
}

fn check(name: &str, found: &[Finding], reason: String) -> Option<CheckResult> {
    CheckOutcome::Seen(reason).result(name, super::rule::worst(found))
}

pub fn with_details(mut finding: Finding, lines: impl IntoIterator<Item = String>) -> Finding {
    let mut lines = lines.into_iter();
    finding.details.extend(lines.by_ref().take(MAX_DETAILS));
    match lines.count() {
        0 => finding,
        more => finding.detail(format!("and {more} more")),
    }
}

/// The name that findings must give with a part, where the bundle is of a cluster.
fn name_of<'a>(bundle: &'a Bundle, comparison: &Comparison) -> Option<&'a str> {
    Some(&bundle.nodes.get(comparison.node?).filter(|_| bundle.spans_nodes())?.name)
}

//! The floors that the user asked for, and that take a whole bundle to judge.

use super::low_bandwidth::RULE;
use crate::analysis::sweep;
use crate::model::{Action, Bundle, CheckResult, Finding, Severity, TrafficPath, Unit, stats};
use crate::rules::CheckOutcome;
use crate::text::rate;

pub fn inspect(bundle: &Bundle, findings: &mut Vec<Finding>) -> Vec<CheckResult> {
    [under_the_average(bundle, findings), super::named_floors::inspect(bundle, findings)]
        .into_iter()
        .flatten()
        .collect()
}

/// The floor that `NCCL_TESTS_MIN_BW` puts under a sweep's average.
fn under_the_average(bundle: &Bundle, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let asked = bundle.request.sweep.as_ref()?;
    let (floor, name) = (asked.min_busbw_gbps?, "average-speed");
    let Some(average) = sweep::totals(bundle).map(|totals| totals.average_gbps) else {
        return CheckOutcome::Skipped("the sweep did not finish".into()).result(name, None);
    };
    let is_reached = asked.reaches_its_floor(average)?;
    let relation = if is_reached { "at least" } else { "under" };
    let text = format!("the sweep's mean busbw is {} GB/s, {relation} 90% of NCCL_TESTS_MIN_BW={floor}", rate(average));
    if !is_reached {
        let path = if bundle.cluster.is_some() { TrafficPath::Net } else { TrafficPath::Collective };
        let finding = RULE
            .finding(Severity::Fail, &text)
            .figure(path, stats::rounded(average), Some(floor), Unit::Gbps)
            .action(Action::Retry)
            .only_step("Run `fabcheck run` or `fabcheck cluster` to find a slow part. Small sizes lower the mean, so check that the floor fits this sweep.");
        findings.push(finding.citing(["/nodes/0/facts/collectives".into()]));
    }
    CheckOutcome::Seen(text).result(name, (!is_reached).then_some(Severity::Fail))
}

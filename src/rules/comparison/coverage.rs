//! What only one of two runs measured cannot be called unchanged.

use itertools::Itertools;

use super::{name_of, with_details};
use crate::analysis::Comparison;
use crate::model::{Action, Bundle, Finding, Severity, Stage, Test, TrafficPath};
use crate::rules::run::run_incomplete;

pub fn inspect<'a>(
    bundle: &Bundle,
    comparisons: &[Comparison],
    mut others: impl Iterator<Item = &'a Finding>,
) -> Option<Finding> {
    // A failure cuts traffic short, so it already explains what is missing.
    if others.any(|finding| finding.severity == Severity::Fail) {
        return None;
    }
    let gaps = comparisons.iter().flat_map(|comparison| {
        let node = name_of(bundle, comparison);
        let sides = [("the baseline", &comparison.only_before), ("this run", &comparison.only_now)];
        let traffic = sides.into_iter().filter(|(_, tests)| !tests.is_empty());
        let traffic = traffic.map(|(side, tests)| format!("only {side} measured {}", describe(tests, comparison)));
        let gaps = comparison.obstacles.iter().cloned().chain(traffic);
        gaps.map(move |gap| node.map_or(gap.clone(), |node| format!("{node}: {gap}")))
    });
    let mut gaps = gaps.collect_vec().into_iter();
    let finding = run_incomplete::RULE.finding(Severity::Inconclusive, gaps.next()?).action(Action::FixConfig);
    Some(with_details(finding, gaps).only_step("Make both bundles with the same command and flags, on like hardware."))
}

fn describe(tests: &[Test], comparison: &Comparison) -> String {
    let of_path = |path: TrafficPath| {
        let noun = match path {
            TrafficPath::Collective => "collectives".into(),
            TrafficPath::Memory => "the GPUs' memory".into(),
            TrafficPath::Compute => "arithmetic".into(),
            TrafficPath::Nic => "RDMA transfers in loopback".into(),
            TrafficPath::Net if tests.iter().any(|test| test.stage() == Stage::Rdma) => {
                "RDMA transfers on the wire".into()
            }
            TrafficPath::Net => "collectives across nodes".into(),
            _ => format!("{path} copies"),
        };
        let example = tests.iter().find(|test| test.path() == path);
        match example.filter(|_| comparison.shifts.iter().any(|shift| shift.series.test.path() == path)) {
            Some(example) => format!("some {noun}, such as {example}"),
            None => noun,
        }
    };
    tests.iter().map(|test| test.path()).sorted().dedup().map(of_path).join("; ")
}

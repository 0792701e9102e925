use itertools::Itertools;

use super::{name_of, with_details};
use crate::analysis::compare::{blame, digest, shortfall};
use crate::analysis::{Comparison, host, measurement};
use crate::model::{Action, Baseline, Bundle, Finding, GpuId, Node, Part, RuleId, Severity, Shortfall, TrafficPath};
use crate::rules::Rule;
use crate::rules::run::host_busy;
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::Regression,
    summary: "The node is worse than its baseline",
    explanation: "Something fails that did not, a GPU, a link, a port, RDMA or GPUDirect RDMA is lost, or a figure fell by more than both \
        `--tolerance` and the noise of the two runs. A figure can regress and still be above the floor of its link. \
        Software that changed while the parts stayed the same is a suspect too. `history` warns with this rule when a \
        part's latest figures fall short of its earliest in the same way.",
    next_steps: &[
        "Run again on the idle node, to be sure that the difference lasts.",
        "Undo what changed since the baseline, one change at a time, and run again after each.",
        "If the difference is intended, keep this run's bundle as the new baseline.",
    ],
    action: Action::FixConfig,
    checks: &[],
};

pub const CHECK: &str = "baseline";

/// A failure that the baseline did not have: its rule, and its parts.
type NewFailure<'a> = (&'a RuleId, Vec<Part>);

/// One finding for each node that got worse. `own` holds what the run shows without its baseline.
pub fn inspect(bundle: &Bundle, baseline: &Baseline, comparisons: &[Comparison], own: &[Finding]) -> Vec<Finding> {
    let mut waivers = bundle.request.policy.iter().flat_map(|policy| &policy.waivers);
    let may_be_waived = waivers.any(|waiver| waiver.rule == RULE.id);
    let mut findings = Vec::new();
    for comparison in comparisons {
        let failures = new_failures(bundle, baseline, comparison, own);
        let (losses, name) = (&comparison.losses, name_of(bundle, comparison));
        let mut shortfalls = Vec::new();
        for fell in shortfall::find(&comparison.shifts) {
            match on_a_busy_host(bundle, comparison, &fell) {
                Some(busy) if own.iter().any(|it| it.rule == busy.rule && it.subjects == busy.subjects) => {}
                Some(busy) => findings.push(busy),
                None => shortfalls.push(on_a_shared_host(bundle, comparison, fell)),
            }
        }
        // Each then stands alone, or a waiver for one would hide the others.
        if may_be_waived {
            findings.extend(failures.chunks(1).filter_map(|one| finding(name, comparison, one, &[], &[])));
            findings.extend(losses.chunks(1).filter_map(|one| finding(name, comparison, &[], one, &[])));
            findings.extend(shortfalls.chunks(1).filter_map(|one| finding(name, comparison, &[], &[], one)));
        } else {
            findings.extend(finding(name, comparison, &failures, losses, &shortfalls));
        }
    }
    findings
}

/// A figure that fell while the host was busy proves nothing.
fn on_a_busy_host(bundle: &Bundle, comparison: &Comparison, fell: &Shortfall) -> Option<Finding> {
    let (path, what) = (fell.series.test.path(), fell.describe("the baseline's"));
    let finding = match path {
        TrafficPath::Net => host_busy::too_few_cpus(bundle.cluster.as_ref()?, &what)?,
        TrafficPath::Host => {
            let node = bundle.nodes.get(comparison.node?)?;
            let measured = measurement::current(node).filter(|it| it.test == fell.series.test).map(|it| it.origin);
            // A summary does not tell which attempt gave a figure.
            let kept = node.facts.host_loads.iter().filter(|_| node.summary.is_some()).map(|it| it.origin.clone());
            let mut origins = measured.chain(kept);
            let mut finding = host_busy::under_load(origins.find_map(|it| host::heavy_load(&node.facts, &it))?, &what);
            finding.subjects = vec![name_of(bundle, comparison).map_or(Part::Host, |name| Part::Host.on(name))];
            finding
        }
        _ => return None,
    };
    Some(finding.figure(path, fell.measured, Some(fell.expected), fell.series.test.unit()))
}

/// In a VM, host copies that fell on a clean link are laid to the host.
fn on_a_shared_host(bundle: &Bundle, comparison: &Comparison, fell: Shortfall) -> Shortfall {
    let is_clean = |node: &Node| fell.series.gpus.iter().all(|&gpu| host::is_clean_in_a_vm(&node.facts, gpu));
    let node = comparison.node.and_then(|index| bundle.nodes.get(index));
    let applies = fell.series.test.path() == TrafficPath::Host && node.is_some_and(is_clean);
    if applies { Shortfall { parts: vec![Part::Host], ..fell } } else { fell }
}

fn new_failures<'a>(
    bundle: &Bundle,
    baseline: &Baseline,
    comparison: &Comparison,
    own: &'a [Finding],
) -> Vec<NewFailure<'a>> {
    let name = name_of(bundle, comparison);
    let if_new = |failure: &'a Finding| {
        let parts = failure.subjects.iter().filter_map(|part| within(name, comparison, bundle, part)).collect_vec();
        let here =
            !parts.is_empty() || (failure.subjects.is_empty() && comparison.node.is_none() == bundle.spans_nodes());
        (here && !failed_before(baseline, comparison, &failure.rule, &parts)).then_some((&failure.rule, parts))
    };
    own.iter().filter(|finding| finding.severity == Severity::Fail).filter_map(if_new).collect()
}

fn finding(
    name: Option<&str>,
    comparison: &Comparison,
    failures: &[NewFailure],
    losses: &[(Part, String)],
    shortfalls: &[Shortfall],
) -> Option<Finding> {
    let mut known = failures.iter().flat_map(|(_, parts)| parts.clone()).collect_vec();
    let mut reasons = failures.iter().map(|(rule, _)| format!("{rule} is new since the baseline")).collect_vec();
    for (part, loss) in losses {
        reasons.push(loss.clone());
        if !known.iter().any(|known| known.covers(part)) {
            known.push(part.clone());
        }
    }
    // A new failure's own finding says what to do, and nothing here should outrank it.
    let action = match (&comparison.changes[..], losses) {
        _ if !failures.is_empty() => Action::None,
        ([], []) => Action::Retry,
        ([], _) => Action::Repair,
        _ => Action::FixConfig,
    };
    let reasons = reasons.into_iter().unique().chain(shortfalls.iter().map(|fell| fell.describe("the baseline's")));
    let mut reasons = reasons.map(|reason| name.map_or(reason.clone(), |name| format!("{name}: {reason}")));
    let mut finding = with_details(RULE.finding(Severity::Fail, reasons.next()?), reasons).action(action);
    if let Some(Shortfall { series, measured, expected, .. }) = shortfalls.first() {
        finding = finding.figure(series.test.path(), *measured, Some(*expected), series.test.unit());
    }
    if comparison.changes.is_empty() {
        finding.next_steps[1] = "No software or setting changed: look for other load, heat, or a failing part.".into();
    }
    // The very parts that passed before have not been shown to fail under the earlier software.
    let software = comparison.changes.iter().map(digest::software_part).collect::<Option<Vec<_>>>();
    let software = software.filter(|_| !comparison.twin);
    let parts =
        blame::together(known, shortfalls).into_iter().chain(software.into_iter().flatten()).unique().collect_vec();
    Some(finding.about(parts.iter().map(|part| name.map_or(part.clone(), |name| part.on(name)))))
}

/// The part as this comparison knows it, unless it is another's.
fn within(name: Option<&str>, comparison: &Comparison, bundle: &Bundle, part: &Part) -> Option<Part> {
    match part {
        Part::Within(node, inner) => (Some(node.as_str()) == name).then(|| (**inner).clone()),
        Part::Node(node) if bundle.spans_nodes() && bundle.nodes.iter().any(|known| known.name == *node) => {
            (Some(node.as_str()) == name).then(|| part.clone())
        }
        _ => (comparison.node.is_none() == bundle.spans_nodes()).then(|| part.clone()),
    }
}

fn failed_before(baseline: &Baseline, comparison: &Comparison, rule: &RuleId, parts: &[Part]) -> bool {
    let counterpart = comparison.counterpart.and_then(|index| baseline.nodes.get(index)).map(|node| &node.name);
    let rename = |id: GpuId| comparison.renamed.get(&id).copied().unwrap_or(id);
    let as_now = |part: &Part| match part {
        Part::Within(node, _) if Some(node) != counterpart => None,
        Part::Within(_, inner) => Some((**inner).clone()),
        _ => Some(part.clone()),
    };
    let same_rule = baseline.failures.iter().filter(|failure| failure.rule == *rule).collect_vec();
    let before = same_rule.iter().flat_map(|failure| &failure.subjects).filter_map(as_now).collect_vec();
    let covers = |old: &Part, part: &Part| match old {
        Part::Gpu(id) => Part::Gpu(rename(*id)).covers(part),
        _ => old.covers(part),
    };
    !same_rule.is_empty() && parts.iter().all(|part| before.iter().any(|old| covers(old, part)))
}

/// The text of the check.
pub fn seen(baseline: &Baseline, comparisons: &[Comparison]) -> String {
    let shifts = || comparisons.iter().flat_map(|comparison| &comparison.shifts);
    let twin = comparisons.iter().any(|comparison| comparison.twin && !comparison.renamed.is_empty());
    let steady = shifts().filter(|shift| shift.series.test.is_steady());
    let largest = match steady.map(|shift| shift.worse() * 100.0).reduce(f64::max) {
        Some(drop) => format!(", largest drop {:.1}%", drop.max(0.0)),
        None => String::new(),
    };
    let (figures, how) = (plural(shifts().count(), "figure"), if twin { " (a twin)" } else { "" });
    format!("{figures} against {}{how}{largest}", baseline.file)
}

//! A policy's say over what the rules found: severities, waivers, and checks that must have run.

use itertools::Itertools;
use jiff::tz::TimeZone;

use super::run::run_incomplete;
use crate::model::{
    Action, Bundle, CheckResult, CheckStatus, Command, Finding, GpuId, Node, Part, PartHistory, Place, Severity, Waiver,
};

/// `node` is the one whose parts the finding names, unless they name their node themselves. Applying it twice does no harm.
pub fn apply(bundle: &Bundle, node: Option<&Node>, finding: &mut Finding) {
    let Some(policy) = &bundle.request.policy else { return };
    if finding.original_severity.is_some() || finding.severity == Severity::Info {
        return;
    }
    let original = finding.severity;
    // What could not be tested can be made worse, but never a pass.
    let untested = original == Severity::Inconclusive;
    if let Some(&severity) = policy.severity.get(&finding.rule).filter(|&&severity| !untested || severity > original) {
        finding.original_severity = Some(original);
        finding.severity = severity;
        finding
            .details
            .extend((severity != original).then(|| format!("the policy makes this {severity}, not {original}")));
    }
    if untested {
        return;
    }
    let today = TimeZone::UTC.to_datetime(bundle.time).date();
    let (rule, path) = (finding.rule.clone(), finding.path);
    let waivers =
        policy.waivers.iter().filter(|waiver| waiver.rule == rule && waiver.path.is_none_or(|own| Some(own) == path));
    for waiver in waivers.sorted_by_key(|waiver| waiver.expires < today) {
        let covered = |part: &Part| waiver.subject.as_ref().is_none_or(|subject| covers(bundle, node, subject, part));
        let (waived, rest): (Vec<_>, Vec<_>) = finding.subjects.iter().cloned().partition(covered);
        let whole_node =
            || waiver.subject.is_none() || node.is_some_and(|node| covered(&Part::Node(node.name.clone())));
        if waived.is_empty() && !(rest.is_empty() && whole_node()) {
            continue;
        }
        finding.original_severity = Some(original);
        let Waiver { expires, reason, .. } = waiver;
        if *expires < today {
            finding.details.push(format!("a waiver ended on {expires}: {reason}"));
        } else if rest.is_empty() {
            finding.details.push(format!("waived until {expires}, and otherwise {}: {reason}", finding.severity));
            (finding.severity, finding.waiver) = (Severity::Info, Some(waiver.clone()));
            return;
        } else {
            finding.details.push(format!("waived for {} until {expires}: {reason}", waived.iter().join(", ")));
            finding.subjects = rest;
        }
    }
}

fn covers(bundle: &Bundle, node: Option<&Node>, subject: &Part, named: &Part) -> bool {
    let (name, part) = named.split();
    let node = name.map_or(node, |name| bundle.nodes.iter().find(|node| node.name == name));
    // A history holds no nodes, and names no host if it has only one.
    let only_host = bundle.history.as_ref().and_then(|history| history.hosts.iter().exactly_one().ok());
    let host = name.or(node.map(|node| &*node.name)).or(only_host.map(|host| &*host.name));
    let is_on = |name: &String| match part {
        Part::Node(own) => own == name,
        _ => host == Some(name),
    };
    let mut places = bundle.history.iter().flat_map(|history| &history.parts).filter_map(PartHistory::place);
    let is_at = |place: &Place, gpu| Some(&*place.host) == host && place.bus_id.map(GpuId::Bus) == Some(gpu);
    match subject {
        Part::Node(name) => is_on(name),
        Part::Within(name, inner) => is_on(name) && covers(bundle, node, inner, named),
        // In a VM, a GPU's slow host copies are laid to the host.
        Part::Gpu(_) if *part == Part::Host => true,
        Part::Gpu(id) if places.any(|place| place.part == *part && is_at(place, *id)) => true,
        // A bus id names the same GPU inside a container, where its index differs.
        Part::Gpu(id) => part.gpus().contains(&node.and_then(|node| node.facts.gpu(*id)).map_or(*id, |gpu| gpu.id)),
        _ => subject == part,
    }
}

/// Only `run` and `cluster` set out to make every check, so only there is an absent one as bad as a skipped one.
pub fn missed_checks(bundle: &Bundle, checks: &[CheckResult]) -> Option<Finding> {
    let policy = bundle.request.policy.as_ref().filter(|_| bundle.nodes.iter().any(Node::is_live))?;
    let makes_all = matches!(bundle.command, Command::Run | Command::Cluster)
        && bundle.nodes.iter().any(|node| node.summary.is_none());
    let missed = policy.checks.required.iter().unique().filter_map(|name| {
        let mut made = checks.iter().filter(|check| check.name == *name).peekable();
        if made.peek().is_none() {
            return makes_all.then(|| format!("{name} (there was nothing to check)"));
        }
        let skipped = made.find(|check| check.status == CheckStatus::Skipped)?;
        let on = skipped.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        Some(format!("{name}{on} ({})", skipped.reason))
    });
    let missed = Some(missed.format(", ").to_string()).filter(|missed| !missed.is_empty())?;
    let finding = run_incomplete::RULE
        .finding(Severity::Inconclusive, format!("the policy requires checks that were not made: {missed}"));
    let step = "Give fabcheck what those checks need, or take them out of the policy.";
    Some(finding.action(Action::FixConfig).only_step(step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::adapters::tests::{bundle_of, machine};
    use crate::model::{GpuIndex, RuleId, Status, TrafficPath, Unit};
    use crate::rules::{by_id, conclude};

    fn judged(policy: &str, severity: Severity, gpus: &[u32], checks: Vec<CheckResult>) -> Bundle {
        let mut bundle = bundle_of(vec![Node { name: "a".into(), ..machine(2, 1, 0) }]);
        bundle.request.policy = Some(crate::parse::policy::parse("p", policy, &["memlock"]).unwrap());
        let slow = by_id(&RuleId::LowBandwidth).unwrap().finding(severity, "slow");
        let slow = slow.figure(TrafficPath::Host, 1.0, None, Unit::Gbps);
        conclude(&mut bundle, vec![slow.about(gpus.iter().map(|&gpu| Part::gpu(GpuIndex(gpu))))], checks);
        bundle
    }

    fn waiver(lines: &str) -> String {
        format!("[[waivers]]\nrule = 'low-bandwidth'\nreason = 'riser'\nexpires = 1970-01-01\n{lines}\n")
    }

    #[test]
    fn a_waiver_holds_only_for_its_path_its_part_and_its_time() {
        for (policy, status) in [
            (waiver(""), Status::Pass),
            (waiver("path = 'host'\nsubject = 'gpu:1'"), Status::Pass),
            (waiver("subject = 'gpu:0000:01:01.0'"), Status::Pass),
            (waiver("subject = 'node:a'"), Status::Pass),
            (waiver("subject = 'node:a/gpu:1'"), Status::Pass),
            (waiver("subject = 'node:b/gpu:1'"), Status::Fail),
            (waiver("subject = 'gpu:0'"), Status::Fail),
            (waiver("subject = 'config'"), Status::Fail),
            (waiver("path = 'peer'"), Status::Fail),
            (waiver("").replace("1970-01-01", "1969-12-31"), Status::Fail),
        ] {
            let bundle = judged(&policy, Severity::Fail, &[1], Vec::new());
            assert_eq!(bundle.verdict.status, status, "{policy}");
            assert_eq!(bundle.verdict.summary.contains("waived"), status == Status::Pass);
            assert_eq!(bundle.findings[0].waiver.is_some(), status == Status::Pass);
        }
    }

    #[test]
    fn a_waiver_for_one_gpu_leaves_the_other_suspect() {
        let bundle = judged(&waiver("subject = 'gpu:1'"), Severity::Fail, &[0, 1], Vec::new());
        assert_eq!((bundle.verdict.status, bundle.verdict.suspects), (Status::Fail, vec![Part::gpu(GpuIndex(0))]));
    }

    #[test]
    fn a_policy_moves_severities_but_never_passes_the_untested() {
        for (to, from, status) in [
            ("warn", Severity::Fail, Status::Warn),
            ("fail", Severity::Warn, Status::Fail),
            ("fail", Severity::Info, Status::Pass),
            ("info", Severity::Inconclusive, Status::Inconclusive),
        ] {
            let bundle = judged(&format!("severity.low-bandwidth = '{to}'"), from, &[0], Vec::new());
            assert_eq!(bundle.verdict.status, status);
        }
        assert_eq!(judged(&waiver(""), Severity::Inconclusive, &[0], Vec::new()).verdict.status, Status::Inconclusive);
    }

    #[test]
    fn skipping_a_required_check_is_inconclusive() {
        for (status, verdict) in [(CheckStatus::Skipped, Status::Inconclusive), (CheckStatus::Pass, Status::Pass)] {
            let check = CheckResult { name: "memlock".into(), status, reason: String::new(), node: None };
            let bundle = judged("checks.required = ['memlock']", Severity::Info, &[0], vec![check]);
            assert_eq!(bundle.verdict.status, verdict);
        }
    }
}

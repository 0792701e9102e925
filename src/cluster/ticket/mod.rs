//! One node out of a cluster's bundle, as a bundle of its own that a vendor can open and judge.

mod find;
mod names;

use anyhow::Result;
pub use find::names_in;
use itertools::Itertools;
use names::Names;

use crate::analysis::compare::blamed::{Blamed, ByNode, absent_nodes};
use crate::analysis::compare::{baseline, figures};
use crate::model::{
    Action, Baseline, Bundle, CheckResult, CheckStatus, Cluster, Fault, Finding, Job, Node, Origin, Outcome, Part,
    Presence, RuleId, Severity, Status, Ticket,
};
use crate::rules::run::run_incomplete;
use crate::rules::{self, Scope};
use crate::text::plural;

const CHECK: &str = "cluster";

/// A node of a cluster is judged again, since the stored findings are merged with those of other nodes.
pub fn extract(mut bundle: Bundle, asked: &str) -> Result<Bundle> {
    let name = find::find(&bundle, asked)?.to_owned();
    let baseline = bundle.baseline.as_ref().map(|stored| baseline_of(&bundle, stored, &name));
    if bundle.cluster.as_ref().is_none_or(|cluster| cluster.members.is_empty()) {
        for node in &mut bundle.nodes {
            node.ticket.get_or_insert_default();
        }
        if bundle.baseline.as_ref().is_some_and(|stored| stored.nodes.len() > 1) {
            bundle.baseline = baseline;
            rules::judge(&mut bundle);
        }
        return Ok(bundle);
    }
    // The ticket applies these two itself.
    let strict = std::mem::take(&mut bundle.request.strict);
    bundle.baseline = None;
    rules::judge(&mut bundle);
    let node = node_of(&bundle, &name);
    bundle.request.strict = strict;
    let mut ticket = Bundle { host: name, nodes: vec![node], cluster: None, findings: Vec::new(), baseline, ..bundle };
    rules::judge(&mut ticket);
    Ok(ticket)
}

fn node_of(bundle: &Bundle, name: &str) -> Node {
    let names = Names::new(name, names_in(bundle).into_iter());
    let index = bundle.nodes.iter().position(|node| node.name == name);
    let absent = absent_nodes(bundle);
    let mut node = bundle.nodes.iter().chain(&absent).find(|node| node.name == name).cloned().unwrap_or_default();
    let own = match (&node.summary, index) {
        (None, Some(index)) => rules::inspect_node(&Scope::new(bundle, index)).0,
        (summary, _) => summary.iter().flat_map(|summary| summary.findings.clone()).collect(),
    };
    let by_node = ByNode::new(bundle);
    let across = by_node.of(name).filter(|it| is_across_nodes(it, &own)).enumerate();
    let mut findings = across.map(|(place, it)| narrowed(it, &names, name, place)).collect_vec();
    if index.is_none() && findings.iter().all(|it| it.severity != Severity::Inconclusive) {
        let finding = run_incomplete::RULE.finding(Severity::Inconclusive, "the node sent no evidence");
        findings.push(finding.citing(["/nodes/0/ticket".into()]));
    }
    if findings.is_empty() {
        forget_partners_failures(&mut node);
    }
    let cluster = bundle.cluster.as_ref();
    let figures = cluster.and_then(|cluster| figures::with_partners(cluster).remove(name)).unwrap_or_default();
    node.ticket = Some(Ticket { check: cluster.and_then(|it| check(it, name, &findings)), findings, figures });
    hide_partners(&mut node, &names);
    node
}

/// Whether the node's own evidence would not give the finding again.
fn is_across_nodes(Blamed { finding, severity, parts }: &Blamed, own: &[Finding]) -> bool {
    let cites = |part: &str| finding.evidence.iter().any(|place| place.contains(part));
    let alike = || own.iter().filter(|it| it.rule == finding.rule && it.severity >= *severity);
    let is_named = |part: &Part| matches!(part, Part::Node(_)) || alike().any(|it| it.subjects.contains(part));
    let is_own = alike().next().is_some() && parts.iter().all(is_named);
    cites("/cluster") || !is_own && (cites("/facts") || matches!(finding.rule, RuleId::Other(_)))
}

fn narrowed(Blamed { finding, severity, parts }: &Blamed, names: &Names, name: &str, place: usize) -> Finding {
    let evidence = vec![format!("/nodes/0/ticket/findings/{place}")];
    let mut own = Finding { severity: *severity, subjects: parts.clone(), evidence, ..(*finding).clone() };
    let is_shared = finding.subjects.is_empty() || finding.subjects.iter().any(|part| part.node() != Some(name));
    names.hide_in(&mut own, is_shared);
    if *severity < finding.severity {
        own = own.detail("the cluster failed with no node to blame, so this node is neither cleared nor convicted");
        (own.action, own.original_severity) = (Action::Retry, None);
    }
    own
}

fn check(cluster: &Cluster, name: &str, findings: &[Finding]) -> Option<CheckResult> {
    let (rank, member) = cluster.members.iter().find_position(|member| member.name == name)?;
    let trials = cluster.trials.iter().filter(|trial| trial.members.contains(&rank)).count();
    let trials = trials + cluster.wires.iter().filter(|trial| trial.members.contains(&rank)).count();
    let job = format!("a job of {}", plural(cluster.members.len(), "node"));
    let reason = match (&member.presence, &member.left_out, trials) {
        (Presence::NeverJoined, ..) => format!("never joined {job}"),
        (_, Some(why), _) => format!("was kept out of the collectives in {job}, since {why}"),
        (.., 0) => format!("ran no test with another node in {job}"),
        _ => format!("took part in {} across nodes in {job}", plural(trials, "test")),
    };
    let status = match findings.iter().map(|finding| Status::from(finding.severity)).max() {
        Some(worst) => worst.into(),
        None if trials == 0 => CheckStatus::Skipped,
        None => CheckStatus::Pass,
    };
    Some(CheckResult { name: CHECK.into(), status, reason, node: None })
}

/// The errors that a node met in tests that were laid to its partners are theirs. For it, those tests were cut short.
fn forget_partners_failures(node: &mut Node) {
    for (index, attempt) in node.attempts.iter_mut().enumerate().filter(|(_, it)| it.job.spans_nodes()) {
        let Some(call) = attempt.outcome.call().cloned() else { continue };
        attempt.outcome = Outcome::CutShort { call };
        (attempt.workers, attempt.logs) = Default::default();
        node.facts.forget(&Origin::Attempt(index));
    }
    let across = |origin: &Origin| matches!(origin, Origin::Attempt(at) if node.attempts.get(*at).is_some_and(|it| it.job.spans_nodes()));
    node.facts.collectives.retain(|it| !(across(&it.origin) && it.wrong > Some(0)));
}

fn hide_partners(node: &mut Node, names: &Names) {
    for attempt in node.attempts.iter_mut().filter(|attempt| attempt.job.spans_nodes()) {
        if let Job::Collective(job) = &mut attempt.job {
            job.span.iter_mut().flat_map(|span| &mut span.nodes).for_each(|name| *name = names.hide(name));
        }
        attempt.logs.iter_mut().for_each(|log| log.text = names.hide(&log.text));
    }
    node.facts.log_events.iter_mut().for_each(|event| event.text = names.hide(&event.text));
}

/// Leaves of the baseline only the node that this one is compared with.
fn baseline_of(bundle: &Bundle, stored: &Baseline, name: &str) -> Baseline {
    let is_own = |index: usize| bundle.nodes[index].name == name;
    let own = baseline::compare(bundle, stored).into_iter().find(|it| it.node.is_some_and(is_own));
    let old = own.and_then(|it| stored.nodes.get(it.counterpart?));
    let old_name = old.map_or("", |old| &old.name);
    let names = Names::new(old_name, stored.nodes.iter().map(|node| &*node.name));
    let narrowed = |fault: &Fault| {
        let is_own = |part: &&Part| part.node().is_none_or(|node| node == old_name);
        let subjects = fault.subjects.iter().filter(is_own).map(|part| part.split().1.clone()).collect_vec();
        let is_kept = !subjects.is_empty() || fault.subjects.is_empty();
        is_kept.then(|| Fault { subjects, message: names.hide(&fault.message), ..fault.clone() })
    };
    let failures = stored.failures.iter().filter_map(narrowed).collect();
    Baseline { nodes: Vec::from_iter(old.cloned()), failures, figures: Vec::new(), ..stored.clone() }
}

//! Who was there to the end, and whether all that was asked for was tested.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::ClusterScope;
use crate::analysis::{TrialStatus, off_their_rail};
use crate::model::{
    Action, CheckResult, Ending, Finding, Lane, Member, Outcome, Part, Presence, RuleId, Severity, Stage, Trial,
};
use crate::rules::CheckOutcome;
use crate::rules::nccl::ranks_not_joined;
use crate::rules::network::peer_unreachable;
use crate::rules::rule::worst;
use crate::rules::run::run_incomplete;
use crate::text::some_of;

const MAX_DETAILS: usize = 4;

pub fn inspect(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let members = &scope.cluster.members;
    let mut found: Vec<_> = [absent(scope), lost(scope), stopped(scope, findings)].into_iter().flatten().collect();
    if findings.iter().chain(&found).all(|finding| finding.severity <= Severity::Warn) {
        found.extend(untested(scope));
    }
    let severity = worst(&found);
    findings.extend(found);
    let joined = members.iter().filter(|member| member.presence != Presence::NeverJoined).count();
    let mut text = format!("{joined} of {} joined under {}", members.len(), scope.cluster.launcher);
    let left_out = members.iter().filter(|member| member.left_out.is_some()).map(|member| &member.name).collect_vec();
    if !left_out.is_empty() {
        text += &format!("; tested only alone: {}", some_of(left_out));
    }
    let outcome = if members.is_empty() {
        CheckOutcome::Skipped("this node ended alone".into())
    } else {
        CheckOutcome::Seen(text)
    };
    outcome.result("nodes", severity)
}

fn having<'a>(scope: &ClusterScope<'a>, test: fn(&Presence) -> bool) -> Option<Vec<(usize, &'a Member)>> {
    let found = scope.cluster.members.iter().enumerate().filter(|(_, member)| test(&member.presence)).collect_vec();
    (!found.is_empty()).then_some(found)
}

fn about(finding: Finding, members: &[(usize, &Member)]) -> Finding {
    let mut finding = finding.about(members.iter().map(|(_, member)| Part::Node(member.name.clone())));
    finding.evidence.extend(members.iter().map(|(rank, _)| format!("/cluster/members/{rank}")));
    finding
}

fn absent(scope: &ClusterScope) -> Option<Finding> {
    let absent = having(scope, |presence| *presence == Presence::NeverJoined)?;
    let name = |(rank, member): &(usize, &Member)| {
        if member.host.is_some() { member.name.clone() } else { format!("rank {rank}") }
    };
    let names = some_of(absent.iter().map(name));
    let message = format!("{} of {} nodes never joined: {names}", absent.len(), scope.cluster.members.len());
    let mut finding = ranks_not_joined::RULE.finding(Severity::Inconclusive, message).action(Action::Retry);
    finding.details.extend(scope.cluster.refusals.iter().map(|why| format!("a connection was refused: {why}")));
    let step = "Check that these tasks started, have the same FABCHECK_TOKEN and can reach the leader's port.";
    Some(about(finding.only_step(step), &absent))
}

fn lost(scope: &ClusterScope) -> Option<Finding> {
    let lost = having(scope, |presence| matches!(presence, Presence::Lost { .. }))?;
    let Presence::Lost { how, during } = &lost[0].1.presence else { return None };
    let names = some_of(lost.iter().map(|(_, member)| &member.name));
    let finding = peer_unreachable::RULE
        .finding(Severity::Fail, format!("{names} dropped out during {during}: {how}"))
        .only_step("Look on that node for a reboot, a kernel panic, an out-of-memory kill or a network outage.")
        .action(Action::Retry);
    Some(about(finding, &lost))
}

fn incomplete(message: String) -> Finding {
    run_incomplete::RULE.finding(Severity::Inconclusive, message).citing(["/cluster".into()])
}

/// Reports a job that stopped early, and absorbs the nodes' own findings about the same stop.
fn stopped(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<Finding> {
    let cluster = scope.cluster;
    if let Some(why) = &cluster.cut_short {
        let all_sent = cluster.trials.iter().rev().flat_map(|trial| &trial.by_member);
        let mut cut = all_sent.filter(|sent| matches!(sent.outcome, Outcome::CutShort { .. }));
        let during = cut.next().and_then(|sent| sent.outcome.call()).map(|call| format!(" during {}", call.name));
        let message = format!("the tests across nodes did not finish: {why}{}", during.unwrap_or_default());
        let was_cut = |part: &Part| match part {
            Part::Node(name) => scope.node(name).is_some_and(|(_, node)| node.ending != Some(Ending::Finished)),
            _ => false,
        };
        let own = findings.extract_if(.., |it| it.rule == RuleId::RunIncomplete && it.subjects.iter().any(was_cut));
        let own = own.collect_vec().into_iter().take(MAX_DETAILS);
        return Some(own.fold(incomplete(message), |finding, own| {
            finding.detail(format!("{}: {}", some_of(&own.subjects), own.message)).citing(own.evidence)
        }));
    }
    let left = having(scope, |presence| *presence == Presence::Left)?;
    let names = some_of(left.iter().map(|(_, member)| &member.name));
    Some(about(incomplete(format!("{names} left early, on a signal or an error of usage")), &left))
}

/// The last guard against a pass for a node or a rail that carried nothing.
fn untested(scope: &ClusterScope) -> Option<Finding> {
    let cluster = scope.cluster;
    if !scope.bundle.request.wants(Stage::Nccl) || cluster.members.len() < 2 {
        return None;
    }
    let places = |trial: &Trial| trial.members.iter().map(|&member| (member, trial.lane)).collect_vec();
    let decided = scope.blame.trials().filter(|(trial, status)| {
        **status != TrialStatus::Void || !off_their_rail(trial).is_empty() || trial.is_refused()
    });
    let tested: BTreeSet<_> = decided.flat_map(|(trial, _)| places(trial)).collect();
    let wanted = (0..cluster.members.len())
        .map(|member| (member, Lane::default()))
        .chain(cluster.trials.iter().flat_map(places));
    let missed =
        wanted.filter(|place| !tested.contains(place)).map(|(member, _)| cluster.name(member)).unique().collect_vec();
    let reason = cluster.trials.iter().flat_map(|trial| &trial.by_member).find_map(|sent| match &sent.outcome {
        Outcome::NotStarted { reason } => Some(reason.clone()),
        Outcome::Killed { .. } => Some(format!("a worker on {} was killed", cluster.name(sent.member))),
        _ => None,
    });
    let mut finding = incomplete(format!("the collectives across nodes did not all run on {}", some_of(&missed)));
    finding.details.extend(reason);
    let left_out = cluster.members.iter().find_map(|it| Some(format!("{}: {}", it.name, it.left_out.as_ref()?)));
    finding.details.extend(left_out);
    (!missed.is_empty()).then_some(finding)
}

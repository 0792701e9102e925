//! Findings on what the trials moved: wrong bytes, hangs, errors and speed.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::cases::{Case, cases};
use super::cite_trial;
use crate::analysis::cluster::expect::{expectation, figure};
use crate::analysis::cluster::twins;
use crate::analysis::{Aspect, Blame, Slowness, TrialStatus, measurement, went_wrong};
use crate::model::{
    Action, CheckResult, Cluster, Finding, LogEvent, MemberResult, Outcome, Part, Purpose, RuleId, Severity,
    TrafficPath, Trial, TrialKind, Unit,
};
use crate::rules::log_events::usual_subject;
use crate::rules::nccl::{collective_timeout, nccl_error};
use crate::rules::network::net_errors;
use crate::rules::repair_steps::CHECK_NETWORK;
use crate::rules::rule::worst;
use crate::rules::run::worker_crash;
use crate::rules::traffic::{data_corruption, high_latency, low_bandwidth};
use crate::rules::{CheckOutcome, by_id, incident, worker_failure};
use crate::text::{rate_range, some_of};

const MAX_CITED: usize = 16;
const RESEAT_TRAY: &str = "If they are clean, reseat that GPU's tray, and have its cable cartridge checked.";

pub fn inspect(blame: &Blame, findings: &mut Vec<Finding>) -> Vec<CheckResult> {
    let mut overall = None;
    for case in cases(blame) {
        let Some(found) = finding(blame, &case) else { continue };
        overall = overall.max(Some(found.severity));
        let found = onto_slow_pcie(blame.cluster, findings, found);
        findings.push(found.citing(case.trials.iter().rev().take(MAX_CITED).map(|&trial| cite_trial(trial))));
    }
    let doubts = super::doubts::inspect(blame, overall.is_some());
    overall = overall.max(worst(&doubts));
    findings.extend(doubts);
    let rows = [
        (TrialKind::Whole, "all-nodes"),
        (TrialKind::Group, "node-groups"),
        (TrialKind::Pair, "node-pairs"),
        (TrialKind::Rail, "rails"),
        (TrialKind::Gpu, "rack-gpus"),
        (TrialKind::Soak, "network-soak"),
    ];
    let rows = rows.into_iter().filter_map(|(kind, name)| row(blame, kind, name, overall));
    let has_soaked = blame.trials().any(|(trial, status)| trial.lane.soak && *status != TrialStatus::Void);
    let no_soak = CheckOutcome::Skipped("no two nodes were fit for it".into()).result("network-soak", None);
    rows.chain(no_soak.filter(|_| blame.request.soak_s.is_some() && !has_soaked))
        .chain(super::paths::checks(blame))
        .collect()
}

/// A rail is no faster than the PCIe links of its GPU and its adapter. If one of those is known to be degraded, the slow
/// rail is laid to that part, whose finding then absorbs this one.
fn onto_slow_pcie(cluster: &Cluster, known: &[Finding], found: Finding) -> Finding {
    let degraded = known.iter().filter(|it| it.rule == RuleId::PcieDegraded).flat_map(|it| &it.subjects);
    let everywhere = found.subjects == [Part::Fabric];
    let serves = |part: &&Part| {
        let Some(member) = cluster.members.iter().find(|member| part.node() == Some(&member.name)) else {
            return false;
        };
        member.profile.rails.iter().any(|rail| {
            let adapters = rail.ports.iter().map(|(name, _)| Part::Nic(name.clone()).on(&member.name)).collect_vec();
            let is_on_rail = adapters.contains(part) || Part::gpu(rail.gpu).on(&member.name) == **part;
            is_on_rail && (everywhere || adapters.iter().any(|adapter| found.subjects.contains(adapter)))
        })
    };
    let subjects = degraded.filter(|_| found.rule == RuleId::LowBandwidth).filter(serves).cloned().collect_vec();
    // Of two nodes, both ends of a slow rail are named.
    let adapters = found.subjects.iter().map(Part::node).counts().into_values().max().unwrap_or(0);
    let nodes = subjects.iter().map(Part::node).unique().count();
    let explains_all = if everywhere { nodes >= cluster.fit().count() } else { subjects.len() >= adapters };
    if nodes > 0 && explains_all { Finding { subjects, ..found } } else { found }
}

fn finding(blame: &Blame, case: &Case) -> Option<Finding> {
    let weight = |&index: &usize| match &blame.statuses[index] {
        TrialStatus::Corrupt => 4,
        TrialStatus::Broken => 3,
        TrialStatus::Slow(shortfall) if shortfall.severity == Severity::Fail => 2,
        _ => 1,
    };
    let index = case.trials.iter().copied().max_by_key(weight)?;
    let trial = &blame.cluster.trials[index];
    let circumstance =
        trial.lane.path.map(|path| format!(", with {path},")).or(trial.lane.soak.then(|| ", in the soak,".into()));
    let case = &Case { place: format!("{}{}", case.place, circumstance.unwrap_or_default()), ..case.clone() };
    let found = match &blame.statuses[index] {
        TrialStatus::Corrupt => corrupt(blame, case, trial),
        TrialStatus::Slow(shortfall) => slow(blame, case, trial, shortfall)?,
        _ => broken(blame, case, trial)?,
    };
    let found = found.detail(&case.reasoning);
    let fails_for_all = |lane| blame.trials().all(|(other, status)| other.lane != lane || !status.has_passed());
    if let Some(path) = trial.lane.path.filter(|path| !path.uses_switches() && case.subjects == [Part::Fabric])
        && fails_for_all(trial.lane)
    {
        return Some(incident::in_software(found, &path.to_string()));
    }
    Some(if found.subjects.is_empty() { found.about(case.subjects.clone()) } else { found })
}

fn corrupt(blame: &Blame, case: &Case, trial: &Trial) -> Finding {
    let wrong = measurement::of_trial(blame.cluster, trial).into_iter().flatten().filter(|it| it.wrong.is_some());
    let seen_by = wrong.flat_map(|it| it.endpoints).filter_map(|endpoint| endpoint.node).unique();
    data_corruption::RULE
        .finding(Severity::Fail, format!("collectives {} gave wrong data", case.place))
        .brief("collectives gave wrong data")
        .detail(format!("wrong elements arrived on {}", some_of(seen_by)))
        .only_step(data_corruption::ON_THE_NETWORK)
}

fn slow(blame: &Blame, case: &Case, trial: &Trial, shortfall: &Slowness) -> Option<Finding> {
    let Slowness { aspect, measured, expected, ratio, .. } = shortfall;
    let collective = if let Aspect::Named(named) = aspect { *named } else { figure(blame.cluster, trial)?.collective };
    let place = &case.place;
    let (rule, message) = match aspect {
        Aspect::Bandwidth | Aspect::Named(_) => {
            (&low_bandwidth::RULE, format!("{collective} {place} gave {measured:.1} GB/s, {ratio}"))
        }
        Aspect::Alltoall => (&low_bandwidth::RULE, format!("alltoall {place} gave {measured:.1} GB/s, {ratio}")),
        Aspect::Latency => (&high_latency::RULE, format!("a small all_reduce {place} took {measured:.1} us, {ratio}")),
        Aspect::Loss => (&net_errors::RULE, format!("collectives {place} sent {measured} packets again, {ratio}")),
    };
    let found = if case.repeated {
        rule.finding(shortfall.severity, message)
    } else {
        rule.finding(Severity::Inconclusive, message + ", and was not measured again")
    };
    let found = match aspect {
        Aspect::Bandwidth | Aspect::Named(_) | Aspect::Alltoall => {
            found.figure(TrafficPath::Net, *measured, Some(*expected), Unit::Gbps)
        }
        Aspect::Latency => found.figure(TrafficPath::Net, measured * 1e3, Some(expected * 1e3), Unit::Ns),
        Aspect::Loss => {
            Finding { path: Some(TrafficPath::Net), ..found.brief(format!("{measured} packets sent again")) }
        }
    };
    let over_nvlink = trial.by_member.iter().all(|sent| sent.transport.is_all_nvlink());
    let step = if over_nvlink { "Check the rack's NVLink switches and their error counters." } else { CHECK_NETWORK };
    let is_a_gpus = over_nvlink && case.subjects.iter().any(|part| matches!(part.split().1, Part::Gpu(_)));
    Some(if is_a_gpus { found.only_step(RESEAT_TRAY).first_step(step) } else { found.only_step(step) })
}

fn broken(blame: &Blame, case: &Case, trial: &Trial) -> Option<Finding> {
    let blamed = |sent: &MemberResult| {
        let node = Part::Node(blame.cluster.name(sent.member).into());
        case.subjects.iter().any(|subject| subject.covers(&node))
    };
    // One member's crash shows as errors on the others, and an error shows as hangs. So prefer a crash, then an error.
    let telling = |sent: &&MemberResult| {
        let crashed = matches!(sent.outcome, Outcome::Crashed { .. });
        (crashed, cause(sent).is_some(), sent.outcome.error().is_some(), blamed(sent))
    };
    let sent = trial.by_member.iter().filter(|sent| went_wrong(&sent.outcome)).max_by_key(telling)?;
    let (place, node) = (&case.place, blame.cluster.name(sent.member));
    let (rule, message) = match &sent.outcome {
        Outcome::Hung { call, waited_s } => {
            (&collective_timeout::RULE, format!("{} {place} made no progress for {waited_s:.0} s", call.name))
        }
        Outcome::Crashed { call, how } => {
            (&worker_crash::RULE, format!("a worker on {node} died in {} {place}: {how}", call.name))
        }
        outcome => (&nccl_error::RULE, format!("NCCL failed {place}: {}", outcome.error()?)),
    };
    let Some((event, rule)) = cause(sent).and_then(|event| Some((event, by_id(event.rule.as_ref()?)?))) else {
        let step =
            "Check that NCCL_SOCKET_IFNAME names a network that all nodes share, and that no firewall blocks it.";
        let found = rule.finding(Severity::Fail, message).only_step(CHECK_NETWORK).first_step(step);
        let found = worker_failure::with_brief(found, &sent.outcome);
        // Resetting GPUs does nothing for the network.
        return Some(if case.subjects == [Part::Fabric] { found.action(Action::Retry) } else { found });
    };
    let found = rule.finding(Severity::Fail, format!("{}, {place}", event.meaning)).detail(&event.text).detail(message);
    let no_data_port = blame.cluster.members.get(sent.member).is_some_and(|member| member.profile.rails.is_empty());
    let found = if no_data_port && sent.transport.network.as_deref() == Some("IB") {
        let ports = some_of(&sent.transport.devices);
        let message = format!("NCCL could not connect {place}: it used {ports}, and {node} has no data port up");
        Finding { message, ..found }.only_step("Leave those ports out with NCCL_IB_HCA, or set NCCL_IB_DISABLE=1.")
    } else {
        found
    };
    let one_node = case.subjects.len() == 1 && case.subjects != [Part::Fabric];
    Some(found.about(usual_subject(&rule.id).filter(|_| !one_node)))
}

/// A log line that says more than that NCCL failed.
fn cause(sent: &MemberResult) -> Option<&LogEvent> {
    let names_a_cause = |event: &&LogEvent| event.rule.as_ref().is_some_and(|rule| *rule != RuleId::NcclError);
    sent.log_events.iter().filter(names_a_cause).find(|event| event.severity == Some(Severity::Fail))
}

fn row(blame: &Blame, kind: TrialKind, name: &'static str, overall: Option<Severity>) -> Option<CheckResult> {
    let cluster = blame.cluster;
    let of_kind = |(trial, status): &(&Trial, &TrialStatus)| {
        trial.kind == kind && trial.purpose == Purpose::Measure && **status != TrialStatus::Void
    };
    let trials: Vec<_> = blame.trials().filter(of_kind).collect();
    let &(first, _) = trials.first()?;
    let nodes: BTreeSet<_> = trials.iter().flat_map(|(trial, _)| &trial.members).collect();
    let lanes = trials.iter().map(|(trial, _)| trial.lane).unique().count();
    let mut text = match kind {
        TrialKind::Whole => format!("{} nodes", first.members.len()),
        TrialKind::Rail | TrialKind::Gpu => format!("{lanes} on each of {} nodes", nodes.len()),
        TrialKind::Soak => format!("{} s on {} nodes", blame.request.soak_s.unwrap_or(0.0), nodes.len()),
        _ => format!("{} among {} nodes", trials.len(), nodes.len()),
    };
    let figures: Vec<_> = trials.iter().filter_map(|(trial, _)| figure(cluster, trial)).collect();
    let speeds = || figures.iter().map(|figure| figure.busbw_gbps);
    if let (Some(least), Some(most)) = (speeds().reduce(f64::min), speeds().reduce(f64::max)) {
        let range = if most - least < 0.05 { format!("{least:.1}") } else { format!("{least:.1} to {most:.1}") };
        text += &format!(", {} {range} GB/s", figures[0].collective);
        text += &match figure(cluster, first).and_then(|speed| expectation(blame.request, cluster, first, &speed)) {
            Some(expected) if range.contains(' ') => format!(", from {}", expected.describe(least)),
            Some(expected) => format!(", {}", expected.describe(least)),
            None => ", with no floor to judge it by".into(),
        };
    } else if trials.iter().all(|(_, status)| status.has_passed()) {
        let shared = nodes.iter().any(|&&member| cluster.members.get(member).is_some_and(|it| it.shares_gpu));
        text += if shared { " that share GPUs, so speed is not judged" } else { ", speed not judged" };
    }
    let twins = |aspect| trials.iter().filter_map(move |(trial, _)| twins::figure(trial, aspect));
    if kind == TrialKind::Pair {
        text.extend(rate_range(twins(Aspect::Alltoall)).map(|range| format!("; alltoall {range} GB/s")));
        text.extend(rate_range(twins(Aspect::Latency).map(f64::recip)).map(|range| format!("; latency {range} us")));
    }
    let bad = trials.iter().filter(|(_, status)| status.is_bad()).count();
    if bad > 0 {
        text += &if overall.is_some() { format!("; {bad} of {} bad", trials.len()) } else { "; retest passed".into() };
    }
    let unjudged = trials.iter().any(|(_, status)| matches!(status, TrialStatus::Unjudged(_)));
    CheckOutcome::Seen(text).result(name, overall.filter(|_| bad > 0 || unjudged))
}

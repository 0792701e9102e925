//! Trials that blame nobody, and yet do not show that the network is sound.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{cases, cite_trial};
use crate::analysis::cluster::expect::{expectation, figure};
use crate::analysis::{Aspect, Blame, Doubt, TrialStatus};
use crate::model::{Finding, Part, Purpose, Severity, TaskRank, TrafficPath};
use crate::rules::network::net_errors;
use crate::rules::repair_steps::CHECK_NETWORK;
use crate::rules::run::host_busy;
use crate::rules::traffic::{low_bandwidth, unstable_bandwidth};
use crate::text::some_of;

/// A trial that was cleared counts as unstable if it had been under this fraction of the expected speed.
const FAR_SLOWER: f64 = 0.75;

/// `blamed` tells that the trials have a finding already. Its suspects also make their partners' first trials slow.
pub fn inspect(blame: &Blame, blamed: bool) -> Vec<Finding> {
    [too_fast(blame), too_few_cpus(blame), unstable(blame).or_else(|| sagged(blame)).filter(|_| !blamed)]
        .into_iter()
        .flatten()
        .collect()
}

fn first_with(blame: &Blame, doubt: Doubt) -> Option<usize> {
    blame.statuses.iter().position(|status| *status == TrialStatus::Unjudged(doubt))
}

fn too_fast(blame: &Blame) -> Option<Finding> {
    let (cluster, index) = (blame.cluster, first_with(blame, Doubt::FasterThanItsLinks)?);
    let trial = &cluster.trials[index];
    let speed = figure(cluster, trial)?;
    let ratio = expectation(blame.request, cluster, trial, &speed)?.describe(speed.busbw_gbps);
    let names = some_of(trial.members.iter().map(|&member| cluster.name(member)));
    let what = format!("{} among {names} gave {:.1} GB/s, {ratio}", speed.collective, speed.busbw_gbps);
    Some(low_bandwidth::impossible(&what).citing([cite_trial(index)]))
}

fn too_few_cpus(blame: &Blame) -> Option<Finding> {
    let index = first_with(blame, Doubt::TooFewCpus)?;
    Some(host_busy::too_few_cpus(blame.cluster, "collectives across nodes were slow")?.citing([cite_trial(index)]))
}

/// Members that were far too slow in two rounds of the first pass, and then passed their retests.
fn unstable(blame: &Blame) -> Option<Finding> {
    let mut rounds: BTreeMap<TaskRank, BTreeSet<u32>> = BTreeMap::new();
    let mut last = None;
    for (index, (trial, status)) in blame.trials().enumerate().filter(|(_, (it, _))| it.purpose == Purpose::Measure) {
        if let TrialStatus::Slow(slow) = status
            && slow.aspect == Aspect::Bandwidth
            && !trial.lane.soak
            && slow.measured < FAR_SLOWER * slow.expected
        {
            trial.members.iter().for_each(|&member| rounds.entry(member).or_default().extend([trial.round]));
            last = Some((index, slow));
        }
    }
    let names =
        rounds.iter().filter(|(_, rounds)| rounds.len() > 1).map(|(&it, _)| blame.cluster.name(it)).collect_vec();
    let (index, slow) = last.filter(|_| !names.is_empty())?;
    let subjects = match names.len() > 2 && names.len() == blame.cluster.fit().count() {
        true => vec![Part::Fabric],
        false => names.iter().map(|&name| Part::Node(name.into())).collect(),
    };
    let message = format!(
        "collectives with {} were slow at first and clean in the retest; one gave {:.1} GB/s, {}",
        some_of(names),
        slow.measured,
        slow.ratio
    );
    let finding = unstable_bandwidth::RULE.finding(Severity::Warn, message).about(subjects).citing([cite_trial(index)]);
    Some(Finding { path: Some(TrafficPath::Net), ..finding })
}

/// A rail that sagged or lost packets in the soak, and not in the shorter retests. Either end may have caused it.
fn sagged(blame: &Blame) -> Option<Finding> {
    let (index, trial, slow) = blame.trials().enumerate().find_map(|(index, (trial, status))| match status {
        TrialStatus::Slow(slow) if trial.lane.soak => Some((index, trial, slow)),
        _ => None,
    })?;
    let (cluster, lanes) = (blame.cluster, [trial.lane]);
    let names = some_of(trial.members.iter().map(|&member| cluster.name(member)));
    let through = cases::through(cluster, *trial.members.first()?, &lanes);
    let (rule, what) = match slow.aspect {
        Aspect::Loss => (&net_errors::RULE, format!("sent {} packets again", slow.measured)),
        _ => (&unstable_bandwidth::RULE, format!("fell to {:.1} GB/s", slow.measured)),
    };
    let message =
        format!("in the soak, collectives among {names}{through} {what}, {}; the retests were clean", slow.ratio);
    let subjects = trial.members.iter().flat_map(|&member| cases::parts(cluster, member, &lanes));
    let finding = rule.finding(Severity::Warn, message).about(subjects).only_step(CHECK_NETWORK);
    Some(Finding { path: Some(TrafficPath::Net), ..finding.citing([cite_trial(index)]) })
}

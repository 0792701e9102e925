//! How each trial went.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::expect::{TrialSpeed, expectation, figure};
use crate::analysis::{Expectation, measurement, outlier};
use crate::model::{Cluster, MemberResult, Outcome, Purpose, Request, Severity, Trial, Unit};

#[derive(Debug, Clone, PartialEq)]
pub enum TrialStatus {
    /// It proves nothing: a member went away, or time ran out.
    Void,
    Good,
    Slow(Slowness),
    /// It hung, crashed or returned an error.
    Broken,
    Corrupt,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Slowness {
    pub severity: Severity,
    pub measured_gbps: f64,
    pub expected_gbps: f64,
    /// `30% of 8 x 50 GB/s`
    pub ratio: String,
}

impl TrialStatus {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Broken | Self::Corrupt)
    }

    pub fn is_bad(&self) -> bool {
        !matches!(self, Self::Void | Self::Good)
    }
}

/// Gives the status of each trial, in order.
pub fn statuses(request: &Request, cluster: &Cluster) -> Vec<TrialStatus> {
    let speed = |trial| Some((figure(cluster, trial)?, expectation(request, cluster, trial)));
    let speeds = cluster.trials.iter().map(speed).collect_vec();
    let mut like_trials: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for (trial, speed) in cluster.trials.iter().zip(&speeds).filter(|(trial, _)| trial.purpose == Purpose::Measure) {
        if let Some((result, _)) = speed {
            like_trials.entry(likeness(cluster, trial)).or_default().push(result.busbw_gbps);
        }
    }
    let usual: BTreeMap<_, _> =
        like_trials.into_iter().map(|(like, speeds)| (like, outlier::TRIALS.usual(speeds))).collect();
    let status = |(trial, speed): (&Trial, &Option<(TrialSpeed, Option<Expectation>)>)| {
        if let Some(status) = without_speed(cluster, trial) {
            return status;
        }
        let Some((figure, expected)) = speed else { return TrialStatus::Good };
        let against_links = expected.as_ref().and_then(|expected| shortfall(expected, figure.busbw_gbps));
        let against_others = || slowness_among(trial, figure.busbw_gbps, (*usual.get(&likeness(cluster, trial))?)?);
        against_links.or_else(against_others).map_or(TrialStatus::Good, TrialStatus::Slow)
    };
    cluster.trials.iter().zip(&speeds).map(status).collect()
}

fn without_speed(cluster: &Cluster, trial: &Trial) -> Option<TrialStatus> {
    let measured = measurement::of_trial(cluster, trial);
    let any = |test: fn(&MemberResult) -> bool| trial.by_member.iter().any(test);
    if measured.iter().flatten().any(|it| it.wrong.is_some()) {
        Some(TrialStatus::Corrupt)
    } else if trial.by_member.len() < trial.members.len() || any(|sent| sent.outcome.was_prevented()) {
        Some(TrialStatus::Void)
    } else if any(|sent| went_wrong(&sent.outcome)) {
        Some(TrialStatus::Broken)
    } else {
        let empty = measured.is_empty() || measured.iter().any(Vec::is_empty);
        (empty || any(|sent| sent.outcome != Outcome::Finished)).then_some(TrialStatus::Void)
    }
}

pub fn went_wrong(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed { .. } | Outcome::Hung { .. } | Outcome::Crashed { .. })
}

/// The properties of a member that decide how fast its trial should be.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MemberShape<'a> {
    ranks: u32,
    ports: usize,
    gpu_direct: bool,
    network: Option<&'a str>,
}

/// Gives a key that is equal for trials that should be equally fast.
fn likeness<'a>(cluster: &Cluster, trial: &'a Trial) -> (usize, bool, Vec<MemberShape<'a>>) {
    let shape = |sent: &'a MemberResult| {
        let profile = &cluster.members.get(sent.member)?.profile;
        let rails = profile.rails.iter().enumerate().filter(|(index, _)| trial.rail.is_none_or(|rail| rail == *index));
        let (ports, transport) = (rails.map(|(_, rail)| rail.ports.len()).sum(), &sent.transport);
        let network = transport.network.as_deref().filter(|_| transport.net > 0);
        Some(MemberShape { ranks: profile.ranks, ports, gpu_direct: transport.net_gdr > 0, network })
    };
    (trial.members.len(), trial.rail.is_some(), trial.by_member.iter().filter_map(shape).sorted().dedup().collect())
}

fn shortfall(expected: &Expectation, measured_gbps: f64) -> Option<Slowness> {
    let severity = expected.severity(measured_gbps)?;
    let ratio = expected.describe(measured_gbps);
    Some(Slowness { severity, measured_gbps, expected_gbps: expected.typical_gbps(), ratio })
}

fn slowness_among(trial: &Trial, measured_gbps: f64, usual: f64) -> Option<Slowness> {
    let sockets = trial.by_member.iter().any(|sent| sent.transport.uses_sockets());
    let peers = if sockets { outlier::TRIALS_ON_SOCKETS } else { outlier::TRIALS };
    let severity = peers.severity(Unit::Gbps, measured_gbps, usual)?;
    let ratio = format!("{:.0}% of the {usual:.1} GB/s of like tests", 100.0 * measured_gbps / usual);
    Some(Slowness { severity, measured_gbps, expected_gbps: usual, ratio })
}

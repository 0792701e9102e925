//! How each trial went. The planner and the rules share this.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::expect::{Figure, expectation, figure};
use crate::analysis::speed::Expectation;
use crate::model::{Cluster, Outcome, Purpose, Request, Severity, Share, Trial};

/// Like trials agree closely, so one that is this far below their median is slow whatever its links allow.
const WARN_BELOW_THE_OTHERS: f64 = 0.75;
const FAIL_BELOW_THE_OTHERS: f64 = 0.45;

#[derive(Debug, Clone, PartialEq)]
pub enum Standing {
    /// It proves nothing: a member went away, or time ran out.
    Void,
    Good,
    Slow(Shortfall),
    /// It hung, crashed or returned an error.
    Broken,
    Corrupt,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Shortfall {
    pub severity: Severity,
    pub measured_gbps: f64,
    pub expected_gbps: f64,
    /// `30% of 8 x 50 GB/s`
    pub share: String,
}

impl Standing {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Broken | Self::Corrupt)
    }

    pub fn is_bad(&self) -> bool {
        !matches!(self, Self::Void | Self::Good)
    }
}

/// One for each trial.
pub fn standings(request: &Request, cluster: &Cluster) -> Vec<Standing> {
    let speeds: Vec<_> = cluster
        .trials
        .iter()
        .map(|trial| Some((figure(cluster, trial)?, expectation(request, cluster, trial))))
        .collect();
    let mut like_trials: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for (trial, speed) in cluster.trials.iter().zip(&speeds).filter(|(trial, _)| trial.purpose == Purpose::Measure) {
        if let Some((result, _)) = speed {
            like_trials.entry(likeness(cluster, trial)).or_default().push(result.busbw_gbps);
        }
    }
    let usual: BTreeMap<_, _> = like_trials.into_iter().map(|(like, speeds)| (like, upper_median(speeds))).collect();
    let standing = |(trial, speed): (&Trial, &Option<(Figure, Option<Expectation>)>)| {
        if let Some(standing) = without_speed(trial) {
            return standing;
        }
        let Some((figure, expected)) = speed else { return Standing::Good };
        let against_links = expected.as_ref().and_then(|expected| shortfall(expected, figure.busbw_gbps));
        let against_others = || shortfall_among(trial, figure.busbw_gbps, (*usual.get(&likeness(cluster, trial))?)?);
        against_links.or_else(against_others).map_or(Standing::Good, Standing::Slow)
    };
    cluster.trials.iter().zip(&speeds).map(standing).collect()
}

fn without_speed(trial: &Trial) -> Option<Standing> {
    let any = |test: fn(&Share) -> bool| trial.shares.iter().any(test);
    if any(|share| share.results.iter().any(|result| result.wrong > Some(0))) {
        Some(Standing::Corrupt)
    } else if trial.shares.len() < trial.members.len() || any(|share| was_prevented(&share.outcome)) {
        Some(Standing::Void)
    } else if any(|share| went_wrong(&share.outcome)) {
        Some(Standing::Broken)
    } else {
        (trial.shares.is_empty() || any(|share| share.outcome != Outcome::Finished || share.results.is_empty()))
            .then_some(Standing::Void)
    }
}

pub fn went_wrong(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed { .. } | Outcome::Hung { .. } | Outcome::Crashed { .. })
}

fn was_prevented(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Killed { .. } | Outcome::NotStarted { .. })
}

/// What bears on the speed of one member's share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'a> {
    ranks: u32,
    ports: usize,
    gpu_direct: bool,
    network: Option<&'a str>,
}

/// Trials that agree in this should be equally fast.
fn likeness<'a>(cluster: &Cluster, trial: &'a Trial) -> (usize, bool, Vec<Shape<'a>>) {
    let shape = |share: &'a Share| {
        let profile = &cluster.members.get(share.member)?.profile;
        let rails = profile.rails.iter().enumerate().filter(|(index, _)| trial.rail.is_none_or(|rail| rail == *index));
        Some(Shape {
            ranks: profile.ranks,
            ports: rails.map(|(_, rail)| rail.ports.len()).sum(),
            gpu_direct: share.transport.net_gdr > 0,
            network: share.transport.network.as_deref().filter(|_| share.transport.net > 0),
        })
    };
    (trial.members.len(), trial.rail.is_some(), trial.shares.iter().filter_map(shape).sorted().dedup().collect())
}

/// Of two trials, the faster.
fn upper_median(mut speeds: Vec<f64>) -> Option<f64> {
    speeds.sort_by(f64::total_cmp);
    speeds.get(speeds.len() / 2).copied().filter(|_| speeds.len() > 1)
}

fn shortfall(expected: &Expectation, measured_gbps: f64) -> Option<Shortfall> {
    let severity = expected.severity(measured_gbps)?;
    Some(Shortfall {
        severity,
        measured_gbps,
        expected_gbps: expected.typical_gbps(),
        share: expected.share(measured_gbps),
    })
}

fn shortfall_among(trial: &Trial, measured_gbps: f64, usual: f64) -> Option<Shortfall> {
    // TCP's speed depends on what else the CPUs and the network are doing.
    let sockets = trial.shares.iter().any(|share| share.transport.uses_sockets());
    let severity = match measured_gbps / usual {
        ratio if ratio < FAIL_BELOW_THE_OTHERS && !sockets => Severity::Fail,
        ratio if ratio < if sockets { FAIL_BELOW_THE_OTHERS } else { WARN_BELOW_THE_OTHERS } => Severity::Warn,
        _ => return None,
    };
    let share = format!("{:.0}% of the {usual:.1} GB/s of like tests", 100.0 * measured_gbps / usual);
    Some(Shortfall { severity, measured_gbps, expected_gbps: usual, share })
}

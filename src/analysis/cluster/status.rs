//! How each trial went.

use itertools::Itertools;

use super::expect::{TrialSpeed, against_named_floor, expectation, figure};
use super::twins::{self, Twins};
use crate::analysis::rdma::is_lossy;
use crate::analysis::{Expectation, measurement};
use crate::model::{
    Cluster, Collective, CollectiveResult, MemberResult, Outcome, Request, Severity, TaskRank, TrafficPath, Trial,
};

const LARGEST_PACKET_BYTES: u64 = 4096;

#[derive(Debug, Clone, PartialEq)]
pub enum TrialStatus {
    /// It proves nothing: a member went away or could not use its rail, its path does not apply, or time ran out.
    Void,
    Good,
    /// It ran, and its bytes were right, but its speed says nothing about the network.
    Unjudged(Doubt),
    Slow(Slowness),
    /// It hung, crashed or returned an error.
    Broken,
    Corrupt,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    FasterThanItsLinks,
    /// It was slow, and a member has fewer CPUs than ranks.
    TooFewCpus,
}

/// What a trial that delivered the right bytes can fall short in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Aspect {
    /// The figure that its links put a floor under.
    Bandwidth,
    /// A collective to which the policy gives a floor of its own.
    Named(Collective),
    Alltoall,
    Latency,
    /// Packets that were sent again in a soak.
    Loss,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Slowness {
    pub aspect: Aspect,
    pub severity: Severity,
    /// In GB/s, in microseconds or in packets.
    pub measured: f64,
    pub expected: f64,
    /// `30% of 8 x 50 GB/s`
    pub ratio: String,
    /// It is slower than like trials, and not only than its links allow.
    pub lags: bool,
}

impl TrialStatus {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Broken | Self::Corrupt)
    }

    pub fn is_bad(&self) -> bool {
        *self != Self::Void && !self.has_passed()
    }

    pub fn has_passed(&self) -> bool {
        matches!(self, Self::Good | Self::Unjudged(_))
    }
}

/// Gives the status of each trial, in order.
pub fn statuses(request: &Request, cluster: &Cluster) -> Vec<TrialStatus> {
    let speed = |trial| {
        let speed = figure(cluster, trial)?;
        let expected = expectation(request, cluster, trial, &speed);
        Some((speed, expected))
    };
    let speeds = cluster.trials.iter().map(speed).collect_vec();
    let possible = |(speed, expected): &(TrialSpeed, Option<Expectation>)| {
        Some(speed.busbw_gbps).filter(|&gbps| !expected.as_ref().is_some_and(|expected| expected.is_impossible(gbps)))
    };
    let twins = |aspect| {
        Twins::new(cluster, aspect, |index| match aspect {
            Aspect::Bandwidth => possible(speeds[index].as_ref()?),
            _ => twins::figure(&cluster.trials[index], aspect).filter(|_| request.sweep.is_none()),
        })
    };
    let [bandwidth, alltoall, latency] = [Aspect::Bandwidth, Aspect::Alltoall, Aspect::Latency].map(twins);
    let status = |(index, trial): (usize, &Trial)| {
        if let Some(status) = without_speed(cluster, trial) {
            return status;
        }
        let named = below_a_named_floor(request, cluster, trial);
        let Some(speed @ (TrialSpeed { busbw_gbps, .. }, expected)) = &speeds[index] else {
            return named.map_or(TrialStatus::Good, TrialStatus::Slow);
        };
        if possible(speed).is_none() {
            return TrialStatus::Unjudged(Doubt::FasterThanItsLinks);
        }
        let against_links = expected.as_ref().and_then(|expected| shortfall(expected, *busbw_gbps));
        let against_links = named.into_iter().chain(against_links).max_by_key(|slowness| slowness.severity);
        let against_others = bandwidth.slowness(index);
        let lags = against_others.as_ref().map(|slowness| slowness.severity);
        let starved = trial.by_member.iter().any(|sent| sent.transport.net > 0)
            && cluster.members_of(trial).any(|member| member.profile.lacks_cpus());
        // Like trials lack CPUs alike, so a large loss against them still counts.
        let worst = against_links.filter(|_| !starved || lags.is_none()).into_iter().chain(against_others);
        let worst = match worst.max_by_key(|slowness| slowness.severity) {
            Some(_) if starved && lags != Some(Severity::Fail) => return TrialStatus::Unjudged(Doubt::TooFewCpus),
            worst => worst.map(|slowness| Slowness { lags: lags.is_some(), ..slowness }),
        };
        let others = || alltoall.slowness(index).or_else(|| latency.slowness(index)).filter(|_| !starved);
        let loss = loss(trial).filter(|_| worst.as_ref().is_none_or(|it| it.severity < Severity::Fail));
        loss.or(worst).or_else(others).map_or(TrialStatus::Good, TrialStatus::Slow)
    };
    cluster.trials.iter().enumerate().map(status).collect()
}

/// The healthy partner of a bad cable counts its losses too, so they belong to the trial and not to a member.
fn loss(trial: &Trial) -> Option<Slowness> {
    let resent = trial.by_member.iter().flat_map(|sent| sent.counter_rises.values().copied()).max()?;
    // A rank sends half of each call's bytes, and makes about as many timed calls as checked ones.
    let checked = |row: &CollectiveResult| row.bytes.saturating_mul(row.checked_calls.unwrap_or(0));
    let packets =
        trial.by_member.first()?.results.iter().map(checked).fold(0, u64::saturating_add) / LARGEST_PACKET_BYTES;
    is_lossy(resent, packets).then(|| Slowness {
        aspect: Aspect::Loss,
        severity: Severity::Warn,
        measured: resent as f64,
        expected: 0.0,
        ratio: format!("{:.1}% of about {packets}", 100.0 * resent as f64 / packets.max(1) as f64),
        lags: true,
    })
}

/// The members that could not use their adapter in a trial of one rail. Their partners then fail, or fall back too.
pub fn off_their_rail(trial: &Trial) -> Vec<TaskRank> {
    let on_sockets = trial.by_member.iter().filter(|sent| trial.lane.rail.is_some() && sent.transport.uses_sockets());
    let likeliest = on_sockets.max_set_by_key(|sent| !sent.transport.unusable_devices.is_empty());
    likeliest.into_iter().map(|sent| sent.member).collect()
}

fn without_speed(cluster: &Cluster, trial: &Trial) -> Option<TrialStatus> {
    let measured = measurement::of_trial(cluster, trial);
    let any = |test: fn(&MemberResult) -> bool| trial.by_member.iter().any(test);
    if measured.iter().flatten().any(|it| it.wrong.is_some()) {
        Some(TrialStatus::Corrupt)
    } else if trial.by_member.len() < trial.members.len()
        || any(|sent| sent.outcome.was_prevented())
        || !off_their_rail(trial).is_empty()
        || trial.is_refused()
    {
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

fn below_a_named_floor(request: &Request, cluster: &Cluster, trial: &Trial) -> Option<Slowness> {
    request.named_floors(TrafficPath::Net).find_map(|(collective, _)| {
        let (speed, expected) = against_named_floor(request, cluster, trial, collective)?;
        let slowness = shortfall(&expected, speed.busbw_gbps)?;
        Some(Slowness { aspect: Aspect::Named(collective), expected: expected.site_floor_gbps?, ..slowness })
    })
}

fn shortfall(expected: &Expectation, measured: f64) -> Option<Slowness> {
    let (severity, ratio) = (expected.severity(measured)?, expected.describe(measured));
    Some(Slowness {
        aspect: Aspect::Bandwidth,
        severity,
        measured,
        expected: expected.typical_gbps(),
        ratio,
        lags: false,
    })
}

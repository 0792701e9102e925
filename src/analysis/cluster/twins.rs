//! Trials that should be equally fast, and those that fall behind the others.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::status::{Aspect, Slowness};
use crate::analysis::outlier::{self, Peers};
use crate::model::{Cluster, Collective, CollectiveResult, MemberResult, Sweep, Trial, Unit, stats};

/// One aspect of all trials. Its figures are rates, so that more is always better.
pub struct Twins<'a> {
    cluster: &'a Cluster,
    aspect: Aspect,
    figures: Vec<Option<f64>>,
    usual: BTreeMap<Likeness<'a>, (f64, Peers)>,
}

/// The figure of an aspect that has no floor: alltoall's bus bandwidth, or small calls in a microsecond. TCP's vary too
/// much to compare.
pub fn figure(trial: &Trial, aspect: Aspect) -> Option<f64> {
    let of = |row: &CollectiveResult| match (aspect, row.operation.collective, row.bytes) {
        (Aspect::Alltoall, Collective::Alltoall, _) => Some(row.busbw_gbps),
        (Aspect::Latency, Collective::AllReduce, Sweep::LATENCY_BYTES) => Some(row.time_us.recip()),
        _ => None,
    };
    let rows = trial.by_member.iter().filter(|sent| !sent.transport.uses_sockets()).flat_map(|sent| &sent.results);
    stats::median(rows.filter_map(of).filter(|rate| rate.is_normal()))
}

impl<'a> Twins<'a> {
    pub fn new(cluster: &'a Cluster, aspect: Aspect, figure: impl Fn(usize) -> Option<f64>) -> Self {
        let figures = (0..cluster.trials.len()).map(figure).collect_vec();
        // Each member counts once in each lane, with its best figure, however often a slow partner had it retested.
        let mut like_trials: BTreeMap<_, BTreeMap<_, f64>> = BTreeMap::new();
        for (trial, figure) in cluster.trials.iter().zip(&figures).filter(|(trial, _)| trial.purpose.is_first_hand()) {
            let Some(figure) = *figure else { continue };
            let bests = like_trials.entry(likeness(cluster, trial)).or_default();
            for &member in &trial.members {
                let best = bests.entry((trial.lane, member)).or_default();
                *best = best.max(figure);
            }
        }
        let peers = match aspect {
            Aspect::Alltoall => outlier::ALLTOALL_TRIALS,
            Aspect::Latency => outlier::LATENCY_TRIALS,
            Aspect::Bandwidth | Aspect::Named(_) | Aspect::Loss => outlier::TRIALS,
        };
        let with_limits = |(like, bests): (_, BTreeMap<_, f64>)| {
            let usual = peers.usual(bests.values().copied())?;
            // So loose a limit needs no room for scatter, and would take slow trials for it.
            let distinct =
                bests.into_values().filter(|_| aspect == Aspect::Bandwidth).sorted_by(f64::total_cmp).dedup();
            Some((like, (usual, peers.beyond_noise(distinct, usual, 0.0))))
        };
        Self { cluster, aspect, figures, usual: like_trials.into_iter().filter_map(with_limits).collect() }
    }

    pub fn slowness(&self, index: usize) -> Option<Slowness> {
        let (trial, figure) = (&self.cluster.trials[index], self.figures[index]?);
        let &(usual, peers) = self.usual.get(&likeness(self.cluster, trial))?;
        let sockets = trial.by_member.iter().any(|sent| sent.transport.uses_sockets());
        let severity = if sockets { outlier::TRIALS_ON_SOCKETS } else { peers }.severity(Unit::Gbps, figure, usual)?;
        let (measured, expected, ratio) = if self.aspect == Aspect::Latency {
            let ratio = format!("{:.1} times the {:.1} us of like tests", usual / figure, usual.recip());
            (figure.recip(), usual.recip(), ratio)
        } else {
            (figure, usual, format!("{:.0}% of the {usual:.1} GB/s of like tests", 100.0 * figure / usual))
        };
        Some(Slowness { aspect: self.aspect, severity, measured, expected, ratio, lags: true })
    }
}

/// The properties of a member that decide how fast its trial should be.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MemberShape<'a> {
    ranks: u32,
    /// Set where they are too few.
    cpus: Option<u32>,
    /// Each rail's ports, their rate in GB/s, and whether they are near its GPU.
    rails: Vec<(usize, Option<u32>, bool)>,
    gpu_direct: bool,
    network: Option<&'a str>,
}

/// It is equal for trials that should be equally fast.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'a> {
    members: usize,
    /// The tasks of a sweep may share hosts.
    hosts: usize,
    one_rail: bool,
    one_gpu: bool,
    soak: bool,
    shapes: Vec<MemberShape<'a>>,
}

fn likeness<'a>(cluster: &Cluster, trial: &'a Trial) -> Likeness<'a> {
    let lane = trial.lane;
    let shape = |sent: &'a MemberResult| {
        let profile = &cluster.members.get(sent.member)?.profile;
        let rails = profile.rails.iter().enumerate().filter(|(index, _)| lane.rail.is_none_or(|rail| rail == *index));
        let rails = rails.map(|(_, rail)| (rail.ports.len(), rail.gbps.map(|gbps| gbps as u32), rail.near)).collect();
        let transport = &sent.transport;
        let network = transport.network.as_deref().filter(|_| transport.net > 0);
        Some(MemberShape {
            ranks: profile.ranks,
            cpus: profile.cpus.filter(|_| profile.lacks_cpus()),
            rails,
            gpu_direct: transport.net_gdr > 0,
            network,
        })
    };
    Likeness {
        members: trial.members.len(),
        hosts: cluster.members_of(trial).map(|member| &member.host).unique().count(),
        one_rail: lane.rail.is_some(),
        one_gpu: lane.gpu.is_some(),
        soak: lane.soak,
        shapes: trial.by_member.iter().filter_map(shape).sorted().dedup().collect(),
    }
}

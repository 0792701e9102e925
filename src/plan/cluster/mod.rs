//! Which trials to run next. Pure: all that it knows is in the trials so far.
//!
//! The stages are all fit members together, groups of eight, pairs, each rail and each GPU of a rack in pairs, the soak,
//! NCCL's other paths, and last whatever did badly with no suspect in it. Each stage takes a number of rounds that is
//! constant, or grows with log N.

mod lanes;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::pairing;
use crate::analysis::cluster::expect::{MAX_NODES_JUDGED, MAX_RANKS_JUDGED};
use crate::analysis::compare::{baseline, shortfall};
use crate::analysis::{Blame, PairResults, TrialStatus};
use crate::model::{Bundle, Cluster, Lane, Purpose, Rank, Request, Span, TaskRank, Trial, TrialKind};

/// A trial is void if a member drops out of it, and is then run again without that member.
const MAX_WHOLE_TRIALS: usize = 4;

pub fn next(request: &Request, cluster: &Cluster) -> Option<Vec<Trial>> {
    let planner = Planner { request, cluster, blame: Blame::new(request, cluster), fit: cluster.fit().collect() };
    let stages: &[fn(&Planner) -> Vec<Trial>] = match request.sweep {
        _ if planner.fit.len() < 2 => &[],
        None => &[
            whole,
            groups,
            pairs,
            lanes::rails,
            lanes::gpus,
            whole_without_suspects,
            lanes::soak,
            lanes::paths,
            narrow_down,
        ],
        Some(_) => &[sweep],
    };
    let mut trials = stages.iter().map(|stage| stage(&planner)).find(|trials| !trials.is_empty())?;
    let round = cluster.trials.last().map_or(0, |last| last.round + 1);
    trials.iter_mut().for_each(|trial| trial.round = round);
    Some(trials)
}

/// Repeats the trial of all nodes if it fell short of the baseline. This comes after all other trials.
pub fn against_baseline(bundle: &Bundle) -> Option<Vec<Trial>> {
    let trials = &bundle.cluster.as_ref()?.trials;
    let whole =
        trials.iter().rfind(|trial| trial.kind == TrialKind::Whole).filter(|it| it.purpose == Purpose::Measure)?;
    let across = baseline::compare(bundle, bundle.baseline.as_ref()?).into_iter().find(|it| it.node.is_none())?;
    let all_there = bundle.cluster.as_ref()?.fit().eq(whole.members.iter().copied());
    let again = Trial {
        round: trials.last()?.round + 1,
        ..trial(TrialKind::Whole, Purpose::Retest, Lane::default(), &whole.members)
    };
    (all_there && shortfall::fallen(&across.shifts).next().is_some()).then(|| vec![again])
}

struct Planner<'a> {
    request: &'a Request,
    cluster: &'a Cluster,
    blame: Blame<'a>,
    fit: Vec<TaskRank>,
}

impl Planner<'_> {
    fn wholes(&self) -> Vec<(&Trial, &TrialStatus)> {
        self.blame.trials().filter(|(trial, _)| trial.kind == TrialKind::Whole).collect()
    }

    fn rounds_of(&self, test: impl Fn(&Trial) -> bool) -> u32 {
        self.cluster.trials.iter().filter(|trial| test(trial)).map(|trial| trial.round).dedup().count() as u32
    }

    fn max_rounds_in_a_stage(&self) -> u32 {
        5 + self.cluster.members.len().ilog2()
    }

    /// The most members that have floors together.
    fn group_size(&self) -> usize {
        let ranks = self.fit.iter().map(|&member| self.cluster.members[member].profile.ranks).max().unwrap_or(1);
        MAX_NODES_JUDGED.min((MAX_RANKS_JUDGED / ranks.max(1)) as usize)
    }

    fn pair_up(&self, kind: TrialKind, lane: Lane, members: &[TaskRank]) -> Vec<Trial> {
        if self.rounds_of(|trial| trial.kind == kind && trial.lane.path == lane.path) >= self.max_rounds_in_a_stage() {
            return Vec::new();
        }
        let untried = PairResults::default();
        let results = self.blame.by_lane.get(&lane).unwrap_or(&untried);
        let is_new = |member: &TaskRank| !results.good.contains(member) && results.failures(*member).is_empty();
        let purpose = |pair: &[TaskRank]| if pair.iter().any(is_new) { Purpose::Measure } else { Purpose::Retest };
        pairing::pair_up(results, members).iter().map(|pair| trial(kind, purpose(pair), lane, pair)).collect()
    }
}

fn trial(kind: TrialKind, purpose: Purpose, lane: Lane, members: &[TaskRank]) -> Trial {
    Trial { kind, purpose, lane, members: members.iter().copied().sorted().collect(), ..Trial::default() }
}

/// Runs the user's own sweep over all members, or over each of its groups side by side. It is repeated if it is slow.
fn sweep(planner: &Planner) -> Vec<Trial> {
    let Some(asked) = &planner.request.sweep else { return Vec::new() };
    let statuses = &planner.blame.statuses;
    let is_slow = |status: &TrialStatus| matches!(status, TrialStatus::Slow(_));
    let purpose = match planner.rounds_of(|_| true) {
        _ if planner.fit.len() < planner.cluster.members.len() => return Vec::new(),
        0 => Purpose::Measure,
        1 if statuses.iter().any(is_slow) && statuses.iter().all(|it| is_slow(it) || it.has_passed()) => {
            Purpose::Retest
        }
        _ => return Vec::new(),
    };
    let groups = planner.fit.iter().copied().into_group_map_by(|&task| asked.group_of(task));
    let kind = if groups.len() > 1 { TrialKind::Group } else { TrialKind::Whole };
    groups.into_values().sorted().map(|members| trial(kind, purpose, Lane::default(), &members)).collect()
}

fn whole(planner: &Planner) -> Vec<Trial> {
    let wholes = planner.wholes();
    let wanted = wholes.len() < MAX_WHOLE_TRIALS && wholes.iter().all(|(_, status)| **status == TrialStatus::Void);
    wanted.then(|| trial(TrialKind::Whole, Purpose::Measure, Lane::default(), &planner.fit)).into_iter().collect()
}

/// Splits the members into groups of even size, each as large as the floors allow.
fn groups(planner: &Planner) -> Vec<Trial> {
    let (fit, size) = (&planner.fit, planner.group_size());
    if size < 3 || fit.len() <= size || planner.rounds_of(|trial| trial.kind == TrialKind::Group) > 0 {
        return Vec::new();
    }
    let groups = lanes::divide(fit, fit.len().div_ceil(size));
    groups.map(|members| trial(TrialKind::Group, Purpose::Measure, Lane::default(), members)).collect()
}

fn pairs(planner: &Planner) -> Vec<Trial> {
    let trials = planner.pair_up(TrialKind::Pair, Lane::default(), &planner.fit);
    if trials.is_empty() { third_pair(planner).into_iter().collect() } else { trials }
}

/// Among three members the first two pairs share one. If it is slow, only the third pair shows what they should reach.
fn third_pair(planner: &Planner) -> Option<Trial> {
    let [a, b, c] = planner.fit[..] else { return None };
    let is_new = |pair: &[TaskRank; 2]| planner.cluster.trials.iter().all(|trial| trial.members != pair);
    let all_passed = planner.blame.trials().all(|(_, status)| status.has_passed());
    let pair = [[a, b], [a, c], [b, c]].into_iter().find(is_new).filter(|_| all_passed)?;
    Some(trial(TrialKind::Pair, Purpose::Measure, Lane::default(), &pair))
}

/// If a suspect broke the trial of all nodes, the others must still show that they work together.
fn whole_without_suspects(planner: &Planner) -> Vec<Trial> {
    let (wholes, suspects) = (planner.wholes(), planner.blame.suspects(Lane::default()));
    let rest = planner.fit.iter().copied().filter(|member| !suspects.contains(member)).collect_vec();
    let spoiled = |(trial, status): &(&Trial, &TrialStatus)| match status {
        TrialStatus::Broken | TrialStatus::Corrupt => trial.members.iter().any(|member| suspects.contains(member)),
        TrialStatus::Void => true,
        TrialStatus::Good | TrialStatus::Unjudged(_) | TrialStatus::Slow(_) => false,
    };
    let wanted = rest.len() > 2 && wholes.len() < MAX_WHOLE_TRIALS && wholes.iter().all(spoiled);
    wanted.then(|| trial(TrialKind::Whole, Purpose::Isolate, Lane::default(), &rest)).into_iter().collect()
}

/// Halves a set that fails although its pairs do not, and runs the smallest bad set once more.
fn narrow_down(planner: &Planner) -> Vec<Trial> {
    let narrowing = |trial: &Trial| trial.kind == TrialKind::Group && trial.purpose != Purpose::Measure;
    if planner.rounds_of(narrowing) >= planner.max_rounds_in_a_stage() {
        return Vec::new();
    }
    let tried: BTreeSet<_> = planner.cluster.trials.iter().map(|trial| (trial.lane, &trial.members[..])).collect();
    let mut free: BTreeSet<TaskRank> = planner.fit.iter().copied().collect();
    let mut trials = Vec::new();
    for set in planner.blame.unexplained() {
        let (members, lane) = (&set.trial.members, set.trial.lane);
        if !members.iter().all(|member| free.contains(member)) {
            continue;
        }
        let halves: [&[TaskRank]; 2] = members.split_at(members.len() / 2).into();
        let splits = members.len() >= 4 && !planner.blame.only_slow(&set.bad);
        let new_halves = halves.into_iter().filter(|half| splits && !tried.contains(&(lane, half)));
        let mut next = new_halves.map(|half| trial(TrialKind::Group, Purpose::Isolate, lane, half)).collect_vec();
        if next.is_empty() && set.bad.len() + set.good < 2 {
            next.push(trial(TrialKind::Group, Purpose::Retest, lane, members));
        }
        for member in next.iter().flat_map(|trial| &trial.members) {
            free.remove(member);
        }
        trials.append(&mut next);
    }
    trials
}

/// A member's place in a trial. The span's group is the trial's index.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankAssignment {
    pub span: Span,
    pub lane: Lane,
    pub purpose: Purpose,
    /// Speed will not be judged, so small messages will do.
    pub shared_gpus: bool,
    /// The largest message that fits on every member.
    pub largest_bytes: u64,
    /// Groups that run in step must have the same rows, so these are the fewest ranks of any of them.
    pub roots: u32,
}

/// Each member's places in a round of trials that is about to be appended to the cluster's.
pub fn assignments(request: &Request, cluster: &Cluster, trials: &[Trial]) -> BTreeMap<TaskRank, Vec<RankAssignment>> {
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let in_step = request.sweep.is_some() && trials.len() > 1;
    let largest_of = |trial| cluster.members_of(trial).map(|member| member.profile.largest_bytes).min().unwrap_or(0);
    let common = trials.iter().filter(|_| in_step).map(|trial| (largest_of(trial), cluster.ranks_in(trial)));
    let common = common.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
    for (group, trial) in (cluster.trials.len() as u64..).zip(trials) {
        let members = || cluster.members_of(trial);
        let nodes = members().map(|member| member.name.clone()).collect();
        let (ranks, shared_gpus) = (cluster.ranks_in(trial), cluster.shares_gpus_in(trial));
        let (largest_bytes, roots) = common.unwrap_or_else(|| (largest_of(trial), ranks));
        let span = Span { group, first_rank: Rank(0), ranks, nodes, in_step };
        let mut next =
            RankAssignment { span, lane: trial.lane, purpose: trial.purpose, shared_gpus, largest_bytes, roots };
        for (&task, member) in trial.members.iter().zip(members()) {
            all.entry(task).or_default().push(next.clone());
            next.span.first_rank.0 = next.span.first_rank.0.saturating_add(trial.ranks_of(member));
        }
    }
    all
}

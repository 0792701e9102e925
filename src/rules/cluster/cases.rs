//! Groups the bad trials by whom they point to, so that one cause gives one finding.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::analysis::{Blame, PairResults, Unexplained};
use crate::model::{Cluster, GpuIndex, Lane, Part, TaskRank};
use crate::text::{gpu_list, some_of};

#[derive(Clone)]
pub struct Case {
    pub trials: Vec<usize>,
    pub subjects: Vec<Part>,
    /// Follows the name of the collective: `between a and b`.
    pub place: String,
    /// Why the subjects are blamed.
    pub reasoning: String,
    /// It happened more than once.
    pub repeated: bool,
}

pub fn cases(blame: &Blame) -> Vec<Case> {
    let mut convicted: BTreeMap<TaskRank, Vec<_>> = BTreeMap::new();
    for (&lane, pairs) in &blame.by_lane {
        for (member, pairs) in pairs.suspects().filter_map(|member| Some((member, blame.conviction(lane, member)?))) {
            convicted.entry(member).or_default().push((lane, pairs));
        }
    }
    let mut cases: Vec<_> = convicted.iter().map(|(&member, by_lane)| of_one_member(blame, member, by_lane)).collect();
    cases.extend(undecided(blame, &convicted.into_keys().collect()));
    cases.extend(of_no_member(blame));
    cases
}

fn of_one_member(blame: &Blame, member: TaskRank, by_lane: &[(Lane, &PairResults<TaskRank>)]) -> Case {
    let cluster = blame.cluster;
    let lanes = by_lane.iter().map(|&(lane, _)| lane).collect_vec();
    let through = through(cluster, member, &lanes);
    let mut bad = Vec::new();
    // The last of the worst trials is the one quoted.
    for (_, pairs) in by_lane.iter().sorted_by_key(|(lane, _)| lane.takes_one_gpu() != through.is_empty()) {
        bad.extend(pairs.failures(member).iter().filter(|(_, partner)| pairs.good.contains(partner)));
    }
    let name = cluster.name(member);
    let partners = bad.iter().map(|&(_, partner)| cluster.name(partner)).unique();
    Case {
        trials: bad.iter().map(|&(trial, _)| trial).collect(),
        subjects: parts(cluster, member, &lanes),
        place: format!("between {name} and other nodes{through}"),
        reasoning: format!("it recurred with {name} in every pair, while {} did better with others", some_of(partners)),
        repeated: true,
    }
}

/// Suspects that never met a good partner, since there was none or no time.
fn undecided(blame: &Blame, convicted: &BTreeSet<TaskRank>) -> Option<Case> {
    let cluster = blame.cluster;
    let mut lanes_of: BTreeMap<TaskRank, Vec<Lane>> = BTreeMap::new();
    let (mut whole_trials, mut rail_trials, mut repeated) = (Vec::new(), Vec::new(), false);
    let mut all_alike = true;
    for (lane, pairs) in &blame.by_lane {
        let explains = |member: TaskRank| {
            blame.conviction(*lane, member).is_some() || lane.is_default() && convicted.contains(&member)
        };
        for member in pairs.suspects().filter(|&member| !explains(member)) {
            let open = pairs.failures(member).iter().filter(|(_, partner)| !explains(*partner));
            let open: Vec<usize> = open.map(|&(trial, _)| trial).collect();
            if !open.is_empty() {
                repeated |= open.len() > 1;
                all_alike &= pairs.good.is_empty();
                lanes_of.entry(member).or_default().push(*lane);
                if lane.takes_one_gpu() { &mut rail_trials } else { &mut whole_trials }.extend(open);
            }
        }
    }
    let (&first, first_lanes) = lanes_of.first_key_value()?;
    let through = through(cluster, first, first_lanes);
    let names: Vec<_> = lanes_of.keys().map(|&member| cluster.name(member)).collect();
    let each = || lanes_of.iter().flat_map(|(&member, lanes)| parts(cluster, member, lanes)).collect();
    let (subjects, place, reasoning) = match names[..] {
        [a, b] if convicted.is_empty() || !all_alike => {
            let reasoning = "either node may be at fault, or the network between them: run again with a third node";
            (each(), format!("between {a} and {b}"), reasoning)
        }
        _ if all_alike => {
            let reasoning =
                "these pairs all did alike, which points to the network or to what the nodes have in common";
            (vec![Part::Fabric], format!("between any two of {} nodes", names.len()), reasoning)
        }
        _ => (each(), format!("in pairs with {}", some_of(&names)), "not all could be retested against a good node"),
    };
    let (quoted, others) = if through.is_empty() { (whole_trials, rail_trials) } else { (rail_trials, whole_trials) };
    let trials = others.into_iter().chain(quoted).unique().collect();
    Some(Case { trials, subjects, place: place + &through, reasoning: reasoning.into(), repeated })
}

fn of_no_member(blame: &Blame) -> Vec<Case> {
    let cluster = blame.cluster;
    let mut sets = blame.unexplained();
    sets.sort_by_key(|set| set.bad.len() < 2);
    let by_nature = sets.iter().map(|set| (blame.only_slow(&set.bad), set)).into_group_map();
    let case = |sets: Vec<&Unexplained>| {
        let first = sets[0];
        let names = some_of(first.trial.members.iter().map(|&member| cluster.name(member)));
        let more = if sets.len() > 1 { format!(", and in {} more groups", sets.len() - 1) } else { String::new() };
        let in_pairs = cluster.trials.iter().any(|trial| trial.members.len() == 2);
        let reasoning = match (first.good, in_pairs) {
            (1.., _) => "it did not recur on the same nodes, so the fault comes and goes",
            (0, true) => "no pair of nodes points to one of them, which leaves the switches and links between them",
            (0, false) => "the nodes were not tested in pairs: `fabcheck cluster` does that",
        };
        Case {
            trials: sets.iter().rev().flat_map(|set| set.bad.iter().copied()).collect(),
            subjects: Vec::from_iter(in_pairs.then_some(Part::Fabric)),
            place: format!(
                "among {names}{}{more}",
                through(cluster, first.trial.members.first().copied().unwrap_or(0), &[first.trial.lane])
            ),
            reasoning: reasoning.into(),
            repeated: first.bad.len() > 1,
        }
    };
    by_nature.into_iter().sorted_by_key(|(slow, _)| *slow).map(|(_, sets)| case(sets)).collect()
}

/// None if the lanes' rails are all that the member has, since the fault is then the node's.
fn adapters(cluster: &Cluster, member: TaskRank, lanes: &[Lane]) -> Vec<String> {
    let all = cluster.members.get(member).map_or(&[][..], |member| &member.profile.rails);
    let bad = some_but_not_all(all, lanes.iter().filter_map(|lane| lane.rail));
    bad.into_iter().flat_map(|rail| &rail.ports).map(|(name, _)| name.clone()).unique().collect()
}

/// The same for the GPUs that were tested one by one in a rack.
fn gpus(cluster: &Cluster, member: TaskRank, lanes: &[Lane]) -> Vec<GpuIndex> {
    let all = cluster.members.get(member).map_or(&[][..], |member| &member.profile.indices);
    let places = lanes.iter().filter(|lane| lane.path.is_none()).filter_map(|lane| lane.gpu);
    some_but_not_all(all, places).into_iter().copied().collect()
}

fn some_but_not_all<T>(all: &[T], indices: impl Iterator<Item = usize>) -> Vec<&T> {
    let some = indices.unique().filter_map(|index| all.get(index)).collect_vec();
    if some.len() < all.len() { some } else { Vec::new() }
}

/// ` through mlx5_2`, or nothing.
pub fn through(cluster: &Cluster, member: TaskRank, lanes: &[Lane]) -> String {
    let gpus = Some(gpus(cluster, member, lanes)).filter(|gpus| !gpus.is_empty());
    let names = some_of(adapters(cluster, member, lanes).into_iter().chain(gpus.map(|gpus| gpu_list(&gpus))));
    if names.is_empty() { names } else { format!(" through {names}") }
}

pub fn parts(cluster: &Cluster, member: TaskRank, lanes: &[Lane]) -> Vec<Part> {
    let node = cluster.name(member);
    let adapters = adapters(cluster, member, lanes).into_iter().map(Part::Nic);
    let parts = adapters.chain(gpus(cluster, member, lanes).into_iter().map(Part::gpu)).map(|part| part.on(node));
    parts.pad_using(1, |_| Part::Node(node.into())).collect()
}

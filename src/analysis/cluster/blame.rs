//! Tells a bad member from its partners. The planner and the rules share this.

use std::collections::{BTreeMap, BTreeSet};

use super::status::{Standing, standings};
use crate::model::{Cluster, Request, TaskRank, Trial};

/// What the pairs have shown: with all their rails, or on one.
#[derive(Debug, Default)]
pub struct Lane {
    /// Members of a pair that did well.
    pub good: BTreeSet<TaskRank>,
    /// Each member's bad trials, with its partner in them.
    bad: BTreeMap<TaskRank, Vec<(usize, TaskRank)>>,
}

impl Lane {
    pub fn bad_trials(&self, member: TaskRank) -> &[(usize, TaskRank)] {
        self.bad.get(&member).map_or(&[], Vec::as_slice)
    }

    /// Members that have only ever done badly.
    pub fn suspects(&self) -> impl Iterator<Item = TaskRank> {
        self.bad.keys().copied().filter(|member| !self.good.contains(member))
    }

    /// It did badly twice, and at least once with a partner that is known to be good.
    pub fn convicts(&self, member: TaskRank) -> bool {
        let trials = self.bad_trials(member);
        !self.good.contains(&member)
            && trials.len() >= 2
            && trials.iter().any(|(_, partner)| self.good.contains(partner))
    }
}

pub struct Blame<'a> {
    pub request: &'a Request,
    pub cluster: &'a Cluster,
    pub standings: Vec<Standing>,
    /// By rail.
    pub lanes: BTreeMap<Option<usize>, Lane>,
}

/// Bad trials of the same members, on which no pair throws light.
pub struct Unexplained<'a> {
    pub trial: &'a Trial,
    pub bad: Vec<usize>,
    /// How often the same members did well.
    pub good: usize,
}

impl<'a> Blame<'a> {
    pub fn new(request: &'a Request, cluster: &'a Cluster) -> Self {
        let standings = standings(request, cluster);
        let mut lanes: BTreeMap<Option<usize>, Lane> = BTreeMap::from([(None, Lane::default())]);
        for (index, (trial, standing)) in cluster.trials.iter().zip(&standings).enumerate() {
            let [a, b] = trial.members[..] else { continue };
            let lane = lanes.entry(trial.rail).or_default();
            if *standing == Standing::Good {
                lane.good.extend([a, b]);
            } else if standing.is_bad() {
                lane.bad.entry(a).or_default().push((index, b));
                lane.bad.entry(b).or_default().push((index, a));
            }
        }
        Self { request, cluster, standings, lanes }
    }

    pub fn trials(&self) -> impl DoubleEndedIterator<Item = (&'a Trial, &Standing)> {
        self.cluster.trials.iter().zip(&self.standings)
    }

    /// A fault on any rail can show in a trial that uses them all.
    pub fn suspects(&self, rail: Option<usize>) -> BTreeSet<TaskRank> {
        let lanes = self.lanes.iter().filter(|(lane, _)| rail.is_none() || **lane == rail);
        lanes.flat_map(|(_, lane)| lane.suspects()).collect()
    }

    /// The smallest sets that did badly although none of their members is a suspect.
    pub fn unexplained(&self) -> Vec<Unexplained<'a>> {
        let suspects: BTreeMap<_, _> = self.lanes.keys().map(|&rail| (rail, self.suspects(rail))).collect();
        let failing = self.trials().filter(|(trial, standing)| trial.members.len() == 2 && standing.is_failure());
        let failing: BTreeSet<_> = failing.flat_map(|(trial, _)| &trial.members).collect();
        let mut sets: BTreeMap<(Option<usize>, &[TaskRank]), Unexplained> = BTreeMap::new();
        for (index, (trial, standing)) in self.trials().enumerate() {
            // A member that is only slow explains no hang and no wrong byte.
            let explains = |member| !standing.is_failure() || failing.contains(member);
            let has = |suspects: &BTreeSet<_>| trial.members.iter().any(|it| suspects.contains(it) && explains(it));
            if *standing != Standing::Void && !suspects.get(&trial.rail).is_some_and(has) {
                let new = Unexplained { trial, bad: Vec::new(), good: 0 };
                let set = sets.entry((trial.rail, &trial.members)).or_insert(new);
                set.bad.extend(standing.is_bad().then_some(index));
                set.good += usize::from(!standing.is_bad());
            }
        }
        // A slow result that did not recur is cleared. A hang or a wrong byte never is.
        let lasting = |set: &Unexplained| !set.bad.is_empty() && (set.good == 0 || !self.only_slow(&set.bad));
        let sets: Vec<_> = sets.into_values().filter(lasting).collect();
        let is_within = |inner: &Unexplained, outer: &Unexplained| {
            inner.trial.members.len() < outer.trial.members.len()
                && (self.only_slow(&outer.bad) || !self.only_slow(&inner.bad))
                && inner.trial.members.iter().all(|member| outer.trial.members.binary_search(member).is_ok())
        };
        let smallest =
            |outer: &Unexplained| outer.trial.members.len() <= 2 || !sets.iter().any(|inner| is_within(inner, outer));
        let keep: Vec<bool> = sets.iter().map(smallest).collect();
        sets.into_iter().zip(keep).filter_map(|(set, keep)| keep.then_some(set)).collect()
    }

    pub fn only_slow(&self, trials: &[usize]) -> bool {
        trials.iter().all(|&index| matches!(self.standings.get(index), Some(Standing::Slow(_))))
    }
}

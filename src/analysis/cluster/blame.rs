//! Tells a bad member from its partners.

use std::collections::{BTreeMap, BTreeSet};

use super::status::{TrialStatus, statuses};
use crate::analysis::PairResults;
use crate::model::{Cluster, Lane, Request, TaskRank, Trial};

pub struct Blame<'a> {
    pub request: &'a Request,
    pub cluster: &'a Cluster,
    pub statuses: Vec<TrialStatus>,
    /// What the pairs have shown in each lane.
    pub by_lane: ByLane,
    /// The same, where a pair that is only as slow as its like counts as good. This finds a bad member of a slow cluster.
    pub among_the_slow: ByLane,
}

type ByLane = BTreeMap<Lane, PairResults<TaskRank>>;

/// A set of members whose bad trials no pair explains.
pub struct Unexplained<'a> {
    pub trial: &'a Trial,
    pub bad: Vec<usize>,
    /// How often the same members did well.
    pub good: usize,
}

impl<'a> Blame<'a> {
    pub fn new(request: &'a Request, cluster: &'a Cluster) -> Self {
        let statuses = statuses(request, cluster);
        let pair_results = |is_good: fn(&TrialStatus) -> bool| {
            let mut by_lane = ByLane::from([(Lane::default(), PairResults::default())]);
            for (index, (trial, status)) in cluster.trials.iter().zip(&statuses).enumerate() {
                // A soak takes too long for the odd member to get a round of its own.
                if trial.members.len() != 2 && !trial.lane.soak {
                    continue;
                }
                let pairs = by_lane.entry(trial.lane).or_default();
                match trial.members[..] {
                    _ if is_good(status) => pairs.good.extend(&trial.members),
                    [a, b] if status.is_bad() => pairs.add_failure(index, a, b),
                    _ => {}
                }
            }
            by_lane
        };
        let by_lane = pair_results(TrialStatus::has_passed);
        let among_the_slow = pair_results(|it| it.has_passed() || matches!(it, TrialStatus::Slow(slow) if !slow.lags));
        Self { request, cluster, statuses, by_lane, among_the_slow }
    }

    /// The results that convict the member in this lane, if any do.
    pub fn conviction(&self, lane: Lane, member: TaskRank) -> Option<&PairResults<TaskRank>> {
        [&self.by_lane, &self.among_the_slow].into_iter().filter_map(|it| it.get(&lane)).find(|it| it.convicts(member))
    }

    pub fn trials(&self) -> impl DoubleEndedIterator<Item = (&'a Trial, &TrialStatus)> {
        self.cluster.trials.iter().zip(&self.statuses)
    }

    /// A fault in any lane can show in a trial that uses everything.
    pub fn suspects(&self, lane: Lane) -> BTreeSet<TaskRank> {
        let by_lane = self.by_lane.iter().filter(|(pairs, _)| lane.is_default() || **pairs == lane);
        by_lane.flat_map(|(_, pairs)| pairs.suspects()).collect()
    }

    /// The smallest sets that did badly although none of their members is a suspect.
    pub fn unexplained(&self) -> Vec<Unexplained<'a>> {
        let suspects: BTreeMap<_, _> = self.by_lane.keys().map(|&lane| (lane, self.suspects(lane))).collect();
        let failing = self.trials().filter(|(trial, status)| trial.members.len() == 2 && status.is_failure());
        let failing: BTreeSet<_> = failing.flat_map(|(trial, _)| &trial.members).collect();
        let mut sets: BTreeMap<(Lane, &[TaskRank]), Unexplained> = BTreeMap::new();
        for (index, (trial, status)) in self.trials().enumerate() {
            // A member that is only slow cannot explain a hang or wrong data.
            let explains = |member| !status.is_failure() || failing.contains(member);
            let has = |suspects: &BTreeSet<_>| trial.members.iter().any(|it| suspects.contains(it) && explains(it));
            if *status != TrialStatus::Void && !suspects.get(&trial.lane).is_some_and(has) {
                let new = Unexplained { trial, bad: Vec::new(), good: 0 };
                let set = sets.entry((trial.lane, &trial.members)).or_insert(new);
                set.bad.extend(status.is_bad().then_some(index));
                set.good += usize::from(!status.is_bad());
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
        trials.iter().all(|&index| matches!(self.statuses.get(index), Some(TrialStatus::Slow(_))))
    }
}

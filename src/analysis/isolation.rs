//! Which subsets to rerun after a collective failed, and what the reruns show.
//!
//! A fault is taken to fail every set that holds it, so a set that passes clears all of its subsets. Pairs come first: they
//! start fastest, and half as many of them as there are GPUs run side by side.

use itertools::Itertools;

use super::{PairResults, tournament};
use crate::model::{GpuIndex, Part};

/// After this many rounds with no pass, all pairs are blamed. Two could fail through every second GPU being bad.
const ROUNDS_TO_BLAME_ALL: usize = 3;

#[derive(Debug, Clone, PartialEq)]
pub struct Subset {
    pub gpus: Vec<GpuIndex>,
    pub passed: bool,
}

pub struct Search<'a> {
    pub gpus: &'a [GpuIndex],
    /// False if `gpus` is only a part of the set that failed, and so has not been seen to fail.
    pub seen_to_fail: bool,
    pub subsets: &'a [Subset],
    /// Pairs would take another path through NCCL than the one that failed, so each rerun leaves out just one GPU.
    pub by_omission: bool,
}

impl Search<'_> {
    /// Gives the disjoint sets to rerun next. The list is empty when the search is over.
    pub fn next(&self) -> Vec<Vec<GpuIndex>> {
        if self.gpus.len() <= 2 {
            return if self.seen_to_fail { Vec::new() } else { self.untried_pairs(self.gpus, 1) };
        }
        if self.by_omission {
            let without = |gpu| self.gpus.iter().copied().filter(|&other| other != gpu).collect_vec();
            let is_new = |set: &Vec<GpuIndex>| self.subsets.iter().all(|subset| subset.gpus != *set);
            return self.gpus.iter().copied().map(without).filter(is_new).take(1).collect();
        }
        let rest = self.rest();
        if self.cleared().is_empty() {
            return self.untried_pairs(self.gpus, ROUNDS_TO_BLAME_ALL);
        }
        let doubtful = self.doubtful_with_good_partners();
        if !doubtful.is_empty() || rest.len() < 2 || self.is_good(&rest) {
            return doubtful;
        }
        if !self.has_failed(&rest) {
            return vec![rest];
        }
        let pairs = self.untried_pairs(&rest, usize::MAX);
        if pairs.is_empty() { self.shrink(&rest) } else { pairs }
    }

    /// Gives the parts that the reruns convict. The list is empty if the fault did not come back.
    pub fn culprits(&self) -> Vec<Part> {
        let over = self.next().is_empty();
        match *self.gpus {
            [] => Vec::new(),
            _ if !self.seen_to_fail && self.failed().next().is_none() => Vec::new(),
            [gpu] => vec![Part::gpu(gpu)],
            [a, b] => vec![Part::pair(a, b)],
            _ if self.by_omission => match self.in_every_failure()[..] {
                [] => vec![Part::Fabric],
                [gpu] if over => vec![Part::gpu(gpu)],
                [a, b] if over => vec![Part::pair(a, b)],
                _ => Vec::new(),
            },
            _ if self.cleared().is_empty() => Vec::from_iter(over.then_some(Part::Fabric)),
            _ => {
                let needs_many = (over && self.has_failed(&self.rest())).then_some(Part::Fabric);
                let pairs = self.bad_pairs().into_iter().map(|(a, b)| Part::pair(a, b));
                self.bad_gpus().into_iter().map(Part::gpu).chain(pairs).chain(needs_many).collect()
            }
        }
    }

    /// Whether the search is over, or has convicted a part and has only to show that the others pass together.
    pub fn is_decided(&self) -> bool {
        let next = self.next();
        next.is_empty() || !self.by_omission && !self.culprits().is_empty() && next == [self.rest()]
    }

    /// Whether no smaller set passed, so that the fault is in what all GPUs share.
    pub fn fails_everywhere(&self) -> bool {
        self.next().is_empty() && !self.subsets.is_empty() && self.subsets.iter().all(|subset| !subset.passed)
    }

    fn in_every_failure(&self) -> Vec<GpuIndex> {
        self.gpus.iter().copied().filter(|gpu| self.failed().all(|set| set.contains(gpu))).collect()
    }

    pub fn smallest_failing(&self) -> &[GpuIndex] {
        self.failed().min_by_key(|gpus| gpus.len()).unwrap_or(self.gpus)
    }

    /// Gives the GPUs that are left without the bad ones and without one end of each bad pair.
    pub fn rest(&self) -> Vec<GpuIndex> {
        let out = match self.by_omission {
            true => Vec::from_iter(self.in_every_failure().pop()),
            false => self.bad_gpus().into_iter().chain(self.bad_pairs().into_iter().map(|(_, end)| end)).collect(),
        };
        self.gpus.iter().copied().filter(|gpu| !out.contains(gpu)).collect()
    }

    pub fn is_good(&self, set: &[GpuIndex]) -> bool {
        self.subsets.iter().any(|subset| subset.passed && is_within(set, &subset.gpus))
    }

    fn failed(&self) -> impl Iterator<Item = &[GpuIndex]> {
        self.subsets.iter().filter(|subset| !subset.passed).map(|subset| &subset.gpus[..])
    }

    fn has_failed(&self, set: &[GpuIndex]) -> bool {
        self.failed().any(|failed| is_within(failed, set))
    }

    fn is_open(&self, set: &[GpuIndex]) -> bool {
        !self.is_good(set) && !self.has_failed(set)
    }

    fn cleared(&self) -> Vec<GpuIndex> {
        self.gpus.iter().copied().filter(|&gpu| self.is_good(&[gpu])).collect()
    }

    fn failed_pairs(&self) -> impl Iterator<Item = (GpuIndex, GpuIndex)> {
        self.failed().filter_map(|set| <[GpuIndex; 2]>::try_from(set).ok()).map(|[a, b]| (a, b))
    }

    fn bad_gpus(&self) -> Vec<GpuIndex> {
        let mut pairs = PairResults::default();
        pairs.good.extend(self.cleared());
        self.failed_pairs().enumerate().for_each(|(index, (a, b))| pairs.add_failure(index, a, b));
        self.gpus.iter().copied().filter(|&gpu| pairs.convicts(gpu)).collect()
    }

    fn bad_pairs(&self) -> Vec<(GpuIndex, GpuIndex)> {
        self.failed_pairs().filter(|&(a, b)| self.is_good(&[a]) && self.is_good(&[b])).collect()
    }

    fn untried_pairs(&self, gpus: &[GpuIndex], rounds: usize) -> Vec<Vec<GpuIndex>> {
        let open = |round: Vec<(GpuIndex, GpuIndex)>| {
            round.into_iter().map(|(a, b)| vec![a, b]).filter(|pair| self.is_open(pair)).collect_vec()
        };
        tournament::rounds(gpus).into_iter().take(rounds).map(open).find(|round| !round.is_empty()).unwrap_or_default()
    }

    fn doubtful_with_good_partners(&self) -> Vec<Vec<GpuIndex>> {
        let (mut free, bad) = (self.cleared(), self.bad_gpus());
        let doubtful = self.gpus.iter().filter(|gpu| !free.contains(gpu) && !bad.contains(gpu)).copied().collect_vec();
        let with_partner = |gpu: GpuIndex| {
            let partner = free.remove(free.iter().position(|&partner| self.is_open(&[gpu, partner]))?);
            Some(vec![gpu.min(partner), gpu.max(partner)])
        };
        doubtful.into_iter().filter_map(with_partner).collect()
    }

    /// Every pair passes, so the fault needs three GPUs or more: halve the smallest failing set, then drop one GPU at a time.
    fn shrink(&self, within: &[GpuIndex]) -> Vec<Vec<GpuIndex>> {
        let smallest = self.failed().filter(|set| is_within(set, within)).min_by_key(|set| set.len()).unwrap_or(within);
        let is_worth_trying = |set: &[GpuIndex]| set.len() > 2 && self.is_open(set);
        let halves = smallest.chunks(smallest.len().div_ceil(2)).map(Vec::from);
        let halves = halves.filter(|half| is_worth_trying(half)).collect_vec();
        let without = |gpu| smallest.iter().copied().filter(|&other| other != gpu).collect_vec();
        if halves.is_empty() {
            smallest.iter().rev().copied().map(without).filter(|set| is_worth_trying(set)).take(1).collect()
        } else {
            halves
        }
    }
}

fn is_within(set: &[GpuIndex], other: &[GpuIndex]) -> bool {
    set.iter().all(|gpu| other.contains(gpu))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The culprits, the number of rounds and the smallest failing set.
    fn search(count: u32, fails: impl FnMut(&[u32]) -> bool) -> (String, usize, usize) {
        search_by(false, count, fails)
    }

    fn search_by(by_omission: bool, count: u32, mut fails: impl FnMut(&[u32]) -> bool) -> (String, usize, usize) {
        let (gpus, mut subsets) = ((0..count).map(GpuIndex).collect_vec(), Vec::new());
        for rounds in 0..200 {
            let search = Search { gpus: &gpus, seen_to_fail: true, subsets: &subsets, by_omission };
            let sets = search.next();
            if sets.is_empty() {
                return (search.culprits().iter().join(" "), rounds, search.smallest_failing().len());
            }
            assert!(sets.concat().iter().all_unique() && sets.iter().all(|set| set.len() > 1), "{sets:?}");
            subsets.extend(
                sets.into_iter()
                    .map(|set| Subset { passed: !fails(&set.iter().map(|gpu| gpu.0).collect_vec()), gpus: set }),
            );
        }
        panic!("the search did not end");
    }

    #[test]
    fn one_bad_gpu_is_found_in_four_rounds() {
        for (count, bad) in (3..=16).flat_map(|count| (0..count).map(move |bad| (count, bad))) {
            let (culprits, rounds, _) = search(count, |set| set.contains(&bad));
            assert_eq!(culprits, format!("gpu:{bad}"));
            assert!(rounds <= 4, "{rounds} rounds for GPU {bad} of {count}");
        }
    }

    #[test]
    fn faults_of_the_whole_node_blame_the_fabric() {
        for count in 3..=16 {
            assert_eq!(search(count, |_| true), ("fabric".into(), 3, 2));
            let (culprits, _, smallest) = search(count, |set| set.len() > 2);
            assert_eq!((&culprits[..], smallest), ("fabric", 3));
        }
    }

    #[test]
    fn two_gpus_cannot_be_told_apart_and_a_fault_that_stays_away_blames_nothing() {
        assert_eq!(search(2, |_| true), ("pair:0-1".into(), 0, 2));
        assert_eq!(search(8, |_| false), (String::new(), 2, 8));
    }

    #[test]
    fn leaving_out_one_gpu_at_a_time_finds_a_fault_that_needs_a_large_set() {
        assert_eq!(search_by(true, 8, |set| set.len() > 4 && set.contains(&5)), ("gpu:5".into(), 8, 7));
        assert_eq!(search_by(true, 8, |set| set.contains(&1) && set.contains(&2)).0, "pair:1-2");
        assert_eq!(search_by(true, 8, |set| set.len() > 4).0, "fabric");
        assert_eq!(search_by(true, 8, |_| false).0, "");
    }

    fn two_of(fewest: u32) -> impl Strategy<Value = (u32, Vec<u32>)> {
        (fewest..=16).prop_flat_map(|count| (Just(count), prop::sample::subsequence((0..count).collect_vec(), 2)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_bad_pair_is_found((count, bad) in two_of(3)) {
            prop_assert_eq!(search(count, |set| bad.iter().all(|gpu| set.contains(gpu))).0, format!("pair:{}-{}", bad[0], bad[1]));
        }

        #[test]
        fn two_bad_gpus_are_found((count, bad) in two_of(4).prop_filter("five GPUs leave one idle", |(count, _)| *count != 5)) {
            prop_assert_eq!(search(count, |set| bad.iter().any(|gpu| set.contains(gpu))).0, format!("gpu:{} gpu:{}", bad[0], bad[1]));
        }

        #[test]
        fn the_search_ends_whatever_the_answers(count in 2..=16u32, answers in prop::collection::vec(any::<bool>(), 1..64)) {
            let mut answers = answers.into_iter().cycle();
            prop_assert!(search(count, |_| answers.next().unwrap()).1 < 100);
        }
    }
}

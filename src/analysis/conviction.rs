//! Tells a bad GPU or node from its partners, by how it did in pairs.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct PairResults<T> {
    /// Those that took part in a test that passed.
    pub good: BTreeSet<T>,
    /// The index of each test that one failed, with its partner in it.
    bad: BTreeMap<T, Vec<(usize, T)>>,
}

impl<T: Copy + Ord> PairResults<T> {
    pub fn add_failure(&mut self, test: usize, a: T, b: T) {
        self.bad.entry(a).or_default().push((test, b));
        self.bad.entry(b).or_default().push((test, a));
    }

    pub fn failures(&self, one: T) -> &[(usize, T)] {
        self.bad.get(&one).map_or(&[], Vec::as_slice)
    }

    /// Those that failed and never passed.
    pub fn suspects(&self) -> impl Iterator<Item = T> {
        self.bad.keys().copied().filter(|one| !self.good.contains(one))
    }

    /// Whether it never passed and failed twice, at least once with a partner that is known to be good.
    pub fn convicts(&self, one: T) -> bool {
        let failures = self.failures(one);
        !self.good.contains(&one) && failures.len() >= 2 && failures.iter().any(|(_, it)| self.good.contains(it))
    }
}

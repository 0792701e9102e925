//! A buffer's runs by their places, so that the cost of an access does not grow with the rest of the buffer.

use std::collections::BTreeMap;

use super::contents::{self, Run};

/// They cover the buffer with no gaps. Neighbours are joined as they are read.
#[derive(Clone)]
pub struct Pieces(BTreeMap<u64, Run>);

impl Pieces {
    pub fn new(whole: Run) -> Self {
        Self([(0, whole)].into())
    }

    pub fn read(&self, at: u64, len: u64) -> Vec<Run> {
        let (end, mut runs) = (at + len, Vec::new());
        let first = self.0.range(..=at).next_back().map_or(0, |(start, _)| *start);
        for (&start, run) in self.0.range(first..end) {
            let from = at.max(start);
            contents::push(&mut runs, run.slice(from - start, end.min(start + run.len) - from));
        }
        runs
    }

    pub fn write(&mut self, mut at: u64, runs: &[Run]) {
        let end = at + contents::length(runs);
        self.cut(at);
        self.cut(end);
        self.0.extract_if(at..end, |_, _| true).for_each(drop);
        for run in runs.iter().filter(|run| run.len > 0) {
            self.0.insert(at, *run);
            at += run.len;
        }
    }

    /// Makes a piece begin at `at`.
    fn cut(&mut self, at: u64) {
        if let Some((&start, run)) = self.0.range_mut(..at).next_back().filter(|(start, run)| at < *start + run.len) {
            let rest = run.slice(at - start, start + run.len - at);
            run.len = at - start;
            self.0.insert(at, rest);
        }
    }
}

//! Many nodes beside each other. Each bundle is reduced as it is read, so memory grows by a few kilobytes a node.

mod group;
mod sample;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

pub use group::usual;
use itertools::Itertools;
pub use sample::{Sample, samples};

use crate::model::{Command, Fleet, Series, Status};

/// A figure, with its series replaced by an index in a table that all nodes share.
struct Packed {
    position: u32,
    measured: f32,
    noise: f32,
}

struct Entry {
    sample: Sample,
    figures: Vec<Packed>,
}

#[derive(Default)]
pub struct Survey {
    positions: HashMap<Series, u32>,
    entries: Vec<Entry>,
}

impl Survey {
    pub fn add(&mut self, mut sample: Sample) {
        let figures = std::mem::take(&mut sample.digest.figures);
        let mut packed = Vec::with_capacity(figures.len());
        for figure in figures {
            let next = self.positions.len() as u32;
            let position = *self.positions.entry(figure.series).or_insert(next);
            packed.push(Packed { position, measured: figure.measured as f32, noise: figure.noise as f32 });
        }
        self.entries.push(Entry { sample, figures: packed });
    }

    pub fn is_simulated(&self) -> bool {
        self.entries.iter().any(|entry| entry.sample.simulated)
    }

    pub fn finish(mut self, tolerance_percent: f64) -> Fleet {
        let mut fleet = Fleet { tolerance_percent, superseded: self.keep_latest(), ..Fleet::default() };
        let positions = self.positions.into_iter().sorted_by_key(|&(_, index)| index).map(|(key, _)| key).collect_vec();
        let groups = self.entries.into_iter().into_group_map_by(|entry| entry.sample.hardware.clone());
        for (_, mut entries) in groups.into_iter().sorted_by_key(|(like, all)| (Reverse(all.len()), like.clone())) {
            let group = group::compare(&mut entries, &positions, tolerance_percent / 100.0);
            for Entry { sample: Sample { mut node, mut identities, .. }, .. } in entries {
                let faulty = node.faults.iter().flat_map(|fault| &fault.subjects);
                let named = faulty.chain(node.shortfalls.iter().flat_map(|shortfall| &shortfall.parts)).collect_vec();
                identities.retain(|part, _| named.iter().any(|named| *named == part || named.has_end(part)));
                (node.group, node.parts) = (fleet.groups.len(), identities);
                fleet.nodes.push(node);
            }
            fleet.groups.push(group);
        }
        fleet.nodes.sort_by_cached_key(|node| {
            let slowest = node.shortfalls.iter().map(|shortfall| shortfall.worse_percent).fold(0.0, f64::max);
            let speed =
                node.speed_percent.filter(|_| node.status() == Status::Pass).map(|speed| (speed * 100.0) as u64);
            (Reverse((node.status(), node.lacks.len(), slowest as u64)), speed, node.name.clone(), node.file.clone())
        });
        fleet
    }

    /// A folder may hold a node's earlier runs. Containers on different machines may share a name, but not a GPU.
    fn keep_latest(&mut self) -> usize {
        let keys = |Sample { node, command, digest, .. }: &Sample| {
            let uuids = digest.gpus.iter().map(|gpu| gpu.uuid.clone()).pad_using(1, |_| None);
            uuids.map(|uuid| (node.name.clone(), command.clone(), uuid)).collect_vec()
        };
        let samples = self.entries.iter().map(|entry| &entry.sample);
        let times = samples.flat_map(|sample| keys(sample).into_iter().map(|key| (key, sample.node.time)));
        let latest = times.into_grouping_map().max();
        let before = self.entries.len();
        // A run may be there twice: as a copy, or within a diff.
        self.entries.sort_by_cached_key(|Entry { sample, .. }| {
            (sample.command == Command::Diff, Reverse(sample.node.status()), sample.node.file.clone())
        });
        let mut runs = HashSet::new();
        self.entries.retain(|Entry { sample: Sample { node, digest, .. }, figures }| {
            let uuids = digest.gpus.iter().map(|gpu| gpu.uuid.clone()).collect_vec();
            runs.insert((node.name.clone(), node.time, uuids, figures.len()))
        });
        let is_superseded = |sample: &Sample| keys(sample).iter().all(|key| latest[key] != sample.node.time);
        let superseded = self.entries.extract_if(.., |entry| is_superseded(&entry.sample)).map(|entry| entry.sample);
        let failed = superseded.filter(|it| it.node.status() == Status::Fail).flat_map(|it| keys(&it)).counts();
        for Entry { sample, .. } in &mut self.entries {
            sample.node.earlier_failures =
                keys(sample).iter().filter_map(|key| failed.get(key)).copied().max().unwrap_or(0);
        }
        before - self.entries.len()
    }
}

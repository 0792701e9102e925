//! Joins the records that show one fault, so that a fault that lasts counts once.

use super::sample::{Coverage, Sample, Seen};
use crate::model::{Action, Boot, Episode, TimeRange};

/// A part that was sound for this long starts afresh.
pub const REMEMBERED_DAYS: i64 = 90;

/// The faults of one part, or those of one host that no part explains.
#[derive(Default)]
pub struct Episodes(Vec<Tracked>);

struct Tracked {
    episode: Episode,
    boot: Boot,
    /// What each kind of run that showed it had tested. Only a run that tests as much can clear it.
    shown_by: Vec<Coverage>,
}

impl Episodes {
    /// Takes a record that judged the part, with the part's faults in it, worst first.
    pub fn add(&mut self, sample: &Sample, faults: &[&Seen]) {
        for tracked in self.0.iter_mut().filter(|it| it.episode.open) {
            tracked.episode.open = match faults.iter().any(|seen| seen.fault.rule == tracked.episode.fault.rule) {
                // One that has come back after a reboot or a move counts again.
                true => tracked.is_in_the_boot_of(sample),
                false => !(sample.is_whole && tracked.shown_by.iter().any(|it| sample.coverage.includes(it))),
            };
        }
        let standing = |all: &[Tracked], seen: &Seen| {
            all.iter().rposition(|it| it.episode.open && it.episode.fault.rule == seen.fault.rule)
        };
        let mut worst_counted =
            faults.iter().filter(|it| standing(&self.0, it).is_some()).map(|it| it.fault.severity).max();
        for seen @ Seen { fault, across_nodes } in faults {
            let index = standing(&self.0, seen).unwrap_or_else(|| {
                let (host, file, seen) = (sample.host.clone(), sample.file.clone(), TimeRange::default());
                // One cause may raise several rules.
                let accompanies = worst_counted >= Some(fault.severity);
                worst_counted = worst_counted.max(Some(fault.severity));
                let episode = Episode { host, fault: fault.clone(), file, seen, open: true, accompanies };
                self.0.push(Tracked { episode, boot: sample.boot.clone(), shown_by: Vec::new() });
                self.0.len() - 1
            });
            let Tracked { episode, shown_by, .. } = &mut self.0[index];
            if fault.severity > episode.fault.severity {
                (episode.fault, episode.file) = (fault.clone(), sample.file.clone());
            }
            episode.seen.add(sample.time);
            let mut coverage = sample.coverage.clone();
            coverage.across_nodes = *across_nodes;
            if !shown_by.contains(&coverage) {
                shown_by.push(coverage);
            }
        }
    }

    pub fn finish(self) -> Vec<Episode> {
        self.0.into_iter().map(|tracked| tracked.episode).collect()
    }
}

impl Tracked {
    /// A host may be renamed, or redacted with its boot id. A part cannot be in two hosts that booted at one time.
    fn is_in_the_boot_of(&self, sample: &Sample) -> bool {
        let by_time = Boot { id: None, ..self.boot.clone() };
        match self.boot.is(&sample.boot) {
            same if self.episode.host == sample.host => same != Some(false),
            same => same == Some(true) || by_time.is(&sample.boot) == Some(true),
        }
    }
}

/// Whether the episode was still seen within the remembered days before `latest`.
pub fn is_recent(episode: &Episode, latest: jiff::Timestamp) -> bool {
    latest.as_second() - episode.seen.last.as_second() <= REMEMBERED_DAYS * 86_400
}

/// Whether it counts against the hardware: it is no fault of software or settings, and no echo of another.
pub fn is_an_offence(episode: &Episode) -> bool {
    episode.fault.action >= Action::Reset && !episode.accompanies
}

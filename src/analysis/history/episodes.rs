//! Joins the records that show one fault, so that a fault that lasts counts once.

use super::Sample;
use crate::model::{Action, Boot, Command, Episode, Fault, Severity, Status, TimeRange};

/// A part that was sound for this long starts afresh.
pub const REMEMBERED_DAYS: i64 = 90;

/// The faults of one part, or those of one host that no part explains.
#[derive(Default)]
pub struct Episodes(Vec<Tracked>);

struct Tracked {
    episode: Episode,
    boot: Boot,
    /// The commands that showed it. A probe that passes says nothing of a fault that only traffic shows.
    commands: Vec<Command>,
}

impl Episodes {
    /// Takes a record that judged the part, with the part's faults in it, worst first.
    pub fn add(&mut self, sample: &Sample, faults: &[&Fault]) {
        let mut is_continued = false;
        for Tracked { episode, boot, commands } in self.0.iter_mut().filter(|it| it.episode.open) {
            let same = faults.iter().find(|fault| fault.rule == episode.fault.rule);
            let would_show_it = sample.traffic || commands.contains(&sample.command);
            match same {
                Some(&fault) if episode.host == sample.host && boot.is(&sample.boot) != Some(false) => {
                    if fault.severity > episode.fault.severity {
                        (episode.fault, episode.file) = (fault.clone(), sample.file.clone());
                    }
                    episode.seen.add(sample.time);
                    commands.extend((!would_show_it).then(|| sample.command.clone()));
                    is_continued |= fault.severity == faults[0].severity;
                }
                // It has come back after a reboot or a move, and counts again.
                Some(_) => episode.open = false,
                None => episode.open = !(would_show_it && is_conclusive(sample)),
            }
        }
        // One cause may raise several rules, so a record begins one episode at most.
        if let Some(&fault) = faults.first().filter(|_| !is_continued) {
            let seen = TimeRange { first: sample.time, last: sample.time, records: 1 };
            let (host, file) = (sample.host.clone(), sample.file.clone());
            let episode = Episode { host, fault: fault.clone(), file, seen, open: true };
            self.0.push(Tracked { episode, boot: sample.boot.clone(), commands: vec![sample.command.clone()] });
        }
    }

    pub fn finish(self) -> Vec<Episode> {
        self.0.into_iter().map(|tracked| tracked.episode).collect()
    }
}

fn is_conclusive(sample: &Sample) -> bool {
    sample.status != Status::Inconclusive && sample.faults.iter().all(|it| it.severity != Severity::Inconclusive)
}

/// Whether the episode was still seen within the remembered days before `latest`.
pub fn is_recent(episode: &Episode, latest: jiff::Timestamp) -> bool {
    latest.as_second() - episode.seen.last.as_second() <= REMEMBERED_DAYS * 86_400
}

/// Whether it points to hardware, and not to software or a setting.
pub fn is_of_hardware(episode: &Episode) -> bool {
    episode.fault.action >= Action::Reset
}

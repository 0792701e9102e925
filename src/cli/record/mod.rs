//! The folder of `--record`: a folder for each host, and a file for each run. Files appear whole and never change, so
//! hosts and concurrent runs need no lock.

mod name;
mod thinning;

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use nix::unistd::{AccessFlags, access};

use self::name::Name;
use super::files::{TEMPORARY_PREFIX, file_name_of, write_under_a_free_name};
use super::{redaction, watchdog};
use crate::analysis::compare::digest;
use crate::analysis::counters::{as_previous, totals_in};
use crate::host::system::boot_id;
use crate::model::{Bundle, Counted, NoComparison, Origin, Previous, Severity, Sourced};
use crate::parse::{self, input};
use crate::report::{self, Format};
use crate::text::checksum;

/// Runs on different GPUs of one node take turns, so the newest record need not hold every part.
const MAX_READ: usize = 64;
/// Machines that share a name also share a folder, so one record of another boot does not end the search.
const MAX_OF_OTHER_BOOTS: usize = 4;
/// A record that is dated further ahead was saved by a wrong clock.
const CLOCK_ERROR: SignedDuration = SignedDuration::from_hours(1);
/// A temporary file of this age is what a killed run left.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

pub struct Records {
    /// This host's.
    folder: PathBuf,
}

impl Records {
    pub fn new(root: &Path, host: &str) -> Self {
        Self { folder: root.join(file_name_of(&redaction::text(host))) }
    }

    /// Refuses a folder that can never be written. A full disk passes, since the node must still be tested.
    pub fn check(&self) -> Result<()> {
        let usable = || {
            fs::create_dir_all(&self.folder)?;
            access(&self.folder, AccessFlags::W_OK).map_err(io::Error::from)
        };
        match watchdog::writing(usable) {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(()),
            other => other.with_context(|| format!("cannot keep records in {}", self.folder.display())),
        }
    }

    /// For each part, the newest record of this boot that judged it. The damaged records among them are listed too.
    pub fn previous(&self) -> Vec<Sourced<Previous>> {
        let obstacle = |path: &Path, obstacle| {
            let file = path.display().to_string();
            let origin = Origin::line(&file, 1);
            Sourced { origin, fact: Previous { file, obstacle: Some(obstacle), ..Previous::default() } }
        };
        let unreadable = |path: &Path, error: anyhow::Error| {
            obstacle(path, NoComparison::Unreadable { reason: format!("{error:#}") })
        };
        let names = match self.names() {
            Ok(names) => names,
            Err(error) => return vec![unreadable(&self.folder, error)],
        };
        let (mut found, mut states, mut other_boots) = (Vec::<Sourced<Previous>>::new(), HashSet::new(), 0);
        for name in names.iter().rev() {
            if states.len() + found.len() >= MAX_READ || other_boots >= MAX_OF_OTHER_BOOTS {
                break;
            }
            // A record of the same state has judged the same parts.
            if states.contains(&name.state) {
                continue;
            }
            let path = self.path(name);
            match read(&path) {
                Ok((previous, has_all_gpus)) => {
                    states.insert(name.state);
                    if previous.boot.id != boot_id() {
                        other_boots += 1;
                    } else if adds_to(&found, &previous) {
                        found.push(previous);
                        if has_all_gpus {
                            break;
                        }
                    }
                }
                // One that another run has just thinned out is not damaged.
                Err(error) => found.extend(path.exists().then(|| unreadable(&path, error))),
            }
        }
        found.into_iter().pad_using(1, |_| obstacle(&self.folder, NoComparison::FirstRecord)).collect()
    }

    /// Thins the folder first, which may make room on a full disk.
    pub fn save(&self, bundle: &Bundle) -> Result<PathBuf> {
        let json = report::render(&*redaction::bundle(bundle)?, Format::Json, None);
        let names = watchdog::writing(|| self.names()).unwrap_or_default();
        watchdog::writing(|| self.thin(&names));
        // The newest record must sort last, also after the clock was set back a little.
        let micros = names.last().filter(|last| is_plausible(last)).map_or(0, |last| last.time.as_microsecond() + 1);
        let (state, content) = (state(bundle), checksum(json.as_bytes()));
        let paths = (micros.max(Timestamp::now().as_microsecond())..).map_while(|micros| {
            let (time, command) = (Timestamp::from_microsecond(micros).ok()?, bundle.command.to_string());
            Some(self.path(&Name { time, command, status: bundle.verdict.status, state, content }))
        });
        watchdog::writing(|| fs::create_dir_all(&self.folder))
            .and_then(|()| write_under_a_free_name(paths, json.as_bytes()))
            .with_context(|| format!("cannot save the record in {}", self.folder.display()))
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.folder.join(name.to_string())
    }

    fn files(&self) -> io::Result<impl Iterator<Item = (String, fs::DirEntry)>> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        Ok(files.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry))))
    }

    /// Oldest first. Those that a wrong clock has dated ahead count as the oldest.
    fn names(&self) -> Result<Vec<Name>> {
        match self.files() {
            Ok(files) => Ok(files
                .filter_map(|(name, _)| Name::parse(&name))
                .sorted_by_cached_key(|it| (is_plausible(it), it.clone()))
                .collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.folder.display())),
        }
    }

    /// A file is deleted only if its content shows that fabcheck wrote it. What cannot be deleted stays.
    fn thin(&self, names: &[Name]) {
        let remove_if = |path: PathBuf, is_ours: &dyn Fn(&[u8]) -> bool| {
            if input::read_bytes(&path, input::BUNDLE_LIMIT).is_ok_and(|bytes| is_ours(&bytes)) {
                drop(fs::remove_file(path));
            }
        };
        for name in thinning::surplus(names).into_iter().map(|index| &names[index]) {
            remove_if(self.path(name), &|bytes| checksum(bytes) == name.content);
        }
        for (_, entry) in self.files().into_iter().flatten().filter(|(name, _)| name.starts_with(TEMPORARY_PREFIX)) {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(ABANDONED) {
                remove_if(entry.path(), &|bytes| bytes.is_empty() || bytes.starts_with(b"{\n  \"schema\""));
            }
        }
    }
}

/// When a bundle was written: by its name if it is a record, since copying may change a file's time.
pub fn saved_at(path: &Path) -> Option<Timestamp> {
    let named = path.file_name().and_then(|name| Name::parse(name.to_str()?)).map(|name| name.time);
    named.or_else(|| path.metadata().ok()?.modified().ok()?.try_into().ok())
}

/// Also tells whether the record judged every GPU of the machine.
fn read(path: &Path) -> Result<(Sourced<Previous>, bool)> {
    let bundle = parse::bundle::load(path)?;
    let node = bundle.nodes.first().with_context(|| format!("{} holds no node's evidence", path.display()))?;
    let mut previous = as_previous(&bundle, node, &path.display().to_string(), false);
    reveal_own_boot(&mut previous, &bundle);
    let judged = previous.totals.iter().filter(|totals| totals.of == Counted::Gpu).count();
    let has_all_gpus = judged > 0 && judged >= node.facts.pci.iter().filter(|device| device.is_gpu()).count();
    Ok((previous, has_all_gpus))
}

/// Lets a run be compared with a redacted bundle of the same boot.
pub fn reveal_own_boot(previous: &mut Previous, source: &Bundle) {
    if source.redacted.is_some() && previous.boot.id == boot_id().as_deref().map(redaction::pseudonym) {
        // Pseudonyms do not match the real UUIDs, but within one boot a bus id names the part too.
        previous.boot.id = boot_id();
        previous.totals.iter_mut().for_each(|totals| totals.uuid = None);
    }
}

fn is_plausible(name: &Name) -> bool {
    name.time.duration_since(Timestamp::now()) < CLOCK_ERROR
}

fn adds_to(found: &[Sourced<Previous>], older: &Previous) -> bool {
    let adds_the_log = older.kernel_log.is_some() && found.iter().all(|newer| newer.kernel_log.is_none());
    adds_the_log || older.totals.iter().any(|part| found.iter().all(|newer| totals_in(newer, part).is_none()))
}

fn state(bundle: &Bundle) -> u32 {
    let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
    let mut words = raised.map(|it| format!("{} {}", it.rule, it.subjects.iter().join(" "))).collect_vec();
    for node in &bundle.nodes {
        let judged = as_previous(bundle, node, "", false).fact;
        words.extend(judged.totals.into_iter().filter_map(|totals| totals.uuid).chain(judged.boot.id));
        words.extend(digest::of(node, &bundle.request).software.into_values());
    }
    checksum(words.into_iter().sorted().dedup().join("\n").as_bytes())
}

//! The folder of `--record`: a folder for each host, and a file for each run. Files appear whole and never change, so
//! hosts and concurrent runs need no lock.

mod name;
mod thinning;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;
use nix::unistd::{AccessFlags, access};

use self::name::{Name, checksum};
use super::files::{TEMPORARY_PREFIX, file_name_of, write_under_a_free_name};
use super::{redaction, watchdog};
use crate::analysis::compare::digest;
use crate::analysis::counters::{as_previous, totals_in};
use crate::model::{Bundle, NoComparison, Node, Origin, Previous, Severity, Sourced};
use crate::parse::{self, input};
use crate::report::{self, Format};

/// Runs on different GPUs of one node take turns, so the newest record need not hold every part.
const MAX_READ: usize = 16;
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
        let (boot_id, mut found) = (
            crate::host::read_trimmed(crate::host::system_path("/proc/sys/kernel/random/boot_id")),
            Vec::<Sourced<Previous>>::new(),
        );
        for path in names.iter().rev().take(MAX_READ).map(|name| self.path(name)) {
            let has_one = found.iter().any(|it| it.obstacle.is_none());
            match read(&path, boot_id.as_deref()) {
                Ok(Some(previous)) if !has_one || adds_to(&found, &previous) => found.push(previous),
                // One that another run has just thinned out is not damaged.
                Err(error) if !has_one && path.exists() => found.push(unreadable(&path, error)),
                _ => {}
            }
        }
        found.into_iter().pad_using(1, |_| obstacle(&self.folder, NoComparison::FirstRecord)).collect()
    }

    /// Thins the folder first, which may make room on a full disk.
    pub fn save(&self, bundle: &Bundle) -> Result<PathBuf> {
        let json = report::render(&*redaction::bundle(bundle)?, Format::Json, None);
        let names = watchdog::writing(|| self.names()).unwrap_or_default();
        watchdog::writing(|| self.thin(&names));
        // The newest record must sort last, also after the clock was set back.
        let micros = names.last().map_or(0, |last| last.time.as_microsecond() + 1);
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

    /// Oldest first.
    fn names(&self) -> Result<Vec<Name>> {
        match self.files() {
            Ok(files) => Ok(files.filter_map(|(name, _)| Name::parse(&name)).sorted().collect()),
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

/// `None` for a record of another boot.
fn read(path: &Path, boot_id: Option<&str>) -> Result<Option<Sourced<Previous>>> {
    let bundle = parse::bundle::load(path)?;
    let Some(node) = bundle.nodes.first() else { return Ok(None) };
    let mut previous = as_previous(&bundle, node, &path.display().to_string(), false);
    if bundle.redacted.is_some() && previous.boot.id == boot_id.map(redaction::text) {
        // Pseudonyms do not match the real UUIDs, but within one boot a bus id names the part too.
        previous.boot.id = boot_id.map(String::from);
        previous.totals.iter_mut().for_each(|totals| totals.uuid = None);
    }
    Ok(Some(previous).filter(|previous| previous.boot.id.as_deref() == boot_id && !previous.totals.is_empty()))
}

fn adds_to(found: &[Sourced<Previous>], older: &Previous) -> bool {
    let adds_the_log = older.kernel_log.is_some() && found.iter().all(|newer| newer.kernel_log.is_none());
    adds_the_log || older.totals.iter().any(|part| found.iter().all(|newer| totals_in(newer, part).is_none()))
}

fn state(bundle: &Bundle) -> u32 {
    let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
    let mut words = raised.map(|it| format!("{} {}", it.rule, it.subjects.iter().join(" "))).collect_vec();
    for node @ Node { facts, .. } in &bundle.nodes {
        words.extend(facts.system.iter().filter_map(|system| system.boot_id.clone()));
        words.extend(facts.gpus.iter().filter_map(|gpu| gpu.uuid.clone()));
        words.extend(facts.nics.iter().filter_map(|nic| nic.guid.clone()));
        words.extend(digest::of(node, &bundle.request).software.into_values());
    }
    checksum(words.into_iter().sorted().dedup().join("\n").as_bytes())
}

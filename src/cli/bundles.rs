//! Reads the many bundles of `fleet` and `history`, several at a time.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use super::baseline::require_evidence;
use super::redaction;
use crate::model::{Bundle, Command};
use crate::parse;

/// Each reader holds a whole bundle in memory.
const MAX_READERS: usize = 8;

pub struct Bundles<'a> {
    arguments: &'a [PathBuf],
    pub files: Vec<PathBuf>,
    /// For each file or folder that could not be read, why not.
    pub unreadable: Vec<String>,
}

impl<'a> Bundles<'a> {
    /// Takes files, and folders to search for `.json` files.
    pub fn find(arguments: &'a [PathBuf]) -> Self {
        let mut found = Self { arguments, files: Vec::new(), unreadable: Vec::new() };
        for path in arguments {
            if path.is_dir() { found.search(path) } else { found.files.push(path.clone()) }
        }
        let files = found.files.into_iter().unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
        Self { files: files.collect(), ..found }
    }

    /// Links to folders are not followed, since they may form a loop.
    fn search(&mut self, folder: &Path) {
        let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        match entries.with_context(|| format!("cannot read {}", folder.display())) {
            Err(error) => self.unreadable.push(format!("{error:#}")),
            Ok(entries) => {
                let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
                for entry in visible.sorted_by_cached_key(|entry| entry.file_name()) {
                    let path = entry.path();
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        self.search(&path);
                    } else if is_json(&path) && path.metadata().is_ok_and(|it| !it.is_file()) {
                        // Opening a pipe would wait for ever.
                        self.unreadable.push(format!("cannot read {}: it is not a plain file", path.display()));
                    } else if is_json(&path) {
                        self.files.push(path);
                    }
                }
            }
        }
    }

    /// Reduces each bundle of a run on a reader's thread, and hands the result to `take` with the index of its file.
    pub fn read<T: Send>(&mut self, reduce: impl Fn(Bundle, &str) -> T + Sync, mut take: impl FnMut(usize, T)) {
        let readers = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_READERS);
        let queue = Mutex::new(self.files.iter().enumerate());
        let next = || queue.lock().ok()?.next();
        let read = |path: &Path| anyhow::Ok(load(path)?.map(|bundle| reduce(bundle, &path.display().to_string())));
        let (sender, results) = mpsc::sync_channel(readers * 4);
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, readers) {
                scope.spawn(move || {
                    std::iter::from_fn(next).try_for_each(|(index, path)| sender.send((index, path, read(path))).ok())
                });
            }
            for (index, path, result) in results {
                match result {
                    Ok(reduced) => reduced.into_iter().for_each(|reduced| take(index, reduced)),
                    // `--record` has thinned it out meanwhile.
                    Err(_) if path.symlink_metadata().is_err() && !self.arguments.contains(path) => {}
                    Err(error) => {
                        // Its name and its folder's are all that tells whose it is.
                        let stems = path.ancestors().take(2).filter_map(Path::file_stem);
                        let names = stems.map(|stem| stem.to_string_lossy().into_owned()).collect_vec();
                        redaction::learn_hosts(names.iter().filter(|name| name.contains(char::is_numeric)));
                        redaction::learn_file(path);
                        self.unreadable.push(format!("{error:#}"));
                    }
                }
            }
        });
        self.unreadable.sort();
    }

    /// The refusal for a search that gave no node.
    pub fn none_found(&self) -> anyhow::Error {
        let place = self.arguments.iter().map(|path| path.display()).take(3).join(", ");
        anyhow!("{}", self.unreadable.first().unwrap_or(&format!("there is no node's bundle in {place}")))
    }
}

pub fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// `None` for an earlier report on many bundles, or a check of files, that was saved beside them.
fn load(path: &Path) -> Result<Option<Bundle>> {
    let bundle = parse::bundle::load(path)?;
    if bundle.is_of_other_bundles() || matches!(bundle.command, Command::Env | Command::TopoLint) {
        return Ok(None);
    }
    require_evidence(bundle, path).map(Some)
}

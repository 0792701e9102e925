//! Files that appear whole or not at all.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, Uid, access};
use tempfile::NamedTempFile;

use super::watchdog;

pub const TEMPORARY_PREFIX: &str = ".fabcheck-";

/// A host's name as one visible part of a path.
pub fn file_name_of(host: &str) -> String {
    let is_plain = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || "-_".contains(c) || c == '.' && at > 0;
    host.char_indices().map(|it| if is_plain(it) { it.1 } else { '_' }).collect()
}

/// It writes a byte, since a full disk still takes an empty file.
pub fn check_writable(path: &Path) -> Result<()> {
    write_beside(path, b"\n", |_| Ok(()))
}

/// A reader sees the old file or the new one, and a link planted at `path` is replaced, not followed.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_beside(path, bytes, |file| file.persist(path).map(drop).map_err(|failure| failure.error))
}

/// Makes room for a file that is to be written later, and refuses a place where that would fail.
pub fn remove(path: &Path) -> Result<()> {
    write_beside(path, b"\n", |_| match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
}

/// Takes the first of these names, all in one folder, that no file has.
pub fn write_under_a_free_name(names: impl Iterator<Item = PathBuf>, bytes: &[u8]) -> io::Result<PathBuf> {
    watchdog::writing(|| {
        let mut names = names.peekable();
        let mut file = temporary(names.peek().ok_or(ErrorKind::InvalidInput)?, None, bytes)?;
        for path in names {
            match file.persist_noclobber(&path) {
                Ok(_) => return Ok(path),
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
                Err(failure) => return Err(failure.error),
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    })
}

fn write_beside(path: &Path, bytes: &[u8], then: impl FnOnce(NamedTempFile) -> io::Result<()>) -> Result<()> {
    let write = || anyhow::Ok(then(temporary(path, replaceable(path)?, bytes)?)?);
    watchdog::writing(write).with_context(|| format!("cannot write {}", path.display()))
}

/// What stands at `path` now. A rename would destroy anything, even /dev/null or the link /dev/stdout.
fn replaceable(path: &Path) -> Result<Option<Metadata>> {
    ensure!(!path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it is a folder");
    let old = match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let is_special = path.metadata().is_ok_and(|target| !target.is_file())
        || path.read_link().is_ok_and(|target| target.starts_with("/proc") || target.starts_with("fd"));
    ensure!(!is_special, "it is a device or a pipe: name a file, or redirect standard output");
    if old.is_file() {
        access(path, AccessFlags::W_OK).map_err(io::Error::from)?;
    }
    Ok(Some(old))
}

/// In the folder of `path`, and no more open to others than the user's own file that it is to replace.
fn temporary(path: &Path, old: Option<Metadata>, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let own = old.filter(|old| old.is_file() && old.uid() == Uid::effective().as_raw());
    let mode = own.map_or(0o666, |old| old.mode() & 0o666);
    // Opened and written by hand, or errors would name the temporary file.
    let create = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
    let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, create)?;
    file.as_file_mut().write_all(bytes)?;
    Ok(file)
}

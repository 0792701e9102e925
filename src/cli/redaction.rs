//! `--redact` holds for the whole process: results, saved bundles, progress, logs and error messages.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;

use crate::host;
use crate::model::{Bundle, Redaction};
use crate::redact::{Kind, Redactor};

static REDACTOR: OnceLock<Mutex<Redactor>> = OnceLock::new();

pub fn start(level: Redaction) {
    let mut redactor = Redactor::new(level, &secret());
    redactor.learn(Kind::Host, &host::host_name());
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        match &*name {
            "USER" | "LOGNAME" | "SUDO_USER" | "SLURM_JOB_USER" => redactor.learn(Kind::User, &value),
            "HOME" | "HOSTNAME" | "MASTER_ADDR" | "FABCHECK_LEADER" | "SLURMD_NODENAME" => {
                redactor.learn_from_text(&format!("{name}={value}"))
            }
            _ => {}
        }
    }
    redactor.learn_from_arguments(&std::env::args_os().map(|arg| arg.to_string_lossy().into()).collect::<Vec<_>>());
    let _ = REDACTOR.set(Mutex::new(redactor));
}

/// Lasts as long as it can, so that two bundles redacted on one machine can still be compared.
fn secret() -> String {
    (std::env::var("FABCHECK_REDACT_KEY").ok().filter(|key| !key.is_empty()))
        .or_else(|| ["/etc/machine-id", "/proc/sys/kernel/random/boot_id"].into_iter().find_map(host::read_trimmed))
        .unwrap_or_else(|| RandomState::new().hash_one(0).to_string())
}

fn redactor() -> Option<MutexGuard<'static, Redactor>> {
    REDACTOR.get().map(|redactor| redactor.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn learn_hosts<'a>(hosts: impl Iterator<Item = &'a String>) {
    if let Some(mut redactor) = redactor() {
        hosts.for_each(|host| redactor.learn(Kind::Host, host));
    }
}

/// For a file that no argument names, and that leaves no fact in the bundle.
pub fn learn_file(path: &Path) {
    if let Some(mut redactor) = redactor() {
        redactor.learn_file(&path.to_string_lossy());
    }
}

pub fn text(text: &str) -> String {
    redactor().map_or_else(|| text.into(), |mut redactor| redactor.text(text))
}

/// What `--redact` makes of the text on this machine, whether or not this run has the flag.
pub fn pseudonym(text: &str) -> String {
    Redactor::new(Redaction::Identifiers, &secret()).text(text)
}

pub fn bundle(bundle: &Bundle) -> Result<Cow<'_, Bundle>> {
    redactor().map_or(Ok(Cow::Borrowed(bundle)), |mut redactor| redactor.bundle(bundle).map(Cow::Owned))
}

/// Standard error, for a writer that hands over whole lines.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let lines = text(&String::from_utf8_lossy(bytes));
        super::watchdog::writing(|| std::io::stderr().write_all(lines.as_bytes())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}

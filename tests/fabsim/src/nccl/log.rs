//! NCCL's log, in its own format.

use std::cell::Cell;
use std::ffi::CString;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use super::{REMOTE_ERROR, setting, version};
use crate::cuda;
use crate::ffi::Code;
use crate::process::node;

pub const INIT: &[&str] = &["INIT"];
pub const ENV: &[&str] = &["ENV"];
pub const GRAPH: &[&str] = &["GRAPH"];
pub const TUNING: &[&str] = &["TUNING"];
pub const NET: &[&str] = &["NET"];
pub const INIT_NET: &[&str] = &["INIT", "NET"];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    None,
    Version,
    Warn,
    Info,
}

struct Log {
    level: Level,
    subsystems: String,
    file: Option<File>,
}

static LOG: LazyLock<Log> = LazyLock::new(|| {
    let level = match setting("NCCL_DEBUG").unwrap_or_default().to_uppercase().as_str() {
        "VERSION" => Level::Version,
        "WARN" => Level::Warn,
        "INFO" | "ABORT" | "TRACE" => Level::Info,
        _ => Level::None,
    };
    let expand = |part: &str| part.replace("%h", &node().name()).replace("%p", &std::process::id().to_string());
    let path = setting("NCCL_DEBUG_FILE")
        .filter(|_| level >= Level::Warn)
        .map(|path| path.split("%%").map(expand).collect::<Vec<_>>().join("%"));
    let subsystems = setting("NCCL_DEBUG_SUBSYS").unwrap_or("INIT,ENV,BOOTSTRAP".into()).to_uppercase();
    Log { level, subsystems, file: path.and_then(|path| File::create(path).ok()) }
});

/// Filled even with logging off, and never cleared. Old texts are kept, since a caller may still point to one.
pub static WARNINGS: Mutex<Vec<CString>> = Mutex::new(Vec::new());

thread_local!(static SPEAKER: Cell<Option<usize>> = const { Cell::new(None) });

/// Names the GPU that this thread's next lines are about.
pub fn speak_for(gpu: Option<usize>) {
    SPEAKER.set(gpu);
}

fn origin() -> String {
    let ordinal = SPEAKER.get().or(cuda::current_gpu()).map_or(0, cuda::ordinal_of);
    // SAFETY: no memory is involved.
    format!("{}:{}:{} [{ordinal}]", node().name(), std::process::id(), unsafe { libc::gettid() })
}

fn write(text: String) {
    // NCCL too carries on when its log cannot be written.
    let _ = match &LOG.file {
        Some(file) => (&*file).write_all(text.as_bytes()),
        None => std::io::stdout().write_all(text.as_bytes()),
    };
}

pub fn wants(subsystems: &[&str]) -> bool {
    let is_listed = |name: &&str| {
        LOG.subsystems.trim_start_matches('^').split(',').any(|listed| listed == *name || listed == "ALL")
    };
    LOG.level >= Level::Info
        && (subsystems.is_empty() || subsystems.iter().any(|name| is_listed(name) != LOG.subsystems.starts_with('^')))
}

pub fn info(subsystems: &[&str], text: impl Display) {
    if wants(subsystems) {
        write(format!("{} NCCL INFO {text}\n", origin()));
    }
}

pub fn banner(text: String) {
    match LOG.level {
        Level::None => {}
        Level::Info if version() >= 22203 => info(&[], text),
        _ => write(text + "\n"),
    }
}

pub fn warn(place: &str, text: impl Display) {
    WARNINGS.lock().expect("a panic ends the process").push(CString::new(text.to_string()).unwrap_or_default());
    if LOG.level >= Level::Warn {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let time = if version() >= 22602 { format!("[{} {}] ", &time[..10], &time[11..19]) } else { String::new() };
        write(format!("\n{time}{} {place} NCCL WARN {text}\n", origin()));
    }
}

/// Warns, and gives `error` back.
pub fn fail(error: Code, place: &str, text: impl Display) -> Code {
    warn(place, text);
    info(&[], format_args!("init.cc:1449 -> {error}"));
    error
}

pub fn closed_by(node: u16) -> Code {
    fail(
        REMOTE_ERROR,
        "misc/socket.cc:50",
        format_args!("socketProgress: Connection closed by remote peer node{node}<40517>"),
    )
}

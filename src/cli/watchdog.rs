//! Keeps `--timeout` and signals in force when a file blocks, as a pipe with nobody at its other end does, or a dead
//! file server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::Exit;
use crate::sys::process::exit_now;

/// Of the two seconds that follow `--timeout`.
const OVERTIME: Duration = Duration::from_millis(1700);
/// Only a call that has taken this long is given up, so that a slow machine still gets its verdict.
const STUCK: Duration = Duration::from_millis(800);
const TICK: Duration = Duration::from_millis(100);

struct State {
    timeout: Duration,
    blocked_since: Option<Instant>,
    /// What is being read. A blocked write gets no message, since that might block too.
    reading: Option<&'static str>,
    exit: Exit,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> =
        Mutex::new(State { timeout: Duration::ZERO, blocked_since: None, reading: None, exit: Exit::Inconclusive });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The flag that a signal sets.
pub fn interrupted() -> Arc<AtomicBool> {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
    FLAG.clone()
}

/// Sets the time limit. It counts from the first call, whose time this gives. The workers end with the process.
pub fn start(timeout_s: f64, hook: bool) -> Instant {
    static STARTED: OnceLock<Instant> = OnceLock::new();
    state().timeout = Duration::from_secs_f64(timeout_s);
    would_exit(if hook { Exit::Fine } else { Exit::Inconclusive });
    *STARTED.get_or_init(|| {
        let started = Instant::now();
        let _ = std::thread::Builder::new().spawn(move || watch(started));
        started
    })
}

fn watch(started: Instant) {
    loop {
        std::thread::sleep(TICK);
        let state = state();
        let is_due = interrupted().load(Ordering::Relaxed) || started.elapsed() >= state.timeout + OVERTIME;
        if is_due && state.blocked_since.is_some_and(|since| since.elapsed() >= STUCK) {
            if let Some(what) = state.reading {
                let _ = std::thread::Builder::new().spawn(move || eprintln!("fabcheck: gave up on reading {what}"));
                std::thread::sleep(TICK / 2);
            }
            exit_now(state.exit.code().into());
        }
    }
}

/// The exit code if a call has to be given up.
pub fn would_exit(exit: Exit) {
    state().exit = exit;
}

pub fn reading<T>(what: &'static str, read: impl FnOnce() -> T) -> T {
    state().reading = Some(what);
    let result = writing(read);
    state().reading = None;
    result
}

pub fn writing<T>(write: impl FnOnce() -> T) -> T {
    state().blocked_since = Some(Instant::now());
    let result = write();
    state().blocked_since = None;
    result
}

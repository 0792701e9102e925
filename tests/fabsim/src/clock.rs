//! Each thread's `CLOCK_MONOTONIC`. It follows modelled time while the thread has verbs work in flight.

use std::cell::Cell;
use std::time::Duration;

use crate::os::{self, now_ns};
use crate::sim::Picoseconds;

/// A thread that neither posts nor polls for this long, or for this many readings, has left its work behind.
const PATIENCE_NS: u64 = 2_000_000_000;
const PATIENCE_READINGS: u32 = 1000;
/// The kernel measures deadlines in real time, so a clock that is ahead lengthens timed waits by its lead.
const LONGEST_LEAD_NS: u64 = 50_000_000;

#[derive(Clone, Copy)]
struct Held {
    origin_ns: u64,
    elapsed: Picoseconds,
    /// The real time of the last post or poll.
    touched_ns: u64,
    readings_left: u32,
}

impl Held {
    fn now_ns(self) -> u64 {
        self.origin_ns + self.elapsed / 1000
    }
}

thread_local! {
    static LAST_READING_NS: Cell<u64> = const { Cell::new(0) };
    static HELD: Cell<Option<Held>> = const { Cell::new(None) };
}

fn held_at(real_ns: u64) -> Option<Held> {
    HELD.get().filter(|held| held.readings_left > 0 && real_ns.saturating_sub(held.touched_ns) < PATIENCE_NS)
}

/// What this thread sees when the real clock shows `real_ns`. It never goes backwards.
pub fn read(real_ns: u64) -> u64 {
    let held = held_at(real_ns).map(|held| Held { readings_left: held.readings_left - 1, ..held });
    HELD.set(held);
    let reading = held.map_or(real_ns, Held::now_ns).max(LAST_READING_NS.get());
    LAST_READING_NS.set(reading);
    reading
}

/// Holds the clock at its last reading, unless it is held already, and moves it on by `step`.
pub fn advance(step: Picoseconds) {
    let real_ns = now_ns();
    let origin_ns = Some(LAST_READING_NS.get()).filter(|&last| last != 0).unwrap_or(real_ns);
    let (origin_ns, elapsed) = held_at(real_ns).map_or((origin_ns, 0), |held| (held.origin_ns, held.elapsed));
    let held = Held { origin_ns, elapsed: elapsed + step, touched_ns: real_ns, readings_left: PATIENCE_READINGS };
    let wait_ns = held.now_ns().saturating_sub(real_ns + LONGEST_LEAD_NS);
    if wait_ns > 0 {
        // SAFETY: the time outlives the call.
        unsafe { libc::nanosleep(&os::timespec(Duration::from_nanos(wait_ns)), std::ptr::null_mut()) };
    }
    HELD.set(Some(Held { touched_ns: real_ns + wait_ns, ..held }));
}

/// Lets the clock rejoin real time after `readings` more.
pub fn release_after(readings: u32) {
    HELD.set(HELD.get().map(|held| Held { readings_left: held.readings_left.min(readings), ..held }));
}

//! How the host waits: by doing the work, and by sleeping when it depends on someone else.

use std::sync::Arc;
use std::time::Duration;

use super::{Mark, sim};
use crate::nccl::Bell;
use crate::os::now_ns;

pub enum Blocker {
    /// Another thread or the timeout has to open it.
    Gate,
    Rank(Bell),
}

pub fn wait_for(mark: &Arc<Mark>) {
    work_until(mark, None);
}

/// Works on for a moment while other ranks answer, so that a caller who polls slowly is not held to one step a poll.
pub fn is_done(mark: &Arc<Mark>) -> bool {
    work_until(mark, Some(now_ns() + 10_000_000))
}

fn work_until(mark: &Mark, deadline_ns: Option<u64>) -> bool {
    const LONGEST_PAUSE: Duration = Duration::from_millis(20);
    let mut pause = Duration::from_micros(100);
    loop {
        let mut sim = sim();
        let blocker = if mark.reached.get().is_none() { sim.advance() } else { None };
        if let Some((time, _)) = mark.reached.get() {
            let sim = &mut *sim;
            sim.now = sim.now.max(*time);
            sim.host.merge(&mark.before);
            sim.memory.show_to_host(&sim.host);
            sim.publish_time();
            return true;
        }
        drop(sim);
        let left = deadline_ns.map_or(LONGEST_PAUSE, |end| Duration::from_nanos(end.saturating_sub(now_ns())));
        match &blocker {
            _ if left.is_zero() => return false,
            Some(Blocker::Rank(bell)) => bell.wait(left),
            _ => std::thread::sleep(pause),
        }
        if deadline_ns.is_some() && !matches!(blocker, Some(Blocker::Rank(_))) {
            return false;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

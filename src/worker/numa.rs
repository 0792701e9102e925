//! Puts host memory on a device's own NUMA node.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::model::NumaNode;
use crate::sys::process::bind_memory;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Also says whether the memory went where it should. Undoing a binding cannot be refused where making it was allowed.
pub fn on_node<T>(node: Option<&NumaNode>, allocate: impl FnOnce() -> T) -> (T, bool) {
    let Some(node) = node else { return (allocate(), true) };
    if bind_memory(Some(node.id)).is_ok() {
        let memory = allocate();
        let _ = bind_memory(None);
        return (memory, true);
    }
    // Containers often forbid memory policies, but new pages come from the node that the thread runs on.
    let before =
        sched_getaffinity(THIS_THREAD).ok().filter(|_| sched_setaffinity(THIS_THREAD, &cpu_set(&node.cpus)).is_ok());
    let memory = allocate();
    let _ = before.map(|cpus| sched_setaffinity(THIS_THREAD, &cpus));
    (memory, before.is_some())
}

fn cpu_set(list: &str) -> CpuSet {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let mut set = CpuSet::new();
    let _ = list.split(',').filter_map(range).flatten().try_for_each(|cpu| set.set(cpu));
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_list_is_read_as_sysfs_writes_it() {
        let set = cpu_set("0-2,7,48-49");
        assert_eq!((0..64).filter(|&cpu| set.is_set(cpu).unwrap()).collect::<Vec<_>>(), [0, 1, 2, 7, 48, 49]);
    }
}

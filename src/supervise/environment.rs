//! What a worker's environment needs changed. The user's own settings are what is under test, so this is little.

use itertools::Itertools;

use super::process::Environment;
use crate::model::{Node, Purpose, Rank, Request, Stage};
use crate::plan::Task;

/// What one process needs to drive several ranks on one GPU. Their kernels wait for each other, so all must fit on it at
/// once, in queues of their own, and none may have to be loaded while another runs.
const SHARING_A_GPU: [(&str, &str); 4] = [
    ("NCCL_MULTI_RANK_GPU_ENABLE", "1"),
    ("NCCL_MAX_CTAS", "4"),
    ("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
    ("CUDA_MODULE_LOADING", "EAGER"),
];

pub fn for_worker(task: &Task, rank: Option<Rank>, request: &Request, node: &Node) -> Environment {
    let (job, mut changes) = (&task.job, away_from_the_current_folder());
    let mut set = |name: &str, value: &str| drop(changes.insert(name.into(), Some(value.into())));
    if job.is_probe() {
        return changes;
    }
    if request.wants(Stage::Nccl) {
        // The worker that starts CUDA does so before the probe has read the settings.
        let is_users = request.sweep.is_some() && task.purpose == Purpose::Measure;
        let users = |name| std::env::var(name).ok().filter(|value| is_users && !value.is_empty());
        let level = users("NCCL_DEBUG").filter(|it| ["INFO", "TRACE"].contains(&&*it.to_uppercase()));
        set("NCCL_DEBUG", level.as_deref().unwrap_or("INFO"));
        let wanted = level.map(|_| users("NCCL_DEBUG_SUBSYS").unwrap_or("BOOTSTRAP".into()));
        set("NCCL_DEBUG_SUBSYS", &subsystems(wanted.as_deref(), request.sweep.is_none()));
        // The worker's own pipes: NCCL flushes a named file after each line, and no temporary file can be left behind.
        set("NCCL_DEBUG_FILE", "/proc/self/fd/2");
        if users("NCCL_TOPO_DUMP_FILE").is_none() {
            set("NCCL_TOPO_DUMP_FILE", "/proc/self/fd/1");
        }
        if node.facts.setting("NCCL_COMM_BLOCKING").is_some() || std::env::var_os("NCCL_COMM_BLOCKING").is_some() {
            // It changes what the calls return, not how data moves.
            set("NCCL_COMM_BLOCKING", "1");
        }
    }
    // The worker that starts CUDA goes on to run NCCL, so it needs these from its start.
    if request.ranks_per_gpu > Some(1) && rank.is_none() {
        SHARING_A_GPU.iter().for_each(|(name, value)| set(name, value));
    }
    if let Some(job) = job.collective() {
        if let Some(rank) = rank.filter(|_| job.shares_gpus()) {
            // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
            set("NCCL_HOSTID", &format!("fabcheck-rank-{rank}"));
            if job.span.is_none() && node.facts.setting("NCCL_SOCKET_IFNAME").is_none() {
                set("NCCL_SOCKET_IFNAME", "lo");
            }
        }
        job.settings.iter().for_each(|(name, value)| set(name, value));
    }
    if !request.gpus.is_empty() && std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() {
        changes.insert("CUDA_VISIBLE_DEVICES".into(), None);
    }
    changes
}

/// Those that fabcheck reads, and those that the user wants to see. `TUNING` costs rank 0 a line for each call, which
/// would show in the times of a sweep's small sizes.
fn subsystems(wanted: Option<&str>, with_choices: bool) -> String {
    let read = ["INIT", "ENV", "GRAPH", "NET"].into_iter().chain(with_choices.then_some("TUNING"));
    match wanted.and_then(|list| list.strip_prefix('^')) {
        Some(unwanted) => {
            let is_read = |name: &&str| read.clone().any(|own| own.eq_ignore_ascii_case(name));
            format!("^{}", unwanted.split(',').filter(|name| !is_read(name)).join(","))
        }
        None => read.chain(wanted).join(","),
    }
}

/// To the loader, an empty or relative entry means the current folder. So does such a `HOME` to NCCL and CUDA.
fn away_from_the_current_folder() -> Environment {
    let change = |(name, separators): (&str, &[char])| {
        let value = std::env::var_os(name)?.to_string_lossy().into_owned();
        let (absolute, relative): (Vec<_>, Vec<_>) = value.split(separators).partition(|path| path.starts_with('/'));
        (!relative.is_empty()).then(|| (name.into(), (!absolute.is_empty()).then(|| absolute.join(":"))))
    };
    [("LD_LIBRARY_PATH", &[':', ';'][..]), ("HOME", &[])].into_iter().filter_map(change).collect()
}

//! `--record` and `history`.

mod folder;
mod over_time;
mod rises;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Folder, Report};

const HEALTHY: &str = "machine = 'a100-sxm-4'";

fn with(fault: &str) -> String {
    format!("{HEALTHY}\nfault = [{{ {fault} }}]")
}

fn record(folder: &Folder, scenario: &str, flags: &str) -> Report {
    folder.simulate(scenario, &format!("probe --record log --format json {flags}")).report()
}

/// Oldest first.
fn records(folder: &Folder, host: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder.path("log").join(host)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn facts<'a>(bundle: &'a mut Value, kind: &str) -> &'a mut Vec<Value> {
    bundle["nodes"][0]["facts"][kind].as_array_mut().unwrap()
}

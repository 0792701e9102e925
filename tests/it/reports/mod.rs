//! Stored bundles: compared, rendered, redacted and opened again.

mod csv;
mod diff;
mod fleet;
mod formats;
mod measurements;
mod redaction;
mod snapshots;
mod stored;
mod summarised;
mod ticket;

use std::sync::LazyLock;

use fabcheck::cluster::evidence::to_send;
use fabcheck::model::{Bundle, Cluster, Member, Presence, Stage};
use serde_json::Value;

use crate::support::Folder;

const MACHINE: &str = "machine = 'a100-sxm-4'\n";
const CORRUPT: &str = "fault = [{ kind = 'corrupt', path = 'peer', gpus = [1] }]";

/// The bundle of a run on the four-GPU machine, with these further lines in its scenario.
fn simulated(lines: &str, flags: &str) -> Value {
    let ran = Folder::new().simulate(&format!("{MACHINE}{lines}"), &format!("run --format json --no-bundle {flags}"));
    ran.report().0
}

fn healthy() -> Value {
    static BUNDLE: LazyLock<Value> = LazyLock::new(|| simulated("noise = 0.01", ""));
    assert_eq!(BUNDLE["verdict"]["status"], "pass", "{:#}", BUNDLE["findings"]);
    BUNDLE.clone()
}

fn corrupt() -> Value {
    static BUNDLE: LazyLock<Value> = LazyLock::new(|| simulated(CORRUPT, ""));
    BUNDLE.clone()
}

/// A cluster of nodes n0, n1 and so on that ran only their own tests. All but the first are summarised if `is_large`.
fn cluster_of(runs: &[Value], is_large: bool) -> Value {
    let (mut nodes, mut members) = (Vec::new(), Vec::new());
    for (rank, run) in runs.iter().enumerate() {
        let name = format!("n{rank}");
        let own: Bundle = serde_json::from_value(on_host(run.clone(), &name)).unwrap();
        nodes.push(to_send(&own, rank == 0 || !is_large));
        members.push(Member { host: Some(name.clone()), name, presence: Presence::Joined, ..Member::default() });
    }
    let mut bundle: Bundle = serde_json::from_value(on_host(runs[0].clone(), "n0")).unwrap();
    bundle.request.stages.retain(|&stage| stage != Stage::Nccl);
    (bundle.nodes, bundle.cluster) = (nodes, Some(Cluster { members, ..Cluster::default() }));
    fabcheck::rules::judge(&mut bundle);
    serde_json::to_value(bundle).unwrap()
}

fn facts<'a>(bundle: &'a mut Value, kind: &str) -> &'a mut Vec<Value> {
    bundle["nodes"][0]["facts"][kind].as_array_mut().unwrap()
}

/// With the copies on the chosen routes at `factor` of their speed.
fn slowed(mut bundle: Value, factor: f64, chosen: impl Fn(u64, Option<u64>) -> bool) -> Value {
    for copy in facts(&mut bundle, "copies") {
        let route = &copy["transfer"]["route"];
        if chosen(route["gpu"].as_u64().unwrap(), route["peer"].as_u64()) {
            for sample in copy["samples_gbps"].as_array_mut().unwrap() {
                *sample = (sample.as_f64().unwrap() * factor).into();
            }
        }
    }
    bundle
}

/// As if another machine of the same kind had written it.
fn on_host(mut bundle: Value, name: &str) -> Value {
    let mut text = bundle.to_string().replace("node0", name);
    for gpu in facts(&mut bundle, "gpus") {
        text = text.replace(gpu["uuid"].as_str().unwrap(), &format!("GPU-{name}-{}", gpu["id"]));
    }
    serde_json::from_str(&text).unwrap()
}

fn folder_with(bundles: &[(&str, &Value)]) -> Folder {
    let folder = Folder::new();
    for (name, bundle) in bundles {
        folder.write(name, bundle.to_string());
    }
    folder
}

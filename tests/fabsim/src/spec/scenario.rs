//! A scenario file: a machine, its software and its faults.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Fault, Kind, MAX_FAULTS, MAX_GPUS, Machine, Version};

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub machine: String,
    pub driver: Option<Version>,
    pub nccl: Option<Version>,
    #[serde(default)]
    pub noise: f64,
    #[serde(default)]
    pub seed: u64,
    #[serde(default)]
    pub unprivileged: bool,
    /// On unless it is given.
    pub persistence_mode: Option<bool>,
    pub granted: Option<Vec<usize>>,
    pub nodes: Option<u16>,
    pub tasks_per_node: Option<usize>,
    pub host: Option<u16>,
    /// Which boot of the host this is. Only the boot id depends on it.
    #[serde(default)]
    pub boot: u64,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default, rename = "fault")]
    pub faults: Vec<Fault>,
}

/// What a container may withhold.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub memlock_bytes: Option<u64>,
    pub shm_bytes: Option<u64>,
    pub refuse_numa_binding: bool,
    /// The command may use only the first so many CPUs.
    pub cpus: Option<usize>,
}

impl Scenario {
    pub fn load(path: &Path) -> Result<(Self, Machine)> {
        let load = || {
            let scenario: Self = super::read_toml(path)?;
            let machine = Machine::load(&scenario.machine, path.parent().unwrap_or(path))?;
            scenario.check(&machine)?;
            anyhow::Ok((scenario, machine))
        };
        load().with_context(|| path.display().to_string())
    }

    /// The scenario as one node sees it: only its own faults, and its own software.
    pub fn on_host(&self, host: u16) -> Self {
        let mut own = self.clone();
        own.faults.retain(|fault| fault.node.is_none_or(|node| node == host));
        for fault in own.faults.iter().filter(|fault| fault.kind == Kind::Software) {
            own.driver = fault.driver.clone().or(own.driver);
            own.nccl = fault.nccl.clone().or(own.nccl);
            own.env.extend(fault.env.clone().unwrap_or_default());
        }
        own
    }

    fn check(&self, machine: &Machine) -> Result<()> {
        ensure!((0.0..1.0).contains(&self.noise), "`noise` must be at least 0 and below 1");
        ensure!(self.nodes.is_none_or(|nodes| (1..=1024).contains(&nodes)), "`nodes` must be 1 to 1024");
        ensure!(self.host.is_none() || self.nodes.unwrap_or(1) == 1, "`host` is for a scenario of one node");
        let tasks = self.tasks_per_node;
        ensure!(tasks.is_none_or(|tasks| (1..=MAX_GPUS).contains(&tasks)), "`tasks_per_node` must be 1 to {MAX_GPUS}");
        ensure!(
            tasks.is_none() || (self.nodes.is_some() && self.host.is_none()),
            "`tasks_per_node` needs `nodes`, and no `host`"
        );
        let cpus = machine.cpu_count();
        ensure!(self.limits.cpus.is_none_or(|limit| (1..=cpus).contains(&limit)), "`limits.cpus` must be 1 to {cpus}");
        for gpu in self.granted.iter().flatten() {
            ensure!(*gpu < machine.gpu_count(), "`granted`: {} has no GPU {gpu}", self.machine);
        }
        for path in self.files.keys() {
            let climbs = Path::new(path).components().any(|part| part == Component::ParentDir);
            ensure!(path.starts_with('/') && !climbs, "`files`: `{path}` must be absolute and without `..`");
        }
        ensure!(self.faults.len() <= MAX_FAULTS, "at most {MAX_FAULTS} faults");
        for (index, fault) in self.faults.iter().enumerate() {
            fault.check(machine).with_context(|| format!("fault {}", index + 1))?;
            if let (Some(node), Some(nodes)) = (fault.node, self.nodes) {
                ensure!(
                    self.host.map_or(node < nodes, |host| node == host),
                    "fault {}: there is no node {node}",
                    index + 1
                );
            }
        }
        Ok(())
    }
}

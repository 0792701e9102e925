//! What a fleet's report keeps of its nodes.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fleet {
    pub tolerance_percent: f64,
    /// Largest first.
    pub groups: Vec<FleetGroup>,
    /// Worst first.
    pub nodes: Vec<FleetNode>,
    /// Nodes' results that were left out for a later one of the same node.
    pub superseded: usize,
    /// For each file that could not be read, why not.
    pub unreadable: Vec<String>,
}

impl Fleet {
    /// How a finding's evidence points to one of the nodes.
    pub fn cite(index: usize) -> String {
        format!("/fleet/nodes/{index}")
    }
}

/// Nodes of like hardware.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetGroup {
    pub hardware: String,
    pub size: usize,
    pub ranges: Vec<TestRange>,
    /// For each piece of software and each setting, how many nodes have each value.
    pub software: BTreeMap<String, BTreeMap<String, usize>>,
}

/// How the nodes' medians for one test are spread, in the test's unit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestRange {
    pub test: Test,
    pub nodes: usize,
    pub lowest: f64,
    pub median: f64,
    pub highest: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetNode {
    pub name: String,
    pub file: String,
    #[schemars(with = "String")]
    pub time: jiff::Timestamp,
    /// An index into the groups.
    pub group: usize,
    /// Whether its own verdict rests on both copies and collectives.
    pub traffic: bool,
    /// Its own findings above `info`, worst first.
    pub faults: Vec<Fault>,
    /// How many of its superseded runs failed.
    pub earlier_failures: usize,
    /// The rules of those faults that its cluster laid to no node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub common_faults: Vec<RuleId>,
    /// Its worst shortfall as a percentage of the group's figure. Without one, the median of its weakest test.
    pub speed_percent: Option<f64>,
    /// For each path that its own findings call slow, the worst figure as a percentage of the expected one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub slow_paths: BTreeMap<TrafficPath, f64>,
    pub shortfalls: Vec<Shortfall>,
    /// The GPUs, links and ports that like nodes have and this one lacks.
    pub lacks: Vec<Change>,
    pub drift: Vec<Change>,
    #[schemars(with = "BTreeMap<String, Identity>")]
    pub parts: BTreeMap<Part, Identity>,
    pub overview: Overview,
}

/// What a node's row in a spreadsheet shows besides its result.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Overview {
    pub server: Option<String>,
    pub gpu_model: Option<String>,
    pub gpus: Option<usize>,
    pub serials: Vec<SerialNumber>,
    pub software: Vec<SoftwareVersion>,
    /// The lowest figure of each main test, by the name of its column.
    pub figures: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SerialNumber {
    /// `server`, `chassis`, `board`, or a part such as `gpu:3`.
    pub of: String,
    pub serial: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SoftwareVersion {
    pub of: String,
    pub version: String,
}

impl FleetNode {
    pub fn status(&self) -> Status {
        let odd = !self.shortfalls.is_empty() || !self.lacks.is_empty() || !self.drift.is_empty();
        let own = self.faults.iter().map(|fault| fault.severity.into());
        own.chain(odd.then_some(Status::Warn)).max().unwrap_or(Status::Pass)
    }

    /// Whether all its faults of this rule were laid to no node.
    pub fn has_only_in_common(&self, rule: &RuleId) -> bool {
        let common = self.common_faults.iter().filter(|it| *it == rule).count();
        common > 0 && common == self.faults.iter().filter(|fault| fault.rule == *rule).count()
    }

    /// Whether it is slower than its group, or has a finding of its own that says it is slow.
    pub fn is_slow(&self) -> bool {
        use RuleId::*;
        let slows = |fault: &Fault| {
            matches!(
                fault.rule,
                LowBandwidth | UnstableBandwidth | HighLatency | ComputeSlow | GpuThrottled | PcieDegraded | NvlinkDown
            )
        };
        !self.shortfalls.is_empty() || !self.slow_paths.is_empty() || self.faults.iter().any(slows)
    }

    /// The speed that reports show, in whole percent. A slow node has that of its worst finding, and never 100.
    pub fn shown_speed(&self) -> Option<f64> {
        if !self.is_slow() {
            return self.speed_percent.map(f64::round);
        }
        let is_compared = |path| self.shortfalls.iter().any(|it| it.series.test.path() == path);
        let own = self.slow_paths.iter().filter(|&(&path, _)| !is_compared(path)).map(|(_, &percent)| percent);
        match self.shortfalls.iter().map(Shortfall::speed_percent).chain(own).reduce(f64::min) {
            Some(worst) => Some(worst.round().min(99.0)),
            None => self.speed_percent.map(f64::round).filter(|&usual| usual < 100.0),
        }
    }

    /// Describes how it falls short of like nodes.
    pub fn oddities(&self) -> impl Iterator<Item = String> {
        let lacks = self.lacks.iter().map(|it| format!("{} {}, where like nodes have {}", it.found, it.what, it.usual));
        lacks.chain(self.shortfalls.iter().map(|shortfall| shortfall.describe("the group's")))
    }
}

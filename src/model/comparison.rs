//! What a bundle keeps of the other bundles that it was compared with, so that it can be judged again without them.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Baseline {
    pub file: String,
    #[schemars(with = "String")]
    pub time: jiff::Timestamp,
    /// A drop of up to this much is no regression.
    pub tolerance_percent: f64,
    pub failures: Vec<Fault>,
    pub nodes: Vec<Digest>,
    /// Of the traffic between nodes.
    pub figures: Vec<Figure>,
    /// The stages that its release did not have, which are no gap in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_stages: Vec<Stage>,
}

/// A finding, in short.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub rule: RuleId,
    pub severity: Severity,
    pub subjects: Vec<Part>,
    pub message: String,
    pub action: Action,
}

/// What is worth comparing about one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Digest {
    pub name: String,
    /// The node is of a large cluster, and sent no measurements.
    pub summarised: bool,
    /// Those that the verdict was about, and that answered.
    pub gpus: Vec<GpuDigest>,
    /// The network ports that were up, as `NAME:PORT`, with their rates in Gb/s.
    pub ports_up: BTreeMap<String, Option<f64>>,
    /// Versions, by what they are the version of. One that is missing is unknown.
    pub software: BTreeMap<String, String>,
    /// `None` if the settings were not read. One that is missing is unset.
    pub settings: Option<BTreeMap<String, String>>,
    pub figures: Vec<Figure>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuDigest {
    pub id: GpuId,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub bus_id: Option<BusId>,
    pub nvlinks_up: Option<u32>,
    pub pcie_lanes: Option<u32>,
}

/// The value of one series.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Figure {
    #[serde(flatten)]
    pub series: Series,
    /// The value is in the test's unit. For a collective it is the bus bandwidth.
    pub measured: f64,
    /// The standard error of the figure, as a fraction of it.
    pub noise: f64,
}

/// A difference in software or settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Change {
    pub what: String,
    /// In the baseline, or on most like nodes.
    pub usual: String,
    pub found: String,
}

/// The worst of the figures that fell short of what they were compared with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Shortfall {
    #[serde(flatten)]
    pub series: Series,
    /// Both in the test's unit.
    pub measured: f64,
    pub expected: f64,
    pub worse_percent: f64,
    /// How many figures of this path fell short, and how many were compared.
    pub count: usize,
    pub compared: usize,
    /// The smallest set of parts that explains them all.
    pub parts: Vec<Part>,
}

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
    /// Its median as a percentage of the group's, in its weakest test.
    pub speed_percent: Option<f64>,
    pub shortfalls: Vec<Shortfall>,
    /// The GPUs, links and ports that like nodes have and this one lacks.
    pub lacks: Vec<Change>,
    pub drift: Vec<Change>,
    #[schemars(with = "BTreeMap<String, Identity>")]
    pub parts: BTreeMap<Part, Identity>,
}

impl FleetNode {
    pub fn status(&self) -> Status {
        let odd = !self.shortfalls.is_empty() || !self.lacks.is_empty() || !self.drift.is_empty();
        let own = self.faults.iter().map(|fault| fault.severity.into());
        own.chain(odd.then_some(Status::Warn)).max().unwrap_or(Status::Pass)
    }

    /// Describes how it falls short of like nodes.
    pub fn oddities(&self) -> impl Iterator<Item = String> {
        let lacks = self.lacks.iter().map(|it| format!("{} {}, where like nodes have {}", it.found, it.what, it.usual));
        lacks.chain(self.shortfalls.iter().map(|shortfall| shortfall.describe("the group's")))
    }
}

impl Shortfall {
    /// `whose` names the owner of the expected figure.
    pub fn describe(&self, whose: &str) -> String {
        let Self { series, worse_percent, count, compared, .. } = self;
        let (unit, path) = (series.test.unit(), series.test.path());
        let (measured, expected) = (unit.show(self.measured), unit.show(self.expected));
        let side = if unit.higher_is_better() { "below" } else { "above" };
        let others = if *count > 1 { format!("; {count} of {compared} {path} figures are worse") } else { "".into() };
        format!("{series} is {measured}, {worse_percent:.0}% {side} {whose} {expected}{others}")
    }
}

//! What a bundle keeps of the other bundles that it was compared with, so that it can be judged again without them.

mod fleet;
mod table;

pub use fleet::*;
pub use table::*;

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
    /// The node is of a large cluster, and its release sent no figures of it.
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
    /// In a stored baseline, the figures of a summarised node are here instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub figure_tables: Vec<FigureTable>,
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

impl Shortfall {
    pub fn speed_percent(&self) -> f64 {
        let (measured, expected) = (self.measured, self.expected);
        100.0 * if self.series.test.unit().higher_is_better() { measured / expected } else { expected / measured }
    }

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

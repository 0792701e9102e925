//! What a run keeps of an earlier one on the same host, so that it can judge what happened in between.

use super::*;

/// An earlier record or baseline. Only the counters and the kernel log of the same boot compare.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Previous {
    /// True if `--baseline` named it, and false if `--record` found it.
    pub is_baseline: bool,
    pub file: String,
    /// Why it cannot be compared with, if it cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<NoComparison>,
    /// When that run ended.
    #[schemars(with = "String")]
    pub time: jiff::Timestamp,
    pub boot: Boot,
    /// Of the parts that it judged.
    pub totals: Vec<Totals>,
    /// `None` if it could not read the kernel log.
    pub kernel_log: Option<Vec<LoggedBefore>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum NoComparison {
    /// The folder has no record of this host from this boot.
    FirstRecord,
    Unreadable {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

/// Tells one boot of one host from every other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Boot {
    pub id: Option<String>,
    /// In seconds since 1970. It stands for the id in bundles that have none.
    pub began_s: Option<i64>,
}

impl Boot {
    /// No GPU server reboots this fast.
    const CLOCK_ERROR_S: u64 = 60;

    pub fn of(node: &Node, time: jiff::Timestamp) -> Self {
        let system = node.facts.system.first();
        let began_s = system.and_then(|it| it.uptime_s).map(|uptime_s| (time.as_second() as f64 - uptime_s) as i64);
        Self { id: system.and_then(|it| it.boot_id.clone()), began_s }
    }

    /// `None` if that is not known.
    pub fn is(&self, other: &Self) -> Option<bool> {
        let by_id = self.id.as_ref().zip(other.id.as_ref()).map(|(own, other)| own == other);
        by_id.or(self.began_s.zip(other.began_s).map(|(own, other)| own.abs_diff(other) <= Self::CLOCK_ERROR_S))
    }
}

/// One sample of the counters of a GPU, a PCI device or a network port.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Totals {
    pub of: Counted,
    pub bus_id: Option<BusId>,
    /// A GPU's UUID or an adapter's GUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// For a network port: whether it was up then, or in an earlier record of that boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up: Option<bool>,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Counted {
    Gpu,
    Pci,
    Port {
        port: u32,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

impl Totals {
    /// Within one boot. Indices and adapters' names differ between containers, so they tell nothing.
    pub fn is_of_the_same_part(&self, other: &Self) -> bool {
        let same_uuid = self.uuid.as_ref().zip(other.uuid.as_ref()).map(|(own, other)| own == other);
        let same_address = self.bus_id.zip(other.bus_id).map(|(own, other)| own == other);
        // The functions of one adapter may share a GUID, or all have the GUID zero.
        self.of == other.of && [same_uuid, same_address].into_iter().flatten().all_equal_value() == Ok(true)
    }
}

/// A line that the kernel log held already.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoggedBefore {
    /// What it means, and of which part.
    pub key: String,
    /// The first such line.
    pub text: String,
    pub count: u64,
}

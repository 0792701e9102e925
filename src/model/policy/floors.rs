//! The least speeds that a policy accepts.

use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};

use crate::model::*;

/// Replaces the built-in floors. A result must clear both of those given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Floor {
    pub gbps: Option<f64>,
    /// Of the links' rate, from 0 to 1.
    pub share: Option<f64>,
}

impl Floor {
    /// The floor in GB/s, for links of this rate.
    pub fn over(self, links_gbps: f64) -> Option<f64> {
        self.share.map(|share| share * links_gbps).into_iter().chain(self.gbps).reduce(f64::max)
    }

    /// A floor in GB/s is for whole nodes, since fewer GPUs or adapters are slower with no fault.
    pub fn for_a_part(self) -> Self {
        Self { gbps: None, ..self }
    }
}

/// The floor of a path, and those that replace it for single collectives.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct PathFloors {
    #[serde(flatten)]
    pub all: Floor,
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, Floor>")]
    pub named: BTreeMap<Collective, Floor>,
}

/// A derived reader of flattened fields would lose the line of a mistake, and refuse a later release's keys.
impl<'de> Deserialize<'de> for PathFloors {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for PathFloors {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table of floors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match (key.as_str(), key.parse()) {
                ("gbps", _) => self.all.gbps = map.next_value()?,
                ("share", _) => self.all.share = map.next_value()?,
                (_, Ok(collective)) => drop(self.named.insert(collective, map.next_value()?)),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}

impl Request {
    fn floors(&self, path: TrafficPath) -> Option<&PathFloors> {
        self.policy.as_ref()?.floors.get(&path)
    }

    pub fn floor(&self, path: TrafficPath) -> Option<Floor> {
        self.floors(path).map(|floors| floors.all).filter(|floor| *floor != Floor::default())
    }

    pub fn named_floor(&self, path: TrafficPath, collective: Collective) -> Option<Floor> {
        self.floors(path)?.named.get(&collective).copied()
    }

    pub fn named_floors(&self, path: TrafficPath) -> impl Iterator<Item = (Collective, Floor)> {
        self.floors(path).into_iter().flat_map(|floors| &floors.named).map(|(&name, &floor)| (name, floor))
    }
}

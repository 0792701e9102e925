//! What a site expects of its nodes. The TOML file and the bundle's `request.policy` have the same keys.

mod floors;

use jiff::civil::Date;
use serde::Deserializer;
use serde::de::Error;

pub use self::floors::*;
use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Policy {
    pub name: String,
    pub description: String,
    pub gpus: GpuDemands,
    pub nics: NicDemands,
    pub network: NetworkDemands,
    pub inventory: InventoryDemands,
    pub floors: BTreeMap<TrafficPath, PathFloors>,
    pub settings: SettingDemands,

    pub severity: BTreeMap<RuleId, Severity>,
    pub checks: CheckDemands,
    pub waivers: Vec<Waiver>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuDemands {
    /// On the bus, whether or not this process may use them.
    pub count: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NicDemands {
    /// The fewest data ports that must be up.
    pub count: Option<u32>,
    pub rate_gbit_s: Option<f64>,
}

/// What was ordered. A version may follow a comparison, as in `>=580.65`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InventoryDemands {
    pub gpu_model: Option<Values>,
    pub driver: Option<Values>,
    pub vbios: Option<Values>,
    #[serde(deserialize_with = "on_or_off")]
    pub ecc: Option<bool>,
    pub nic_firmware: Option<Values>,
    pub nccl: Option<Values>,
}

fn on_or_off<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    let Some(value) = Option::<toml::Value>::deserialize(deserializer)? else { return Ok(None) };
    match value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_ascii_lowercase()).as_str() {
        "true" | "on" | "enabled" | "yes" | "1" => Ok(Some(true)),
        "false" | "off" | "disabled" | "no" | "0" => Ok(Some(false)),
        _ => Err(D::Error::custom("expected true or false")),
    }
}

/// NCCL's name for the network between nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkDemands {
    pub required: Option<String>,
    pub recommended: Option<String>,
}

impl super::Request {
    pub fn orders_nccl(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.inventory.nccl.is_some())
    }

    pub fn requires_check(&self, check: &str) -> bool {
        self.policy.iter().flat_map(|policy| &policy.checks.required).any(|name| name == check)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SettingDemands {
    pub required: BTreeMap<String, Values>,
    pub recommended: BTreeMap<String, Values>,
    pub allowed: BTreeMap<String, Values>,
    pub forbidden: BTreeMap<String, Values>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckDemands {
    /// A verdict without these is inconclusive.
    pub required: Vec<String>,
}

/// Any one of these values. [`Values::ANY`] stands for all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct Values(pub Vec<String>);

impl Values {
    pub const ANY: &str = "*";
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let one = |value| match value {
            toml::Value::String(text) => Ok(text),
            toml::Value::Integer(number) => Ok(number.to_string()),
            toml::Value::Float(_) => Err(D::Error::custom("write this number in quotes, or its last zeros are lost")),
            _ => Err(D::Error::custom("expected a string, an integer or a list of them")),
        };
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(list) if !list.is_empty() => list.into_iter().map(one).collect(),
            value => one(value).map(|text| vec![text]),
        }
        .map(Self)
    }
}

/// Turns a known fault into `info` for a time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    pub rule: RuleId,
    #[serde(default)]
    pub path: Option<TrafficPath>,
    #[serde(default)]
    pub subject: Option<Part>,
    pub reason: String,
    /// The last day that it holds, in UTC.
    #[serde(deserialize_with = "quoted_or_bare_date")]
    #[schemars(with = "String")]
    pub expires: Date,
}

fn quoted_or_bare_date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    let date = text.parse().ok().filter(|_| text.contains('-'));
    date.ok_or_else(|| D::Error::custom("expected a date such as 2027-01-31"))
}

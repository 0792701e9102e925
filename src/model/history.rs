//! What many runs show of hosts and their parts over time.

use jiff::Timestamp;

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct History {
    pub tolerance_percent: f64,
    /// By name.
    pub hosts: Vec<HostHistory>,
    /// Every GPU and adapter that any record lists.
    pub parts: Vec<PartHistory>,
    /// For each file that could not be read, why not.
    pub unreadable: Vec<String>,
}

/// The first and the last of some records, and their number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TimeRange {
    #[schemars(with = "String")]
    pub first: Timestamp,
    #[schemars(with = "String")]
    pub last: Timestamp,
    pub records: usize,
}

impl TimeRange {
    pub fn add(&mut self, time: Timestamp) {
        *self =
            Self { first: if self.records == 0 { time } else { self.first }, last: time, records: self.records + 1 };
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostHistory {
    pub name: String,
    pub seen: TimeRange,
    pub boots: usize,
    /// How many records had each verdict.
    #[schemars(with = "BTreeMap<String, usize>")]
    pub results: BTreeMap<Status, usize>,
    /// The verdict of the last record.
    pub latest: Status,
    /// How many records rest on both copies and collectives.
    pub with_traffic: usize,
    /// Changes of software and of parts, oldest first.
    pub changes: Vec<DatedChange>,
    /// The faults that were laid to no single GPU or adapter.
    pub episodes: Vec<Episode>,
    /// The figures of the whole node, such as a collective's.
    pub trends: Vec<Trend>,
    /// The latest figures that fall short of the earliest. They name parts as the last record does.
    pub declines: Vec<Shortfall>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DatedChange {
    /// Of the first record that shows it.
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub what: String,
    pub before: String,
    pub after: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PartHistory {
    pub identity: Identity,
    pub model: Option<String>,
    /// Where it was fitted, oldest first.
    pub places: Vec<Place>,
    /// Another part has taken its last place.
    pub replaced: bool,
    pub episodes: Vec<Episode>,
    pub trends: Vec<Trend>,
    /// How far each error counter rose from the first record to the last, over all boots.
    pub counter_rises: BTreeMap<String, u64>,
    /// The sum of those rises, over time.
    pub errors: Vec<Point>,
    pub temperatures_c: Vec<Point>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub host: String,
    /// What the last record there calls it.
    pub part: Part,
    pub bus_id: Option<BusId>,
    pub seen: TimeRange,
}

/// One fault, from the first record that shows it until a reboot or a record that would have shown it and does not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Episode {
    pub host: String,
    /// As the first of its worst records has it.
    pub fault: Fault,
    /// That record.
    pub file: String,
    pub seen: TimeRange,
    /// No later record shows that it is over.
    pub open: bool,
    /// It began beside another fault of the part, and may have the same cause.
    #[serde(default)]
    pub accompanies: bool,
}

/// One test's figures over time, in the test's unit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trend {
    pub test: Test,
    pub points: Vec<Point>,
}

/// Seconds since 1970, and a value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Point(pub i64, pub f64);

impl History {
    /// A part as findings name it: with its host, if there are several.
    pub fn name(&self, host: &str, part: &Part) -> Part {
        if self.hosts.len() > 1 { part.on(host) } else { part.clone() }
    }
}

impl PartHistory {
    pub fn place(&self) -> Option<&Place> {
        self.places.last()
    }

    /// Its serial number, or failing that its UUID or GUID.
    pub fn label(&self) -> &str {
        self.identity.serial.as_deref().or(self.identity.uuid.as_deref()).unwrap_or("unknown")
    }
}

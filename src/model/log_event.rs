//! Log lines that mean something.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BusId, Part, Severity};

/// A recognised line of a kernel, NCCL or tool log. Repeats are counted, not stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Sign", default)]
pub struct LogEvent {
    /// The rule that it points to. `None` for a line that looks alarming and is harmless.
    pub rule: Option<String>,
    pub severity: Option<Severity>,
    /// What the line means, in a few words.
    pub meaning: String,
    /// The first such line.
    pub text: String,
    pub count: u64,
    pub subject: Option<Part>,
    /// For a kernel log line from before the run: how long before.
    pub age_s: Option<f64>,
    /// The kernel logged it while fabcheck's own traffic ran.
    pub during_run: bool,
    pub xid: Option<u32>,
    /// It usually follows from another fault, so it counts only where none is found.
    pub consequence: bool,
    /// The PCI device that it names, where the line does not say what kind of device that is.
    pub device: Option<BusId>,
    /// The first few hosts that wrote it, and how many did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    pub host_count: u64,
    /// The rank or host that wrote it first.
    pub first_writer: Option<String>,
}

impl LogEvent {
    /// Equal for events that say the same of the same part. An unknown warning's numbers differ from rank to rank.
    pub fn key(&self) -> String {
        let mut key = self.meaning.clone();
        if self.rule.as_deref() == Some("nccl-error") {
            key = key.split(' ').filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
        }
        key.extend(self.subject.iter().map(Part::to_string).chain(self.device.map(|bus| bus.to_string())));
        key.push(self.severity.map_or('-', |severity| char::from(b'0' + severity as u8)));
        key
    }
}

/// One tool's output in pasted text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Recognised {
    pub tool: String,
    pub lines: u64,
    /// For a test that moves traffic between GPUs: whether it ran to its end.
    pub finished: Option<bool>,
}

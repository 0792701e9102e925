//! The one object that every judging command prints and saves.

use super::*;

pub const SCHEMA: u32 = 1;
/// A test keeps this file current. The code that derives it from the types would add 0.9 MB to the binary.
pub const JSON_SCHEMA: &str = include_str!("../../docs/bundle.schema.json");

/// The command that made a bundle.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Command {
    #[default]
    Run,
    Probe,
    Gpu,
    P2p,
    Rdma,
    Nccl,
    Cluster,
    #[strum(serialize = "topo lint")]
    TopoLint,
    Env,
    Explain,
    Diff,
    Fleet,
    History,
    /// A command of a later release.
    #[strum(default)]
    Other(String),
}
super::stored_as_string!(Command);

/// A verdict with its evidence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bundle {
    pub schema: u32,
    pub version: String,
    pub command: Command,
    pub host: String,
    /// When the command started, in UTC.
    #[schemars(with = "String")]
    pub time: jiff::Timestamp,
    pub simulated: bool,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    #[schemars(with = "BTreeMap<String, Identity>")]
    pub parts: BTreeMap<Part, Identity>,
    pub checks: Vec<CheckResult>,
    #[serde(default)]
    pub request: Request,
    #[serde(default)]
    pub nodes: Vec<Node>,
    /// Set for a job of several tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
    /// Set by `diff` and `--baseline`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Set by `fleet`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Fleet>,
    /// Set by `history`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// Set if identifiers were replaced by pseudonyms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redacted: Option<Redaction>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Redaction {
    /// Host, user and file names, addresses, GUIDs and UUIDs
    Identifiers,
    /// Serial numbers too
    All,
}

impl Bundle {
    /// Whether a finding must name the node that a part is on.
    pub fn spans_nodes(&self) -> bool {
        self.nodes.len() > 1 || self.cluster.is_some()
    }

    /// Whether it sums up many bundles, and so holds no node's evidence.
    pub fn is_of_other_bundles(&self) -> bool {
        self.fleet.is_some() || self.history.is_some()
    }

    /// Until the last attempt ended.
    pub fn duration_s(&self) -> f64 {
        let attempts = self.nodes.iter().flat_map(|node| &node.attempts);
        attempts.map(|attempt| attempt.started_s + attempt.duration_s).fold(0.0, f64::max)
    }

    /// Inconclusive until it is judged.
    pub fn new(command: Command, host: String, time: jiff::Timestamp, request: Request) -> Self {
        Self {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION").into(),
            command,
            host,
            time,
            request,
            ..Self::default()
        }
    }
}

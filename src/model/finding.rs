//! What the rules conclude.

use super::*;

/// Ordered from harmless to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Info,
    Warn,
    #[default]
    Inconclusive,
    Fail,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Pass,
    Warn,
    #[default]
    Inconclusive,
    Fail,
}

impl From<Severity> for Status {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Info => Self::Pass,
            Severity::Warn => Self::Warn,
            Severity::Inconclusive => Self::Inconclusive,
            Severity::Fail => Self::Fail,
        }
    }
}

/// What automation should do, from least to most drastic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    #[default]
    None,
    Retry,
    FixConfig,
    Reset,
    Repair,
}

/// The kind of traffic that a figure describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum TrafficPath {
    Host,
    Local,
    Peer,
    Collective,
    Net,
    /// An adapter itself, with its PCIe path and without its cable.
    Nic,
    /// A GPU's own memory, as its kernels write and read it.
    Memory,
    Compute,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub rule: RuleId,
    pub severity: Severity,
    /// The smallest set of parts that explains the finding.
    pub subjects: Vec<Part>,
    pub message: String,
    /// The message's figure in a few words, for `--format line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brief: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<TrafficPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// JSON pointers into the bundle, or `FILE:LINE`.
    pub evidence: Vec<String>,
    pub next_steps: Vec<String>,
    #[serde(default)]
    pub action: Action,
    /// Further lines: what was tried, and the findings that this one explains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// The lines of a user's file that are at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snippets: Vec<Snippet>,
    /// What the rule gave, if the policy has had a say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_severity: Option<Severity>,
    /// The policy's waiver, which made this `info`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
}

impl Finding {
    /// Whether a piece of evidence points into the bundle, and not into a user's file.
    pub fn is_pointer(place: &str) -> bool {
        ["/nodes/", "/cluster", "/baseline", "/fleet/", "/history"].iter().any(|start| place.starts_with(start))
            && !place.contains(':')
    }

    pub fn about(mut self, subjects: impl IntoIterator<Item = Part>) -> Self {
        self.subjects.extend(subjects);
        self
    }

    pub fn citing(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.cite(evidence);
        self
    }

    pub fn cite(&mut self, evidence: impl IntoIterator<Item = String>) {
        for place in evidence {
            if !self.evidence.contains(&place) {
                self.evidence.push(place);
            }
        }
    }

    pub fn figure(mut self, path: TrafficPath, measured: f64, expected: Option<f64>, unit: Unit) -> Self {
        (self.path, self.measured, self.expected, self.unit) =
            (Some(path), Some(measured), expected, Some(unit.to_string()));
        self
    }

    pub fn brief(mut self, words: impl Into<String>) -> Self {
        self.brief = Some(words.into());
        self
    }

    /// Puts a step for this very case before the rule's general ones.
    pub fn first_step(mut self, step: impl Into<String>) -> Self {
        self.next_steps.insert(0, step.into());
        self
    }

    /// Replaces the rule's general steps where they do not apply.
    pub fn only_step(mut self, step: impl Into<String>) -> Self {
        self.next_steps = vec![step.into()];
        self
    }

    pub fn detail(mut self, line: impl Into<String>) -> Self {
        self.details.push(line.into());
        self
    }

    /// Shows the line, and cites its place.
    pub fn showing(mut self, snippet: Snippet) -> Self {
        let place = snippet.place.clone();
        self.snippets.push(snippet);
        self.citing([place])
    }

    pub fn action(mut self, action: Action) -> Self {
        self.action = action;
        self
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub status: Status,
    pub action: Action,
    /// True only if the verdict rests on both copies and collectives.
    pub traffic: bool,
    pub summary: String,
    pub suspects: Vec<Part>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum CheckStatus {
    Skipped,
    Pass,
    Warn,
    Inconclusive,
    Fail,
}

impl From<Status> for CheckStatus {
    fn from(status: Status) -> Self {
        match status {
            Status::Pass => Self::Pass,
            Status::Warn => Self::Warn,
            Status::Inconclusive => Self::Inconclusive,
            Status::Fail => Self::Fail,
        }
    }
}

/// One thing that was, or was not, looked at.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Check")]
pub struct CheckResult {
    pub name: String,
    pub status: CheckStatus,
    /// What was seen, or why the check was skipped.
    pub reason: String,
    /// Set where the bundle has several nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

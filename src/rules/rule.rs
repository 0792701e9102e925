//! What a rule is made of, and what it gets to see.

use std::cell::OnceCell;

use crate::analysis::counters::Periods;
use crate::analysis::{Assessed, Measurement, Speed, measurement};
use crate::model::{
    Action, Attempt, Bundle, CheckResult, CheckStatus, Facts, Finding, Gpu, GpuId, GpuIndex, Node, Origin, Request,
    RuleId, Severity, Sourced, Status,
};

pub struct Area {
    pub title: &'static str,
    pub rules: &'static [&'static Rule],
}

pub struct Rule {
    pub id: RuleId,
    pub summary: &'static str,
    pub explanation: &'static str,
    pub next_steps: &'static [&'static str],
    pub action: Action,

    /// Empty for a rule that only log lines, or a comparison of bundles, raise.
    pub checks: &'static [Check],
}

impl Rule {
    pub fn finding(&self, severity: Severity, message: impl Into<String>) -> Finding {
        let (rule, next_steps) = (self.id.clone(), self.next_steps.iter().map(|&step| step.into()).collect());
        Finding { rule, severity, message: message.into(), next_steps, action: self.action, ..Finding::default() }
    }
}

/// Gives one entry of `checks`, whose status is that of the worst finding that it adds.
pub struct Check {
    pub name: &'static str,
    pub run: fn(&Scope, &mut Vec<Finding>) -> CheckOutcome,
}

pub enum CheckOutcome {
    /// What was seen, in a few words.
    Seen(String),
    /// Why it could not be looked at.
    Skipped(String),
    /// It has no bearing on this evidence, and is listed only if it found something.
    Unlisted,
}

impl CheckOutcome {
    /// `worst` is the severity of the check's worst finding.
    pub fn result(self, name: &str, worst: Option<Severity>) -> Option<CheckResult> {
        let (status, reason) = match self {
            Self::Seen(what) => (CheckStatus::Pass, what),
            Self::Skipped(why) => (CheckStatus::Skipped, why),
            Self::Unlisted => return None,
        };
        let status = worst.map_or(status, |worst| Status::from(worst).into());
        Some(CheckResult { name: name.into(), status, reason, node: None })
    }
}

pub fn worst(findings: &[Finding]) -> Option<Severity> {
    findings.iter().map(|finding| finding.severity).max()
}

/// One node's evidence.
pub struct Scope<'a> {
    pub bundle: &'a Bundle,
    pub request: &'a Request,
    pub node: &'a Node,
    pub facts: &'a Facts,
    /// The GPUs that the verdict is about. The others serve only for comparison.
    pub gpus: Vec<&'a Sourced<Gpu>>,
    pub periods: Periods<'a>,
    index: usize,
    measurements: OnceCell<Vec<Measurement<'a>>>,
    assessed: OnceCell<Vec<Assessed<'a>>>,
}

impl<'a> Scope<'a> {
    pub fn new(bundle: &'a Bundle, index: usize) -> Self {
        let (node, request) = (&bundle.nodes[index], &bundle.request);
        let (measurements, assessed) = Default::default();
        let gpus = node.chosen_gpus(request);
        let periods = Periods::new(node, bundle.time);
        Self { bundle, request, node, facts: &node.facts, gpus, periods, index, measurements, assessed }
    }

    pub fn measurements(&self) -> &[Measurement<'a>] {
        self.measurements.get_or_init(|| measurement::of_node(self.node))
    }

    /// The measurements that count, each against what it should have been.
    pub fn assessed(&self) -> &[Assessed<'a>] {
        self.assessed.get_or_init(|| Speed::new(self.request, self.node).assess())
    }

    /// This node's own attempts under the user's own settings, each with the pointer that cites it.
    pub fn first_hand_attempts(&self) -> impl Iterator<Item = (String, &'a Attempt)> {
        let own = self.node.standing_attempts().filter(|(_, attempt)| attempt.is_first_hand());
        own.map(|(index, attempt)| (self.cite(&Origin::Attempt(index)), attempt))
    }

    pub fn gpu_indices(&self) -> impl Iterator<Item = GpuIndex> {
        self.gpus.iter().filter_map(|gpu| gpu.id.index())
    }

    pub fn cite(&self, origin: &Origin) -> String {
        origin.evidence(self.index)
    }

    /// False for a GPU that was left out of a live run, or that this process was not granted.
    pub fn judges(&self, gpu: impl Into<GpuId>) -> bool {
        let gpu = gpu.into();
        !self.node.is_live()
            || self.facts.gpu(gpu).is_some_and(|known| self.gpus.iter().any(|chosen| chosen.id == known.id))
    }
}

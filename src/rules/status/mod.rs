//! What the rules about status share: reading samples and vendor errors, and turning many GPUs' faults into one finding.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Rule, Scope};
use crate::model::{Api, Attempt, Finding, GpuId, GpuState, Moment, Origin, Part, Severity, Sourced, VendorError};

/// Something wrong with one GPU.
pub struct Hit<'a> {
    pub gpu: GpuId,
    pub severity: Severity,
    /// This completes a sentence that starts with "GPU 3: ".
    pub what: String,
    /// For the finding's brief, where `what` does not begin with its figure.
    pub brief: Option<String>,
    pub origin: &'a Origin,
}

impl<'a> Hit<'a> {
    pub fn new(state: &'a Sourced<GpuState>, severity: Severity, what: impl Into<String>) -> Self {
        Self::on(state.gpu, severity, what, &state.origin)
    }

    pub fn on(gpu: impl Into<GpuId>, severity: Severity, what: impl Into<String>, origin: &'a Origin) -> Self {
        Self { gpu: gpu.into(), severity, what: what.into(), brief: None, origin }
    }

    pub fn brief(self, words: impl Into<String>) -> Self {
        Self { brief: Some(words.into()), ..self }
    }
}

/// One finding for each severity, about the judged GPUs that were hit, or about the fabric if all GPUs were.
pub fn findings_from(scope: &Scope, rule: &Rule, hits: Vec<Hit>) -> Vec<Finding> {
    let known = gpu_ids(scope);
    let worst_first = hits.into_iter().sorted_by_key(|hit| Reverse(hit.severity)).unique_by(|hit| hit.gpu);
    let groups = worst_first.chunk_by(|hit| hit.severity);
    let finding = |mut hits: Vec<Hit>| {
        let everywhere = hits.len() > 1 && hits.len() == known.len();
        hits.retain(|hit| scope.judges(hit.gpu));
        let subjects =
            if everywhere { vec![Part::Fabric] } else { hits.iter().map(|hit| Part::Gpu(hit.gpu)).collect() };
        finding_about(scope, rule, &hits, subjects)
    };
    groups.into_iter().filter_map(|(_, hits)| finding(hits.collect())).collect()
}

/// One finding from all of `hits`, for a caller that has worked out the parts to blame.
pub fn finding_about(scope: &Scope, rule: &Rule, hits: &[Hit], subjects: Vec<Part>) -> Option<Finding> {
    let (first, severity) = (hits.first()?, hits.iter().map(|hit| hit.severity).max()?);
    let (alike, others): (Vec<_>, Vec<_>) = hits.iter().partition(|hit| hit.what == first.what);
    let who = match alike.len() {
        1 => format!("GPU {}", first.gpu),
        count if count == gpu_ids(scope).len() => format!("all {count} GPUs"),
        _ => format!("GPUs {}", alike.iter().map(|hit| hit.gpu).join(", ")),
    };
    let brief = first.brief.as_ref().unwrap_or(&first.what);
    let mut finding = rule.finding(severity, format!("{who}: {}", first.what)).brief(brief).about(subjects);
    finding.details.extend(others.iter().map(|hit| format!("GPU {}: {}", hit.gpu, hit.what)));
    Some(finding.citing(hits.iter().map(|hit| scope.cite(hit.origin))))
}

/// Every GPU, judged or not. Pasted text can give a GPU's state without saying what it is.
pub fn gpu_ids(scope: &Scope) -> Vec<GpuId> {
    let sampled = scope.facts.gpu_states.iter().map(|state| scope.facts.gpu(state.gpu).map_or(state.gpu, |gpu| gpu.id));
    scope.facts.gpus.iter().map(|gpu| gpu.id).chain(sampled).unique().collect()
}

/// For each GPU, its last sample that `has` something, with that something.
pub fn latest<'a, T>(scope: &Scope<'a>, has: impl Fn(&'a GpuState) -> Option<T>) -> Vec<(&'a Sourced<GpuState>, T)> {
    let samples = scope.facts.gpu_states.iter().filter_map(|state| Some((state.gpu, (state, has(state)?))));
    samples.collect::<BTreeMap<_, _>>().into_values().collect()
}

pub fn before<'a>(scope: &Scope<'a>, gpu: GpuId) -> Option<&'a Sourced<GpuState>> {
    scope.facts.states_of(gpu).find(|state| state.moment == Moment::Before)
}

/// Why a check of counters is skipped.
pub const NOTHING_TO_COMPARE: &str = "only their rise is judged: under traffic, or with --record";

/// An attempt that ended with an error from CUDA.
pub struct CudaFailure<'a> {
    pub attempt: &'a Attempt,
    pub error: &'a VendorError,
    pub evidence: String,
}

pub fn cuda_failure<'a>(scope: &Scope<'a>, wanted: impl Fn(&VendorError) -> bool) -> Option<CudaFailure<'a>> {
    scope.node.standing_attempts().find_map(|(index, attempt)| {
        let error = attempt.outcome.error().filter(|error| error.api == Api::Cuda && wanted(error))?;
        Some(CudaFailure { attempt, error, evidence: scope.cite(&Origin::Attempt(index)) })
    })
}

impl CudaFailure<'_> {
    pub fn finding(&self, rule: &Rule, severity: Severity, meaning: &str) -> Finding {
        rule.finding(severity, format!("{meaning}: {}", self.error)).citing([self.evidence.clone()])
    }

    /// Backs up what the GPUs' state shows, which places the fault better. Failing that, blames the call's GPUs.
    pub fn add_to(&self, findings: &mut Vec<Finding>, rule: &Rule, meaning: &str) {
        if let Some(found) = findings.first_mut() {
            found.severity = Severity::Fail;
            found.details.push(self.error.to_string());
            found.cite([self.evidence.clone()]);
            return;
        }
        let subject = match self.attempt.outcome.call().map(|call| &call.gpus[..]) {
            Some(&[gpu]) => Some(Part::gpu(gpu)),
            Some(&[a, b]) => Some(Part::pair(a, b)),
            _ => None,
        };
        findings.push(self.finding(rule, Severity::Fail, meaning).about(subject));
    }
}

#[cfg(test)]
pub mod testing;

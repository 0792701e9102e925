//! Pure rules that turn evidence into findings. Each rule's file holds its check, its explanation and its next steps.

mod advice;
mod cluster;
pub(crate) mod comparison;
pub(crate) mod driver;
pub(crate) mod files;
pub(crate) mod gpu;
mod history;
pub(crate) mod incident;
mod inventory;
mod job;
mod log_events;
mod merge;
pub(crate) mod nccl;
pub(crate) mod network;
mod nvlink;
mod pasted;
mod pcie;
mod pipeline;
mod policy;
mod previous;
mod rdma;
mod repair_steps;
mod rule;
pub(crate) mod run;
mod settings;
mod status;
mod traffic;
mod verdict;
mod worker_failure;

pub use pipeline::{inspect_node, judge};
pub use rule::{Area, Check, CheckOutcome, Rule, Scope};
pub use verdict::conclude;

use crate::model::RuleId;

/// Roughly from causes to symptoms, which is the order of findings of equal severity.
pub static AREAS: [&Area; 12] = [
    &driver::AREA,
    &gpu::AREA,
    &nvlink::AREA,
    &pcie::AREA,
    &files::AREA,
    &network::AREA,
    &traffic::AREA,
    &nccl::AREA,
    &settings::AREA,
    &inventory::AREA,
    &run::AREA,
    &comparison::AREA,
];

pub fn all() -> impl Iterator<Item = &'static Rule> {
    AREAS.iter().flat_map(|area| area.rules).copied()
}

pub fn by_id(id: &RuleId) -> Option<&'static Rule> {
    all().find(|rule| rule.id == *id)
}

pub fn check_names() -> Vec<&'static str> {
    all().flat_map(|rule| rule.checks).map(|check| check.name).collect()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::model::RuleId;

    #[test]
    fn every_id_has_one_documented_rule() {
        assert!(all().map(|rule| rule.id.clone()).sorted().eq(RuleId::known()));
        assert!(RuleId::known().map(|id| id.to_string()).is_sorted());
        for Rule { id, summary, explanation, next_steps, .. } in all() {
            assert!(!summary.is_empty() && !explanation.is_empty() && !next_steps.is_empty(), "{id}");
        }
    }

    #[test]
    fn check_names_are_unique() {
        assert_eq!(check_names().into_iter().duplicates().collect_vec(), [""; 0]);
    }
}

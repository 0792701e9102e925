use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::CollectiveMismatch,
    summary: "Ranks disagree about a collective",
    explanation: "They passed different sizes, made calls in another order or run with different settings. The hardware is not at fault.",
    next_steps: &["Give every rank the same settings, sizes and call order; `NCCL_DEBUG_SUBSYS=COLL` logs the calls."],
    action: Action::FixConfig,
    checks: &[],
};

use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::DuplicateGpu,
    summary: "Two ranks use one GPU",
    explanation: "NCCL needs a GPU of its own for each rank.",
    next_steps: &["Start one rank for each GPU, and choose the device by local rank."],
    action: Action::FixConfig,
    checks: &[],
};

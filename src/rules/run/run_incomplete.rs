use crate::model::{Action, RuleId};
use crate::rules::{Check, Rule};

pub static RULE: Rule = Rule {
    id: RuleId::RunIncomplete,
    summary: "Something that was asked for could not be tested",
    explanation: "Missing evidence is never a pass. The run ran out of time, was interrupted, or could not start or judge part of its traffic.",
    next_steps: &["Run again, with a longer `--timeout` if time ran out."],
    action: Action::Retry,
    checks: &[Check { name: "complete", run: super::completeness::inspect }],
};

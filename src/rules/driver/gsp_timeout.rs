use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::GspTimeout,
    summary: "The GPU's firmware stopped answering",
    explanation: "The driver timed out waiting for the GSP, the processor on the GPU that runs its firmware (Xid 119 or 120).",
    next_steps: &["Reset the GPU or reboot, then update the driver."],
    action: Action::Reset,
    checks: &[],
};

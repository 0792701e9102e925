use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::NvswitchError,
    summary: "An NVSwitch reported an error",
    explanation: "The driver or the fabric manager logged an SXid.",
    next_steps: &["Reset all GPUs and switches, or reboot. If it returns, the baseboard needs service."],
    action: Action::Reset,
    checks: &[],
};

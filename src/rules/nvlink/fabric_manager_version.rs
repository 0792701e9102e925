use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::FabricManagerVersion,
    summary: "The fabric manager and the driver differ in version",
    explanation: "All three parts of the version must match.",
    next_steps: &["Install the fabric manager of the driver's exact version, and hold both packages."],
    action: Action::FixConfig,
    checks: &[],
};

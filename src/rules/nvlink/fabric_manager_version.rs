use crate::model::{Action, Part};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: "fabric-manager-version",
    summary: "The fabric manager and the driver differ in version",
    explanation: "All three parts of the version must match.",
    next_steps: &["Install the fabric manager of the driver's exact version, and hold both packages."],
    action: Action::FixConfig,
    usual_subject: Some(Part::Driver),
    checks: &[],
};

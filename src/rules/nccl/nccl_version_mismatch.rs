use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::NcclVersionMismatch,
    summary: "Ranks run different NCCL versions",
    explanation: "All ranks of a communicator need the same version. Newer releases refuse to start otherwise, and \
        older ones may hang. `cluster` names the nodes that differ from most, and tests the rest without them.",
    next_steps: &["Use one image or environment on all nodes. `fabcheck probe` shows which libnccl a node finds."],
    action: Action::FixConfig,
    checks: &[],
};

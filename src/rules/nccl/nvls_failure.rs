use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::NvlsFailure,
    summary: "NVLink SHARP does not work",
    explanation: "NVLS multicast fails, typically after the fabric manager was restarted without a GPU reset. Two GPUs work and three or more fail.",
    next_steps: &[
        "Reboot, or stop the fabric manager, reset the GPUs and start it again.",
        "Until then NCCL_NVLS_ENABLE=0 avoids it, at some cost in all_reduce speed.",
    ],
    action: Action::Reset,
    checks: &[],
};

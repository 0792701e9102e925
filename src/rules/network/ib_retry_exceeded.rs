use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::IbRetryExceeded,
    summary: "An RDMA transfer ran out of retries",
    explanation: "At start-up the adapters cannot reach each other; later it means a flapping link or congestion.",
    next_steps: &["Check MTU, GID index and routes, then the ports' error counters."],
    action: Action::Repair,
    checks: &[],
};

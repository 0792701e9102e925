use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::PeerUnreachable,
    summary: "A rank could not connect to another",
    explanation: "TCP between the nodes is blocked or unrouted, or the peer had died. Under `cluster` it is \
        also a node whose connection to rank 0 closed or fell silent.",
    next_steps: &["Check firewall and routes on high ports, and that NCCL_SOCKET_IFNAME names the shared network."],
    action: Action::FixConfig,
    checks: &[],
};

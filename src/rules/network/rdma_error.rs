use crate::model::{Action, RuleId};
use crate::rules::rdma::{loopback, wire};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::{Check, Rule};

pub static RULE: Rule = Rule {
    id: RuleId::RdmaError,
    summary: "A verbs call or an RDMA transfer failed",
    explanation: "fabcheck's own traffic through an adapter failed, and no other rule names the cause. The finding says \
        how far it got. Small writes that pass where large ones do not point to the MTU.",
    next_steps: &["Look in the kernel log for the adapter's driver, and reboot.", RESEAT_CARD],
    action: Action::Repair,
    checks: &[Check { name: loopback::CHECK, run: loopback::inspect }, Check { name: "rdma-wire", run: wire::inspect }],
};

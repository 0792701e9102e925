use crate::analysis::rdma::verbs_ports;
use crate::model::{Action, Finding, NicKind, Part, RuleId, Severity};
use crate::parse::input::MIB;
use crate::rules::settings::{are_complete, when_asked};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::MemlockLimit,
    summary: "The locked-memory limit is too low for RDMA",
    explanation: "An adapter's buffers count against `ulimit -l`, and registering them fails with \"Cannot allocate \
        memory\" once it is reached. A limit under 1 GiB warns where NCCL would use InfiniBand, RoCE or EFA, unless the \
        process has CAP_IPC_LOCK.",
    next_steps: &[
        "Make it unlimited: `--ulimit memlock=-1` for Docker, `LimitMEMLOCK=infinity` in the scheduler's unit, or limits.conf.",
        "Check `ulimit -l` inside the launched job, which may differ from the login shell's.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: CHECK, run }],
};

const CHECK: &str = "memlock";
const ENOUGH: u64 = 1024 * MIB;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(around) = scope.facts.resource_limits.first().filter(|_| are_complete(scope)) else {
        return CheckOutcome::Unlisted;
    };
    let Some(limit) = around.memlock_bytes else { return when_asked(scope, CHECK, "unlimited".into()) };
    let amount = if limit < MIB { format!("{} KiB", limit / 1024) } else { format!("{} MiB", limit / MIB) };
    if verbs_ports(scope.facts).is_empty() && !scope.facts.nics.iter().any(|nic| nic.kind == NicKind::Efa) {
        return when_asked(scope, CHECK, format!("{amount}, and no adapter in use needs more"));
    }
    if limit < ENOUGH {
        let message = format!("only {amount} of memory may be locked, too little for RDMA between nodes");
        let finding = RULE.finding(Severity::Warn, message);
        findings.push(finding.about([Part::Config]).citing([scope.cite(&around.origin)]));
    }
    when_asked(scope, CHECK, amount)
}

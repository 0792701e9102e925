use crate::model::{Action, Finding, Part, RuleId, Severity};
use crate::parse::input::MIB;
use crate::rules::settings::{are_complete, when_asked};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::ShmTooSmall,
    summary: "/dev/shm is too small for NCCL",
    explanation: "Ranks on one node share buffers through /dev/shm, even with NVLink, and containers get 64 MiB by \
        default. With two GPUs or more, 32 MiB or less of free space for each GPU warns. It fails once NCCL has run out.",
    next_steps: &[
        "Pass `--shm-size=1g` to Docker, or mount a memory-backed volume on /dev/shm in Kubernetes.",
        "If it is large but full, look for nccl-* files that killed jobs left behind.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: CHECK, run }],
};

const CHECK: &str = "shm";
const PER_GPU: u64 = 32 * MIB;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(around) = scope.facts.resource_limits.first().filter(|_| are_complete(scope)) else {
        return CheckOutcome::Unlisted;
    };
    let Some((free, size)) = around.shm_free_bytes.zip(around.shm_size_bytes) else {
        return CheckOutcome::Skipped("there is no /dev/shm here".into());
    };
    // A tmpfs with no limit reports no size.
    let seen = if size == 0 { "no limit".into() } else { format!("{} of {} MiB free", free / MIB, size / MIB) };
    let gpus = scope.gpus.len() as u64;
    if gpus > 1 && size > 0 && free <= gpus * PER_GPU {
        let finding = RULE.finding(Severity::Warn, format!("/dev/shm has {seen}, which {gpus} ranks can use up"));
        findings.push(finding.about([Part::Config]).citing([scope.cite(&around.origin)]));
    }
    when_asked(scope, CHECK, seen)
}

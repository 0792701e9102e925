use crate::analysis::{Links, pairs};
use crate::model::{Action, Finding, GpuIndex, Part, Purpose, RuleId, Severity, Sourced, Transport};
use crate::parse::settings::integer;
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::gpu_list;

pub static RULE: Rule = Rule {
    id: RuleId::NvlsFailure,
    summary: "NVLink SHARP does not work",
    explanation: "NVLS multicast fails, typically after the fabric manager was restarted without a GPU reset. Two GPUs work and three or more fail, or NCCL goes on without it. It is expected of three or more GPUs from Hopper on that NVSwitches connect.",
    next_steps: &[
        "Reboot, or stop the fabric manager, reset the GPUs and start it again.",
        "Until then NCCL_NVLS_ENABLE=0 avoids it, at some cost in all_reduce speed.",
    ],
    action: Action::Reset,
    checks: &[Check { name: "nvls", run: inspect }],
};

/// The compute capability of Hopper.
const FIRST_WITH_NVLS: u32 = 90;

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let (facts, links) = (scope.facts, Links::new(scope.facts));
    let is_off = |name| facts.setting(name).is_some_and(|setting| integer(&setting.value) == Some(0));
    let has_it = |gpus: &[GpuIndex]| {
        let is_able = |&gpu| facts.gpu(gpu).is_some_and(|it| it.compute_capability >= Some(FIRST_WITH_NVLS));
        gpus.len() > 2
            && gpus.iter().all(|gpu| is_able(gpu) && !facts.is_restricted(*gpu))
            && pairs(gpus).all(|(a, b)| links.allows_access(a, b) && links.nvlinks(a, b).is_some_and(|it| it.switched))
    };
    let missing = |transport: &Sourced<Transport>| {
        let attempt = scope.node.attempt(&transport.origin).filter(|it| it.purpose == Purpose::Measure)?;
        let job = attempt.job.collective().filter(|job| job.span.is_none() && !job.shares_gpus())?;
        // NCCL without its peer transport has a finding of its own.
        let is_direct = transport.p2p > 0 && transport.shm + transport.net == 0;
        (transport.nvls == Some(false) && is_direct && has_it(&job.gpus)).then(|| {
            let gpus = gpu_list(&job.gpus);
            let message = format!("NCCL ran without NVLink SHARP (NVLS) on {gpus}, whose switches have it");
            RULE.finding(Severity::Warn, message)
                .detail("a VM that shares its switches with others may be denied it")
                .only_step(RULE.next_steps[0])
                .about([Part::Fabric])
                .citing([scope.cite(&transport.origin)])
        })
    };
    findings.extend(facts.transports.iter().find_map(missing).filter(|_| !is_off("NCCL_NVLS_ENABLE")));
    CheckOutcome::Unlisted
}

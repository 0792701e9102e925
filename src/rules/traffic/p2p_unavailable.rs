use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::{Distance, GpuModel, Speed, Tested, suspects};
use crate::model::{Action, Finding, GpuIndex, Part, PeerAccess, RuleId, Severity, Sourced};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::P2pUnavailable,
    summary: "GPUs that should reach each other directly cannot",
    explanation: "Peer access is refused on a pair that NVLink connects. Copies then go through the host without any error, and NCCL refuses to start. Pairs that have no peer access by design are not a fault.",
    next_steps: &[
        "Stop the fabric manager, reset all GPUs and start it again, or power cycle the node.",
        "If it persists, give the vendor this bundle and `nvidia-bug-report.sh`: link status alone will not show the fault.",
        "Do not set NCCL_IGNORE_DISABLED_P2P=1 to get past it: jobs would run at the speed of the host.",
    ],
    action: Action::Repair,
    checks: &[Check { name: "peer-access", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let speed = Speed::new(scope.request, scope.node);
    let mut pairs = BTreeMap::<(GpuIndex, GpuIndex), Vec<&Sourced<PeerAccess>>>::new();
    for access in scope
        .facts
        .peer_access
        .iter()
        .filter(|access| scope.judges(access.from) && scope.judges(access.to) && access.from != access.to)
    {
        let pair = (access.from.min(access.to), access.from.max(access.to));
        pairs.entry(pair).or_default().extend((!access.allowed).then_some(access));
    }
    if pairs.is_empty() {
        return CheckOutcome::Unlisted;
    }
    let judged = pairs.iter().filter(|((a, b), _)| !scope.facts.is_restricted(*a) && !scope.facts.is_restricted(*b));
    let (linked, unlinked): (Vec<_>, Vec<_>) = judged.partition(|((a, b), _)| speed.links.nvlinks(*a, *b).is_some());
    if !scope.node.is_live() && linked.is_empty() {
        findings.extend(refusals_in_a_paste(scope, &unlinked));
    }
    let on_nvlink = refusals(scope, &linked, Severity::Fail, "NVLink pairs", ", although their links are up");
    let ends = |found: &Finding| found.subjects.iter().map(|part| end_at_fault(part, &unlinked)).collect();
    findings.extend(on_nvlink.map(|found| Finding { subjects: ends(&found), ..found }));
    let on_a_switch =
        unlinked.into_iter().filter(|((a, b), _)| speed.links.distance(*a, *b) == Distance::SameSwitch).collect_vec();
    // Desktop cards lack peer access over PCIe, and a VM may withhold it.
    let is_due =
        !scope.facts.in_virtual_machine() && scope.gpus.iter().all(|gpu| GpuModel::of(gpu).data_centre == Some(true));
    let although = if on_a_switch.iter().any(|(_, refusals)| refusals.is_empty()) {
        Some(", although the others allow it")
    } else {
        (is_due && scope.node.is_live()).then_some(", although they are data-centre GPUs")
    };
    findings.extend(
        although.and_then(|although| refusals(scope, &on_a_switch, Severity::Warn, "pairs on a PCIe switch", although)),
    );
    let allowed = pairs.values().filter(|refusals| refusals.is_empty()).count();
    let by_design =
        if allowed < pairs.len() && findings.is_empty() { "; the others go through the host by design" } else { "" };
    CheckOutcome::Seen(format!("{allowed} of {} pairs reach each other directly{by_design}", pairs.len()))
}

type Pair<'a> = (&'a (GpuIndex, GpuIndex), &'a Vec<&'a Sourced<PeerAccess>>);

/// Of two bridged cards, the one that also refuses the PCIe peers that the other reaches.
fn end_at_fault(part: &Part, unlinked: &[Pair]) -> Part {
    let ends = part.gpus().into_iter().filter_map(|gpu| gpu.index()).collect_vec();
    let reaches_none = |gpu: &&GpuIndex| {
        let own = unlinked.iter().filter(|((a, b), _)| a == *gpu || b == *gpu);
        own.map(|(_, refusals)| refusals.is_empty()).all_equal_value() == Ok(false)
    };
    let reaches_one =
        |gpu: &GpuIndex| unlinked.iter().any(|((a, b), refusals)| (a == gpu || b == gpu) && refusals.is_empty());
    match ends.iter().find(reaches_none) {
        Some(&gpu) if ends.iter().any(reaches_one) => Part::gpu(gpu),
        _ => part.clone(),
    }
}

/// With the links unknown, the GPUs' model or the pattern of refusals has to tell a fault from a design.
fn refusals_in_a_paste(scope: &Scope, pairs: &[Pair]) -> Option<Finding> {
    let gpus = pairs.iter().flat_map(|&(&(a, b), _)| [a, b]).unique().map(|gpu| scope.facts.gpu(gpu)).collect_vec();
    gpus.iter().map(|&gpu| gpu?.name.as_deref()).all_equal_value().ok()?;
    let GpuModel { module, data_centre, .. } = gpus.first()?.map(|gpu| GpuModel::of(gpu)).unwrap_or_default();
    let all_refuse = pairs.iter().all(|(_, refusals)| !refusals.is_empty());
    let found = refusals(scope, pairs, Severity::Warn, "pairs", "")?;
    let one_gpu_differs = !all_refuse && gpus.len() > 3 && matches!(found.subjects[..], [Part::Gpu(_)]);
    let applies = module || data_centre == Some(true) && all_refuse;
    (applies || one_gpu_differs && data_centre != Some(false))
        .then(|| found.first_step("In a VM, check that the host gives the GPUs a peer-to-peer clique."))
}

fn refusals(scope: &Scope, pairs: &[Pair], severity: Severity, kind: &str, although: &str) -> Option<Finding> {
    let refused = pairs.iter().filter(|(_, refusals)| !refusals.is_empty()).collect_vec();
    let all = || refused.iter().flat_map(|(_, refusals)| refusals.iter());
    let first = all().next()?;
    let tested = pairs.iter().map(|&(&(a, b), refusals)| Tested::pair(a, b, !refusals.is_empty()));
    let suspects: Vec<Part> = suspects::reduce(tested);
    let count = if refused.len() == pairs.len() {
        format!("all {}", pairs.len())
    } else {
        format!("{} of {}", refused.len(), pairs.len())
    };
    let sources = all().unique_by(|access| access.according_to).map(|access| match &access.reason {
        Some(reason) => format!("{} ({reason})", access.according_to),
        None => access.according_to.to_string(),
    });
    let finding = RULE.finding(severity, format!("{count} {kind} refuse peer access{although}")).about(suspects);
    let detail = format!("according to {}; copies between them go through the host", sources.format(" and "));
    Some(finding.detail(detail).citing([scope.cite(&first.origin)]))
}

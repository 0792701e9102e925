use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::low_bandwidth::{on_a_shared_host, with_figure};
use crate::analysis::{Assessed, Class, Speed, host};
use crate::model::{Action, Finding, GpuIndex, Part, RuleId, Severity, TestKind, TrafficPath};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::UnstableBandwidth,
    summary: "A part was slow at first, and clean in the retest",
    explanation: "One slow moment is cleared by its retest. A path that was slow in half of its first figures or more, \
        or a node that was slow in two rounds of trials, has a fault that comes and goes, or was sharing its links.",
    next_steps: &["Check that nothing else was using the node, and run again with `--soak 5m`.", RESEAT_CARD],
    action: Action::Retry,
    checks: &[Check { name: "stability", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let retested = scope.assessed().iter().filter(|it| !it.can_be_retested() && it.slow.is_none());
    let clean: BTreeSet<_> = retested.map(|it| it.series()).collect();
    let first_pass = Speed::new(scope.request, scope.node).assess_first_pass();
    // ACS makes PCIe peers share a link that they are taken not to, so a retest alone is faster.
    let may_be_acs =
        scope.assessed().iter().any(|it| it.slow.is_some() && it.class().is_some_and(Class::is_local_pcie_copy));
    let is_pcie_peer =
        |it: &Assessed| it.test.path() == TrafficPath::Peer && !it.class().is_some_and(Class::is_nvlink_copy);
    let judged = first_pass.iter().filter(|it| !(may_be_acs && is_pcie_peer(it))).filter(|it| {
        matches!(it.kind(), TestKind::Copy | TestKind::Collective)
            && it.expectation.is_some()
            && !it.gpus().any(|gpu| scope.node.is_busy(gpu))
    });
    let mut by_path: BTreeMap<TrafficPath, Vec<Unstable>> = BTreeMap::new();
    let by_ends = judged.into_group_map_by(|it| (it.test.path(), it.gpus().sorted().collect_vec()));
    for ((path, gpus), figures) in by_ends.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
        let cleared =
            figures.iter().copied().filter(|it| it.slow.is_some() && clean.contains(&it.series())).collect_vec();
        if cleared.len() > 1 && 2 * cleared.len() >= figures.len() {
            by_path.entry(path).or_default().push(Unstable { gpus, cleared });
        }
    }
    findings.extend(by_path.values().filter_map(|unstable| finding(scope, unstable)));
    CheckOutcome::Unlisted
}

/// The GPUs of one path, and its figures that were slow only at first.
struct Unstable<'a> {
    gpus: Vec<GpuIndex>,
    cleared: Vec<&'a Assessed<'a>>,
}

fn finding(scope: &Scope, unstable: &[Unstable]) -> Option<Finding> {
    let cleared = unstable.iter().flat_map(|it| &it.cleared);
    let worst = cleared.clone().min_by(|a, b| a.figure.total_cmp(&b.figure))?;
    let path = worst.test.path();
    let what = if path == TrafficPath::Collective { "collectives".into() } else { format!("{path} copies") };
    let (count, figure) = (cleared.count(), worst.describe());
    let message = format!("{count} {what} were slow at first and clean in the retest; {} gave {figure}", worst.label);
    let finding = with_figure(scope, RULE.finding(Severity::Warn, message).about(parts(unstable)), worst);
    match path {
        // The retest has shown the links' speed, and the load explains the rest.
        TrafficPath::Host if host::heavy_load(scope.facts, &worst.origin).is_some() => None,
        TrafficPath::Host if worst.gpus().all(|gpu| host::is_clean_in_a_vm(scope.facts, gpu)) => {
            Some(on_a_shared_host(finding))
        }
        _ => Some(finding),
    }
}

/// A GPU at the end of several unstable pairs stands for them all.
fn parts(unstable: &[Unstable]) -> Vec<Part> {
    let (mut parts, mut left) = (Vec::new(), unstable.iter().map(|it| &it.gpus).collect_vec());
    while let Some((&gpu, 2..)) =
        left.iter().copied().flatten().counts().into_iter().max_by_key(|&(gpu, count)| (count, gpu))
    {
        parts.push(Part::gpu(gpu));
        left.retain(|gpus| !gpus.contains(&gpu));
    }
    parts.extend(left.into_iter().map(|gpus| match gpus[..] {
        [gpu] => Part::gpu(gpu),
        [a, b] => Part::pair(a, b),
        _ => Part::Fabric,
    }));
    if parts.len() > 2 { vec![Part::Fabric] } else { parts }
}

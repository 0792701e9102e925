//! Slow loopback. Slow in host memory is the adapter; slow only in GPU memory is the way to the GPU.

use itertools::Itertools;

use super::loopback::ceiling;
use crate::analysis::rdma::Target;
use crate::analysis::{Assessed, host};
use crate::model::{Action, Finding, Part, Port, Severity, Shape, TrafficPath, Unit};
use crate::rules::Scope;
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::run::host_busy;
use crate::rules::traffic::low_bandwidth::{RULE, with_figure};
use crate::text::{rate, some_of};

/// A finding of its own lets each adapter's cause absorb it, but more would bury the rest.
const MAX_FINDINGS: usize = 3;

fn port<'a>(it: &Assessed<'a>) -> Option<&'a Port> {
    Some(&it.rdma_route()?.from)
}

pub fn findings(scope: &Scope, targets: &[Target]) -> Vec<Finding> {
    let all = scope.assessed().iter().filter(|it| it.test.path() == TrafficPath::Nic && it.test.unit() == Unit::Gbps);
    let (pooled, alone): (Vec<_>, Vec<_>) = all.partition(|it| it.test.shape() == Shape::Pooled);
    let (on_gpus, on_host): (Vec<_>, Vec<_>) = alone.into_iter().partition(|it| it.gpus().next().is_some());
    let bad_adapters = slow_ports(&on_host);
    let mut found = Vec::new();
    for ports in bad_adapters.chunks(if bad_adapters.len() > MAX_FINDINGS { bad_adapters.len() } else { 1 }) {
        let figures = on_host.iter().chain(&on_gpus).copied().collect_vec();
        found.extend(of_adapters(scope, targets, ports, &figures));
    }
    let others =
        on_gpus.into_iter().filter(|it| port(it).is_none_or(|port| !bad_adapters.contains(&port))).collect_vec();
    found.extend(on_the_way_to_gpus(scope, &others, &on_host));
    if found.is_empty() {
        let ports = slow_ports(&pooled);
        let together = quoting(scope, &ports, &pooled).map(|(finding, _)| finding.about(parts(&ports, &pooled)));
        let is_brief = pooled.iter().any(|it| it.slow.is_some() && !it.conditions.at_full_power);
        let when = if is_brief { "all run at once" } else { "the GPUs are at full power" };
        found.extend(together.map(|it| it.detail(format!("each adapter is fast alone, and slow when {when}"))));
    }
    found
}

fn slow_ports<'a>(all: &[&Assessed<'a>]) -> Vec<&'a Port> {
    all.iter().filter(|it| it.slow.is_some()).filter_map(|it| port(it)).unique().collect()
}

/// If more than two adapters are all slow, the cause is none of them.
fn parts(slow: &[&Port], all: &[&Assessed]) -> Vec<Part> {
    match slow.len() > 2 && slow.len() == all.iter().filter_map(|it| port(it)).unique().count() {
        true => vec![Part::Fabric],
        false => slow.iter().map(|port| port.part()).unique().collect(),
    }
}

/// A finding that quotes the worst confirmed figure of these ports.
fn quoting<'a, 'b>(scope: &Scope, ports: &[&Port], all: &[&'a Assessed<'b>]) -> Option<(Finding, &'a Assessed<'b>)> {
    let own = all.iter().filter(|it| it.slow.is_some() && port(it).is_some_and(|port| ports.contains(&port)));
    let worst = *own.max_by_key(|it| (!it.needs_retest, it.slow, -(it.figure * 1e3) as i64))?;
    let mut message = format!("{} gave {}", worst.label, worst.describe());
    message.extend((ports.len() > 1).then(|| format!("; slow: {}", some_of(ports))));
    message.extend(worst.needs_retest.then_some("; it was not measured again"));
    let severity = if worst.needs_retest { Severity::Inconclusive } else { worst.slow? };
    Some((with_figure(scope, RULE.finding(severity, message), worst), worst))
}

fn of_adapters(scope: &Scope, targets: &[Target], ports: &[&Port], all: &[&Assessed]) -> Option<Finding> {
    let (mut found, worst) = quoting(scope, ports, all)?;
    // Load on the host slows only host memory, and does not explain one adapter that is far behind its twins.
    let stands_out = worst.twins.is_some() && worst.slow == Some(Severity::Fail);
    let on_a_gpu_too = all.iter().any(|it| it.slow.is_some() && it.gpus().next().is_some() && port(it) == port(worst));
    if let Some(load) = host::heavy_load(scope.facts, &worst.origin).filter(|_| !stands_out && !on_a_gpu_too) {
        return Some(with_figure(scope, host_busy::under_load(load, &found.message), worst));
    }
    if found.severity == Severity::Fail {
        found.severity = ports.iter().map(|port| ceiling(targets, port)).max()?;
    }
    let step = "Check that nothing else was using the adapter, compare its firmware with its twins', and reboot.";
    Some(found.about(parts(ports, all)).only_step(RESEAT_CARD).first_step(step))
}

fn on_the_way_to_gpus(scope: &Scope, all: &[&Assessed], on_host: &[&Assessed]) -> Option<Finding> {
    let ports = slow_ports(all);
    let (found, worst) = quoting(scope, &ports, all)?;
    let host = on_host.iter().filter(|it| port(it) == port(worst)).map(|it| it.figure).reduce(f64::min).unwrap_or(0.0);
    let found = found.detail(format!(
        "host memory gives {} GB/s on the same adapter, which leaves ACS, the IOMMU and the GPU's own PCIe link",
        rate(host)
    ));
    let found = found.first_step("Run `fabcheck p2p` as root, which reads ACS and sees the GPU's link under load.");
    let gpus = all.iter().filter(|it| it.slow.is_some()).flat_map(|it| it.gpus()).unique().map(Part::gpu).collect_vec();
    Some(match gpus.len() > 1 && ports.len() == all.iter().filter_map(|it| port(it)).unique().count() {
        true => found.about([Part::Config]).action(Action::FixConfig).only_step(
            "Run `fabcheck probe` as root, which reads ACS and the IOMMU's mode. In a VM, ask the provider about them.",
        ),
        false => found.about(gpus),
    })
}

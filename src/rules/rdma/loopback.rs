//! The `rdma` check: whether each adapter moved data in loopback, and which ones could not be tested.

use itertools::Itertools;

use super::{failure, slow_loopback};
use crate::analysis::Speed;
use crate::analysis::rdma::{Cause, Target, nothing_to_test, path, takes_traffic, targets};
use crate::model::{
    Action, Command, Finding, Port, RdmaOperation, RdmaResult, Severity, Sourced, Stage, Test, TrafficPath,
};
use crate::rules::run::run_incomplete;
use crate::rules::{CheckOutcome, Scope};
use crate::text::{plural, rate_range, some_of};

pub const CHECK: &str = "rdma";

pub fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    if scope.request.skipped.contains(&Stage::Rdma) {
        return CheckOutcome::Skipped("--skip rdma".into());
    } else if !scope.request.wants(Stage::Rdma) {
        return CheckOutcome::Unlisted;
    }
    let (targets, by_name) = (targets(scope.request, scope.node), is_the_only_test(scope));
    let results = scope.facts.rdma.iter().filter(|result| result.route.is_loopback()).collect_vec();
    let failed = results.iter().filter_map(|&result| Some((Cause::of(result, false)?, result))).into_group_map();
    let mut untested = Vec::new();
    for (cause, results) in failed.into_iter().sorted_by_key(|(cause, _)| *cause) {
        let ports = some_of(results.iter().map(|result| &result.route.from).unique());
        match cause {
            Cause::Unopenable => untested.push(format!("{ports} cannot be opened")),
            Cause::AddressUnresolved => {
                untested.push(format!("this host's routes keep {ports} from addressing itself"))
            }
            _ => findings.push(failure_on(scope, &targets, cause, &results)),
        }
    }
    let closed = targets.iter().filter(|it| it.rail.is_some() && it.nic.accessible == Some(false)).collect_vec();
    untested.extend(
        (!closed.is_empty()).then(|| format!("{} cannot be opened", some_of(closed.iter().map(|it| &it.port)))),
    );
    if let Some(reason) = nothing_to_test(scope.request, scope.node).filter(|_| results.is_empty()) {
        untested = vec![reason];
    }
    findings.extend(slow_loopback::findings(scope, &targets));
    let seen = summarise(scope);
    let is_required = scope.request.requires_check(CHECK);
    // The policy itself speaks of a check that was skipped as a whole.
    if !untested.is_empty() && (by_name || is_required && seen.is_some()) {
        let finding = run_incomplete::RULE
            .finding(Severity::Inconclusive, format!("RDMA was not tested: {}", untested.join("; ")));
        let step = "Check that `ibv_devinfo` lists the adapters as active in the same job or container, and run `fabcheck env`.";
        findings.push(finding.action(Action::FixConfig).only_step(step));
    }
    match seen {
        Some(seen) if untested.is_empty() => CheckOutcome::Seen(seen),
        Some(seen) => CheckOutcome::Seen(format!("{seen}; {}", untested.join("; "))),
        None if untested.is_empty() => CheckOutcome::Skipped("no transfer could be made".into()),
        None => CheckOutcome::Skipped(untested.join("; ")),
    }
}

/// Whether the command has nothing else to show, so that a skipped stage must not pass.
fn is_the_only_test(scope: &Scope) -> bool {
    let in_a_job = scope.bundle.command == Command::Cluster && takes_traffic(scope.request, scope.facts);
    scope.request.wants_only(Stage::Rdma) || in_a_job && !scope.request.needs_gpus()
}

/// Whether NCCL would send straight from GPU memory on this route. Elsewhere a blocked way harms no job.
fn jobs_use_gpudirect(scope: &Scope, result: &RdmaResult) -> bool {
    let is_near = path::of(&Speed::new(scope.request, scope.node), &result.route, result.data_direct)
        .is_some_and(|path| !path.is_far);
    match scope.facts.setting("NCCL_NET_GDR_LEVEL") {
        Some(level) => !["0", "LOC"].contains(&level.value.to_uppercase().as_str()),
        None => is_near || scope.gpus.iter().any(|gpu| gpu.c2c_gbps.is_some()),
    }
}

/// Jobs do not depend on a storage or front-end port, so a fault there only warns.
pub fn ceiling(targets: &[Target], port: &Port) -> Severity {
    let is_aside = |target: &Target| target.port == *port && (target.rail.is_none() || target.nic.is_front_end());
    if targets.iter().any(is_aside) { Severity::Warn } else { Severity::Fail }
}

fn failure_on(scope: &Scope, targets: &[Target], cause: Cause, results: &[&Sourced<RdmaResult>]) -> Finding {
    let ports = || results.iter().map(|result| &result.route.from).unique();
    let mut found = failure::finding(results[0], cause, &format!("RDMA transfers in loopback on {}", some_of(ports())));
    found.severity = found.severity.min(ports().map(|port| ceiling(targets, port)).max().unwrap_or(Severity::Fail));
    if cause == Cause::NoLockedMemory && is_the_only_test(scope) {
        found.severity = Severity::Inconclusive;
    }
    if cause == Cause::GpuMemoryBlocked && !results.iter().any(|result| jobs_use_gpudirect(scope, result)) {
        found.severity = Severity::Warn;
    }
    let adapters = found.subjects.is_empty().then(|| ports().map(Port::part).unique());
    found.about(adapters.into_iter().flatten()).citing(results.iter().map(|result| scope.cite(&result.origin)))
}

/// `None` if nothing was measured.
fn summarise(scope: &Scope) -> Option<String> {
    let alone = scope.assessed().iter().filter_map(|it| match it.test {
        Test::Rdma { path: TrafficPath::Nic, operation, gpu_memory, all_at_once: false } => {
            Some((operation, gpu_memory, it))
        }
        _ => None,
    });
    let (latencies, speeds): (Vec<_>, Vec<_>) = alone.partition(|it| it.0 == RdmaOperation::Latency);
    let of = |gpu_memory| rate_range(speeds.iter().filter(|it| it.1 == gpu_memory).map(|it| it.2.figure));
    let ports = speeds.iter().filter_map(|it| it.2.rdma_route()).unique_by(|route| &route.from).count();
    let mut text = format!("{} in loopback: host {} GB/s", plural(ports, "port"), of(false)?);
    text.extend(of(true).map(|range| format!(", GPU {range} GB/s")));
    text.extend(latencies.iter().map(|it| it.2.figure).reduce(f64::max).map(|ns| format!(", {:.1} us", ns / 1e3)));
    text.extend(speeds.iter().all(|it| it.2.expectation.is_none()).then_some("; no link rate judges the speed"));
    Some(text)
}

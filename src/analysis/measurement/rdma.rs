//! RDMA transfers. Loopback is judged here, against its links and its twins. The wire is judged with its partners, in
//! `analysis::rdma`.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Analysis, Conditions, Measurement};
use crate::analysis::outlier::{ADAPTERS, Peers, UNPLACED_ADAPTERS};
use crate::analysis::rdma::path::{self, Path};
use crate::analysis::rdma::{Target, nothing_to_test, targets};
use crate::analysis::{Assessed, Class, Expectation, Hop, Speed};
use crate::model::{
    Device, Endpoint, GpuIndex, RdmaOperation, RdmaResult, RdmaRoute, Request, Severity, Stage, Test, TestResult, stats,
};
use crate::text::rate;

pub const ANALYSIS: Analysis = Analysis { stage: Stage::Rdma, assess, is_complete };

/// A GPU on the other socket was measured at 0.46 of its port.
const FAR_GPU_FACTOR: f64 = 0.5;
/// Memory on the other socket is slower too, but less so.
const UNPLACED_FACTOR: f64 = 0.8;
/// A GPU on the adapter's own switch should reach this much of what host memory does, each as a share of its links.
const LEAST_SHARE_OF_HOST: f64 = 0.7;

pub fn view(result: &RdmaResult) -> Measurement<'_> {
    let RdmaResult { route, operation, concurrency, .. } = result;
    let (gpu_memory, all_at_once) = (route.gpu.is_some(), concurrency.is_shared());
    let test = Test::Rdma { path: route.path(), operation: *operation, gpu_memory, all_at_once };
    let other = match route.gpu {
        _ if !route.is_loopback() => Endpoint { node: route.node.clone(), device: Device::Nic(route.to.name.clone()) },
        Some(gpu) => Device::Gpu(gpu).into(),
        None => Device::Host.into(),
    };
    let endpoints = vec![Device::Nic(route.from.name.clone()).into(), other];
    // The two ports of one adapter have the same name.
    let variant = if route.from.port > 1 && !all_at_once { format!("port {}", route.from.port) } else { String::new() };
    Measurement {
        conditions: Conditions {
            concurrency: *concurrency,
            direct: Some(gpu_memory),
            variant,
            ..Conditions::default()
        },
        value: stats::median(result.samples.iter().copied()).filter(|_| result.failure.is_none()),
        samples: &result.samples,
        checked_bytes: result.checked_bytes,
        wrong: result.corruption.as_ref().map(|corruption| corruption.wrong),
        corruption: result.corruption.as_ref(),
        ..Measurement::new(TestResult::Rdma(result), test, result, endpoints)
    }
}

/// A route that failed, and a stage that cannot run, are reported by the `rdma` check.
fn is_complete(speed: &Speed, _: &[GpuIndex], _: &[&Measurement]) -> bool {
    let on = |target: &Target, gpu_memory: bool| {
        let all = speed.node.facts.rdma.iter().filter(|it| it.route.is_loopback() && it.route.from == target.port);
        all.filter(|it| it.route.gpu.is_some() == gpu_memory).collect_vec()
    };
    let is_done = |target: &Target| {
        let went_wrong = on(target, false).iter().any(|it| it.failure.is_some() || it.corruption.is_some());
        let ran = |gpu_memory| on(target, gpu_memory).iter().any(|it| it.checked_bytes > 0 || it.failure.is_some());
        target.nic.accessible == Some(false) || went_wrong || ran(false) && (target.gpu.is_none() || ran(true))
    };
    nothing_to_test(speed.request, speed.node).is_some() || targets(speed.request, speed.node).iter().all(is_done)
}

/// The limits for twins. `steady` tells that their memory is known to be equally near.
pub fn peers(steady: bool) -> Peers {
    if steady { ADAPTERS } else { UNPLACED_ADAPTERS }
}

/// `gbps` is what the slower end allows.
pub fn wire_expectation(request: &Request, gbps: f64, steady: bool) -> Expectation {
    let mut expected = Expectation::new(request, Class::Wire, gbps, format!("{} GB/s", rate(gbps)));
    // A policy's floors for the network are for collectives.
    expected.site_floor_gbps = None;
    if !steady {
        expected.floors = expected.floors.scaled(UNPLACED_FACTOR);
    }
    // No measurement of a port over 400 Gb/s is published.
    if gbps > 50.0 {
        expected.floors = expected.floors.warning_only();
    }
    expected
}

fn assess<'a>(speed: &Speed, all: &mut [Assessed<'a>]) {
    let with_path = |it: &Assessed<'a>| {
        let TestResult::Rdma(result) = it.result else { return None };
        let is_judged = result.route.is_loopback() && result.operation != RdmaOperation::Latency;
        Some((result, path::of(speed, &result.route, result.data_direct).filter(|_| is_judged)?))
    };
    let mut judged =
        all.iter_mut().filter_map(|it| with_path(it).map(|(result, path)| (result, path, it))).collect_vec();
    let together = judged.iter().filter(|(result, ..)| result.concurrency.is_shared());
    let flows = together.flat_map(|(result, path, _)| path.hops().map(|hop| (result.operation, hop))).counts();
    let mut on_host = HashMap::new();
    for (result, path, it) in &mut judged {
        let flows = |hop| if result.concurrency.is_shared() { flows[&(result.operation, hop)] } else { 1 };
        let expected = expect(speed, result, path, flows);
        if result.route.gpu.is_none() && !result.concurrency.is_shared() {
            on_host.insert((&result.route.from, result.operation), it.figure / expected.raw_gbps);
        }
        (it.slow, it.expectation) = (expected.severity(it.figure), Some(expected));
    }
    let mut twins = HashMap::<_, Vec<&mut Assessed>>::new();
    for (result, path, it) in &mut judged {
        let Some(gbps) = it.expectation.as_ref().map(|expected| expected.raw_gbps) else { continue };
        if result.concurrency.is_shared() || is_busy(speed, result) || path.is_far && !path.is_placed {
            continue;
        }
        let host = on_host.get(&(&result.route.from, result.operation)).filter(|_| !path.is_far);
        it.slow =
            it.slow.max(host.filter(|&host| it.figure / gbps < LEAST_SHARE_OF_HOST * host).map(|_| Severity::Warn));
        let steady = path.is_placed && !path.is_far && !path.is_bond && !result.numa_refused;
        twins.entry((it.test, path.model, gbps.to_bits(), path.is_far, steady)).or_default().push(it);
    }
    for ((.., is_far, steady), twins) in twins {
        let Some(usual) = peers(steady).usual(twins.iter().map(|twin| twin.figure)) else { continue };
        for twin in twins {
            if let Some(severity) = peers(steady).severity(twin.test.unit(), twin.figure, usual) {
                (twin.twins, twin.slow) =
                    (Some(usual), twin.slow.max(Some(if is_far { Severity::Warn } else { severity })));
            }
        }
    }
    judged.into_iter().for_each(|(.., it)| it.needs_retest = it.slow.is_some() && it.can_be_retested());
}

fn is_busy(speed: &Speed, result: &RdmaResult) -> bool {
    result.route.gpu.is_some_and(|gpu| speed.node.is_busy(gpu))
}

/// `flows` tells how many transfers shared a hop.
fn expect(speed: &Speed, result: &RdmaResult, path: &Path, flows: impl Fn(Hop) -> usize) -> Expectation {
    let (shared, (gbps, sum)) = (result.concurrency.is_shared(), path.rate(flows));
    let mut expected = Expectation::new(speed.request, Class::Loopback, gbps, sum);
    if path.is_far {
        expected.floors = expected.floors.scaled(FAR_GPU_FACTOR);
    }
    if shared || !path.is_far && (!path.is_placed || result.numa_refused) {
        expected.floors = expected.floors.scaled(UNPLACED_FACTOR);
    }
    if shared || is_busy(speed, result) {
        (expected.floors, expected.site_floor_gbps) = (expected.floors.warning_only(), None);
    }
    if path.is_far || path.lacks_figures {
        expected.floors = expected.floors.warning_only();
    }
    expected
}

impl<'a> Measurement<'a> {
    pub fn rdma_route(&self) -> Option<&'a RdmaRoute> {
        if let TestResult::Rdma(result) = self.result { Some(&result.route) } else { None }
    }
}

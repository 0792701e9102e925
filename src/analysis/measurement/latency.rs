//! The time of one access to the host's memory or a peer's.

use super::{Analysis, Conditions, Measurement};
use crate::analysis::{Assessed, Speed};
use crate::model::{GpuIndex, Latency, Severity, Stage, Test, TestKind, TestResult, TrafficPath};

pub const ANALYSIS: Analysis = Analysis { stage: Stage::P2p, assess, is_complete };

/// A direct access to a peer takes under 3 microseconds, a staged one about 18.
const SLOWEST_PEER_LATENCY_NS: f64 = 8000.0;

pub fn view(result: &Latency) -> Measurement<'_> {
    let (route, test) = (&result.route, Test::Latency { path: result.route.path() });
    Measurement {
        conditions: Conditions { concurrency: result.concurrency, ..Conditions::default() },
        value: Some(result.latency_ns),
        ..Measurement::new(TestResult::Latency(result), test, route, route.endpoints())
    }
}

fn assess(_: &Speed, latencies: &mut [Assessed]) {
    for latency in latencies.iter_mut().filter(|latency| latency.figure > SLOWEST_PEER_LATENCY_NS) {
        latency.slow = (latency.test.path() == TrafficPath::Peer).then_some(Severity::Warn);
        latency.needs_retest = latency.can_be_retested();
    }
}

/// A chase that read a wrong pointer has no time. The worker records it as a copy with wrong data.
fn is_complete(_: &Speed, gpus: &[GpuIndex], all: &[&Measurement]) -> bool {
    let chased = all.iter().filter(|it| it.kind() == TestKind::Latency && it.value > Some(0.0) || it.wrong.is_some());
    gpus.iter().all(|&gpu| chased.clone().any(|it| it.gpus().next() == Some(gpu)))
}

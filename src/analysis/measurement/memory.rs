//! A GPU's own memory, against its bus and against its twins.

use super::{Analysis, Conditions, Measurement};
use crate::analysis::outlier::compare_gpus;
use crate::analysis::speed::IMPOSSIBLE;
use crate::analysis::{Assessed, Class, Expectation, Speed};
use crate::model::{Device, GpuIndex, MemoryResult, Stage, Test, TestResult, stats};
use crate::text::rate;

pub const ANALYSIS: Analysis = Analysis { stage: Stage::Gpu, assess, is_complete };

/// One stack of HBM has this many bits, which is twice the widest GDDR bus.
const NARROWEST_HBM_BITS: u32 = 1024;

pub fn view(result: &MemoryResult) -> Measurement<'_> {
    let in_shared_memory = result.shared.wrong.as_ref().map(|wrong| wrong.mismatches.as_ref().map_or(1, |it| it.wrong));
    Measurement {
        conditions: Conditions { concurrency: result.concurrency, ..Conditions::default() },
        value: stats::median(result.samples_gbps.iter().copied()),
        samples: &result.samples_gbps,
        checked_bytes: result.checked_bytes,
        wrong: result.corruption.as_ref().map(|corruption| corruption.wrong).or(in_shared_memory),
        corruption: result.corruption.as_ref(),
        ..Measurement::new(TestResult::Memory(result), Test::Memory, result, vec![Device::Gpu(result.gpu).into()])
    }
}

/// Memory that was spared, or only partly covered, is reported by the `memory` check.
fn is_complete(speed: &Speed, gpus: &[GpuIndex], _: &[&Measurement]) -> bool {
    let is_tested = |&gpu: &GpuIndex| speed.node.facts.memory.iter().any(|it| it.gpu == gpu && it.shared.is_complete());
    gpus.iter().all(is_tested)
}

fn assess(speed: &Speed, all: &mut [Assessed]) {
    let mut models = Vec::new();
    for it in all {
        let Some(gpu) = it.gpus().next().and_then(|gpu| speed.node.facts.gpu(gpu)) else { continue };
        let class = if gpu.memory_bus_bits >= Some(NARROWEST_HBM_BITS) { Class::Hbm } else { Class::Gddr };
        let of_the_bus = |gbps| Expectation::new(speed.request, class, gbps, format!("the bus's {} GB/s", rate(gbps)));
        // A bus that is slower than its own figure was reported wrongly, and judges nothing.
        it.expectation = gpu.memory_gbps.filter(|&gbps| it.figure < IMPOSSIBLE * gbps).map(of_the_bus);
        it.slow = match &it.expectation {
            Some(expected) => expected.severity(it.figure),
            None => speed.site_floor_severity(it),
        };
        // ECC in GDDR takes its bits from the data's, so it changes both the size and the speed.
        models.push(((&gpu.name, gpu.memory_bytes), it));
    }
    compare_gpus(models);
}

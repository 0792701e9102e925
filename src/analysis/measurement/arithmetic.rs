//! A GPU's arithmetic. Its rate has no absolute floor, since the data and the power limit set it, so only twins judge it.

use super::{Analysis, Conditions, Measurement};
use crate::analysis::outlier::{compare_gpus, loss};
use crate::analysis::{Assessed, Speed, soak};
use crate::model::{
    ArithmeticResult, Concurrency, Device, GpuIndex, NumberFormat, Severity, Soak, Stage, Test, TestResult, Unit,
    Workload, stats,
};

pub const ANALYSIS: Analysis = Analysis { stage: Stage::Gpu, assess, is_complete };

/// A healthy GPU's clock falls as it warms up at its power cap. Its rate per clock does not.
const LARGEST_LOSS_PER_CLOCK: f64 = 0.15;

pub fn view(result: &ArithmeticResult) -> Measurement<'_> {
    let ArithmeticResult { gpu, format, workload, concurrency, .. } = *result;
    let test = Test::Arithmetic { format, workload };
    Measurement {
        conditions: Conditions { concurrency, ..Conditions::default() },
        value: stats::median(result.samples_tflops.iter().copied()),
        samples: &result.samples_tflops,
        wrong: result.checked.wrong.as_ref().map(|wrong| wrong.mismatches.as_ref().map_or(1, |it| it.wrong)),
        ..Measurement::new(TestResult::Arithmetic(result), test, result, vec![Device::Gpu(gpu).into()])
    }
}

fn is_complete(speed: &Speed, gpus: &[GpuIndex], all: &[&Measurement]) -> bool {
    let is_called_off = speed.request.stops_at_a_wrong_result() && all.iter().any(|it| it.wrong.is_some());
    let owes_a_soak = speed.request.soaks_at_full_power() && !is_called_off;
    let facts = &speed.node.facts;
    let is_tested = |&gpu: &GpuIndex| {
        let own = || facts.arithmetic.iter().filter(move |it| it.gpu == gpu);
        let is_checked =
            |format| own().any(|it| (it.format, it.workload) == (format, Workload::Checks) && it.checked.is_complete());
        let capability = facts.gpu(gpu).and_then(|gpu| gpu.compute_capability).unwrap_or(0);
        NumberFormat::on_each_sm(capability).into_iter().all(is_checked)
            && (!owes_a_soak || own().any(|it| it.concurrency == Concurrency::Sustained))
    };
    gpus.iter().all(is_tested)
}

/// The operations in one clock cycle. In a soak, this is the figure of its slowest fifth.
pub fn per_clock(result: &ArithmeticResult) -> Option<f64> {
    judged(result, &result.samples_per_clock)
}

fn judged(result: &ArithmeticResult, samples: &[f64]) -> Option<f64> {
    let of_a_soak =
        soak::after_the_start(samples, Soak::JUDGED_QUANTILE).filter(|_| result.concurrency == Concurrency::Sustained);
    of_a_soak.or_else(|| stats::median(samples.iter().copied()))
}

/// Only the load is judged. The kernels of a soak's copies cannot run beside cuBLASLt's, and take time from them.
fn assess(speed: &Speed, all: &mut [Assessed]) {
    let mut models = Vec::new();
    for it in all {
        let TestResult::Arithmetic(result) = it.result else { continue };
        it.figure = judged(result, it.samples).unwrap_or(it.figure);
        if result.workload != Workload::Load || speed.node.shares_memory_of(result.gpu) {
            continue;
        }
        let start = soak::at_start(&result.samples_per_clock).filter(|_| it.conditions.at_full_power);
        if let Some((start, now)) = start.zip(per_clock(result))
            && loss(Unit::Tflops, now, start) > LARGEST_LOSS_PER_CLOCK
        {
            (it.slow, it.at_start) = (Some(Severity::Warn), soak::at_start(it.samples));
        }
        models.push((speed.node.facts.gpu(result.gpu).map(|gpu| &gpu.name), it));
    }
    compare_gpus(models);
}

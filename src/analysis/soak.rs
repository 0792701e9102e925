//! Traffic and memory beside arithmetic at full power. No figures are published for that, so each is compared only with its
//! twins and with its own start. For traffic, the start is just before the load begins.

use itertools::Itertools;

use super::outlier::{LOOSELY_AT_FULL_POWER, MEMORY_AT_FULL_POWER, NVLINK_AT_FULL_POWER, NVLINK_SINCE_THE_START};
use super::{Assessed, Class, Speed};
use crate::model::{Soak, Test, stats};

pub fn at_start(samples: &[f64]) -> Option<f64> {
    stats::median(samples.iter().copied().take(Soak::SAMPLES_AT_THE_START))
}

/// The quantile of the samples that follow the start. `None` if there are none.
pub fn after_the_start(samples: &[f64], quantile: f64) -> Option<f64> {
    stats::quantile(samples.iter().copied().skip(Soak::SAMPLES_AT_THE_START), quantile)
}

/// Takes figures of one kind that were judged against their links, which here only tell which of them are twins.
pub fn reassess(speed: &Speed, all: &mut [Assessed]) {
    let mut alike = Vec::new();
    for it in all {
        (it.slow, it.too_fast, it.needs_retest, it.twins) = (None, false, false, None);
        // The kernels of copies hold up some of the memory's samples.
        let quantile = if it.test == Test::Memory { 0.5 } else { Soak::JUDGED_QUANTILE };
        it.figure = after_the_start(it.samples, quantile).unwrap_or(it.figure);
        if let Some(links) = it.expectation.take().filter(|_| !it.gpus().any(|gpu| speed.node.is_busy(gpu))) {
            alike.push(((it.test, links.class, links.raw_gbps.to_bits()), it));
        }
    }
    for ((test, class, _), mut twins) in alike.into_iter().into_group_map() {
        let (among_twins, since_the_start) = match class {
            Class::NvlinkUni => (NVLINK_AT_FULL_POWER, NVLINK_SINCE_THE_START),
            Class::Hbm | Class::Gddr => (MEMORY_AT_FULL_POWER, LOOSELY_AT_FULL_POWER),
            _ => (LOOSELY_AT_FULL_POWER, LOOSELY_AT_FULL_POWER),
        };
        among_twins.mark(&mut twins);
        for it in twins {
            let Some(start) = at_start(it.samples) else { continue };
            if let Some(severity) = since_the_start.severity(test.unit(), it.figure, start) {
                (it.at_start, it.slow) = (Some(start), it.slow.max(Some(severity)));
            }
        }
    }
}

//! Traffic beside GPUs at full power. No figures are published for that, so it is compared only with its twins and with
//! its own start.

use itertools::Itertools;

use super::outlier::{AT_FULL_POWER, OVER_PCIE_AT_FULL_POWER};
use super::{Assessed, Class, Speed};
use crate::model::{Soak, stats};

pub fn at_start(samples: &[f64]) -> Option<f64> {
    stats::median(samples.iter().copied().take(Soak::SAMPLES_AT_THE_START))
}

/// Takes figures of one kind that were judged against their links, which here only tell which of them are twins.
pub fn reassess(speed: &Speed, all: &mut [Assessed]) {
    let mut alike = Vec::new();
    for it in all {
        (it.slow, it.too_fast, it.twins) = (None, false, None);
        it.figure = stats::quantile(it.samples.iter().copied(), Soak::JUDGED_QUANTILE).unwrap_or(it.figure);
        if let Some(links) = it.expectation.take().filter(|_| !it.gpus().any(|gpu| speed.node.is_busy(gpu))) {
            alike.push(((it.test, links.class, links.raw_gbps.to_bits()), it));
        }
    }
    for ((test, class, _), mut twins) in alike.into_iter().into_group_map() {
        let peers = if class == Class::NvlinkUni { AT_FULL_POWER } else { OVER_PCIE_AT_FULL_POWER };
        peers.mark(&mut twins);
        for it in twins {
            let Some(start) = at_start(it.samples) else { continue };
            if let Some(severity) = peers.severity(test.unit(), it.figure, start) {
                (it.at_start, it.slow) = (Some(start), it.slow.max(Some(severity)));
            }
        }
    }
}

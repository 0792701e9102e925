//! Findings on the traffic through the adapters. They belong to the rules of several areas.

mod failure;
pub mod loopback;
mod slow_loopback;
pub mod wire;

use itertools::Itertools;

use crate::text::rate;

/// Gives `46.1 to 48.2`, or nothing if there are no figures.
fn range(figures: impl Iterator<Item = f64>) -> Option<String> {
    let (lowest, highest) = figures.minmax_by(f64::total_cmp).into_option()?;
    Some([lowest, highest].map(rate).into_iter().dedup().join(" to "))
}

//! Ranks the settings that `--vary` tried against the default.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::{Node, Purpose, stats};

/// Three repeats can agree by chance, so a gain must also be worth having.
const SMALLEST_GAIN: f64 = 0.02;

pub struct Variant<'a> {
    /// Empty for the default.
    pub settings: &'a BTreeMap<String, String>,
    /// `None` if a repeat failed or gave wrong results.
    pub figure: Option<VariantSpeed>,
}

#[derive(Clone, Copy)]
pub struct VariantSpeed {
    pub gbps: f64,
    /// The range from the slowest repeat to the fastest, as a fraction of the median.
    pub spread: f64,
    /// The gain over the default, as a fraction of it.
    pub gain: f64,
    pub is_beyond_noise: bool,
}

impl Variant<'_> {
    pub fn label(&self) -> String {
        if self.settings.is_empty() {
            "(default)".into()
        } else {
            self.settings.iter().map(|(name, value)| format!("{name}={value}")).join(" ")
        }
    }
}

/// Gives the variants, fastest first.
pub fn rank(node: &Node) -> Vec<Variant<'_>> {
    let mut repeats = BTreeMap::<_, Vec<Option<f64>>>::new();
    for (index, attempt) in node.attempts.iter().enumerate().filter(|(_, attempt)| attempt.purpose == Purpose::Vary) {
        let result =
            node.collectives_of(index).next().filter(|result| attempt.finished() && result.corruption.is_none());
        if let Some(job) = attempt.job.collective() {
            repeats.entry(&job.settings).or_default().push(result.map(|result| result.algbw_gbps));
        }
    }
    let summarise = |samples: &Vec<Option<f64>>| {
        let samples: Vec<f64> = samples.iter().copied().collect::<Option<_>>()?;
        let (median, (low, high)) =
            (stats::median(samples.iter().copied())?, samples.iter().copied().minmax_by(f64::total_cmp).into_option()?);
        Some((median, (high - low) / median, samples.len()))
    };
    let default = repeats.get(&BTreeMap::new()).and_then(summarise);
    let figure = |samples| {
        let ((gbps, spread, count), (usual, usual_spread, _)) = (summarise(samples)?, default?);
        let gain = gbps / usual - 1.0;
        let is_beyond_noise = count > 1 && gain.abs() > (spread + usual_spread).max(SMALLEST_GAIN);
        Some(VariantSpeed { gbps, spread, gain, is_beyond_noise })
    };
    let gbps = |variant: &Variant| variant.figure.map_or(0.0, |figure| figure.gbps);
    let variants = repeats.iter().map(|(settings, samples)| Variant { settings, figure: figure(samples) });
    variants.sorted_by(|a, b| gbps(b).total_cmp(&gbps(a))).collect()
}

/// The best value of each name, where it gains more than the noise.
pub fn worth_setting(ranked: &[Variant]) -> Vec<String> {
    let gains = ranked
        .iter()
        .filter(|variant| variant.figure.is_some_and(|figure| figure.is_beyond_noise && figure.gain > 0.0));
    gains.unique_by(|variant| variant.settings.keys().next()).map(Variant::label).collect()
}

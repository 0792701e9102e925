//! The measurements that describe a node as its user has it, one for each test and set of GPUs.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::speed::{standing_copies, standing_latencies};
use crate::model::stats::{median, rounded};
use crate::model::{
    Bundle, CollectiveResult, Concurrency, CopyResult, Figure, GpuIndex, Layout, Node, Purpose, Sourced, Test,
    Transfer, TrialKind,
};

/// A smaller collective measures launch overhead and caches, and varies too much to compare.
const SMALLEST_COMPARABLE_BYTES: u64 = 64 << 20;

type Key = (Test, Vec<GpuIndex>);

pub fn of_node(node: &Node) -> Vec<Figure> {
    let mut figures = copies(node);
    // Three samples say little about noise, and a collective has only one: the node's other copies say more.
    let usual_noise = median(figures.iter().map(|figure| figure.noise)).unwrap_or(0.0);
    figures.iter_mut().for_each(|figure| figure.noise = figure.noise.max(usual_noise));
    let single = latencies(node).into_iter().chain(collectives(node));
    figures.extend(single.map(|((test, gpus), measured)| Figure { test, gpus, measured, noise: usual_noise * 1.5 }));
    figures.retain(|figure| is_possible(figure.measured));
    for figure in &mut figures {
        (figure.measured, figure.noise) = (rounded(figure.measured), rounded(figure.noise));
    }
    figures
}

/// The collectives over all of a cluster's nodes.
pub fn across_nodes(bundle: &Bundle) -> Vec<Figure> {
    let Some(cluster) = &bundle.cluster else { return Vec::new() };
    let timed = !cluster.members.iter().any(|member| member.shares_gpu);
    let mut latest = BTreeMap::new();
    for trial in cluster.trials.iter().filter(|trial| trial.kind == TrialKind::Whole && counts(trial.purpose)) {
        let results = trial.by_member.iter().flat_map(|sent| &sent.results).filter(|result| !result.in_place);
        let keyed = results.map(|result| {
            let result = CollectiveResult { nodes: Some(trial.members.len() as u32), ..result.clone() };
            ((collective_test(&result, Layout::ProcessPerGpu, timed), Vec::new()), result.busbw_gbps)
        });
        latest.extend(keyed.into_group_map().into_iter().filter_map(|(key, all)| Some((key, median(all)?))));
    }
    let figures = without_needless_untimed(latest).into_iter().filter(|&(_, measured)| is_possible(measured));
    figures.map(|((test, gpus), measured)| Figure { test, gpus, measured: rounded(measured), noise: 0.0 }).collect()
}

/// The results of collectives within the node that ran with the user's own settings, oldest first.
pub fn standing_collectives(node: &Node) -> impl Iterator<Item = (&Sourced<CollectiveResult>, Layout, Purpose)> {
    node.facts.collectives.iter().filter(|result| !result.in_place).filter_map(|result| {
        let Some(attempt) = node.attempt(&result.origin) else {
            return Some((result, Layout::default(), Purpose::Measure));
        };
        let job = attempt.job.collective().filter(|job| job.span.is_none() && counts(attempt.purpose))?;
        Some((result, job.layout, attempt.purpose))
    })
}

/// A damaged bundle's figures could overflow, and JSON has no infinity.
fn is_possible(measured: f64) -> bool {
    (0.0..1e12).contains(&measured)
}

fn counts(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::Measure | Purpose::Retest)
}

fn copies(node: &Node) -> Vec<Figure> {
    let mut by_key: BTreeMap<Key, Vec<&CopyResult>> = BTreeMap::new();
    for copy in standing_copies(node).into_iter().filter(|copy| !copy.samples_gbps.is_empty()) {
        let Transfer { route, direction, engine } = copy.transfer;
        let (path, sustained) = (route.path(), copy.concurrency == Concurrency::Sustained);
        let key = match copy.concurrency {
            Concurrency::Isolated | Concurrency::Retest => {
                (Test::Copy { path, direction, engine }, route.gpus().collect())
            }
            // GPUs that share a link split it unevenly from run to run; only their sum is steady.
            Concurrency::AllGpus | Concurrency::Sustained => {
                (Test::AllGpus { path, direction, engine, sustained }, Vec::new())
            }
            Concurrency::Unknown => continue,
        };
        by_key.entry(key).or_default().push(copy);
    }
    let figure = |((test, gpus), copies): (Key, Vec<&CopyResult>)| {
        let everyone = || copies.iter().flat_map(|copy| copy.transfer.route.gpus()).sorted().dedup().collect();
        let measured = copies.iter().filter_map(|copy| copy.gbps()).sum::<f64>() / copies.len() as f64;
        let noise = median(copies.iter().map(|copy| standard_error(&copy.samples_gbps))).unwrap_or(0.0);
        Figure { test, gpus: if gpus.is_empty() { everyone() } else { gpus }, measured, noise }
    };
    by_key.into_iter().map(figure).collect()
}

/// Of the samples' median, as a share of their mean.
fn standard_error(samples: &[f64]) -> f64 {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
    Some(1.25 * (variance / count).sqrt() / mean).filter(|error| error.is_finite()).unwrap_or(0.0)
}

fn latencies(node: &Node) -> BTreeMap<Key, f64> {
    let keyed = standing_latencies(node).into_iter().map(|latency| {
        ((Test::Latency { path: latency.route.path() }, latency.route.gpus().collect()), latency.latency_ns)
    });
    keyed.collect()
}

fn collectives(node: &Node) -> BTreeMap<Key, f64> {
    let mut latest = BTreeMap::new();
    for (result, layout, purpose) in standing_collectives(node) {
        // Ranks on one GPU take turns.
        let test = collective_test(result, layout, result.gpus.iter().all_unique());
        let key = (test, result.gpus.iter().copied().sorted().dedup().collect());
        if purpose == Purpose::Measure || latest.contains_key(&key) {
            latest.insert(key, result.busbw_gbps);
        }
    }
    without_needless_untimed(latest)
}

fn collective_test(result: &CollectiveResult, layout: Layout, timed: bool) -> Test {
    let ranks = result.ranks.unwrap_or(result.gpus.len() as u32);
    let comparable = timed && result.busbw_gbps > 0.0 && ranks != 1 && result.bytes >= SMALLEST_COMPARABLE_BYTES;
    let (nodes, bytes) = (result.nodes.unwrap_or(1), comparable.then_some(result.bytes));
    Test::Collective { operation: result.operation, layout, ranks, nodes, bytes }
}

/// An untimed entry only records that a collective ran, which a timed one does too.
fn without_needless_untimed(mut figures: BTreeMap<Key, f64>) -> BTreeMap<Key, f64> {
    for (mut test, gpus) in figures.keys().cloned().collect_vec() {
        if let Test::Collective { bytes, .. } = &mut test
            && bytes.take().is_some()
        {
            figures.remove(&(test, gpus));
        }
    }
    figures
}

//! Reduces the current measurements to one figure for each series, which is what baselines and fleets compare.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use crate::analysis::cluster::expect;
use crate::analysis::{Measurement, measurement};
use crate::model::stats::{median, rounded, standard_error};
use crate::model::{
    Bundle, Cluster, Concurrency, Device, Endpoint, Figure, FigureTable, Layout, Member, Node, Operation, Series,
    Shape, TaskRank, Test, TrialKind, Workload,
};

pub fn of_node(node: &Node) -> Vec<Figure> {
    if let Some(summary) = &node.summary {
        return tidy(FigureTable::unpack(summary.figures.as_deref().unwrap_or_default()));
    }
    let mut by_series: BTreeMap<Series, Vec<Measurement>> = BTreeMap::new();
    // A speed at full power is compared only with its twins and with its own start.
    let comparable = measurement::current(node).filter(|it| it.value.is_some() && !it.conditions.at_full_power);
    // Not every node has cuBLASLt, and its versions differ in speed.
    let comparable = comparable.filter(|it| it.arithmetic().is_none_or(|it| it.workload != Workload::Products));
    for it in comparable.filter(|it| it.conditions.concurrency != Concurrency::Unknown) {
        let endpoints = it.endpoints.iter().filter(|_| it.test.shape() != Shape::Pooled);
        by_series.entry(Series::new(it.test, endpoints, &it.conditions.variant)).or_default().push(it);
    }
    let noise = |all: &[Measurement]| median(all.iter().filter_map(|it| standard_error(it.samples)));
    // Three samples say little about noise, and a collective has only one: the node's other samples say more.
    let usual_noise = median(by_series.values().filter_map(|all| noise(all))).unwrap_or(0.0);
    let figure = |all: &Vec<Measurement>| {
        let (last, mean) = (all.last()?, all.iter().filter_map(|it| it.value).sum::<f64>() / all.len() as f64);
        let (measured, noise) = noise(all).map_or((last.value?, usual_noise * 1.5), |own| (mean, own.max(usual_noise)));
        let pool = || Series::new(last.test, all.iter().flat_map(|it| &it.endpoints), &last.conditions.variant);
        let series = if last.test.shape() == Shape::Pooled { pool() } else { last.series() };
        Some(Figure { series, measured, noise })
    };
    tidy(by_series.values().filter_map(figure).collect())
}

/// The tests over all of a cluster's nodes. Each figure is the members' median in the last trial that gave it.
pub fn across_nodes(bundle: &Bundle) -> Vec<Figure> {
    let Some(cluster) = &bundle.cluster else { return Vec::new() };
    let mut latest = BTreeMap::new();
    for trial in cluster.trials.iter().filter(|trial| trial.kind == TrialKind::Whole && trial.purpose.is_first_hand()) {
        let current = measurement::of_trial(cluster, trial).into_iter().flatten().filter(Measurement::is_current);
        let series = |it: Measurement| Series { test: it.test, variant: it.conditions.variant, ..Series::default() };
        latest.extend(current.filter_map(|it| it.value.map(|value| (series(it), value))).into_group_map());
    }
    let figure = |(series, values)| Some(Figure { series, measured: median(values)?, noise: 0.0 });
    tidy(latest.into_iter().filter_map(figure).collect())
}

/// Each member's figures with a partner, by its name: the best of each series, since a bad partner slows a good member.
pub fn with_partners(cluster: &Cluster) -> HashMap<&str, Vec<Figure>> {
    let mut best: BTreeMap<(TaskRank, Series), f64> = BTreeMap::new();
    let mut add = |member, series: Series, value: f64| {
        let better = if series.test.unit().higher_is_better() { f64::max } else { f64::min };
        best.entry((member, series)).and_modify(|known| *known = better(*known, value)).or_insert(value);
    };
    let adapter = |name: &String| Endpoint::from(Device::Nic(name.clone()));
    for trial in cluster.trials.iter().filter(|it| it.members.len() == 2 && it.lane.path.is_none() && !it.lane.soak) {
        let Some(speed) = expect::figure(cluster, trial) else { continue };
        let (operation, ranks) = (Operation::plain(speed.collective), cluster.ranks_in(trial));
        let test =
            Test::Collective { operation, layout: Layout::ProcessPerGpu, ranks, nodes: 2, bytes: Some(speed.bytes) };
        for (&rank, Member { profile, .. }) in trial.members.iter().zip(cluster.members_of(trial)) {
            let rail = trial.lane.rail.and_then(|rail| profile.rails.get(rail));
            let gpu = trial.lane.gpu.and_then(|place| profile.indices.get(place).copied());
            let other_endpoints = rail.iter().flat_map(|rail| &rail.ports).map(|(name, _)| adapter(name)).collect();
            add(
                rank,
                Series { test, gpus: Vec::from_iter(gpu), other_endpoints, ..Series::default() },
                speed.busbw_gbps,
            );
        }
    }
    for (trial, result) in cluster.wires.iter().flat_map(|trial| trial.results.iter().map(move |it| (trial, it))) {
        let Measurement { test, value: Some(value), .. } = measurement::rdma::view(result) else { continue };
        for (rank, port) in trial.members.into_iter().zip([&result.route.from, &result.route.to]) {
            add(rank, Series { test, other_endpoints: vec![adapter(&port.name)], ..Series::default() }, value);
        }
    }
    let figure = |((rank, series), measured)| (cluster.name(rank), Figure { series, measured, noise: 0.0 });
    best.into_iter().map(figure).into_group_map().into_iter().map(|(name, all)| (name, tidy(all))).collect()
}

fn tidy(figures: Vec<Figure>) -> Vec<Figure> {
    // An untimed figure only records that a collective ran, which a timed one does too.
    let untimed_twin = |figure: &Figure| {
        let Test::Collective { operation, layout, ranks, nodes, bytes: Some(_) } = figure.series.test else {
            return None;
        };
        let test = Test::Collective { operation, layout, ranks, nodes, bytes: None };
        Some(Series { test, ..figure.series.clone() })
    };
    let needless: BTreeSet<_> = figures.iter().filter_map(untimed_twin).collect();
    // A damaged bundle's figures could overflow, and JSON has no infinity.
    let kept = figures.into_iter().filter(|it| (0.0..1e12).contains(&it.measured) && !needless.contains(&it.series));
    kept.map(|it| Figure { measured: rounded(it.measured), noise: rounded(it.noise), ..it }).collect()
}

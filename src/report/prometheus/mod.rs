//! Metrics for node_exporter's textfile collector.

mod status;

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::compare::figures;
use crate::analysis::measurement;
use crate::model::{Action, Bundle, Endpoint, GpuIndex, Metric, Series, Status};
use crate::text::printable;

const INFO: Metric = ("info", "Always 1; the labels tell what made this file.");
const FINISHED: Metric = ("finished_timestamp_seconds", "When the command ended.");
const DURATION: Metric = ("duration_seconds", "How long its work took.");
const STATUS: Metric = ("status", "1 for the verdict's status, 0 for the others.");
const ACTION: Metric = ("action", "1 for the verdict's action, 0 for the others.");
const TRAFFIC: Metric = ("traffic_tested", "1 if the verdict rests on both copies and collectives.");
const CHECK: Metric = ("check_status", "1 for each check, with its status.");
const FINDINGS: Metric = ("findings", "The number of findings of a rule and severity.");
const SUSPECT: Metric = ("suspect", "1 for each suspect part.");
const FLEET_NODES: Metric = ("fleet_nodes", "The number of a fleet's nodes that have a status.");

/// Keyed by the labels, since a repeated series spoils the whole file.
struct Metrics {
    command: String,
    series: BTreeMap<Metric, BTreeMap<String, f64>>,
}

impl Metrics {
    fn set(&mut self, metric: Metric, host: &str, labels: &[(&str, String)], value: f64) {
        let own = labels.iter().map(|(name, value)| (*name, value.as_str())).filter(|(_, value)| !value.is_empty());
        let all = [("command", self.command.as_str()), ("host", host)].into_iter().chain(own);
        let escape = |value| printable(value).replace('\\', r"\\").replace('"', "\\\"");
        let labels = all.map(|(name, value)| format!("{name}=\"{}\"", escape(value))).join(",");
        if value.is_finite() {
            self.series.entry(metric).or_default().insert(labels, value);
        }
    }
}

pub fn render(bundle: &Bundle) -> String {
    let mut metrics = Metrics { command: bundle.command.to_string(), series: BTreeMap::new() };
    verdict(&mut metrics, bundle);
    for node in &bundle.nodes {
        status::export(&mut metrics, node);
        // Series sort by size, so a collective's largest stays.
        let values = measurement::current(node).filter_map(|it| Some((it.series(), it.value?)));
        values
            .sorted_by(|a, b| a.0.cmp(&b.0))
            .for_each(|(series, value)| speed(&mut metrics, &node.name, series, value));
    }
    figures::across_nodes(bundle).into_iter().for_each(|it| speed(&mut metrics, &bundle.host, it.series, it.measured));
    for (cluster, trial) in bundle.cluster.iter().flat_map(|it| it.wires.iter().map(move |trial| (it, trial))) {
        let values = trial.results.iter().map(measurement::rdma::view).filter_map(|it| Some((it.series(), it.value?)));
        values.for_each(|(series, value)| speed(&mut metrics, cluster.name(trial.members[0]), series, value));
    }
    let family = |((name, help), series): (Metric, BTreeMap<String, f64>)| {
        let samples = series.iter().map(|(labels, value)| format!("fabcheck_{name}{{{labels}}} {value}\n")).join("");
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP fabcheck_{name} {help}\n# TYPE fabcheck_{name} {kind}\n{samples}")
    };
    metrics.series.into_iter().map(family).collect()
}

fn verdict(metrics: &mut Metrics, bundle: &Bundle) {
    let (host, verdict) = (&bundle.host, &bundle.verdict);
    metrics.set(INFO, host, &[("version", bundle.version.clone()), ("simulated", bundle.simulated.to_string())], 1.0);
    metrics.set(FINISHED, host, &[], bundle.time.as_second() as f64 + bundle.duration_s().round());
    metrics.set(DURATION, host, &[], (bundle.duration_s() * 1e3).round() / 1e3);
    metrics.set(TRAFFIC, host, &[], verdict.traffic.into());
    for status in [Status::Pass, Status::Warn, Status::Inconclusive, Status::Fail] {
        let label = [("status", status.to_string())];
        metrics.set(STATUS, host, &label, (status == verdict.status).into());
        if let Some(fleet) = &bundle.fleet {
            metrics.set(
                FLEET_NODES,
                host,
                &label,
                fleet.nodes.iter().filter(|it| it.status() == status).count() as f64,
            );
        }
    }
    for action in [Action::None, Action::Retry, Action::FixConfig, Action::Reset, Action::Repair] {
        metrics.set(ACTION, host, &[("action", action.to_string())], (action == verdict.action).into());
    }
    for check in &bundle.checks {
        let labels = [("check", check.name.clone()), ("status", check.status.to_string())];
        metrics.set(CHECK, check.node.as_ref().unwrap_or(host), &labels, 1.0);
    }
    for ((rule, severity), count) in bundle.findings.iter().counts_by(|finding| (&finding.rule, finding.severity)) {
        metrics.set(FINDINGS, host, &[("rule", rule.to_string()), ("severity", severity.to_string())], count as f64);
    }
    for part in &verdict.suspects {
        let ends = bundle.parts.iter().filter(|(end, _)| *end == part || part.has_end(end));
        let bus_ids = ends.filter_map(|(_, identity)| identity.bus_id).join(",");
        metrics.set(SUSPECT, host, &[("part", part.to_string()), ("bus_id", bus_ids)], 1.0);
    }
}

fn speed(metrics: &mut Metrics, host: &str, series: Series, value: f64) {
    let Some((metric, own)) = series.test.metric() else { return };
    let gpu = |index| series.gpus.get(index).map(GpuIndex::to_string).unwrap_or_default();
    let others = series.other_endpoints.iter().filter_map(Endpoint::part).join(",");
    let ends = [("path", series.test.path().to_string()), ("gpu", gpu(0)), ("peer", gpu(1)), ("endpoints", others)];
    let labels = ends.into_iter().filter(|_| series.is_point_to_point()).chain(own);
    let labels = labels.chain([("variant", series.variant.clone())]).collect_vec();
    metrics.set(metric, host, &labels, series.test.unit().to_base(value));
}

//! A node's error counters, links, temperatures and power, as they were last read.

use itertools::Itertools;

use super::Metrics;
use crate::analysis::adapters::all_ports;
use crate::analysis::counters::{Samples, pci_paths};
use crate::model::{Metric, Node, counter};

const GPU_ERRORS: Metric = ("gpu_errors_total", "A GPU's NVLink, PCIe and memory error counts.");
const PCIE_ERRORS: Metric = ("pcie_errors_total", "The AER counts of a GPU, an adapter or a bridge above one.");
const PORT_EVENTS: Metric = ("port_events_total", "A network port's counts of errors, loss and congestion.");
const NVLINKS: Metric = ("gpu_nvlinks", "The number of a GPU's NVLinks that are up, and that are not.");
const LANES: Metric = ("gpu_pcie_lanes", "The width of a GPU's PCIe link.");
const TEMPERATURE: Metric = ("gpu_temperature_celsius", "A GPU's temperature.");
const POWER: Metric = ("gpu_power_watts", "The power that a GPU draws.");
const POWER_LIMIT: Metric = ("gpu_power_limit_watts", "The power that a GPU may draw.");
const PORT_UP: Metric = ("port_up", "1 if a network port is up.");
const PORT_RATE: Metric = ("port_rate_bytes_per_second", "The rate of a network port that is up.");

type Labels<'a> = &'a [(&'static str, String)];

pub fn export(metrics: &mut Metrics, node: &Node) {
    let (facts, ports) = (&node.facts, all_ports(&node.facts));
    let mut counters = |metric, labels: Labels, samples: Option<Samples>| {
        let all = samples.into_iter().flat_map(|samples| samples.last().counters);
        // One link's share comes and goes, and would be summed with its GPU's total.
        for (name, count) in all.filter(|(name, _)| counter::link_of(name).is_none()) {
            metrics.set(metric, &node.name, &[labels, &[("counter", name)]].concat(), count as f64);
        }
    };
    let gpus = facts.gpus.iter().map(|it| (it, [("gpu", it.id.to_string()), ("uuid", it.uuid.iter().join(""))]));
    gpus.clone().for_each(|(gpu, labels)| counters(GPU_ERRORS, &labels, Samples::of_gpu(facts, gpu.id)));
    for device in pci_paths(facts, facts.gpus.iter().map(|it| it.bus_id).chain(ports.iter().map(|it| it.bus_id))) {
        counters(PCIE_ERRORS, &[("bus_id", device.to_string())], Samples::of_pci(facts, device));
    }
    let ports = ports.iter().map(|it| (it, [("adapter", it.name.clone()), ("port", it.port.to_string())]));
    ports.clone().for_each(|(port, labels)| counters(PORT_EVENTS, &labels, Samples::of_port(facts, port)));

    let mut gauge = |metric, labels: Labels, value: Option<f64>| {
        value.into_iter().for_each(|value| metrics.set(metric, &node.name, labels, value));
    };
    for (gpu, labels) in gpus {
        let states = || facts.states_of(gpu.id).rev();
        let links = states().map(|state| &state.links).find(|links| !links.is_empty());
        for (state, up) in [("up", true), ("down", false)] {
            let count = links.map(|links| links.iter().filter(|link| link.is_up() == up).count() as f64);
            gauge(NVLINKS, &[&labels[..], &[("state", state.into())]].concat(), count);
        }
        // A link may narrow while it is idle.
        gauge(LANES, &labels, states().filter_map(|state| Some(state.pcie?.width)).max().map(f64::from));
        gauge(TEMPERATURE, &labels, states().find_map(|state| state.temperature_c).map(f64::from));
        gauge(POWER, &labels, states().find_map(|state| state.power_w));
        gauge(POWER_LIMIT, &labels, gpu.power_limit_w);
    }
    for (port, labels) in ports {
        gauge(PORT_UP, &labels, port.up.map(f64::from));
        gauge(PORT_RATE, &labels, port.wire_gbit_s().filter(|_| port.up == Some(true)).map(|rate| rate * 1e9 / 8.0));
    }
}

//! Tables of what was seen on a node, and between nodes.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Row, Table};
use crate::analysis::compare::digest;
use crate::model::{Attempt, Gpu, Node, Origin, Outcome, Purpose, Request, RuleId, Status};

pub fn attempts(node: &Node) -> Option<Table> {
    let row = |(index, attempt): (usize, &Attempt)| {
        let work = attempt.job.collective().map_or(attempt.job.name().into(), |job| {
            let reach = job.span.as_ref().map_or(job.layout.to_string(), |span| format!("{} nodes", span.nodes.len()));
            format!("NCCL, {reach} {}", job.variant()).trim_end().into()
        });
        let (status, result, how) = outcome(&attempt.outcome);
        let (gpus, time) = (attempt.job.gpus().iter().join(" "), format!("{:.1} s", attempt.duration_s));
        Row::new(Some(status), [result.into(), index.to_string(), attempt.purpose.to_string(), work, gpus, time, how])
    };
    let head = &["Result", "No.", "Purpose", "Work", "GPUs", "Time", "How it ended"];
    // One follows each kill on each GPU, and they would bury the reruns.
    let is_quiet_canary = |attempt: &Attempt| attempt.purpose == Purpose::Canary && attempt.finished();
    let shown = node.attempts.iter().enumerate().filter(|(_, attempt)| !is_quiet_canary(attempt));
    let title = if node.attempts.iter().any(is_quiet_canary) {
        "Attempts, less the canaries that finished"
    } else {
        "Attempts"
    };
    Table::new(title, head, shown.map(row))
}

pub(super) fn outcome(outcome: &Outcome) -> (Status, &'static str, String) {
    match outcome {
        Outcome::Finished => (Status::Pass, "finished", String::new()),
        Outcome::Failed { error, .. } => (Status::Fail, "error", error.to_string()),
        Outcome::Hung { call, waited_s } => (Status::Fail, "hung", format!("{waited_s:.0} s in {}", call.name)),
        Outcome::Crashed { call, how } => (Status::Fail, "crashed", format!("{how}, in {}", call.name)),
        Outcome::Killed { call, .. } => (Status::Inconclusive, "killed", format!("in {}", call.name)),
        Outcome::CutShort { call } => (Status::Inconclusive, "cut short", format!("in {}", call.name)),
        Outcome::NotStarted { reason } => (Status::Inconclusive, "not started", reason.clone()),
        Outcome::Unknown => (Status::Inconclusive, "unknown", String::new()),
    }
}

/// Those that are not zero, and first those that rose.
pub fn counters(node: &Node) -> Option<Table> {
    let facts = &node.facts;
    let gpus = facts.gpu_states.iter().map(|state| (format!("GPU {}", state.gpu), &state.counters));
    let bridges = facts.pci_states.iter().map(|state| (format!("PCI {}", state.bus_id), &state.counters));
    let nics = facts.nics.iter().map(|nic| (format!("{} port {}", nic.name, nic.port), &nic.counters));
    let mut ends: BTreeMap<String, [&BTreeMap<String, u64>; 2]> = BTreeMap::new();
    for (part, counters) in gpus.chain(bridges).chain(nics).filter(|(_, counters)| !counters.is_empty()) {
        ends.entry(part).or_insert([counters; 2])[1] = counters;
    }
    let rows = ends.iter().flat_map(|(part, [first, last])| {
        last.iter().filter(|&(_, &after)| after > 0).map(move |(name, &after)| {
            let before = first.get(name).copied().unwrap_or(0);
            let rise = after.saturating_sub(before);
            let change = if rise > 0 { format!("+{rise}") } else { "steady".into() };
            let cells = [change, part.clone(), name.clone(), before.to_string(), after.to_string()];
            Row::new((rise > 0).then_some(Status::Warn), cells)
        })
    });
    let head = &["Change", "Part", "Counter", "Before", "After"];
    Table::new("Counters above zero", head, rows.sorted_by_key(|row| row.status.is_none()))
}

pub fn log_events(node: &Node) -> Option<Table> {
    let rows = node.facts.log_events.iter().sorted_by_key(|event| std::cmp::Reverse(event.severity)).map(|event| {
        let place = match &event.origin {
            Origin::Attempt(index) => format!("attempt {index}"),
            Origin::Line(place) => place.clone(),
        };
        let rule = event.rule.as_ref().map_or("harmless".into(), RuleId::to_string);
        let cells = [rule, event.meaning.to_string(), event.text.clone(), event.count.to_string(), place];
        Row::new(event.severity.map(Status::from), cells)
    });
    Table::new("Recognised log lines", &["Points to", "Meaning", "First line", "Count", "From"], rows)
}

pub fn gpus(node: &Node) -> Option<Table> {
    let row = |gpu: &Gpu| {
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        let links = node.facts.states_of(gpu.id).rev().map(|state| &state.links).find(|links| !links.is_empty());
        let links =
            links.map(|links| format!("{} of {}", links.iter().filter(|link| link.is_up()).count(), links.len()));
        let model = gpu.error.as_ref().map_or(text(&gpu.name), ToString::to_string);
        let bus_id = text(&gpu.bus_id.map(|bus_id| bus_id.to_string()));
        let cells = [gpu.id.to_string(), model, bus_id, text(&links), text(&gpu.serial), text(&gpu.uuid)];
        Row::new(gpu.error.as_ref().map(|_| Status::Fail), cells)
    };
    let head = &["GPU", "Model", "Bus id", "NVLinks up", "Serial number", "UUID"];
    Table::new("GPUs", head, node.facts.gpus.iter().map(|gpu| row(gpu)))
}

pub fn software(node: &Node, request: &Request) -> Option<Table> {
    let server = node.facts.system.iter().flat_map(|system| {
        let product = [&system.vendor, &system.product].into_iter().flatten().join(" ");
        [("server".to_owned(), product), ("CPU".to_owned(), system.cpu.clone().unwrap_or_default())]
    });
    let digest = digest::of(node, request);
    let known = server.filter(|(_, value)| !value.is_empty()).chain(digest.software);
    let rows = known.chain(digest.settings.into_iter().flatten()).map(|(what, value)| Row::new(None, [what, value]));
    Table::new("Server, software and settings", &["What", "Value"], rows)
}

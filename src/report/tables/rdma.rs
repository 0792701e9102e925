//! Tables of the adapters, and of the traffic through them.

use itertools::Itertools;

use super::{Row, Table};
use crate::analysis::adapters::all_ports;
use crate::analysis::rdma::{Crossing, Trouble, Wires};
use crate::analysis::{Assessed, Speed};
use crate::model::{Concurrency, Nic, Node, RdmaOperation, RdmaResult, Request, Severity, Status, TestResult, Unit};
use crate::text::rate;

pub fn adapters(node: &Node) -> Option<Table> {
    let row = |nic: &Nic| {
        let text = |value: Option<String>| value.unwrap_or_default();
        let speed = nic.wire_gbit_s().filter(|_| nic.up == Some(true)).map(|gbit| format!("{gbit} Gb/s"));
        let serial = node.facts.nic(&nic.id()).and_then(|first| first.serial.clone());
        let (bus_id, state) = (nic.bus_id.map(|bus_id| bus_id.to_string()), speed.or(nic.state.clone()));
        let known = [state, bus_id, nic.firmware.clone(), serial, nic.guid.clone()].map(text);
        Row::new(None, [nic.id().to_string(), nic.kind.name().into()].into_iter().chain(known).collect_vec())
    };
    let head = &["Port", "Kind", "Link", "Bus id", "Firmware", "Serial number", "GUID"];
    Table::new("Network adapters", head, all_ports(&node.facts).into_iter().map(|nic| row(nic)))
}

fn figure(operation: RdmaOperation, value: Option<f64>) -> String {
    let show = |value| match operation {
        RdmaOperation::Latency => format!("{:.1} us", value / 1e3),
        _ => format!("{} {}", rate(value), Unit::Gbps),
    };
    value.map(show).unwrap_or_default()
}

/// The status, the word for it and the details of the first result that went wrong.
fn fault<'a>(results: impl Iterator<Item = &'a RdmaResult>) -> Option<(Status, &'static str, String)> {
    let of = |result: &RdmaResult| match (&result.corruption, &result.failure) {
        (Some(corruption), _) => Some((Status::Fail, "wrong bytes", format!("{} wrong words", corruption.wrong))),
        (_, Some(failure)) => Some((Status::Fail, "failed", failure.error.to_string())),
        _ => None,
    };
    results.filter_map(of).next()
}

const OPERATIONS: [RdmaOperation; 3] = [RdmaOperation::Write, RdmaOperation::Read, RdmaOperation::Latency];

pub fn loopback(speed: &Speed) -> Option<Table> {
    let assessed = speed.assess();
    let key = |result: &RdmaResult| (Some(result.concurrency).filter(|it| it.is_shared()), result.route.clone());
    let results = speed.node.facts.rdma.iter().map(|it| &it.fact).filter(|it| it.route.is_loopback());
    let row = |(own_key, results): (_, Vec<&RdmaResult>)| {
        let is_own = |it: &&Assessed| matches!(it.result, TestResult::Rdma(result) if key(result) == own_key);
        let own = assessed.iter().filter(is_own).collect_vec();
        let value = |wanted| own.iter().find(|it| matches!(it.result, TestResult::Rdma(it) if it.operation == wanted));
        let judged =
            own.iter().filter(|it| it.expectation.is_some() || it.conditions.at_full_power).max_by_key(|it| it.slow);
        let (status, word, note) = fault(results.iter().copied()).unwrap_or_else(|| match judged {
            Some(it) => (
                it.slow.map_or(Status::Pass, Status::from),
                if it.slow.is_some() { "slow" } else { "ok" },
                it.describe(),
            ),
            None => (Status::Pass, "ok", "no link rate judges the speed".into()),
        });
        let (together, route) = own_key;
        let mut memory = route.gpu.map_or("host".into(), |gpu| format!("GPU {gpu}"));
        memory.extend(results[0].registration.map(|how| format!(" by {how}")));
        memory.extend(together.map(|it| if it == Concurrency::Sustained { ", in the soak" } else { ", all at once" }));
        let figures = OPERATIONS.map(|operation| figure(operation, value(operation).map(|it| it.figure)));
        Row::new(
            Some(status),
            [word.into(), route.from.to_string(), memory].into_iter().chain(figures).chain([note]).collect_vec(),
        )
    };
    let routes = results.into_group_map_by(|result| key(result)).into_iter();
    let rows =
        routes.sorted_by_key(|((together, route), _)| (*together, route.from.name.len(), route.clone())).map(row);
    Table::new("RDMA in loopback", &["Result", "Port", "Memory", "Write", "Read", "Latency", "Judged"], rows)
}

/// The status, the word for it, and how its speed compares or what went wrong.
pub fn crossing_result(request: &Request, wires: &Wires, crossing: &Crossing) -> (Status, &'static str, String) {
    fault(crossing.results.iter().copied()).unwrap_or_else(|| match &crossing.trouble {
        Some(Trouble::Slow { gbps, expected, severity, twins, .. }) => {
            let twins = twins.map(|twins| format!(", where like ports reach {} GB/s", rate(twins)));
            ((*severity).into(), "slow", expected.describe(*gbps) + &twins.unwrap_or_default())
        }
        Some(Trouble::Lossy { resent, packets, .. }) => {
            (Severity::Warn.into(), "lossy", format!("{resent} of {packets} packets sent again"))
        }
        _ => {
            let judged = wires.expectation(request, crossing).zip(crossing.figure(RdmaOperation::Write));
            (
                Status::Pass,
                "ok",
                judged.map_or("speed is not judged".into(), |(expected, gbps)| expected.describe(gbps)),
            )
        }
    })
}

/// Those that went wrong come first.
pub fn wires(request: &Request, wires: &Wires) -> Option<Table> {
    let row = |crossing: &Crossing| {
        let (status, word, note) = crossing_result(request, wires, crossing);
        let ends = crossing.ends.map(|end| wires.ends[end].to_string());
        let figures = OPERATIONS.map(|operation| figure(operation, crossing.figure(operation)));
        Row::new(Some(status), [word.into()].into_iter().chain(ends).chain(figures).chain([note]).collect_vec())
    };
    let rows = wires.crossings.iter().sorted_by_key(|crossing| crossing.trouble.is_none()).map(row);
    Table::new("RDMA on the wire", &["Result", "From", "To", "Write", "Read", "Latency", "Judged"], rows)
}

//! Published figures, each put on a machine like its own and judged by the real rules.

use std::collections::BTreeMap;

use fabcheck::analysis::Class;
use fabcheck::analysis::Expectation;
use fabcheck::analysis::JUDGED_BYTES;
use fabcheck::model::*;

type Row<'a> = BTreeMap<&'a str, &'a str>;

fn rows() -> Vec<Row<'static>> {
    let mut lines = include_str!("../../fixtures/reference-figures.tsv").lines().map(|line| line.split('\t'));
    let names = lines.next().unwrap();
    lines.map(|cells| names.clone().zip(cells).collect()).collect()
}

fn machine(row: &Row, gpus: u32) -> Facts {
    let (class, words) = (row["link_class"], row["link"].split(' ').collect::<Vec<_>>());
    let bus = |gpu: u32| BusId { bus: gpu as u8 + 1, ..BusId::default() };
    let (mut facts, origin) = (Facts::default(), || Origin::line("figures", 1));
    for gpu in 0..gpus {
        let id = GpuId::Index(GpuIndex(gpu));
        let generation = words[0].strip_prefix("Gen").map(|generation| generation.parse().unwrap());
        let pcie_max = generation.map(|generation| PcieLink { generation, width: 16 });
        let (numa_node, c2c_gbps) =
            (Some(if class == "pcie_p2p_cross" { gpu } else { 0 }), (class == "c2c").then_some(450.0));
        facts.add(origin(), Gpu { id, bus_id: Some(bus(gpu)), pcie_max, numa_node, c2c_gbps, ..Gpu::default() });
        facts.add(
            origin(),
            PciDevice {
                bus_id: bus(gpu),
                parent: (class == "pcie_p2p_local").then(BusId::default),
                ..PciDevice::default()
            },
        );
        if class.starts_with("nv") {
            let link = |index| NvLink {
                index,
                state: LinkState::Active,
                gbps: words[2].parse().ok(),
                far_end: FarEnd::Switch,
                far_bus_id: None,
            };
            let direct = |link| {
                if class == "nvswitch" {
                    link
                } else {
                    NvLink { far_end: FarEnd::Gpu, far_bus_id: Some(bus(1 - gpu)), ..link }
                }
            };
            facts.add(
                origin(),
                GpuState {
                    gpu: id,
                    links: (0..words[0].parse().unwrap()).map(link).map(direct).collect(),
                    ..GpuState::default()
                },
            );
        }
    }
    facts.add(origin(), PciDevice::default());
    facts
}

/// `None` for a row whose links or test no rule covers.
fn judge(row: &Row) -> Option<Status> {
    let (value, origin): (f64, _) = (row["value"].parse().ok()?, Origin::line("figures", 1));
    if row["link_class"] == "net" {
        let expected = Expectation::new(&Request::default(), Class::Net, row["raw_GBps"].parse().ok()?, String::new());
        return Some(expected.severity(value).map_or(Status::Pass, Status::from));
    }
    let collective = row["test"].parse::<Collective>().ok();
    let gpus =
        if collective.is_some() && row["link_class"] != "nvlink_direct" { row["gpus"].parse().ok()? } else { 2 };
    let mut facts = machine(row, gpus);
    let (peer, host) = (Route::between(GpuIndex(0), GpuIndex(1)), Route::host(GpuIndex(0)));
    let direct = Some(row["link_class"] != "pcie_staged");
    let copy = |route, direction| CopyResult {
        transfer: Transfer { route, direction, engine: Engine::CopyEngine },
        samples_gbps: vec![value],
        direct,
        ..CopyResult::default()
    };
    let fact: Fact = match row["test"] {
        _ if row["outcome"] == "-" => return None,
        "p2p_uni" => copy(peer, Direction::Write).into(),
        "p2p_bidir" => copy(peer, Direction::Both).into(),
        "h2d" => copy(host, Direction::Read).into(),
        "d2h" => copy(host, Direction::Write).into(),
        "p2p_latency" => Latency { route: peer, latency_ns: value * 1e3, ..Latency::default() }.into(),
        _ => CollectiveResult {
            operation: Operation::plain(collective?),
            bytes: JUDGED_BYTES,
            ranks: Some(gpus),
            gpus: (0..gpus).map(GpuIndex).collect(),
            busbw_gbps: value,
            ..CollectiveResult::default()
        }
        .into(),
    };
    facts.add(origin, fact);
    let mut bundle = fabcheck::cli::new_bundle(Command::Run, Request::default());
    bundle.nodes.push(Node { facts, ..Node::default() });
    fabcheck::rules::judge(&mut bundle);
    let about_speed =
        bundle.findings.iter().filter(|finding| finding.path.is_some() || finding.message.contains("faster than"));
    Some(about_speed.map(|finding| finding.severity.into()).max().unwrap_or(Status::Pass))
}

#[test]
fn no_healthy_figure_warns() {
    let judged: Vec<_> = rows()
        .into_iter()
        .filter(|row| row["status"] == "healthy")
        .filter_map(|row| Some((judge(&row)?, row)))
        .collect();
    assert_eq!(judged.len(), 108);
    for (status, row) in judged {
        assert_eq!(status, Status::Pass, "{row:?}");
    }
}

#[test]
fn every_faulty_figure_with_a_known_link_is_caught() {
    let faulty = rows().into_iter().filter(|row| ["faulty", "forced"].contains(&row["status"]));
    let judged: Vec<_> = faulty.filter_map(|row| Some((judge(&row)?, row))).collect();
    assert_eq!(judged.len(), 15);
    for (status, row) in judged {
        // The floor for copies across sockets is a guess, so it only warns.
        let wanted = if row["link_class"] == "pcie_p2p_cross" { "warn" } else { row["outcome"] };
        assert_eq!(status.to_string(), wanted, "{row:?}");
    }
}

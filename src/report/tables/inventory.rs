//! What a node is made of, as a vendor or an asset register wants it.

use itertools::Itertools;

use super::{Row, Table};
use crate::model::{Facts, Gpu, Nic, Node, System};

const HEAD: [&str; 7] = ["Part", "Model", "Position", "Bus id", "Part number", "Serial number", "Firmware"];

pub fn parts(node: &Node) -> Option<Table> {
    let facts = &node.facts;
    let server = facts.system.last().map(|system| server(system, facts)).unwrap_or_default();
    let racks = facts.gpus.iter().filter_map(|gpu| gpu.rack.as_ref()).map(|rack| &rack.serial).unique();
    let racks = racks.map(|serial| enclosure("Rack", Some(serial.clone())));
    let cards = facts.nics.iter().filter(|nic| nic.physical_function.is_none()).unique_by(|nic| &nic.name);
    let cards = cards.sorted_by_key(|nic| (nic.name.len(), &nic.name)).map(|nic| adapter(nic, facts));
    let rows = racks.chain(server).chain(facts.gpus.iter().map(|it| gpu(it))).chain(cards);
    Table::new("Inventory", &HEAD, rows.map(|cells| Row::new(None, cells.map(Option::unwrap_or_default))))
}

type Cells = [Option<String>; HEAD.len()];

fn enclosure(name: &str, serial: Option<String>) -> Cells {
    [Some(name.into()), None, None, None, None, serial, None]
}

fn server(system: &System, facts: &Facts) -> Vec<Cells> {
    let model = [&system.vendor, &system.product].into_iter().flatten().join(" ");
    let unread = facts.why_unavailable(System::SERIALS).map(|reason| format!("not read: {reason}"));
    let own =
        [Some("Server".into()), Some(model), None, None, None, system.serial.clone().or(unread), system.bios.clone()];
    let inner = [("Chassis", &system.chassis_serial), ("Main board", &system.board_serial)];
    let inner = inner.into_iter().filter(|(_, serial)| serial.is_some());
    std::iter::once(own).chain(inner.map(|(name, serial)| enclosure(name, serial.clone()))).collect()
}

fn gpu(gpu: &Gpu) -> Cells {
    let (name, bus_id) = (format!("GPU {}", gpu.id), gpu.bus_id.map(|bus_id| bus_id.to_string()));
    let Gpu { name: model, part_number, serial, vbios, .. } = gpu.clone();
    [Some(name), model, gpu.position(), bus_id, part_number, serial, vbios]
}

fn adapter(nic: &Nic, facts: &Facts) -> Cells {
    let model = nic.model.clone().unwrap_or_else(|| format!("{} adapter", nic.kind.name()));
    let unread = facts.why_unavailable(System::SERIALS).filter(|reason| *reason == System::NEEDS_ROOT);
    let serial = nic.serial.clone().or(unread.map(|_| "not read".into()));
    let bus_id = nic.bus_id.map(|bus_id| bus_id.to_string());
    [Some(nic.name.clone()), Some(model), None, bus_id, nic.part_number.clone(), serial, nic.firmware.clone()]
}

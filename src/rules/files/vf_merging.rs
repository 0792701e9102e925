//! NCCL rewrites an adapter's bus id before it looks in the file, and so can miss the adapter's entry.

use itertools::Itertools;

use super::comparison::FileAndMachine;
use super::{number, some_of};
use crate::analysis::adapters::takes_hca_list;
use crate::model::{BusId, Finding, Nic};
use crate::parse::topology::{Dialect, Element};
use crate::text::plural;

struct Miss<'a> {
    name: &'a str,
    entry: &'a Element<'a>,
    sought: BusId,
    /// It would be found with `NCCL_IB_MERGE_VFS=0`.
    by_merging: bool,
}

pub fn finding(both: &FileAndMachine) -> Option<Finding> {
    let misses = both.ports.iter().unique_by(|nic| &nic.name).filter_map(|nic| miss(both, nic)).collect_vec();
    let names = some_of(misses.iter().map(|miss| miss.name));
    let message = format!("NCCL will not find {} where {} puts them: {names}", plural(misses.len(), "NIC"), both.path);
    let mark = |miss: &Miss| (miss.entry.span_of("busid"), format!("NCCL looks for {} at {}", miss.name, miss.sought));
    let finding = both.warn(message, misses.iter().map(mark).collect())?;
    Some(if misses.iter().any(|miss| miss.by_merging) {
        finding
            .detail("it merges virtual functions by zeroing the device number, which loses GPUDirect RDMA here")
            .only_step("Set NCCL_IB_MERGE_VFS=0, in /etc/nccl.conf and in containers (NCCL 2.18.1 or later).")
    } else {
        finding.only_step("List each of these NICs under the bus id that NCCL looks for.")
    })
}

fn miss<'a>(both: &FileAndMachine<'a>, nic: &'a Nic) -> Option<Miss<'a>> {
    let id = nic.bus_id.filter(|_| takes_hca_list(nic.kind) && both.net(&nic.name).is_none())?;
    let entry = both.entry(id)?;
    // Nothing is lost unless the entry tells NCCL of a switch that sysfs does not show.
    let switch = both.document.ancestors(entry).next().filter(|parent| parent.name == "pci")?;
    if both.facts.pci_path(id).iter().any(|bridge| Some(bridge.bus_id) == switch.bus_id()) {
        return None;
    }
    let dialect = Dialect(both.facts.nccl_version());
    let sought = dialect.sought_id(id, number(both.facts, "NCCL_IB_MERGE_VFS") != Some(0));
    let lands_there = both.entry(sought).is_some_and(|found| found.parent == entry.parent);
    (!lands_there).then_some(Miss { name: &nic.name, entry, sought, by_merging: sought.device != id.device })
}

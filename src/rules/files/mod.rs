mod comparison;
mod flat_vm;
mod topo_file;
pub mod topo_stale;
mod vf_merging;

use super::Area;
use crate::analysis::adapters::{data_ports, takes_hca_list};
use crate::model::{Facts, Nic};
use crate::parse::settings::integer;
use crate::text::first_of;

pub static AREA: Area = Area { title: "Files", rules: &[&topo_file::RULE, &topo_stale::RULE] };

/// The checks that `topo lint` makes. It judges a file alone, whatever else is wrong with the machine.
pub const CHECKS: &[&str] = &["topo-file", "topo-match"];
/// This source is unavailable if a comparison was asked for and the machine showed nothing.
pub const NO_MACHINE: &str = "machine to compare with";

/// The most lines that one finding shows. It cites more.
const MAX_SNIPPETS: usize = 3;

fn number(facts: &Facts, setting: &str) -> Option<i64> {
    integer(&facts.setting(setting)?.value)
}

/// The ports that NCCL would place in its topology.
fn ports_in_use(facts: &Facts) -> Vec<&Nic> {
    let verbs_are_off = number(facts, "NCCL_IB_DISABLE").is_some_and(|disabled| disabled != 0);
    let used = |nic: &&Nic| nic.up != Some(false) && !(verbs_are_off && takes_hca_list(nic.kind));
    data_ports(facts).into_iter().map(|nic| &nic.fact).filter(used).collect()
}

fn some_of(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    first_of(4, names)
}

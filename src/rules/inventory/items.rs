//! Each key of `[inventory]`: what the node has of it, and what to do if that differs.

use itertools::Itertools;

use super::models;
use crate::analysis::adapters::{all_ports, fabric_ports};
use crate::model::{Action, Gpu, InventoryDemands, Library, Nic, Origin, Part, Values};
use crate::parse::policy::versions::{Notation, Requirement, Version};
use crate::rules::Scope;

const READ_THE_GPUS: &str = "Run `fabcheck probe` on the node, and see that `nvidia-smi -q` shows it there.";

/// One thing that the policy orders.
pub struct Item {
    pub name: &'static str,
    pub ordered: String,
    /// Empty if no part that has it was seen.
    pub readings: Vec<Reading>,
    pub action: Action,
    pub remedy: String,
    pub why_unread: Option<String>,
    pub how_to_read: &'static str,
}

pub struct Reading {
    pub part: Part,
    pub origin: Origin,
    pub value: Option<String>,
    /// `None` if the value is unknown, or cannot be compared.
    pub as_ordered: Option<bool>,
}

pub fn ordered(scope: &Scope, demands: &InventoryDemands) -> Vec<Item> {
    let items = [
        demands.gpu_model.as_ref().map(|ordered| gpu_model(scope, ordered)),
        demands.driver.as_ref().map(|ordered| driver(scope, ordered)),
        demands.vbios.as_ref().map(|ordered| vbios(scope, ordered)),
        demands.ecc.map(|ordered| ecc(scope, ordered)),
        demands.nic_firmware.as_ref().map(|ordered| nic_firmware(scope, ordered)),
        demands.nccl.as_ref().map(|ordered| nccl(scope, ordered)),
    ];
    items.into_iter().flatten().collect()
}

impl Item {
    fn new(name: &'static str, ordered: String, readings: Vec<Reading>, remedy: &str) -> Self {
        let (action, remedy) = (Action::FixConfig, remedy.into());
        Self { name, ordered, readings, action, remedy, why_unread: None, how_to_read: READ_THE_GPUS }
    }
}

fn choices(ordered: &Values) -> String {
    ordered.0.iter().map(|choice| choice.trim()).join(" or ")
}

/// A GPU that cannot be opened has a finding of its own, and counts only for what is known of it.
fn of_gpus(scope: &Scope, read: impl Fn(&Gpu) -> (Option<String>, Option<bool>)) -> Vec<Reading> {
    let readings = scope.gpus.iter().filter_map(|gpu| {
        let (value, as_ordered) = read(gpu);
        let reading = Reading { part: Part::Gpu(gpu.id), origin: gpu.origin.clone(), value, as_ordered };
        (gpu.error.is_none() || as_ordered.is_some()).then_some(reading)
    });
    readings.collect()
}

/// A later release may have stored a requirement that this one cannot read.
fn allows(ordered: &Values, notation: Notation, found: Option<&str>) -> Option<bool> {
    let found = Version::found(found?)?;
    let allowed = ordered.0.iter().map(|choice| Some(Requirement::parse(choice, notation).ok()?.allows(&found)));
    allowed.collect::<Option<Vec<_>>>().map(|allowed| allowed.contains(&true))
}

fn version(part: Part, origin: &Origin, value: Option<&str>, ordered: &Values, notation: Notation) -> Reading {
    let as_ordered = allows(ordered, notation, value);
    Reading { part, origin: origin.clone(), value: value.map(String::from), as_ordered }
}

fn gpu_model(scope: &Scope, ordered: &Values) -> Item {
    let is_ordered = |gpu: &Gpu| ordered.0.iter().map(|name| models::is_named(gpu, name)).max().flatten();
    let readings = of_gpus(scope, |gpu| (gpu.name.clone(), is_ordered(gpu)));
    let remedy = "Send this report to the vendor, who must supply the model that was ordered. \
        If this is that model, give the policy its name as shown here.";
    Item { action: Action::Repair, ..Item::new("GPU model", choices(ordered), readings, remedy) }
}

fn driver(scope: &Scope, ordered: &Values) -> Item {
    let known = scope.facts.driver.iter().filter(|driver| driver.version.is_some());
    let readings = known.map(|it| version(Part::Driver, &it.origin, it.version.as_deref(), ordered, Notation::Decimal));
    let remedy = "Install the driver that was ordered, with its fabric manager if the node has NVSwitches, and reboot.";
    Item::new("driver", choices(ordered), readings.collect(), remedy)
}

fn vbios(scope: &Scope, ordered: &Values) -> Item {
    let readings =
        of_gpus(scope, |gpu| (gpu.vbios.clone(), allows(ordered, Notation::Hexadecimal, gpu.vbios.as_deref())));
    let remedy = "Install the server maker's GPU firmware package that holds the VBIOS that was ordered, and power-cycle the node.";
    Item::new("VBIOS", choices(ordered), readings, remedy)
}

fn ecc(scope: &Scope, ordered: bool) -> Item {
    let word = |is_on| String::from(if is_on { "on" } else { "off" });
    let readings = of_gpus(scope, |gpu| (gpu.ecc.map(word), gpu.ecc.map(|is_on| is_on == ordered)));
    let remedy = format!("Run `nvidia-smi -e {}` as root, and reboot.", u8::from(ordered));
    let why = "a GPU without ECC reports no mode, and bundles of earlier releases hold none";
    let why_unread = (!readings.is_empty()).then(|| why.into());
    Item { why_unread, ..Item::new("ECC", word(ordered), readings, &remedy) }
}

/// Adapters for storage or logins often have another chip, whose firmware has numbers of its own. They count only if
/// they have the chip of an ordered version, or of the adapters that carry the GPUs' traffic.
fn nic_firmware(scope: &Scope, ordered: &Values) -> Item {
    let fabric = fabric_ports(scope.facts, &scope.facts.gpus.iter().collect_vec());
    let chip = |nic: &Nic| Version::found(nic.firmware.as_ref()?)?.major();
    let requirements = ordered.0.iter().filter_map(|it| Requirement::parse(it, Notation::Decimal).ok()).collect_vec();
    let named = requirements.iter().flat_map(Requirement::versions).filter_map(Version::major);
    let chips = named.chain(fabric.iter().filter_map(|nic| chip(nic))).collect_vec();
    let counts = |nic: &Nic| {
        fabric.is_empty()
            || fabric.iter().any(|port| port.name == nic.name)
            || chip(nic).is_some_and(|chip| chips.contains(&chip))
    };
    let readings = all_ports(scope.facts).into_iter().filter(|nic| counts(nic)).map(|nic| {
        version(Part::Nic(nic.name.clone()), &nic.origin, nic.firmware.as_deref(), ordered, Notation::Decimal)
    });
    let readings = readings.collect_vec();
    let why_unread = readings.is_empty().then(|| "no RDMA adapter that carries data was found".into());
    let how_to_read = "Run `fabcheck probe` where `ibstat` shows the adapters and their firmware.";
    let remedy = "Install the firmware that was ordered with the adapter maker's tool, and power-cycle the node.";
    Item { why_unread, how_to_read, ..Item::new("adapter firmware", choices(ordered), readings, remedy) }
}

/// The library that fabcheck loaded, or else those whose logs were pasted.
fn nccl(scope: &Scope, ordered: &Values) -> Item {
    let facts = scope.facts;
    let loaded = facts.library(Library::NCCL);
    let logged = facts.transports.iter().filter(|it| loaded.is_none() && it.nccl_version.is_some());
    let known = loaded.map(|it| (&it.origin, &it.version)).into_iter();
    let known = known.chain(logged.map(|it| (&it.origin, &it.nccl_version)).unique_by(|(_, version)| *version));
    let readings = known.map(|(origin, it)| version(Part::Config, origin, it.as_deref(), ordered, Notation::Nccl));
    let remedy = "Install the NCCL that was ordered. If the jobs use another library than the one that was found, name theirs with --nccl-lib.";
    let how_to_read = "Run where the jobs' libnccl can be found, or name it with --nccl-lib.";
    let why_unread = facts.why_unavailable(Library::NCCL).map(String::from);
    Item { why_unread, how_to_read, ..Item::new("NCCL", choices(ordered), readings.collect(), remedy) }
}

//! What a drawing says beyond the machine's layout: how each link stands now, and which parts the findings blame.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use crate::analysis::GpuModel;
use crate::analysis::pcie::{self, Link};
use crate::model::{
    Branch, Bundle, BusId, Facts, Finding, Gpu, GpuId, GpuState, LinkState, Node, Part, PciTree, PcieLink, Role,
    RuleId, Severity, TrafficPath,
};
use crate::text::{plural, some_of};

/// Rules that are about the NVLinks or their switches, where they blame the fabric as a whole.
const ABOUT_NVLINK: [RuleId; 7] = [
    RuleId::NvlinkDown,
    RuleId::NvlinkErrors,
    RuleId::NvswitchError,
    RuleId::NvlsFailure,
    RuleId::FabricUnhealthy,
    RuleId::FabricManagerDown,
    RuleId::FabricManagerVersion,
];

/// The default is that of a topology file, which tells no state.
#[derive(Default)]
pub struct State {
    devices: BTreeMap<Key, Device>,
    /// One for each finding that blames hardware, worst first.
    pub faults: Vec<Fault>,
    pub(super) pairs: BTreeMap<[String; 2], Severity>,
    pub(super) fabric: Option<Severity>,
    /// Set where the fabric's fault lies in its NVLinks.
    pub(super) nvlinks: Option<Severity>,
    pub(super) host: Option<Severity>,
    pub(super) has_idle_links: bool,
}

/// A bus id, or the name of a GPU that has none.
type Key = Result<BusId, String>;

#[derive(Default)]
pub(super) struct Device {
    /// The link to its parent.
    pub trained: Option<PcieLink>,
    /// The same in words: `PCIe 5 x8 (of x16)`.
    pub link: Option<String>,
    pub link_fault: Option<Severity>,
    pub nvlinks_down: usize,
    pub nvlink_fault: Option<Severity>,
    pub is_lost: bool,
    /// The worst finding that blames it.
    pub fault: Option<(Severity, RuleId)>,
}

#[derive(Serialize)]
pub struct Fault {
    pub severity: Severity,
    pub rule: RuleId,
    /// By the names that the drawing gives them.
    pub parts: Vec<String>,
}

/// A finding, with those of its parts that are on the node.
type Blamed<'a> = (&'a Finding, Vec<&'a Part>);

impl State {
    pub const IDLE: &str = "An idle GPU lowers its PCIe link to save power. That is no fault.";

    pub fn of(bundle: &Bundle, node: &Node, tree: &PciTree) -> Self {
        let on_this_node = |part| match Part::split(part) {
            (Some(name), inner) => (name == node.name).then_some(inner),
            (None, inner) => (!bundle.spans_nodes()).then_some(inner),
        };
        let blamed = bundle.findings.iter().map(|it| (it, it.subjects.iter().filter_map(on_this_node).collect_vec()));
        let blamed = blamed.filter(|(_, parts)| !parts.is_empty()).collect_vec();
        let mut state = Self::default();
        for leaf in tree.leaves() {
            state.read_links(node, leaf.device, &blamed);
        }
        let raised = blamed.iter().filter(|(finding, _)| finding.severity > Severity::Info);
        for (finding, parts) in raised.sorted_by_key(|(finding, _)| std::cmp::Reverse(finding.severity)) {
            let parts = parts.iter().filter_map(|part| state.mark(&node.facts, finding, part)).unique().collect_vec();
            let fault = Fault { severity: finding.severity, rule: finding.rule.clone(), parts };
            state.faults.extend((!fault.parts.is_empty()).then_some(fault));
        }
        state
    }

    pub(super) fn device(&self, branch: &Branch) -> Option<&Device> {
        self.devices.get(&key(branch))
    }

    /// A link that was not sampled shows its limit, and says so.
    pub(super) fn link(&self, branch: &Branch) -> Option<String> {
        let limit = |link| if self.devices.is_empty() { format!("{link}") } else { format!("up to {link}") };
        self.device(branch).and_then(|device| device.link.clone()).or(branch.link.map(limit))
    }

    /// Gives the part's name, if it is hardware. Worse findings come first, so an earlier mark stays.
    fn mark(&mut self, facts: &Facts, finding: &Finding, part: &Part) -> Option<String> {
        let severity = finding.severity;
        let mut blame = |key: Key| {
            self.devices.entry(key).or_default().fault.get_or_insert((severity, finding.rule.clone()));
        };
        match part {
            Part::Gpu(id) => {
                let name = format!("GPU{}{id}", if id.index().is_some() { "" } else { " " });
                let own_bus_id = if let GpuId::Bus(bus_id) = id { Some(*bus_id) } else { None };
                blame(facts.gpu(*id).and_then(|gpu| gpu.bus_id).or(own_bus_id).ok_or(name.clone()));
                Some(name)
            }
            Part::Nic(name) => {
                // Pasted `lspci` names an adapter by its address.
                let bus_id = facts.nics.iter().find(|nic| nic.name == *name).and_then(|nic| nic.bus_id);
                bus_id.or(name.parse().ok()).into_iter().for_each(|bus_id| blame(Ok(bus_id)));
                Some(name.clone())
            }
            Part::Pair(a, b) => {
                self.pairs.entry([a, b].map(|gpu| format!("GPU{gpu}"))).or_insert(severity);
                Some(format!("between GPU{a} and GPU{b}"))
            }
            Part::Fabric => {
                self.fabric.get_or_insert(severity);
                let between_gpus = matches!(finding.path, Some(TrafficPath::Peer | TrafficPath::Collective));
                if between_gpus || ABOUT_NVLINK.contains(&finding.rule) {
                    self.nvlinks.get_or_insert(severity);
                }
                Some("the fabric as a whole".into())
            }
            Part::Host => {
                self.host.get_or_insert(severity);
                Some("the host".into())
            }
            Part::Driver | Part::Config | Part::Rank(_) | Part::Node(_) | Part::Within(..) | Part::Other(_) => None,
        }
    }

    /// Reads a GPU's or an adapter's own links, and those of the switches above it.
    fn read_links(&mut self, node: &Node, branch: &Branch, blamed: &[Blamed]) {
        let facts = &node.facts;
        let gpu = gpu_of(facts, branch);
        let part = gpu.as_ref().map_or(Part::Nic(branch.name.clone()), |gpu| Part::Gpu(gpu.id));
        let severity = |rule: RuleId| {
            let names_it = |named: &&Part| named.covers(&part) || named.has_end(&part);
            let own = blamed.iter().filter(|(finding, parts)| finding.rule == rule && parts.iter().any(names_it));
            own.map(|(finding, _)| finding.severity).max()
        };
        let raised = |rule| severity(rule).filter(|&severity| severity > Severity::Info);

        let mut path = branch.bus_id.map(|bus_id| pcie::links_above(facts, bus_id)).unwrap_or_default().into_iter();
        let own = path.next().flatten();
        let own = gpu.as_ref().map_or(own, |gpu| pcie::link_of_gpu(node, gpu));
        // The PCIe link of a Grace system's GPU carries no data, and no rule judges it.
        let on_c2c = gpu.as_ref().is_some_and(|gpu| GpuModel::of(gpu).on_c2c);
        for link in own.into_iter().chain(path.flatten()) {
            let Some((now, _)) = link.present() else { continue };
            let device = self.devices.entry(link.switch.map_or(key(branch), Ok)).or_default();
            let is_judged = !on_c2c || link.switch.is_some();
            device.trained = Some(now);
            device.link = if is_judged { describe(&link) } else { Some(now.to_string()) };
            let is_degraded = is_judged && (link.is_narrow() || link.is_slow());
            device.link_fault = device.link_fault.max(raised(RuleId::PcieDegraded).filter(|_| is_degraded));
            self.has_idle_links |= is_judged && is_idle(&link);
        }

        let device = self.devices.entry(key(branch)).or_default();
        if let Some(gpu) = gpu {
            device.is_lost = gpu.error.is_some() || facts.states_of(gpu.id).last().is_some_and(|it| it.error.is_some());
            device.nvlinks_down = nvlinks_down(facts, &gpu, severity(RuleId::NvlinkDown).is_some());
            device.nvlink_fault = raised(RuleId::NvlinkDown).filter(|_| device.nvlinks_down > 0);
        }
    }
}

fn key(branch: &Branch) -> Key {
    branch.bus_id.ok_or_else(|| branch.name.clone())
}

fn gpu_of(facts: &Facts, branch: &Branch) -> Option<Gpu> {
    let is_it = |gpu: &Gpu| gpu.bus_id.map_or(format!("GPU{}", gpu.id) == branch.name, |it| Some(it) == branch.bus_id);
    let known = facts.gpus.iter().map(|gpu| &gpu.fact).find(|gpu| is_it(gpu)).cloned();
    let only_in_sysfs = branch.bus_id.map(|id| Gpu { id: GpuId::Bus(id), bus_id: Some(id), ..Gpu::default() });
    known.or(only_in_sysfs).filter(|_| branch.role == Role::Gpu)
}

/// Whether it is below its limit only as an idle GPU's link is.
fn is_idle(link: &Link) -> bool {
    let is_lowered = |(now, _): (PcieLink, _)| {
        now.generation < link.ceiling.generation || now.width < link.ceiling.width && !link.is_narrow()
    };
    !link.judges_speed && link.present().is_some_and(is_lowered)
}

fn describe(link: &Link) -> Option<String> {
    let (now, ceiling) = (link.present()?.0, link.ceiling);
    let due = match (link.is_slow(), link.is_narrow()) {
        (true, true) => format!(" (of {ceiling})"),
        (true, false) => format!(" (of PCIe {})", ceiling.generation),
        (false, true) => format!(" (of x{})", ceiling.width),
        (false, false) => String::new(),
    };
    Some(format!("{now}{due}{}", if is_idle(link) { ", idle" } else { "" }))
}

/// Cards leave links unused by design. So a link counts as down only if the GPU or its twins have had more up, or if
/// the rule has `named` the GPU.
fn nvlinks_down(facts: &Facts, gpu: &Gpu, named: bool) -> usize {
    let Some(last) = facts.states_of(gpu.id).rfind(|state| !state.links.is_empty()) else { return 0 };
    let up = |state: &GpuState| state.links.iter().filter(|link| link.is_up()).count();
    let model = GpuModel::of(gpu);
    // A card may have no partner to be bridged to.
    if facts.is_restricted(gpu.id) || up(last) == 0 && !model.module && !named {
        return 0;
    }
    let twins = facts.gpus.iter().filter(|twin| twin.name == gpu.name).flat_map(|twin| facts.states_of(twin.id));
    let most = twins.map(|state| up(state)).max().unwrap_or(0);
    let by_design = model.bridged_nvlinks.or(model.max_nvlinks).unwrap_or(last.links.len());
    let due = if named && up(last) == most { by_design } else { most };
    let dead = last.links.iter().filter(|link| matches!(link.state, LinkState::Inactive | LinkState::Unusable));
    dead.count().min(due.saturating_sub(up(last)))
}

impl Device {
    /// What is wrong with it, in a few words.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let down = (self.nvlinks_down > 0).then(|| plural(self.nvlinks_down, "NVLink") + " down");
        self.is_lost.then(|| "does not answer".into()).into_iter().chain(down)
    }
}

impl Fault {
    /// Gives `nvlink-down: GPU4`.
    pub(super) fn describe(&self) -> String {
        format!("{}: {}", self.rule, some_of(&self.parts))
    }
}

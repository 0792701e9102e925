//! What NCCL tells about a communicator: its log lines and its topology dump.

use std::collections::BTreeMap;
use std::sync::Once;

use super::board::Member;
use super::comm::Comm;
use super::init::Request;
use super::log::{self, INIT};
use super::network::{Network, bootstrap};
use super::plan::{Transport, uses_cumem};
use super::settings::{announced, integer};
use super::topology::Topology;
use super::version;
use crate::cuda::ordinal_of;
use crate::ffi::Status;
use crate::node::{C2C_LINK_RATE, FarEnd, speed_text};
use crate::process::node;

/// The real log has lines for every channel, and these few are enough to show their form.
const LOGGED_CHANNELS: usize = 4;

pub fn greeting() -> Status {
    static ONCE: Once = Once::new();
    bootstrap()?;
    ONCE.call_once(|| {
        let cuda = node().cuda_version();
        log::info(INIT, format_args!("cudaDriverVersion {cuda}"));
        let nccl = node().nccl().map(ToString::to_string).unwrap_or_default();
        log::banner(format!("NCCL version {nccl}+cuda{}.{}", cuda / 1000, cuda % 1000 / 10));
    });
    Ok(())
}

fn milestone(request: &Request, what: &str) {
    let Request { call, handle, id, ranks, rank, gpu } = request;
    let (ordinal, index, bus) = (ordinal_of(*gpu), node().nvml_index(*gpu), node().bus_id(*gpu).number());
    let place = format!("rank {rank} nranks {ranks} cudaDev {ordinal} nvmlDev {index} busId {bus:x}");
    log::info(INIT, format_args!("{call} comm {:#x} {place} commId {:#x} - Init {what}", handle.0, id.number()));
}

pub fn start(request: &Request, network: &Network) {
    let node = node();
    network.announce();
    if node.has_dma_buf() && !network.ports.is_empty() {
        log::info(INIT, format_args!("DMA-BUF is available on GPU device {}", ordinal_of(request.gpu)));
    }
    milestone(request, "START");
    if let Some(mask) =
        node.machine.nvlink.as_ref().and_then(|nvlink| nvlink.fabric_health_mask).filter(|_| version() >= 22003)
    {
        let (uuid, clique) = node.nvlink_domain();
        let (uuid, bus) = (u128::from_le_bytes(uuid), node.bus_id(request.gpu).number());
        let fabric = format!("fabric UUID {:x}.{:x} cliqueId {clique:#x}", uuid as u64, uuid >> 64);
        log::info(INIT, format_args!("MNNVL busId {bus:#x} {fabric} state 3 healthMask {mask:#x}"));
    }
}

pub fn completion(request: &Request, comm: &Comm) {
    let (plan, ranks) = (&comm.plan, comm.members.len());
    if ranks > 1 && integer("NCCL_NVLS_ENABLE", 2) != 0 {
        let can = node().machine.nvlink.as_ref().is_some_and(|nvlink| nvlink.nvls);
        log::info(
            INIT,
            format_args!(
                "NVLS multicast support is {}available on dev {}",
                if can { "" } else { "not " },
                ordinal_of(request.gpu)
            ),
        );
    }
    if version() >= 22003 {
        let is_near =
            |other: &&Member| other.host_id == comm.members[comm.rank].host_id || Some(other.clique) == plan.clique;
        let (hosts, locals) = (plan.islands, plan.near_ranks);
        let local_rank = comm.members[..comm.rank].iter().filter(is_near).count();
        let shape = format!(
            "nRanks {ranks} nNodes {hosts} localRanks {locals} localRank {local_rank} MNNVL {}",
            u8::from(plan.clique.is_some() && locals > 1)
        );
        log::info(INIT, format_args!("comm {:#x} rank {} {shape}", request.handle.0, comm.rank));
    }
    if version() < 22203 {
        connections(comm);
    }
    let (channels, nvls) = (plan.channels, if plan.has_nvls { 16 } else { 0 });
    let counts =
        format!("{channels} coll channels, {channels} collnet channels, {nvls} nvls channels, {channels} p2p channels");
    log::info(INIT, format_args!("{counts}, 2 p2p channels per peer"));
    if let Some(path) =
        announced("NCCL_TOPO_DUMP_FILE").filter(|_| comm.rank as i64 == integer("NCCL_TOPO_DUMP_FILE_RANK", 0))
        && std::fs::write(&path, dump(comm)).is_err()
    {
        log::info(&["GRAPH", "ENV"], format_args!("Unable to open {path}, not dumping topology."));
    }
    milestone(request, "COMPLETE");
}

/// A line for the next rank in the node's ring, and two for the network where there are other hosts.
pub fn connections(comm: &Comm) {
    let (plan, own, members) = (&comm.plan, comm.members[comm.rank], &comm.members);
    log::speak_for(Some(own.gpu));
    let next_gpu = plan.hops().find(|hop| hop.0 == own.gpu).map_or(own.gpu, |hop| hop.1);
    let ranks_on =
        |gpu| (0..members.len()).filter(move |&it| (members[it].host_id, members[it].gpu) == (own.host_id, gpu));
    let neighbour = ranks_on(own.gpu).find(|&rank| rank > comm.rank).or(ranks_on(next_gpu).next());
    let neighbour = neighbour.filter(|&rank| rank != comm.rank);
    let mut around = (1..members.len()).map(|step| (comm.rank + step) % members.len());
    let remote = around.find(|&rank| members[rank].host_id != own.host_id);
    let end = |rank: usize| format!("{rank}[{}]", node().nvml_index(members[rank].gpu));
    let is_cumem = uses_cumem();
    for channel in 0..plan.channels.min(LOGGED_CHANNELS) {
        for other in neighbour.into_iter().chain(remote) {
            let (from, to, member) = (end(comm.rank), end(other), &members[other]);
            let line = match plan.transport(own.gpu, member, own.host_id) {
                Transport::SharedMemory => {
                    format!(
                        "Channel {channel:02} : {from} -> {to} via SHM/direct{}",
                        if version() <= 23004 { "/direct" } else { "" }
                    )
                }
                Transport::Net => {
                    let rail = plan.rail_of(own.gpu);
                    let via = format!(
                        "via NET/{}/{}{}",
                        plan.network.backend.name(),
                        rail.index,
                        if rail.is_direct { "/GDRDMA" } else { "" }
                    );
                    log::info(log::INIT_NET, format_args!("Channel {channel:02}/0 : {to} -> {from} [receive] {via}"));
                    format!("Channel {channel:02}/0 : {from} -> {to} [send] {via}")
                }
                transport => {
                    let how = match member.pid == own.pid {
                        _ if transport == Transport::NvlinkRelayed => "indirect/0[0]",
                        _ if plan.clique.is_some() => "MNNVL",
                        true => "direct pointer",
                        false if is_cumem => "CUMEM",
                        false => "IPC",
                    };
                    let reads = transport == Transport::Nvlink && node().machine.gpu.compute == [8, 0];
                    format!("Channel {channel:02}/0 : {from} -> {to} via P2P/{how}{}", if reads { "/read" } else { "" })
                }
            };
            log::info(INIT, line);
        }
    }
    if members.len() > 1 {
        log::info(INIT, "Connected all rings");
    }
    log::speak_for(None);
}

/// Elements by their opening tags.
#[derive(Default)]
struct Element(BTreeMap<String, Element>);

impl Element {
    fn child(&mut self, tag: String) -> &mut Self {
        self.0.entry(tag).or_default()
    }

    fn text(&self, depth: usize) -> String {
        let indent = "  ".repeat(depth);
        let text = |(tag, inner): (&String, &Self)| match inner.0.is_empty() {
            true => format!("{indent}<{tag}/>\n"),
            false => format!(
                "{indent}<{tag}>\n{}{indent}</{}>\n",
                inner.text(depth + 1),
                tag.split(' ').next().unwrap_or("")
            ),
        };
        self.0.iter().map(text).collect()
    }

    /// The element of a PCI device, below its CPU and its switches.
    fn device(&mut self, topology: &Topology, device: usize) -> &mut Self {
        let (node, position) = (node(), topology.position(device));
        let (cpu, own) = (&node.machine.cpu, &node.pci[device]);
        let affinity = position.numa.parse().ok().and_then(|numa: usize| cpu.numa.get(numa));
        let affinity =
            affinity.map(|list| format!(" affinity=\"{}\"", list.map(node.machine.cpu_count()))).unwrap_or_default();
        let family = if cpu.family > 15 { 15 + ((cpu.family - 15) << 4) } else { cpu.family };
        let model = match node.machine.is_arm() {
            true => "arch=\"arm64\"".into(),
            false => {
                format!("arch=\"x86_64\" vendor=\"{}\" familyid=\"{family}\" modelid=\"{}\"", cpu.vendor, cpu.model)
            }
        };
        let mut parent = self
            .child("system version=\"1\"".into())
            .child(format!("cpu numaid=\"{}\"{affinity} {model}", position.numa));
        // NCCL takes the lower maximum of a link's two ends, and finds no width where there is no bridge.
        let speed =
            speed_text(own.parent.map_or(u8::MAX, |port| node.pci[port].max_generation).min(own.max_generation));
        for switch in position.switches {
            parent = parent
                .child(format!("pci busid=\"{switch}\" class=\"0x060400\" link_speed=\"{speed}\" link_width=\"16\""));
        }
        let ([vendor, id, sub_vendor, sub_id], width) = (own.ids, own.parent.map_or(0, |_| own.max_width));
        parent.child(format!(
            "pci busid=\"{}\" class=\"{:#08x}\" vendor=\"{vendor:#06x}\" device=\"{id:#06x}\" subsystem_vendor=\"{sub_vendor:#06x}\" \
             subsystem_device=\"{sub_id:#06x}\" link_speed=\"{speed}\" link_width=\"{width}\"",
            Topology::sought_id(device),
            own.class
        ))
    }
}

fn dump(comm: &Comm) -> String {
    let (node, plan, mut root) = (node(), &comm.plan, Element::default());
    let model = &node.machine.gpu;
    for (rank, member) in
        comm.members.iter().enumerate().filter(|(_, member)| member.host_id == comm.members[comm.rank].host_id)
    {
        let (index, [major, minor], gdr) = (node.nvml_index(member.gpu), model.compute, u8::from(!model.geforce));
        let gpu = root.device(&plan.topology, node.gpus[member.gpu].pci);
        let gpu = gpu.child(format!("gpu dev=\"{index}\" sm=\"{major}{minor}\" rank=\"{rank}\" gdr=\"{gdr}\""));
        let links = &node.gpus[member.gpu].links;
        let target = |far_end| match far_end {
            FarEnd::Gpu { gpu, .. } => (node.bus_id(gpu).to_string(), "0x030200"),
            FarEnd::Switch(Some(id)) => (id.to_string(), "0x068000"),
            _ => ("fffffff:ff:ff.0".into(), "0x068000"),
        };
        let targets: Vec<_> = links.iter().filter(|link| link.up).map(|link| target(link.far_end)).collect();
        for own in &targets {
            let count = targets.iter().filter(|other| *other == own).count();
            gpu.child(format!("nvlink target=\"{}\" count=\"{count}\" tclass=\"{}\"", own.0, own.1));
        }
        if model.c2c_links > 0 {
            gpu.child(format!("c2c bw=\"{:.0}\" count=\"{}\"", C2C_LINK_RATE / 1e6, model.c2c_links));
        }
    }
    for (index, port) in plan.network.ports.iter().enumerate() {
        let (name, speed, gdr) = (&port.nic.name, port.nic.gbit * 1000, u8::from(node.port_has_gpudirect(port)));
        let net = format!(
            "net name=\"{name}\" dev=\"{index}\" speed=\"{speed}\" port=\"1\" latency=\"0.000000\" maxconn=\"131072\" gdr=\"{gdr}\""
        );
        root.device(&plan.topology, port.pci).child("nic".into()).child(net);
    }
    root.text(0)
}

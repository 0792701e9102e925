//! What a rank decides at init: the transport to each neighbour, the ring, and each GPU's NIC.

use std::collections::BTreeSet;

use super::board::Member;
use super::log::{self, GRAPH};
use super::multicast::binds_multicast;
use super::network::{Backend, Network};
use super::settings::{Choices, integer};
use super::topology::{Distance, Topology};
use super::{CUDA_ERROR, INVALID_USAGE, SYSTEM_ERROR, version};
use crate::ffi::Code;
use crate::node::Port;
use crate::process::node;
use crate::spec::{Gpus, NicKind};
use crate::sysroot::shm_bytes;

const ALGORITHMS: [&str; 7] = ["tree", "ring", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat"];
const SHM_BYTES_PER_RANK: u64 = 33 << 20;
const REGISTERED_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    /// Between two ranks on one GPU.
    SameGpu,
    Nvlink,
    /// Through one other GPU.
    NvlinkRelayed,
    Pcie,
    SharedMemory,
    Net,
}

/// The way out of the node for one GPU.
#[derive(Clone, Copy)]
pub struct Rail {
    /// In the network's list.
    pub index: usize,
    /// `None` for sockets.
    pub port: Option<&'static Port>,
    pub is_direct: bool,
}

pub struct Plan {
    pub network: &'static Network,
    pub topology: Topology,
    /// The GPUs of the ranks on this host.
    pub local: Gpus,
    /// More than the GPUs, where ranks share them.
    pub local_ranks: usize,
    /// Those of this host, or of its clique.
    pub near_ranks: usize,
    /// By GPU and GPU, for those.
    transports: Vec<Vec<Transport>>,
    /// The local GPUs in ring order, and their rails.
    pub ring: Vec<(usize, Rail)>,
    /// Each local GPU with every rail that its channels may take.
    pub exits: Vec<(usize, Rail)>,
    pub hosts: usize,
    /// This host's NVLink clique, if NCCL uses NVLink beyond the host.
    pub clique: Option<u32>,
    /// The hosts, where those of a clique count as one.
    pub islands: usize,
    /// NVLink joins all the hosts.
    pub is_mnnvl: bool,
    pub has_nvls: bool,
    pub channels: usize,
    pub algorithms: Choices,
    pub protocols: Choices,
}

impl Plan {
    pub fn new(network: &'static Network, members: &[Member], rank: usize) -> Result<Self, Code> {
        let (node, topology) = (node(), Topology::load()?);
        let neighbours = members.iter().filter(|member| member.host_id == members[rank].host_id);
        let (local, local_ranks) = (Gpus::of(neighbours.clone().map(|member| member.gpu)), neighbours.count());
        let distinct = |key: fn(&Member) -> u64| members.iter().map(key).collect::<BTreeSet<_>>().len();
        let hosts = distinct(|member| member.host_id);
        let level = p2p_level(local);
        let mut transports = vec![vec![Transport::Net; node.gpus.len()]; node.gpus.len()];
        for (a, b) in local.iter().flat_map(|a| local.iter().take_while(move |&b| b < a).map(move |b| (a, b))) {
            let transport = transport(topology.between_gpus(a, b, local), level, a, b)?;
            (transports[a][b], transports[b][a]) = (transport, transport);
        }
        local.iter().for_each(|gpu| transports[gpu][gpu] = Transport::SameGpu);
        let is_linked = |a: usize, b: usize| transports[a][b] == Transport::Nvlink;
        let ring = nvlink_ring(local, &is_linked);
        let on_fabric = level >= Distance::Nvl
            && local
                .iter()
                .all(|a| node.links_toward(a, Gpus::ALL) > 0 && local.iter().all(|b| a == b || is_linked(a, b)));
        let nvlink = node.machine.nvlink.as_ref().filter(|_| on_fabric);
        let has_clique = hosts > 1
            && nvlink.is_some_and(|nvlink| nvlink.multi_node)
            && version() >= 22003
            && uses_cumem()
            && integer("NCCL_MNNVL_ENABLE", 2) != 0;
        let clique = has_clique.then_some(members[rank].clique);
        let islands = if has_clique { distinct(|member| member.clique.into()) } else { hosts };
        let near_ranks = members.iter().filter(|member| Some(member.clique) == clique).count().max(local_ranks);
        let has_nvls = integer("NCCL_NVLS_ENABLE", 2) != 0
            && nvlink.is_some_and(|nvlink| nvlink.nvls)
            && local_ranks == local.count()
            && (local_ranks > 2 || near_ranks > local_ranks)
            && binds_multicast()?;
        let usual_channels = if members.len() == 1 || on_fabric || ring.is_some() { 32 } else { 4 };
        let order = ring.unwrap_or_else(|| local.iter().collect());
        let choices_of = |gpu| rails(network, &topology, gpu).into_iter().map(move |rail| (gpu, rail));
        let choices_by_gpu: Vec<Vec<_>> = order.into_iter().map(|gpu| choices_of(gpu).collect()).collect();
        let plan = Self {
            // GPUs that are equally near to several ports take turns.
            ring: choices_by_gpu.iter().map(|own| own[own[0].0 % own.len()]).collect(),
            exits: choices_by_gpu.concat(),
            has_nvls,
            channels: integer("NCCL_MAX_NCHANNELS", usual_channels).clamp(1, usual_channels) as usize,
            algorithms: choices("NCCL_ALGO", &ALGORITHMS)?,
            protocols: choices("NCCL_PROTO", &["ll", "ll128", "simple"])?,
            is_mnnvl: has_clique && islands == 1,
            hosts,
            clique,
            islands,
            near_ranks,
            network,
            topology,
            local,
            local_ranks,
            transports,
        };
        plan.connect().map(|()| plan)
    }

    pub fn transport(&self, own: usize, other: &Member, own_host: u64) -> Transport {
        match other.host_id == own_host {
            true => self.transports[own][other.gpu],
            false if self.clique == Some(other.clique) => Transport::Nvlink,
            false => Transport::Net,
        }
    }

    /// Within this host.
    pub fn hops(&self) -> impl Iterator<Item = (usize, usize, Transport)> + Clone {
        let pairs = self.ring.iter().zip(self.ring.iter().cycle().skip(1)).filter(|(a, b)| a.0 != b.0);
        pairs.map(|(&(a, _), &(b, _))| (a, b, self.transports[a][b]))
    }

    pub fn rail_of(&self, gpu: usize) -> Rail {
        self.ring.iter().find(|(own, _)| *own == gpu).expect("the GPU is local").1
    }

    pub fn uses(&self, transport: Transport) -> bool {
        (transport == Transport::Net && self.hosts > 1 && !self.is_mnnvl) || self.hops().any(|hop| hop.2 == transport)
    }

    fn connect(&self) -> Result<(), Code> {
        let node = node();
        let shm_is_file = version() < 22403 || node.cuda_version() < 12060 || integer("NCCL_CUMEM_HOST_ENABLE", 1) == 0;
        let shm_needed = if self.uses(Transport::SharedMemory) && shm_is_file { SHM_BYTES_PER_RANK } else { 1 << 20 };
        if self.local.count() > 1 && shm_bytes(node) < shm_needed * self.local.count() as u64 {
            let text =
                "Error: failed to extend /dev/shm/nccl-Xq3vTb to 9637892 bytes, error: No space left on device (28)";
            return Err(log::fail(SYSTEM_ERROR, "misc/shmutils.cc:87", text));
        }
        if !self.uses(Transport::Net) || self.network.backend != Backend::Verbs {
            return Ok(());
        }
        if node.limits().memlock_bytes.is_some_and(|bytes| bytes < REGISTERED_BYTES) {
            return Err(log::fail(
                SYSTEM_ERROR,
                "misc/ibvwrap.cc:278",
                "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
            ));
        }
        match self.ring.iter().filter_map(|(_, rail)| rail.port).find(|port| port.nic.kind == NicKind::SwitchManagement)
        {
            Some(port) => {
                let text = format!(
                    "Call to ibv_modify_qp failed with 110 Connection timed out, on dev {}:1, curr state INIT, next state RTR",
                    port.nic.name
                );
                Err(log::fail(SYSTEM_ERROR, "misc/ibvwrap.cc:252", text))
            }
            None => Ok(()),
        }
    }
}

/// Whether buffers come from CUDA's virtual memory interface, without which NVLink cannot join hosts.
pub fn uses_cumem() -> bool {
    integer("NCCL_CUMEM_ENABLE", (version() >= 21901).into()) != 0
}

fn choices(name: &str, known: &[&str]) -> Result<Choices, Code> {
    let choices = Choices::of(name);
    match choices.unknown_word(known).filter(|_| version() >= 22403) {
        Some(word) => Err(log::fail(
            INVALID_USAGE,
            "graph/tuning.cc:112",
            format_args!("Unrecognized element token \"{word}\" when parsing {name}"),
        )),
        None => Ok(choices),
    }
}

fn p2p_level(local: Gpus) -> Distance {
    let is_amd = node().machine.cpu.vendor == "AuthenticAMD";
    let default = if is_amd && (version() < 22304 || local.count() <= 2) { Distance::Sys } else { Distance::Pxb };
    if integer("NCCL_P2P_DISABLE", 0) == 1 {
        Distance::Loc
    } else {
        Distance::from_setting("NCCL_P2P_LEVEL").unwrap_or(default)
    }
}

fn transport(distance: Distance, level: Distance, a: usize, b: usize) -> Result<Transport, Code> {
    let node = node();
    if distance <= level {
        match distance {
            Distance::Nvb => return Ok(Transport::NvlinkRelayed),
            Distance::Nvl if node.can_access_peer(a, b) => return Ok(Transport::Nvlink),
            _ if node.can_access_peer(a, b) => return Ok(Transport::Pcie),
            _ => {}
        }
        let (a, b, ignored) = (node.nvml_index(a), node.nvml_index(b), integer("NCCL_IGNORE_DISABLED_P2P", 0) != 0);
        if distance == Distance::Nvl && !ignored {
            let text = format!(
                "P2P is disabled between NVLINK connected GPUs {a} and {b}. This should not be the case given their connectivity, and is \
                 probably due to a hardware issue. If you still want to proceed, you can set NCCL_IGNORE_DISABLED_P2P=1."
            );
            return Err(log::fail(CUDA_ERROR, "graph/paths.cc:350", text));
        } else if distance < Distance::Sys && !ignored {
            let advice = "You can repress this message with NCCL_IGNORE_DISABLED_P2P=1.";
            log::info(GRAPH, format_args!("P2P is disabled between connected GPUs {a} and {b}. {advice}"));
        }
    }
    Ok(if integer("NCCL_SHM_DISABLE", 0) == 1 { Transport::Net } else { Transport::SharedMemory })
}

fn nvlink_ring(gpus: Gpus, is_linked: &dyn Fn(usize, usize) -> bool) -> Option<Vec<usize>> {
    fn extend(ring: &mut Vec<usize>, gpus: Gpus, is_linked: &dyn Fn(usize, usize) -> bool) -> bool {
        let last = ring[ring.len() - 1];
        if ring.len() == gpus.count() {
            return is_linked(last, ring[0]);
        }
        for next in gpus.iter().filter(|&next| is_linked(last, next)) {
            if !ring.contains(&next) {
                ring.push(next);
                if extend(ring, gpus, is_linked) {
                    return true;
                }
                ring.pop();
            }
        }
        false
    }
    let mut ring = vec![gpus.iter().next()?];
    (gpus.iter().all(|a| gpus.iter().any(|b| is_linked(a, b))) && extend(&mut ring, gpus, is_linked)).then_some(ring)
}

/// The nearest of the fastest ports, since NCCL ranks paths by bandwidth before distance, or else sockets.
fn rails(network: &Network, topology: &Topology, gpu: usize) -> Vec<Rail> {
    let node = node();
    let distance = |port: &Port| topology.over_pcie(node.gpus[gpu].pci, port.pci);
    let merit = |port: &Port| (u32::MAX - port.nic.gbit, distance(port) as u8);
    let Some(best) = network.ports.iter().map(|port| merit(port)).min() else {
        return vec![Rail { index: 0, port: None, is_direct: false }];
    };
    // A GPU on C2C reaches the NICs of its own CPU directly.
    let default = if node.machine.gpu.c2c_links > 0 { Distance::Phb } else { Distance::Pxb };
    let level = Distance::from_setting("NCCL_NET_GDR_LEVEL").unwrap_or(default);
    let nearest = network.ports.iter().enumerate().filter(|(_, port)| merit(port) == best);
    nearest
        .map(|(index, &port)| Rail {
            index,
            port: Some(port),
            is_direct: node.port_has_gpudirect(port) && distance(port) <= level,
        })
        .collect()
}

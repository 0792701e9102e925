//! The bootstrap interface, and the network that NCCL picks.

use std::sync::OnceLock;

use super::log::{self, INIT, INIT_NET, NET};
use super::settings::{announced, integer, list_admits, setting};
use super::{INTERNAL_ERROR, INVALID_USAGE, version};
use crate::ffi::Code;
use crate::node::{Interface, Port};
use crate::process::node;
use crate::spec::{Kind, NicKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Libfabric,
    Verbs,
    Socket,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Libfabric => "AWS Libfabric",
            Self::Verbs => "IB",
            Self::Socket => "Socket",
        }
    }

    fn answers_to(self, name: &str) -> bool {
        let aliases: &[&str] = if self == Self::Libfabric { &["Libfabric", "OFI"] } else { &[] };
        aliases.iter().chain([&self.name()]).any(|own| own.eq_ignore_ascii_case(name))
    }
}

pub struct Network {
    pub backend: Backend,
    /// Empty for sockets.
    pub ports: Vec<&'static Port>,
    pub interface: &'static Interface,
}

fn described(interface: &Interface) -> String {
    format!("{}:{}<0>", interface.name, interface.address)
}

/// The first that the settings admit, in the system's order.
pub fn bootstrap() -> Result<&'static Interface, Code> {
    static CHOSEN: OnceLock<Option<Interface>> = OnceLock::new();
    let choose = || {
        let named = announced("NCCL_SOCKET_IFNAME").filter(|list| list.len() > 1);
        let lists = named.as_deref().map_or(vec!["ib", "^docker,lo,virbr", "lo"], |list| vec![list]);
        let first = |list: &&str| {
            node().interfaces().into_iter().find(|own| list_admits(list, &own.name) && (own.up || version() < 22803))
        };
        let colon = if version() >= 22403 { ":" } else { " :" };
        lists
            .iter()
            .find_map(first)
            .inspect(|own| log::info(&["INIT", "BOOTSTRAP"], format_args!("Bootstrap{colon} Using {}", described(own))))
    };
    let error = if version() >= 22403 { INVALID_USAGE } else { INTERNAL_ERROR };
    CHOSEN
        .get_or_init(choose)
        .as_ref()
        .ok_or_else(|| log::fail(error, "bootstrap.cc:126", "Bootstrap : no socket interface found"))
}

pub fn network() -> Result<&'static Network, Code> {
    static CHOSEN: OnceLock<Option<Network>> = OnceLock::new();
    let interface = bootstrap()?;
    let wanted = setting("NCCL_NET");
    let choose = || {
        let backends = [Backend::Libfabric, Backend::Verbs, Backend::Socket].into_iter();
        let is_wanted = |backend: Backend| wanted.as_ref().is_none_or(|name| backend.answers_to(name));
        let mut started = backends
            .filter(|&backend| backend == Backend::Libfabric || is_wanted(backend))
            .filter_map(|backend| start(backend, interface));
        started.find(|network| is_wanted(network.backend))
    };
    CHOSEN.get_or_init(choose).as_ref().ok_or_else(|| match version() >= 22703 {
        true => log::fail(INVALID_USAGE, "plugin/net.cc:349", "Failed to initialize any NET plugin"),
        false => log::fail(
            INVALID_USAGE,
            "net.cc:626",
            format_args!("Error: network {} not found.", wanted.unwrap_or_default()),
        ),
    })
}

fn start(backend: Backend, interface: &'static Interface) -> Option<Network> {
    let ports = match backend {
        Backend::Libfabric => libfabric_ports()?,
        Backend::Verbs => verbs_ports(interface).or_else(|| {
            if version() >= 22703 {
                log::info(INIT_NET, "Failed to initialize NET plugin IB");
            }
            None
        })?,
        Backend::Socket => {
            log::info(INIT_NET, format_args!("NET/Socket : Using [0]{}", described(interface)));
            Vec::new()
        }
    };
    if version() >= 22703 {
        log::info(INIT_NET, format_args!("Initialized NET plugin {}", backend.name()));
    }
    Some(Network { backend, ports, interface })
}

fn libfabric_ports() -> Option<Vec<&'static Port>> {
    let node = node();
    if !node.has_ports(NicKind::Slingshot)
        || node.has(Kind::NoNetPlugin)
        || setting("NCCL_NET_PLUGIN").as_deref() == Some("none")
    {
        let fallback = if version() >= 22703 { "" } else { " Using internal network plugin." };
        log::info(INIT_NET, format_args!("NET/Plugin: Could not find: libnccl-net.so.{fallback}"));
        return None;
    }
    let ports: Vec<_> = node.ports.iter().filter(|port| port.up && port.nic.kind == NicKind::Slingshot).collect();
    log::info(INIT_NET, "NET/Plugin: Loaded net plugin AWS Libfabric (v8)");
    log::info(INIT_NET, "NET/OFI Initializing aws-ofi-nccl 1.14.2");
    if ports.is_empty() {
        log::info(INIT_NET, "NET/OFI No eligible providers were found");
        return None;
    }
    log::info(INIT_NET, format_args!("NET/OFI Selected Provider is cxi (found {} nics)", ports.len()));
    Some(ports)
}

fn verbs_ports(interface: &Interface) -> Option<Vec<&'static Port>> {
    let node = node();
    if integer("NCCL_IB_DISABLE", 0) != 0 {
        return None;
    }
    let mut ports: Vec<_> = node.verbs_ports().collect();
    if ports.is_empty() || node.has(Kind::NoNetPlugin) {
        log::info(INIT, "Failed to open libibverbs.so[.1]");
        return None;
    }
    let list =
        setting("NCCL_IB_HCA").inspect(|list| log::info(&["NET", "ENV"], format_args!("NCCL_IB_HCA set to {list}")));
    // NCCL opens every device before it consults the list.
    for port in ports.extract_if(.., |port| !port.can_open) {
        log::warn("misc/ibvwrap.cc:131", "Call to ibv_open_device failed");
        log::warn("transport/net_ib.cc:334", format_args!("NET/IB : Unable to open device {}", port.nic.name));
    }
    ports.retain(|port| port.up && list.as_ref().is_none_or(|list| list_admits(list, &port.nic.name)));
    if ports.is_empty() {
        log::info(INIT_NET, "NET/IB : No device found.");
        return None;
    }
    let entry = |(index, port): (usize, &&Port)| {
        format!("[{index}]{}:1/{} ", port.nic.name, if port.nic.kind == NicKind::Roce { "RoCE" } else { "IB" })
    };
    let entries: String = ports.iter().enumerate().map(entry).collect();
    log::info(INIT_NET, format_args!("NET/IB : Using {entries}[RO]; OOB {}", described(interface)));
    Some(ports)
}

impl Network {
    pub fn announce(&self) {
        let name = self.backend.name();
        if version() >= 22703 {
            log::info(INIT_NET, format_args!("Assigned NET plugin {name} to comm"));
        }
        log::info(INIT, format_args!("Using network {name}"));
        for (index, port) in self.ports.iter().enumerate() {
            let state = if node().port_has_gpudirect(port) { "Enabled" } else { "Disabled" };
            log::info(NET, format_args!("NET/{name} : GPU Direct RDMA {state} for HCA {index} '{}'", port.nic.name));
        }
    }
}

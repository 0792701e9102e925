//! What NCCL's messages say about the job's shape and the paths that it uses.

use std::collections::BTreeSet;

use super::choice::{self, Logged};
use crate::model::Transport;

/// Far more adapters than a node has, so that hostile text cannot fill memory.
const MAX_DEVICES: usize = 64;
const MAX_CHOICES: usize = 128;
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct TransportReader {
    transport: Transport,
    rdma_devices: BTreeSet<String>,
    socket_devices: BTreeSet<String>,
    gdr_offered: bool,
    sockets_started: bool,
    choices: Vec<Logged>,
}

impl TransportReader {
    /// True if the message is routine, so that it need not be looked up among the signatures.
    pub fn read(&mut self, message: &str) -> bool {
        let (first, rest) = cut_at(message, b' ').unwrap_or((message, ""));
        match first {
            "Channel" | "Ring" | "CollNet" => self.connection(rest),
            "comm" | "ncclCommInitRank" | "ncclCommInitRankConfig" | "ncclCommInitAll" | "ncclCommSplit" => {
                self.communicator(rest)
            }
            "Trees" | "Tree" | "Connected" | "threadThresholds" | "Setting" => {}
            _ if rest.starts_with("opCount") => {}
            _ if rest.contains("Bytes -> ") => self.choose(message),
            _ => {
                self.start_up(message);
                return false;
            }
        }
        true
    }

    /// The banner has no prefix in some releases, and PyTorch quotes it.
    pub fn version(&mut self, text: &str) {
        if self.transport.nccl_version.is_none() {
            self.transport.nccl_version = version_in(text).map(name);
        }
    }

    pub fn finish(mut self) -> Transport {
        // Early releases never name the network, and excerpts often stop before they do.
        if self.sockets_started && self.rdma_devices.is_empty() {
            self.transport.network.get_or_insert_with(|| "Socket".into());
        }
        let sockets = self.transport.network.as_deref().map_or(self.rdma_devices.is_empty(), |name| name == "Socket");
        self.transport.devices = if sockets { self.socket_devices } else { self.rdma_devices };
        if self.gdr_offered {
            self.transport.without_gdr.clear();
        }
        let ranks = self.transport.ranks.unwrap_or(1);
        self.transport.choices = self.choices.into_iter().map(|logged| logged.among(ranks)).collect();
        self.transport
    }

    fn choose(&mut self, message: &str) {
        if self.choices.len() < MAX_CHOICES {
            self.choices.extend(choice::parse(message).filter(|new| !self.choices.contains(new)));
        }
    }

    fn connection(&mut self, text: &str) {
        // Most lines of a log come here, and one letter is found faster than a word.
        let Some(path) = cut_at(text, b'v').and_then(|(_, rest)| rest.strip_prefix("ia ")) else { return };
        let transport = &mut self.transport;
        if path.starts_with("P2P") {
            transport.p2p += 1;
            transport.multi_node_nvlink |= path.starts_with("P2P/MNNVL");
        } else if path.starts_with("SHM") || path.starts_with("direct shared") {
            transport.shm += 1;
        } else if let Some(network) = path.strip_prefix("NET/") {
            transport.net += 1;
            transport.net_gdr += u64::from(network.contains("/GDRDMA"));
            transport.network.get_or_insert_with(|| name(network.split('/').next().unwrap_or(network)));
        }
    }

    fn communicator(&mut self, text: &str) {
        let transport = &mut self.transport;
        transport.ranks = transport.ranks.max(number_after(text, "nranks ")).max(number_after(text, "nRanks "));
        transport.nodes = transport.nodes.max(number_after(text, "nNodes "));
        transport.multi_node_nvlink |= text.ends_with("MNNVL 1");
        transport.init_complete |= text.ends_with("Init COMPLETE");
    }

    fn start_up(&mut self, message: &str) {
        if let Some(network) =
            message.strip_prefix("Using network ").or(message.strip_prefix("Using internal Network "))
        {
            self.transport.network = Some(name(network));
        } else if let Some(list) = message.strip_prefix("NET/IB : Using ") {
            add_devices(&mut self.rdma_devices, list);
        } else if let Some(list) = message.strip_prefix("NET/Socket : Using ") {
            self.sockets_started = true;
            add_devices(&mut self.socket_devices, list);
        } else if let Some(interface) = message.strip_prefix("NET : Using interface ") {
            add(&mut self.socket_devices, interface.split(':').next().unwrap_or(interface));
        } else if let Some((_, interface)) = message.strip_prefix("Bootstrap").and_then(|it| it.split_once("Using ")) {
            add(&mut self.socket_devices, interface.trim_start_matches("[0]").split(':').next().unwrap_or(interface));
        } else if let Some(device) = message.strip_prefix("NET/IB : Unable to open device ") {
            add(&mut self.transport.unusable_devices, device);
        } else if let Some((_, device)) = split_if_there(message, "GPU Direct RDMA Disabled for ") {
            add(&mut self.transport.without_gdr, device.split('\'').nth(1).unwrap_or("an adapter"));
        } else if message.contains("GPU Direct RDMA") || message.starts_with("DMA-BUF is available") {
            self.gdr_offered |= message.contains("nabled for");
        } else if let Some((before, _)) = split_if_there(message, " nvls channels") {
            let channels = before.rsplit(' ').next().is_some_and(|count| count != "0");
            self.transport.nvls = self.transport.nvls.max(Some(channels));
        } else if message.ends_with("Init COMPLETE") {
            self.communicator(message);
        } else {
            self.version(message);
        }
    }
}

/// `2.27.7` from `NCCL version 2.27.7+cuda12.9`.
pub fn version_in(text: &str) -> Option<&str> {
    let rest = split_if_there(text, "NCCL version ")?.1;
    let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    (version.matches('.').count() == 2).then_some(version)
}

/// From `[0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:192.0.2.7<0>`.
fn add_devices(devices: &mut BTreeSet<String>, list: &str) {
    for entry in list.split(';').next().unwrap_or(list).split(' ') {
        if let Some((device, _)) = entry.split_once(']').and_then(|(_, entry)| entry.split_once(':')) {
            add(devices, device);
        }
    }
}

fn add(devices: &mut BTreeSet<String>, device: &str) {
    if devices.len() < MAX_DEVICES && !devices.contains(device) {
        devices.insert(name(device));
    }
}

fn name(text: &str) -> String {
    text.trim().chars().filter(|c| !c.is_control()).take(LONGEST_NAME).collect()
}

/// `split_once` at an ASCII byte, at less cost.
fn cut_at(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = memchr::memchr(separator, text.as_bytes())?;
    Some((&text[..at], &text[at + 1..]))
}

/// `contains` is several times faster than a `split_once` that finds nothing.
fn split_if_there<'a>(text: &'a str, words: &str) -> Option<(&'a str, &'a str)> {
    text.contains(words).then(|| text.split_once(words)).flatten()
}

fn number_after(text: &str, label: &str) -> Option<u32> {
    split_if_there(text, label)?.1.split(' ').next()?.parse().ok()
}

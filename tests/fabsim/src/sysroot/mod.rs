//! The made-up `/sys`, `/proc`, `/dev`, `/etc` and `/var/run`.

mod adapters;
mod cpu_time;
mod driver;
mod kernel_log;
mod network;
mod pci;
mod port_counters;
mod product_data;
mod system;
mod tree;

use std::io;

use anyhow::{Context, Result};

pub use cpu_time::refresh_cpu_times;
pub use kernel_log::log_xid;
pub use pci::{folder as pci_folder, refresh_link_speed, refresh_pcie_errors};
pub use port_counters::{refresh_traffic, refresh_transport_errors};
pub use system::shm_bytes;

use crate::node::Node;
use tree::Tree;

pub fn build(node: &Node) -> Result<()> {
    let mut tree = Tree::new(&node.sysroot())?;
    pci::write(node, &mut tree)?;
    network::write(node, &mut tree)?;
    adapters::write(node, &mut tree)?;
    system::write(node, &mut tree)?;
    cpu_time::write(node, &mut tree)?;
    driver::write(node, &mut tree)?;
    kernel_log::write(node)?;
    for (path, text) in &node.scenario.files {
        tree.overwrite(path, text).with_context(|| format!("`files`: {path}"))?;
    }
    Ok(refresh(node)?)
}

/// Updates what changes with time alone.
pub fn refresh(node: &Node) -> io::Result<()> {
    kernel_log::refresh_uptime(node)?;
    (0..node.gpus.len()).try_for_each(|gpu| refresh_link_speed(node, gpu))
}

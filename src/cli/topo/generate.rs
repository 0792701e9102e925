use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Machine, NodeFlag, nothing_found, tell};
use crate::cli::Exit;
use crate::cli::output::{check_writable, print, write_atomically};
use crate::model::{Leaf, Role};
use crate::parse::input::{CONFIG_LIMIT, read_text};
use crate::parse::topology::{self, Dialect, map};
use crate::report::topology::xml;

/// Write an NCCL topology file for this machine, or for a guest of it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fabcheck topo generate --out topo.xml\n  \
    fabcheck topo generate host.json --map bus-ids.txt --out guest.xml")]
pub struct Args {
    /// A stored bundle [default: this machine]
    bundle: Option<PathBuf>,
    /// Write for a VM: each line holds a device's bus id on the host, then in the guest. Other devices are left out
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Write the topology file here, instead of printing it
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    node: NodeFlag,
}

const MERGING: &str = "Set NCCL_IB_MERGE_VFS=0 wherever this file is used, or NCCL will not find its NICs in it.";

pub fn run(args: Args) -> Result<Exit> {
    args.out.as_deref().map_or(Ok(()), check_writable)?;
    let read_map = |path: &PathBuf| {
        let name = path.display().to_string();
        map::parse(&name, &read_text(path, CONFIG_LIMIT)?).map(|map| (name, map))
    };
    let guest = args.map.as_ref().map(read_map).transpose()?;
    let machine = Machine::open(args.bundle.as_deref(), &args.node)?;
    let (mut tree, mut notes) = machine.tree();
    if tree.leaves().iter().all(|leaf| leaf.device.bus_id.is_none()) {
        return Ok(nothing_found(&machine.node().name));
    }
    if let Some((name, map)) = &guest {
        let before = tree.leaves().len();
        map::apply(name, map, &mut tree)?;
        let left_out = before - tree.leaves().len();
        notes.push("Each numaid is the host's. Change it if the guest numbers its NUMA nodes otherwise.".into());
        notes.extend((left_out > 0).then(|| format!("{left_out} of the host's {before} devices are not in the map.")));
        let is_merged =
            |leaf: &Leaf| leaf.device.role == Role::Nic && leaf.device.bus_id.is_some_and(|id| id.device > 0);
        notes.extend(tree.leaves().iter().any(is_merged).then(|| MERGING.into()));
    }

    let text = xml(&tree, &notes)?;
    let dialect = Dialect(machine.node().facts.nccl_version().filter(|_| guest.is_none()));
    if let Some(rejection) = topology::lint(&topology::decode("", text.as_bytes()), dialect)?.rejection {
        bail!("NCCL could not load a file for this machine: {}", rejection.words);
    }
    match &args.out {
        Some(path) => write_atomically(path, text.as_bytes())?,
        None => print(&text)?,
    }
    notes.iter().for_each(|note| tell(note));
    Ok(Exit::Fine)
}

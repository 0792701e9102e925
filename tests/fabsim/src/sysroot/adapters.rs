//! `/sys/class/infiniband`, `infiniband_verbs` and `cxi`, and `/dev/infiniband`.

use std::io;

use super::network::class_entry;
use super::{Tree, pci, port_counters, product_data};
use crate::node::{Node, Port};
use crate::spec::{Kind, NicKind};

const PLANES: u32 = 4;

pub fn write(node: &Node, tree: &mut Tree) -> io::Result<()> {
    for (index, port) in node.ports.iter().enumerate() {
        let device = pci::folder(node, port.pci);
        if port.nic.kind == NicKind::Slingshot {
            class_entry(tree, "cxi", &device, &port.nic.name)?;
            let speed = if port.up { port.nic.gbit * 1000 } else { 0 };
            tree.attributes(&format!("{device}/properties"), &[("link", &u8::from(port.up)), ("speed", &speed)])?;
            continue;
        }
        rdma_device(node, tree, port, &port.nic.name, 1)?;
        // The kernel gives a sub-device for subnet management no verbs interface.
        if let Some(name) = &port.nic.smi {
            rdma_device(node, tree, port, name, PLANES)?;
        }
        let verbs = format!("uverbs{index}");
        let path = class_entry(tree, "infiniband_verbs", &device, &verbs)?;
        tree.attributes(&path, &[("ibdev", &port.nic.name), ("dev", &format!("231:{}", 192 + index))])?;
        if !node.has(Kind::NoVerbs) {
            tree.folder("/dev/infiniband")?;
            if port.can_open {
                tree.file(&format!("/dev/infiniband/{verbs}"), "")?;
            }
        }
        virtual_functions(node, tree, port)?;
    }
    Ok(())
}

fn virtual_functions(node: &Node, tree: &mut Tree, port: &Port) -> io::Result<()> {
    let own = pci::folder(node, port.pci);
    let functions: Vec<_> = node.ports.iter().filter(|it| it.nic.physfn.as_ref() == Some(&port.nic.name)).collect();
    for (number, function) in functions.iter().enumerate() {
        let path = pci::folder(node, function.pci);
        tree.symlink(&format!("{path}/physfn"), &own)?;
        tree.symlink(&format!("{own}/virtfn{number}"), &path)?;
        // A virtual function's link status register reads as zero.
        tree.overwrite(&format!("{path}/current_link_speed"), "Unknown\n")?;
        tree.overwrite(&format!("{path}/current_link_width"), "0\n")?;
    }
    if functions.is_empty() { Ok(()) } else { tree.attributes(&own, &[("sriov_numvfs", &functions.len())]) }
}

/// Its `ports` divide the wire's lanes among them.
fn rdma_device(node: &Node, tree: &mut Tree, port: &Port, name: &str, ports: u32) -> io::Result<()> {
    let path = class_entry(tree, "infiniband", &pci::folder(node, port.pci), name)?;
    let model = format!("MT{}", node.pci[port.pci].ids[1]);
    tree.attributes(
        &path,
        &[
            ("node_guid", &in_groups(&node.guid(port).to_be_bytes())),
            ("sys_image_guid", &in_groups(&node.card_guid(port).to_be_bytes())),
            ("board_id", &product_data::model(node, port).1),
            ("fw_ver", &node.firmware(port)),
            ("hca_type", &model),
            ("node_type", &"1: CA"),
        ],
    )?;
    let (lanes, speed) = match port.nic.gbit {
        ..=25 => (1, "EDR"),
        26..=100 => (4, "EDR"),
        101..=200 => (4, "HDR"),
        201..=400 => (4, "NDR"),
        _ => (4, "XDR"),
    };
    let rate = match port.up {
        true => format!("{} Gb/sec ({}X {speed})", port.nic.gbit / ports, lanes / ports),
        false => "10 Gb/sec (4X SDR)".into(),
    };
    (1..=ports).try_for_each(|number| rdma_port(node, tree, &format!("{path}/ports/{number}"), port, &rate))
}

/// As the kernel prints a GUID or a GID.
fn in_groups(bytes: &[u8]) -> String {
    bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect::<Vec<_>>().join(":")
}

fn rdma_port(node: &Node, tree: &mut Tree, path: &str, port: &Port, rate: &str) -> io::Result<()> {
    let is_roce = port.is_roce();
    tree.attributes(
        path,
        &[
            ("state", &if port.up { "4: ACTIVE" } else { "1: DOWN" }),
            (
                "phys_state",
                &if port.up {
                    "5: LinkUp"
                } else if is_roce {
                    "3: Disabled"
                } else {
                    "2: Polling"
                },
            ),
            ("rate", &rate),
            ("lid", &format!("{:#x}", node.lid(port))),
            ("link_layer", &if is_roce { "Ethernet" } else { "InfiniBand" }),
        ],
    )?;
    port_counters::write(node, tree, path, port)?;
    let interface = port.nic.interface.as_ref().filter(|_| is_roce);
    for (index, (gid, kind)) in node.gids(port).iter().enumerate() {
        tree.attributes(&format!("{path}/gids"), &[(&index.to_string(), &in_groups(&gid.octets()))])?;
        tree.attributes(&format!("{path}/gid_attrs/types"), &[(&index.to_string(), kind)])?;
        if let Some(interface) = interface {
            tree.attributes(&format!("{path}/gid_attrs/ndevs"), &[(&index.to_string(), interface)])?;
        }
    }
    Ok(())
}

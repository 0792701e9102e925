//! RDMA adapters, from `/sys/class/infiniband` and `/sys/class/cxi`, and IP interfaces.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use nix::net::if_::InterfaceFlags;
use nix::unistd::{AccessFlags, access};

use super::pci::{Bus, bus_id_of};
use super::{entries, read_number, read_trimmed};
use crate::model::{BusId, Gid, Interface, Moment, Nic, NicKind, Port};

/// `root` holds `sys`, `dev` and `proc`. GIDs are read only before the traffic, and counters not at all.
pub fn read(root: &Path, moment: Moment) -> Vec<Nic> {
    let (class, routed, access) = (root.join("sys/class"), default_routes(root), verbs_access(root));
    let mut nics = Vec::new();
    // A ConnectX-8 adds a device that only manages its planes.
    for (name, folder) in entries(class.join("infiniband")).into_iter().filter(|(name, _)| !name.starts_with("smi")) {
        let adapter = Nic {
            firmware: read_trimmed(folder.join("fw_ver")),
            guid: read_trimmed(folder.join("node_guid")).filter(|guid| is_in_use(guid)),
            physical_function: folder.join("device/physfn").canonicalize().ok().and_then(|path| bus_id_of(&path)),
            accessible: access.get(&name).copied(),
            ..adapter(name, &folder, moment)
        };
        let is_efa = read_trimmed(folder.join("device/vendor")).is_some_and(|vendor| vendor == "0x1d0f");
        for (port, port_folder) in numbered(folder.join("ports")) {
            let kind = match read_trimmed(port_folder.join("link_layer")).as_deref() {
                _ if is_efa => NicKind::Efa,
                Some("InfiniBand") => NicKind::Infiniband,
                Some("Ethernet") => NicKind::Roce,
                _ => NicKind::Unknown,
            };
            // The first GID is that of the port's own interface, which for a bond is the bond.
            let interface = read_trimmed(port_folder.join("gid_attrs/ndevs/0"));
            let default_route = interface.as_ref().is_some_and(|name| routed.contains(name));
            let bond = interface.filter(|_| adapter.name.contains("bond")).map(|name| class.join("net").join(name));
            let megabits =
                bond.and_then(|bond| read_number::<u32>(bond.join("speed"))).filter(|&megabits| megabits > 0);
            let bond_gbit_s = megabits.map(|megabits| f64::from(megabits) / 1000.0);
            nics.push(verbs_port(&port_folder, Nic { port, kind, default_route, bond_gbit_s, ..adapter.clone() }));
        }
    }
    for (name, folder) in entries(class.join("cxi")) {
        let properties = folder.join("device/properties");
        nics.push(Nic {
            port: 1,
            kind: NicKind::Slingshot,
            up: read_number::<u32>(properties.join("link")).map(|link| link == 1),
            rate_gbit_s: read_number::<f64>(properties.join("speed")).map(|megabits| megabits / 1000.0),
            ..adapter(name, &folder, moment)
        });
    }
    nics
}

/// The interfaces that hold a default route.
fn default_routes(root: &Path) -> Vec<String> {
    let interface = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse::<u32>().ok()?, name.to_owned())),
        _ => None,
    };
    // Each data port may have a default route too, with a worse metric.
    let routes = read_trimmed(root.join("proc/net/route")).unwrap_or_default();
    routes
        .lines()
        .filter_map(interface)
        .min_set_by_key(|&(metric, _)| metric)
        .into_iter()
        .map(|(_, name)| name)
        .collect()
}

/// A container sees every adapter in sysfs, but has device files only for those that it was granted.
fn verbs_access(root: &Path) -> BTreeMap<String, bool> {
    let of = |(node, folder): (String, PathBuf)| {
        let allowed = access(&root.join("dev/infiniband").join(node), AccessFlags::R_OK | AccessFlags::W_OK);
        Some((read_trimmed(folder.join("ibdev"))?, allowed.is_ok()))
    };
    entries(root.join("sys/class/infiniband_verbs")).into_iter().filter_map(of).collect()
}

/// In each folder it stops at the first read that is refused. On a restricted function, each such read also writes to
/// the kernel log.
pub fn counters(root: &Path, port: &Port, names: &[&str]) -> BTreeMap<String, u64> {
    let port = root.join(format!("sys/class/infiniband/{}/ports/{}", port.name, port.port));
    let read = |folder: &str| {
        let files = names.iter().map(|&name| (name, port.join(folder).join(name))).filter(|(_, file)| file.exists());
        files.map_while(|(name, file)| Some((name.to_owned(), read_number(file)?))).collect_vec()
    };
    ["counters", "hw_counters"].into_iter().flat_map(read).collect()
}

fn adapter(name: String, folder: &Path, moment: Moment) -> Nic {
    // A sub-function's device is a folder below the PCI function's.
    let bus_id = folder.join("device").canonicalize().ok().and_then(|device| device.ancestors().find_map(bus_id_of));
    Nic { name, moment, bus_id, ..Nic::default() }
}

fn numbered(folder: PathBuf) -> BTreeMap<u32, PathBuf> {
    entries(folder).into_iter().filter_map(|(name, path)| Some((name.parse().ok()?, path))).collect()
}

fn verbs_port(folder: &Path, nic: Nic) -> Nic {
    // The files read `4: ACTIVE` and `400 Gb/sec (4X NDR)`.
    let word = |file: &str| Some(read_trimmed(folder.join(file))?.rsplit(": ").next()?.to_owned());
    let rate = read_trimmed(folder.join("rate")).and_then(|rate| rate.split_whitespace().next()?.parse().ok());
    let state = word("state");

    Nic {
        up: state.as_ref().map(|state| state.starts_with("ACTIVE")),
        state,
        physical_state: word("phys_state"),
        rate_gbit_s: rate,
        gids: if nic.kind == NicKind::Roce && nic.moment == Moment::Before { gids(folder) } else { Vec::new() },

        ..nic
    }
}

/// An unset GID or GUID is all zeros.
fn is_in_use(address: &str) -> bool {
    address.contains(|c| c != '0' && c != ':')
}

fn gids(port: &Path) -> Vec<Gid> {
    let gid = |(index, path): (u32, PathBuf)| {
        let address = read_trimmed(path).filter(|address| is_in_use(address))?;
        Some(Gid { index, address, kind: read_trimmed(port.join(format!("gid_attrs/types/{index}"))) })
    };
    numbered(port.join("gids")).into_iter().filter_map(gid).collect()
}

/// The names of the ports that only steer the NVSwitches of a board from Blackwell on.
///
/// Their card's product data marks them. It is slow to read and needs root, so only slow InfiniBand ports beside such
/// GPUs are asked, and where it cannot be read their shape decides.
pub fn management_ports(root: &Path, nics: &[Nic], bus: &Bus) -> Vec<String> {
    const FIRST_BLACKWELL_ID: u16 = 0x2900;
    const RATE_GBIT_S: f64 = 100.0;
    const FUNCTIONS: usize = 4;
    const GPUS_ON_A_BOARD: usize = 8;
    let gpus = bus.devices().filter(|device| device.is_gpu() && device.device >= Some(FIRST_BLACKWELL_ID)).count();
    let mut cards = BTreeMap::<_, Vec<&Nic>>::new();
    for nic in nics.iter().filter(|nic| gpus > 0 && nic.kind == NicKind::Infiniband) {
        if let Some(bus_id) = nic.bus_id.filter(|_| nic.rate_gbit_s <= Some(RATE_GBIT_S)) {
            cards.entry(BusId { function: 0, ..bus_id }).or_default().push(nic);
        }
    }
    let steers_switches = |ports: &Vec<&Nic>| {
        let product_data =
            |nic: &&Nic| fs::read(root.join("sys/class/infiniband").join(&nic.name).join("device/vpd")).ok();
        let mut readable = ports.iter().filter_map(product_data).peekable();
        if readable.peek().is_some() {
            return readable.any(|data| memchr::memmem::find(&data, b"SW_MNG").is_some());
        }
        ports.len() == FUNCTIONS
            || gpus == GPUS_ON_A_BOARD && ports.iter().all(|nic| nic.rate_gbit_s == Some(RATE_GBIT_S))
    };
    cards.into_values().filter(steers_switches).flatten().map(|nic| nic.name.clone()).collect()
}

/// In the order of each one's first IP address, which is how NCCL meets them; those without an address come last.
pub fn interfaces() -> nix::Result<Vec<Interface>> {
    let ip = |entry: &nix::ifaddrs::InterfaceAddress| {
        let address = entry.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().to_string());
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().to_string()))
    };
    let mut listed: Vec<_> = nix::ifaddrs::getifaddrs()?.map(|entry| (ip(&entry), entry)).collect();
    listed.sort_by_key(|(address, _)| address.is_none());
    let mut interfaces: Vec<Interface> = Vec::new();
    for (address, entry) in listed {
        match interfaces.iter_mut().find(|known| known.name == entry.interface_name) {
            Some(known) => known.addresses.extend(address),
            None => interfaces.push(Interface {
                name: entry.interface_name,
                running: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
                addresses: address.into_iter().collect(),
            }),
        }
    }
    Ok(interfaces)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::sysroot::TestTree;

    fn add_port(tree: &TestTree, name: &str, address: &str, layer: &str, rate: &str) {
        let port = format!("sys/class/infiniband/{name}/ports/1");
        tree.write(
            &port,
            &[("state", "4: ACTIVE"), ("phys_state", "5: LinkUp"), ("link_layer", layer), ("rate", rate)],
        );
        tree.write(&format!("devices/{address}"), &[("vendor", "0x15b3")]);
        tree.link(&format!("sys/class/infiniband/{name}/device"), &format!("devices/{address}"));
    }

    #[test]
    fn each_kind_of_port_is_read() {
        let tree = TestTree::empty();
        add_port(&tree, "mlx5_10", "0000:0a:00.0", "InfiniBand", "2.5 Gb/sec (1X SDR)");
        add_port(&tree, "mlx5_9", "0000:09:00.0", "Ethernet", "200 Gb/sec (4X HDR)");
        add_port(&tree, "rdmap16s27", "0000:10:1b.0", "Unknown", "100 Gb/sec (4X EDR)");
        tree.write("devices/0000:10:1b.0", &[("vendor", "0x1d0f")]);
        let gids = [("gids/0", "0000:0000"), ("gids/3", "0000:ffff"), ("gid_attrs/types/3", "RoCE v2")];
        tree.write("sys/class/infiniband/mlx5_9/ports/1", &gids);
        tree.write("sys/class/cxi/cxi0/device/properties", &[("link", "0"), ("speed", "200000")]);
        let nics = read(&tree.path(""), Moment::Before);
        assert_eq!(
            nics.iter().map(|nic| (nic.kind, nic.up.unwrap(), nic.rate_gbit_s.unwrap())).collect::<Vec<_>>(),
            [
                (NicKind::Roce, true, 200.0),
                (NicKind::Infiniband, true, 2.5),
                (NicKind::Efa, true, 100.0),
                (NicKind::Slingshot, false, 200.0)
            ]
        );
        assert_eq!(nics[0].gids, [Gid { index: 3, address: "0000:ffff".into(), kind: Some("RoCE v2".into()) }]);
        assert_eq!((nics[0].bus_id, nics[0].physical_state.as_deref()), ("09:00.0".parse().ok(), Some("LinkUp")));
    }

    #[test]
    fn management_ports_are_known_by_their_mark_or_without_root_by_their_shape() {
        let tree = TestTree::empty();
        for function in 0..4 {
            add_port(&tree, &format!("mlx5_{function}"), &format!("0000:05:00.{function}"), "InfiniBand", "100 Gb/sec");
        }
        add_port(&tree, "mlx5_4", "0000:06:00.0", "InfiniBand", "400 Gb/sec");
        let count = |gpu: &str| {
            tree.write("bus/0000:1a:00.0", &[("vendor", "0x10de"), ("class", "0x030200"), ("device", gpu)]);
            let root = tree.path("");
            management_ports(&root, &read(&root, Moment::Before), &Bus::scan(&tree.path("bus"), &[])).len()
        };
        assert_eq!((count("0x2330"), count("0x2901")), (0, 4));
        tree.write("devices/0000:05:00.0", &[("vpd", "MODL=CX7")]);
        assert_eq!(count("0x2901"), 0);
        tree.write("devices/0000:05:00.1", &[("vpd", "SMDL=SW_MNG")]);
        assert_eq!(count("0x2901"), 4);
    }

    #[test]
    fn virtual_functions_bonds_routes_and_device_files_are_read() {
        let tree = TestTree::empty();
        for (name, address) in [("smi0", "0000:09:00.0"), ("mlx5_1", "0000:09:00.2"), ("mlx5_bond_0", "0000:09:00.0")] {
            add_port(&tree, name, address, "Ethernet", "200 Gb/sec");
        }
        tree.link("devices/0000:09:00.2/physfn", "devices/0000:09:00.0");
        let ndevs = [("mlx5_1/ports/1/gid_attrs/ndevs/0", "eth1"), ("mlx5_bond_0/ports/1/gid_attrs/ndevs/0", "bond0")];
        tree.write("sys/class/infiniband", &ndevs);
        tree.write("sys/class/infiniband_verbs", &[("uverbs0/ibdev", "mlx5_bond_0"), ("uverbs1/ibdev", "mlx5_1")]);
        let routes = "bond0 00000000 0100A8C0 0003 0 0 900 00000000\neth1 00000000 0100000A 0003 0 0 100 00000000";
        tree.write(
            "",
            &[("dev/infiniband/uverbs0", ""), ("sys/class/net/bond0/speed", "400000"), ("proc/net/route", routes)],
        );

        let nics = read(&tree.path(""), Moment::Before);
        let seen = nics.iter().map(|nic| (nic.wire_owner(), nic.wire_gbit_s(), nic.accessible, nic.default_route));
        let owner = "09:00.0".parse().ok();
        assert_eq!(
            seen.collect_vec(),
            [(owner, Some(200.0), Some(false), true), (owner, Some(400.0), Some(true), false)]
        );
    }

    #[test]
    fn counters_are_read_up_to_the_first_that_is_refused() {
        let tree = TestTree::empty();
        let files = [("link_downed", "2"), ("link_error_recovery/unreadable", ""), ("port_rcv_errors", "0")];
        tree.write("sys/class/infiniband/mlx5_0/ports/1/counters", &files);
        tree.write("sys/class/infiniband/mlx5_0/ports/1/hw_counters", &[("packet_seq_err", "5")]);
        let read = counters(
            &tree.path(""),
            &Port { name: "mlx5_0".into(), port: 1 },
            &crate::model::counter::PORT_ALL.concat(),
        );
        assert_eq!(read, [("link_downed".into(), 2), ("packet_seq_err".into(), 5)].into());
    }
}

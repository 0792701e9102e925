//! The file that `topo generate --map` reads: a host's bus id and the guest's on each line.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};

use crate::model::{Branch, BusId, PciTree, Role};

#[derive(Debug, PartialEq)]
pub struct Passed {
    pub guest: BusId,
    pub line: usize,
}

/// By the host's bus id.
type BusMap = BTreeMap<BusId, Passed>;

pub fn parse(path: &str, text: &str) -> Result<BusMap> {
    let (mut map, mut guests) = (BusMap::new(), BTreeSet::new());
    for (line, content) in (1..).zip(text.split(if text.contains('\n') { '\n' } else { '\r' })) {
        let content = content.split('#').next().unwrap_or_default();
        let separates = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '=' | '-' | '>' | '"');
        let bus_id = |word: &str| {
            word.parse::<BusId>().ok().filter(|id| id.device < 32 && id.function < 8).ok_or_else(|| {
                anyhow!("{path}:{line}: \"{word:.40}\" is not a bus id such as 0000:5d:00.0; a title or comment starts with #")
            })
        };
        let ids = content.split(separates).filter(|word| !word.is_empty()).take(3).map(bus_id);
        let (host, guest) = match ids.collect::<Result<Vec<_>>>()?[..] {
            [] => continue,
            [host, guest] => (host, guest),
            _ => bail!("{path}:{line}: expected two bus ids, the host's and then the guest's"),
        };
        ensure!(map.insert(host, Passed { guest, line }).is_none(), "{path}:{line}: the host's {host} is mapped twice");
        ensure!(guests.insert(guest), "{path}:{line}: the guest's {guest} is given to two devices");
    }
    ensure!(!map.is_empty(), "{path} maps no bus id");
    Ok(map)
}

/// The host's tree as the guest should see it. Devices that are not mapped are not passed through, and so are left out.
pub fn apply(path: &str, map: &BusMap, tree: &mut PciTree) -> Result<()> {
    let leaves = tree.leaves();
    let known: BTreeSet<_> =
        leaves.iter().flat_map(|leaf| leaf.switches.iter().chain([&leaf.device])).map(|it| it.bus_id).collect();
    if let Some((host, passed)) = map.iter().find(|(host, _)| !known.contains(&Some(**host))) {
        bail!("{path}:{}: the host has no GPU, RDMA NIC or switch at {host}; its id comes first", passed.line);
    }
    let taken = |id: &BusId| map.values().any(|passed| passed.guest == *id);
    let id = |bus, device| BusId { domain: BusId::INVENTED_DOMAIN, bus, device, function: 0 };
    let mut invented =
        (0..=0xff).rev().flat_map(|bus| (1..32).map(move |device| id(bus, device))).filter(|id| !taken(id));
    tree.roots.retain_mut(|root| {
        // The guest numbers its CPUs itself, and NCCL reads them there.
        root.cpus = None;
        rename(&mut root.children, map, &mut invented);
        !root.children.is_empty()
    });
    ensure!(!tree.roots.is_empty(), "{path} maps no GPU or NIC");
    Ok(())
}

fn rename(branches: &mut Vec<Branch>, map: &BusMap, invented: &mut impl Iterator<Item = BusId>) {
    branches.retain_mut(|branch| {
        rename(&mut branch.children, map, invented);
        let mapped = branch.bus_id.and_then(|host| map.get(&host)).map(|passed| passed.guest);
        branch.bus_id = match branch.role {
            Role::Switch if branch.children.is_empty() => None,
            Role::Switch => mapped.or_else(|| invented.next()),
            _ => mapped,
        };
        branch.bus_id.is_some()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_separators_give_the_same_map() {
        let plain = parse("m", "# host guest\n0000:1a:00.0 0001:00:01.0\n").unwrap();
        for line in ["1A:00.0 -> 0001:00:01.0\r", "00000000:1a:00.0,0001:00:01.0", "\t1a:00.0=1:0:1.0 # GPU"] {
            assert_eq!(parse("m", &format!("\n{line}\n")).unwrap(), plain, "{line}");
        }
    }

    #[test]
    fn lines_may_end_in_cr() {
        assert_eq!(parse("m", "# ids\r1a:00.0 01:00.0\r1b:00.0 02:00.0\r").unwrap().len(), 2);
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, message) in [
            ("host,guest", "m:1: \"host\" is not a bus id"),
            ("\n1a:00.0", "m:2: expected two"),
            ("1a:00.0 01:00.0\n1a:00.0 02:00.0", "m:2: the host's 0000:1a:00.0 is mapped twice"),
            ("1a:00.0 01:00.0\n1b:00.0 01:00.0", "m:2: the guest's"),
            ("# nothing", "maps no bus id"),
        ] {
            assert!(parse("m", text).unwrap_err().to_string().contains(message), "{text}");
        }
    }
}

//! How NCCL would set up a connection under the user's settings. Any other choice would test a path that no job takes.

use std::net::{IpAddr, Ipv6Addr};

use crate::model::{Facts, Gid, NcclVersion, Nic, VerbsOptions};
use crate::parse::settings::integer;

pub const GID_INDEX: &str = "NCCL_IB_GID_INDEX";
/// Earlier releases take index 0.
pub const FIRST_TO_SEARCH_GIDS: NcclVersion = NcclVersion::new(2, 21, 5);

fn text<'a>(facts: &'a Facts, name: &str) -> Option<&'a str> {
    facts.literal_setting(name).map(|setting| setting.value.as_str())
}

/// A negative value asks for the default.
fn number(facts: &Facts, name: &str) -> Option<i64> {
    text(facts, name).and_then(integer).filter(|&number| number >= 0)
}

/// The setting that keeps NCCL off InfiniBand and RoCE, if one does.
pub fn turned_off_by(facts: &Facts) -> Option<&'static str> {
    if text(facts, "NCCL_IB_DISABLE").and_then(integer).is_some_and(|value| value != 0) {
        return Some("NCCL_IB_DISABLE");
    }
    text(facts, "NCCL_NET").filter(|network| !network.to_uppercase().starts_with("IB")).map(|_| "NCCL_NET")
}

/// Values are cut to their fields' widths, as they are in NCCL.
pub fn options(facts: &Facts) -> VerbsOptions {
    let is_on = |name| number(facts, name) != Some(0);
    VerbsOptions {
        traffic_class: number(facts, "NCCL_IB_TC").unwrap_or(0) as u8,
        service_level: number(facts, "NCCL_IB_SL").unwrap_or(0) as u8,
        pkey_index: number(facts, "NCCL_IB_PKEY").unwrap_or(0) as u16,
        relaxed_ordering: is_on("NCCL_IB_PCI_RELAXED_ORDERING"),
        dma_buf: is_on("NCCL_DMABUF_ENABLE"),
        data_direct: is_on("NCCL_IB_DATA_DIRECT"),
    }
}

pub fn given_gid_index(facts: &Facts) -> Option<i64> {
    number(facts, GID_INDEX)
}

/// The entry that NCCL takes on a RoCE port. `version` is `None` where no NCCL was found.
pub fn gid_index(facts: &Facts, nic: &Nic, version: Option<NcclVersion>) -> i64 {
    let searches = version.is_none_or(|version| version >= FIRST_TO_SEARCH_GIDS);
    given_gid_index(facts).unwrap_or_else(|| if searches { search(facts, nic).into() } else { 0 })
}

/// From index 0, NCCL moves on to the first entry of the wanted family, and then to a routable one of the wanted RoCE
/// version. Both must be in the wanted range.
fn search(facts: &Facts, nic: &Nic) -> u32 {
    let wants_ipv6 = text(facts, "NCCL_IB_ADDR_FAMILY") == Some("AF_INET6");
    let wanted_version = number(facts, "NCCL_IB_ROCE_VERSION_NUM").unwrap_or(2);
    let range = text(facts, "NCCL_IB_ADDR_RANGE").and_then(|range| address_range(range, wants_ipv6));
    let address = |gid: &Gid| gid.address.parse().unwrap_or(Ipv6Addr::UNSPECIFIED);
    let has_family = |gid: &Gid| address(gid).to_ipv4_mapped().is_none() == wants_ipv6;
    let is_routable = |gid: &Gid| !address(gid).is_unspecified() && !address(gid).is_unicast_link_local();
    let has_version = |gid: &Gid| gid.kind.as_ref().is_some_and(|kind| kind.ends_with(&format!("v{wanted_version}")));
    let is_in_range =
        |gid: &Gid| range.is_none_or(|(base, bits)| (base.to_bits() ^ address(gid).to_bits()).leading_zeros() >= bits);
    let empty = Gid::default();
    let first = nic.gids.first().filter(|gid| gid.index == 0).unwrap_or(&empty);
    let is_better = |new: &Gid, old: &Gid| {
        !has_family(old) || is_routable(new) && has_version(new) && !(is_routable(old) && has_version(old))
    };
    let candidates = nic.gids.iter().filter(|gid| gid.index > 0 && has_family(gid) && is_in_range(gid));
    candidates.fold(first, |old, new| if is_better(new, old) { new } else { old }).index
}

/// Gives `10.1.0.0/16` as a GID and the number of its leading bits that count. NCCL ignores a range that it cannot use.
fn address_range(text: &str, ipv6: bool) -> Option<(Ipv6Addr, u32)> {
    let (base, bits) = text.split_once('/')?;
    match (base.parse().ok()?, bits.parse::<u8>().ok()?.into()) {
        (IpAddr::V4(base), bits @ ..=32) if !ipv6 => Some((base.to_ipv6_mapped(), 96 + bits)),
        (IpAddr::V6(base), bits @ ..=128) if ipv6 => Some((base, bits)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::analysis::adapters::tests::{machine, set};

    #[test]
    fn the_gid_follows_the_settings_and_the_release() {
        let addresses = ["fe80::1", "::ffff:10.1.0.7", "::ffff:10.2.0.7", "fd00::7"];
        let entries = addresses.into_iter().cartesian_product(["IB/RoCE v1", "RoCE v2"]).zip(0..);
        let gids =
            entries.map(|((address, kind), index)| Gid { index, address: address.into(), kind: Some(kind.into()) });
        let nic = Nic { gids: gids.collect(), ..Nic::default() };
        for (name, value, index) in [
            (GID_INDEX, "-1", 3),
            (GID_INDEX, "9", 9),
            ("NCCL_IB_ROCE_VERSION_NUM", "1", 2),
            ("NCCL_IB_ADDR_RANGE", "10.2.0.0/16", 5),
            ("NCCL_IB_ADDR_RANGE", "10.3.0.0/16", 0),
            ("NCCL_IB_ADDR_RANGE", "10.2.0.0/40", 3),
            ("NCCL_IB_ADDR_FAMILY", "AF_INET6", 7),
        ] {
            let mut node = machine(0, 0, 0);
            set(&mut node, name, value);
            assert_eq!(gid_index(&node.facts, &nic, None), index, "{name}={value}");
        }
        assert_eq!(gid_index(&Facts::default(), &nic, Some(NcclVersion::new(2, 20, 5))), 0);
    }
}

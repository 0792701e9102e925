//! The names of the error counters in `GpuState`, `PciState` and `Nic`.

use std::collections::BTreeMap;

use super::MemoryHealth;

pub const PCIE_REPLAY: &str = "pcie-replay";
pub const AER_CORRECTABLE: &str = "aer-correctable";
pub const AER_NONFATAL: &str = "aer-nonfatal";
pub const AER_FATAL: &str = "aer-fatal";

/// Starts the name of every NVLink counter.
pub const NVLINK: &str = "nvlink-";
pub const NVLINK_REPLAY: &str = "nvlink-replay";
pub const NVLINK_RECOVERY: &str = "nvlink-recovery";
pub const NVLINK_FAILED_RECOVERY: &str = "nvlink-failed-recovery";
pub const NVLINK_CRC: &str = "nvlink-crc";

pub const ECC_UNCORRECTED: &str = "ecc-uncorrected";
pub const ECC_CORRECTED: &str = "ecc-corrected";
pub const SRAM_UNCORRECTED: &str = "sram-uncorrected";
pub const SRAM_CORRECTED: &str = "sram-corrected";
pub const REMAPPED_UNCORRECTED: &str = "remapped-uncorrected";
pub const REMAPPED_CORRECTED: &str = "remapped-corrected";
pub const OUTLAST_A_REBOOT: [&str; 2] = [REMAPPED_UNCORRECTED, REMAPPED_CORRECTED];

/// Those of a GPU's memory counts that are known.
pub fn of_memory(memory: &MemoryHealth) -> impl Iterator<Item = (String, u64)> {
    let all = [
        (ECC_UNCORRECTED, memory.volatile_uncorrected),
        (ECC_CORRECTED, memory.volatile_corrected),
        (SRAM_UNCORRECTED, memory.sram_uncorrected),
        (SRAM_CORRECTED, memory.sram_corrected),
        (REMAPPED_UNCORRECTED, memory.remapped_uncorrected),
        (REMAPPED_CORRECTED, memory.remapped_corrected),
    ];
    all.into_iter().filter_map(|(name, count)| Some((name.into(), count?)))
}

/// One link's share of a GPU's total. It is left out while it is 0.
pub fn on_link(name: &str, link: u32) -> String {
    format!("{name}.{link}")
}

/// The reverse of [`on_link`].
pub fn link_of(key: &str) -> Option<(&str, u32)> {
    let (name, link) = key.rsplit_once('.')?;
    Some((name, link.parse().ok()?))
}

/// What a link may have after FEC. It is ibdiagnet's default limit.
pub const HIGHEST_BIT_ERROR_RATE: f64 = 1e-12;

/// A rise means that a port's link dropped.
pub const PORT_FLAPS: &[&str] = &["link_downed"];
pub const PORT_SYMBOL_ERRORS: &str = "symbol_error";
/// A rise means damage on the wire.
pub const PORT_DAMAGE: &[&str] = &[PORT_SYMBOL_ERRORS, "link_error_recovery", "port_rcv_errors"];
/// RDMA packets that arrived with a wrong checksum.
pub const PORT_BAD_CHECKSUMS: &[&str] = &["rx_icrc_encapsulated"];
/// Packets that a sender had to send again, by mlx5's names and then Soft-RoCE's. The healthy partner of a bad cable
/// counts them too.
pub const PORT_LOSS: &[&str] = &[
    "packet_seq_err",
    "implied_nak_seq_err",
    "local_ack_timeout_err",
    "roce_adp_retrans",
    "rcvd_seq_err",
    "completer_retry_err",
];
/// Those of them that the receiver's own answer raises, and which so prove that some packets arrived.
pub const PORT_GAPS: &[&str] = &["packet_seq_err", "implied_nak_seq_err", "rcvd_seq_err"];
/// Transfers that ran out of retries.
pub const PORT_GAVE_UP: &[&str] = &["req_transport_retries_exceeded", "retry_exceeded_err"];
/// Congestion, and loss as the receiver sees it. These are recorded and not judged.
pub const PORT_RECORDED: &[&str] = &[
    "port_xmit_discards",
    "port_xmit_wait",
    "np_ecn_marked_roce_packets",
    "np_cnp_sent",
    "rp_cnp_handled",
    "out_of_sequence",
    "out_of_seq_request",
];

pub const PORT_ALL: [&[&str]; 6] =
    [PORT_FLAPS, PORT_DAMAGE, PORT_BAD_CHECKSUMS, PORT_LOSS, PORT_GAVE_UP, PORT_RECORDED];

/// InfiniBand's error counters have 8 or 16 bits and stop at their highest value, which then hides any rise.
pub fn is_at_its_ceiling(name: &str, value: u64) -> bool {
    match name {
        "link_downed" | "link_error_recovery" => value == u64::from(u8::MAX),
        "symbol_error" | "port_rcv_errors" => value == u64::from(u16::MAX),
        _ => false,
    }
}

/// The counters that rose, and by how much. A link's share that only the later sample has started from 0.
pub fn rises<'a>(before: &BTreeMap<String, u64>, after: &'a BTreeMap<String, u64>) -> BTreeMap<&'a str, u64> {
    let start = |name: &str| {
        let total = link_of(name).map(|(total, _)| total);
        before.get(name).copied().or(total.filter(|total| before.contains_key(*total)).map(|_| 0))
    };
    let rise = |(name, count): (&'a String, &u64)| Some((name.as_str(), count.checked_sub(start(name)?)?));
    after.iter().filter_map(rise).filter(|&(_, rise)| rise > 0).collect()
}

/// The same over a time in which a part may have been reset. A counter that fell has then counted all that it shows.
pub fn rises_across_resets<'a>(
    before: &BTreeMap<String, u64>,
    after: &'a BTreeMap<String, u64>,
) -> BTreeMap<&'a str, u64> {
    let has_fallen = |&(name, &count): &(&String, &u64)| count > 0 && before.get(name) > Some(&count);
    let restarted = after.iter().filter(has_fallen).map(|(name, &count)| (name.as_str(), count));
    rises(before, after).into_iter().chain(restarted).collect()
}

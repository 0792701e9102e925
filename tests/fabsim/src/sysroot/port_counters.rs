//! A port's `counters` and `hw_counters`.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use super::tree::{Tree, replace};
use crate::node::{Node, Port};
use crate::spec::{Kind, When};

const QUIET_COUNTERS: [&str; 4] =
    ["link_error_recovery", "port_rcv_errors", "port_xmit_discards", "local_link_integrity_errors"];
const QUIET_HW_COUNTERS: [&str; 4] =
    ["rx_icrc_encapsulated", "np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled"];
const PACKET_BYTES: u64 = 4096;
/// A lossy cable drops one packet in a hundred.
const BYTES_PER_LOSS: u64 = 100 * PACKET_BYTES;
/// What a port had carried each way before the command began.
const EARLIER_BYTES: u64 = 28 << 20;
/// The packets that a cable lost each way before the command began, if it was lossy then.
const EARLIER_LOSSES: u64 = 48_213;

pub fn write(node: &Node, tree: &mut Tree, path: &str, port: &Port) -> io::Result<()> {
    let is_saturated = node.wire_has(port, Kind::SaturatedCounters);
    let counters = format!("{path}/counters");
    tree.attributes(
        &counters,
        &[
            ("symbol_error", &if is_saturated { u16::MAX } else { 0 }),
            ("link_downed", &if is_saturated { u8::MAX } else { 0 }),
            // Waiting to send is congestion, which healthy ports have.
            ("port_xmit_wait", &90_417),
        ],
    )?;
    for (name, count) in traffic(node, port) {
        tree.file(&format!("{counters}/{name}"), format!("{count}\n"))?;
    }
    QUIET_COUNTERS.iter().try_for_each(|name| tree.file(&format!("{counters}/{name}"), "0\n"))?;
    tree.folder(&format!("{path}/hw_counters"))?;
    let mut counts = QUIET_HW_COUNTERS.map(|name| (name, 0)).into_iter().chain(transport_errors(node, port));
    counts.try_for_each(|(name, count)| tree.file(&format!("{path}/hw_counters/{name}"), format!("{count}\n")))
}

/// Data is counted in words of four bytes.
fn traffic(node: &Node, port: &Port) -> [(&'static str, u64); 4] {
    let counters = &node.shared.ports[port.index];
    let [sent, received] = [&counters.sent_bytes, &counters.received_bytes].map(|own| EARLIER_BYTES + own.load(SeqCst));
    [
        ("port_xmit_data", sent / 4),
        ("port_rcv_data", received / 4),
        ("port_xmit_packets", sent.div_ceil(PACKET_BYTES)),
        ("port_rcv_packets", received.div_ceil(PACKET_BYTES)),
    ]
}

/// Brings the file at `path` up to date, if it counts a port's traffic. Writing at each transfer would cost too much.
pub fn refresh_traffic(node: &Node, path: &Path) -> io::Result<()> {
    let adapter = path.iter().nth_back(4).unwrap_or_default();
    let ports = node.ports.iter().filter(|port| adapter == port.nic.name.as_str());
    let Some((_, count)) = ports.flat_map(|port| traffic(node, port)).find(|(name, _)| path.ends_with(name)) else {
        return Ok(());
    };
    let lock = fs::File::open(path.with_file_name(""))?;
    lock.lock()?;
    replace(path, &format!("{count}\n"))
}

fn transport_errors(node: &Node, port: &Port) -> [(&'static str, u64); 5] {
    let counters = &node.shared.ports[port.index];
    let earlier = if node.wire_has_at(port, Kind::PacketLoss, When::Before) { EARLIER_LOSSES } else { 0 };
    let lost = earlier + counters.lossy_bytes_requested.load(SeqCst).div_ceil(BYTES_PER_LOSS);
    let timeouts = counters.timeouts.load(SeqCst);
    [
        ("packet_seq_err", lost),
        // Most losses show as a gap in the sequence before any timer runs out.
        ("local_ack_timeout_err", lost.div_ceil(16) + timeouts),
        ("roce_adp_retrans", lost.div_ceil(4)),
        ("out_of_sequence", earlier + counters.lossy_bytes_answered.load(SeqCst).div_ceil(BYTES_PER_LOSS)),
        ("req_transport_retries_exceeded", timeouts),
    ]
}

pub fn refresh_transport_errors(node: &Node, port: &Port) -> io::Result<()> {
    let folder = node.file(&format!("/sys/class/infiniband/{}/ports/1/hw_counters", port.nic.name));
    // Without the lock, an older value could replace a newer one.
    let lock = fs::File::open(&folder)?;
    lock.lock()?;
    let mut risen = transport_errors(node, port).into_iter().filter(|(_, count)| *count > 0);
    risen.try_for_each(|(name, count)| replace(&folder.join(name), &format!("{count}\n")))
}

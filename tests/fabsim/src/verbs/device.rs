//! Adapters, their ports and protection domains.

use std::ffi::{CStr, c_char, c_int};

use super::*;
use crate::ffi::{Out, c_array};
use crate::process::node;

const OPEN_SECONDS: f64 = 10e-3;

pub(super) fn gid_table_length(port: &Port) -> c_int {
    if port.is_roce() { 255 } else { 8 }
}

pub(super) fn pkey_table_length(port: &Port) -> u16 {
    if port.is_roce() { 1 } else { 128 }
}

pub extern "C" fn ibv_get_device_list(count: Out<c_int>) -> Handle {
    let mut verbs = verbs();
    let add = |port: &'static Port| {
        let (name, verbs_name) = (&port.nic.name, format!("uverbs{}", port.index));
        let shown = abi::Device {
            operations: [0; 2],
            node_type: 1,
            transport_type: 0,
            name: c_array(name),
            verbs_name: c_array(&verbs_name),
            verbs_path: c_array(&format!("/sys/class/infiniband_verbs/{verbs_name}")),
            path: c_array(&format!("/sys/class/infiniband/{name}")),
        };
        verbs.devices.add(shown, Device { port, is_listed: true })
    };
    let devices: Vec<_> = node().verbs_ports().map(add).collect();
    if let Some(count) = count {
        count.write(devices.len() as c_int);
    }
    let list = [&devices[..], &[NULL]].concat().leak().as_ptr() as Handle;
    verbs.lists.insert(list, devices);
    list
}

pub extern "C" fn ibv_free_device_list(list: Handle) {
    let (mut verbs, call) = (verbs(), "ibv_free_device_list");
    let devices = verbs.lists.remove(&list).unwrap_or_else(|| Objects::<Device>::missing(list, call));
    devices.into_iter().for_each(|device| verbs.devices.get(device, call).is_listed = false);
}

impl Verbs {
    /// A device outlives its list only while it is open.
    pub(super) fn port_of_device(&mut self, device: Handle, call: &str) -> &'static Port {
        let Device { port, is_listed } = *self.devices.get(device, call);
        if !is_listed && !self.contexts.any(|context| context.device == device) {
            reject(format_args!("{call}: the list that held {} was freed", port.nic.name));
        }
        port
    }
}

pub extern "C" fn ibv_get_device_name(device: Handle) -> *const c_char {
    verbs().port_of_device(device, "ibv_get_device_name");
    (device + std::mem::offset_of!(abi::Device, name)) as *const c_char
}

pub extern "C" fn ibv_open_device(device: Handle) -> Handle {
    let mut verbs = verbs();
    let port = verbs.port_of_device(device, "ibv_open_device");
    if !port.can_open {
        return null_with(libc::ENOENT);
    }
    let mut operations = [0; 32];
    operations[abi::POLL_CQ] = post::poll_cq as *const () as usize;
    operations[abi::POST_SEND] = post::post_send as *const () as usize;
    operations[abi::POST_RECV] = post::post_recv as *const () as usize;
    spend(OPEN_SECONDS);
    let shown = abi::Context { device, operations, command_fd: -1, async_fd: -1, completion_vectors: 1, rest: [0; 6] };
    verbs.contexts.add(shown, Context { device, port })
}

pub extern "C" fn ibv_close_device(context: Handle) -> c_int {
    let mut verbs = verbs();
    verbs.contexts.remove(context, "ibv_close_device");
    if verbs.domains.any(|own| own.context == context) || verbs.queues.any(|own| own.context == context) {
        reject("ibv_close_device while a protection domain or a completion queue is in use");
    }
    spend(COMMAND_SECONDS);
    0
}

pub extern "C" fn ibv_query_port(context: Handle, number: u8, out: Out<abi::PortAttributes>) -> c_int {
    let port = verbs().contexts.get(context, "ibv_query_port").port;
    let Some(out) = out.filter(|_| number == 1) else { return fail(libc::EINVAL) };
    // XDR does not fit in this field, which then shows NDR.
    let (width, speed) = match port.nic.gbit {
        _ if !port.up => (2, 1),
        ..=25 => (1, 32),
        26..=100 => (2, 32),
        101..=200 => (2, 64),
        _ => (2, 128),
    };
    out.write(abi::PortAttributes {
        state: if port.up { 4 } else { 1 },
        max_mtu: abi::MTU_4096,
        active_mtu: abi::MTU_4096,
        gid_table_length: gid_table_length(port),
        longest_message: abi::LONGEST_MESSAGE,
        pkey_table_length: pkey_table_length(port),
        lid: node().lid(port),
        manager_lid: (port.up && !port.is_roce()).into(),
        width,
        speed,
        physical_state: if port.up { 5 } else { 2 + u8::from(port.is_roce()) },
        link_layer: if port.is_roce() { 2 } else { 1 },
        // Ethernet needs a global route header.
        flags: port.is_roce().into(),
        ..Default::default()
    });
    0
}

/// An empty entry reads as zeros.
pub extern "C" fn ibv_query_gid(context: Handle, number: u8, index: c_int, out: Out<[u8; 16]>) -> c_int {
    let port = verbs().contexts.get(context, "ibv_query_gid").port;
    let Some(out) = out.filter(|_| number == 1 && (0..gid_table_length(port)).contains(&index)) else {
        fail(libc::EINVAL);
        return -1;
    };
    out.write(node().gids(port).get(index as usize).map_or([0; 16], |(gid, _)| gid.octets()));
    0
}

pub extern "C" fn ibv_alloc_pd(context: Handle) -> Handle {
    let mut verbs = verbs();
    let port = verbs.contexts.get(context, "ibv_alloc_pd").port;
    spend(COMMAND_SECONDS);
    verbs.domains.add(abi::Domain { context, handle: 0 }, Domain { context, port })
}

pub extern "C" fn ibv_dealloc_pd(domain: Handle) -> c_int {
    let mut verbs = verbs();
    verbs.domains.remove(domain, "ibv_dealloc_pd");
    if verbs.regions.any(|own| own.record.domain == domain) || verbs.pairs.any(|own| own.record.domain == domain) {
        reject("ibv_dealloc_pd while a memory region or a queue pair is in use");
    }
    spend(COMMAND_SECONDS);
    0
}

pub extern "C" fn ibv_wc_status_str(status: c_int) -> *const c_char {
    let text: &CStr = match status {
        0 => c"success",
        1 => c"local length error",
        4 => c"local protection error",
        5 => c"Work Request Flushed Error",
        9 => c"remote invalid request error",
        10 => c"remote access error",
        12 => c"transport retry counter exceeded",
        _ => c"unknown",
    };
    text.as_ptr()
}

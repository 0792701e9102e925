//! The structs and numbers of libibverbs. Fields that fabsim does not use are padding.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;

pub const LOCAL_WRITE: u32 = 1;
pub const REMOTE_WRITE: u32 = 2;
pub const REMOTE_READ: u32 = 4;
pub const REMOTE_ATOMIC: u32 = 8;

pub const RESET: u32 = 0;
pub const INIT: u32 = 1;
pub const READY_TO_RECEIVE: u32 = 2;
pub const READY_TO_SEND: u32 = 3;
pub const ERROR: u32 = 6;

pub const MTU_4096: u32 = 5;
pub const LONGEST_MESSAGE: u32 = 1 << 30;

/// How a request ends.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Outcome {
    Success = 0,
    LocalLength = 1,
    LocalProtection = 4,
    Flushed = 5,
    InvalidRequest = 9,
    RemoteAccess = 10,
    RetriesExceeded = 12,
}

#[repr(C)]
pub struct Device {
    pub operations: [usize; 2],
    pub node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
    pub verbs_name: [c_char; 64],
    pub verbs_path: [c_char; 256],
    pub path: [c_char; 256],
}

#[repr(C)]
pub struct Context {
    pub device: usize,
    pub operations: [usize; 32],
    pub command_fd: c_int,
    pub async_fd: c_int,
    pub completion_vectors: c_int,
    pub rest: [u64; 6],
}

/// Places in `Context::operations`.
pub const POLL_CQ: usize = 11;
pub const POST_SEND: usize = 25;
pub const POST_RECV: usize = 26;

/// The exported call fills only these bytes of a longer struct.
#[derive(Default)]
#[repr(C)]
pub struct PortAttributes {
    pub state: u32,
    pub max_mtu: u32,
    pub active_mtu: u32,
    pub gid_table_length: c_int,
    pub capabilities: u32,
    pub longest_message: u32,
    pub violations: [u32; 2],
    pub pkey_table_length: u16,
    pub lid: u16,
    pub manager_lid: u16,
    pub subnet: [u8; 5],
    pub width: u8,
    pub speed: u8,
    pub physical_state: u8,
    pub link_layer: u8,
    pub flags: u8,
}

#[repr(C)]
pub struct Domain {
    pub context: usize,
    pub handle: u32,
}

#[repr(C)]
pub struct Region {
    pub context: usize,
    pub domain: usize,
    pub address: u64,
    pub bytes: u64,
    pub handle: u32,
    pub local_key: u32,
    pub remote_key: u32,
}

#[repr(C)]
pub struct Queue {
    pub context: usize,
    pub channel: usize,
    pub user_data: usize,
    pub handle: u32,
    pub entries: c_int,
    pub rest: [u64; 12],
}

#[repr(C)]
pub struct Pair {
    pub context: usize,
    pub user_data: usize,
    pub domain: usize,
    pub queues: [usize; 2],
    pub shared_queue: usize,
    pub handle: u32,
    pub number: u32,
    pub state: u32,
    pub transport: u32,
    pub rest: [u64; 12],
}

#[repr(C)]
pub struct Capacity {
    pub sends: u32,
    pub receives: u32,
    pub send_segments: u32,
    pub receive_segments: u32,
    pub inline_bytes: u32,
}

#[repr(C)]
pub struct NewPair {
    pub user_data: usize,
    /// For sends and for receives.
    pub queues: [usize; 2],
    pub shared_queue: usize,
    pub capacity: Capacity,
    pub transport: u32,
    pub signals_all: c_int,
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct Address {
    pub gid: [u8; 16],
    pub flow_label: u32,
    pub source_gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: [u8; 2],
    pub lid: u16,
    pub service: [u8; 3],
    pub is_global: u8,
    pub port: u8,
}

#[repr(C)]
pub struct PairAttributes {
    pub state: u32,
    pub current_state: u32,
    pub mtu: u32,
    pub migration_and_qkey: [u32; 2],
    pub receive_psn: u32,
    pub send_psn: u32,
    pub far_number: u32,
    pub access: u32,
    pub capacity: Capacity,
    pub address: Address,
    pub other_address: Address,
    pub pkey_index: u16,
    pub other_pkey_and_draining: [u16; 2],
    pub reads_out: u8,
    pub reads_in: u8,
    pub rnr_timer: u8,
    pub port: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub rest: [u32; 2],
}

#[repr(C)]
pub struct Segment {
    pub address: u64,
    pub bytes: u32,
    pub key: u32,
}

#[repr(C)]
pub struct WorkRequest {
    pub id: u64,
    pub next: *const WorkRequest,
    pub segments: *const Segment,
    pub segment_count: c_int,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    pub remote_address: u64,
    pub remote_key: u32,
    pub rest: [u64; 9],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Completion {
    pub id: u64,
    pub outcome: Outcome,
    pub opcode: u32,
    pub vendor_error: u32,
    pub bytes: u32,
    pub immediate: u32,
    pub pair_number: u32,
    pub rest: [u32; 4],
}

const _: () = {
    assert!(size_of::<Device>() == 664 && size_of::<Queue>() == 128 && size_of::<Segment>() == 16);
    assert!(size_of::<Context>() == 328 && offset_of!(Context, async_fd) == 268);
    assert!(size_of::<PortAttributes>() == 48 && offset_of!(PortAttributes, link_layer) == 46);
    assert!(size_of::<Region>() == 48 && offset_of!(Region, local_key) == 36);
    assert!(size_of::<Pair>() == 160 && offset_of!(Pair, number) == 52);
    assert!(size_of::<NewPair>() == 64 && offset_of!(NewPair, transport) == 52);
    assert!(size_of::<Address>() == 32 && offset_of!(Address, lid) == 24);
    assert!(size_of::<PairAttributes>() == 144 && offset_of!(PairAttributes, timeout) == 130);
    assert!(size_of::<WorkRequest>() == 128 && offset_of!(WorkRequest, remote_key) == 48);
    assert!(size_of::<Completion>() == 48 && offset_of!(Completion, vendor_error) == 16);
};

//! libibverbs' structs and constants. Of a struct that the library allocates, only the fields up to the last one used
//! are declared.

use std::ffi::{c_int, c_void};

pub const LINK_LAYER_ETHERNET: u8 = 2;
pub const PORT_GRH_REQUIRED: u8 = 1;
pub const QP_TYPE_RC: u32 = 2;
pub const SEND_SIGNALED: u32 = 1 << 1;

pub mod access {
    pub const LOCAL_WRITE: u32 = 1;
    pub const REMOTE_WRITE: u32 = 1 << 1;
    pub const REMOTE_READ: u32 = 1 << 2;
    pub const RELAXED_ORDERING: u32 = 1 << 20;
}

pub mod state {
    pub const INIT: u32 = 1;
    pub const READY_TO_RECEIVE: u32 = 2;
    pub const READY_TO_SEND: u32 = 3;
}

/// Which fields of [`QpAttr`] a call sets.
pub mod mask {
    pub const STATE: i32 = 1;
    pub const ACCESS_FLAGS: i32 = 1 << 3;
    pub const PKEY_INDEX: i32 = 1 << 4;
    pub const PORT: i32 = 1 << 5;
    pub const AV: i32 = 1 << 7;
    pub const PATH_MTU: i32 = 1 << 8;
    pub const TIMEOUT: i32 = 1 << 9;
    pub const RETRY_CNT: i32 = 1 << 10;
    pub const RNR_RETRY: i32 = 1 << 11;
    pub const RQ_PSN: i32 = 1 << 12;
    pub const MAX_QP_RD_ATOMIC: i32 = 1 << 13;
    pub const MIN_RNR_TIMER: i32 = 1 << 15;
    pub const SQ_PSN: i32 = 1 << 16;
    pub const MAX_DEST_RD_ATOMIC: i32 = 1 << 17;
    pub const DEST_QPN: i32 = 1 << 20;
}

/// The library does not export these two calls. Its header reaches them through the context.
#[repr(C)]
pub struct Context {
    _before_poll_cq: [usize; 12],
    pub poll_cq: unsafe extern "C" fn(*mut c_void, c_int, *mut Wc) -> c_int,
    _before_post_send: [usize; 13],
    pub post_send: unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int,
}

#[repr(C)]
pub struct Mr {
    _context_to_length: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct Qp {
    _context_to_srq: [usize; 6],
    _handle: u32,
    pub qp_num: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct PortAttr {
    _state_and_max_mtu: [u32; 2],
    pub active_mtu: u32,
    pub gid_tbl_len: i32,
    _cap_flags_to_pkey_tbl_len: [u8; 18],
    pub lid: u16,
    _sm_lid_to_phys_state: [u8; 10],
    pub link_layer: u8,
    pub flags: u8,
    _later_fields: [u32; 2],
}

#[repr(C, align(8))]
#[derive(Default, Clone, Copy)]
pub struct Gid(pub [u8; 16]);

#[repr(C)]
#[derive(Default)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct AhAttr {
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
pub struct QpInitAttr {
    pub qp_context: usize,
    pub send_cq: *mut c_void,
    pub recv_cq: *mut c_void,
    pub srq: usize,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct QpAttr {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub for_other_opcodes: [u64; 9],
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct Wc {
    _wr_id: u64,
    pub status: u32,
    _opcode: u32,
    pub vendor_err: u32,
    _byte_len_to_path_bits: [u32; 7],
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// The figures are those of a C compiler, given the headers of rdma-core 44 and 65.
    #[test]
    fn the_layouts_are_those_of_the_c_header() {
        let sizes = [size_of::<PortAttr>(), size_of::<QpInitAttr>(), size_of::<QpAttr>(), size_of::<AhAttr>()];
        assert_eq!(sizes, [56, 64, 144, 32]);
        assert_eq!([size_of::<SendWr>(), size_of::<Sge>(), size_of::<Wc>()], [128, 16, 48]);
        assert_eq!([offset_of!(Context, poll_cq), offset_of!(Context, post_send)], [96, 208]);
        assert_eq!([offset_of!(Mr, lkey), offset_of!(Mr, rkey), offset_of!(Qp, qp_num)], [36, 40, 52]);
        assert_eq!([offset_of!(PortAttr, active_mtu), offset_of!(PortAttr, gid_tbl_len)], [8, 12]);
        assert_eq!(
            [offset_of!(PortAttr, lid), offset_of!(PortAttr, link_layer), offset_of!(PortAttr, flags)],
            [34, 46, 47]
        );
        assert_eq!([offset_of!(QpInitAttr, cap), offset_of!(QpInitAttr, qp_type)], [32, 52]);
        assert_eq!(
            [offset_of!(QpAttr, ah_attr), offset_of!(QpAttr, pkey_index), offset_of!(QpAttr, timeout)],
            [56, 120, 130]
        );
        assert_eq!(
            [offset_of!(SendWr, opcode), offset_of!(SendWr, remote_addr), offset_of!(SendWr, rkey)],
            [28, 40, 48]
        );
        assert_eq!([offset_of!(Wc, status), offset_of!(Wc, vendor_err)], [8, 16]);
    }
}

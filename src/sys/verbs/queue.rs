//! Queue pairs of reliable connections, and their completions.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use super::abi::{self, access, mask, state};
use super::api::{Result, done, made};
use super::{Device, MemoryRegion, PortInfo, Remote};
use crate::model::{Api, RdmaFailure, VendorError, VerbsOptions};

/// How much work may be in flight on a completion queue, and so on any of its queue pairs.
const DEPTH: usize = 32;
/// NCCL's 7 retries mean for ever on Soft-RoCE.
const RETRIES: u8 = 6;
/// NCCL allows one, since it hardly reads. Here a queue pair would then wait between its reads.
const READS_IN_FLIGHT: u8 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opcode {
    Write = 0,
    Read = 4,
}

/// How packets find the other end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Address {
    pub lid: u16,
    /// The other end's GID and the index of this end's, where packets need a global route.
    pub gids: Option<([u8; 16], u8)>,
    pub mtu_bytes: u32,
}

pub struct CompletionQueue {
    device: Rc<Device>,
    handle: NonNull<c_void>,
}

impl CompletionQueue {
    pub fn new(device: &Rc<Device>) -> Result<Rc<Self>> {
        // SAFETY: the context is open. The queue has no channel.
        let handle =
            unsafe { (device.api.ibv_create_cq)(device.context.as_ptr(), DEPTH as i32, null_mut(), null_mut(), 0) };
        Ok(Rc::new(Self { handle: made("ibv_create_cq", handle)?, device: device.clone() }))
    }

    /// Takes one completion, if there is any, and gives its result.
    pub fn poll(&self) -> Option<Result<()>> {
        let mut completion = abi::Wc::default();
        // SAFETY: the queue is live, and there is room for one completion.
        match unsafe { (self.device.context.as_ref().poll_cq)(self.handle.as_ptr(), 1, &mut completion) } {
            0 => None,
            1 if completion.status == 0 => Some(Ok(())),
            1 => Some(Err(self.error_of(completion))),
            code => Some(done("ibv_poll_cq", code)),
        }
    }

    fn error_of(&self, abi::Wc { status, vendor_err, .. }: abi::Wc) -> VendorError {
        // SAFETY: the call gives a static string for any status.
        let name = unsafe { CStr::from_ptr((self.device.api.ibv_wc_status_str)(status)) }.to_string_lossy();
        let message = if vendor_err == 0 { name.into() } else { format!("{name}, vendor error {vendor_err}") };
        let (call, code) = (RdmaFailure::COMPLETION.into(), Some(status as i32));
        VendorError { api: Api::Verbs, call, code, message, last_warning: None }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: each of its queue pairs held it, and so is gone.
        unsafe { (self.device.api.ibv_destroy_cq)(self.handle.as_ptr()) };
    }
}

pub struct QueuePair {
    completions: Rc<CompletionQueue>,
    handle: NonNull<abi::Qp>,
    port_num: u8,
}

impl QueuePair {
    pub fn new(completions: &Rc<CompletionQueue>, port: PortInfo, options: &VerbsOptions) -> Result<Self> {
        let (device, queue) = (&completions.device, completions.handle.as_ptr());
        let cap = abi::QpCap {
            max_send_wr: DEPTH as u32,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let qp_type = abi::QP_TYPE_RC;
        let mut wanted =
            abi::QpInitAttr { qp_context: 0, send_cq: queue, recv_cq: queue, srq: 0, cap, qp_type, sq_sig_all: 0 };
        // SAFETY: the domain and the queue are live, and the pair holds both.
        let handle = made("ibv_create_qp", unsafe { (device.api.ibv_create_qp)(device.domain, &mut wanted) })?;
        let pair = Self { completions: completions.clone(), handle, port_num: port.number };
        let init = abi::QpAttr {
            qp_state: state::INIT,
            pkey_index: options.pkey_index,
            port_num: port.number,
            qp_access_flags: access::REMOTE_WRITE | access::REMOTE_READ,
            ..Default::default()
        };
        pair.modify(init, mask::PKEY_INDEX | mask::PORT | mask::ACCESS_FLAGS).map(|()| pair)
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the handle is live.
        unsafe { (*self.handle.as_ptr()).qp_num }
    }

    /// On RoCE this resolves the other end's hardware address, which can take seconds. A dead path is reported after
    /// 4.096 us x 2^`timeout` x 7.
    pub fn connect(&self, other: u32, address: Address, timeout: u8, options: &VerbsOptions) -> Result<()> {
        let route = |(gid, sgid_index)| abi::GlobalRoute {
            dgid: abi::Gid(gid),
            flow_label: 0,
            sgid_index,
            hop_limit: u8::MAX,
            traffic_class: options.traffic_class,
        };
        let ah_attr = abi::AhAttr {
            grh: address.gids.map(route).unwrap_or_default(),
            is_global: address.gids.is_some().into(),
            dlid: address.lid,
            sl: options.service_level,
            port_num: self.port_num,
            ..Default::default()
        };
        let receiving = abi::QpAttr {
            qp_state: state::READY_TO_RECEIVE,
            path_mtu: (address.mtu_bytes / 128).max(2).ilog2(),
            dest_qp_num: other,
            max_dest_rd_atomic: READS_IN_FLIGHT,
            min_rnr_timer: 12,
            ah_attr,
            ..Default::default()
        };
        let path = mask::AV | mask::PATH_MTU | mask::DEST_QPN;
        self.modify(receiving, path | mask::RQ_PSN | mask::MAX_DEST_RD_ATOMIC | mask::MIN_RNR_TIMER)?;
        let sending = abi::QpAttr {
            qp_state: state::READY_TO_SEND,
            timeout,
            retry_cnt: RETRIES,
            rnr_retry: 7,
            max_rd_atomic: READS_IN_FLIGHT,
            ..Default::default()
        };
        self.modify(sending, mask::SQ_PSN | mask::TIMEOUT | mask::RETRY_CNT | mask::RNR_RETRY | mask::MAX_QP_RD_ATOMIC)
    }

    fn modify(&self, mut attributes: abi::QpAttr, fields: i32) -> Result<()> {
        let modify = self.completions.device.api.ibv_modify_qp;
        // SAFETY: the handle and the attributes are live.
        done("ibv_modify_qp", unsafe { modify(self.handle.as_ptr(), &mut attributes, mask::STATE | fields) })
    }

    /// Moves `range` of `local` to or from `offset` in the other end's memory. One completion follows.
    pub fn post(
        &self,
        opcode: Opcode,
        local: &MemoryRegion,
        range: Range<u64>,
        remote: Remote,
        offset: u64,
    ) -> Result<()> {
        let (mut part, mut refused) = (local.part(range), null_mut());
        let mut request = abi::SendWr {
            wr_id: 0,
            next: null_mut(),
            sg_list: &mut part,
            num_sge: 1,
            opcode: opcode as u32,
            send_flags: abi::SEND_SIGNALED,
            imm_data: 0,
            remote_addr: remote.address.wrapping_add(offset),
            rkey: remote.key,
            for_other_opcodes: [0; 9],
        };
        // SAFETY: the call copies the request, and the adapters check both ranges against their keys.
        done("ibv_post_send", unsafe {
            (self.completions.device.context.as_ref().post_send)(self.handle.as_ptr(), &mut request, &mut refused)
        })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the handle is live.
        unsafe { (self.completions.device.api.ibv_destroy_qp)(self.handle.as_ptr()) };
    }
}

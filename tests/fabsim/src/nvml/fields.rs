//! `nvmlDeviceGetFieldValues`. The numbers are the `NVML_FI_DEV_*` ids of `nvml.h`.

use std::ffi::{c_int, c_uint};
use std::time::{SystemTime, UNIX_EPOCH};

use super::fabric::{far_end, is_blackwell, legacy_counter, link_at, link_errors, link_version};
use super::health::{remaps_rows, retires_pages};
use super::*;
use crate::node::{C2C_LINK_RATE, FarEnd};
use crate::spec::Architecture;

#[repr(C)]
pub struct FieldValue {
    id: c_uint,
    scope: c_uint,
    timestamp_us: i64,
    latency_us: i64,
    value_type: c_uint,
    status: Status,
    value: u64,
}

enum Value {
    U32(u32),
    U64(u64),
}
use Value::{U32, U64};

pub unsafe extern "C" fn nvmlDeviceGetFieldValues(device: Device, count: c_int, values: *mut FieldValue) -> Status {
    /// In the bytes that NVML would not write, so that reading a value as the wrong type shows.
    const UNDEFINED: u64 = 0xdead_beef_dead_beef;
    let (node, gpu) = device.open()?;
    require(count > 0 && !values.is_null(), INVALID_ARGUMENT)?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as i64);
    // SAFETY: the caller's array has `count` entries.
    for entry in unsafe { std::slice::from_raw_parts_mut(values, count as usize) } {
        (entry.timestamp_us, entry.latency_us) = (now, 12);
        (entry.status, entry.value_type, entry.value) = match field(node, gpu, entry.id, entry.scope) {
            Ok(U32(value)) => (Ok(()), 1, UNDEFINED << 32 | u64::from(value)),
            Ok(U64(value)) => (Ok(()), 3, value),
            Err(error) => (Err(error), 0, UNDEFINED),
        };
    }
    Ok(())
}

fn field(node: &Node, gpu: usize, id: c_uint, scope: c_uint) -> Result<Value, Code> {
    let (model, branch) = (&node.machine.gpu, node.driver_branch());
    let only_if = |condition, value| supported(condition).map(|()| value);
    let pcie_errors = || node.errors(Kind::PcieErrors, gpu, |_| true);
    let c2c = |value| only_if(model.c2c_links > 0, value);
    let c2c_link =
        |value| c2c(value).and_then(|value| require(scope < model.c2c_links, INVALID_ARGUMENT).map(|()| value));
    match id {
        1 | 2 => Ok(U32(node.has_ecc(gpu).into())),
        3 | 5 => only_if(node.has_ecc(gpu), U64(node.corrected_errors(gpu))),
        4 | 6 => only_if(node.has_ecc(gpu), U64(0)),
        29..=31 | 92 | 93 => only_if(retires_pages(node), U32(0)),
        142..=145 => only_if(remaps_rows(node), U32(0)),
        94 => Ok(U32(pcie_errors() as u32)),
        95 => Ok(U32(0)),
        // A healthy link retrains now and then.
        169 => Ok(U32(51 + pcie_errors().div_ceil(8) as u32)),
        173 | 174 | 176 => only_if(branch >= 535, U64(pcie_errors())),
        175 | 177..=183 => only_if(branch >= 535, U64(0)),
        170 => c2c(U32(model.c2c_links)),
        171 => c2c_link(U32(1)),
        172 => c2c_link(U32((C2C_LINK_RATE / 1e6).round() as u32)),
        231..=233 => c2c_link(U64(0)),
        197 | 198 => only_if(branch >= 555, U32(node.shared.gpus[gpu].pcie_bytes.load(SeqCst) as u32)),
        230 => only_if(branch >= 565, U32(0)),
        _ => nvlink_field(node, gpu, id, scope),
    }
}

fn nvlink_field(node: &Node, gpu: usize, id: c_uint, scope: c_uint) -> Result<Value, Code> {
    let links = &node.gpus[gpu].links;
    supported(!links.is_empty())?;
    let since_hopper = supported(node.machine.gpu.architecture >= Architecture::Hopper);
    let speed = (node.link_rate() / 1e6).round() as u32;
    let speed_of = |index| link_at(node, gpu, index).map(|link| U32(if link.up { speed } else { 0 }));
    let counter = |index, counter| legacy_counter(node, gpu, index, counter);
    let total = |kind| (0..links.len() as c_uint).map(|index| counter(index, kind)).sum::<Result<u64, Code>>().map(U64);
    let bytes = node.shared.gpus[gpu].nvlink_bytes.load(SeqCst);
    let bytes_of = |index| {
        link_at(node, gpu, index).map(|link| if link.up { bytes / node.links_toward(gpu, Gpus::ALL) as u64 } else { 0 })
    };
    match id {
        91 => Ok(U32(links.len() as u32)),
        147 => Ok(U32(links.iter().filter(|link| link.up && matches!(link.far_end, FarEnd::Switch(_))).count() as u32)),
        90 => supported(links.iter().any(|link| link.up)).map(|()| U32(speed)),
        84..=89 => speed_of(id - 84),
        132..=137 => speed_of(id - 126),
        164 => since_hopper.and(speed_of(scope)),
        165 => since_hopper.and(link_at(node, gpu, scope)).map(|link| U32(link.up.into())),
        166 => since_hopper.and(link_version(node, gpu, scope)).map(U32),
        146 => far_end(node, gpu, scope)
            .map(|end| U32(if let FarEnd::Gpu { link, .. } = end { link as u32 } else { scope + 2 * gpu as u32 })),
        38 => total(2),
        45 => total(3),
        52 => total(0),
        59 => total(1),
        160 => total(4),
        161..=163 => counter(scope, id - 161).map(U64),
        138..=141 if scope == c_uint::MAX => Ok(U64(bytes / 1024)),
        138..=141 => Ok(U64(bytes_of(scope)? / 1024)),
        201..=295 if is_blackwell(node) => {
            blackwell_counter(id, bytes_of(scope)?, link_errors(node, gpu, scope)).map(U64)
        }
        _ => Err(NOT_SUPPORTED),
    }
}

fn blackwell_counter(id: c_uint, bytes: u64, errors: u64) -> Result<u64, Code> {
    // A bit error rate is packed, so that of a clean link is not 0.
    let rate = |mantissa: u64, exponent: u64| mantissa << 8 | exponent;
    Ok(match id {
        201 | 203 => bytes / 256,
        202 | 204 => bytes,
        208 => errors,
        213 | 215 => errors.div_ceil(8),
        206 | 207 | 209..=212 | 214 | 219 | 221 => 0,
        220 | 222 => rate(15, 255),
        // Errors that FEC corrects are normal.
        235..=238 => (bytes + (1 << 30)) >> (6 + 8 * (id - 235)),
        239..=250 => 0,
        289 | 290 | 295 => 977 + (bytes >> 22),
        291..=293 => rate(2, 8),
        _ => return Err(NOT_SUPPORTED),
    })
}

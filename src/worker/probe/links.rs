//! A GPU's NVLinks and their error counters, across the generations of NVML's interface.

use std::collections::BTreeMap;

use itertools::Itertools;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;

use crate::model::{FarEnd, LinkState, NvLink, counter};
use crate::sys::nvml;
use crate::sys::nvml::field::{self, *};

const MAX_LINKS: u64 = 36;

/// Only those that stay flat on a healthy link; errors before FEC do not. Blackwell has the second group only.
const COUNTER_FIELDS: [(&str, u32); 12] = [
    (counter::NVLINK_REPLAY, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY),
    (counter::NVLINK_RECOVERY, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY),
    (counter::NVLINK_CRC, NVML_FI_DEV_NVLINK_ERROR_DL_CRC),
    (counter::NVLINK_RECOVERY, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS),
    (counter::NVLINK_FAILED_RECOVERY, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS),
    ("nvlink-malformed", NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS),
    ("nvlink-overrun", NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS),
    ("nvlink-receive", NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS),
    ("nvlink-remote", NVML_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS),
    ("nvlink-integrity", NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS),
    ("nvlink-effective", NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS),
    ("nvlink-symbol", NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS),
];

const LEGACY_COUNTERS: [(&str, ErrorCounter); 4] = [
    (counter::NVLINK_REPLAY, ErrorCounter::DlReplay),
    (counter::NVLINK_RECOVERY, ErrorCounter::DlRecovery),
    (counter::NVLINK_CRC, ErrorCounter::DlCrcFlit),
    (counter::NVLINK_CRC, ErrorCounter::DlCrcData),
];

pub fn read(device: &Device) -> Vec<NvLink> {
    let [present, common_speed, on_switches] = field::of_gpu(
        device,
        [
            NVML_FI_DEV_NVLINK_LINK_COUNT,
            NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON,
            NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT,
        ],
    );
    // The count leaves out links that are fused off or were disabled, so it does not bound their indices.
    let usual = device.cuda_compute_capability().map_or(18, |capability| match capability.major {
        ..=7 => 6,
        8 => 12,
        _ => 18,
    });
    let slots = 0..present.unwrap_or(0).clamp(usual, MAX_LINKS) as u32;
    let states = field::of_links(device, NVML_FI_DEV_NVLINK_GET_STATE, slots.clone());
    let state = |(index, code): (u32, Option<u64>)| {
        let state = code.map(link_state).or_else(|| nvml::legacy_link_state(device, index))?;
        Some(NvLink { index, state, ..NvLink::default() })
    };
    let mut links: Vec<_> = slots.zip(states).filter_map(state).collect();
    let speeds = field::of_links(device, NVML_FI_DEV_NVLINK_GET_SPEED, links.iter().map(|link| link.index));
    for (link, speed) in links.iter_mut().zip(speeds).filter(|(link, _)| link.is_up()) {
        let megabytes = [speed, common_speed].into_iter().flatten().find(|&speed| speed > 0);
        link.gbps = megabytes.map(|megabytes| megabytes as f64 / 1000.0);
        (link.far_end, link.far_bus_id) = nvml::far_end(device, link.index);
        if link.far_end == FarEnd::Unknown && on_switches > Some(0) {
            link.far_end = FarEnd::Switch;
        }
    }
    links
}

fn link_state(code: u64) -> LinkState {
    match code {
        0 => LinkState::Inactive,
        1 => LinkState::Active,
        2 => LinkState::Asleep,
        3 => LinkState::Unusable,
        _ => LinkState::Unknown,
    }
}

/// Each counter's total over the links that are up, and each link's own share where that is not 0.
pub fn counters(device: &Device, links: &[NvLink]) -> BTreeMap<String, u64> {
    let up = links.iter().filter(|link| link.is_up()).map(|link| link.index);
    let wanted: Vec<_> = up.clone().cartesian_product(COUNTER_FIELDS).collect();
    let values = field::read(device, &wanted.iter().map(|&(link, (_, id))| (id, link)).collect::<Vec<_>>());
    let mut counts: Vec<_> =
        wanted.into_iter().zip(values).filter_map(|((link, (name, _)), count)| Some((link, name, count?))).collect();
    if counts.is_empty() {
        let legacy = |(link, (name, kind))| Some((link, name, nvml::legacy_link_counter(device, link, kind)?));
        counts = up.cartesian_product(LEGACY_COUNTERS).filter_map(legacy).collect();
    }
    let mut counters = BTreeMap::<String, u64>::new();
    for (link, name, count) in counts {
        for key in [name.to_owned()].into_iter().chain((count > 0).then(|| counter::on_link(name, link))) {
            let total = counters.entry(key).or_default();
            *total = total.saturating_add(count);
        }
    }
    counters
}

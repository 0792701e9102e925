//! Wording helpers that the rules and the reports share.

use std::fmt::Display;

use itertools::Itertools;

use crate::model::{Bundle, GpuId, GpuIndex, Part};

/// Text from logs, files and bundles, made safe for a terminal: control and direction characters are spelled out.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' => safe.push(' '),
            c if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                safe.extend(c.escape_default())
            }
            c => safe.push(c),
        }
    }
    safe
}

/// A part with its bus id, since indices change inside containers: `GPU 3 (0000:5d:00.0)`.
pub fn describe(bundle: &Bundle, part: &Part) -> String {
    let (node, inner) = part.split();
    let with_bus_id = |name: String, part: Part| {
        let identity = bundle.parts.get(&node.map_or(part.clone(), |node| part.on(node)));
        identity.and_then(|it| it.bus_id).map_or(name.clone(), |bus_id| format!("{name} ({bus_id})"))
    };
    let gpu = |id: GpuId| match id {
        GpuId::Index(index) => with_bus_id(format!("GPU {index}"), Part::Gpu(id)),
        GpuId::Bus(bus_id) => format!("GPU {bus_id}"),
    };
    let text = match inner {
        Part::Gpu(id) => gpu(*id),
        Part::Pair(a, b) => format!("the link between {} and {}", gpu((*a).into()), gpu((*b).into())),
        Part::Nic(name) => with_bus_id(format!("NIC {name}"), inner.clone()),
        Part::Fabric => "the fabric as a whole".into(),
        Part::Driver => "the driver".into(),
        Part::Config => "the configuration".into(),
        Part::Host => "the host".into(),
        Part::Rank(rank) => format!("rank {rank}"),
        Part::Node(name) => format!("node {name}"),
        other => other.to_string(),
    };
    node.map_or(text.clone(), |node| format!("{text} on {node}"))
}

/// A list that stays short: `a, b, c, d, e, f, g, h and 9 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    first_of(8, items)
}

/// Lists at most `max` items, and counts the rest.
pub fn first_of(max: usize, items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(max).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Quotes text as one word of a suggested command.
pub fn shell_quoted(text: &str) -> String {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+:,=@".contains(c));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Gives `1 node` or `2 nodes`.
pub fn plural(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The pieces of a next step, each with whether it stood between backticks.
pub fn prose(text: &str) -> Vec<(&str, bool)> {
    if text.matches('`').count() % 2 == 1 {
        return vec![(text, false)];
    }
    text.split('`').zip([false, true].into_iter().cycle()).collect()
}

/// Gives `GPU 3` or `GPUs 0,1,2`.
pub fn gpu_list(gpus: &[GpuIndex]) -> String {
    let distinct = gpus.iter().unique().collect_vec();
    format!("GPU{} {}", if distinct.len() == 1 { "" } else { "s" }, distinct.iter().join(","))
}

/// Writes a rate with about three significant digits.
pub fn rate(gbps: f64) -> String {
    format!("{gbps:.*}", if gbps < 10.0 { 2 } else { usize::from(gbps < 100.0) })
}

/// Gives `46.1 to 48.2`, or nothing if there are no rates.
pub fn rate_range(rates: impl Iterator<Item = f64>) -> Option<String> {
    let (lowest, highest) = rates.minmax_by(f64::total_cmp).into_option()?;
    Some([lowest, highest].map(rate).into_iter().dedup().join(" to "))
}

/// Gives `45s`, `10m` or `3days`.
pub fn rough_duration(seconds: f64) -> String {
    let seconds = seconds as u64;
    let unit = [86_400, 3600, 60].into_iter().find(|&unit| seconds >= 2 * unit).unwrap_or(1);
    humantime::format_duration(std::time::Duration::from_secs(seconds / unit * unit)).to_string()
}

/// Gives `2027-01-02 11:37`, in UTC.
pub fn minute(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// CRC-32, which tells whether something has changed and stays the same in every release.
pub fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Cuts a setting's value to a length that fits in a sentence.
pub fn shorten(text: &str) -> String {
    const MAX_BYTES: usize = 80;
    let kept = &text[..text.floor_char_boundary(MAX_BYTES)];
    format!("{kept}{}", if kept.len() < text.len() { "..." } else { "" })
}

/// Describes the first few parts, for a sentence.
pub fn name_parts(bundle: &Bundle, parts: &[Part]) -> String {
    some_of(parts.iter().map(|part| describe(bundle, part)))
}

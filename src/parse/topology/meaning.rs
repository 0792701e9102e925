//! Checks what the attributes say, once the file has been read.

use std::collections::HashSet;

use super::document::Attribute;
use super::notes::Notes;
use super::{Dialect, Document, Element, Flaw};
use crate::model::{BusId, CpuSet, PcieLink, Role};
use crate::parse::settings::leading_integer;

pub fn check(document: &Document, dialect: Dialect, notes: &mut Notes) {
    if document.elements.is_empty() && notes.count(Flaw::NotText) == 0 {
        notes.add(Flaw::NoSystem, 0..0);
    }
    for element in &document.elements {
        check_names(element, notes);
        check_required(document, element, notes);
        element.attributes.iter().for_each(|attribute| check_value(element, attribute, dialect, notes));
        match element.name {
            "system" => check_version(element, notes),
            "pci" => check_pci(document, element, notes),
            "nvlink" => notes.add(Flaw::PinnedLinks, element.span.clone()),
            _ => {}
        }
    }
    document.named("system").skip(1).for_each(|system| notes.add(Flaw::SecondSystem, system.span.clone()));
    check_duplicates(document, notes);
    check_room(document, dialect, notes);
}

fn keys_of(element: &str) -> &'static [&'static str] {
    match element {
        "system" => &["version", "name"],
        "cpu" => &["numaid", "affinity", "arch", "vendor", "familyid", "modelid", "host_hash"],
        "pci" => {
            &["busid", "class", "vendor", "device", "subsystem_vendor", "subsystem_device", "link_speed", "link_width"]
        }
        _ => &[],
    }
}

/// The attribute of NCCL's that a name stands for, if it is one or close to one.
fn meant_key(element: &Element, key: &str) -> Option<&'static str> {
    let key = key.get(..key.len().min(32))?.to_ascii_lowercase();
    keys_of(element.name).iter().copied().find(|known| strsim::osa_distance(&key, known) <= 1)
}

fn lacks(element: &Element, key: &str) -> bool {
    element.get(key).is_none() && !element.attributes.iter().any(|other| meant_key(element, other.key) == Some(key))
}

fn check_names(element: &Element, notes: &mut Notes) {
    for attribute in &element.attributes {
        let span = attribute.key_span.clone();
        if element.attribute(attribute.key).is_some_and(|first| first.key_span != span) {
            notes.add(Flaw::RepeatedAttribute, span);
        } else if !keys_of(element.name).contains(&attribute.key)
            && let Some(meant) = meant_key(element, attribute.key).filter(|meant| element.get(meant).is_none())
        {
            let flaw = if meant == "version" { Flaw::Version } else { Flaw::UnknownAttribute };
            notes.tell(flaw, span, "NCCL ignores this name", Some(meant.into()));
        }
    }
}

fn check_required(document: &Document, element: &Element, notes: &mut Notes) {
    let is_switch = element.name == "pci" && document.role(element) == Role::Switch;
    let is_intel = element.get("vendor").is_none_or(|vendor| vendor == "GenuineIntel");
    let required: &[&str] = match element.name {
        "cpu" if element.children.is_empty() => &[],
        "cpu" if is_intel && element.get("familyid").is_some() => &["numaid", "modelid"],
        "cpu" => &["numaid"],
        "pci" if is_switch => &["busid"],
        "nvlink" => &["count", "target"],
        "c2c" => &["count", "bw"],
        "pcilink" => &["target"],
        _ => &[],
    };
    for key in required.iter().filter(|key| element.get(key).is_none()) {
        notes.tell(Flaw::MissingAttribute, element.span.clone(), &format!("this needs {key}"), None);
    }
}

fn check_version(system: &Element, notes: &mut Notes) {
    if lacks(system, "version") {
        notes.add(Flaw::Version, system.span.clone());
        notes.edit(Flaw::Version, system.span.end..system.span.end, " version=\"1\"");
    } else if system.get("version").is_some() && system.number("version") != Some(1) {
        notes.add(Flaw::Version, system.span_of("version"));
    }
}

fn check_pci(document: &Document, pci: &Element, notes: &mut Notes) {
    let is_switch = document.role(pci) == Role::Switch;
    // NCCL takes a real switch's class from sysfs.
    let invented = is_switch && pci.bus_id().is_none_or(|id| id.domain == BusId::INVENTED_DOMAIN);
    match pci.attribute("class") {
        None if invented && lacks(pci, "class") => {
            notes.tell(Flaw::MissingAttribute, pci.span.clone(), "an invented switch needs class=\"0x060400\"", None);
            notes.edit(Flaw::MissingAttribute, pci.span.end..pci.span.end, " class=\"0x060400\"");
        }
        Some(class) if invented && ["0x02", "0x03", "0x06800"].iter().any(|other| class.value.starts_with(other)) => {
            notes.mend(Flaw::SwitchClass, class.value_span.clone(), "0x060400");
        }
        _ => {}
    }
    match pci.attribute("busid") {
        None if !is_switch && lacks(pci, "busid") => notes.add(Flaw::NoBusId, pci.span.clone()),
        Some(written) if !invented => {
            let right = pci.bus_id().map(|id| id.to_string());
            if right.as_deref() != Some(written.value) {
                notes.tell(Flaw::BusIdSpelling, written.value_span.clone(), "NCCL compares bus ids as text", right);
            }
        }
        _ => {}
    }
}

fn check_value(element: &Element, attribute: &Attribute, dialect: Dialect, notes: &mut Notes) {
    let (value, span) = (attribute.value, attribute.value_span.clone());
    let none_of = |known: &[&str]| !known.iter().any(|known| value.starts_with(known));
    match (element.name, attribute.key) {
        ("cpu", "affinity") => check_affinity(attribute, notes),
        ("cpu", "arch") if none_of(&["x86_64", "arm64", "ppc64"]) => {
            let aliases = [("aarch64", "arm64"), ("amd64", "x86_64"), ("x86-64", "x86_64"), ("x86", "x86_64")];
            let right = aliases.iter().find(|(alias, _)| value.eq_ignore_ascii_case(alias));
            notes.tell(Flaw::CpuKind, span, "NCCL knows x86_64, arm64 and ppc64", right.map(|(_, to)| (*to).into()));
        }
        ("cpu", "vendor")
            if element.get("arch") == Some("x86_64")
                && none_of(&["GenuineIntel", "AuthenticAMD", "CentaurHauls", "  Shanghai  ", "HygonGenuine"]) =>
        {
            notes.tell(Flaw::CpuKind, span, "NCCL expects the CPUID name, such as GenuineIntel", None);
        }
        // NCCL writes these itself for a link that sysfs does not describe.
        ("pci", "link_speed" | "link_width") if value.is_empty() || value.starts_with("Unknown") => {}
        ("pci", "link_speed") if dialect.generation_of(value).is_none() => {
            let rate = value.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
            let meant = PcieLink::generation_of(rate);
            if meant != Some(3) {
                let right = meant.and_then(|generation| dialect.spell_speed(generation));
                notes.tell(Flaw::LinkSpeed, span, "NCCL reads this as 8 GT/s", right.map(str::to_owned));
            }
        }
        ("pci", "link_width")
        | ("cpu", "numaid" | "familyid" | "modelid")
        | ("gpu", "dev" | "sm" | "gdr")
        | ("nvlink" | "c2c", "count" | "bw")
        | ("net", "speed" | "port" | "gdr" | "maxconn") => check_number(attribute, notes),
        _ => {}
    }
}

fn check_number(attribute: &Attribute, notes: &mut Notes) {
    let value = attribute.value;
    let (read, unread) = leading_integer(value);
    let meant = value.trim().trim_matches(['x', 'X']).parse::<i64>().ok();
    let whole_hex = value.starts_with("0x") && unread.is_empty();
    let as_meant = match attribute.key {
        // It is also compared with sysfs as text.
        "numaid" => meant.is_some_and(|meant| meant.to_string() == value),
        "link_width" if read == Some(0) && meant == Some(16) => true,
        _ => whole_hex || meant.is_some() && meant == read,
    };
    if !as_meant {
        let label = format!("NCCL reads this as {}", read.unwrap_or(-1));
        let label = if meant == read { "NCCL compares this with sysfs as text" } else { &label };
        notes.tell(Flaw::Number, attribute.value_span.clone(), label, meant.map(|meant| meant.to_string()));
    }
}

fn check_affinity(attribute: &Attribute, notes: &mut Notes) {
    let (value, span) = (attribute.value, attribute.value_span.clone());
    let digits: String = value.split(',').map(|word| word.trim().trim_start_matches("0x")).collect();
    // A mask's words are eight digits long, and `0,1,2,3` would make a very odd one.
    let numbers = value.split(',').map(|word| word.trim().parse::<u16>().ok().filter(|_| word.len() <= 4));
    let is_list =
        numbers.collect::<Option<Vec<_>>>().is_some_and(|all| all.len() > 2 && all.is_sorted_by(|a, b| a < b));
    match CpuSet::from_mask(value).filter(|_| !is_list) {
        Some(cpus) if cpus.is_empty() => notes.tell(Flaw::Affinity, span, "this mask holds no CPU", None),
        Some(_) => {}
        None if is_list || value.contains('-') => {
            let right = CpuSet::from_list(value).map(|cpus| cpus.mask());
            notes.tell(Flaw::Affinity, span, "a list of CPUs, where NCCL reads a hex mask", right);
        }
        None if !value.contains(',') && digits.len() > 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            let words: Vec<_> = digits.as_bytes().rchunks(8).rev().map(String::from_utf8_lossy).collect();
            notes.tell(Flaw::Affinity, span, "NCCL keeps only 32 bits of each word", Some(words.join(",")));
        }
        None => notes.add(Flaw::Affinity, span),
    }
}

fn check_duplicates(document: &Document, notes: &mut Notes) {
    let mut seen = HashSet::new();
    for element in &document.elements {
        let key = match element.name {
            "cpu" => "numaid",
            "pci" => "busid",
            "net" => "name",
            _ => continue,
        };
        let Some(value) = element.get(key) else { continue };
        let id = element.bus_id().map_or(value.into(), |id| id.to_string());
        if !seen.insert((key, id)) {
            notes.tell(Flaw::Duplicate, element.span_of(key), &format!("an earlier element has this {key}"), None);
        }
    }
}

/// What NCCL detects shares the file's budget: a rank's GPU with its links, and a `nic` and a `net` for each adapter.
fn check_room(document: &Document, dialect: Dialect, notes: &mut Notes) {
    const FOR_A_GPU: usize = 10;
    let is_bare_nic = |pci: &&Element| document.role(pci) == Role::Nic && pci.children.is_empty();
    let added = FOR_A_GPU + 2 * document.named("pci").filter(is_bare_nic).count();
    let (count, most) = (document.elements.len(), dialect.max_elements());
    if let Some(last) = document.elements.last().filter(|_| count <= most && count + added > most) {
        let label = format!("this is number {count} of {most}, and NCCL adds up to {added}");
        notes.tell(Flaw::Crowded, last.span.clone(), &label, None);
    }
}

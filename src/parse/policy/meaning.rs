//! What a well-formed policy can still get wrong.

use std::fmt::Display;

use itertools::Itertools;

use super::versions::{Notation, Requirement};
use crate::model::{Floor, InventoryDemands, Part, Policy, RuleId, Severity, TrafficPath, Values, Waiver};
use crate::parse::settings::{is_recorded, looks_secret, names};

pub const PATHS: [TrafficPath; 7] = [
    TrafficPath::Memory,
    TrafficPath::Host,
    TrafficPath::Local,
    TrafficPath::Peer,
    TrafficPath::Collective,
    TrafficPath::Net,
    TrafficPath::Nic,
];

/// The paths on which one collective may have a floor of its own.
pub const COLLECTIVE_PATHS: [TrafficPath; 2] = [TrafficPath::Collective, TrafficPath::Net];

/// The keys that lead to the fault, and what it is.
type Fault = (Vec<String>, String);

fn require(holds: bool, keys: &[&dyn Display], problem: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((keys.iter().map(ToString::to_string).collect(), problem())) }
}

pub fn check(policy: &Policy, checks: &[&str]) -> Result<(), Fault> {
    require(positive(policy.nics.rate_gbit_s), &[&"nics", &"rate_gbit_s"], || "a rate must be above 0".into())?;
    inventory(&policy.inventory)?;
    for (path, floors) in &policy.floors {
        if floors.named.is_empty() || floors.all != Floor::default() {
            check_floor(floors.all, &[&"floors", path])?;
        }
        floors.named.iter().try_for_each(|(name, &floor)| check_floor(floor, &[&"floors", path, name]))?;
    }
    for (id, &severity) in &policy.severity {
        known_rule(id, &[&"severity", id])?;
        require(severity != Severity::Inconclusive, &[&"severity", id], || "expected fail, warn or info".into())?;
    }
    for (index, name) in policy.checks.required.iter().enumerate() {
        require(checks.contains(&name.as_str()), &[&"checks", &"required", &index], || {
            format!("there is no check `{name}`; the checks are {}", checks.iter().sorted().join(", "))
        })?;
    }
    settings(policy)?;
    policy.waivers.iter().enumerate().try_for_each(|(index, waiver)| check_waiver(index, waiver))
}

fn positive(figure: Option<f64>) -> bool {
    figure.is_none_or(|figure| figure > 0.0 && figure.is_finite())
}

fn check_floor(floor: Floor, keys: &[&dyn Display]) -> Result<(), Fault> {
    let is_share = positive(floor.share) && floor.share.is_none_or(|share| share <= 1.0);
    require(positive(floor.gbps), &[keys, &[&"gbps"]].concat(), || "a floor must be above 0".into())?;
    require(is_share, &[keys, &[&"share"]].concat(), || "a share must be above 0 and at most 1".into())?;
    require(floor != Floor::default(), keys, || "a floor needs gbps or share".into())
}

fn inventory(demands: &InventoryDemands) -> Result<(), Fault> {
    for (index, name) in demands.gpu_model.iter().flat_map(|names| &names.0).enumerate() {
        let is_name = name.contains(char::is_alphanumeric) && !name.contains(['<', '>', '=', '*', ',', '|']);
        require(is_name || name == Values::ANY, &[&"inventory", &"gpu_model", &index], || {
            "expected a model such as \"NVIDIA H100 80GB HBM3\" or \"H100\", or a list of them".into()
        })?;
    }
    let versions = [
        ("driver", &demands.driver, Notation::Decimal),
        ("vbios", &demands.vbios, Notation::Hexadecimal),
        ("nic_firmware", &demands.nic_firmware, Notation::Decimal),
        ("nccl", &demands.nccl, Notation::Nccl),
    ];
    for (key, choices, notation) in versions {
        for (index, choice) in choices.iter().flat_map(|choices| &choices.0).enumerate() {
            let problem = Requirement::parse(choice, notation).err();
            require(problem.is_none(), &[&"inventory", &key, &index], || problem.unwrap_or_default())?;
        }
    }
    Ok(())
}

fn known_rule(id: &RuleId, keys: &[&dyn Display]) -> Result<(), Fault> {
    require(RuleId::known().contains(id), keys, || format!("there is no rule `{id}`; `fabcheck rules` lists them"))
}

fn settings(policy: &Policy) -> Result<(), Fault> {
    let all = &policy.settings;
    let tables = [
        ("required", &all.required),
        ("recommended", &all.recommended),
        ("allowed", &all.allowed),
        ("forbidden", &all.forbidden),
    ];
    for (table, demands) in tables {
        for (name, values) in demands {
            let keys: &[&dyn Display] = &[&"settings", &table, name];
            require(is_recorded(name), keys, || format!("fabcheck does not record {name}, so it cannot check it"))?;
            let secret = values.0.iter().any(|value| value != "*" && looks_secret(name, value));
            require(!secret, keys, || format!("{name} looks like a secret, and bundles hold the policy; write \"*\""))?;
            // A misspelt ban would never fire, and nothing else would show it.
            let unknown = table == "forbidden" && name.starts_with("NCCL_") && names::reader(name).is_none();
            let meant = unknown.then(|| names::nearest(name)).flatten();
            require(meant.is_none(), keys, || {
                format!("{name} is unknown; did you mean {}?", meant.unwrap_or_default())
            })?;
        }
    }
    Ok(())
}

fn check_waiver(index: usize, waiver: &Waiver) -> Result<(), Fault> {
    known_rule(&waiver.rule, &[&"waivers", &index, &"rule"])?;
    require(!waiver.reason.trim().is_empty(), &[&"waivers", &index, &"reason"], || "a waiver needs a reason".into())?;
    require(waiver.path != Some(TrafficPath::Unknown), &[&"waivers", &index, &"path"], || {
        format!("expected one of {}", PATHS.iter().join(", "))
    })?;
    let unknown = match &waiver.subject {
        Some(Part::Within(_, part)) => matches!(**part, Part::Other(_)),
        subject => matches!(subject, Some(Part::Other(_))),
    };
    require(!unknown, &[&"waivers", &index, &"subject"], || {
        "expected a part such as gpu:3, pair:2-5, nic:mlx5_2, node:NAME or node:NAME/gpu:3".into()
    })
}

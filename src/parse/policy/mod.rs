//! Policy files. A mistake in one could pass a bad node, so whatever is not understood is refused.

mod meaning;
#[cfg(test)]
mod tests;
pub mod versions;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use itertools::Itertools;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::input::{CONFIG_LIMIT, read_text};
use crate::model::{Collective, Floor, PathFloors, Policy, Waiver};

pub const DEFAULT_PATH: &str = "/etc/fabcheck/policy.toml";
/// The built-in policy that demands nothing.
pub const NONE: &str = "none";

pub const BUILT_IN: [(&str, &str); 5] = [
    ("crusoe", include_str!("../../../policies/crusoe.toml")),
    ("derecho", include_str!("../../../policies/derecho.toml")),
    ("ucloud-a800", include_str!("../../../policies/ucloud-a800.toml")),
    ("ucloud-pcie", include_str!("../../../policies/ucloud-pcie.toml")),
    (NONE, include_str!("../../../policies/none.toml")),
];

/// The text of a built-in policy, or else of a file.
pub fn source(name: &Path) -> Result<String> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| name.as_os_str().eq_ignore_ascii_case(built_in)) {
        return Ok((*text).into());
    }
    if name.components().count() == 1 && name.extension().is_none() && !name.exists() {
        let names = BUILT_IN.iter().map(|(name, _)| name).join(", ");
        bail!("there is no policy or file named {}; the built-in policies are {names}", name.display());
    }
    read_text(name, CONFIG_LIMIT)
}

pub fn load(name: &Path, checks: &[&str]) -> Result<Policy> {
    parse(&name.to_string_lossy(), &source(name)?, checks)
}

/// `checks` names those that a policy may require.
pub fn parse(file: &str, text: &str, checks: &[&str]) -> Result<Policy> {
    let at = |offset: usize, problem: &str| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        anyhow!("{file}:{line}: {problem}")
    };
    let refused = |error: toml::de::Error| at(error.span().map_or(0, |span| span.start), error.message());
    let document = DeTable::parse(text).map_err(refused)?;
    if let Some((offset, problem)) = unknown_key(document.get_ref(), &known_keys()) {
        return Err(at(offset, &problem));
    }
    let mut policy = Policy::deserialize(Deserializer::from(document.clone())).map_err(refused)?;
    if let Err((keys, problem)) = meaning::check(&policy, checks) {
        let root = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
        return Err(at(offset_of(&root, &keys), &problem));
    }
    if policy.name.is_empty() {
        policy.name = file.into();
    }
    Ok(policy)
}

/// The model itself ignores unknown keys, so that a later release's bundle still loads.
fn known_keys() -> serde_json::Value {
    let floors_of = |path| {
        let named = Collective::value_variants().iter().filter(|_| meaning::COLLECTIVE_PATHS.contains(&path));
        PathFloors { all: Floor::default(), named: named.map(|&name| (name, Floor::default())).collect() }
    };
    let floors = meaning::PATHS.map(|path| (path, floors_of(path))).into();
    serde_json::json!(Policy { floors, waivers: vec![Waiver::default()], ..Policy::default() })
}

fn unknown_key(table: &DeTable, known: &serde_json::Value) -> Option<(usize, String)> {
    let known = known.as_object().filter(|known| !known.is_empty())?;
    table.iter().find_map(|(key, value)| match (known.get(key.get_ref().as_ref()), value.get_ref()) {
        (None, _) => {
            let (name, all) = (key.get_ref(), known.keys().join(", "));
            let meant = nearest(name, known.keys()).map(|meant| format!(" (did you mean `{meant}`?)"));
            Some((
                key.span().start,
                format!("unknown key `{name}`{}; the keys here are {all}", meant.unwrap_or_default()),
            ))
        }
        (Some(inner), DeValue::Table(table)) => unknown_key(table, inner),
        (Some(inner), DeValue::Array(items)) if inner.is_array() => {
            items.iter().find_map(|item| unknown_key(item.get_ref().as_table()?, inner.get(0)?))
        }
        // Serde would fill a table's fields from a list, by position.
        (Some(inner), _) if inner.is_object() => {
            Some((key.span().start, format!("`{0}` is a table: write `[{0}]` and its keys below it", key.get_ref())))
        }
        _ => None,
    })
}

/// Case and punctuation aside, so that `AllReduce` and `all_reduce_perf` both lead to `all_reduce`.
fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let plain = |name: &str| name.to_lowercase().trim_end_matches("_perf").replace(['_', '-', ' '], "");
    let (distance, name) = known.map(|name| (strsim::osa_distance(&plain(typed), &plain(name)), name)).min()?;
    (distance <= (name.len() / 4).clamp(1, 2)).then_some(name)
}

fn offset_of(root: &Spanned<DeValue>, keys: &[String]) -> usize {
    let mut value = root;
    for key in keys {
        let inner = value.get_ref().get(key.as_str()).or_else(|| value.get_ref().get(key.parse::<usize>().ok()?));
        value = inner.unwrap_or(value);
    }
    value.span().start
}

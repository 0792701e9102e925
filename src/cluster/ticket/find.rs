//! Which node the user means.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::model::{Bundle, Member};
use crate::text::{first_of, shell_quoted};

const NAMES_OFFERED: usize = 5;

/// Those that never joined are among them.
pub fn names_in(bundle: &Bundle) -> Vec<&str> {
    let members = bundle.cluster.iter().flat_map(|cluster| &cluster.members).map(|member| &*member.name);
    let of_fleet = bundle.fleet.iter().flat_map(|fleet| &fleet.nodes).map(|node| &*node.name);
    members.chain(of_fleet).chain(bundle.nodes.iter().map(|node| &*node.name)).unique().collect()
}

/// The node's name as the bundle has it. Case, a domain and a task's rank may differ where that leaves one node.
pub fn find<'a>(bundle: &'a Bundle, asked: &str) -> Result<&'a str> {
    let (names, asked) = (names_in(bundle), asked.trim().trim_start_matches("node:"));
    let is_short_for =
        |short: &str, long: &str| long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short));
    let is_meant = |name: &&&str| {
        let host = Member::host_in(name);
        host.eq_ignore_ascii_case(asked) || is_short_for(asked, host) || is_short_for(host, asked)
    };
    let Some(&name) = names.iter().find(|&&name| name == asked).or(names.iter().filter(is_meant).exactly_one().ok())
    else {
        ensure!(!names.is_empty(), "the bundle holds no node");
        let near =
            names.iter().sorted_by_cached_key(|name| (!is_meant(name), strsim::damerau_levenshtein(name, asked)));
        bail!("the bundle has no node named {asked}; the nearest names are {}", first_of(NAMES_OFFERED, near));
    };
    if let Some(node) = bundle.fleet.iter().flat_map(|fleet| &fleet.nodes).find(|node| node.name == name) {
        let (file, name) = (shell_quoted(&node.file), shell_quoted(name));
        bail!("a fleet's report does not hold its nodes' evidence: run `fabcheck report {file} --node {name}`");
    }
    ensure!(
        bundle.cluster.is_some() || bundle.nodes.len() == 1,
        "--node needs the bundle of a cluster or of one node, and `{}` wrote this one",
        bundle.command
    );
    Ok(name)
}

//! Trays of one NVLink domain, such as an NVL72 rack, must reach each other over NVLink.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{ClusterScope, cite_trial};
use crate::analysis::GpuModel;
use crate::model::{Facts, Finding, Member, Part, Severity, TaskRank};
use crate::rules::merge;
use crate::rules::nccl::transport_fallback;
use crate::text::some_of;

/// NCCL drops multi-node NVLink without a word if one of these is 0.
const SWITCHES: [&str; 2] = ["NCCL_CUMEM_ENABLE", "NCCL_MNNVL_ENABLE"];

struct Tray<'a> {
    rank: TaskRank,
    member: &'a Member,
    facts: &'a Facts,
}

/// The trays of one domain, by clique.
type Domain<'a> = BTreeMap<u32, Vec<Tray<'a>>>;

pub fn inspect(scope: &ClusterScope) -> Vec<Finding> {
    let mut domains: BTreeMap<&str, Domain> = BTreeMap::new();
    for (rank, member) in scope.cluster.members.iter().enumerate() {
        let Some((_, node)) = scope.node(&member.name) else { continue };
        let facts = &node.facts;
        // Only trays with a Grace CPU have NVLink between nodes.
        let on_trays = facts.gpu_states.iter().rev().filter(|state| GpuModel::at(facts, state.gpu).on_c2c);
        let mut fabrics = on_trays.filter_map(|state| state.fabric.as_ref());
        if let Some((domain, clique)) = fabrics.find_map(|it| it.cluster_uuid.as_deref().zip(it.clique)) {
            domains.entry(domain).or_default().entry(clique).or_default().push(Tray { rank, member, facts });
        }
    }
    let cliques = domains.values().flat_map(|domain| domain.values());
    let unused = cliques.flat_map(|clique| without_nvlink(scope, clique)).collect();
    let mut findings = merge::repeats_in_a_job(unused, scope.cluster.members.len());
    findings.extend(domains.values().filter_map(split));
    findings
}

/// One finding for each tray that used the network in the first trial that it shared with another host of its clique.
fn without_nvlink(scope: &ClusterScope, clique: &[Tray]) -> Vec<Finding> {
    let of_all_rails = scope.cluster.trials.iter().enumerate().filter(|(_, trial)| trial.lane.is_default());
    let mut together = of_all_rails.filter(|(_, trial)| {
        let present = clique.iter().filter(|tray| trial.members.binary_search(&tray.rank).is_ok());
        !present.map(|tray| &tray.member.host).all_equal()
            && trial.by_member.iter().any(|it| it.transport.init_complete)
    });
    let Some((index, trial)) = together.next() else { return Vec::new() };
    let fell_back = trial.by_member.iter().filter(|sent| sent.transport.net > 0 && !sent.transport.multi_node_nvlink);
    let fell_back: HashSet<_> = fell_back.map(|sent| sent.member).collect();
    let finding = |tray: &Tray| {
        let settings = SWITCHES.iter().filter_map(|name| tray.facts.setting(name));
        let under = settings.map(|setting| format!(", under {}={}", setting.name, setting.value)).join("");
        transport_fallback::RULE
            .finding(Severity::Warn, format!("NCCL used the network between nodes that NVLink connects{under}"))
            .only_step(
                "Unset NCCL_CUMEM_ENABLE and NCCL_MNNVL_ENABLE, use NCCL 2.22 or later, and check that IMEX runs.",
            )
            .about([Part::Config.on(&tray.member.name)])
            .citing([cite_trial(index)])
    };
    clique.iter().filter(|tray| fell_back.contains(&tray.rank)).map(finding).collect()
}

/// NVLink does not cross from one clique of a domain to another.
fn split(domain: &Domain) -> Option<Finding> {
    let largest = domain.values().map(Vec::len).max().filter(|_| domain.len() > 1)?;
    let odd = domain.values().filter(|trays| trays.len() < largest).flatten().collect_vec();
    let each = domain.iter().sorted_by_key(|(_, trays)| trays.len()).map(|(clique, trays)| {
        format!("clique {clique} holds {}", some_of(trays.iter().map(|tray| &tray.member.name)))
    });
    let message =
        format!("the nodes of one NVLink domain are in {} cliques, which only the network joins", domain.len());
    let subjects = odd.iter().map(|tray| Part::Config.on(&tray.member.name)).pad_using(1, |_| Part::Config);
    let finding = transport_fallback::RULE.finding(Severity::Warn, message).about(subjects);
    let step = "Check the rack's NVLink partitions, and run the job within one of them.";
    Some(each.take(4).fold(finding.only_step(step), Finding::detail).citing(["/cluster/members".into()]))
}

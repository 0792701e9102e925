use std::net::Ipv6Addr;

use itertools::Itertools;

use crate::analysis::rdma::{choices, verbs_ports};
use crate::model::{Action, Command, Finding, Gid, Nic, NicKind, RuleId, Severity};
use crate::rules::settings::note::{self, remark};
use crate::rules::settings::{are_complete, version, when_asked};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::RoceGid,
    summary: "The RoCE GID is not routable",
    explanation: "Across a router NCCL needs the RoCE v2 entry with the port's own address. That is often index 3, but \
        not in every container. From 2.21.5 NCCL finds the IPv4 entry by itself unless NCCL_IB_GID_INDEX is set; \
        earlier releases take index 0, which is link-local. InfiniBand ports are not judged.",
    next_steps: &[
        "Set NCCL_IB_GID_INDEX to the routable RoCE v2 entry, or unset it on NCCL 2.21.5 and later; `show_gids` lists them.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: CHECK, run }],
};

const CHECK: &str = "roce-gid";
const VARIABLE: &str = choices::GID_INDEX;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let all = verbs_ports(scope.facts);
    let ports = all.iter().filter(|nic| nic.kind == NicKind::Roce && !nic.gids.is_empty()).collect_vec();
    let setting = scope.facts.setting(VARIABLE);
    if !are_complete(scope) || ports.is_empty() {
        return CheckOutcome::Unlisted;
    } else if setting.is_some_and(|setting| !setting.is_literal()) {
        return CheckOutcome::Skipped(format!("{VARIABLE} is known only when the job runs"));
    }
    let given = choices::given_gid_index(scope.facts);
    let searches = version(scope).is_none_or(|version| version >= choices::FIRST_TO_SEARCH_GIDS);
    let index = |nic: &Nic| choices::gid_index(scope.facts, nic, version(scope));
    let faults = ports.iter().filter_map(|nic| Some((nic, fault(nic, index(nic))?))).collect_vec();
    if let Some(&(first, fault)) = faults.first() {
        let on = faults.iter().filter(|(_, own)| *own == fault).map(|(nic, _)| nic.id()).join(", ");
        let fix = match best(first) {
            Some(gid) if searches => format!("Unset {VARIABLE}, or set it to {}.", gid.index),
            Some(gid) => format!("Set {VARIABLE}={}.", gid.index),
            None => "Give the port's interface an address, or leave the port out of NCCL_IB_HCA.".into(),
        };
        // Many servers have an Ethernet port that is never asked to do RoCE, and one subnet needs no router.
        let is_the_fabric = ports.len() == all.len() && scope.bundle.command == Command::Env;
        let severity = if given.is_some() || is_the_fabric { Severity::Warn } else { Severity::Info };
        let note = match setting.filter(|_| given.is_some()) {
            Some(setting) => remark(severity, format!("picks {fault} on {on}"), fix).map(|it| it.on_value(setting)),
            None => remark(severity, format!("is not set, so NCCL picks {fault} on {on}"), fix)
                .map(|it| it.on_unset(VARIABLE)),
        };
        findings.extend(note::findings(scope, &RULE, note.into_iter().collect()));
    }
    let indices = ports.iter().map(|nic| index(nic)).unique().join(", ");
    let routable = ports.len() - faults.len();
    when_asked(scope, CHECK, format!("index {indices}, routable on {routable} of {} ports", ports.len()))
}

fn best(nic: &Nic) -> Option<&Gid> {
    let is_ipv4 = |gid: &Gid| gid.address.parse::<Ipv6Addr>().is_ok_and(|address| address.to_ipv4_mapped().is_some());
    nic.gids.iter().filter(|gid| fault(nic, gid.index.into()).is_none()).min_by_key(|gid| (!is_ipv4(gid), gid.index))
}

fn fault(nic: &Nic, index: i64) -> Option<&'static str> {
    let gid = nic.gids.iter().find(|gid| i64::from(gid.index) == index);
    match gid.map(|gid| (gid.address.parse::<Ipv6Addr>(), gid.kind.as_deref().unwrap_or_default())) {
        None => Some("an empty entry"),
        Some((Ok(address), _)) if address.is_unspecified() => Some("an empty entry"),
        Some((Ok(address), _)) if address.is_unicast_link_local() => {
            Some("a link-local address, which no router passes,")
        }
        Some((_, kind)) => kind.contains("v1").then_some("a RoCE v1 entry, which no router passes,"),
    }
}

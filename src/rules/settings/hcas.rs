//! Which adapters `NCCL_IB_HCA` really selects on this machine.

use itertools::Itertools;

use super::note::{self, Remark, remark, warn};
use super::{are_complete, env_harmful, env_invalid, is_verbs, when_asked};
use crate::analysis::rdma::{choices, verbs_ports};
use crate::model::{Finding, Nic, Severity};
use crate::parse::settings::DeviceList;
use crate::rules::{Check, CheckOutcome, Scope};
use crate::text::shorten;

pub const CHECK: Check = Check { name: "hcas", run };

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let ports = scope.facts.nics.iter().map(|nic| &nic.fact).filter(|nic| is_verbs(nic));
    let ports = ports.unique_by(|nic| (&nic.name, nic.port)).collect_vec();
    let up = ports.iter().copied().filter(|nic| nic.up == Some(true)).collect_vec();
    if !are_complete(scope) || up.is_empty() {
        return CheckOutcome::Unlisted;
    } else if choices::turned_off_by(scope.facts).is_some() {
        return when_asked(scope, CHECK.name, "none: the settings choose another network".into());
    } else if scope.facts.setting("NCCL_IB_HCA").is_some_and(|setting| !setting.is_literal()) {
        return CheckOutcome::Skipped("NCCL_IB_HCA is known only when the job runs".into());
    }
    let used = verbs_ports(scope.facts);
    if let Some(setting) = scope.facts.literal_setting("NCCL_IB_HCA") {
        let (rule, found) = match used.is_empty() {
            true => (&env_harmful::RULE, selects_none(scope, &up)),
            false => (&env_invalid::RULE, strays(&DeviceList::hcas(&setting.value), &ports)),
        };
        findings.extend(note::findings(scope, rule, found.map(|it| it.on_value(setting)).into_iter().collect()));
    }
    let (used, unused): (Vec<_>, Vec<_>) =
        up.into_iter().partition(|nic| used.iter().any(|it| it.name == nic.name && it.port == nic.port));
    let unused = if unused.is_empty() { String::new() } else { format!("; not {}", names(&unused)) };
    when_asked(scope, CHECK.name, format!("NCCL uses {}{unused}", names(&used)))
}

fn names(ports: &[&Nic]) -> String {
    if ports.is_empty() { "none".into() } else { ports.iter().map(|nic| nic.id()).join(", ") }
}

fn selects_none(scope: &Scope, up: &[&Nic]) -> Option<Remark> {
    let (severity, effect) = match scope.facts.setting("NCCL_NET") {
        Some(_) => (Severity::Fail, "NCCL does not start"),
        None => (Severity::Warn, "nodes talk over TCP"),
    };
    let fix = format!("Choose from {}, or unset it.", names(up));
    remark(severity, format!("selects no port that is up, so {effect}"), fix)
}

fn strays(list: &DeviceList, ports: &[&Nic]) -> Option<Remark> {
    let matched = |entry| ports.iter().filter(move |nic| list.matches(entry, &nic.name, Some(nic.port)));
    let is_named = |nic: &Nic| list.entries.iter().any(|(name, _)| *name == nic.name);
    list.entries.iter().find_map(|&entry| {
        if matched(entry).next().is_none() && !list.excludes {
            let problem = format!("names {}, which this machine lacks", shorten(entry.0));
            return warn(problem, format!("Choose from {}.", names(ports)));
        }
        // A whole name that is also the start of others: mlx5_1 and mlx5_10.
        ports.iter().find(|nic| nic.name == entry.0)?;
        let others = matched(entry).copied().filter(|nic| nic.up == Some(true) && !is_named(nic)).collect_vec();
        let (verb, flags) = if list.excludes { ("excludes", "^=") } else { ("selects", "=") };
        let problem = format!("also {verb} {}, since names match by prefix", names(&others));
        warn(problem, format!("Start the list with `{flags}` to match whole names.")).filter(|_| !others.is_empty())
    })
}

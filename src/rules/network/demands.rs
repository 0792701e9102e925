//! The policy's count and rate of network ports.

use itertools::Itertools;

use super::ib_port_down::RULE;
use crate::analysis::adapters::all_ports;
use crate::model::{Finding, Nic, Part, Severity};
use crate::rules::Scope;

/// Counts the hardware, whatever a job's settings select. Ports of another kind, such as a front-end Ethernet port,
/// do not make up for one of the fabric's.
pub fn judge(scope: &Scope, findings: &mut Vec<Finding>) {
    // The resource limits are read after the ports, so they show that the list is whole.
    let Some((policy, listed)) = scope.request.policy.as_ref().zip(scope.facts.resource_limits.first()) else { return };
    let (count, rate) = (policy.nics.count, policy.nics.rate_gbit_s);
    let is_good = |nic: &Nic| nic.up == Some(true) && rate.is_none_or(|rate| nic.rate_gbit_s >= Some(rate));
    let kinds = all_ports(scope.facts).into_iter().map(|nic| &nic.fact).into_group_map_by(|nic| nic.kind);
    let fabric = kinds
        .into_iter()
        .max_by_key(|(kind, ports)| (ports.iter().filter(|nic| is_good(nic)).count(), ports.len(), *kind));
    let (good, bad): (Vec<_>, Vec<_>) = fabric.into_iter().flat_map(|(_, ports)| ports).partition(|nic| is_good(nic));
    let up = good.len() + bad.iter().filter(|nic| nic.up == Some(true)).count();
    let Some(wanted) =
        count.map(|count| count as usize).or(rate.map(|_| up.max(1))).filter(|&wanted| good.len() < wanted)
    else {
        return;
    };
    let at_rate = rate.map(|rate| format!(" at {rate} Gb/s or more")).unwrap_or_default();
    let message = format!("{} requires {wanted} ports up{at_rate}, and this node has {}", policy.name, good.len());
    let mut finding =
        RULE.finding(Severity::Fail, message).only_step(RULE.next_steps[0]).citing([scope.cite(&listed.origin)]);
    // Spare ports are down too, so blame those that stand out, if any do.
    let part = |nic: &Nic| Part::Nic(nic.name.clone());
    let stands_out =
        |nic: &&Nic| nic.up == Some(true) || findings.iter().any(|found| found.subjects.contains(&part(nic)));
    let blamed = if bad.iter().any(stands_out) { bad.into_iter().filter(stands_out).collect() } else { bad };
    for nic in &blamed {
        let rate = nic.rate_gbit_s.filter(|_| nic.up == Some(true));
        let state = rate.map_or("is not up".into(), |rate| format!("runs at {rate} Gb/s"));
        finding = finding.detail(format!("{} {state}", nic.id()));
    }
    if blamed.is_empty() {
        finding =
            finding.only_step("Compare `ibstat -l` with `lspci`: an adapter is missing, or its driver is not loaded.");
    }
    let finding = finding.about(blamed.iter().map(|nic| part(nic)).unique());
    findings.retain(|found| !found.subjects.iter().all(|subject| finding.subjects.contains(subject)));
    findings.push(finding);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::adapters::tests::{bundle_of, machine};
    use crate::model::{NicKind, Origin, ResourceLimits};

    #[test]
    fn only_fast_ports_of_the_fabrics_kind_count() {
        for (policy, blamed) in [
            ("nics.count = 3", None),
            ("nics.count = 4", Some("")),
            ("nics = { count = 2, rate_gbit_s = 400 }", None),
            ("nics = { count = 3, rate_gbit_s = 400 }", Some("nic:mlx5_1")),
            ("nics.rate_gbit_s = 400", Some("nic:mlx5_1")),
        ] {
            let (mut node, mut findings) = (machine(4, 1, 1), Vec::new());
            (node.facts.nics[0].kind, node.facts.nics[1].rate_gbit_s) = (NicKind::Roce, Some(200.0));
            node.facts.add(Origin::Attempt(0), ResourceLimits::default());
            let mut bundle = bundle_of(vec![node]);
            bundle.request.policy = Some(crate::parse::policy::parse("p", policy, &["memlock"]).unwrap());
            judge(&Scope::new(&bundle, 0), &mut findings);
            assert_eq!(findings.first().map(|found| found.subjects.iter().join(" ")).as_deref(), blamed, "{policy}");
        }
    }
}

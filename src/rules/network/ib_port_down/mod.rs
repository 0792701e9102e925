mod pasted;

use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::adapters::{data_ports, hca_list, is_near, takes_hca_list};
use crate::analysis::counters::{Period, Rise, Samples};
use crate::model::{Action, Facts, Finding, Gpu, Nic, NicKind, Part, RuleId, Severity, Sourced, counter};
use crate::rules::repair_steps::CHECK_NETWORK;
use crate::rules::{Check, CheckOutcome, Rule, Scope, merge};

pub static RULE: Rule = Rule {
    id: RuleId::IbPortDown,
    summary: "A network port is down, slow or flapping",
    explanation: "Covers InfiniBand, RoCE, EFA and Slingshot ports, but not those that only manage NVSwitches. Spare \
        ports are common, so one that is down fails only if the policy or NCCL_IB_HCA names it, if it went down during \
        the run, or if twin nodes have it up. It warns if it leaves a GPU without the near adapter that the others \
        have, if it has a link and no subnet manager, or if all data ports are down. Otherwise it is taken as uncabled. A port also warns if it \
        trained below the rate of its like, or if its error counters rose. Since the previous record or the baseline, a \
        port warns if it went down, lost its link or counted errors, and fails if it lost its link three times. In pasted text, a port warns if \
        it is shown both up and down, if its link has dropped 10 times, or if it is down or slow beside identical ports \
        with which it would make a set of 4, 8 or 16 rails.",
    next_steps: &[CHECK_NETWORK, "If the port is spare, leave it out of NCCL_IB_HCA."],
    action: Action::Repair,
    checks: &[Check { name: "network-ports", run }],
};

/// Between runs, one or two lost links may be a switch's restart.
const MANY_FLAPS: u64 = 3;
/// This is what InfiniBand's bit error rate of 1e-12 allows.
const TOLERATED_SYMBOL_ERRORS_PER_HOUR: f64 = 120.0;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let ports = data_ports(scope.facts);
    for nic in &ports {
        let found = match nic.up {
            Some(false) => down(scope, &ports, nic),
            Some(true) => errors(scope, nic).or_else(|| slow(scope, &ports, nic)),
            None => None,
        };
        let found = if scope.node.is_live() { found } else { pasted::fault(scope, &ports, nic, found) };
        findings.extend(
            found.map(|finding| finding.about([Part::Nic(nic.name.clone())]).citing([scope.cite(&nic.origin)])),
        );
    }
    if !scope.node.is_live() {
        *findings = merge::ports(std::mem::take(findings));
    }
    super::demands::judge(scope, findings);
    if ports.iter().all(|nic| nic.up.is_none() && !scope.node.is_live()) {
        return CheckOutcome::Unlisted;
    }
    let up: Vec<_> = ports.iter().filter(|nic| nic.up == Some(true)).collect();
    let rates = up.iter().filter_map(|nic| Some(format!("{} {} Gb/s", nic.kind.name(), nic.rate_gbit_s?)));
    CheckOutcome::Seen(std::iter::once(format!("{} of {} up", up.len(), ports.len())).chain(rates.unique()).join(", "))
}

fn down(scope: &Scope, ports: &[&Sourced<Nic>], nic: &Nic) -> Option<Finding> {
    let (severity, why) = if first_sample(scope, nic).is_some_and(|first| first.up == Some(true)) {
        (Severity::Fail, "and was up before the run".into())
    } else if let Some(asker) = asked_for_by(scope, nic) {
        (Severity::Fail, format!("although {asker} asks for it"))
    } else if let Some(gpu) = scope.gpus.iter().find(|gpu| is_deprived(scope, ports, gpu, nic)) {
        (Severity::Warn, format!("which leaves GPU {} without the near adapter that the others have", gpu.id))
    } else if rises(scope, nic).iter().any(|rise| rise.was_up && rise.period == Period::SinceRecord) {
        (Severity::Warn, "and was up in an earlier record".into())
    } else if lacks_subnet_manager(nic) {
        (Severity::Warn, "although its cable has a link".into())
    } else if scope.node.is_live() && is_whole_network_down(ports, nic) {
        (Severity::Warn, format!("and so is every other {} port", nic.kind.name()))
    } else if !scope.node.is_live() || scope.facts.gpus.is_empty() && !scope.facts.rdma.is_empty() {
        (Severity::Warn, pasted::stands_out(ports, nic)?)
    } else {
        return None;
    };
    Some(down_finding(nic, severity, &why))
}

pub fn down_finding(nic: &Nic, severity: Severity, why: &str) -> Finding {
    let state = nic.state.iter().chain(&nic.physical_state).join(", ");
    let state = if state.is_empty() { state } else { format!(" ({state})") };
    let finding = RULE.finding(severity, format!("port {} is down{state}, {why}", nic.id()));
    let finding = nic.advice.iter().fold(finding, |finding, advice| finding.detail(format!("mlxlink: {advice}")));
    if lacks_subnet_manager(nic) {
        return finding
            .only_step("Check that a subnet manager runs (`sminfo`), and that virtual functions have GUIDs.");
    }
    finding
}

/// For a node on which NCCL used sockets. `in_use` tells that the adapters are not just fitted and left uncabled.
pub fn all_down(facts: &Facts, in_use: bool) -> Option<Finding> {
    let ports = data_ports(facts);
    // Many a plain Ethernet adapter could do RoCE.
    let first = ports.iter().find(|nic| nic.kind != NicKind::Roce)?;
    let asked_for = hca_list(facts).is_some_and(|list| !list.excludes);
    let severity = if in_use || asked_for { Severity::Fail } else { Severity::Warn };
    let message = format!("no {} port is up, so NCCL used TCP sockets between nodes", first.kind.name());
    ports.iter().all(|nic| nic.up == Some(false)).then(|| RULE.finding(severity, message))
}

fn first_sample<'a>(scope: &Scope<'a>, nic: &Nic) -> Option<&'a Sourced<Nic>> {
    scope.facts.nic(&nic.id()).filter(|_| scope.node.is_live())
}

/// A prefix such as `mlx5` takes whatever is up, so only a whole name asks for a port.
fn asked_for_by(scope: &Scope, nic: &Nic) -> Option<&'static str> {
    let list = hca_list(scope.facts).filter(|list| !list.excludes && takes_hca_list(nic.kind))?;
    let other_port_is_up = scope.facts.nics.iter().any(|other| other.name == nic.name && other.up == Some(true));
    let names_it = |&(name, port): &(&str, Option<u32>)| {
        name == nic.name && port.map_or(!other_port_is_up, |port| port == nic.port)
    };
    list.entries.iter().any(names_it).then_some("NCCL_IB_HCA")
}

fn near_and_up<'a>(scope: &Scope, ports: &[&'a Sourced<Nic>], gpu: &Gpu) -> Vec<&'a Sourced<Nic>> {
    ports.iter().copied().filter(|nic| nic.up == Some(true) && is_near(scope.facts, gpu, nic)).collect()
}

/// Whether at least half of the node's GPUs are better served than this one.
fn is_deprived(scope: &Scope, ports: &[&Sourced<Nic>], gpu: &Gpu, nic: &Nic) -> bool {
    if !is_near(scope.facts, gpu, nic) {
        return false;
    }
    let count = |gpu: &Gpu| near_and_up(scope, ports, gpu).len();
    let (own, all) = (count(gpu), &scope.facts.gpus);
    let better = all.iter().filter(|other| count(other) > own).count();
    // Half of the switches may hold a storage adapter as well.
    if own == 0 { better * 2 >= all.len().max(1) } else { better * 2 > all.len() }
}

/// Whether all ports of this one's kind are down, and no other kind has as many up. Many a plain Ethernet adapter could
/// do RoCE, so one such card does not count.
fn is_whole_network_down(ports: &[&Sourced<Nic>], nic: &Nic) -> bool {
    let (own, others): (Vec<&&Sourced<Nic>>, Vec<_>) =
        ports.iter().filter(|port| !port.is_front_end()).partition(|port| port.kind == nic.kind);
    let fewest = if nic.kind == NicKind::Roce { 3 } else { 1 };
    let others_up = others.iter().filter(|port| port.up == Some(true)).count();
    own.len() >= fewest && own.len() > others_up && own.iter().all(|port| port.up == Some(false))
}

fn lacks_subnet_manager(nic: &Nic) -> bool {
    let says = |text: &Option<String>, word| text.as_ref().is_some_and(|text| text.to_lowercase().contains(word));
    says(&nic.state, "init") || says(&nic.state, "armed") || says(&nic.physical_state, "linkup")
}

fn rises<'a>(scope: &Scope<'a>, nic: &Nic) -> Vec<Rise<'a>> {
    scope.periods.rises(Samples::of_port(scope.facts, nic).filter(|_| scope.node.is_live()))
}

fn errors(scope: &Scope, nic: &Nic) -> Option<Finding> {
    let finding = |rise: &Rise| {
        let in_the_run = rise.period == Period::Run;
        let tolerated = |name: &str| match name {
            counter::PORT_SYMBOL_ERRORS if !in_the_run => TOLERATED_SYMBOL_ERRORS_PER_HOUR * rise.allowance_s / 3600.0,
            _ => 0.0,
        };
        let risen = |names: &'static [&str]| {
            names.iter().map(|&name| (name, rise.count(name))).filter(|&(name, count)| count as f64 > tolerated(name))
        };
        let (severity, what) = match risen(counter::PORT_FLAPS).map(|(_, count)| count).max() {
            Some(flaps) if in_the_run || flaps >= MANY_FLAPS => (Severity::Fail, "lost its link"),
            Some(_) => (Severity::Warn, "lost its link"),
            None => (Severity::Warn, risen(counter::PORT_DAMAGE).next().map(|_| "counted errors")?),
        };
        let all = risen(counter::PORT_FLAPS).chain(risen(counter::PORT_DAMAGE));
        let counts = all.map(|(name, count)| format!("{name} +{count}")).join(", ");
        let message = format!("port {} {what} {}: {counts}", nic.id(), rise.period);
        Some(RULE.finding(severity, message).brief(counts).only_step(RULE.next_steps[0]))
    };
    rises(scope, nic).iter().filter_map(finding).min_by_key(|finding| Reverse(finding.severity))
}

/// Compares the best near port of each GPU, so that a slower storage port beside it does not count.
fn slow(scope: &Scope, ports: &[&Sourced<Nic>], nic: &Nic) -> Option<Finding> {
    let rate = nic.rate_gbit_s?;
    let best = |gpu: &Gpu| near_and_up(scope, ports, gpu).iter().filter_map(|nic| nic.rate_gbit_s).reduce(f64::max);
    scope.gpus.iter().find(|gpu| is_near(scope.facts, gpu, nic) && best(gpu) == Some(rate))?;
    let usual = crate::model::stats::median(scope.facts.gpus.iter().filter_map(|gpu| best(gpu)))?;
    let fastest = scope.facts.gpus.iter().filter_map(|gpu| best(gpu)).reduce(f64::max)?;
    (rate < usual).then(|| slow_finding(nic, rate, fastest, "the other GPUs' ports"))
}

pub fn slow_finding(nic: &Nic, rate: f64, usual: f64, others: &str) -> Finding {
    let message = format!("port {} runs at {rate} Gb/s, and {others} at {usual}", nic.id());
    RULE.finding(Severity::Warn, message).brief(format!("{rate} of {usual} Gb/s")).only_step(RULE.next_steps[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::adapters::tests::{bundle_of, machine, set};
    use crate::model::{Moment, Node};

    fn found(node: Node) -> Vec<(Severity, String)> {
        let mut findings = Vec::new();
        run(&Scope::new(&bundle_of(vec![node]), 0), &mut findings);
        findings.iter().map(|finding| (finding.severity, finding.subjects[0].to_string())).collect()
    }

    fn with_down(mut node: Node, ports: &[usize]) -> Node {
        ports.iter().for_each(|&port| node.facts.nics[port].up = Some(false));
        node
    }

    #[test]
    fn a_port_warns_only_if_a_gpu_is_worse_off_than_the_others() {
        assert_eq!(found(with_down(machine(4, 1, 1), &[2])), [(Severity::Warn, "nic:mlx5_2".into())]);
        assert_eq!(found(with_down(machine(4, 2, 2), &[2])), [(Severity::Warn, "nic:mlx5_2".into())]);
        assert_eq!(found(with_down(machine(4, 1, 2), &[1, 3, 5, 7])), []);
    }

    #[test]
    fn a_network_that_is_all_down_warns_unless_it_is_one_ethernet_card() {
        assert_eq!(found(with_down(machine(4, 1, 1), &[0, 1, 2, 3])).len(), 4);
        let mut node = with_down(machine(1, 1, 2), &[0, 1]);
        node.facts.nics.iter_mut().for_each(|nic| nic.kind = NicKind::Roce);
        assert_eq!(found(node), []);
    }

    #[test]
    fn only_a_whole_name_in_the_hca_list_asks_for_a_port() {
        for (list, severity) in [("mlx5_0,mlx5_1", Some(Severity::Fail)), ("mlx5", None), ("^mlx5_1", None)] {
            let mut node = with_down(machine(2, 1, 2), &[1, 3]);
            set(&mut node, "NCCL_IB_HCA", list);
            assert_eq!(found(node).first().map(|found| found.0), severity, "{list}");
        }
    }

    #[test]
    fn counters_are_judged_by_their_rise() {
        for (counter, after, severity) in [
            ("link_downed", 8, Some(Severity::Fail)),
            ("symbol_error", 8, Some(Severity::Warn)),
            ("symbol_error", 7, None),
            ("port_xmit_wait", 900, None),
        ] {
            let mut node = machine(1, 1, 1);
            node.facts.nics[0].counters.insert(counter.into(), 7);
            let mut later = node.facts.nics[0].clone();
            later.moment = Moment::After;
            later.counters.insert(counter.into(), after);
            node.facts.nics.push(later);
            assert_eq!(found(node).first().map(|found| found.0), severity, "{counter}");
        }
    }

    #[test]
    fn a_slow_port_warns_unless_its_gpu_has_a_fast_one_too() {
        for (ports, expected) in [(1, 1), (2, 0)] {
            let mut node = machine(4, 1, ports);
            node.facts.nics[0].rate_gbit_s = Some(100.0);
            assert_eq!(found(node).len(), expected);
        }
    }

    #[test]
    fn a_pasted_port_with_a_link_but_no_address_warns() {
        let mut node = with_down(machine(1, 0, 2), &[1]);
        node.ending = None;
        assert_eq!(found(node.clone()), []);
        node.facts.nics[1].physical_state = Some("LinkUp".into());
        assert_eq!(found(node), [(Severity::Warn, "nic:mlx5_1".into())]);
    }
}

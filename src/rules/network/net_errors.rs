use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::adapters::{all_ports, data_ports, samples_of};
use crate::analysis::counters::{Period, Rise, Samples};
use crate::model::counter::{self, PORT_BAD_CHECKSUMS, PORT_GAVE_UP, PORT_LOSS};
use crate::model::{Action, Finding, Nic, RuleId, Severity};
use crate::rules::repair_steps::CHECK_NETWORK;
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::NetErrors,
    summary: "A port loses or damages packets",
    explanation: "On the wire, a port warns if more than 0.1% of its packets had to be sent again, with partners that \
        did well with others. It also warns if packets with bad checksums arrived, or if other programs' \
        transfers ran out of retries, during the run or since the previous record or the baseline. Between runs, a port also warns if it \
        resent over 1,000 packets, and ten times as many as any other port of the node. A counter that is stuck at its highest value is reported as unknown. \
        In a pasted mlxlink, a port warns for a bad signal, a bit error rate above 1e-12 after FEC, or 10 recoveries.",
    next_steps: &[CHECK_NETWORK, "On RoCE, check that the switch and NCCL_IB_TC agree on the lossless class."],
    action: Action::Repair,
    checks: &[Check { name: "port-counters", run }],
};

const MANY_RECOVERIES: u64 = 10;
const MANY_RESENT: u64 = 1000;
const TIMES_THE_OTHERS: u64 = 10;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    // A port whose partner is dead gives up too, and fabcheck's own traffic has findings that tell the two apart.
    let has_sent = scope.node.attempts.iter().any(|attempt| attempt.job.spans_nodes() || !attempt.finished())
        || scope.facts.rdma.iter().any(|result| result.failure.is_some());
    let describe = |rise: &Rise| {
        let blames_the_port = !has_sent || rise.period != Period::Run;
        let is_judged =
            |name: &str| PORT_BAD_CHECKSUMS.contains(&name) || blames_the_port && PORT_GAVE_UP.contains(&name);
        let risen = rise.counts.iter().filter(|(name, _)| is_judged(name));
        let counts = risen.map(|(name, count)| format!("{name} +{count}")).join(", ");
        (!counts.is_empty()).then_some((rise.period, counts))
    };
    let mut stuck = Vec::new();
    for last in data_ports(scope.facts).into_iter().filter(|_| scope.node.is_live()) {
        let (port, Some(first)) = (last.id(), scope.facts.nic(&last.id())) else { continue };
        if let Some((period, counts)) =
            scope.periods.rises(Samples::of_port(scope.facts, last)).iter().find_map(describe)
        {
            let finding =
                RULE.finding(Severity::Warn, format!("port {port} counted errors {period}: {counts}")).brief(counts);
            findings.push(finding.about([port.part()]).citing([scope.cite(&last.origin)]));
        }
        let names = first.counters.iter().filter(|&(name, &value)| counter::is_at_its_ceiling(name, value));
        let names = names.map(|(name, _)| name).join(", ");
        stuck.extend((!names.is_empty()).then(|| format!("{port} ({names})")));
    }
    findings.extend(lossy_port(scope));
    for last in all_ports(scope.facts).into_iter().filter(|_| !scope.node.is_live()) {
        let damaged = samples_of(scope.facts, last).find_map(|nic| Some((nic, damage(nic)?)));
        findings.extend(damaged.map(|(nic, what)| {
            let finding = RULE.finding(Severity::Warn, format!("port {} {what}", nic.id()));
            let finding =
                finding.only_step("Clean and reseat both ends of the cable, then swap it or its transceivers.");
            let finding =
                finding.first_step("Clear the counters with `mlxlink --pc`, and see if they rise under load.");
            finding.about([nic.id().part()]).citing([scope.cite(&nic.origin)])
        }));
    }
    match stuck.is_empty() {
        true => CheckOutcome::Unlisted,
        false => CheckOutcome::Skipped(format!(
            "at their highest value, so that a rise is unknown until `perfquery -R` clears them: {}",
            crate::text::some_of(stuck)
        )),
    }
}

/// Congestion makes every port of a job resend, so only one that stands out counts. Its partner may still be the cause.
fn lossy_port(scope: &Scope) -> Option<Finding> {
    let resent = |port| {
        let rises = scope.periods.rises(Samples::of_port(scope.facts, port));
        let rise = rises.into_iter().find(|rise| rise.period != Period::Run && rise.was_up)?;
        Some((PORT_LOSS.iter().map(|name| rise.count(name)).max()?, port, rise))
    };
    let all = data_ports(scope.facts).into_iter().filter_map(|port| resent(port));
    let ((most, port, rise), (next, ..)) = all.sorted_by_key(|&(count, ..)| Reverse(count)).next_tuple()?;
    let message = format!("port {} resent {most} packets {}, and no other more than {next}", port.id(), rise.period);
    let finding = RULE.finding(Severity::Warn, message).about([port.id().part()]).citing([scope.cite(rise.origin)]);
    let finding = finding.brief(format!("{most} packets resent"));
    let finding = finding.first_step("Run `fabcheck rdma --wire`, which tells this port's cable from its partners'.");
    (most > MANY_RESENT && most / TIMES_THE_OTHERS >= next).then_some(finding)
}

/// Pasted text shows no rise, so only what a healthy link never has counts. Errors before FEC are normal.
fn damage(nic: &Nic) -> Option<String> {
    let signal = nic.has_a_bad_signal().then(|| "a bad signal, according to its firmware".to_owned());
    let rate = nic.bit_error_rate.filter(|&rate| rate > counter::HIGHEST_BIT_ERROR_RATE);
    let rate = rate.map(|rate| format!("a bit error rate of {rate:e} after FEC"));
    let recoveries = nic.counters.get("link_error_recovery").filter(|&&count| count >= MANY_RECOVERIES);
    let recoveries = recoveries.map(|count| format!("recovered from errors {count} times"));
    let all = [signal, rate, recoveries].into_iter().flatten().join(", and has ");
    (!all.is_empty()).then(|| format!("has {all}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::adapters::tests::{bundle_of, machine};

    #[test]
    fn bad_checksums_warn_and_a_full_counter_is_unknown() {
        for (counter, before, after, warns, unknown) in [
            ("rx_icrc_encapsulated", 7, 8, true, false),
            ("req_transport_retries_exceeded", 0, 1, true, false),
            ("np_cnp_sent", 0, 900, false, false),
            ("symbol_error", 65535, 65535, false, true),
            ("link_downed", 254, 254, false, false),
        ] {
            let (mut node, mut findings) = (machine(1, 1, 1), Vec::new());
            node.facts.nics.push(node.facts.nics[0].clone());
            for (nic, value) in node.facts.nics.iter_mut().zip([before, after]) {
                nic.counters.insert(counter.into(), value);
            }
            let outcome = run(&Scope::new(&bundle_of(vec![node]), 0), &mut findings);
            assert_eq!(
                (!findings.is_empty(), matches!(outcome, CheckOutcome::Skipped(_))),
                (warns, unknown),
                "{counter}"
            );
        }
    }
}

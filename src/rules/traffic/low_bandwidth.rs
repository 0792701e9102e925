use itertools::Itertools;

use crate::analysis::incident::{Incident, Symptom};
use crate::analysis::speed::{AssessedCopy, Class, JUDGED_BYTES, Speed};
use crate::analysis::suspects::{
    touches, {self},
};
use crate::model::{
    Action, Collective, CollectiveResult, Direction, Finding, Origin, Part, Purpose, RuleId, Setting, Severity,
    Sourced, Stage, TrafficPath, stats,
};
use crate::rules::run::run_incomplete;
use crate::rules::{Check, CheckOutcome, Rule, Scope, incident};
use crate::text::{gpu_list, rate};

pub static RULE: Rule = Rule {
    id: RuleId::LowBandwidth,
    summary: "Traffic is slower than its links should give",
    explanation: "Each figure is compared with the count and rate of the links that it crossed, and with identical parts beside it. A slow result is measured again, alone, before it counts.",
    next_steps: &[
        "Check that nothing else was using the node, then reset the GPU or reboot and run again.",
        "If it stays slow, reseat the part and send this bundle to the vendor.",
    ],
    action: Action::Repair,
    checks: &[
        Check { name: "local-copies", run: |scope, findings| copies(scope, TrafficPath::Local, findings) },
        Check { name: "host-copies", run: |scope, findings| copies(scope, TrafficPath::Host, findings) },
        Check { name: "peer-copies", run: |scope, findings| copies(scope, TrafficPath::Peer, findings) },
        Check { name: "collective-speed", run: collectives },
        Check { name: "pasted-speed", run: super::pasted::inspect },
        Check { name: "tuning", run: super::tuning::inspect },
    ],
};

/// They cap NCCL's speed on purpose, so a collective that is slow under one of them blames no hardware.
const TUNING: [&str; 9] = [
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MAX_NRINGS",
    "NCCL_MAX_CTAS",
    "NCCL_MAX_P2P_NCHANNELS",
    "NCCL_NTHREADS",
    "NCCL_BUFFSIZE",
    "NCCL_GRAPH_FILE",
];

fn copies(scope: &Scope, path: TrafficPath, findings: &mut Vec<Finding>) -> CheckOutcome {
    let assessed = scope.copies().iter().filter(|copy| copy.result.transfer.route.path() == path);
    let (alone, concurrent): (Vec<_>, Vec<_>) = assessed.partition(|copy| !copy.result.is_concurrent());
    findings.extend(slow_copies(scope, &alone, ""));
    if findings.is_empty() {
        findings.extend(slow_copies(scope, &concurrent, " with all GPUs at once"));
    }
    findings.extend(alone.iter().find(|copy| copy.too_fast).map(|copy| {
        let message = format!(
            "{} gave {}: faster than its link, so it measured something else",
            copy.result.transfer,
            copy.describe()
        );
        let finding =
            run_incomplete::RULE.finding(Severity::Inconclusive, message).citing([scope.cite(&copy.result.origin)]);
        finding
            .about([Part::gpu(copy.result.transfer.route.gpu)])
            .only_step("Check that the links in this bundle are the real ones: a VM may show others.")
    }));
    summarise(scope, &alone, path)
}

fn slow_copies(scope: &Scope, copies: &[&AssessedCopy], circumstance: &str) -> Vec<Finding> {
    let all_suspects = suspects::of_slow_copies(copies.iter().copied());
    let finding = |suspects: &[Part]| {
        let own = copies
            .iter()
            .filter(|copy| suspects.iter().any(|part| touches(part, copy.result.transfer.route)))
            .collect_vec();
        let slow = own.iter().filter(|copy| copy.slow.is_some()).collect_vec();
        // The plainest of the worst: confirmed, one way, and clear of the other suspects.
        let worst = slow.iter().max_by_key(|copy| {
            (
                !copy.awaits_retest(),
                copy.slow,
                copy.result.transfer.direction != Direction::Both,
                all_suspects.iter().filter(|part| touches(part, copy.result.transfer.route)).count() == 1,
                -(copy.gbps * 1e3) as i64,
            )
        })?;
        let (transfer, unconfirmed) = (worst.result.transfer, worst.awaits_retest());
        let path = transfer.route.path();
        let doubt = if unconfirmed { "; it was not measured again" } else { "" };
        let message = format!(
            "{} of {} {path} copies are slow{circumstance}; {transfer} gave {}{doubt}",
            slow.len(),
            own.len(),
            worst.describe()
        );
        let expected = worst.twins_gbps.or(worst.expectation.as_ref().map(|expected| expected.typical_gbps()));
        let finding = RULE
            .finding(if unconfirmed { Severity::Inconclusive } else { worst.slow? }, message)
            .about(suspects.iter().cloned());
        let finding = finding
            .figure(path, worst.gbps, expected.map(stats::rounded), "GB/s")
            .citing([scope.cite(&worst.result.origin)]);
        Some(with_other_causes(scope, finding, worst))
    };
    // A finding of its own lets each suspect's cause absorb it, but many would bury the rest.
    all_suspects.chunks(if all_suspects.len() > 3 { all_suspects.len() } else { 1 }).filter_map(finding).collect()
}

/// What would slow this copy with no part at fault.
fn with_other_causes(scope: &Scope, finding: Finding, copy: &AssessedCopy) -> Finding {
    let class = copy.expectation.as_ref().map(|expected| expected.class);
    let acs_may_slow_it = matches!(class, Some(Class::PcieLocalUni | Class::PcieLocalBidir))
        && finding.subjects == [Part::Fabric]
        && !scope.facts.in_virtual_machine()
        && scope.facts.pci.iter().all(|device| device.acs_control.is_none());
    if copy.result.transfer.route.gpus().any(|gpu| scope.node.is_busy(gpu)) {
        finding.action(Action::Retry).only_step("Another process was using the GPU: run again when it is idle.")
    } else if copy.result.numa_refused {
        finding.detail("NUMA binding was refused, so the host buffer may have been on another socket")
    } else if acs_may_slow_it {
        finding.first_step("Run `fabcheck probe` as root: ACS slows PCIe peers in this way, and could not be read.")
    } else {
        finding
    }
}

fn summarise(scope: &Scope, copies: &[&AssessedCopy], path: TrafficPath) -> CheckOutcome {
    let one_way = copies.iter().filter(|copy| copy.result.transfer.direction != Direction::Both).collect_vec();
    let Some((lowest, highest)) = one_way.iter().minmax_by(|a, b| a.gbps.total_cmp(&b.gbps)).into_option() else {
        let applies =
            scope.node.is_live() && path != TrafficPath::Local && (path == TrafficPath::Host || scope.gpus.len() > 1);
        return match (applies, scope.request.wants(Stage::P2p)) {
            (true, true) => CheckOutcome::Skipped("none could be run".into()),
            (true, false) if scope.request.skipped.contains(&Stage::P2p) => CheckOutcome::Skipped("--skip p2p".into()),
            _ => CheckOutcome::Unlisted,
        };
    };
    let range = [lowest, highest].iter().map(|copy| rate(copy.gbps)).dedup().join(" to ");
    let shares = one_way.iter().filter_map(|copy| Some((copy.gbps, copy.expectation.as_ref()?)));
    match shares.min_by(|a, b| (a.0 / a.1.raw_gbps).total_cmp(&(b.0 / b.1.raw_gbps))) {
        Some((gbps, expected)) => {
            CheckOutcome::Seen(format!("{range} GB/s; the lowest is {}", expected.describe(gbps)))
        }
        None if path == TrafficPath::Local => CheckOutcome::Seen(format!("{range} GB/s")),
        None => CheckOutcome::Skipped(format!("{range} GB/s; not judged, since no link rate is known or applies")),
    }
}

fn collectives(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let speed = Speed::new(scope.request, scope.node);
    let standing = standing_collectives(scope);
    let judged = standing.iter().filter_map(|&result| Some((result, speed.expect_collective(result)?))).collect_vec();
    let Some((worst, expected)) = judged.iter().max_by_key(|(result, expected)| {
        (speed.slowness(result), (expected.raw_gbps / result.busbw_gbps * 1e3) as u64)
    }) else {
        let largest = standing.iter().filter(|_| scope.node.is_live()).max_by_key(|result| result.bytes);
        return largest.map_or(CheckOutcome::Unlisted, |_| {
            CheckOutcome::Skipped("not judged: no floor applies to these ranks and links".into())
        });
    };
    let figure = format!(
        "{} at {} GB/s busbw, {}",
        worst.operation.collective,
        rate(worst.busbw_gbps),
        expected.describe(worst.busbw_gbps)
    );
    if let Some(severity) = speed.slowness(worst) {
        let purpose = scope.node.attempt(&worst.origin).map(|attempt| attempt.purpose);
        let finding = match Incident::find(scope.request, scope.node, Symptom::Slow) {
            Some(incident) => incident::finding(&incident, scope, &RULE, severity, &format!("{figure},")),
            None if purpose == Some(Purpose::Measure) => {
                RULE.finding(Severity::Inconclusive, format!("{figure}; it could not be measured again"))
            }
            None => RULE.finding(severity, format!("{figure}, on {}", gpu_list(&worst.gpus))),
        };
        let finding = finding.figure(
            TrafficPath::Collective,
            worst.busbw_gbps,
            Some(stats::rounded(expected.typical_gbps())),
            "GB/s",
        );
        findings.push(place_blame(scope, worst.operation.collective, finding.citing([scope.cite(&worst.origin)])));
    }
    CheckOutcome::Seen(format!("slowest: {figure}"))
}

/// Rows that are large enough to judge, of the node as the user has it. A retest replaces the rows of its operation.
fn standing_collectives<'a>(scope: &Scope<'a>) -> Vec<&'a Sourced<CollectiveResult>> {
    let attempt = |result: &Sourced<CollectiveResult>| scope.node.attempt(&result.origin);
    let own = |result: &&Sourced<CollectiveResult>| {
        attempt(result).is_none_or(|attempt| matches!(attempt.purpose, Purpose::Measure | Purpose::Retest))
    };
    let large = scope
        .facts
        .collectives
        .iter()
        .filter(|result| result.bytes >= JUDGED_BYTES && !result.in_place)
        .filter(own)
        .collect_vec();
    let retested = large
        .iter()
        .filter_map(|result| Some((Origin::Attempt(attempt(result)?.follows?), result.operation)))
        .collect_vec();
    large
        .into_iter()
        .filter(|result| {
            !retested.iter().any(|(origin, operation)| *origin == result.origin && *operation == result.operation)
        })
        .collect()
}

/// Where reruns named no part, slow peer copies may have, or else the user's own settings.
fn place_blame(scope: &Scope, collective: Collective, mut finding: Finding) -> Finding {
    if !matches!(finding.subjects[..], [] | [Part::Fabric]) {
        return finding;
    }
    let by_copies = suspects::of_slow_peers(scope.copies());
    // The floors hold for rings, and sends follow no algorithm.
    let is_no_cap = |setting: &Setting| {
        setting.name == "NCCL_ALGO" && (collective.is_pairwise() || setting.value.eq_ignore_ascii_case("ring"))
    };
    let tuning = TUNING
        .iter()
        .filter_map(|name| scope.facts.setting(name).filter(|setting| !is_no_cap(setting)))
        .map(|setting| format!("{}={}", setting.name, setting.value))
        .join(", ");
    if !by_copies.is_empty() {
        finding.subjects = by_copies;
    } else if !tuning.is_empty() {
        finding.subjects = vec![Part::Config];
        return finding.action(Action::FixConfig).first_step(format!("Run again without {tuning}."));
    }
    finding
}

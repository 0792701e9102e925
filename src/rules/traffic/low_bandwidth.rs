use itertools::Itertools;

use super::unstable_bandwidth;
use crate::analysis::{
    Assessed, Class, Incident, JUDGED_BYTES, Measurement, Relevance, Speed, Symptom, host, suspects, touches,
};
use crate::model::{
    Action, Finding, Origin, Part, RuleId, Setting, Severity, Shape, Stage, Test, TestKind, TestResult, TrafficPath,
    stats,
};
use crate::rules::pcie::acs_redirect;
use crate::rules::repair_steps::{RESEAT_BRIDGE, RESEAT_CARD};
use crate::rules::run::{host_busy, run_incomplete};
use crate::rules::{Check, CheckOutcome, Rule, Scope, incident};
use crate::text::{gpu_list, rate, rate_range};

pub static RULE: Rule = Rule {
    id: RuleId::LowBandwidth,
    summary: "Traffic is slower than its links should give",
    explanation: "Each figure is compared with the count and rate of the links that it crossed, and with identical parts beside it. A slow result is measured again, alone, before it counts.",
    next_steps: &[
        "Check that nothing else was using the node, then reset the GPU or reboot and run again.",
        RESEAT_CARD,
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

/// These settings cap NCCL's speed on purpose, so a collective that is slow under one blames no hardware.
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
    let assessed = scope.assessed().iter().filter(|it| it.kind() == TestKind::Copy && it.test.path() == path);
    let (concurrent, alone): (Vec<_>, Vec<_>) = assessed.partition(|it| it.test.shape() == Shape::Pooled);
    let (by_acs, others) = acs_redirect::slow_switches(scope, &alone);
    findings.extend(slow_paths(scope, &others, ""));
    let on_the_switches = slow_parts(scope, &by_acs, &[Part::Config], &[], "");
    findings.extend(on_the_switches.map(|found| found.action(Action::FixConfig)));
    if findings.is_empty() {
        let (soaked, brief): (Vec<_>, Vec<_>) = concurrent.iter().partition(|it| it.conditions.at_full_power);
        findings.extend(slow_paths(scope, &brief, " with all GPUs at once"));
        if findings.is_empty() {
            findings.extend(slow_paths(scope, &soaked, " at full power"));
            if !findings.is_empty() {
                // The short test's figures are healthy, and would not explain the result.
                return CheckOutcome::Unlisted;
            }
        }
    }
    findings.extend(alone.iter().chain(&concurrent).find(|it| it.too_fast).map(|it| too_fast(scope, it)));
    summarise(scope, &alone, path)
}

fn too_fast(scope: &Scope, it: &Assessed) -> Finding {
    let parts = it.parts().into_iter().take(usize::from(it.test.shape() != Shape::Group));
    impossible(&format!("{} gave {}", it.label, it.describe())).about(parts).citing([scope.cite(&it.origin)])
}

/// For a figure that its links cannot have carried.
pub fn impossible(figure: &str) -> Finding {
    run_incomplete::RULE
        .finding(Severity::Inconclusive, format!("{figure}: faster than its link, so it measured something else"))
        .only_step("Check that the links in this bundle are the real ones: a VM may show others.")
}

fn slow_paths(scope: &Scope, all: &[&Assessed], circumstance: &str) -> Vec<Finding> {
    let suspects = suspects::of_slow(all);
    // A finding of its own lets each suspect's cause absorb it, but many would bury the rest.
    let groups = suspects.chunks(if suspects.len() > 3 { suspects.len() } else { 1 });
    let found = groups.filter_map(|parts| slow_parts(scope, all, parts, &suspects, circumstance));
    found.unique_by(|finding| finding.subjects.clone()).collect()
}

fn slow_parts(
    scope: &Scope,
    all: &[&Assessed],
    parts: &[Part],
    suspects: &[Part],
    circumstance: &str,
) -> Option<Finding> {
    let own = all.iter().filter(|it| parts.iter().any(|part| touches(part, &it.parts()))).collect_vec();
    let slow = own.iter().filter(|it| it.slow.is_some()).collect_vec();
    // The message quotes a severe result that was confirmed, ran one way and involves no other suspect.
    let worst = slow.iter().max_by_key(|it| {
        let one_suspect = suspects.iter().filter(|part| touches(part, &it.parts())).count() == 1;
        (!it.needs_retest, it.slow, it.test.shape() != Shape::TwoWay, one_suspect, -(it.figure * 1e3) as i64)
    })?;
    let (path, doubt) = (worst.test.path(), if worst.needs_retest { "; it was not measured again" } else { "" });
    let counts = format!("{} of {} {path} {}", slow.len(), own.len(), worst.kind().noun());
    let message = format!("{counts} are slow{circumstance}; {} gave {}{doubt}", worst.label, worst.describe());
    let severity = if worst.needs_retest { Severity::Inconclusive } else { worst.slow? };
    let finding = with_figure(scope, RULE.finding(severity, message).about(parts.iter().cloned()), worst);
    Some(with_other_causes(scope, finding, worst))
}

pub fn with_figure(scope: &Scope, finding: Finding, it: &Assessed) -> Finding {
    let expected = it
        .twins
        .or(it.at_start)
        .or(it.expectation.as_ref().map(|expected| expected.typical_gbps()))
        .map(stats::rounded);
    finding.figure(it.test.path(), it.figure, expected, it.test.unit()).citing([scope.cite(&it.origin)])
}

/// Adds what could have slowed this copy with no part at fault.
fn with_other_causes(scope: &Scope, finding: Finding, copy: &Assessed) -> Finding {
    let acs_may_slow_it = copy.class().is_some_and(Class::is_local_pcie_copy) && acs_redirect::is_unread(scope);
    let to_host = copy.test.path() == TrafficPath::Host;
    if copy.gpus().any(|gpu| scope.node.is_busy(gpu)) {
        finding.action(Action::Retry).only_step("Another process was using the GPU: run again when it is idle.")
    } else if to_host
        && !stands_out(scope, copy)
        && let Some(load) = host::heavy_load(scope.facts, &copy.origin)
    {
        with_figure(scope, host_busy::under_load(load, &finding.message), copy)
    } else if to_host && copy.gpus().all(|gpu| host::is_clean_in_a_vm(scope.facts, gpu)) {
        on_a_shared_host(finding)
    } else if matches!(copy.result, TestResult::Copy(result) if result.numa_refused) {
        finding.detail("NUMA binding was refused, so the host buffer may have been on another socket")
    } else if acs_may_slow_it {
        finding.first_step("Run `fabcheck probe` as root: ACS slows PCIe peers in this way, and could not be read.")
    } else if copy.class().is_some_and(Class::is_nvlink_copy) {
        finding.only_step(RESEAT_BRIDGE).first_step(RULE.next_steps[0])
    } else {
        finding
    }
}

/// Load on the host slows all GPUs of a NUMA node alike, so it does not explain one that is far behind its twins, or
/// behind its neighbour.
fn stands_out(scope: &Scope, copy: &Assessed) -> bool {
    let place = |it: &Assessed| scope.facts.gpu(it.gpus().next()?)?.numa_node;
    let mut neighbours = scope.assessed().iter().filter(|it| it.test == copy.test && place(it) == place(copy));
    copy.twins.is_some_and(|twins| copy.figure < twins / 2.0 || neighbours.any(|it| it.twins.is_none()))
}

/// Lays slow host copies in a VM to the host.
pub fn on_a_shared_host(finding: Finding) -> Finding {
    Finding { subjects: vec![Part::Host], ..finding }
        .action(Action::Retry)
        .detail("the GPU's link is clean and at full width, and a VM shares its host's memory with other guests")
        .only_step(
            "Run again later. If it persists, move to another host, or have the VM placed on its GPU's NUMA node.",
        )
}

fn summarise(scope: &Scope, copies: &[&Assessed], path: TrafficPath) -> CheckOutcome {
    let one_way = copies.iter().filter(|copy| copy.test.shape() != Shape::TwoWay).collect_vec();
    let Some(range) = rate_range(one_way.iter().map(|copy| copy.figure)) else {
        let applies =
            scope.node.is_live() && path != TrafficPath::Local && (path == TrafficPath::Host || scope.gpus.len() > 1);
        return match (applies, scope.request.wants(Stage::P2p)) {
            (true, true) => CheckOutcome::Skipped("none could be run".into()),
            (true, false) if scope.request.skipped.contains(&Stage::P2p) => CheckOutcome::Skipped("--skip p2p".into()),
            _ => CheckOutcome::Unlisted,
        };
    };
    let figures = one_way.iter().filter_map(|copy| Some((copy.figure, copy.expectation.as_ref()?)));
    match figures.min_by(|a, b| (a.0 / a.1.raw_gbps).total_cmp(&(b.0 / b.1.raw_gbps))) {
        Some((gbps, expected)) => {
            CheckOutcome::Seen(format!("{range} GB/s; the lowest is {}", expected.describe(gbps)))
        }
        None if path == TrafficPath::Local => CheckOutcome::Seen(format!("{range} GB/s")),
        None => CheckOutcome::Skipped(format!("{range} GB/s; not judged, since no link rate is known or applies")),
    }
}

fn collectives(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let rows = scope.assessed().iter().filter(|it| it.kind() == TestKind::Collective);
    findings.extend(rows.clone().find(|it| it.too_fast).map(|it| too_fast(scope, it)));
    let incident = Incident::find(scope.request, scope.node, Symptom::Slow);
    let repeated = incident.as_ref().and_then(|it| it.slowest(&Speed::new(scope.request, scope.node)));
    let is_repeated = |it: &Assessed| matches!(it.result, TestResult::Collective(own) if repeated.is_some_and(|row| row.fact == *own));
    let judged = rows.filter_map(|it| Some((it, it.expectation.as_ref()?)));
    let Some((worst, expected)) =
        judged.max_by_key(|(it, links)| (it.slow, is_repeated(it), (links.typical_gbps() / it.figure * 1e3) as u64))
    else {
        let large = |it: &Measurement| it.kind() == TestKind::Collective && it.conditions.bytes >= Some(JUDGED_BYTES);
        let own = |it: &Measurement| it.is_current() || it.relevance == Relevance::AcrossNodes;
        return match scope.node.is_live() && scope.measurements().iter().any(|it| large(it) && own(it)) {
            true => CheckOutcome::Skipped("not judged: no floor applies to these ranks and links".into()),
            false => CheckOutcome::Unlisted,
        };
    };
    let figure = format!("{} at {} GB/s busbw, {}", worst.label, rate(worst.figure), expected.describe(worst.figure));
    if let Some(severity) = worst.slow {
        let stays_slow =
            |index| scope.assessed().iter().any(|it| it.slow.is_some() && it.origin != Origin::Attempt(index));
        let finding = match incident {
            Some(incident) if incident.passed_together(&incident.job.gpus) && !stays_slow(incident.index) => {
                incident::finding(&incident, scope, &unstable_bandwidth::RULE, Severity::Warn, &format!("{figure},"))
            }
            Some(incident) => incident::finding(&incident, scope, &RULE, severity, &format!("{figure},")),
            None if worst.needs_retest => {
                RULE.finding(Severity::Inconclusive, figure.clone() + "; it could not be measured again")
            }
            None => RULE.finding(severity, format!("{figure}, on {}", gpu_list(&worst.gpus().collect_vec()))),
        };
        let mut finding = place_blame(scope, worst.test, with_figure(scope, finding, worst));
        if expected.site_floor_gbps > Some(expected.typical_gbps()) && worst.figure >= expected.typical_gbps() {
            finding = finding.first_step("Check the policy: healthy links of this kind are usually no faster.");
        }
        findings.push(finding);
    }
    CheckOutcome::Seen(format!("slowest: {figure}"))
}

/// If the reruns named no part, this blames the parts of slow peer copies, or else the user's own settings.
fn place_blame(scope: &Scope, test: Test, mut finding: Finding) -> Finding {
    if !matches!(finding.subjects[..], [] | [Part::Fabric]) {
        return finding;
    }
    let by_copies = suspects::of_slow_peers(scope.assessed());
    // The floors hold for rings, and sends follow no algorithm.
    let is_pairwise = matches!(test, Test::Collective { operation, .. } if operation.collective.is_pairwise());
    let is_no_cap =
        |setting: &Setting| setting.name == "NCCL_ALGO" && (is_pairwise || setting.value.eq_ignore_ascii_case("ring"));
    let caps = TUNING.iter().filter_map(|name| scope.facts.setting(name).filter(|setting| !is_no_cap(setting)));
    let tuning = caps.map(|setting| format!("{}={}", setting.name, setting.value)).join(", ");
    if !by_copies.is_empty() {
        finding.subjects = by_copies;
    } else if !tuning.is_empty() {
        finding.subjects = vec![Part::Config];
        return finding.action(Action::FixConfig).first_step(format!("Run again without {tuning}."));
    }
    finding
}

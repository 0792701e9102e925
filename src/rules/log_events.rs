//! Turns recognised log lines into findings, under the rule that each points to.

use std::cmp::Reverse;

use itertools::Itertools;

use super::gpu::gpu_memory_error;
use super::{Check, CheckOutcome, Rule, Scope, advice, by_id};
use crate::analysis::GpuModel;
use crate::analysis::counters::Period;
use crate::model::{
    BusId, Finding, GpuId, LogEvent, Meaning, Moment, Node, Outcome, Part, Purpose, Request, RuleId, Severity, Sourced,
};
use crate::text::rough_duration;

pub static CHECK: Check = Check { name: "logs", run };

/// Faults in a program's own kernels. Xid 45 is not among them: killing a worker causes it.
const APPLICATION_XIDS: [u32; 3] = [13, 31, 43];
/// Healthy PCIe links correct an error now and then.
const REPEATED: u64 = 3;
const QUOTED_EVENTS: usize = 4;
const RDMA_CAUSES: [RuleId; 5] =
    [RuleId::MemlockLimit, RuleId::GdrUnavailable, RuleId::RoceGid, RuleId::AcsRedirect, RuleId::IbRetryExceeded];

/// An event that counts, and how much.
struct Raised<'a> {
    event: &'a Sourced<LogEvent>,
    rule: &'static Rule,
    severity: Severity,
    subjects: Vec<Part>,
}

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let mut raised: Vec<_> = scope.facts.log_events.iter().filter_map(|event| raise(scope, event)).collect();

    let is_cause = |one: &Raised| !one.event.consequence && !matches!(one.event.meaning, Meaning::UnknownWarning(_));
    if raised.iter().any(|one| one.severity == Severity::Fail && is_cause(one)) {
        raised.retain(|one| !one.event.consequence);
    }
    // One failed call makes others fail, with errors that say less.
    if raised.iter().any(|one| RDMA_CAUSES.contains(&one.rule.id) && one.severity == Severity::Fail && is_cause(one)) {
        raised.retain(|one| one.rule.id != RuleId::RdmaError);
    }
    raised.sort_by_key(|one| (one.event.consequence, Reverse(one.severity)));
    let mut groups: Vec<Vec<Raised>> = Vec::new();
    for one in raised {
        match groups.iter_mut().find(|group| belongs(&one, group)) {
            Some(group) => group.push(one),
            None => groups.push(vec![one]),
        }
    }
    findings.extend(groups.iter().filter_map(|group| finding(scope, group)));
    CheckOutcome::Unlisted
}

/// A milder line joins a group only if it adds no part, since the group's parts all become suspects.
fn belongs(one: &Raised, group: &[Raised]) -> bool {
    let named = |part| group.iter().any(|other| other.subjects.contains(part));
    group.first().is_some_and(|first| {
        first.rule.id == one.rule.id && (first.severity == one.severity || one.subjects.iter().all(named))
    })
}

fn raise<'a>(scope: &Scope, event: &'a Sourced<LogEvent>) -> Option<Raised<'a>> {
    let (rule, severity) = match &event.rule {
        Some(id) => (by_id(id)?, event.severity.unwrap_or(Severity::Warn)),
        None => (by_id(&RuleId::GpuXid)?, fault_in_our_own_test(scope, event)?),
    };
    let mut gpus = scope.facts.gpus.iter().map(|gpu| GpuModel::of(gpu).data_centre);
    if rule.id == RuleId::FabricManagerDown && gpus.len() > 0 && gpus.all(|data_centre| data_centre == Some(false)) {
        // Desktop cards have no NVSwitches to manage.
        return None;
    }
    let subjects = match (&event.subject, event.device) {
        (Some(Part::Gpu(gpu)), _) => vec![judged(scope, *gpu)?],
        (Some(part), _) => vec![part.clone()],
        (None, Some(_)) if severity == Severity::Warn && event.count < REPEATED => return None,
        (None, Some(device)) => parts_behind(scope, event, device)?,
        (None, None) => Vec::new(),
    };
    let subjects = match usual_subject(&rule.id) {
        Some(usual) if subjects.is_empty() || event.device.is_some() => vec![usual],
        _ if scope.node.name == Node::ALL_HOSTS && !event.hosts.is_empty() => {
            let within = |(host, part): (&String, &Part)| Part::Within(host.clone(), Box::new(part.clone()));
            event.hosts.iter().cartesian_product(&subjects).map(within).collect()
        }
        _ => subjects,
    };
    Some(Raised { event, rule, severity: severity.min(ceiling(scope, event, rule)?), subjects })
}

/// Gives a line's highest severity, by when it was written. `None` if fabcheck itself changed the conditions.
fn ceiling(scope: &Scope, event: &Sourced<LogEvent>, rule: &Rule) -> Option<Severity> {
    let attempt = scope.node.attempt(&event.origin);
    let since_s = scope.request.since_s.unwrap_or(Request::DEFAULT_SINCE_S);
    match scope.periods.novelty(event) {
        Some((true, _)) if event.xid.is_some() || rule.id == RuleId::NvswitchError => return Some(Severity::Fail),
        Some((true, _)) => return Some(Severity::Warn),
        // An earlier record has reported it.
        Some((false, Period::SinceRecord)) if scope.request.since_s.is_none() => return Some(Severity::Info),
        _ => {}
    }
    Some(match (attempt, event.age_s) {
        _ if event.during_run => Severity::Fail,
        (_, Some(age_s)) if age_s > since_s => Severity::Info,
        (_, Some(_)) => Severity::Warn,
        (None, None) => Severity::Fail,
        (Some(attempt), None) => match attempt.purpose {
            _ if attempt.job.is_probe() => Severity::Warn,
            Purpose::Isolate | Purpose::Setting | Purpose::Vary | Purpose::Canary => return None,
            _ if !attempt.finished() => Severity::Fail,
            _ if rule.id == RuleId::NcclError => Severity::Info,
            _ => Severity::Warn,
        },
    })
}

fn judged(scope: &Scope, gpu: GpuId) -> Option<Part> {
    let gpu = scope.facts.gpu(gpu).map_or(gpu, |known| known.id);
    scope.judges(gpu).then_some(Part::Gpu(gpu))
}

/// fabcheck's kernels are known to be good, so a fault in one is the GPU's, unless another program could have caused it.
fn fault_in_our_own_test(scope: &Scope, event: &LogEvent) -> Option<Severity> {
    let gpu = scope.facts.gpu(*event.subject.as_ref()?.gpus().first()?)?.id;
    let attempts = &scope.node.attempts;
    let tested = attempts.iter().any(|attempt| gpu.index().is_some_and(|gpu| attempt.job.gpus().contains(&gpu)));
    let shared =
        scope.facts.states_of(gpu).any(|state| state.moment == Moment::Before && state.compute_processes > Some(0));
    // Killing one rank takes its memory from under the others' kernels.
    let killed =
        attempts.iter().any(|attempt| matches!(attempt.outcome, Outcome::Hung { .. } | Outcome::CutShort { .. }));
    (APPLICATION_XIDS.contains(&event.xid?) && event.during_run && tested && !shared).then_some(if killed {
        Severity::Warn
    } else {
        Severity::Fail
    })
}

/// The GPUs and adapters at or below a PCI address. `None` if the device has nothing to do with them.
fn parts_behind(scope: &Scope, event: &LogEvent, device: BusId) -> Option<Vec<Part>> {
    let facts = scope.facts;
    let behind = |bus: BusId| bus == device || facts.pci_path(bus).iter().any(|hop| hop.bus_id == device);
    let gpus = facts.gpus.iter().filter(|gpu| gpu.bus_id.is_some_and(behind)).filter_map(|gpu| judged(scope, gpu.id));
    let nics = facts.nics.iter().filter(|nic| nic.bus_id.is_some_and(behind)).map(|nic| Part::Nic(nic.name.clone()));
    let known: Vec<_> = gpus.chain(nics).unique().collect();
    if !known.is_empty() || scope.node.is_live() {
        return Some(known).filter(|known| !known.is_empty());
    }
    // In pasted text, the kernel's `DRIVER ADDRESS:` prefix may be all that tells what the device is.
    let driver = event.text.split_once(&format!(" {device}: ")).and_then(|(before, _)| before.rsplit(' ').next());
    match driver {
        Some("nvidia") => Some(vec![Part::Gpu(GpuId::Bus(device))]),
        Some("mlx5_core" | "pcieport" | "vfio-pci" | "nvidia-nvswitch") => Some(known),
        Some(driver) if driver.ends_with(|c: char| c.is_ascii_alphanumeric()) && driver != "received" => None,
        // Bus 0 holds the chipset's own devices, such as integrated graphics.
        _ => (device.bus != 0).then_some(known),
    }
}

fn finding(scope: &Scope, group: &[Raised]) -> Option<Finding> {
    let first = group.first()?;
    let mut message = first.event.meaning.to_string();
    if let Some(age_s) = first.event.age_s.filter(|_| !first.event.during_run) {
        let new = scope.periods.novelty(first.event).filter(|&(is_new, _)| is_new);
        let new = new.map(|(_, period)| format!("new {period}; ")).unwrap_or_default();
        message += &format!(" ({new}logged {} before this run)", rough_duration(age_s));
    } else if first.event.rule.is_none() {
        message += ", and the program was fabcheck's own test";
    }
    let subjects = group.iter().flat_map(|one| &one.subjects).unique().sorted().cloned();
    let mut finding = first.rule.finding(group.iter().map(|one| one.severity).max()?, message).about(subjects);
    // A live run tells the causes apart itself.
    if let Some(steps) = first.event.advice.as_deref().and_then(advice::steps).filter(|_| !scope.node.is_live()) {
        finding.next_steps = steps.iter().map(|&step| step.into()).collect();
    }
    if group.iter().any(|one| gpu_memory_error::tells_of_a_failed_remap(one.event)) {
        finding = gpu_memory_error::beyond_repair(finding);
    }
    // Each attempt of a live run logs the same thing again.
    let distinct = group.iter().unique_by(|one| {
        (if scope.node.is_live() { one.event.meaning.to_string() } else { one.event.text.clone() }, &one.subjects)
    });
    for one in distinct.take(QUOTED_EVENTS) {
        finding = finding.detail(&one.event.text).citing([scope.cite(&one.event.origin)]);
        finding.details.extend(spread(one.event));
    }
    Some(finding)
}

/// How often and where a line was seen, if that says more than the line itself.
fn spread(event: &LogEvent) -> Option<String> {
    const SHOWN_HOSTS: usize = 8;
    let shown = &event.hosts[..event.hosts.len().min(SHOWN_HOSTS)];
    let more = (event.host_count as usize).saturating_sub(shown.len());
    let hosts = match (shown, more) {
        ([], _) => String::new(),
        ([host], 0) => format!(" on {host}"),
        (hosts, 0) => format!(" on {} hosts: {}", hosts.len(), hosts.join(", ")),
        (hosts, _) => format!(" on {} hosts: {} and {more} more", event.host_count, hosts.join(", ")),
    };
    let writer = event.first_writer.as_ref().filter(|&writer| event.hosts != [writer.as_str()]);
    let first = writer.map_or(String::new(), |writer| format!("; first from {writer}"));
    match event.count {
        0 | 1 => event.first_writer.as_ref().map(|writer| format!("from {writer}")),
        count => Some(format!("seen {count} times{hosts}{first}")),
    }
}

/// The part to blame for a line that names none.
pub fn usual_subject(rule: &RuleId) -> Option<Part> {
    use RuleId::*;
    match rule {
        DriverLibraryMismatch | DriverTooOld | FabricManagerVersion | NoCudaDevice => Some(Part::Driver),
        AcsRedirect | CollectiveMismatch | DuplicateGpu | EnvHarmful | EnvIgnored | EnvInvalid | EnvPolicy
        | GdrUnavailable | ImexChannel | IommuTranslation | JitUnavailable | MemlockLimit | NcclVersionMismatch
        | NetPluginMissing | RoceGid | ShmTooSmall | SocketFallback | SocketInterface | TopoFile | TopoStale
        | TransportFallback => Some(Part::Config),
        FabricManagerDown | NvlsFailure | NvswitchError => Some(Part::Fabric),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Bundle, Command, Ending, Gpu, GpuIndex, GpuState, Origin};
    use crate::parse::signature::{kernel_event, warning_event};

    const LOST: &str = "NVRM: Xid (PCI:0000:1a:00): 79, GPU has fallen off the bus.";
    const PAGE_FAULT: &str = "NVRM: Xid (PCI:0000:1a:00): 31, MMU Fault";

    /// One GPU, and one collective attempt on it.
    fn node(purpose: &str, outcome: &str) -> Node {
        let attempt = json!({
            "round": 0, "purpose": purpose, "job": {"kind": "collective", "gpus": [0]}, "outcome": {"kind": outcome},
            "started_s": 0, "duration_s": 1, "startup_s": 0, "workers": [],
        });
        let attempts = vec![serde_json::from_value(attempt).unwrap()];
        let mut node = Node { ending: Some(Ending::Finished), attempts, ..Node::default() };
        node.facts.add(Origin::Attempt(0), Gpu { bus_id: "1a:00.0".parse().ok(), ..Gpu::default() });
        node
    }

    fn found(mut node: Node, event: LogEvent) -> String {
        node.facts.add(Origin::Attempt(0), event);
        let mut bundle = Bundle::new(Command::Run, "host".into(), Default::default(), Request::default());
        bundle.nodes.push(node);
        let mut findings = Vec::new();
        run(&Scope::new(&bundle, 0), &mut findings);
        findings.iter().map(|it| format!("{} {} {}", it.severity, it.rule, it.subjects.iter().join(" "))).join(", ")
    }

    #[test]
    fn a_kernel_line_weighs_by_its_age_and_only_on_our_gpus() {
        let logged = |text: &str, age_s: Option<f64>| {
            let event = LogEvent { age_s, during_run: age_s.is_none(), ..kernel_event(text).unwrap() };
            found(node("measure", "finished"), event)
        };
        assert_eq!(logged(LOST, None), "fail gpu-lost gpu:0");
        assert_eq!(logged(LOST, Some(600.0)), "warn gpu-lost gpu:0");
        assert_eq!(logged(LOST, Some(7200.0)), "info gpu-lost gpu:0");
        assert_eq!(logged(&LOST.replace("1a", "2a"), None), "");
        assert_eq!(logged("DMAR: [DMA Write] Request device [1a:00.0] fault", None), "fail iommu-translation config");
        assert_eq!(logged("DMAR: [DMA Write] Request device [00:02.0] fault", None), "");
    }

    #[test]
    fn an_application_xid_counts_only_if_the_program_was_ours() {
        let during_run = LogEvent { during_run: true, ..kernel_event(PAGE_FAULT).unwrap() };
        let mut node = node("measure", "finished");
        assert_eq!(found(node.clone(), LogEvent { age_s: Some(5.0), during_run: false, ..during_run.clone() }), "");
        assert_eq!(found(node.clone(), during_run.clone()), "fail gpu-xid gpu:0");
        let shared = GpuState { gpu: GpuIndex(0).into(), compute_processes: Some(1), ..GpuState::default() };
        node.facts.add(Origin::Attempt(0), shared);
        assert_eq!(found(node, during_run), "");
    }

    #[test]
    fn a_warning_weighs_by_the_attempt_that_it_came_from() {
        let odd = || warning_event("NCCL WARN Odd", "Odd");
        assert_eq!(found(node("measure", "finished"), odd()), "info nccl-error ");
        assert_eq!(found(node("measure", "unknown"), odd()), "warn nccl-error ");
        assert_eq!(found(node("isolate", "unknown"), odd()), "");
    }
}

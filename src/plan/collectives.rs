//! The NCCL stage: each layout, the reruns that look into a failure, and `--vary`.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Retests, Round, Task, sweeps};
use crate::analysis::paths::Reach;
use crate::analysis::{Assessed, Incident, Symptom, suspects, sweep, unsupported, usable};
use crate::model::{
    Attempt, CollectiveJob, GpuIndex, Job, Layout, Library, Method, NcclPath, NcclVersion, Node, Origin, Purpose,
    Request, RuleId, Stage, Sweep, SweepRequest, Test, TrafficPath,
};

const NVLS_SETTING: &str = "NCCL_NVLS_ENABLE";
/// These are tried one at a time, on the smallest set that fails.
pub const SETTINGS_TO_TRY: [(&str, &str); 5] = [
    (NVLS_SETTING, "0"),
    ("NCCL_P2P_DISABLE", "1"),
    ("NCCL_SHM_DISABLE", "1"),
    ("NCCL_CUMEM_ENABLE", "0"),
    ("NCCL_CUMEM_HOST_ENABLE", "0"),
];
/// From this release on, NCCL lets one process drive several ranks on one GPU.
const FIRST_TO_SHARE_GPUS: NcclVersion = NcclVersion::new(2, 30, 3);
const VARY_REPEATS: usize = 3;

pub fn next(request: &Request, node: &Node, usable: &[GpuIndex], retests: &Retests) -> Option<Round> {
    node.facts.library(Library::NCCL)?;
    retest(node, retests)
        .or_else(|| Incident::all(request, node).iter().find_map(|incident| look_into(incident, request, node)))
        .or_else(|| {
            let job = base_job(request, node, usable)?;
            measure(request, node, &job).or_else(|| match &request.sweep {
                Some(asked) => vary(asked, node, &job),
                None => measure_the_rest(request, node, &job)
                    .or_else(|| next_path(request, node))
                    .or_else(|| soak_alone(request, node)),
            })
        })
}

fn local_attempts(node: &Node, purpose: Purpose) -> impl Iterator<Item = (usize, &Attempt, &CollectiveJob)> {
    let with_job = node.attempts.iter().enumerate().filter_map(|(index, it)| Some((index, it, it.job.collective()?)));
    with_job.filter(move |(_, attempt, job)| attempt.purpose == purpose && job.span.is_none())
}

fn base_job(request: &Request, node: &Node, usable: &[GpuIndex]) -> Option<CollectiveJob> {
    // A part that hung a copy would hang a collective too, and teach nothing new.
    let broken = [Stage::Gpu, Stage::P2p].map(|stage| usable::broken_in(node, stage)).concat();
    let count = request.sweep.as_ref().and_then(|sweep| sweep.gpu_count).map_or(usize::MAX, |count| count as usize);
    let is_sound = |gpu: &GpuIndex| usable.contains(gpu) && !suspects::leave_out(&broken, *gpu);
    let gpus = sweep::candidates(request, node).into_iter().filter(is_sound).take(count);
    let gpus = gpus.flat_map(|gpu| vec![gpu; request.ranks_per_gpu.unwrap_or(1) as usize]).collect_vec();
    let (sweeps, method) = match &request.sweep {
        Some(asked) => (asked.sweeps.clone(), asked.method.clone()),
        None => {
            let usual = sweeps::on_a_node(!gpus.iter().all_unique());
            (sweeps::with_named_floors(usual, request, TrafficPath::Collective), Method::default())
        }
    };
    let mut sweeps = sweep::fit(request, sweeps, sweep::largest_bytes(request, node, &gpus), gpus.len() as u32);
    sweeps.retain(|sweep| unsupported(node, sweep.operation, &gpus).is_none());
    (!gpus.is_empty() && !sweeps.is_empty()).then(|| CollectiveJob { gpus, sweeps, method, ..CollectiveJob::default() })
}

/// The paths run once the defaults have passed, so that a failure on one is that path's. Each gets fresh processes.
fn next_path(request: &Request, node: &Node) -> Option<Round> {
    let reach = Reach::of_node(node).filter(|_| request.all_paths)?;
    let is_new = |&path: &NcclPath| local_attempts(node, Purpose::Path).all(|(_, _, job)| job.path != Some(path));
    let path = NcclPath::all().filter(is_new).find(|&path| reach.obstacle(path).is_none())?;
    let passed = local_attempts(node, Purpose::Measure).map(|(_, _, job)| job).last()?;
    let gpus = usable::gpus(request, node);
    let sweeps = sweeps::checked_calls(passed.shares_gpus());
    let sweeps = sweep::fit(request, sweeps, sweep::largest_bytes(request, node, &passed.gpus), passed.ranks());
    let job = CollectiveJob { sweeps, ..passed.clone() }.on_path(path);
    passed.gpus.iter().all(|gpu| gpus.contains(gpu)).then(|| vec![Task::new(Purpose::Path, Job::Collective(job))])
}

/// Without the GPU stage there is no load to run beside, so the collectives soak by themselves.
fn soak_alone(request: &Request, node: &Node) -> Option<Round> {
    let is_due = !request.soaks_at_full_power() && local_attempts(node, Purpose::Sustain).next().is_none();
    let sustain_s = Some(request.soak_s.filter(|_| is_due)?);
    let job = CollectiveJob { sustain_s, ..in_a_soak(node, &usable::gpus(request, node))? };
    Some(vec![Task::new(Purpose::Sustain, Job::Collective(job))])
}

/// The soak's worker drives all ranks. It does so only if that has worked by itself, on GPUs that are all in the soak.
pub fn in_a_soak(node: &Node, gpus: &[GpuIndex]) -> Option<CollectiveJob> {
    Reach::of_node(node)?;
    let (_, _, job) = local_attempts(node, Purpose::Measure).find(|(_, _, job)| job.layout == Layout::SingleProcess)?;
    job.gpus
        .iter()
        .all(|gpu| gpus.contains(gpu))
        .then(|| CollectiveJob { sweeps: sweeps::at_full_power(), ..job.clone() })
}

fn measure(request: &Request, node: &Node, job: &CollectiveJob) -> Option<Round> {
    // The single process comes first, since it inherits the copy worker's contexts.
    let layouts = match &request.sweep {
        _ if job.shares_gpus() && node.facts.nccl_version() < Some(FIRST_TO_SHARE_GPUS) => vec![Layout::ProcessPerGpu],
        Some(asked) => vec![asked.layout],
        None if job.gpus.len() == 1 => vec![Layout::SingleProcess],
        None => vec![Layout::SingleProcess, Layout::ProcessPerGpu],
    };
    let layout = layouts
        .into_iter()
        .find(|&layout| local_attempts(node, Purpose::Measure).all(|(_, _, done)| done.layout != layout))?;
    Some(vec![Task::new(Purpose::Measure, Job::Collective(CollectiveJob { layout, ..job.clone() }))])
}

/// A part that stopped both layouts has left the other GPUs untested, and may hide a second fault.
fn measure_the_rest(request: &Request, node: &Node, job: &CollectiveJob) -> Option<Round> {
    let culprits = Incident::all(request, node).iter().flat_map(Incident::culprits).collect_vec();
    let blamed = [culprits, suspects::of_refused_nvlinks(&node.facts)].concat();
    let gpus = job.gpus.iter().copied().filter(|&gpu| !suspects::leave_out(&blamed, gpu)).collect_vec();
    let is_untested =
        local_attempts(node, Purpose::Measure).all(|(_, attempt, done)| attempt.broke() && done.gpus != gpus);
    (is_untested && gpus.len() > 1).then(|| {
        let job = CollectiveJob { gpus, layout: Layout::ProcessPerGpu, ..job.clone() };
        vec![Task::new(Purpose::Measure, Job::Collective(job))]
    })
}

/// Repeats the sweeps that have just finished, at their largest slow size and at the sizes that regressed.
fn retest(node: &Node, retests: &Retests) -> Option<Round> {
    let (index, _, job) = local_attempts(node, Purpose::Measure)
        .last()
        .filter(|(index, attempt, _)| index + 1 == node.attempts.len() && attempt.finished())?;
    let again = |sweep: &Sweep| {
        let size = |it: &Assessed| it.conditions.bytes;
        let own = retests.due().filter(|it| {
            let same = matches!(it.test, Test::Collective { operation, .. } if operation == sweep.operation);
            same && it.origin == Origin::Attempt(index) && size(it) <= sweep.sizes_bytes.iter().copied().max()
        });
        let slow = own.clone().filter(|it| it.needs_retest).max_by_key(|it| size(it));
        let doubtful = own.filter(|it| retests.has_regressed(it)).chain(slow);
        let sizes_bytes = doubtful.filter_map(size).sorted().dedup().collect_vec();
        (!sizes_bytes.is_empty()).then(|| Sweep { sizes_bytes, in_place: false, ..sweep.clone() })
    };
    let sweeps = job.sweeps.iter().filter_map(again).collect_vec();
    (!sweeps.is_empty()).then(|| {
        let job = Job::Collective(CollectiveJob { sweeps, method: job.method.once(), ..job.clone() });
        vec![Task { follows: Some(index), ..Task::new(Purpose::Retest, job) }]
    })
}

fn look_into(incident: &Incident, request: &Request, node: &Node) -> Option<Round> {
    if !request.wants(Stage::Isolate) || !incident.can_be_isolated() {
        return None;
    }
    let rerun = |purpose, gpus: Vec<GpuIndex>, settings| Task {
        follows: Some(incident.index),
        startup_s: rerun_startup_s(request, node, gpus.len()),
        ..Task::new(purpose, Job::Collective(CollectiveJob { settings, ..incident.job_on(gpus) }))
    };
    let search = incident.search();
    let sets = search.next();
    if !sets.is_empty() {
        return Some(
            sets.into_iter().map(|gpus| rerun(Purpose::Isolate, gpus, incident.job.settings.clone())).collect(),
        );
    } else if incident.job.path.is_some() {
        // NCCL's defaults are known to avoid it.
        return None;
    }
    let is_new = |&&(name, value): &&(&str, &str)| {
        node.facts.setting(name).is_none_or(|set| set.value != value)
            && incident.settings.iter().all(|(job, _)| !job.settings.contains_key(name))
    };
    // Turning a transport off cannot make it faster.
    let may_help = |&&(name, _): &&(&str, &str)| incident.symptom != Symptom::Slow || !name.ends_with("_DISABLE");
    // Settings only refine the advice, but for the one that tells a failure of NVLS, which a policy may excuse.
    let is_wanted = |&&(name, _): &&(&str, &str)| {
        !request.hook || name == NVLS_SETTING && request.may_excuse(&[RuleId::NvlsFailure])
    };
    let mut settings = SETTINGS_TO_TRY.iter().filter(may_help).filter(is_wanted);
    let &(name, value) = settings.find(is_new).filter(|_| !search.culprits().is_empty())?;
    Some(vec![rerun(Purpose::Setting, search.smallest_failing().into(), BTreeMap::from([(name.into(), value.into())]))])
}

/// Three times a start-up that was seen to work, scaled up for more ranks. Until one has, reruns get all of `--startup`.
fn rerun_startup_s(request: &Request, node: &Node, ranks: usize) -> Option<f64> {
    let started = |attempt: &&Attempt| {
        attempt.job.collective().is_some() && attempt.outcome.call().is_none_or(|call| call.is_past_nccl_init())
    };
    let scaled = |attempt: &Attempt| attempt.startup_s * (ranks as f64 / attempt.job.gpus().len() as f64).max(1.0);
    let healthy = node.attempts.iter().filter(started).map(scaled).reduce(f64::max)?;
    // The first collective's worker had its contexts already; a rerun must make them.
    let others = node.attempts.iter().filter(|attempt| attempt.job.collective().is_none() && attempt.finished());
    let contexts = others.map(|attempt| attempt.startup_s).fold(0.0, f64::max);
    Some((3.0 * (healthy + contexts)).max(request.limits.stall_s).min(request.limits.startup_s))
}

/// The default and each value in turn, several times over, so that drift hits them all alike.
fn vary(asked: &SweepRequest, node: &Node, job: &CollectiveJob) -> Option<Round> {
    let (_, _, measured) = local_attempts(node, Purpose::Measure)
        .find(|(_, attempt, _)| attempt.finished())
        .filter(|_| !asked.vary.is_empty())?;
    let values = asked.vary.iter().flat_map(|variation| {
        variation.values.iter().map(|value| BTreeMap::from([(variation.name.clone(), value.clone())]))
    });
    let variants = std::iter::once(BTreeMap::new()).chain(values).collect_vec();
    let runs_of = |settings: &BTreeMap<String, String>| {
        local_attempts(node, Purpose::Vary).filter(|(_, _, job)| job.settings == *settings).collect_vec()
    };
    let working =
        variants.into_iter().filter(|settings| runs_of(settings).iter().all(|(_, attempt, _)| attempt.finished()));
    let settings = working
        .min_by_key(|settings| runs_of(settings).len())
        .filter(|settings| runs_of(settings).len() < VARY_REPEATS)?;
    let largest_only = |sweep: &Sweep| Sweep {
        sizes_bytes: sweep.sizes_bytes.last().copied().into_iter().collect(),
        in_place: false,
        ..sweep.clone()
    };
    let sweeps = job.sweeps.first().map(largest_only).into_iter().collect();
    let job = CollectiveJob { sweeps, settings, layout: measured.layout, method: job.method.once(), ..job.clone() };
    Some(vec![Task::new(Purpose::Vary, Job::Collective(job))])
}

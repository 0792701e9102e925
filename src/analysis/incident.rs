//! A collective that went wrong on one node, with the reruns that looked into it.

use itertools::Itertools;

use super::isolation::{Search, Subset};
use super::{Links, Speed, avoids_nvlink, measurement, paths, suspects, usable};
use crate::model::{
    Attempt, Choice, Collective, CollectiveJob, CollectiveResult, GpuIndex, NcclPath, Node, Origin, Outcome, Part,
    Phase, Purpose, Request, Sourced, Sweep, TestKind,
};

/// The parts of a cube mesh have only loose expectations, so they show no result above this fraction of the typical one.
const TRACEABLE_ON_A_CUBE_MESH: f64 = 0.65;

/// A rerun makes up to this many checked calls, within this many bytes, since the fault may strike only one of them.
const RERUN_CALLS: u64 = 1024;
const RERUN_BYTES: u64 = 4 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symptom {
    Hang,
    Crash,
    Wrong,
    Slow,
}

pub struct Incident<'a> {
    pub index: usize,
    pub attempt: &'a Attempt,
    pub job: &'a CollectiveJob,
    pub symptom: Symptom,
    /// Each rerun under a changed setting, and whether it passed.
    pub settings: Vec<(&'a CollectiveJob, bool)>,
    pub request: &'a Request,
    pub node: &'a Node,
    /// Those of the job's GPUs that failed a canary.
    pub dead: Vec<GpuIndex>,
    /// The job's GPUs that are left to search: neither dead nor blamed by the copies already.
    gpus: Vec<GpuIndex>,
    pub subsets: Vec<Subset>,
}

/// Lists what went wrong in an attempt. The symptom that ended it comes first.
fn symptoms(node: &Node, speed: &Speed, index: usize) -> Vec<Symptom> {
    let attempt = &node.attempts[index];
    let mut results = node.collectives_of(index);
    let shown = [
        (Symptom::Hang, attempt.broke() && matches!(&attempt.outcome, Outcome::Hung { call, .. } if call.is_nccl())),
        (Symptom::Crash, attempt.broke() && matches!(attempt.outcome, Outcome::Crashed { .. })),
        (Symptom::Wrong, results.clone().any(|result| result.wrong > Some(0))),
        // A first measurement is slow only once its retest says so.
        (Symptom::Slow, attempt.purpose != Purpose::Measure && results.any(|result| speed.slowness(result).is_some())),
    ];
    shown.into_iter().filter(|&(_, is_shown)| is_shown).map(|(symptom, _)| symptom).collect()
}

impl<'a> Incident<'a> {
    /// Gives the first incident of each symptom on each path. A second layout that fails alike needs no search of its own.
    pub fn all(request: &'a Request, node: &'a Node) -> Vec<Self> {
        let speed = Speed::new(request, node);
        let first_hand = node.attempts.iter().enumerate().filter(|(_, attempt)| attempt.is_first_hand());
        let local = first_hand.filter_map(|(index, attempt)| Some((index, attempt.job.collective()?)));
        let failed = local.flat_map(|(index, job)| {
            symptoms(node, &speed, index).into_iter().map(move |symptom| (index, job, symptom))
        });
        let firsts = failed.unique_by(|&(_, job, symptom)| (job.path, symptom));
        firsts.map(|(index, job, symptom)| Self::new(request, node, index, job, symptom)).collect()
    }

    fn new(request: &'a Request, node: &'a Node, index: usize, job: &'a CollectiveJob, symptom: Symptom) -> Self {
        let speed = Speed::new(request, node);
        let canaries = usable::failed_canaries(node).flat_map(|canary| canary.job.gpus());
        let dead = canaries.copied().filter(|gpu| job.gpus.contains(gpu)).unique().collect_vec();
        let blamed = match symptom {
            Symptom::Hang | Symptom::Crash => Vec::new(),
            Symptom::Wrong => {
                suspects::of_wrong_data(measurement::of_node(node).iter().filter(|it| it.kind() == TestKind::Copy))
            }
            Symptom::Slow => suspects::of_slow_peers(&speed.assess()),
        };
        let gpus =
            job.gpus.iter().copied().filter(|gpu| !dead.contains(gpu) && !suspects::leave_out(&blamed, *gpu)).collect();
        let attempt = &node.attempts[index];
        let mut incident =
            Self { index, attempt, job, symptom, settings: Vec::new(), request, node, dead, gpus, subsets: Vec::new() };
        for (rerun, attempt) in
            incident.reruns().filter(|(_, attempt)| !matches!(attempt.outcome, Outcome::CutShort { .. }))
        {
            let passed = attempt.finished() && !incident.symptoms_of(&speed, rerun).contains(&symptom);
            match (attempt.purpose, attempt.job.collective()) {
                (Purpose::Setting, Some(job)) => incident.settings.push((job, passed)),
                _ if attempt.job.gpus().iter().any(|gpu| incident.dead.contains(gpu)) => {}
                _ => incident.subsets.push(Subset { gpus: attempt.job.gpus().into(), passed }),
            }
        }
        incident
    }

    pub fn find(request: &'a Request, node: &'a Node, symptom: Symptom) -> Option<Self> {
        Self::all(request, node).into_iter().find(|incident| incident.symptom == symptom)
    }

    /// One for each set of culprits, since a fault may show on several paths.
    pub fn distinct(request: &'a Request, node: &'a Node, symptom: Symptom) -> Vec<Self> {
        Self::all(request, node).into_iter().filter(|it| it.symptom == symptom).unique_by(Self::culprits).collect()
    }

    pub fn reruns(&self) -> impl Iterator<Item = (usize, &'a Attempt)> + use<'a> {
        let index = self.index;
        let attempts = self.node.attempts.iter().enumerate();
        attempts.filter(move |(_, attempt)| attempt.follows == Some(index) && attempt.purpose != Purpose::Retest)
    }

    pub fn symptoms_of(&self, speed: &Speed, index: usize) -> Vec<Symptom> {
        let mut shown = symptoms(self.node, speed, index);
        if self.symptom == Symptom::Slow && self.node.collectives_of(index).any(|it| self.is_as_slow(speed, it)) {
            shown.push(Symptom::Slow);
        }
        shown
    }

    /// A smaller set has lower floors or faster links, so it can hold the fault and still clear its floor. It counts as slow
    /// if it is nearer to the slow result than to a healthy one, by ratio.
    fn is_as_slow(&self, speed: &Speed, result: &Sourced<CollectiveResult>) -> bool {
        let fractions = self
            .slowest(speed)
            .filter(|slow| result.operation == slow.operation && result.bytes > slow.bytes / 2)
            .and_then(|slow| speed.fraction_of_typical(slow).zip(speed.fraction_of_typical(result)));
        fractions.is_some_and(|(slow, own)| slow < 1.0 && own < slow.sqrt())
    }

    /// The slow result that is furthest from a healthy one. The finding quotes it, and the reruns repeat it.
    pub fn slowest(&self, speed: &Speed) -> Option<&'a Sourced<CollectiveResult>> {
        let slow = self
            .node
            .collectives_of(self.index)
            .filter_map(|it| Some((speed.slowness(it)?, speed.fraction_of_typical(it)?, it)));
        slow.max_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1))).map(|(.., result)| result)
    }

    /// Whether a rerun of all these GPUs showed no symptom at all, of this incident or of another.
    pub fn passed_together(&self, gpus: &[GpuIndex]) -> bool {
        let speed = Speed::new(self.request, self.node);
        self.reruns().any(|(index, attempt)| {
            let has_all =
                attempt.purpose == Purpose::Isolate && gpus.iter().all(|gpu| attempt.job.gpus().contains(gpu));
            has_all && attempt.finished() && self.symptoms_of(&speed, index).is_empty()
        })
    }

    pub fn culprits(&self) -> Vec<Part> {
        let found =
            if self.can_be_isolated() || self.job.gpus.len() == 1 { self.search().culprits() } else { Vec::new() };
        self.dead.iter().map(|&gpu| Part::gpu(gpu)).chain(found).collect()
    }

    /// Whether further reruns could only find a second fault.
    pub fn has_its_culprit(&self) -> bool {
        !self.dead.is_empty() || self.search().is_decided()
    }

    pub fn search(&self) -> Search<'_> {
        // Bundles that hold reruns of pairs were searched by pairs.
        let by_omission =
            self.needs_a_large_set() && self.subsets.iter().all(|it| it.gpus.len() + 1 >= self.gpus.len());
        let seen_to_fail = self.gpus.len() == self.job.gpus.len();
        Search { gpus: &self.gpus, seen_to_fail, subsets: &self.subsets, by_omission }
    }

    /// The algorithm and protocol of the call that went wrong, where NCCL's log has them.
    pub fn choice(&self) -> Option<&'a Choice> {
        let sweep = self.failing_sweep().filter(|_| !self.is_in_teardown())?;
        let (collective, ranks) = (sweep.operation.collective, self.job.ranks());
        let (sent, received) = collective.pieces(ranks);
        let bytes = sweep.operation.piece_bytes(sweep.sizes_bytes[0], ranks).saturating_mul(sent.max(received));
        paths::transport_of(self.node, self.index)?.choice(collective, bytes)
    }

    /// That choice, if the attempt began with another one, which worked.
    pub fn telling_choice(&self) -> Option<&'a Choice> {
        let first = paths::transport_of(self.node, self.index)?.choices.first()?;
        self.choice().filter(|it| self.symptom != Symptom::Slow && it.to_string() != first.to_string())
    }

    /// A pair uses neither NVLS nor LL128 unless it is forced to, and LL128 is never forced.
    fn needs_a_large_set(&self) -> bool {
        let is_pinned = self.job.path.is_some_and(|path| path.algorithm().is_some());
        self.job.path == Some(NcclPath::Nvls)
            || self.telling_choice().is_some_and(|it| it.is_ll128() || it.algorithm != "Ring" && !is_pinned)
    }

    /// Whether reruns can narrow the fault down. They cannot if a slower transport explains it.
    pub fn can_be_isolated(&self) -> bool {
        let fell_back = || {
            let (links, measured) = (Links::new(&self.node.facts), self.attempt.follows.map(Origin::Attempt));
            let mut own = self.node.facts.transports.iter().filter(|it| Some(&it.origin) == measured.as_ref());
            own.any(|transport| avoids_nvlink(&links, &self.job.gpus, transport))
        };
        let is_slight_on_a_cube_mesh = || {
            let speed = Speed::new(self.request, self.node);
            let slowest = self.slowest(&speed).and_then(|it| speed.fraction_of_typical(it));
            !speed.links.all_linked(&self.job.gpus) && slowest > Some(TRACEABLE_ON_A_CUBE_MESH)
        };
        self.gpus.len() > if self.job.path == Some(NcclPath::Nvls) { 3 } else { 1 }
            && !self.job.shares_gpus()
            // A smaller set would need a power of two of ranks, or a matrix of its own.
            && self.job.method.shares.matrix.is_empty()
            && self.job.sweeps.iter().all(|sweep| sweep.operation.collective != Collective::Hypercube)
            && (self.symptom != Symptom::Slow || !fell_back() && !is_slight_on_a_cube_mesh())
    }

    /// Gives the sweep that went wrong, cut to the one size at which it did.
    fn failing_sweep(&self) -> Option<Sweep> {
        let slowest = self.slowest(&Speed::new(self.request, self.node));
        let mut results = self.node.collectives_of(self.index);
        let rows = self.job.sweeps.iter().flat_map(|sweep| sweep.rows().map(move |(bytes, _)| (sweep, bytes)));
        let is_it = |_: &(&Sweep, u64)| match (results.next(), self.symptom) {
            (Some(result), Symptom::Wrong) => result.wrong > Some(0),
            (Some(result), Symptom::Slow) => slowest == Some(result),
            (result, _) => result.is_none(),
        };
        let (sweep, bytes) = rows.clone().find(is_it).or_else(|| rows.clone().next())?;
        let broke_off = matches!(self.symptom, Symptom::Hang | Symptom::Crash);
        let ended_at = self.attempt.outcome.call().and_then(|call| call.bytes).filter(|_| broke_off);
        Some(Sweep { sizes_bytes: vec![ended_at.unwrap_or(bytes)], ..sweep.clone() })
    }

    pub fn job_on(&self, gpus: Vec<GpuIndex>) -> CollectiveJob {
        let mut sweep = self.failing_sweep();
        if let Some(root) = sweep.as_mut().and_then(|sweep| sweep.operation.root.as_mut()) {
            *root %= gpus.len().max(1) as u32;
        }
        let may_be_rare = |sweep: &&mut Sweep| self.symptom == Symptom::Wrong || sweep.iterations == 0;
        if let Some(sweep) = sweep.as_mut().filter(may_be_rare).filter(|_| !self.job.shares_gpus()) {
            sweep.checks = sweep.checks.max((RERUN_BYTES / sweep.sizes_bytes[0].max(1)).min(RERUN_CALLS) as u32);
        }
        let method = self.job.method.once();
        CollectiveJob { gpus, sweeps: sweep.into_iter().collect(), method, sustain_s: None, ..self.job.clone() }
    }

    pub fn is_in_teardown(&self) -> bool {
        self.attempt.outcome.call().is_some_and(|call| call.phase == Phase::Teardown)
    }
}

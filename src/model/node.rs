//! One machine's evidence.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Node {
    pub name: String,
    /// `None` for evidence that was read from text.
    pub ending: Option<Ending>,
    pub facts: Facts,
    /// Only ever appended to, since facts and findings point into it.
    pub attempts: Vec<Attempt>,
    /// Set if the attempts and most facts were left out, to keep a large cluster's bundle small.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// Set by `report --node`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Ticket>,
}

/// Why a live run stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The plan had nothing more to do.
    Finished,
    /// `--hook` left the rest of the plan out, since the node was known to need a reset or a repair.
    Convicted,
    TimedOut,
    Interrupted,
    /// The run had not stopped: this bundle was saved along the way.
    #[serde(other)]
    Unfinished,
}

impl Node {
    /// The name for pasted evidence that names no host.
    pub const UNNAMED: &str = "unnamed";
    /// The name for the pasted logs of several hosts, whose events list the hosts that wrote them.
    pub const ALL_HOSTS: &str = "all hosts";

    pub fn is_live(&self) -> bool {
        self.ending.is_some()
    }

    pub fn attempt(&self, origin: &Origin) -> Option<&Attempt> {
        match origin {
            Origin::Attempt(index) => self.attempts.get(*index),
            Origin::Line(_) => None,
        }
    }

    /// Whether the last tries at reading the machine's state and at starting CUDA ran to their end.
    pub fn has_inventory(&self) -> bool {
        let last = |job: &Job| self.attempts.iter().rfind(|attempt| attempt.job == *job);
        [Job::FIRST_PROBE, Job::Enumerate].iter().filter_map(last).all(Attempt::finished)
    }

    /// The attempts with their indices, less a start of CUDA that came too early and was repeated.
    pub fn standing_attempts(&self) -> impl Iterator<Item = (usize, &Attempt)> {
        let last_start = self.attempts.iter().rposition(|attempt| attempt.job == Job::Enumerate);
        self.attempts
            .iter()
            .enumerate()
            .filter(move |(index, it)| it.job != Job::Enumerate || Some(*index) == last_start)
    }

    /// The GPUs that the verdict is about: those of `--gpus`, or else those that `CUDA_VISIBLE_DEVICES` leaves.
    pub fn chosen_gpus(&self, request: &Request) -> Vec<&Sourced<Gpu>> {
        let gpus = &self.facts.gpus;
        if !request.gpus.is_empty() {
            return gpus.iter().filter(|gpu| request.gpus.iter().any(|name| gpu.answers_to(name))).collect();
        }
        // Only CUDA knows which GPUs the variable's numbers mean.
        let filtered = self.facts.setting("CUDA_VISIBLE_DEVICES").is_some() && !self.facts.cuda_devices.is_empty();
        gpus.iter().filter(|gpu| !filtered || self.cuda_lists(gpu)).collect()
    }

    /// Whether someone else was using the GPU when the run began. In a container their processes are hidden, but not their memory.
    pub fn is_busy(&self, gpu: GpuIndex) -> bool {
        const MORE_THAN_A_DESKTOP_USES: u64 = 1 << 30;
        let before = self.facts.states_of(gpu).next().filter(|_| self.is_live());
        // On Grace the system itself keeps pages in the GPU's memory.
        let memory_tells = self.facts.gpu(gpu).is_some_and(|gpu| gpu.c2c_gbps.is_none());
        before.is_some_and(|state| {
            state.compute_processes > Some(0)
                || memory_tells && state.used_memory_bytes > Some(MORE_THAN_A_DESKTOP_USES)
        }) || self.facts.concurrent_runs.iter().any(|other| other.gpu == gpu.into())
    }

    /// Whether another process may need the GPU's memory. That includes a desktop, which does not make the GPU busy.
    pub fn shares_memory_of(&self, gpu: GpuIndex) -> bool {
        const MORE_THAN_AN_IDLE_X_SERVER_USES: u64 = 64 << 20;
        let has_a_desktop = |state: &Sourced<GpuState>| {
            state.graphics_processes > Some(0) && state.used_memory_bytes > Some(MORE_THAN_AN_IDLE_X_SERVER_USES)
        };
        self.is_busy(gpu) || self.facts.states_of(gpu).next().is_some_and(has_a_desktop)
    }

    pub fn collectives_of(&self, attempt: usize) -> impl Iterator<Item = &Sourced<CollectiveResult>> + Clone {
        self.facts.collectives.iter().filter(move |result| result.origin == Origin::Attempt(attempt))
    }

    pub fn cuda_lists(&self, gpu: &Gpu) -> bool {
        self.facts.cuda_devices.iter().any(|device| Some(&device.uuid) == gpu.uuid.as_ref())
    }
}

impl Gpu {
    /// Whether NVML was not asked about it, after it had hung on it.
    pub fn was_skipped(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.call == VendorError::SKIPPED)
    }

    /// The N of `/dev/nvidiaN`.
    pub fn minor_in(name: &str) -> Option<u32> {
        name.strip_prefix("/dev/nvidia")?.parse().ok()
    }

    /// Whether `name` is this GPU's index, its bus id, its device file or the start of its UUID.
    pub fn answers_to(&self, name: &str) -> bool {
        if let Some(minor) = Self::minor_in(name) {
            return self.minor == Some(minor);
        }
        if let Ok(index) = name.parse() {
            return self.id == GpuId::Index(GpuIndex(index));
        }
        match name.parse::<BusId>() {
            Ok(bus_id) => self.bus_id == Some(bus_id),
            Err(_) => self.uuid.as_ref().is_some_and(|uuid| uuid.to_lowercase().starts_with(&name.to_lowercase())),
        }
    }
}

//! A healthy machine for the tests of the status rules to break.

use crate::model::*;
use crate::rules::{Rule, Scope};

const GEN5_X16: PcieLink = PcieLink { generation: 5, width: 16 };

pub struct Machine {
    pub node: Node,
    pub request: Request,
}

pub fn bus(gpu: u32, hop: u8) -> BusId {
    BusId { bus: 0x10 * (gpu as u8 + 1) + hop, ..BusId::default() }
}

pub fn error(api: Api, code: i32) -> VendorError {
    VendorError { api, call: "call".into(), code: Some(code), message: "failed".into(), last_warning: None }
}

impl Machine {
    /// Each GPU has 18 links to NVSwitches, and sits at hop 3 below a root port (0) and a PCIe switch (1 and 2).
    pub fn new(gpus: u32) -> Self {
        let mut machine =
            Self { node: Node { ending: Some(Ending::Finished), ..Node::default() }, request: Request::default() };
        machine.add(System { virtual_machine: Some(false), uptime_s: Some(1e5), ..System::default() });
        machine.add(Driver { version: Some("580.65".into()), ..Driver::default() });
        (0..gpus).for_each(|gpu| machine.add_gpu(gpu));
        machine
    }

    fn add_gpu(&mut self, gpu: u32) {
        let (id, name) = (GpuIndex(gpu).into(), Some("NVIDIA H100 80GB HBM3".into()));
        self.add(Gpu { id, name, bus_id: Some(bus(gpu, 3)), pcie_max: Some(GEN5_X16), ..Gpu::default() });
        for hop in 0..4 {
            self.add(PciDevice {
                bus_id: bus(gpu, hop),
                parent: hop.checked_sub(1).map(|above| bus(gpu, above)),
                class: Some(if hop == 3 { 0x030200 } else { 0x060400 }),
                vendor: Some(PciDevice::NVIDIA),
                max_link: Some(GEN5_X16),
                acs_control: Some(0),
                iommu: Some("identity".into()),
                ..PciDevice::default()
            });
        }
        for moment in [Moment::Before, Moment::UnderLoad, Moment::After] {
            let link = |index| NvLink { index, state: LinkState::Active, far_end: FarEnd::Switch, ..NvLink::default() };
            let links = (0..18).map(link).filter(|_| moment != Moment::UnderLoad).collect();
            self.add(GpuState {
                gpu: id,
                moment,
                links,
                pcie: Some(GEN5_X16),
                clock_events: Some(4),
                ..GpuState::default()
            });
            for hop in 0..4 {
                self.add(PciState { bus_id: bus(gpu, hop), moment, link: Some(GEN5_X16), ..PciState::default() });
            }
        }
    }

    pub fn add(&mut self, fact: impl Into<Fact>) {
        self.node.facts.add(Origin::Attempt(0), fact);
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.add(Setting { name: name.into(), value: value.into(), ..Setting::default() });
    }

    pub fn rename_gpus(&mut self, name: &str) {
        self.node.facts.gpus.iter_mut().for_each(|gpu| gpu.name = Some(name.into()));
    }

    pub fn states(&mut self, gpu: u32) -> impl Iterator<Item = &mut Sourced<GpuState>> {
        self.node.facts.gpu_states.iter_mut().filter(move |state| state.gpu == GpuIndex(gpu).into())
    }

    pub fn state(&mut self, gpu: u32, moment: Moment) -> &mut GpuState {
        self.states(gpu).find(|state| state.moment == moment).unwrap()
    }

    pub fn device(&mut self, bus_id: BusId) -> &mut PciDevice {
        self.node.facts.pci.iter_mut().find(|device| device.bus_id == bus_id).unwrap()
    }

    pub fn attempt(&mut self, purpose: Purpose, job: Job, outcome: Outcome) {
        self.node.attempts.push(Attempt {
            follows: None,
            round: 0,
            purpose,
            job,
            started_s: 0.0,
            duration_s: 1.0,
            startup_s: 0.0,
            outcome,
            workers: Vec::new(),
            environment: Default::default(),
            logs: Vec::new(),
        });
    }

    pub fn copy(&mut self, purpose: Purpose, gpus: &[u32], outcome: Outcome) {
        let job =
            CopyJob { gpus: gpus.iter().copied().map(GpuIndex).collect(), sustain_s: Some(0.0), ..CopyJob::default() };
        self.attempt(purpose, Job::Copy(job), outcome);
    }

    /// With no GPUs named, it is CUDA's start-up that fails.
    pub fn fail(&mut self, gpus: &[u32], error: VendorError) {
        let call = Call { gpus: gpus.iter().copied().map(GpuIndex).collect(), ..Call::default() };
        match gpus {
            [] => self.attempt(Purpose::Measure, Job::Enumerate, Outcome::Failed { call, error }),
            _ => self.copy(Purpose::Measure, gpus, Outcome::Failed { call, error }),
        }
    }

    /// Each finding as its severity and subjects: `fail gpu:1 gpu:2`.
    pub fn found(&self, rule: &Rule) -> Vec<String> {
        let mut bundle = Bundle::new(Command::Run, "host".into(), jiff::Timestamp::UNIX_EPOCH, self.request.clone());
        bundle.nodes.push(self.node.clone());
        let mut findings = Vec::new();
        for check in rule.checks {
            (check.run)(&Scope::new(&bundle, 0), &mut findings);
        }
        let words = |finding: &Finding| {
            finding.subjects.iter().fold(finding.severity.to_string(), |words, part| format!("{words} {part}"))
        };
        findings.iter().map(words).collect()
    }

    #[track_caller]
    pub fn assert(&self, rule: &Rule, expected: &[&str]) {
        assert_eq!(self.found(rule), expected);
    }
}

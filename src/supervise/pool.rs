//! The workers that are idle between jobs, and those that are on their way out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::process::{Process, Program};

/// Start-up is the main cost of a run, so two workers stay alive from job to job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkerRole {
    /// Never makes a CUDA context.
    Prober,
    /// Runs the GPU tests, the copies and the RDMA transfers, then single-process NCCL.
    Resident,
}

pub struct WorkerPool {
    pub program: Program,
    idle: BTreeMap<WorkerRole, Process>,
    leaving: Vec<Process>,
}

impl WorkerPool {
    pub fn new(program: Program) -> Self {
        Self { program, idle: BTreeMap::new(), leaving: Vec::new() }
    }

    pub fn take(&mut self, role: WorkerRole) -> Option<Process> {
        self.idle.remove(&role)
    }

    pub fn has_prober(&self) -> bool {
        self.idle.contains_key(&WorkerRole::Prober)
    }

    /// Takes back a worker that finished its job.
    pub fn put(&mut self, role: Option<WorkerRole>, process: Process) {
        let spare = match role {
            Some(role) => self.idle.insert(role, process),
            None => Some(process),
        };
        self.dismiss(spare);
    }

    pub fn kill(&mut self, mut process: Process) {
        process.kill();
        self.leaving.push(process);
    }

    pub fn dismiss_resident(&mut self) {
        let resident = self.take(WorkerRole::Resident);
        self.dismiss(resident);
    }

    pub fn dismiss_all(&mut self) {
        let all = std::mem::take(&mut self.idle);
        self.dismiss(all.into_values());
    }

    fn dismiss(&mut self, processes: impl IntoIterator<Item = Process>) {
        for mut process in processes {
            process.hang_up();
            self.leaving.push(process);
        }
    }

    /// Waits for the leaving workers while `patient` allows, and gives the pids of those that are still there.
    pub fn reap(&mut self, patient: impl Fn() -> bool) -> Vec<u32> {
        let mut pause = Duration::from_micros(200);
        loop {
            self.leaving.retain_mut(|process| process.exit_status().is_none());
            if self.leaving.is_empty() || !patient() {
                return self.leaving.drain(..).map(|process| process.pid()).collect();
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(2));
        }
    }
}

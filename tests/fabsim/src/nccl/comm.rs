//! One rank of a communicator.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::ThreadId;

use super::board::{Board, Member};
use super::buffers::Registration;
use super::plan::Plan;
use super::tuning::Tuner;
use super::{INVALID_ARGUMENT, log};
use crate::ffi::Code;
use crate::process::{Step, reject};
use crate::sim::Picoseconds;
use crate::spec::{Gpus, MAX_FAULTS, Stage};

pub struct Comm {
    /// The same for all its ranks.
    pub id: u64,
    pub rank: usize,
    pub members: Vec<Member>,
    pub board: Arc<Board>,
    pub plan: Plan,
    pub tuner: Tuner,
    /// Each call that a graph has captured holds a clone.
    pub in_graphs: Arc<()>,
    /// This process's clock when the ranks met. They exchange times counted from there.
    pub origin: Picoseconds,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub launched: u64,
    pub finished: u64,
    /// Fewer than the launches, where one post stood for several.
    pub meetings: usize,
    /// The launches that the last meeting stood for.
    pub last_run: usize,
    /// For each rank, the launches shared with it.
    pub shared: Vec<u64>,
    /// For each of the node's faults, the calls that matched it.
    pub matched: [u64; MAX_FAULTS],
    pub registrations: Vec<Registration>,
    pub last_stream: Option<usize>,
    pub thread: Option<ThreadId>,
    pub is_hung: bool,
    pub is_aborted: bool,
    pub async_error: Option<Code>,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CommHandle(pub usize);

const FIRST_HANDLE: usize = 0x5cc1_0000_0000;

/// Destroyed communicators leave a gap.
pub fn comms() -> MutexGuard<'static, Vec<Option<Arc<Comm>>>> {
    static COMMS: Mutex<Vec<Option<Arc<Comm>>>> = Mutex::new(Vec::new());
    COMMS.lock().expect("a panic ends the process")
}

impl CommHandle {
    /// It becomes usable when it is filled.
    pub fn reserve() -> Self {
        let mut comms = comms();
        comms.push(None);
        Self(FIRST_HANDLE + comms.len() - 1)
    }

    pub fn fill(self, comm: Option<Comm>) {
        comms()[self.0 - FIRST_HANDLE] = comm.map(Arc::new);
    }

    pub fn get(self, call: &str) -> Result<Arc<Comm>, Code> {
        if self.0 == 0 {
            return Err(log::fail(
                INVALID_ARGUMENT,
                "misc/argcheck.cc:31",
                format_args!("{call} : comm argument is NULL"),
            ));
        }
        let comm = comms().get(self.0.wrapping_sub(FIRST_HANDLE)).cloned().flatten();
        Ok(comm
            .unwrap_or_else(|| reject(format_args!("{call} with a communicator that was destroyed or never set up"))))
    }
}

/// The work of `rank` and the other members, as the faults of its node see it.
pub fn step(stage: Stage, members: &[Member], rank: usize) -> Step {
    let own = members[rank];
    let neighbours = members.iter().filter(|member| member.node == own.node);
    let shares_process = |member: &Member| neighbours.clone().filter(|other| other.pid == member.pid).count() > 1;
    Step {
        stage,
        gpus: Gpus::of(neighbours.clone().map(|member| member.gpu)),
        own: Gpus::of([own.gpu]),
        nic: None,
        may_hang: members.len() > 1,
        single_process: neighbours.clone().any(shares_process),
        spared_by: 0,
    }
}

impl Comm {
    pub fn gpu(&self) -> usize {
        self.members[self.rank].gpu
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}

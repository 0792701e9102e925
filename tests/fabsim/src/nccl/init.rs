//! How ranks find one another and become a communicator.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::board::{Board, Member, Phase};
use super::comm::{Comm, CommHandle, State, step};
use super::network::{bootstrap, network};
use super::plan::Plan;
use super::settings::{announced, integer};
use super::tuning::Tuner;
use super::{INVALID_USAGE, SYSTEM_ERROR, log, report, version};
use crate::ffi::{Code, Status};
use crate::os;
use crate::process::{node, reject};
use crate::sim::sim;
use crate::spec::{Stage, mix};

/// Stands for the address at which its maker listens, so that process must still be alive.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId {
    maker: [u8; 4],
    board: [u8; 124],
}

fn hash(bytes: &[u8]) -> u64 {
    mix(&bytes.iter().map(|&byte| byte.into()).collect::<Vec<_>>())
}

impl UniqueId {
    pub fn new() -> Result<Self, Code> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        bootstrap()?;
        let path = node().folder.join(format!("nccl-{}-{}", std::process::id(), MADE.fetch_add(1, SeqCst)));
        let (bytes, mut board) = (path.as_os_str().as_bytes(), [0; 124]);
        if bytes.len() >= board.len() || File::create(&path).is_err() {
            reject(format_args!("cannot use {} for a communicator; TMPDIR may be too long", path.display()));
        }
        board[..bytes.len()].copy_from_slice(bytes);
        Ok(Self { maker: std::process::id().to_le_bytes(), board })
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.board.split(|&byte| byte == 0).next().unwrap_or(&[])))
    }

    pub fn number(&self) -> u64 {
        hash(&self.board)
    }
}

pub struct Request {
    pub call: &'static str,
    pub handle: CommHandle,
    pub id: UniqueId,
    pub ranks: usize,
    pub rank: usize,
    pub gpu: usize,
}

/// Each step is taken for all of a group's ranks before the next, since they wait for one another.
pub fn run(requests: Vec<Request>) -> Status {
    let Some(first) = requests.first() else { return Ok(()) };
    sim().reject_if_gated(first.call);
    let boards = requests.iter().map(join).collect::<Result<Vec<_>, _>>()?;
    let planned: Vec<_> = requests.iter().zip(&boards).map(|(request, board)| plan(request, board)).collect();
    for ((request, board), comm) in requests.iter().zip(&boards).zip(&planned) {
        board.enter(request.rank, if comm.is_ok() { Phase::Connected } else { Phase::Failed });
    }
    for (request, comm) in requests.iter().zip(planned.into_iter().collect::<Result<Vec<_>, _>>()?) {
        log::speak_for(Some(request.gpu));
        if let Some(failed) = (0..request.ranks).find(|&rank| !comm.board.wait_until(rank, Phase::Connected)) {
            return Err(log::closed_by(comm.members[failed].node));
        }
        // Every rank has it mapped by now, and an id serves only once.
        let _ = fs::remove_file(request.id.path());
        report::completion(request, &comm);
        request.handle.fill(Some(comm));
    }
    log::speak_for(None);
    sim().spend(0.4);
    Ok(())
}

fn join(request: &Request) -> Result<Arc<Board>, Code> {
    let node = node();
    log::speak_for(Some(request.gpu));
    report::greeting()?;
    let network = network()?;
    report::start(request, network);
    let is_listening = os::kill(i32::from_le_bytes(request.id.maker), 0);
    let Some(board) = is_listening.then(|| Board::open(request.id.path(), request.ranks).ok()).flatten() else {
        let text =
            format!("socketStartConnect: Connect to {}<40517> failed : Connection refused", network.interface.address);
        return Err(log::fail(SYSTEM_ERROR, "misc/socket.cc:467", text));
    };
    let host_id = hash(announced("NCCL_HOSTID").unwrap_or_else(|| node.name()).as_bytes());
    let (pid, version, clique) = (std::process::id() as i32, version(), node.nvlink_domain().1);
    board.join(
        request.rank,
        Member { host_id, node: node.host, clique, gpu: request.gpu, pid, version, network: network.backend },
    );
    Ok(board)
}

fn plan(request: &Request, board: &Arc<Board>) -> Result<Comm, Code> {
    let rank = request.rank;
    log::speak_for(Some(request.gpu));
    let members = (0..request.ranks)
        .map(|rank| board.member(rank))
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| log::closed_by(node().host))?;
    step(Stage::NcclInit, &members, rank).take();
    let own = members[rank];
    for (other, member) in members.iter().enumerate().filter(|(other, _)| *other != rank) {
        if member.version != own.version {
            let text = format!(
                "Mismatched NCCL version detected : rank {other} version {} rank {rank} version {}",
                member.version, own.version
            );
            return Err(log::fail(INVALID_USAGE, "init.cc:741", text));
        }
        if (member.host_id, member.gpu) == (own.host_id, own.gpu) {
            allow_shared_gpu(own.gpu, rank, other)?;
        }
    }
    let plan = Plan::new(network()?, &members, rank)?;
    if !plan.is_mnnvl && members.iter().any(|member| member.network != own.network) {
        return Err(log::fail(super::INTERNAL_ERROR, "misc/socket.cc:484", "socketFinalizeAccept: wrong type 3 != 4"));
    }
    let state = Mutex::new(State { shared: vec![0; members.len()], ..State::default() });
    let (id, tuner, in_graphs) = (request.id.number(), Tuner::new(&plan, members.len()), Arc::default());
    Ok(Comm { id, rank, members, board: board.clone(), plan, tuner, in_graphs, origin: sim().now, state })
}

fn allow_shared_gpu(gpu: usize, rank: usize, other: usize) -> Status {
    let bus = node().bus_id(gpu).number();
    let text = match version() {
        ..23003 => format!("Duplicate GPU detected : rank {rank} and rank {other} both on CUDA device {bus:x}"),
        _ if integer("NCCL_MULTI_RANK_GPU_ENABLE", 0) != 0 => return Ok(()),
        _ => "Multiple Ranks are using the same GPU/Partition. Set NCCL_MULTI_RANK_GPU_ENABLE=1 to enable this \
              configuration."
            .into(),
    };
    Err(log::fail(INVALID_USAGE, "init.cc:1057", text))
}

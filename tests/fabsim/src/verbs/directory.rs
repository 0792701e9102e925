//! What an adapter knows without its process's help: the queue pairs and regions, in a file that other processes map.
//!
//! The high bits of a queue pair's number are a block that one process on the real host has claimed, by listening on an
//! abstract socket. That leads to the process, even if another launcher started it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};
use std::{fs, io};

use super::Handle;
use crate::node::Node;
use crate::os::{self, Mapping};
use crate::process::{NODE_VARIABLE, node, reject};
use crate::spec::{Gpus, mix};

const SLOTS: u32 = 1 << 12;
const BLOCKS: u64 = 1 << 12;

/// A free slot has number 0.
#[derive(Clone, Copy, Default)]
pub struct PairRecord {
    pub number: u32,
    pub state: u32,
    pub port: usize,
    pub domain: Handle,
    pub access: u32,
    pub mtu: u32,
    pub far_number: u32,
    /// It was given the address of the port which holds `far_number`, and the network leads there.
    pub reaches: bool,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub reads_in: u8,
}

/// A free slot has number 0.
#[derive(Clone, Copy, Default)]
pub struct RegionRecord {
    pub number: u32,
    pub domain: Handle,
    pub access: u32,
    /// What requests call its first byte.
    pub iova: u64,
    pub address: u64,
    pub bytes: u64,
    /// Empty for host memory.
    pub gpu: Gpus,
    pub is_symbolic: bool,
    pub is_data_direct: bool,
}

impl RegionRecord {
    /// The local key and the remote key. They differ, so that one cannot pass for the other.
    pub fn keys(&self) -> [u32; 2] {
        [self.number << 8 | 0x4c, self.number << 8 | 0xb2]
    }
}

/// A process that uses verbs.
pub struct Process {
    pub pid: i32,
    pub node: &'static Node,
    pairs: Mapping,
    regions: Mapping,
}

struct Own {
    process: Process,
    block: u32,
    _claim: UnixListener,
}

static OWN: LazyLock<Own> = LazyLock::new(|| {
    let pid = std::process::id();
    let process = Process::open(pid as i32, node()).expect("the node's folder is writable");
    // Under Yama, a process has to allow others to copy to and from its memory.
    // SAFETY: no memory is involved.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
    let claim = |attempt| {
        let block = 1 + (mix(&[pid.into(), attempt]) % (BLOCKS - 1)) as u32;
        Some((block, UnixListener::bind_addr(&socket_of(block).ok()?).ok()?))
    };
    let (block, _claim) = (0..BLOCKS).find_map(claim).expect("a block of queue pair numbers is free");
    Own { process, block, _claim }
});

fn socket_of(block: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("fabsim-queue-pairs-{block}"))
}

pub fn own() -> &'static Process {
    &OWN.process
}

/// The live process that gave out the queue pair `number`.
pub fn owner_of(number: u32) -> Option<&'static Process> {
    static KNOWN: Mutex<BTreeMap<u32, &Process>> = Mutex::new(BTreeMap::new());
    let block = number / SLOTS;
    if block == OWN.block {
        return Some(own());
    }
    let mut known = KNOWN.lock().expect("a panic ends the process");
    if !known.get(&block).is_some_and(|process| os::kill(process.pid, 0)) {
        known.insert(block, Box::leak(Box::new(look_up(block)?)));
    }
    Some(known[&block])
}

fn look_up(block: u32) -> Option<Process> {
    let socket = UnixStream::connect_addr(&socket_of(block).ok()?).ok()?;
    let (mut peer, mut bytes) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the option's value is a `ucred`.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut bytes)
    };
    let (variables, prefix) = (fs::read(format!("/proc/{}/environ", peer.pid)).ok()?, format!("{NODE_VARIABLE}="));
    let folder = variables.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(prefix.as_bytes()))?;
    let node = Node::load(Path::new(OsStr::from_bytes(folder))).ok()?;
    Process::open(peer.pid, Box::leak(Box::new(node))).ok()
}

/// A number whose slot is free. Numbers go round, so a stale one seldom names something new.
fn free_number(counter: &AtomicU32, is_free: impl Fn(u32) -> bool) -> u32 {
    let found = (0..SLOTS).map(|_| counter.fetch_add(1, SeqCst)).find(|&number| is_free(number));
    found.unwrap_or_else(|| reject(format_args!("a process has more than {SLOTS} queue pairs or memory regions")))
}

pub fn new_pair_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    OWN.block * SLOTS + free_number(&NEXT, |number| read::<PairRecord>(&own().pairs, number).number == 0) % SLOTS
}

pub fn new_region_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    free_number(&NEXT, |number| read::<RegionRecord>(&own().regions, number).number == 0)
}

fn slot<T>(table: &Mapping, number: u32) -> *mut T {
    table.at((number % SLOTS) as usize * size_of::<T>())
}

fn read<T>(table: &Mapping, number: u32) -> T {
    // SAFETY: the table holds records, for which zeros are valid.
    unsafe { slot::<T>(table, number).read_volatile() }
}

pub fn publish_pair(number: u32, record: PairRecord) {
    // SAFETY: only this process writes its table, under the library's lock.
    unsafe { slot::<PairRecord>(&own().pairs, number).write_volatile(record) }
}

pub fn publish_region(number: u32, record: RegionRecord) {
    // SAFETY: as above.
    unsafe { slot::<RegionRecord>(&own().regions, number).write_volatile(record) }
}

impl Process {
    fn open(pid: i32, node: &'static Node) -> io::Result<Self> {
        let table = |name, bytes| Mapping::open(&node.folder.join(format!("{name}-{pid}")), SLOTS as usize * bytes);
        let (pairs, regions) = (table("pairs", size_of::<PairRecord>())?, table("regions", size_of::<RegionRecord>())?);
        Ok(Self { pid, node, pairs, regions })
    }

    pub fn is_own(&self) -> bool {
        std::ptr::eq(self, own())
    }

    pub fn pair(&self, number: u32) -> Option<PairRecord> {
        Some(read::<PairRecord>(&self.pairs, number)).filter(|record| record.number == number)
    }

    pub fn region(&self, key: u32, is_remote: bool) -> Option<RegionRecord> {
        let record: RegionRecord = read(&self.regions, key >> 8);
        (record.number != 0 && record.keys()[usize::from(is_remote)] == key).then_some(record)
    }
}

//! Keeps two runs that start together off each other's GPUs, before either has a context for NVML to show.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::host::system_path;
use crate::model::{ConcurrentRun, Node, Origin, Request};

/// Names in the kernel's abstract socket namespace, which need no file and vanish with the process.
pub struct GpuLocks {
    _held: Vec<UnixDatagram>,
}

impl GpuLocks {
    /// Locks the chosen GPUs if traffic is to run, and records those that another run holds.
    pub fn take(request: &Request, node: &mut Node) -> Self {
        if !request.wants_traffic() {
            return Self { _held: Vec::new() };
        }
        let _turn = wait_for_turn();
        let (mut held, mut others) = (Vec::new(), Vec::new());
        for gpu in node.chosen_gpus(request) {
            match gpu.uuid.as_deref().map(lock) {
                Some(Ok(socket)) => held.push(socket),
                Some(Err(error)) if error.kind() == ErrorKind::AddrInUse => others.push(ConcurrentRun { gpu: gpu.id }),
                _ => {}
            }
        }
        others.into_iter().for_each(|other| node.facts.add(Origin::Attempt(0), other));
        Self { _held: held }
    }
}

/// So that two runs do not end up with half of the GPUs each.
fn wait_for_turn() -> Option<UnixDatagram> {
    (0..50).find_map(|_| lock("turn").inspect_err(|_| std::thread::sleep(Duration::from_millis(4))).ok())
}

/// The hash is stable, so that builds of other releases and compilers take the same lock.
fn lock(name: &str) -> io::Result<UnixDatagram> {
    // Simulated machines that run side by side have the same UUIDs, but roots of their own.
    let hash = Sha256::digest([system_path("/").as_os_str().as_encoded_bytes(), b"\0", name.as_bytes()].concat());
    let name = format!("fabcheck-{:02x}", hash[..8].iter().format(""));
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.shutdown(std::net::Shutdown::Read)?;
    Ok(socket)
}

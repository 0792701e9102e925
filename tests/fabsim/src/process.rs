//! The process that the library was loaded into: its node, and the ways in which the simulator ends it.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::node::Node;
use crate::os;
use crate::spec::{Fault, Gpus, Kind, Stage};

/// Names the node's folder.
pub const NODE_VARIABLE: &str = "FABSIM_NODE";
pub const REJECTED_EXIT_CODE: u8 = 125;

static NODE: OnceLock<Option<Node>> = OnceLock::new();

/// `None` in a process that has dropped the launcher's variables or outlived it.
pub fn try_node() -> Option<&'static Node> {
    let load = || {
        let node = Node::load(Path::new(&std::env::var_os(NODE_VARIABLE)?)).ok()?;
        // A panic would otherwise pass for a crash of the simulated driver.
        std::panic::set_hook(Box::new(|panic| reject(format_args!("a defect in fabsim itself: {panic}"))));
        Some(node)
    };
    NODE.get_or_init(load).as_ref()
}

pub fn node() -> &'static Node {
    try_node().unwrap_or_else(|| reject(format_args!("{NODE_VARIABLE} does not name a running node")))
}

/// Ends the whole command, so that misuse cannot be taken for a hardware fault. The launcher prints the reason.
pub fn reject(reason: impl Display) -> ! {
    let line = format!("fabsim: rejected: {reason}\n");
    let record = |node: &Node| {
        File::options().append(true).create(true).open(node.rejections()).ok()?.write_all(line.as_bytes()).ok()
    };
    match NODE.get().and_then(Option::as_ref) {
        Some(node) if record(node).is_some() => kill_node(node),
        _ => eprint!("{line}"),
    }
    // SAFETY: ends the process.
    unsafe { libc::_exit(REJECTED_EXIT_CODE.into()) }
}

/// Kills the node's commands and its GPU processes, this one last.
pub fn kill_node(node: &Node) {
    let own = std::process::id() as i32;
    let users = node.shared.processes().into_iter().map(|process| process.pid.load(SeqCst));
    for pid in node.shared.command_pids.iter().map(|pid| pid.load(SeqCst)).chain(users).filter(|&pid| pid != own) {
        os::kill(pid, libc::SIGKILL);
    }
    os::kill(own, libc::SIGKILL);
}

pub fn ignore_sigterm() {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
}

pub fn hang() -> ! {
    ignore_sigterm();
    loop {
        std::thread::sleep(Duration::from_secs(3600));
    }
}

fn crash() -> ! {
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: ends the process. Rust's own handler would swallow a raised SIGSEGV.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &no_core);
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
        libc::_exit(128 + libc::SIGSEGV)
    }
}

/// A piece of work that a `hang` or a `crash` may stop.
pub struct Step {
    pub stage: Stage,
    pub gpus: Gpus,
    /// Those of `gpus` that this process drives: a crash takes only their process.
    pub own: Gpus,
    /// The adapter that it uses.
    pub nic: Option<&'static str>,
    pub may_hang: bool,
    pub single_process: bool,
    /// A bit for each of the node's faults that is confined to other calls.
    pub spared_by: u32,
}

impl Step {
    pub fn new(stage: Stage, gpus: Gpus) -> Self {
        Self { stage, gpus, own: gpus, nic: None, may_hang: true, single_process: true, spared_by: 0 }
    }

    /// Crashes if a fault says so.
    pub fn hangs(&self) -> bool {
        let node = node();
        let hits = |fault: &Fault| fault.hits(self.gpus) || self.nic.is_some_and(|nic| fault.names_nic(nic));
        let applies = |fault: &&Fault| fault.stage == Some(self.stage) && hits(fault);
        if node
            .faults(Kind::Crash)
            .filter(applies)
            .any(|fault| self.nic.is_some() || fault.targets().overlaps(self.own))
        {
            crash();
        }
        let mut hangs = false;
        let faults = node.faults_in_force(Kind::Hang).filter(|(index, _)| self.spared_by >> index & 1 == 0);
        for fault in faults.map(|(_, fault)| fault).filter(applies) {
            let avoided = fault.unless.as_deref().and_then(|setting| setting.split_once('='));
            let avoided = avoided.is_some_and(|(name, value)| crate::nccl::setting(name).as_deref() == Some(value));
            if !self.may_hang || avoided || (fault.layout.is_some() && !self.single_process) {
                continue;
            }
            if fault.wedges == Some(true) {
                for gpu in fault.targets().and(self.gpus).iter() {
                    node.shared.gpus[gpu].wedged.store(true, SeqCst);
                }
            }
            ignore_sigterm();
            hangs = true;
        }
        hangs
    }

    /// For a call that blocks its caller.
    pub fn take(&self) {
        if self.hangs() {
            hang();
        }
    }
}

//! Runs the copies of the command, passes signals on to them and keeps their clocks moving.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{io, mem, ptr};

use anyhow::{Context, Result};

use crate::node::Node;
use crate::{os, sysroot};

const REFRESH_EVERY: Duration = Duration::from_millis(200);
const PASSED_ON: [i32; 6] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];

pub struct Signals {
    blocked: libc::sigset_t,
    inherited: libc::sigset_t,
}

impl Signals {
    pub fn block() -> Self {
        // SAFETY: zeros are an empty set, and each call gets valid sets.
        unsafe {
            let mut signals = Self { blocked: mem::zeroed(), inherited: mem::zeroed() };
            for signal in PASSED_ON.into_iter().chain([libc::SIGCHLD]) {
                libc::sigaddset(&mut signals.blocked, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &signals.blocked, &mut signals.inherited);
            signals
        }
    }

    /// Sleeps until a child ends or a signal arrives, and returns one to pass on.
    fn wait(&self) -> Option<i32> {
        // SAFETY: zeros are a valid `siginfo_t`, and the pointers outlive the call.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&self.blocked, &mut info, &os::timespec(REFRESH_EVERY)), info)
        };
        // The terminal has already sent its signals to the whole process group.
        (PASSED_ON.contains(&signal) && info.si_code != libc::SI_KERNEL).then_some(signal)
    }
}

/// The command for one task of a node.
pub struct Copy {
    pub node: usize,
    pub task: usize,
    pub command: Command,
}

/// Waits for every copy, and gives the first one's exit code.
pub fn run(nodes: &[Node], copies: Vec<Copy>, signals: &Signals) -> Result<u8> {
    let mut running = Vec::new();
    for Copy { node, task, command } in copies {
        let child = start(command, signals, &nodes[node].shared.command_pids[task])?;
        running.push(((node, task), child));
    }
    let mut code = 0;
    while !running.is_empty() {
        let mut signal = signals.wait();
        let mut refreshed = None;
        for ((index, task), mut child) in mem::take(&mut running) {
            let Some(status) = child.try_wait()? else {
                if refreshed.replace(index) != Some(index) {
                    sysroot::refresh(&nodes[index])?;
                }
                running.push(((index, task), child));
                continue;
            };
            nodes[index].shared.command_pids[task].store(0, SeqCst);
            if (index, task) == (0, 0) {
                code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
            }
            if nodes[index].rejections().exists() {
                signal = Some(libc::SIGKILL);
            }
        }
        for ((_, child), signal) in running.iter().zip(signal.iter().cycle()) {
            os::kill(child.id() as i32, *signal);
        }
    }
    Ok(code)
}

/// The child writes `pid`, which is in shared memory, so that a rejection finds it there however soon it comes.
fn start(mut command: Command, signals: &Signals, pid: &AtomicI32) -> Result<Child> {
    let (inherited, pid) = (signals.inherited, pid.as_ptr() as usize);
    let prepare = move || {
        // SAFETY: the calls are safe between fork and exec, and `pid` outlives the one spawn below.
        unsafe {
            AtomicI32::from_ptr(pid as *mut i32).store(libc::getpid(), SeqCst);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::sigprocmask(libc::SIG_SETMASK, &inherited, ptr::null_mut());
        }
        io::Result::Ok(())
    };
    // SAFETY: `prepare` neither allocates nor locks.
    let child = unsafe { command.pre_exec(prepare) }.spawn();
    child.with_context(|| format!("cannot start {}", command.get_program().display()))
}

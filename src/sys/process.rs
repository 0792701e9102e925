//! System calls that have no safe wrapper.

use std::io;

/// Keeps descriptors that this process inherited, such as a launcher's pipes, away from its children.
pub fn close_inherited_on_exec() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for descriptor in
        entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok()).filter(|&descriptor| descriptor > 2)
    {
        // SAFETY: setting the flag touches no memory, and a closed descriptor only gives an error.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A daemon may have left SIGCHLD ignored, and then the kernel discards how each child ended.
pub fn keep_exit_statuses() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Skips the vendor libraries' exit handlers, which are slow and can hang.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: the call never returns.
    unsafe { libc::_exit(code) }
}

/// Makes the calling thread's new memory come from this NUMA node; with `None`, from wherever the thread runs.
pub fn bind_memory(node: Option<u32>) -> io::Result<()> {
    const NODES: usize = 1024;
    let mut mask = [0u64; NODES / 64];
    if let Some(node) = node {
        *mask.get_mut(node as usize / 64).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % 64);
    }
    let mode = if node.is_some() { libc::MPOL_BIND } else { libc::MPOL_DEFAULT };
    // SAFETY: the mask holds `NODES` bits. The kernel reads one fewer than the count that it is given.
    let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::c_long::from(mode), mask.as_ptr(), NODES + 1) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A copy of a socket that the launcher left open for this process.
pub fn inherited_socket(descriptor: std::os::fd::RawFd) -> std::io::Result<std::os::unix::net::UnixStream> {
    // SAFETY: the call touches no memory, and fails if the descriptor is not open.
    let copy = nix::errno::Errno::result(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) })?;
    // SAFETY: the copy is new, so nothing else owns it.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) })
}

//! The libc calls through which the real host would leak in.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;
use std::{mem, ptr};

use crate::ffi::{c_array, read_text, write_text};
use crate::node::Interface;
use crate::process::try_node;
use crate::sysroot::{refresh_cpu_times, refresh_traffic, shm_bytes};
use crate::{clock, os};

/// libc's own version of a function, with the given signature.
macro_rules! real {
    ($name:literal as fn($($argument:ty),*) $(-> $result:ty)?) => {{
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) $(-> $result)?>(find_in_libc($name, &ADDRESS))
    }};
}

/// Takes no lock, since Rust's locks call `syscall`.
fn find_in_libc(name: &CStr, cache: &AtomicPtr<c_void>) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        // SAFETY: the names are NUL-terminated.
        cache.store(
            unsafe { libc::dlsym(libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY), name.as_ptr()) },
            Relaxed,
        );
    }
    cache.load(Relaxed)
}

fn fail(error: c_int) -> c_int {
    // SAFETY: errno is this thread's own.
    unsafe { *libc::__errno_location() = error };
    -1
}

#[derive(Default)]
struct Binding {
    cpus: Option<Vec<usize>>,
    /// The memory policy's mode and nodes.
    policy: (c_int, u64),
}

thread_local!(static BINDING: RefCell<Binding> = RefCell::default());

/// Where this thread's next page would land: on the node of its policy, or else of its first CPU.
pub fn numa_node() -> usize {
    BINDING.with_borrow(|binding| match (binding.policy.1, &binding.cpus, try_node()) {
        (0, Some(cpus), Some(node)) => {
            node.machine.cpu.numa.iter().position(|list| list.cpus.contains(&cpus[0])).unwrap_or(0)
        }
        (0, ..) => 0,
        (nodes, ..) => nodes.trailing_zeros() as usize,
    })
}

pub unsafe extern "C" fn gethostname(name: *mut c_char, capacity: usize) -> c_int {
    // SAFETY: the caller keeps to the function's contract, here and in all below.
    unsafe {
        match try_node() {
            Some(node) if write_text(name, capacity, &node.name()) => 0,
            Some(_) => fail(libc::ENAMETOOLONG),
            None => real!(c"gethostname" as fn(*mut c_char, usize) -> c_int)(name, capacity),
        }
    }
}

pub unsafe extern "C" fn uname(names: *mut libc::utsname) -> c_int {
    // SAFETY: as above.
    unsafe {
        let result = real!(c"uname" as fn(*mut libc::utsname) -> c_int)(names);
        if let (0, Some(node)) = (result, try_node()) {
            (*names).nodename = c_array(&node.name());
            (*names).release = c_array(&node.machine.server.kernel);
            (*names).version = c_array("#1 SMP PREEMPT_DYNAMIC");
            (*names).machine = c_array(if node.machine.is_arm() { "aarch64" } else { "x86_64" });
        }
        result
    }
}

pub unsafe extern "C" fn getrlimit(resource: c_int, limit: *mut libc::rlimit) -> c_int {
    // SAFETY: as above.
    unsafe {
        let result = real!(c"getrlimit" as fn(c_int, *mut libc::rlimit) -> c_int)(resource, limit);
        if result == 0
            && resource == libc::RLIMIT_MEMLOCK as c_int
            && let Some(node) = try_node()
        {
            let bytes = node.limits().memlock_bytes.unwrap_or(libc::RLIM_INFINITY);
            *limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        }
        result
    }
}

pub unsafe extern "C" fn statvfs(path: *const c_char, space: *mut libc::statvfs) -> c_int {
    // SAFETY: as above.
    unsafe {
        let result = real!(c"statvfs" as fn(*const c_char, *mut libc::statvfs) -> c_int)(path, space);
        let is_shm =
            result == 0 && read_text(path).is_some_and(|path| path.trim_end_matches('/').ends_with("/dev/shm"));
        if is_shm && let Some(node) = try_node() {
            let (space, blocks) = (&mut *space, shm_bytes(node) / 4096);
            (space.f_bsize, space.f_frsize) = (4096, 4096);
            (space.f_blocks, space.f_bfree, space.f_bavail) = (blocks, blocks, blocks);
        }
        result
    }
}

pub unsafe fn real_clock_gettime(id: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: as above.
    unsafe { real!(c"clock_gettime" as fn(libc::clockid_t, *mut libc::timespec) -> c_int)(id, time) }
}

pub unsafe extern "C" fn clock_gettime(id: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: as above.
    unsafe {
        let result = real_clock_gettime(id, time);
        if result == 0 && id == libc::CLOCK_MONOTONIC {
            *time = os::timespec(Duration::from_nanos(clock::read(os::nanoseconds(*time))));
        }
        result
    }
}

/// Brings the made-up `/proc/stat` up to date as it is opened, so that it is exact over any interval. It also keeps the
/// server's serial numbers from an `unprivileged` command, which may really be root.
pub unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: as above.
    unsafe {
        let name = if path.is_null() { c"" } else { CStr::from_ptr(path) }.to_bytes();
        if name.ends_with(b"_serial")
            && try_node()
                .is_some_and(|it| it.scenario.unprivileged && name.starts_with(it.sysroot().as_os_str().as_bytes()))
        {
            *libc::__errno_location() = libc::EACCES;
            return -1;
        }
        let is_cpu_times = name.ends_with(b"/proc/stat");
        if (is_cpu_times || name.ends_with(b"_packets") || name.ends_with(b"_data"))
            && let Some(node) = try_node().filter(|node| name.starts_with(node.sysroot().as_os_str().as_bytes()))
        {
            // This fails only once the launcher has removed the files, and then so does the call below.
            let _ = if is_cpu_times {
                refresh_cpu_times(node)
            } else {
                refresh_traffic(node, OsStr::from_bytes(name).as_ref())
            };
        }
        // An allocator may open files as it starts, so this must not look anything up in libc.
        libc::openat(libc::AT_FDCWD, path, flags, mode)
    }
}

#[repr(C)]
struct InterfaceEntry {
    entry: libc::ifaddrs,
    address: libc::sockaddr_in,
    netmask: libc::sockaddr_in,
    name: CString,
}

fn interface_entry(next: *mut libc::ifaddrs, interface: &Interface) -> *mut libc::ifaddrs {
    let socket = |bits: u32| libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: 0,
        sin_addr: libc::in_addr { s_addr: bits.to_be() },
        sin_zero: [0; 8],
    };
    let kind = if interface.address.is_loopback() { libc::IFF_LOOPBACK } else { libc::IFF_BROADCAST };
    let own = Box::leak(Box::new(InterfaceEntry {
        // SAFETY: zeros are a valid `ifaddrs`.
        entry: unsafe { mem::zeroed() },
        address: socket(interface.address.to_bits()),
        netmask: socket(interface.netmask()),
        name: CString::new(interface.name.as_str()).unwrap_or_default(),
    }));
    own.entry.ifa_next = next;
    own.entry.ifa_name = own.name.as_ptr().cast_mut();
    own.entry.ifa_flags = (kind | libc::IFF_UP | if interface.up { libc::IFF_RUNNING } else { 0 }) as u32;
    own.entry.ifa_addr = (&raw mut own.address).cast();
    own.entry.ifa_netmask = (&raw mut own.netmask).cast();
    ptr::from_mut(own).cast()
}

pub unsafe extern "C" fn getifaddrs(list: *mut *mut libc::ifaddrs) -> c_int {
    // SAFETY: as above.
    unsafe {
        let Some(node) = try_node() else { return real!(c"getifaddrs" as fn(*mut *mut libc::ifaddrs) -> c_int)(list) };
        *list = node.interfaces().iter().rfold(ptr::null_mut(), interface_entry);
    }
    0
}

pub unsafe extern "C" fn freeifaddrs(mut list: *mut libc::ifaddrs) {
    // SAFETY: the list came from `getifaddrs`, which made the same choice.
    unsafe {
        if try_node().is_none() {
            return real!(c"freeifaddrs" as fn(*mut libc::ifaddrs))(list);
        }
        while !list.is_null() {
            list = Box::from_raw(list.cast::<InterfaceEntry>()).entry.ifa_next;
        }
    }
}

pub unsafe extern "C" fn sched_getaffinity(pid: c_int, bytes: usize, mask: *mut u8) -> c_int {
    // SAFETY: as above.
    let (node, mask) = unsafe {
        let Some(node) = try_node() else {
            return real!(c"sched_getaffinity" as fn(c_int, usize, *mut u8) -> c_int)(pid, bytes, mask);
        };
        (node, std::slice::from_raw_parts_mut(mask, bytes))
    };
    if bytes * 8 < node.machine.cpu_count() {
        return fail(libc::EINVAL);
    }
    mask.fill(0);
    let cpus =
        BINDING.with_borrow(|binding| binding.cpus.clone()).unwrap_or_else(|| (0..node.allowed_cpus()).collect());
    cpus.iter().for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
    0
}

pub unsafe extern "C" fn sched_setaffinity(pid: c_int, bytes: usize, mask: *const u8) -> c_int {
    // SAFETY: as above.
    let (node, mask) = unsafe {
        let Some(node) = try_node() else {
            return real!(c"sched_setaffinity" as fn(c_int, usize, *const u8) -> c_int)(pid, bytes, mask);
        };
        (node, std::slice::from_raw_parts(mask, bytes))
    };
    let cpus: Vec<_> =
        (0..node.allowed_cpus().min(bytes * 8)).filter(|cpu| mask[cpu / 8] >> (cpu % 8) & 1 == 1).collect();
    if cpus.is_empty() || node.limits().refuse_numa_binding {
        return fail(libc::EINVAL);
    }
    BINDING.with_borrow_mut(|binding| binding.cpus = Some(cpus));
    0
}

/// Both supported ABIs pass variadic integers just as they pass named ones.
pub unsafe extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    let is_policy = number == libc::SYS_set_mempolicy || (number == libc::SYS_get_mempolicy && e as u32 == 0);
    // SAFETY: as above.
    unsafe {
        let Some(node) = is_policy.then(try_node).flatten() else {
            return real!(c"syscall" as fn(c_long, usize, usize, usize, usize, usize, usize) -> c_long)(
                number, a, b, c, d, e, f,
            );
        };
        let (mask, mask_bits) = (b as *mut u64, c as u32);
        if node.limits().refuse_numa_binding {
            return fail(libc::EPERM).into();
        }
        if number == libc::SYS_get_mempolicy {
            let (mode, nodes) = BINDING.with_borrow(|binding| binding.policy);
            (a as *mut c_int).as_mut().into_iter().for_each(|out| *out = mode);
            mask.as_mut().into_iter().for_each(|out| *out = nodes);
            return 0;
        }
        // The kernel reads one bit fewer than it is told to.
        let low_bits = |count: u32| 1u64.checked_shl(count).map_or(!0, |bit| bit - 1);
        let asked = mask.as_ref().map_or(0, |nodes| nodes & low_bits(mask_bits.saturating_sub(1)));
        let (mode, nodes) = (a as c_int & 0xff, asked & low_bits(node.machine.cpu.numa.len() as u32));
        let valid = match mode {
            libc::MPOL_DEFAULT | libc::MPOL_LOCAL => asked == 0,
            libc::MPOL_PREFERRED => asked == 0 || nodes != 0,
            _ => nodes != 0,
        };
        if !valid {
            return fail(libc::EINVAL).into();
        }
        BINDING.with_borrow_mut(|binding| binding.policy = (mode, nodes));
    }
    0
}

pub use {getrlimit as getrlimit64, open as open64, statvfs as statvfs64};

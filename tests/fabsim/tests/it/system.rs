//! The made-up files, and what libc answers.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::json;

use crate::driver::*;
use crate::support::{assert_near, in_sysroot, program};

fn file(path: &str) -> PathBuf {
    PathBuf::from(env::var("FABCHECK_SYSROOT").unwrap()).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(file(path)).unwrap()
}

#[test]
fn the_files_follow_the_scenario() {
    let (h100, gpu) = ("machine = 'hgx-h100-8'", "sys/bus/pci/devices/0000:19:00.0");
    let with = |fault| format!("{h100}; fault = [{{ {fault} }}]");
    let acs_control = format!("od -An -tx1 -j334 -N1 {gpu}/../config");
    let cases = [
        (
            h100.into(),
            format!("readlink {gpu} | sed 's,.*devices/,,'"),
            "pci0000:15/0000:15:01.0/0000:16:00.0/0000:17:00.0/0000:19:00.0",
        ),
        (h100.into(), format!("{acs_control}; cat {gpu}/iommu_group/type"), "00 identity"),
        (with("kind = 'acs' }, { kind = 'iommu'"), format!("{acs_control}; cat {gpu}/iommu_group/type"), "1d DMA-FQ"),
        (
            with("kind = 'pcie-link', gpus = [0], width = 8"),
            format!("cat {gpu}/*_width {gpu}/../current_link_width"),
            "8 16 8",
        ),
        (
            with("kind = 'nic-down', nics = ['mlx5_1']"),
            "cat sys/class/infiniband/mlx5_[01]/ports/1/state".into(),
            "4: ACTIVE 1: DOWN",
        ),
        (
            with("kind = 'xid', code = 13, gpus = [0], when = 'before'"),
            "grep -o 'Xid.*13,' dev/kmsg".into(),
            "Xid (PCI:0000:19:00): 13,",
        ),
        (
            with("kind = 'packet-loss', nics = ['mlx5_1'], when = 'before'"),
            "cat sys/class/infiniband/mlx5_[01]/ports/1/hw_counters/packet_seq_err".into(),
            "0 48213",
        ),
        (with("kind = 'no-driver'"), format!("ls -d {gpu} proc/driver/* dev/nvidia*"), gpu),
        (format!("{h100}; unprivileged = true"), format!("wc -c < {gpu}/config; ls dev/kmsg"), "64"),
        (
            format!("{h100}; granted = [4]"),
            "ls dev/nvidia?; grep -l 0x0302 sys/bus/pci/devices/*/class | wc -l".into(),
            "dev/nvidia5 8",
        ),
        (
            format!("{h100}; files = {{ '/{gpu}/vendor' = 'x' }}"),
            "grep -lx x sys/bus/pci/devices/*/vendor | wc -l".into(),
            "1",
        ),
        ("machine = 'hgx-b300-8'".into(), "grep -l SW_MNG sys/class/infiniband/*/device/vpd | wc -l".into(), "2"),
        (
            "machine = 'slingshot-a100-4'".into(),
            "cat sys/class/cxi/cxi1/device/properties/*; ls sys/class/net".into(),
            "1 200000 eth0 hsn0 hsn1 lo",
        ),
        (
            "machine = 'h200-vm-1'; host = 7".into(),
            "uname -nr; nproc; ulimit -l".into(),
            "node7 6.8.0-79-generic 16 unlimited",
        ),
        (h100.into(), "nproc; cat sys/fs/cgroup/cpu.max; grep -c ^cpu proc/stat".into(), "224 max 100000 225"),
        (format!("{h100}; limits.cpus = 3"), "nproc; cat sys/fs/cgroup/cpu.max".into(), "3 300000 100000"),
    ];
    for (scenario, script, expected) in cases {
        assert_eq!(in_sysroot(&scenario, &script), expected, "{script}");
    }
}

#[test]
fn load_shows_in_sysfs_and_the_kernel_log() {
    let program = program(|_| {
        let device = "sys/bus/pci/devices/0000:4f:00.0";
        let look = || {
            let is_clean = read(&format!("{device}/aer_dev_correctable")).ends_with("TOTAL_ERR_COR 0\n");
            (read(&format!("{device}/current_link_speed")), is_clean, read("dev/kmsg").matches("Xid").count())
        };
        let (idle, gpu) = (look(), Gpu::open(0));
        (0..2).for_each(|_| gpu.copy(gpu.alloc(MIB), gpu.pin(MIB), MIB));
        gpu.sync();
        let logged: f64 = read("dev/kmsg").lines().last().unwrap().split(',').nth(2).unwrap().parse().unwrap();
        let uptime: f64 = read("proc/uptime").split(' ').next().unwrap().parse().unwrap();
        assert!((-1.0..60.0).contains(&(uptime - logged / 1e6)));
        [idle, look()]
    });
    let outcome =
        program.run("machine = 'l40s-8'; fault = [{ kind = 'pcie-errors' }, { kind = 'xid', code = 74 }]", "");
    assert_eq!(outcome, json!([["2.5 GT/s PCIe\n", true, 0], ["16.0 GT/s PCIe\n", false, 1]]));
}

#[test]
fn the_cpus_are_idle_unless_the_host_is_loaded() {
    let program = program(|_| {
        let ticks = || -> Vec<u64> {
            read("proc/stat").lines().next().unwrap().split_whitespace().skip(1).map(|n| n.parse().unwrap()).collect()
        };
        let before = ticks();
        // On sixteen CPUs, a millisecond is more than one tick.
        std::thread::sleep(std::time::Duration::from_millis(1));
        let after = ticks();
        [0, 3].map(|column| after[column] > before[column])
    });
    assert_eq!(program.run("machine = 'h200-vm-1'", ""), json!([false, true]));
    let loaded = "machine = 'h200-vm-1'; fault = [{ kind = 'host-load', factor = 0.8 }]";
    assert_eq!(program.run(loaded, ""), json!([true, false]));
}

#[test]
fn a_pinned_buffer_lands_on_the_node_that_was_bound() {
    let program = program(|how| {
        let gpu = Gpu::open(7);
        let result = unsafe {
            let mut cpus = std::mem::zeroed();
            libc::CPU_SET(60, &mut cpus);
            match how {
                "policy" => libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &2u64, 64),
                _ => libc::sched_setaffinity(0, size_of_val(&cpus), &cpus).into(),
            }
        };
        let (host, device) = (gpu.pin(64 * MIB), gpu.alloc(64 * MIB));
        gpu.record(0);
        gpu.copy(device, host, 64 * MIB);
        gpu.record(1);
        (result, (64 * MIB) as f64 / gpu.seconds() / 1e9)
    });
    for how in ["policy", "affinity"] {
        for (refused, result, speed) in [(false, 0, 55.1), (true, -1, 33.1)] {
            let outcome = program.run(&format!("machine = 'hgx-h100-8'; limits.refuse_numa_binding = {refused}"), how);
            assert_eq!(outcome[0], result);
            assert_near(&outcome[1], speed);
        }
    }
}

#[test]
fn the_interfaces_are_the_machines() {
    let program = program(|_| unsafe {
        let mut list = std::ptr::null_mut();
        assert_eq!(libc::getifaddrs(&mut list), 0);
        let entries = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let names: Vec<_> =
            entries.map(|entry| std::ffi::CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned()).collect();
        libc::freeifaddrs(list);
        names
    });
    assert_eq!(program.run("machine = 'slingshot-a100-4'", ""), json!(["lo", "eth0", "hsn0", "hsn1"]));
}

#[test]
fn shared_memory_has_the_scenarios_size() {
    let program = program(|_| unsafe {
        let (path, mut space) =
            (std::ffi::CString::new(file("dev/shm").to_str().unwrap()).unwrap(), std::mem::zeroed());
        assert_eq!(libc::statvfs(path.as_ptr(), &mut space), 0);
        space.f_bavail * space.f_frsize
    });
    assert_eq!(program.run("machine = 'h200-vm-1'; limits.shm_bytes = 67108864", ""), 64 * MIB);
}

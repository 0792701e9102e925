//! Verbs traffic in GPU memory: through the peer memory module, dma-buf and Data Direct.

use std::ffi::CStr;
use std::{env, fs};

use serde_json::json;

use crate::driver::*;
use crate::support::{Program, assert_near, program, text};
use crate::verbs::scenario;
use crate::verbs_client::*;

fn register(adapter: &Adapter, address: u64, bytes: u64, way: &str) -> Result<Memory, i32> {
    if way == "pointer" {
        return adapter.register(address, bytes);
    }
    let is_direct = u64::from(way == "direct");
    let descriptor = try_make("cuMemGetHandleForAddressRange", &[address, bytes, 1, is_direct])?;
    let name = if way == "direct" { "mlx5dv_reg_dmabuf_mr" } else { "ibv_reg_dmabuf_mr" };
    let handle = create(name, &[adapter.domain, 0, bytes, address, descriptor, ALL_ACCESS, is_direct])?;
    assert_eq!(unsafe { libc::close(descriptor as i32) }, 0);
    Ok(Memory::of(handle, address))
}

/// The argument is the GPU, the way to register, and perhaps a step to get wrong. Gives the speed and the wrong words,
/// or the error of the registration.
fn loopback() -> Program {
    program(|argument| {
        let words: Vec<_> = argument.split(' ').collect();
        let (gpu, adapter) = (Gpu::open(words[0].parse().unwrap()), Adapter::open("mlx5_0"));
        let buffer = gpu.alloc(2 * BURST + 4096);
        let bytes = 2 * BURST + if words.contains(&"ragged") { 16 } else { 4096 };
        let near = match register(&adapter, buffer, bytes, words[1]) {
            Ok(memory) => memory,
            Err(error) => return json!(error),
        };
        let pairs: Vec<_> = (0..4).map(|_| join(&adapter, &adapter).unwrap()).collect();
        let (pair, far) = (pairs[0], near.at(BURST));
        gpu.launch(c"fc_fill", &[buffer, BURST, 7]);
        if !words.contains(&"hasty") {
            gpu.sync();
        }
        let speed = burst(&[Lane { pairs, near, far }], WRITE)[0];
        if !words.contains(&"unflushed") {
            pair.run(READ, adapter.host_memory(8), far.at(BURST - 8), 8);
        }
        let wrong = gpu.check(c"fc_check", &[far.address, BURST, 7])[0];
        if !words.contains(&"registered") {
            verb("ibv_dereg_mr", &[near.handle]);
        }
        gpu.call("cuMemFree_v2", &[buffer]);
        json!((speed, wrong))
    })
}

#[test]
fn the_speed_depends_on_the_way_to_the_gpu() {
    let program = loopback();
    let cases = [
        ("hgx-h100-8", "", "0 dma-buf", 384.0),
        ("hgx-h100-8", "", "7 dma-buf", 185.0),
        ("hgx-h100-8", "kind = 'acs'", "0 pointer", 216.0),
        ("hgx-h100-8", "kind = 'pcie-link', gpus = [0], gen = 4", "0 dma-buf", 213.0),
        ("hgx-h100-8", "kind = 'pcie-link', gpus = [0], gen = 3, at = 'upstream'", "0 dma-buf", 384.0),
        ("dgx1-v100-8", "", "0 pointer", 97.0),
        ("hgx-b300-cx8-8", "", "0 dma-buf", 758.0),
        ("gb200-cx8-4", "", "0 dma-buf", 423.0),
        ("gb200-cx8-4", "", "0 direct", 758.0),
    ];
    for (machine, fault, argument, speed) in cases {
        let outcome = program.run(&scenario(machine, fault), argument);
        assert_near(&outcome[0], speed);
        assert_eq!(outcome[1], 0);
    }
}

#[test]
fn faults_stop_the_registration_or_the_data() {
    let program = loopback();
    let cases = [
        ("hgx-h100-8", "kind = 'no-gdr'", "0 pointer", "", json!(libc::EFAULT)),
        ("hgx-h100-8", "kind = 'no-gdr'", "0 dma-buf", "", json!(801)),
        ("hgx-h100-8", "kind = 'no-gdr', nics = ['mlx5_0']", "0 dma-buf", "", json!(libc::EOPNOTSUPP)),
        ("dgx1-v100-8", "", "0 dma-buf", "", json!(801)),
        ("gb200-4", "", "0 direct", "", json!(libc::EOPNOTSUPP)),
        ("hgx-h100-8", "kind = 'gdr-blocked', gpus = [0]", "0 dma-buf", "/0", json!(-4.0)),
        ("hgx-h100-8", "kind = 'corrupt', path = 'nic'", "0 dma-buf", "/1", json!(8)),
    ];
    for (machine, fault, argument, field, expected) in cases {
        assert_eq!(program.run(&scenario(machine, fault), argument).pointer(field), Some(&expected), "{fault}");
    }
}

#[test]
fn misuse_of_gpu_memory_is_rejected() {
    let program = loopback();
    let cases = [
        ("hgx-h100-8", "0 dma-buf ragged", "must be whole pages"),
        ("hgx-h100-8", "0 dma-buf hasty", "fc_fill before its stream was synchronised"),
        ("hgx-h100-8", "0 dma-buf registered", "registered with an adapter"),
        ("hgx-a100-8", "0 pointer unflushed", "before an RDMA read has flushed it"),
        ("gb200-cx8-4", "0 direct unflushed", "before an RDMA read has flushed it"),
    ];
    for (machine, argument, reason) in cases {
        let output = program.output(&scenario(machine, ""), argument);
        assert!(output.status.code() == Some(125) && text(&output.stderr).contains(reason), "{output:?}");
    }
}

#[test]
fn data_direct_names_a_function_beside_the_gpu() {
    let program = program(|_| {
        let (adapter, path) = (Adapter::open("mlx5_1"), zeros(256));
        let error = verb("mlx5dv_get_data_direct_sysfs_path", &[adapter.context, path, 256]);
        let path = unsafe { CStr::from_ptr(path as *const _) }.to_str().unwrap().to_owned();
        let file = format!("{}/sys{path}/device", env::var("FABCHECK_SYSROOT").unwrap());
        (error, path, fs::read_to_string(file).ok())
    });
    let path = "/devices/pci0009:00/0009:00:00.0/0009:01:00.0/0009:02:00.0/0009:03:00.0";
    assert_eq!(program.run("machine = 'gb200-cx8-4'", ""), json!([0, path, "0x2100\n"]));
    assert_eq!(program.run("machine = 'gb200-4'", ""), json!([libc::ENODEV, "", null]));
}

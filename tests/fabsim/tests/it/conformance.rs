//! The kernels' meaning and the driver's error codes, with one set of answers for fabsim and for a real GPU.

use std::collections::BTreeSet;
use std::fs;

use crate::driver::*;
use crate::gpu_client::{BF16, Product, Sms, sm_of};
use crate::support::{FABSIM, fabsim, program, result, scenario_file};

const BYTES: u64 = 8 * MIB;
const CLEAN: [u64; 3] = [0; 3];

fn word(seed: u64, index: u64) -> u64 {
    let x = seed.wrapping_add(index).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    x ^ (x >> 32)
}

fn flip(gpu: &Gpu, address: u64, bits: u64) {
    let changed = gpu.read::<1>(address)[0] ^ bits;
    gpu.call("cuMemcpyHtoD_v2", &[address, &raw const changed as u64, 8]);
    gpu.call("cuCtxSynchronize", &[]);
}

fn patterns(gpu: &Gpu) {
    let (a, b, host) = (gpu.alloc(BYTES), gpu.alloc(BYTES), gpu.pin(BYTES));
    gpu.launch(c"fc_fill", &[a, BYTES, 7]);
    assert_eq!(gpu.read(a + 4096), [word(7, 512), word(7, 513)]);
    assert_eq!(gpu.check(c"fc_check", &[a, BYTES, 7]), CLEAN);
    assert_eq!(gpu.check(c"fc_check", &[a + 32, BYTES - 32, 11]), CLEAN, "a seed is also an offset");
    assert_eq!(gpu.check(c"fc_check", &[a, BYTES, 8])[0], BYTES / 8);

    gpu.launch(c"fc_copy", &[host, a, BYTES]);
    assert_eq!(gpu.check(c"fc_check", &[host, BYTES, 7]), CLEAN);
    gpu.call("cuMemsetD8Async", &[b, 0xFF, BYTES, gpu.stream]);
    gpu.copy(b, host, BYTES - 16);
    let missing = [BYTES / 8 - 2, BYTES / 8 - 1].map(|index| !word(7, index));
    let first_byte = BYTES - 16 + u64::from(missing[0].trailing_zeros() / 8);
    assert_eq!(gpu.check(c"fc_check", &[b, BYTES, 7]), [2, !first_byte, missing[0] | missing[1]]);
    gpu.copy(b, a + 16, BYTES - 16);
    assert_eq!(gpu.check(c"fc_check", &[b, BYTES, 7])[0], BYTES / 8);

    flip(gpu, a + 800, 1 << 21);
    flip(gpu, a + MIB, 1 << 63);
    assert_eq!(gpu.check(c"fc_check", &[a, BYTES, 7]), [2, !802, 1 << 63 | 1 << 21]);
    gpu.launch(c"fc_check", &[a, BYTES, 7, gpu.tally]);
    assert_eq!(gpu.read(gpu.tally), [4, !802], "checks add to a tally");

    gpu.launch(c"fc_fill_inverted", &[b, BYTES, 7]);
    assert_eq!(gpu.read(b + 4096), [!word(7, 512)]);
    assert_eq!(gpu.check(c"fc_check_inverted", &[b + 32, BYTES - 32, 11]), CLEAN);
    assert_eq!(gpu.check(c"fc_check", &[b, BYTES, 7]), [BYTES / 8, !0, !0]);

    let small = gpu.pin(64);
    gpu.launch(c"fc_fill", &[small, 64, 3]);
    gpu.sync();
    assert_eq!(unsafe { (small as *const u64).add(5).read_volatile() }, word(3, 5));
}

fn chains(gpu: &Gpu) {
    let (chain, out) = (gpu.alloc(MIB), gpu.alloc(16));
    gpu.launch(c"fc_chain", &[chain, MIB, 4096]);
    assert_eq!([gpu.read(chain + 8192), gpu.read(chain + MIB - 4096)], [[12288], [0]]);
    gpu.launch(c"fc_chase", &[chain, 1000, out]);
    assert_eq!(gpu.read(out), [1000 * 4096 % MIB]);
}

fn values(gpu: &Gpu) {
    const COUNT: u64 = 100_000;
    let buffer = gpu.alloc(8 * COUNT);
    for (dtype, size) in [(1, 1), (6, 2), (F32, 4), (8, 8)] {
        for op in [SUM, 2, MOVED] {
            let check = |at, count, first, seed, rank| {
                gpu.check(c"fc_values_check", &[at, count, first, seed, dtype, op, 4, rank])
            };
            gpu.launch(c"fc_values_fill", &[buffer, COUNT, 50, 9, dtype, op, 4, 1]);
            assert_eq!(check(buffer, COUNT, 50, 9, 1), CLEAN);
            assert_eq!(check(buffer + 3 * size, COUNT - 3, 53, 9, 1), CLEAN);
            for (first, seed, rank) in [(51, 9, 1), (50, 1 << 40, 1), (50, 9, 2), (50, 9, REDUCED)] {
                assert!(check(buffer, COUNT, first, seed, rank)[0] > COUNT / 2, "{dtype} {op} {first} {seed} {rank}");
            }
            flip(gpu, buffer + 800, 1 << (8 * size - 1));
            assert_eq!(check(buffer, COUNT, 50, 9, 1), [1, !800, 1 << (8 * size - 1)]);
        }
        gpu.launch(c"fc_values_fill", &[buffer, COUNT, 0, 9, dtype, 4, 1, 0]);
        assert_eq!(
            gpu.check(c"fc_values_check", &[buffer, COUNT, 0, 9, dtype, 4, 1, REDUCED]),
            CLEAN,
            "one rank's average"
        );
    }
}

fn gates(gpu: &Gpu) {
    let other = gpu.with_new_stream();
    let open = gpu.gate(60_000_000_000);
    gpu.record(0);
    gpu.call("cuStreamWaitEvent", &[other.stream, gpu.events[0], 0]);
    assert_eq!([try_call("cuStreamQuery", &[other.stream]), try_call("cuEventQuery", &[gpu.events[0]])], [600; 2]);
    open();
    other.sync();
    assert_eq!([try_call("cuStreamQuery", &[other.stream]), try_call("cuEventQuery", &[gpu.events[0]])], [0; 2]);
    gpu.record(0);
    let _never_opened = gpu.gate(30_000_000);
    gpu.record(1);
    assert!(gpu.seconds() >= 0.029);
}

fn arithmetic(gpu: &Gpu) {
    let sms = Sms::on(*gpu);
    for name in [c"fc_sm_shared", c"fc_sm_fp32", c"fc_sm_load"] {
        let reports = sms.run(name, 1, 200);
        assert!(reports.iter().all(|report| report[..4] == [0, 0, 0, reports[0][3]] && report[5] > 0), "{name:?}");
        assert_eq!(reports[0][3] == 0, name == c"fc_sm_shared");
        assert_eq!(BTreeSet::from_iter(reports.iter().map(sm_of)).len(), reports.len(), "{name:?}");
    }
    assert_eq!(try_call("cuFuncSetAttribute", &[sms.gpu.function(c"fc_sm_load"), 8, sms.shared_bytes + 1]), 1);
    assert_eq!(sms.try_launch(c"fc_sm_int8", 256, sms.shared_bytes, [1, 1]), 1, "more than 48 KiB, unasked");
    if !symbol("cublasLtCreate").is_null() {
        let product = Product::new(sms.gpu, 256, BF16).fill();
        assert_eq!([product.multiply(-1.0) as u64, product.wrong_columns(7, 1)], [0, 0]);
        flip(gpu, product.d + 3 * 1024 + 8, 1 << 30);
        assert_eq!(sms.gpu.check(c"fc_product_check", &[product.d, product.sums, 7, 256, BF16, 1]), [1, !3072, 0]);
    }
}

fn error_codes(gpu: &Gpu) {
    let (fresh, untimed) = (gpu.make("cuEventCreate", &[0]), gpu.make("cuEventCreate", &[2]));
    gpu.record(0);
    gpu.call("cuEventRecord", &[untimed, gpu.stream]);
    gpu.sync();
    let future = PTX.replace(".version 7.8", ".version 99.0");
    let outcomes = [
        ("no such device", try_make("cuDeviceGet", &[99]), Err(101)),
        ("no bytes", try_make("cuMemAlloc_v2", &[0]), Err(1)),
        ("too many bytes", try_make("cuMemAlloc_v2", &[1 << 40]), Err(2)),
        ("no such kernel", try_make("cuModuleGetFunction", &[gpu.module, c"fc_none".as_ptr() as u64]), Err(500)),
        ("PTX from the future", try_make("cuModuleLoadData", &[future.as_ptr() as u64]), Err(222)),
        ("an event never recorded", try_make("cuEventElapsedTime", &[gpu.events[0], fresh]), Err(400)),
        ("an event without timing", try_make("cuEventElapsedTime", &[gpu.events[0], untimed]), Err(400)),
        ("its own peer", try_make("cuDeviceCanAccessPeer", &[gpu.ordinal, gpu.ordinal]), Ok(0)),
    ];
    let different: Vec<_> = outcomes.iter().filter(|(_, got, wanted)| got != wanted).collect();
    assert!(different.is_empty(), "{different:?}");
    assert_eq!(try_call("cuEventQuery", &[fresh]), 0);
    let mut name = std::ptr::null();
    assert_eq!([12345, 802].map(|error| try_call("cuGetErrorName", &[error, &raw mut name as u64])), [1, 0]);
    assert_eq!(unsafe { std::ffi::CStr::from_ptr(name) }, c"CUDA_ERROR_SYSTEM_NOT_READY");
}

/// Where there are peers, as on `forwarded-4`: a copy engine writes to one, and a kernel reads it back.
fn peers(gpu: &Gpu) {
    let peer = Gpu::open(1);
    let (here, there) = (gpu.alloc(BYTES), peer.alloc(BYTES));
    gpu.reach(&peer);
    gpu.launch(c"fc_fill", &[here, BYTES, 21]);
    gpu.call("cuMemcpyPeerAsync", &[there, peer.context, here, gpu.context, BYTES, gpu.stream]);
    gpu.record(0);
    peer.call("cuStreamWaitEvent", &[peer.stream, gpu.events[0], 0]);
    assert_eq!([peer.check(c"fc_check", &[there, BYTES, 21]), gpu.check(c"fc_check", &[there, BYTES, 21])], [CLEAN; 2]);
}

#[test]
fn answers() {
    let program = program(|_| {
        assert_eq!(try_make("cuDeviceGetCount", &[]), Err(3), "before cuInit");
        let gpu = Gpu::open(0);
        let mut parts: Vec<fn(&Gpu)> = vec![patterns, chains, values, gates, arithmetic, error_codes];
        if ordinals_by_bus().len() > 1 {
            parts.push(peers);
        }
        parts.iter().for_each(|part| part(&gpu));
        format!("{} parts conform", parts.len())
    });
    assert_eq!(program.run("machine = 'h200-vm-1'", ""), "6 parts conform");
    assert_eq!(program.run("machine = 'hgx-h100-8'", ""), "7 parts conform");

    // A second copy of the simulator plays the real GPU behind forwarded-4, and rejects any misuse of it.
    let folder = program.folder.path();
    let built = std::path::Path::new(FABSIM);
    fs::copy(built.with_file_name("deps/libfabsim.so"), folder.join("libfabsim.so")).unwrap();
    // Were this process to write the copy, a child forked meanwhile by another test would keep it busy.
    assert!(std::process::Command::new("cp").arg(built).arg(folder).status().unwrap().success());
    let mut nested = fabsim(folder, "machine = 'h200-vm-1'");
    let inner = scenario_file(folder, "inner.toml", "machine = 'forwarded-4'; env.CUDA_VISIBLE_DEVICES = '2,3'");
    nested.args(["env", "-u", "LD_PRELOAD"]).arg(folder.join("fabsim")).arg(inner).arg("--");
    assert_eq!(result(program.append_to(nested, "").output().unwrap()), "7 parts conform");
}

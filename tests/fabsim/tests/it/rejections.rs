//! Each misuse ends the run with exit code 125 and a reason.

use crate::driver::*;
use crate::support::{program, text};

const FOUR: &str = "machine = 'a100-sxm-4'";
const MINUTE_NS: u64 = 60_000_000_000;

#[track_caller]
pub fn assert_rejected(output: std::process::Output, reason: &str) {
    let stderr = text(&output.stderr);
    assert!(stderr.starts_with("fabsim: rejected: ") && stderr.contains(reason), "{stderr}");
    assert_eq!(output.status.code(), Some(125));
}

/// The body gets two GPUs with a buffer on each.
macro_rules! rejects {
    ($($name:ident: $reason:literal, $body:expr;)*) => {$(
        #[test]
        fn $name() {
            let program = program(|_| {
                let (a, b) = (Gpu::open(0), Gpu::open(1));
                let body: fn(Gpu, u64, Gpu, u64) = $body;
                body(a, a.alloc(MIB), b, b.alloc(MIB));
            });
            assert_rejected(program.output(FOUR, ""), $reason);
        }
    )*};
}

rejects! {
    a_call_with_no_context: "cuMemAlloc with no current context", |_, _, _, _| {
        std::thread::spawn(|| make("cuMemAlloc_v2", &[16])).join().unwrap();
    };
    another_contexts_stream: "a stream of another context", |a, at_a, b, _| Gpu { stream: b.stream, ..a }.launch(c"fc_fill", &[at_a, 16, 0]);
    another_contexts_event: "an event of another context", |a, _, b, _| Gpu { events: b.events, ..a }.record(0);
    another_contexts_module: "a module of another context", |a, at_a, b, _| Gpu { module: b.module, ..a }.launch(c"fc_fill", &[at_a, 16, 0]);
    a_destroyed_stream: "a stream that was destroyed", |a, _, _, _| {
        a.call("cuStreamDestroy_v2", &[a.stream]);
        a.sync();
    };
    peer_memory_with_access_only_the_other_way: "before peer access is on", |a, at_a, b, at_b| {
        b.reach(&a);
        a.launch(c"fc_copy", &[at_b, at_a, MIB]);
    };
    a_kernel_past_the_end: "out of bounds", |a, at_a, _, _| a.launch(c"fc_fill", &[at_a + 16, MIB, 0]);
    a_copy_outside_every_buffer: "out of bounds", |a, at_a, _, at_b| a.copy(at_b + MIB, at_a, 16);
    a_misaligned_kernel: "multiples of 16", |a, at_a, _, _| a.launch(c"fc_fill", &[at_a + 8, 32, 0]);
    use_after_free: "after it was freed", |a, at_a, _, _| {
        a.call("cuMemFree_v2", &[at_a]);
        a.launch(c"fc_fill", &[at_a, 16, 0]);
    };
    a_free_under_a_peers_copy: "may still be using", |a, at_a, b, at_b| {
        a.copy(at_b, at_a, MIB);
        b.call("cuMemFree_v2", &[at_b]);
    };
    a_result_read_too_early: "before its stream was synchronised", |a, at_a, _, _| {
        a.launch(c"fc_check", &[at_a, MIB, 0, a.tally]);
        let mut tally = [0u64; 3];
        a.call("cuMemcpyDtoH_v2", &[tally.as_mut_ptr() as u64, a.tally, 24]);
    };
    a_time_read_after_waiting_for_another_stream: "before its stream was synchronised", |a, _, b, _| {
        a.record(0);
        a.record(1);
        b.sync();
        a.make("cuEventElapsedTime", &a.events);
    };
    a_read_not_ordered_after_a_write: "nothing ordering them", |a, at_a, b, at_b| {
        a.copy(at_b, at_a, MIB);
        b.launch(c"fc_check", &[at_b, MIB, 0, b.tally]);
    };
    a_write_after_the_event_that_orders_the_read: "nothing ordering them", |a, at_a, b, at_b| {
        a.record(0);
        a.copy(at_b, at_a, MIB);
        b.call("cuStreamWaitEvent", &[b.stream, a.events[0], 0]);
        b.launch(c"fc_fill", &[at_b, 16, 0]);
    };
    a_kernel_load_behind_a_gate: "cuModuleGetFunction while a gate kernel spins", |a, _, _, _| {
        let _open = a.gate(MINUTE_NS);
        a.function(c"fc_copy");
    };
    an_allocation_behind_a_gate: "cuMemAlloc while a gate kernel spins", |a, _, b, _| {
        let _open = a.gate(MINUTE_NS);
        b.alloc(16);
    };
    a_free_behind_a_gate: "cuMemFree while a gate kernel spins", |a, at_a, _, _| {
        let _open = a.gate(MINUTE_NS);
        a.call("cuMemFree_v2", &[at_a]);
    };
    a_kernel_whose_ptx_breaks_the_contract: "in the PTX", |a, at_a, _, _| {
        let ptx = PTX.replace(".param .u64 fc_fill_param_2", ".param .u32 fc_fill_param_2");
        Gpu { module: a.make("cuModuleLoadData", &[ptx.as_ptr() as u64]), ..a }.launch(c"fc_fill", &[at_a, 16, 0]);
    };
    ranks_with_different_counts: "ranks disagree on a collective", |a, at_a, b, at_b| {
        let comms = try_comms(&[a, b]).unwrap();
        grouped(|| {
            call("ncclAllReduce", &[at_a, at_a, 100, F32, SUM, comms[0], a.stream]);
            call("ncclAllReduce", &[at_b, at_b, 101, F32, SUM, comms[1], b.stream]);
        });
        a.sync();
    };
    ranks_whose_batches_differ_in_length: "ranks disagree on a collective", |a, at_a, b, at_b| {
        let comms = try_comms(&[a, b]).unwrap();
        for turn in 0..5 {
            grouped(|| {
                call("ncclAllReduce", &[at_a, at_a + 400, 100, F32, SUM, comms[0], a.stream]);
                call("ncclAllReduce", &[at_b, at_b + 400, if turn < 4 { 100 } else { 99 }, F32, SUM, comms[1], b.stream]);
            });
        }
        a.sync();
    };
    two_ranks_that_both_send: "ranks disagree on a collective", |a, at_a, b, at_b| {
        let comms = try_comms(&[a, b]).unwrap();
        grouped(|| {
            call("ncclSend", &[at_a, 100, F32, 1, comms[0], a.stream]);
            call("ncclSend", &[at_b, 100, F32, 0, comms[1], b.stream]);
        });
        a.sync();
    };
    several_ranks_outside_a_group: "one thread drives several ranks outside a group", |a, at_a, b, at_b| {
        let comms = try_comms(&[a, b]).unwrap();
        call("ncclAllReduce", &[at_a, at_a, 100, F32, SUM, comms[0], a.stream]);
        call("ncclAllReduce", &[at_b, at_b, 100, F32, SUM, comms[1], b.stream]);
    };
    a_collective_on_another_gpus_stream: "a stream of another context", |a, at_a, b, _| {
        call("ncclAllReduce", &[at_a, at_a, 100, F32, SUM, try_comms(&[a]).unwrap()[0], b.stream]);
    };
}

#[test]
fn a_ninth_peer_without_nvswitch() {
    let program = program(|count| {
        let gpus = gpus(count.parse().unwrap());
        gpus[1..].iter().for_each(|peer| peer.reach(&gpus[0]));
    });
    let two_more = "[[pci]]\nroot = '0000:10:01.0'\ngen = 4\ngpus = ['0000:11:00.0', '0000:12:00.0']\n";
    let machine = include_str!("../../../../fixtures/machines/l40s-8.toml").to_owned() + two_more;
    std::fs::write(program.folder.path().join("ten.toml"), machine).unwrap();
    program.run("machine = 'ten.toml'", "9");
    assert_rejected(program.output("machine = 'ten.toml'", "10"), "a ninth peer");
}

#[test]
fn a_rejection_in_a_worker_ends_its_parent() {
    let program = program(|_| Gpu::open(0).launch(c"fc_fill", &[0, 16, 0]));
    let mut parent = crate::support::fabsim(program.folder.path(), FOUR);
    parent.args(["sh", "-c", "\"$@\" >/dev/null 2>&1; echo a verdict", "sh"]);
    let output = program.append_to(parent, "").output().unwrap();
    assert_eq!(text(&output.stdout), "");
    assert_rejected(output, "out of bounds");
}

#[test]
fn the_cpu_sees_pinned_results_only_after_waiting_for_them() {
    let program = program(|_| {
        let (gpu, other) = (Gpu::open(0), Gpu::open(1));
        let host = gpu.pin(16);
        let peek = || unsafe { (host as *const u64).read_volatile() };
        unsafe { (host as *mut u64).write(0) };
        gpu.call("cuMemsetD8Async", &[gpu.tally, 0, 24, gpu.stream]);
        gpu.copy(host, gpu.tally, 8);
        other.sync();
        let early = peek();
        gpu.sync();
        [early == 0, peek() == 0]
    });
    assert_eq!(program.run(FOUR, ""), serde_json::json!([false, true]));
}

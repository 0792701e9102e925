//! NCCL's memory, registered buffers, windows and graphs.

use crate::driver::*;
use crate::nccl_client::*;
use crate::rejections::assert_rejected;
use crate::support::program;

const H100: &str = "machine = 'hgx-h100-8'";

fn sum(ranks: &[Rank]) {
    on_each(ranks, |r| r.collective("ncclAllReduce", 0, 64, &[SUM]));
}

#[test]
fn registered_buffers_and_graphs_carry_data_and_are_given_back() {
    let program = program(|deregister| {
        let mut ranks = try_ranks(4, MIB).unwrap();
        let handles = register(&mut ranks, MIB, deregister.contains("Window"));
        let graphs = capture(&ranks, || {
            sum(&ranks);
            ranks.iter().for_each(|r| r.gpu.copy(r.receive + 256, r.receive, 256));
        });
        ranks.iter().for_each(|r| r.fill(64, SUM, 4));
        assert_eq!(ranks[1].wrong_sums(0, 64, 4), 64, "a capture does no work");
        (0..2).for_each(|_| replay(&ranks, &graphs));
        for ((r, graph), handles) in ranks.iter().zip(graphs).zip(handles) {
            assert_eq!(r.gpu.check(c"fc_values_check", &[r.receive + 256, 64, 0, 1, F32, SUM, 4, REDUCED])[0], 0);
            call("cuGraphExecDestroy", &[graph]);
            handles.into_iter().for_each(|handle| call(deregister, &[r.comm, handle]));
            [r.send, r.receive].into_iter().for_each(|buffer| call("ncclMemFree", &[buffer]));
            call("ncclCommDestroy", &[r.comm]);
        }
    });
    program.run(H100, "ncclCommDeregister");
    program.run(H100, "ncclCommWindowDeregister");
}

#[test]
fn older_versions_lack_the_symbols() {
    let program = program(|_| ["ncclCommRegister", "ncclCommWindowRegister"].map(|name| !symbol(name).is_null()));
    for (version, expected) in [("2.18.3", [false, false]), ("2.26.6", [true, false]), ("2.27.3", [true, true])] {
        assert_eq!(program.run(&format!("{H100}; nccl = '{version}'"), ""), serde_json::json!(expected));
    }
}

#[test]
fn asking_about_a_capturing_stream_spoils_the_capture() {
    let program = program(|name| {
        let (gpu, mut graph) = (Gpu::open(0), 0u64);
        call("cuStreamBeginCapture_v2", &[gpu.stream, 1]);
        [try_call(name, &[gpu.stream]), try_call("cuStreamEndCapture", &[gpu.stream, &raw mut graph as u64])]
    });
    for name in ["cuStreamSynchronize", "cuStreamQuery"] {
        assert_eq!(program.run(H100, name), serde_json::json!([900, 901]));
    }
}

#[test]
fn misuse_is_rejected() {
    fn window(r: &Rank, address: u64) {
        call("ncclCommWindowRegister", &[r.comm, address, MIB, std::ptr::from_mut(&mut 0u64) as u64, 1]);
    }
    type Misuse = fn(&mut [Rank]);
    let cases: [(&str, Misuse); 8] = [
        ("must come from ncclMemAlloc", |ranks| on_each(ranks, |r| window(r, r.send))),
        ("outside a group", |ranks| ranks.iter().for_each(|r| window(r, r.gpu.make("ncclMemAlloc", &[MIB])))),
        ("is for the memory of ncclMemAlloc", |ranks| call("ncclMemFree", &[ranks[0].send])),
        ("registered with", |ranks| {
            register(ranks, MIB, false);
            call("ncclMemFree", &[ranks[0].send]);
        }),
        ("may still be using", |ranks| {
            let handles = register(ranks, MIB, false);
            sum(ranks);
            call("ncclCommDeregister", &[ranks[0].comm, handles[0][0]]);
        }),
        ("while a graph holds", |ranks| {
            capture(ranks, || sum(ranks));
            call("ncclCommDestroy", &[ranks[0].comm]);
        }),
        ("on a capturing stream", |ranks| drop(capture(ranks, || ranks[0].gpu.record(0)))),
        ("in a thread that is capturing", |ranks| drop(capture(ranks, || _ = ranks[0].gpu.alloc(MIB)))),
    ];
    let program = program(|index| cases[index.parse::<usize>().unwrap()].1(&mut try_ranks(2, MIB).unwrap()));
    for (index, (reason, _)) in cases.iter().enumerate() {
        assert_rejected(program.output(H100, &index.to_string()), reason);
    }
}

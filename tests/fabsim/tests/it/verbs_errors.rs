//! The errors that an adapter reports, and the misuse of verbs that is rejected.

use serde_json::json;

use crate::driver::symbol;
use crate::support::{program, text};
use crate::verbs::scenario;
use crate::verbs_client::*;

#[test]
fn a_bad_request_fails_and_flushes_those_behind_it() {
    let program = program(|mistake| {
        let (mut own, other) = (Adapter::open("mlx5_0"), Adapter::open("mlx5_1"));
        let (mut near, mut far) = (own.host_memory(4096), other.host_memory(4096));
        match mistake {
            "lkey" => near.local_key = near.remote_key,
            "rkey" => far.remote_key = far.local_key,
            "domain" => far = own.host_memory(4096),
            "bounds" => far = far.at(8),
            "access" => {
                far = Memory::of(create("ibv_reg_mr", &[other.domain, far.address, 4096, 5]).unwrap(), far.address)
            }
            "mtu" => own.mtu = 3,
            "empty gid" => own.gid_index = 9,
            "family" => own.gid_index = 1,
            _ => {}
        }
        join(&own, &other).map(|pair| {
            [1024, 4096, 1024].into_iter().for_each(|bytes| pair.post(WRITE, near, far, bytes));
            own.wait(3)
        })
    });
    let cases = [
        ("", "", json!({ "Ok": [0, 0, 0] })),
        ("", "lkey", json!({ "Ok": [4, 5, 5] })),
        ("", "rkey", json!({ "Ok": [10, 5, 5] })),
        ("", "domain", json!({ "Ok": [10, 5, 5] })),
        ("", "bounds", json!({ "Ok": [0, 10, 5] })),
        ("", "access", json!({ "Ok": [10, 5, 5] })),
        ("", "mtu", json!({ "Ok": [9, 5, 5] })),
        ("", "empty gid", json!({ "Err": libc::ENODATA })),
        ("", "family", json!({ "Err": libc::EINVAL })),
        ("kind = 'small-switch-mtu', nics = ['mlx5_1']", "", json!({ "Ok": [0, 12, 5] })),
    ];
    for (fault, mistake, expected) in cases {
        assert_eq!(program.run(&scenario("hgx-h100-roce-8", fault), mistake), expected, "{mistake}");
    }
}

#[test]
fn misuse_of_verbs_is_rejected() {
    let program = program(|misuse| {
        let adapter = Adapter::open("mlx5_0");
        let (pair, fresh, memory) = (join(&adapter, &adapter).unwrap(), adapter.new_pair(), adapter.host_memory(16));
        let post = |pair: Pair, count| (0..count).for_each(|_| pair.post(WRITE, memory, memory.at(8), 8));
        let destroy = |name, handle| assert_eq!(verb(name, &[handle]), 0);
        match misuse {
            "lacks 0x10" => fresh.modify(&pair, &[(1, INIT_MASK & !0x10)]).unwrap(),
            "from state 0 to state 3" => fresh.modify(&pair, &[(3, 1)]).unwrap(),
            "global route header" => Adapter { is_global: false, ..adapter }.new_pair().connect(&pair).unwrap(),
            "before the queue pair is in RTS" => post(fresh, 1),
            "overflows a send queue" => post(pair, 9),
            "overflow a completion queue" => {
                [pair, join(&adapter, &adapter).unwrap()].into_iter().for_each(|own| post(own, 7))
            }
            "overlap" => pair.post(WRITE, memory, memory.at(4), 8),
            "was destroyed" => (0..2).for_each(|_| destroy("ibv_destroy_qp", pair.handle)),
            "ibv_dealloc_pd while" => destroy("ibv_dealloc_pd", adapter.domain),
            "ibv_destroy_cq while" => destroy("ibv_destroy_cq", adapter.queue),
            "ibv_close_device while" => destroy("ibv_close_device", adapter.context),
            _ => {
                post(pair, 1);
                destroy("ibv_dereg_mr", memory.handle);
            }
        }
    });
    for reason in [
        "lacks 0x10",
        "from state 0 to state 3",
        "global route header",
        "before the queue pair is in RTS",
        "overflows a send queue",
        "overflow a completion queue",
        "overlap",
        "was destroyed",
        "ibv_dealloc_pd while",
        "ibv_destroy_cq while",
        "ibv_close_device while",
        "is in flight",
    ] {
        let output = program.output("machine = 'hgx-h100-roce-8'", reason);
        assert!(output.status.code() == Some(125) && text(&output.stderr).contains(reason), "{reason}: {output:?}");
    }
}

#[test]
fn teardown_in_order_is_accepted_with_work_in_flight() {
    let program = program(|_| {
        let adapter = Adapter::open("mlx5_0");
        let (pair, memory) = (adapter.new_pair(), adapter.host_memory(16));
        pair.connect(&pair).unwrap();
        pair.post(WRITE, memory, memory.at(8), 8);
        let steps = [
            ("ibv_destroy_qp", pair.handle),
            ("ibv_dereg_mr", memory.handle),
            ("ibv_destroy_cq", adapter.queue),
            ("ibv_dealloc_pd", adapter.domain),
            ("ibv_close_device", adapter.context),
        ];
        steps.map(|(name, handle)| verb(name, &[handle]))
    });
    assert_eq!(program.run("machine = 'hgx-h100-8'", ""), json!([0, 0, 0, 0, 0]));
}

#[test]
fn the_library_is_missing_without_verbs_devices() {
    let program = program(|_| !symbol("ibv_reg_mr").is_null());
    for (machine, fault) in [("hgx-h100-8", "kind = 'no-verbs'"), ("slingshot-a100-4", ""), ("l40s-8", "")] {
        assert_eq!(program.run(&scenario(machine, fault), ""), false);
    }
}

#[test]
fn registration_hangs_or_crashes_on_the_named_adapter() {
    let program = program(|_| {
        let register = |name| std::thread::spawn(move || Adapter::open(name).host_memory(8));
        let stuck = register("mlx5_1");
        register("mlx5_0").join().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        stuck.is_finished()
    });
    let fault = |kind| scenario("hgx-h100-8", &format!("kind = '{kind}', in = 'rdma', nics = ['mlx5_1']"));
    assert_eq!(program.run(&fault("hang"), ""), false);
    assert_eq!(program.output(&fault("crash"), "").status.code(), Some(128 + libc::SIGSEGV));
}

//! Verbs traffic in host memory: its bytes, its speed and its faults, on one node and across two.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs};

use serde_json::{Value, json};

use crate::collectives::across_nodes;
use crate::support::{Program, assert_near, in_sysroot, program, result, text};
use crate::verbs_client::*;

const LOSS_COUNTERS: [&str; 3] = ["packet_seq_err", "out_of_sequence", "req_transport_retries_exceeded"];

pub fn scenario(machine: &str, fault: &str) -> String {
    let faults = if fault.is_empty() { String::new() } else { format!("fault = [{{ {fault} }}]") };
    format!("machine = '{machine}'; {faults}")
}

fn losses(adapter: &str) -> [u64; 3] {
    LOSS_COUNTERS.map(|name| port_file(adapter, &format!("hw_counters/{name}")).parse().unwrap())
}

/// Writes, and reads back behind the source. Gives each lane's speeds and whether its bytes came back.
fn there_and_back(mut lanes: Vec<Lane>) -> Value {
    for lane in &lanes {
        bytes_at(lane.near.address, BURST).chunks_mut(4096).zip(1..).for_each(|(page, n)| page.fill(n as u8 | 1));
    }
    let written = burst(&lanes, WRITE);
    lanes.iter_mut().for_each(|lane| lane.near = lane.near.at(BURST));
    let read = burst(&lanes, READ);
    let is_intact = |lane: &Lane| bytes_at(lane.near.address - BURST, BURST) == bytes_at(lane.near.address, BURST);
    json!({ "write": written, "read": read, "intact": lanes.iter().map(is_intact).collect::<Vec<_>>() })
}

/// The argument lists lanes such as `mlx5_0>mlx5_1`. The result has the first one's counters too.
fn on_one_node() -> Program {
    program(|argument| {
        let ends: Vec<_> = argument.split(' ').map(|lane| lane.split_once('>').unwrap_or((lane, lane))).collect();
        let lane = |&(near, far): &(&str, &str)| {
            let (near, far) = (Adapter::try_open(near)?, Adapter::try_open(far)?);
            let pairs = (0..4).map(|_| join(&near, &far)).collect::<Result<_, _>>()?;
            Ok(Lane { pairs, near: near.register(zeros(2 * BURST), 2 * BURST)?, far: far.host_memory(BURST) })
        };
        let mut outcome = match ends.iter().map(lane).collect::<Result<_, i32>>() {
            Ok(lanes) => there_and_back(lanes),
            Err(error) => json!({ "errno": error }),
        };
        outcome["losses"] = json!([losses(ends[0].0), losses(ends[0].1)]);
        outcome
    })
}

#[test]
fn each_adapter_gets_the_speed_of_its_wire_and_its_links() {
    let program = on_one_node();
    let slow = |path| format!("kind = 'slow', path = '{path}', nics = ['mlx5_1'], factor = 0.5");
    let cases: [(_, &str, _, &[f64]); 11] = [
        ("hgx-h100-8", &slow("nic"), "mlx5_0 mlx5_1 mlx5_2", &[384.0, 193.0, 384.0]),
        ("hgx-h100-8", &slow("net"), "mlx5_1 mlx5_2>mlx5_3", &[384.0, 382.0]),
        ("hgx-h100-8", &slow("net"), "mlx5_0>mlx5_1", &[192.0]),
        ("hgx-h100-8", "", "mlx5_0>mlx5_2 mlx5_1>mlx5_2 mlx5_2>mlx5_0", &[192.0, 192.0, 382.0]),
        ("hgx-h100-8", "kind = 'pcie-link', nics = ['mlx5_0'], width = 8", "mlx5_0", &[213.0]),
        ("hgx-h100-8", "kind = 'acs'", "mlx5_0", &[384.0]),
        ("hgx-h100-roce-8", "", "mlx5_0>mlx5_1 mlx5_8", &[192.0, 24.2]),
        ("hgx-h100-bond-8", "", "mlx5_bond_0>mlx5_bond_1", &[380.0]),
        ("hgx-b300-cx8-8", "", "mlx5_0", &[423.0]),
        ("hgx-a100-8", "", "mlx5_0 mlx5_1 mlx5_2", &[107.0, 107.0, 193.0]),
        ("a100-sxm-4", "", "mlx5_0 mlx5_1", &[97.0, 97.0]),
    ];
    for (machine, fault, lanes, speeds) in cases {
        let outcome = program.run(&scenario(machine, fault), lanes);
        for (lane, &speed) in speeds.iter().enumerate() {
            assert_near(&outcome["write"][lane], speed);
            assert_near(&outcome["read"][lane], speed);
            assert_eq!(outcome["intact"][lane], true);
        }
    }
}

#[test]
fn noise_and_times_go_by_the_burst() {
    let program = on_one_node();
    let noisy = |seed| program.run(&format!("machine = 'hgx-h100-8'; noise = 0.1; seed = {seed}"), "mlx5_0");
    let first = noisy(1);
    assert!(first == noisy(1) && first != noisy(2) && first["write"] != first["read"]);
    let once = program.run(&scenario("hgx-h100-8", "kind = 'slow', path = 'nic', factor = 0.5, times = 1"), "mlx5_0");
    assert_near(&once["write"][0], 193.0);
    assert_near(&once["read"][0], 384.0);
}

#[test]
fn a_fault_reaches_loopback_or_only_the_wire() {
    let program = on_one_node();
    let (ib, roce) = ("hgx-h100-8", "hgx-h100-roce-8");
    let cases = [
        (ib, "kind = 'corrupt', path = 'nic', nics = ['mlx5_1']", "mlx5_1 mlx5_2", "/intact", json!([false, true])),
        (ib, "kind = 'corrupt', path = 'net'", "mlx5_0>mlx5_1 mlx5_2", "/intact", json!([false, true])),
        (ib, "kind = 'black-hole', nics = ['mlx5_1']", "mlx5_1", "/intact", json!([true])),
        (ib, "kind = 'black-hole', nics = ['mlx5_1']", "mlx5_0>mlx5_1", "/losses", json!([[0, 0, 4], [0, 0, 0]])),
        (ib, "kind = 'packet-loss', nics = ['mlx5_1']", "mlx5_0>mlx5_1", "/losses", json!([[41, 0, 0], [0, 41, 0]])),
        (ib, "kind = 'packet-loss', nics = ['mlx5_1']", "mlx5_1", "/losses/0", json!([0, 0, 0])),
        (ib, "kind = 'isolated-rails'", "mlx5_0>mlx5_1", "/write", json!([-12.0])),
        (roce, "kind = 'isolated-rails'", "mlx5_0>mlx5_1", "/errno", json!(libc::ETIMEDOUT)),
        (roce, "kind = 'black-hole'", "mlx5_0>mlx5_9", "/intact", json!([true])),
        (roce, "kind = 'nic-down', nics = ['mlx5_0']", "mlx5_0", "/errno", json!(libc::ENETUNREACH)),
        (ib, "kind = 'nic-down', nics = ['mlx5_1']", "mlx5_0>mlx5_1", "/write", json!([-12.0])),
        (ib, "kind = 'nic-unopenable', nics = ['mlx5_0']", "mlx5_0", "/errno", json!(libc::ENOENT)),
    ];
    for (machine, fault, lanes, field, expected) in cases {
        assert_eq!(program.run(&scenario(machine, fault), lanes).pointer(field), Some(&expected), "{fault}");
    }
    for (is_user, limit, errno) in [(true, 65536, json!(libc::ENOMEM)), (true, 0, json!(1)), (false, 0, json!(null))] {
        let limited = format!("machine = '{ib}'; unprivileged = {is_user}; limits.memlock_bytes = {limit}");
        assert_eq!(program.run(&limited, "mlx5_0")["errno"], errno);
    }
}

#[test]
fn a_timeout_costs_modelled_time_only() {
    let program = on_one_node();
    let (path, start) = (program.folder.path().join("stats"), Instant::now());
    let mut command = program.command(&scenario("hgx-h100-8", "kind = 'black-hole'"), "mlx5_0>mlx5_1");
    assert_eq!(result(command.env("FABSIM_STATS", &path).output().unwrap())["read"][0], -5.0);
    let stats: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_near(&stats["modelled_seconds"], 3.76 + 0.05);
    assert!(stats["registered_bytes"] == 2 * BURST && start.elapsed() < Duration::from_secs(3));
}

#[test]
fn the_clock_is_modelled_only_in_the_thread_that_posts_and_only_while_it_waits() {
    let program = program(|_| {
        let (adapter, nap) = (Adapter::open("mlx5_0"), || std::thread::sleep(Duration::from_millis(20)));
        let (pair, memory) = (join(&adapter, &adapter).unwrap(), adapter.host_memory(16));
        let start = Instant::now();
        pair.post(WRITE, memory, memory.at(8), 8);
        nap();
        let elsewhere = std::thread::spawn(move || start.elapsed()).join().unwrap();
        adapter.wait(1);
        nap();
        (start.elapsed().as_secs_f64(), elsewhere.as_millis() >= 20, start.elapsed().as_millis() >= 40)
    });
    let outcome = program.run("machine = 'hgx-h100-8'", "");
    assert_near(&outcome[0], 2e-6);
    assert!(outcome[1] == true && outcome[2] == true, "{outcome}");
}

#[test]
fn a_passive_process_on_another_node_is_written_and_read() {
    fn await_file<T: serde::de::DeserializeOwned>(name: &str) -> T {
        let start = Instant::now();
        loop {
            if let Some(value) = fs::read(name).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
                return value;
            }
            assert!(start.elapsed().as_secs() < 30, "no {name}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    let program = program(|run| {
        let rank: u32 = env::var("RANK").unwrap().parse().unwrap();
        let send = |what, value: Value| fs::write(format!("{run}-{what}-{rank}"), value.to_string()).unwrap();
        let theirs = |what| format!("{run}-{what}-{}", 1 - rank);
        let adapter = Adapter::open("mlx5_4");
        let (pairs, near) = ([(); 4].map(|()| adapter.new_pair()), adapter.host_memory(2 * BURST));
        send("offer", json!((pairs, near)));
        let (others, far): ([Pair; 4], Memory) = await_file(&theirs("offer"));
        assert!(adapter.gid != others[0].adapter.gid && port_file("mlx5_4", "lid") == format!("{:#x}", adapter.lid));
        pairs.iter().zip(&others).for_each(|(own, other)| own.connect(other).unwrap());
        if rank == 1 {
            send("ready", json!(0));
            await_file::<u8>(&theirs("over"));
            send("losses", json!(losses("mlx5_4")));
            return Value::Null;
        }
        await_file::<u8>(&theirs("ready"));
        let mut outcome = there_and_back(vec![Lane { pairs: pairs.into(), near, far }]);
        send("over", json!(0));
        outcome["losses"] = json!([losses("mlx5_4"), await_file::<Value>(&theirs("losses"))]);
        outcome
    });
    let lossy = scenario("hgx-h100-8", "kind = 'packet-loss', node = 1, nics = ['mlx5_4']") + "; nodes = 2";
    let outcome = program.run(&lossy, "lossy");
    assert_near(&outcome["write"][0], 356.0);
    assert_eq!((&outcome["intact"], &outcome["losses"]), (&json!([true]), &json!([[41, 0, 0], [0, 41, 0]])));

    // Under mpirun each node has a launcher of its own.
    let faults = "kind = 'isolated-rails' }, { kind = 'corrupt', path = 'nic', node = 1";
    let tasks = ["0", "1"].map(|rank| (rank, program.command(&scenario("hgx-h100-roce-8", faults), "apart")));
    let tasks =
        tasks.map(|(rank, mut task)| task.env("RANK", rank).env("WORLD_SIZE", "2").stdout(Stdio::piped()).spawn());
    let [outcome, _] = tasks.map(|task| result(task.unwrap().wait_with_output().unwrap()));
    assert_near(&outcome["read"][0], 192.0);
    assert_eq!(outcome["intact"][0], false);
}

#[test]
fn nccl_meets_the_same_faults() {
    let program = across_nodes();
    let with = |fault| scenario("hgx-h100-8", fault) + "; nodes = 2; env.NCCL_DEBUG = 'INFO'";
    let healthy = program.run(&with(""), "1")[0].as_f64().unwrap();
    assert_near(
        &program.run(&with("kind = 'slow', path = 'nic', nics = ['mlx5_0'], factor = 0.5"), "1")[0],
        healthy / 2.0,
    );
    assert_near(&program.run(&with("kind = 'hang', in = 'rdma', nics = ['mlx5_0']"), "1")[0], healthy);
    assert_eq!(program.run(&with("kind = 'corrupt', path = 'nic', node = 1"), "1")[1], 1);
    assert_eq!(program.run(&(with("kind = 'black-hole'") + "; env.POLL = '1'"), "1"), 6);
    assert!(text(&program.output(&with("kind = 'no-verbs'"), "1").stdout).contains("Using network Socket"));

    let mut command = crate::support::fabsim(program.folder.path(), &with("kind = 'packet-loss', node = 1"));
    command.args(["sh", "-c", "\"$@\"; cat $FABCHECK_SYSROOT/sys/class/infiniband/mlx5_0/ports/1/hw*/packet*", "sh"]);
    let output = program.append_to(command, "1").output().unwrap();
    assert_ne!(text(&output.stdout).lines().last(), Some("0"), "the healthy partner counts too");
    assert_near(&result(output)[0], healthy * 0.93);
}

#[test]
fn the_files_identify_each_adapter() {
    let cases = [
        (
            "",
            "cat mlx5_[01]/ports/1/lid mlx5_0/board_id; ls mlx5_0/ports/1/hw_counters | wc -l",
            "0x2 0x3 MT_0000000838 9",
        ),
        ("", "cat */node_guid | sort -u | wc -l; grep -aho 'SN.MT2412X.....' */device/vpd | sort -u | wc -l", "8 8"),
        ("kind = 'saturated-counters'", "cd mlx5_0/ports/1/counters; cat symbol_error link_downed", "65535 255"),
        ("kind = 'no-verbs'", "ls | wc -l; ls -d ../../../dev/infiniband", "8"),
    ];
    for (fault, script, expected) in cases {
        assert_eq!(in_sysroot(&scenario("hgx-h100-8", fault), &format!("cd sys/class/infiniband; {script}")), expected);
    }
}

//! Full power, and the faults that wait for it.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::driver::*;
use crate::gpu_client::*;
use crate::support::{ARGUMENT, assert_near, program, result, with_fault};

/// The clock event reasons, the SM clock, the watts, their limit and the temperature.
fn state(index: u64) -> [u64; 5] {
    let watts = |name| reading(name, index, &[]) / 1000;
    let (reasons, clock) = (reading("CurrentClocksEventReasons", index, &[]), reading("ClockInfo", index, &[1]));
    [reasons, clock, watts("PowerUsage"), watts("EnforcedPowerLimit"), reading("Temperature", index, &[0])]
}

/// What `look` sees straight after a long load. It looks again if the host was so busy that the power may have dropped.
fn under_load<T>(sms: &Sms, look: impl Fn() -> T) -> T {
    loop {
        let start = Instant::now();
        sms.load(LONG_LOAD);
        let seen = look();
        if start.elapsed() < Duration::from_millis(250) {
            return seen;
        }
    }
}

#[test]
fn only_a_long_load_brings_full_power_and_its_clock() {
    let program = program(|_| {
        let sms = Sms::on(Gpu::open(0));
        sms.load(5000);
        let brief = state(0)[1];
        let (long, other) = under_load(&sms, || (state(0), state(1)));
        let [rate, clock] = sms.load(LONG_LOAD);
        json!({ "states": [brief, long, other[0]], "clock": clock, "rate per clock": rate / clock })
    });
    for (fault, state) in [
        ("kind = 'overheats', after = '1h'", [0x4, 1725, 697, 700, 64]),
        ("kind = 'overheats', gpus = [0]", [0x20, 1294, 525, 700, 87]),
        ("kind = 'power-limit', factor = 0.64", [0x4, 1380, 446, 448, 64]),
    ] {
        let seen = program.run(&with_fault(fault), "");
        assert_eq!(seen["states"], json!([1980, state, 0x1]));
        assert_near(&seen["clock"], state[1].into());
        assert_near(&seen["rate per clock"], 620.0 / 1725.0);
    }
}

#[test]
fn short_launches_that_are_kept_up_heat_the_gpu_and_count_as_energy() {
    let program = program(|_| {
        let (sms, energy) = (Sms::on(Gpu::open(0)), || reading("TotalEnergyConsumption", 0, &[]));
        let before = energy();
        while state(0)[0] != 0x20 {
            sms.load(5000);
            std::thread::sleep(Duration::from_millis(5));
        }
        energy() - before
    });
    let millijoules = program.run(&with_fault("kind = 'overheats', after = '30ms'"), "");
    assert!(millijoules.as_u64().unwrap() >= 30 * 525, "{millijoules}");
}

#[test]
fn another_process_sees_full_power_until_the_load_has_gone() {
    let program = program(|role| match role {
        "watch" => json!(state(0)[0]),
        _ => under_load(&Sms::on(Gpu::open(0)), || {
            let mut watcher = std::process::Command::new(std::env::current_exe().unwrap());
            result(watcher.args(std::env::args().skip(1)).env(ARGUMENT, "watch").output().unwrap())
        }),
    });
    assert_eq!(program.run("machine = 'h200-vm-1'", "load"), 0x4);
    let mut in_turn = crate::support::fabsim(program.folder.path(), "machine = 'h200-vm-1'");
    in_turn.args(["sh", "-c", &format!("\"$@\" >/dev/null; {ARGUMENT}=watch \"$@\""), "sh"]);
    assert_ne!(result(program.append_to(in_turn, "load").output().unwrap()), 0x4);
}

#[test]
fn a_fault_can_wait_for_full_power() {
    // It gives the wrong words of a peer copy and of a collective, and whether NVLink and PCIe have counted errors.
    let program = program(|_| {
        let gpus = gpus(2);
        let (ranks, host) = (ranks_on(&gpus, MIB).unwrap(), gpus[0].pin(MIB));
        gpus[0].reach(&gpus[1]);
        let traffic = || {
            gpus[0].launch(c"fc_fill", &[ranks[0].send, MIB, 1]);
            [host, ranks[1].send].into_iter().for_each(|to| gpus[0].copy(to, ranks[0].send, MIB));
            let wrong = gpus[0].check(c"fc_check", &[ranks[1].send, MIB, 1])[0];
            let errors = [reading("NvLinkErrorCounter", 0, &[0, 0]), reading("PcieReplayCounter", 0, &[])];
            [wrong, all_reduce(&ranks, 2, MIB).1, errors[0], errors[1]].map(|count| count.min(1))
        };
        [traffic(), under_load(&Sms::on(gpus[0]), traffic)]
    });
    for (fault, expected) in [
        ("kind = 'corrupt', path = 'peer', gpus = [0]", [1, 0, 0, 0]),
        ("kind = 'corrupt', path = 'peer', gpus = [1]", [0, 0, 0, 0]),
        ("kind = 'corrupt', path = 'collective'", [0, 1, 0, 0]),
        ("kind = 'nvlink-errors'", [0, 0, 1, 0]),
        ("kind = 'pcie-errors'", [0, 0, 0, 1]),
    ] {
        let scenario = with_fault(&format!("{fault}, only_at_full_power = true"));
        assert_eq!(program.run(&scenario, ""), json!([[0, 0, 0, 0], expected]), "{fault}");
    }
}

#[test]
fn full_power_can_stop_a_gpu() {
    let program = program(|_| {
        let sms = Sms::on(Gpu::open(0));
        sms.load(5000);
        println!("survived a short load");
        sms.clear();
        sms.try_launch(c"fc_sm_load", 256, sms.shared_bytes, [1, LONG_LOAD]);
        let answers = [(); 2].map(|()| try_call("cuStreamQuery", &[sms.gpu.stream]));
        (answers[1], try_reading("PowerUsage", 0, &[]).err())
    });
    let at_full_power = |fault| with_fault(&format!("{fault}, gpus = [0], only_at_full_power = true"));
    assert_eq!(program.run(&at_full_power("kind = 'gpu-lost'"), ""), json!([719, 15]));
    assert_eq!(program.run(&at_full_power("kind = 'hang', in = 'arithmetic'"), ""), json!([600, null]));
    let crashed = program.output(&at_full_power("kind = 'crash', in = 'arithmetic'"), "");
    assert_eq!(crashed.status.code(), Some(128 + libc::SIGSEGV));
    assert!(crashed.stdout.ends_with(b"survived a short load\n"));
}

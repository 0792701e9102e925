//! A GPU's own memory: its size, its speed, its bad cells and its ECC counts.

use serde_json::json;

use crate::driver::*;
use crate::gpu_client::{reading, try_reading};
use crate::support::{assert_near, program, with_fault};

const GIB: u64 = 1 << 30;

fn free_bytes() -> u64 {
    make("cuMemGetInfo_v2", &[std::ptr::from_mut(&mut 0u64) as u64])
}

#[test]
fn memory_runs_at_its_measured_speed_unless_it_is_slow() {
    let program = program(|_| {
        let gpu = Gpu::open(0);
        let (free, buffer) = (free_bytes(), gpu.alloc(16 * GIB));
        let rate = |work: &dyn Fn()| {
            gpu.record(0);
            work();
            gpu.record(1);
            (8 * GIB) as f64 / gpu.seconds() / 1e9
        };
        json!({
            "fill": rate(&|| gpu.launch(c"fc_fill", &[buffer, 8 * GIB, 1])),
            "check": rate(&|| gpu.launch(c"fc_check", &[buffer, 8 * GIB, 1, gpu.tally])),
            "copy": rate(&|| gpu.copy(buffer + 8 * GIB, buffer, 8 * GIB)),
            "bus": reading("MemoryBusWidth", 0, &[]) / 8 * 2 * reading("MaxClockInfo", 0, &[2]) / 1000,
            "free": free,
        })
    });
    let slow = |more| with_fault(&format!("kind = 'slow', path = 'memory', factor = 0.5, {more}"));
    for (scenario, expected) in [
        ("machine = 'h200-vm-1'".into(), [4265.0, 4393.0, 2110.0, 4814.0]),
        (slow("gpus = [1]"), [3300.0, 3220.0, 1510.0, 3352.0]),
        (slow("gpus = [0]"), [1650.0, 1610.0, 755.0, 3352.0]),
        (slow("times = 1"), [1650.0, 3220.0, 1510.0, 3352.0]),
    ] {
        let rates = program.run(&scenario, "");
        ["fill", "check", "copy", "bus"].iter().zip(expected).for_each(|(name, rate)| assert_near(&rates[name], rate));
    }
    assert_near(&program.run(&with_fault("kind = 'busy'"), "")["free"], 84.47e9 - 0.4 * 85.52e9);
}

#[test]
fn a_bad_cell_stays_in_its_place_whichever_buffer_covers_it() {
    let program = program(|_| {
        let gpu = Gpu::open(0);
        let test = |buffer, bytes| {
            [(c"fc_fill", c"fc_check"), (c"fc_fill_inverted", c"fc_check_inverted")].map(|(fill, check)| {
                gpu.launch(fill, &[buffer, bytes, 1]);
                let [wrong, lowest, bits] = gpu.check(check, &[buffer, bytes, 1]);
                (wrong > 0).then_some([wrong, !lowest / GIB, bits.count_ones().into()])
            })
        };
        let [low, high] = [(); 2].map(|()| gpu.alloc(32 * GIB));
        let apart = [test(low, 32 * GIB), test(high, 32 * GIB)];
        [low, high].into_iter().for_each(|buffer| call("cuMemFree_v2", &[buffer]));
        let bytes = free_bytes() / 16 * 16;
        (apart, test(gpu.alloc(bytes), bytes))
    });
    let found = |more| program.run(&with_fault(&format!("kind = 'bad-cell', {more}")), "");
    let (none, at) = (json!([null, null]), |gib: u64| json!([[1, gib, 1], [1, gib, 1]]));
    assert_eq!(found("at = 0.5"), json!([[none, at(6)], at(38)]));
    assert_eq!(found("at = 1"), json!([[none, none], at(78)]));
    assert_eq!(found("at = 0.5, times = 1"), json!([[none, [[1, 6, 1], null]], none]));
    for spared in ["at = 0.5, gpus = [1]", "at = 0.5, only_at_full_power = true", "at = 0"] {
        assert_eq!(found(spared), json!([[none, none], none]));
    }
}

#[test]
fn corrected_errors_rise_with_traffic_and_spare_the_data() {
    let program = program(|_| {
        let (gpu, corrected) = (Gpu::open(0), || try_reading("TotalEccErrors", 0, &[0, 0]).ok());
        let (before, buffer) = (corrected(), gpu.alloc(16 * GIB));
        gpu.launch(c"fc_fill", &[buffer, 16 * GIB, 1]);
        let wrong = gpu.check(c"fc_check", &[buffer, 16 * GIB, 1])[0];
        let [dram, sram] = [2, 7].map(|location| try_reading("MemoryErrorCounter", 0, &[0, 0, location]).ok());
        (wrong, before, corrected(), dram, sram)
    });
    assert_eq!(program.run(&with_fault("kind = 'ecc-corrected'"), ""), json!([0, 0, 4, 4, 0]));
    assert_eq!(program.run("machine = 'dgx1-v100-8'", ""), json!([0, 0, 0, 0, null]));
    assert_eq!(program.run("machine = 'rtx4090-4'", ""), json!([0, null, null, null, null]));
}

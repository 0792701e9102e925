//! Memory and arithmetic on simulated GPUs. `tests/hardware/planted.py` plants the same faults on a real one.

use serde_json::json;

use crate::fabric::judged;
use crate::support::Folder;

const A100: &str = "a100-sxm-4";
const H100: &str = "h100-bridged-4";
const LONE: &str = "h200-vm-1";

#[test]
fn a_healthy_gpu_has_nearly_all_memory_and_every_sm_checked_in_every_format() {
    let report = judged(LONE, "", "gpu");
    report.assert("pass", &[], &[]);
    let [memory] = report.facts("memory") else { panic!("one result is due") };
    let total = report.facts("gpus")[0]["memory_bytes"].as_f64().unwrap();
    assert!(memory["covered_bytes"].as_f64().unwrap() > 0.97 * total);
    assert_eq!(memory["checked_bytes"].as_u64(), memory["covered_bytes"].as_u64().map(|bytes| 2 * bytes));
    assert_eq!(memory["shared"], json!({"launches": 1, "sms": 132, "sms_visited": 132}));
    assert!(report.check("arithmetic").1.starts_with("132 SMs right in fp64, fp32, tf32, bf16, fp16, int8, special"));
    assert!(report.check("products").1.contains("bf16 at") && report.check("products").1.contains("fp8 at"));
}

#[test]
fn volta_gets_only_its_own_formats_and_loads_on_the_oldest_driver() {
    let report = Folder::new().simulate("machine = 'dgx1-v100-8'\ndriver = '525.60.13'", "gpu --format json").report();
    report.assert("pass", &[], &[]);
    assert!(report.check("arithmetic").1.contains("in fp64, fp32, fp16, int8, special functions;"));
    assert_eq!(report.check("products"), ("skipped", "these GPUs have neither bf16 nor fp8"));
}

#[test]
fn bad_cells_far_apart_are_each_counted_once() {
    let faults = [0.04, 0.99].map(|at| format!("{{ kind = 'bad-cell', gpus = [0], at = {at} }}"));
    let report = judged(A100, &faults.join(", "), "gpu");
    report.assert("fail", &["gpu-memory-error"], &["gpu:0"]);
    assert!(report.message().contains("read 2 wrong words"), "{}", report.message());
}

#[test]
fn a_bad_cell_is_given_with_its_offset_its_bits_and_the_second_read() {
    for (times, second_read) in [("", "same"), (", times = 1", "right")] {
        let report = judged(A100, &format!("{{ kind = 'bad-cell', gpus = [2], at = 0.99{times} }}"), "gpu");
        report.assert("fail", &["gpu-memory-error"], &["gpu:2"]);
        let memory = &report.facts("memory")[2];
        let share =
            memory["corruption"]["first_offset_bytes"].as_f64().unwrap() / memory["covered_bytes"].as_f64().unwrap();
        assert!(share > 0.98 && memory["corruption"]["bits"].as_u64().unwrap().is_power_of_two(), "{memory}");
        assert_eq!((&memory["second_read"], &report.0["verdict"]["action"]), (&json!(second_read), &json!("repair")));
    }
}

#[test]
fn bad_shared_memory_names_its_sm() {
    let report = judged(A100, "{ kind = 'bad-shared-memory', gpus = [1], sm = 9 }", "gpu");
    report.assert("fail", &["gpu-memory-error"], &["gpu:1"]);
    assert!(report.message().starts_with("GPU 1: the shared memory of SM 9 gave"), "{}", report.message());
}

#[test]
fn a_wrong_sm_is_named_with_its_format_and_its_replays() {
    for format in ["fp64", "fp32", "tf32", "bf16", "fp16", "int8", "special"] {
        let report = judged(LONE, &format!("{{ kind = 'wrong-arithmetic', sm = 131, format = '{format}' }}"), "gpu");
        report.assert("fail", &["compute-error"], &["gpu:0"]);
        let message = report.message();
        assert!(message.starts_with(&format!("GPU 0: SM 131 got known answers wrong in {format}")), "{message}");
        assert!(message.contains("4 of 4 replays") && message.ends_with("right on every other SM"), "{message}");
    }
}

#[test]
fn a_wrong_result_that_does_not_come_back_still_fails() {
    let report =
        judged(LONE, "{ kind = 'wrong-arithmetic', sm = 5, format = 'fp32', only_random = true, times = 1 }", "gpu");
    report.assert("fail", &["compute-error"], &["gpu:0"]);
    assert!(report.message().contains("SM 5 disagreed") && report.message().ends_with("comes and goes"));
}

#[test]
fn twins_outvote_a_gpu_whose_sms_are_all_wrong_alike_and_two_cannot_tell_which() {
    let fault = "{ kind = 'wrong-arithmetic', gpus = [1], format = 'special', only_random = true }";
    judged(A100, fault, "gpu").assert("fail", &["compute-error"], &["gpu:1"]);
    let of_two = judged(A100, fault, "gpu --gpus 0,1");
    of_two.assert("fail", &["compute-error"], &["gpu:0", "gpu:1"]);
    assert!(of_two.message().contains("no majority tells which is wrong"));
}

#[test]
fn only_cublas_reaches_fp8_and_its_absence_is_said() {
    let fault = "{ kind = 'wrong-arithmetic', format = 'fp8' }";
    let report = judged(LONE, fault, "gpu");
    report.assert("fail", &["compute-error"], &["gpu:0"]);
    assert!(report.message().contains("fp8 products by cuBLASLt"));
    let without = judged(LONE, &format!("{fault}, {{ kind = 'no-cublaslt' }}"), "gpu");
    let (status, reason) = without.check("products");
    assert!(
        status == "skipped" && reason.contains("bf16 and fp8 products were left out") && reason.contains("libcublasLt")
    );
}

#[test]
fn slow_memory_is_one_finding_against_twins_or_against_the_bus() {
    let slow = |factor| format!("{{ kind = 'slow', path = 'memory', gpus = [0], factor = {factor} }}");
    judged(A100, &slow(0.8), "run --skip nccl,rdma --no-bundle").assert("warn", &["low-bandwidth"], &["gpu:0"]);
    let alone = judged(LONE, &slow(0.4), "gpu");
    alone.assert("fail", &["low-bandwidth"], &["gpu:0"]);
    assert_eq!(alone.0["findings"][0]["path"], "memory");
    let capped = judged(LONE, &format!("{}, {{ kind = 'power-limit', factor = 0.3 }}", slow(0.4)), "gpu");
    assert_eq!((capped.status(), &capped.0["verdict"]["action"]), ("warn", &json!("fix-config")));
}

#[test]
fn a_slow_moment_is_cleared_by_the_retest() {
    for path in ["memory", "compute"] {
        let report =
            judged(A100, &format!("{{ kind = 'slow', path = '{path}', gpus = [3], factor = 0.5, times = 7 }}"), "gpu");
        report.assert("pass", &[], &[]);
        assert!(report.facts("memory").iter().any(|result| result["company"] == "retest"), "{path}");
    }
}

#[test]
fn a_straggler_with_a_low_rate_per_clock_has_a_defect() {
    let report = judged(H100, "{ kind = 'slow', path = 'compute', gpus = [2], factor = 0.85 }", "gpu");
    report.assert("warn", &["compute-slow"], &["gpu:2"]);
    assert!(report.message().contains("per clock is 15% lower too"), "{}", report.message());
    judged(H100, "{ kind = 'slow', path = 'compute', gpus = [2], factor = 0.94 }", "gpu").assert("pass", &[], &[]);
}

#[test]
fn a_busy_gpu_keeps_its_memory_even_with_force() {
    let busy = "{ kind = 'busy', gpus = [0] }";
    let forced = judged(A100, busy, "gpu --force --soak 100ms");
    assert_eq!((forced.status(), forced.rules()), ("inconclusive", vec!["run-incomplete"]));
    for result in forced.facts("memory").iter().filter(|result| result["gpu"] == 0) {
        assert_eq!((&result["spared"], &result["checked_bytes"]), (&json!("in-use"), &json!(0)));
    }
    assert_eq!(forced.check("arithmetic").0, "pass");
    let in_a_run = judged(A100, busy, "run --force --skip p2p,rdma,nccl --no-bundle");
    assert_eq!((in_a_run.status(), in_a_run.check("memory").0), ("pass", "skipped"));
    assert!(in_a_run.0["verdict"]["summary"].as_str().unwrap().contains("not all memory was tested"));
}

#[test]
fn a_gpu_that_hangs_or_crashes_is_named_and_the_others_are_still_tested() {
    for (kind, rule) in [("hang", "driver-hang"), ("crash", "worker-crash")] {
        let report = judged(A100, &format!("{{ kind = '{kind}', in = 'arithmetic', gpus = [2] }}"), "gpu --stall 1s");
        report.assert("fail", &[rule], &["gpu:2"]);
        assert_eq!(report.check("arithmetic"), ("skipped", "not tested on GPU 2"));
    }
}

#[test]
fn a_policy_sets_a_floor_for_memory_and_can_demand_the_products() {
    let folder = Folder::new();
    let with = |policy: &str| {
        let scenario = format!("machine = '{LONE}'\nfault = [{{ kind = 'no-cublaslt' }}]");
        folder.write("site.toml", policy).simulate(&scenario, "gpu --policy site.toml --format json").report()
    };
    with("[floors.memory]\nshare = 0.95").assert("fail", &["low-bandwidth"], &["gpu:0"]);
    assert_eq!(with("[checks]\nrequired = ['products']").status(), "inconclusive");
}

#[test]
fn the_one_fast_gpu_shows_that_most_are_slow() {
    let report = judged(A100, "{ kind = 'slow', path = 'compute', gpus = [0, 1, 2], factor = 0.5 }", "gpu");
    report.assert("fail", &["compute-slow"; 3], &["gpu:0", "gpu:1", "gpu:2"]);
}

#[test]
fn a_wrong_result_outlives_the_worker_that_then_hangs() {
    let faults = "{ kind = 'wrong-arithmetic', gpus = [0], sm = 3, times = 1 }, { kind = 'hang', in = 'arithmetic', gpus = [2] }";
    judged(A100, faults, "gpu --stall 1s").assert("fail", &["compute-error", "driver-hang"], &["gpu:0", "gpu:2"]);
}

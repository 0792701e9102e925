//! The soak at full power, on simulated machines.

use serde_json::{Value, json};

use crate::fabric::judged;
use crate::support::{Folder, Report};

const A100: &str = "a100-sxm-4";
const BRIEF: &str = "run --skip nccl --no-bundle --soak 1s";
/// A test that passes has seen the soak end early, since it would otherwise time out.
const ENDLESS: &str = "run --skip nccl --no-bundle --soak 1h --timeout 100s";

fn sustained<'a>(report: &'a Report, kind: &str) -> Vec<&'a Value> {
    report
        .facts(kind)
        .iter()
        .filter(|result| [&result["company"], &result["concurrency"]].contains(&&json!("sustained")))
        .collect()
}

#[test]
fn one_attempt_loads_everything_and_its_sensors_are_plotted() {
    let folder = Folder::new();
    let report =
        folder.simulate(&format!("machine = '{A100}'"), &format!("{BRIEF} --format json --out soak.html")).report();
    report.assert("pass", &[], &[]);
    let origin = &report.facts("telemetry")[0]["origin"];
    for kind in ["copies", "rdma", "memory", "arithmetic"] {
        let results = sustained(&report, kind);
        assert!(!results.is_empty() && results.iter().all(|result| result["origin"] == *origin), "{kind}");
    }
    assert!(sustained(&report, "arithmetic").iter().any(|result| result["workload"] == "products"));
    let samples = report.facts("telemetry")[3]["samples"].as_array().unwrap();
    assert_eq!(samples.last().unwrap()["clock_events"], 0x4, "the power cap is no fault");
    let page = folder.read("soak.html");
    assert!(["Power in W", "SM clock in MHz", "Temperature in C", "GPU 3"].iter().all(|text| page.contains(text)));
}

#[test]
fn without_the_gpu_stage_it_is_copies_alone() {
    let fault = "{ kind = 'corrupt', path = 'peer', gpus = [1], only_at_full_power = true }";
    let report = judged(A100, fault, "run --skip gpu,nccl --no-bundle --soak 500ms");
    report.assert("pass", &[], &[]);
    assert!(!sustained(&report, "copies").is_empty() && sustained(&report, "rdma").is_empty());
    assert_eq!(report.check("memory"), ("skipped", "--skip gpu"));
}

#[test]
fn any_wrong_result_ends_it_at_once() {
    for (fault, rule, suspect) in [
        ("kind = 'corrupt', path = 'peer', gpus = [1]", "data-corruption", "gpu:1"),
        ("kind = 'bad-cell', at = 0.5, gpus = [2]", "gpu-memory-error", "gpu:2"),
        ("kind = 'wrong-arithmetic', sm = 7, format = 'int8', gpus = [3]", "compute-error", "gpu:3"),
    ] {
        let report = judged(A100, &format!("{{ {fault}, only_at_full_power = true }}"), ENDLESS);
        report.assert("fail", &[rule], &[suspect]);
        assert!(report.message().contains("at full power"), "{}", report.message());
        assert!(report.check("soak").1.starts_with("a wrong result ended it"));
    }
}

#[test]
fn an_adapter_that_fails_at_full_power_is_named() {
    let fault = "{ kind = 'corrupt', path = 'nic', nics = ['mlx5_1'], only_at_full_power = true }";
    let report = judged(A100, fault, "run --skip p2p,nccl --no-bundle --soak 1h --timeout 100s");
    assert_eq!(report.rules(), ["data-corruption"]);
    assert!(report.suspects().contains(&"nic:mlx5_1"), "{:?}", report.suspects());
}

#[test]
fn heat_fails_and_explains_the_lower_rate() {
    let report = judged(A100, "{ kind = 'overheats', gpus = [1], after = '10ms' }", "gpu --soak 1500ms");
    report.assert("fail", &["gpu-throttled"], &["gpu:1"]);
    assert!(
        report.0["findings"][0]["details"].to_string().contains("its rate per clock is normal"),
        "{:#}",
        report.0["findings"]
    );
}

#[test]
fn a_lower_power_limit_is_a_setting() {
    let report = judged(A100, "{ kind = 'power-limit', gpus = [2], factor = 0.7 }", "gpu --soak 1s");
    report.assert("warn", &["compute-slow"], &["gpu:2"]);
    assert_eq!(report.0["verdict"]["action"], "fix-config");
}

#[test]
fn traffic_is_judged_by_its_twins_and_its_start_and_not_by_its_links() {
    let healthy = judged(A100, "", "run --skip nccl,rdma --no-bundle --soak 300ms").0;
    let with = |chosen: fn(&Value) -> bool, samples: [f64; 8]| {
        let mut bundle = healthy.clone();
        let copies = bundle["nodes"][0]["facts"]["copies"].as_array_mut().unwrap().iter_mut();
        for copy in copies.filter(|copy| copy["company"] == "sustained" && chosen(&copy["transfer"]["route"])) {
            let usual = copy["samples_gbps"][0].as_f64().unwrap();
            copy["samples_gbps"] = json!(samples.map(|factor| factor * usual));
        }
        Folder::new().write("b.json", bundle.to_string()).run("report b.json --rejudge --format json").report()
    };
    let of_gpu_2 = |route: &Value| !route["peer"].is_null() && (route["gpu"] == 2 || route["peer"] == 2);
    with(|_| true, [0.3; 8]).assert("pass", &[], &[]);
    with(of_gpu_2, [0.7; 8]).assert("warn", &["low-bandwidth"], &["gpu:2"]);
    let faded = with(|route| !route["peer"].is_null(), [1.0, 1.0, 1.0, 0.4, 0.4, 0.4, 0.4, 0.4]);
    faded.assert("fail", &["low-bandwidth"], &["fabric"]);
    assert!(faded.message().contains("at the soak's start"), "{}", faded.message());
}

#[test]
fn a_soak_that_is_cut_short_keeps_what_it_had_measured() {
    let report = judged("h200-vm-1", "", "gpu --soak 1h --timeout 5s");
    assert_eq!((report.status(), report.check("soak").0), ("inconclusive", "skipped"));
    assert!(!report.facts("telemetry")[0]["samples"].as_array().unwrap().is_empty());
}

#[test]
fn pulses_are_checked_and_not_timed() {
    let report = judged(A100, "", "gpu --soak 300ms --pulse");
    report.assert("pass", &[], &[]);
    let results = sustained(&report, "arithmetic");
    assert!(results.iter().any(|result| result["launches"].as_u64() > Some(1)));
    assert!(results.iter().all(|result| result["samples_tflops"].is_null()));
}

#[test]
fn flags_that_leave_nothing_to_soak_or_pulse_are_refused() {
    let folder = Folder::new();
    folder.run("gpu --pulse").assert_refused("--soak");
    folder.run("run --soak 1s --pulse --skip gpu").assert_refused("--pulse needs the gpu stage");
    folder.run("run --soak 1s --skip gpu,p2p").assert_refused("--soak needs");
    assert!(folder.run("gpu --help").stdout.contains("weak"));
}

#[test]
fn links_and_memory_that_are_slow_from_the_first_moment_of_full_power_are_found() {
    let all_links = "{ kind = 'slow', path = 'peer', factor = 0.1, only_at_full_power = true }";
    let report = judged(A100, all_links, "run --skip nccl,rdma --no-bundle --soak 1500ms");
    report.assert("fail", &["low-bandwidth"], &["fabric"]);
    assert!(report.check("peer-copies").1.contains("at full power"));
    let memory = "{ kind = 'slow', path = 'memory', gpus = [1], factor = 0.5, only_at_full_power = true }";
    judged(A100, memory, "gpu --soak 1s").assert("warn", &["low-bandwidth"], &["gpu:1"]);
}

#[test]
fn a_result_that_is_wrong_already_calls_it_off_unless_a_policy_waives_that() {
    let (folder, fault) = (Folder::new(), "{ kind = 'corrupt', path = 'host', gpus = [1] }");
    let report = judged(A100, fault, ENDLESS);
    report.assert("fail", &["data-corruption"], &["gpu:1"]);
    assert_eq!(report.check("soak"), ("skipped", "a result was wrong before it began"));
    folder.write("site.toml", "[[waivers]]\nrule = 'data-corruption'\nreason = 'known'\nexpires = 2999-01-01");
    let args = "run --skip nccl,rdma --no-bundle --soak 200ms --policy site.toml --format json";
    let waived = folder.simulate(&format!("machine = '{A100}'\nfault = [{fault}]"), args).report();
    assert_eq!((waived.status(), waived.check("soak").0), ("pass", "pass"));
}

//! The checked calls of `run`, and the paths of `--all-paths`, on one simulated node.

use crate::support::{Folder, Report};

fn run(machine: &str, fault: &str, flags: &str) -> Report {
    let scenario = format!("machine = '{machine}'\nfault = [{fault}]");
    Folder::new().simulate(&scenario, &format!("run --skip gpu,p2p,rdma --no-bundle --format json {flags}")).report()
}

#[test]
fn each_layout_checks_a_thousand_calls_in_all_three_protocols() {
    let report = run("hgx-h100-8", "", "--all-paths");
    report.assert("pass", &[], &[]);
    let (_, reason) = report.check("checked-calls");
    let calls: u64 = reason.split(' ').next().unwrap().parse().unwrap();
    assert!(
        calls >= 2000 && ["Ring/LL,", "Ring/LL128", "NVLS/Simple"].iter().all(|it| reason.contains(it)),
        "{reason}"
    );
    assert!(!report.0["nodes"].to_string().contains("NCCL_PROTO"));
    for path in ["ring", "tree", "nvls", "registered", "symmetric", "graphs", "symmetric-graphs"] {
        assert_eq!(report.check(&format!("path-{path}")).0, "pass");
    }
    assert_eq!(report.check("path-pat"), ("skipped", "it needs several nodes"));
}

#[test]
fn a_path_that_the_release_lacks_is_skipped_with_the_reason() {
    let report = run("a100-sxm-4", "{ kind = 'software', nccl = '2.21.5' }", "--all-paths");
    report.assert("pass", &[], &[]);
    assert_eq!(report.check("path-symmetric"), ("skipped", "it needs NCCL 2.27.0"));
    assert_eq!(report.check("path-nvls").0, "skipped");
    assert!(report.check("path-tree").1.contains("Tree/LL"));
}

#[test]
fn a_rare_wrong_result_is_traced_and_fails_even_if_it_stays_away() {
    let rare = |every| {
        run("a100-sxm-4", &format!("{{ kind = 'corrupt', path = 'collective', gpus = [2], every = {every} }}"), "")
    };
    rare(97).assert("fail", &["data-corruption"], &["gpu:2"]);
    let report = rare(1100);
    report.assert("fail", &["data-corruption"], &[]);
    assert!(report.message().contains("did not come back"), "{}", report.message());
}

#[test]
fn a_fault_in_ll128_is_traced_without_forcing_it() {
    let report = run("hgx-h100-8", "{ kind = 'corrupt', path = 'collective', gpus = [5], protocol = 'LL128' }", "");
    report.assert("fail", &["data-corruption"], &["gpu:5"]);
    assert!(report.message().contains("Ring/LL128") && !report.0["nodes"].to_string().contains("NCCL_PROTO"));
}

#[test]
fn isolation_keeps_the_path_and_a_failure_everywhere_is_the_softwares() {
    let report =
        run("a100-sxm-4", "{ kind = 'corrupt', path = 'collective', gpus = [1], algorithm = 'Tree' }", "--all-paths");
    report.assert("fail", &["data-corruption"], &["gpu:1"]);
    assert!(report.0["findings"][0]["next_steps"][0].as_str().unwrap().contains("NCCL_ALGO=Tree fabcheck nccl"));

    let report = run("a100-sxm-4", "{ kind = 'corrupt', path = 'collective', graph = true }", "--all-paths");
    report.assert("fail", &["data-corruption"], &["config"]);
    assert!(report.message().contains("only with CUDA graphs") && report.0["verdict"]["action"] == "fix-config");
    assert_eq!([report.check("path-registered").0, report.check("path-graphs").0], ["pass", "fail"]);
}

#[test]
fn nvls_is_missed_only_where_the_hardware_has_it_and_it_is_wanted() {
    run("hgx-h100-8", "{ kind = 'no-nvls' }", "").assert("warn", &["nvls-failure"], &["fabric"]);
    let off = run("hgx-h100-8", "{ kind = 'software', env = { NCCL_NVLS_ENABLE = '0' } }", "");
    assert!(!off.rules().contains(&"nvls-failure"));
    run("hgx-h100-8", "", "--gpus 0,1").assert("pass", &[], &[]);
}

#[test]
fn a_soak_keeps_checked_collectives_running() {
    for (fault, rule) in
        [("'corrupt', path = 'collective'", "data-corruption"), ("'hang', in = 'collective'", "collective-timeout")]
    {
        let scenario = format!("machine = 'a100-sxm-4'\nfault = [{{ kind = {fault}, only_at_full_power = true }}]");
        let args = "run --skip p2p,rdma --soak 2s --stall 1s --no-bundle --format json";
        let report = Folder::new().simulate(&scenario, args).report();
        assert_eq!((report.status(), report.rules()), ("fail", vec![rule]));
        assert!(report.message().contains("only in the soak"), "{}", report.message());
    }
}

#[test]
fn a_fault_of_the_software_does_not_hide_a_gpu_on_a_later_path() {
    let faults = "{ kind = 'corrupt', path = 'collective', buffers = 'registered' }, \
                  { kind = 'corrupt', path = 'collective', graph = true, gpus = [2] }";
    let report = run("a100-sxm-4", faults, "--all-paths");
    report.assert("fail", &["data-corruption"; 2], &["config", "gpu:2"]);
    assert_eq!(report.0["verdict"]["action"], "repair");
}

#[test]
fn two_gpus_that_spoil_ll128_still_take_the_node_out() {
    let report = run("hgx-h100-8", "{ kind = 'corrupt', path = 'collective', gpus = [2, 5], protocol = 'LL128' }", "");
    report.assert("fail", &["data-corruption"], &["fabric"]);
    assert_eq!(report.0["verdict"]["action"], "repair");
}

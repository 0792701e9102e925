//! The commands in `contrib`, on simulated machines. `.ci/slurm-hooks` runs the Slurm scripts under Slurm itself.

use std::path::Path;
use std::process::Command;

use crate::shell::{invocations, objection};
use crate::support::{FABCHECK, Folder, Ran, fabsim};

const CONTRIB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib");
const HEALTHY: &str = "machine = 'a100-sxm-4'";
const LINK_DOWN: &str = "machine = 'hgx-a100-8'\n[[fault]]\nkind = 'nvlink-down'\ngpus = [3]";

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{CONTRIB}/{name}")).unwrap()
}

/// The arguments of the fabcheck on each line that starts with `key`, as shell or as a YAML list.
fn commands(name: &str, key: &str) -> Vec<Vec<String>> {
    let values = |line: &str| Some(line.trim().strip_prefix(key)?.replace(['[', ']', ','], " "));
    read(name).lines().filter_map(values).flat_map(|line| invocations(&line)).collect()
}

#[test]
fn the_nhc_check_dies_only_on_a_fault() {
    let nhc = |scenario, flags| {
        let folder = Folder::new();
        folder.write("scenario.toml", scenario);
        let script =
            format!("die() {{ echo \"die $*\"; }}; log() {{ echo \"log $*\"; }}; . \"$0\"; check_fabcheck {flags}");
        let mut command = Command::new(fabsim());
        command.arg(folder.path("scenario.toml")).args(["--", "/bin/bash", "-c", &script]);
        command.arg(format!("{CONTRIB}/nhc/fabcheck.nhc")).env_clear();
        Ran::from(command.env("PATH", Path::new(FABCHECK).parent().unwrap())).stdout
    };
    assert_eq!(nhc(HEALTHY, "--expect-gpus 4"), "");
    assert!(nhc(LINK_DOWN, "").starts_with("die 1 fabcheck: FAIL (simulated) nvlink-down gpu:3"));
    assert_eq!(nhc(HEALTHY, "--policy missing.toml"), "log fabcheck could not run: exit 2\n");
}

#[test]
fn the_node_problem_detector_rule_gets_its_exit_codes_and_a_whole_message() {
    let monitor: serde_json::Value =
        serde_json::from_str(&read("node-problem-detector/fabcheck-monitor.json")).unwrap();
    let args = serde_json::from_value::<Vec<String>>(monitor["rules"][0]["args"].clone()).unwrap().join(" ");
    assert_eq!(Folder::new().simulate(HEALTHY, &args).code, Some(0));
    let ran = Folder::new().simulate(LINK_DOWN, &args);
    assert_eq!(ran.code, Some(1));
    assert!(ran.stdout.contains("nvlink-down gpu:3"), "{}", ran.stdout);
    assert!(ran.stdout.len() as u64 <= monitor["pluginConfig"]["max_output_length"].as_u64().unwrap());
}

#[test]
fn the_kubernetes_commands_parse() {
    for name in ["kubernetes/job.yaml", "kubernetes/indexed-job.yaml"] {
        assert_eq!(objection(&commands(name, "command:")[0]), None);
    }
}

#[test]
fn the_daemonset_records_a_rise_and_outlives_it() {
    let manifest = read("kubernetes/daemonset.yaml");
    let block = manifest.split_once("- |\n").and_then(|(_, rest)| rest.split_once("  env:")).unwrap().0;
    // The pod is told to end during its first sleep.
    let script = block.replace("/var/lib/fabcheck", "records").replace("/textfile/", "");
    let script = format!("sleep() {{ kill $$; }}\n{script}");
    let folder = Folder::new();
    let pod = |faults: &str| {
        folder.write("scenario.toml", format!("{HEALTHY}\nhost = 5\nfault = [{faults}]"));
        let mut command = Command::new(fabsim());
        command.args(["scenario.toml", "--", "/bin/sh", "-c", &script]).current_dir(folder.path("")).env_clear();
        Ran::from(command.env("PATH", Path::new(FABCHECK).parent().unwrap()))
    };
    assert!(pod("").stdout.starts_with("PASS"));
    let ran = pod("{ kind = 'nvlink-errors', when = 'before', gpus = [2] }");
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    assert!(ran.stdout.contains("nvlink-errors gpu:2") && ran.stdout.contains("+6027"), "{}", ran.stdout);
    let metrics = folder.read("fabcheck-probe.prom");
    assert!(metrics.lines().any(|it| it.contains("rule=\"nvlink-errors\"") && it.contains("host=\"node5\"")));
    assert!(folder.path("records/node5").is_dir());
}

#[test]
fn the_gate_passes_a_new_driver_unless_it_is_slower() {
    let [baseline, gate] = &commands("gitlab/driver-upgrade.yml", "- ")[..] else { panic!("expected two commands") };
    let folder = Folder::new();
    assert_eq!(folder.simulate(&format!("{HEALTHY}\ndriver = '570.172.08'"), &baseline.join(" ")).code, Some(0));
    let upgraded = format!("{HEALTHY}\ndriver = '580.65.06'");
    assert_eq!(folder.simulate(&upgraded, &gate.join(" ")).code, Some(0));
    let slower = format!("{upgraded}\n[[fault]]\nkind = 'slow'\npath = 'collective'\nfactor = 0.85");
    assert_eq!(folder.simulate(&slower, &gate.join(" ")).code, Some(1));
    assert!(folder.read("junit.xml").contains("regression"));
}

#[test]
fn the_service_writes_metrics_of_a_faulty_node() {
    let args = commands("systemd/fabcheck-probe.service", "ExecStart=")[0].join(" ");
    let folder = Folder::new();
    let args = args.replace("/var/lib/node_exporter/textfile/", "").replace("/var/lib/", "");
    assert_eq!(folder.simulate(LINK_DOWN, &args).code, Some(1));
    assert!(folder.read("fabcheck-probe.prom").contains("rule=\"nvlink-down\""));
    assert!(folder.path("fabcheck-probe").is_dir());
}

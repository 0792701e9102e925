//! The command line, scenario errors and nodes.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::driver::*;
use crate::support::{FABSIM, fabsim, program, shell, text};

#[test]
fn every_machine_starts_and_the_exit_code_is_the_commands() {
    let names = text(&Command::new(FABSIM).arg("--machines").output().unwrap().stdout);
    let simulated: Vec<_> = names.lines().filter(|name| *name != "forwarded-4").collect();
    assert!(simulated.len() >= 13);
    for name in simulated {
        let output = shell(&format!("machine = '{name}'"), "echo $FABCHECK_SYSROOT; exit 7");
        assert_eq!(output.status.code(), Some(7), "{}", text(&output.stderr));
        assert!(!fs::exists(text(&output.stdout).trim()).unwrap(), "the system tree is removed");
    }
}

#[test]
fn every_stored_scenario_loads() {
    for entry in fs::read_dir("../../fixtures/scenarios").unwrap() {
        let output = Command::new(FABSIM).arg(entry.unwrap().path()).args(["--", "true"]).output().unwrap();
        assert!(
            output.status.success() || text(&output.stderr).contains("needs a real GPU"),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_bad_scenario_is_refused_with_its_cause() {
    let fault = |fields| format!("machine = 'h100-bridged-4'; nodes = 2; fault = [{{ {fields} }}]");
    let cases = [
        ("machine = 'h900'".into(), "unknown machine `h900`"),
        ("machine = 'l40s-8'; nosie = 0.1".into(), "line 2"),
        ("machine = 'l40s-8'; driver = 'new'".into(), "`new` is not a version"),
        ("machine = 'h200-vm-1'; limits.cpus = 17".into(), "must be 1 to 16"),
        ("machine = 'l40s-8'; granted = [8]".into(), "no GPU 8"),
        ("machine = 'l40s-8'; files = { '/../x' = '' }".into(), "without `..`"),
        (
            "machine = 'gb200-4'; fault = [{ kind = 'hang', in = 'copy', nics = ['mlx5_0'] }]".into(),
            "only a collective",
        ),
        (fault("kind = 'melt'"), "unknown variant `melt`"),
        (fault("kind = 'busy', gpus = [4]"), "no GPU 4"),
        (fault("kind = 'busy', factor = 0.5"), "takes no `factor`"),
        (fault("kind = 'slow', path = 'peer'"), "needs `factor`"),
        (fault("kind = 'corrupt', path = 'peer', after = 'soon'"), "soon"),
        (fault("kind = 'nic-down', nics = ['mlx5_0']"), "no NIC `mlx5_0`"),
        (fault("kind = 'nic-down'"), "no data port"),
        (fault("kind = 'bad-cell', at = 1.5"), "must be 0 to 1"),
        (fault("kind = 'wrong-arithmetic', sm = 114"), "must be below 114"),
        (fault("kind = 'corrupt', path = 'memory'"), "only `slow`"),
        (fault("kind = 'acs', only_at_full_power = true"), "takes no `only_at_full_power`"),
        (fault("kind = 'absent', node = 2"), "no node 2"),
        (fault("kind = 'fabric-manager-down'"), "no NVSwitch"),
        (fault("kind = 'pcie-link', gen = 3, at = 'upstream'"), "no switch above"),
    ];
    for (scenario, cause) in cases {
        let output = shell(&scenario, "true");
        let stderr = text(&output.stderr);
        assert!(
            output.status.code() == Some(2) && stderr.contains("scenario.toml") && stderr.contains(cause),
            "{stderr}"
        );
    }
}

#[test]
fn each_node_gets_a_copy_and_the_first_speaks() {
    let folder = TempDir::new().unwrap();
    let faults = "fault = [{ kind = 'absent', node = 2 }, { kind = 'software', env = { A = 'odd' }, node = 3 }]";
    let mut command = fabsim(folder.path(), &format!("machine = 'h200-vm-1'; nodes = 4; env.A = 'usual'; {faults}"));
    command.args(["sh", "-c", "echo $(uname -n) $RANK/$WORLD_SIZE $A; exit $((RANK + 3))"]).env("FABSIM_LOGS", ".");
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(3), "node0 0/4 usual\n".into()));
    let log = |node| fs::read_to_string(folder.path().join(format!("node{node}.out"))).ok();
    assert_eq!([log(1), log(2), log(3)], [Some("node1 1/4 usual\n".into()), None, Some("node3 3/4 odd\n".into())]);
}

#[test]
fn a_node_may_have_several_tasks() {
    let folder = TempDir::new().unwrap();
    let mut command = fabsim(folder.path(), "machine = 'a100-sxm-4'; nodes = 2; tasks_per_node = 4");
    command.args(["sh", "-c", "echo $(uname -n) $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE"]);
    assert_eq!(text(&command.env("FABSIM_LOGS", ".").output().unwrap().stdout), "node0 0/8 0/4\n");
    assert_eq!(fs::read_to_string(folder.path().join("node1.2.out")).unwrap(), "node1 6/8 2/4\n");
}

#[test]
fn the_master_port_is_taken_and_the_next_is_free() {
    let program = program(|_| {
        let (address, port) =
            (env::var("MASTER_ADDR").unwrap(), env::var("MASTER_PORT").unwrap().parse::<u16>().unwrap());
        [port, port + 1].map(|port| TcpListener::bind((address.as_str(), port)).is_ok())
    });
    assert_eq!(program.run("machine = 'h200-vm-1'; nodes = 1", ""), json!([false, true]));
}

#[test]
fn under_a_launcher_the_node_follows_the_rank() {
    let cases: [(_, &[_], _); 5] = [
        ("nodes = 4", &[("OMPI_COMM_WORLD_RANK", "2"), ("OMPI_COMM_WORLD_SIZE", "4")], "node2"),
        ("", &[("SLURM_PROCID", "3"), ("SLURM_STEP_NUM_TASKS", "4")], "node3"),
        ("", &[("PMI_RANK", "1"), ("PMI_SIZE", "2"), ("SLURM_PROCID", "3"), ("SLURM_STEP_NUM_TASKS", "4")], "node1"),
        ("nodes = 2", &[("RANK", "9"), ("WORLD_SIZE", "16")], "node1"),
        ("nodes = 1", &[("RANK", "7"), ("WORLD_SIZE", "8")], "node0"),
    ];
    for (nodes, variables, name) in cases {
        let folder = TempDir::new().unwrap();
        let mut command = fabsim(folder.path(), &format!("machine = 'h200-vm-1'; {nodes}"));
        let output = command
            .args(["sh", "-c", "echo $(uname -n)$MASTER_PORT"])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        assert_eq!(text(&output.stdout).trim(), name);
    }
}

#[test]
fn a_signal_reaches_the_command() {
    let folder = TempDir::new().unwrap();
    let mut command = fabsim(folder.path(), "machine = 'h200-vm-1'");
    let mut child = command.args(["sh", "-c", "echo; exec sleep 60"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next();
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().code(), Some(128 + libc::SIGTERM));
}

#[test]
fn the_statistics_count_a_process_that_was_killed() {
    let program = program(|_| {
        let gpu = gpus(3)[0];
        gpu.copy(gpu.alloc(1 << 30), gpu.pin(1 << 30), 1 << 30);
        gpu.sync();
        unsafe { libc::raise(libc::SIGKILL) }
    });
    program.command("machine = 'hgx-h100-8'", "").env("FABSIM_STATS", "stats").output().unwrap();
    let stats: Value = serde_json::from_slice(&fs::read(program.folder.path().join("stats")).unwrap()).unwrap();
    assert_eq!(stats["contexts"], 3);
    crate::support::assert_near(&stats["gpu_seconds"], 1.0737 / 55.1);
    assert!(stats["modelled_seconds"].as_f64().unwrap() > 1.0);
}

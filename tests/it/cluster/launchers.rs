//! Simulated nodes under real launchers. `.ci/launchers` installs those and runs these tests.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::simulated::slingshot;
use crate::support::{FABCHECK, Folder, Ran, fabsim};

const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -np";
const MPICH: &str = "mpiexec.mpich -launcher fork -hosts 127.0.0.1 -np";
const SLOW_NODE: &str = "kind = 'slow', path = 'net', factor = 0.2, node = 1";

/// `launch` ends where the task's command begins.
fn launch(folder: &Folder, launch: &str, scenario: &str, args: &str) -> Ran {
    folder.write("scenario.toml", scenario);
    let mut words = launch.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(fabsim()).args(["scenario.toml", "--", FABCHECK]).args(args.split_whitespace());
    // The names of the private Slurm's nodes do not resolve, and the port must be one that is free.
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    command.env("FABCHECK_LEADER", free.to_string()).current_dir(folder.path("")).stdin(Stdio::null());
    Ran::from(&mut command)
}

/// The launcher kills the job at its first non-zero exit, so the files show that rank 0 had finished by then.
fn finds_the_slow_node(line: &str, name: &str) {
    let folder = Folder::new();
    let ran = launch(&folder, line, &slingshot(3, &[]), "cluster --format json");
    ran.report().assert("pass", &[], &[]);
    assert_eq!((ran.code, &ran.report().0["cluster"]["launcher"]), (Some(0), &name.into()));

    let ran = launch(&folder, line, &slingshot(3, &[SLOW_NODE]), "cluster --out all.json --bad-nodes bad");
    assert_eq!((ran.code, folder.read("bad")), (Some(1), "node1\n".into()), "{}", ran.stderr);
    folder.run("report all.json --format json").report().assert("fail", &["low-bandwidth"], &["node:node1"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi() {
    finds_the_slow_node(&format!("{OPEN_MPI} 3"), "Open MPI");
}

#[test]
#[ignore = "needs MPICH"]
fn mpich() {
    finds_the_slow_node(&format!("{MPICH} 3"), "MPICH");
}

#[test]
#[ignore = "needs .ci/private-slurm"]
fn slurm() {
    finds_the_slow_node("srun --nodes 3 --kill-on-bad-exit", "Slurm");
}

#[test]
#[ignore = "needs .ci/private-slurm"]
fn slurm_names_the_node_that_never_joins() {
    let scenario = slingshot(3, &["kind = 'absent', node = 2"]);
    let report =
        launch(&Folder::new(), "srun --nodes 3", &scenario, "cluster --format json --join-timeout 8s").report();
    report.assert("inconclusive", &["ranks-not-joined"], &[]);
    assert_eq!(report.0["findings"][0]["subjects"], serde_json::json!(["node:node2"]));
}

#[test]
#[ignore = "needs Open MPI"]
fn nccl_takes_one_task_a_gpu() {
    let args = "nccl all_gather -b 1G -e 1G -g 1 --format json";
    let report = launch(&Folder::new(), &format!("{OPEN_MPI} 4"), &slingshot(1, &[]), args).report();
    report.assert("pass", &[], &[]);
    let members = report.0["cluster"]["members"].as_array().unwrap();
    let gpus: std::collections::HashSet<_> = members.iter().map(|it| it["profile"]["gpus"].to_string()).collect();
    assert_eq!((gpus.len(), &report.0["cluster"]["trials"][0]["shares"][3]["results"][0]["ranks"]), (4, &4.into()));
}

/// Both launchers take two names of this machine for two hosts, and start their helpers through a stand-in for ssh.
#[test]
#[ignore = "needs Open MPI and MPICH"]
fn mpirun_across_hosts_needs_no_leader() {
    let folder = Folder::new();
    folder.write("scenario.toml", slingshot(2, &[])).write("here", "#!/bin/sh\nshift\nexec sh -c \"$*\"\n");
    std::fs::set_permissions(folder.path("here"), PermissionsExt::from_mode(0o755)).unwrap();
    let agent = folder.path("here").display().to_string();
    let open_mpi = format!("{OPEN_MPI} 2 --mca plm_rsh_agent {agent} --mca rtc ^hwloc --host 127.0.0.3,127.0.0.4");
    for line in [&open_mpi, "mpiexec.mpich -launcher fork -hosts 127.0.0.3,127.0.0.4 -np 2"] {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(fabsim()).args([
            "scenario.toml",
            "--",
            FABCHECK,
            "nccl",
            "-v",
            "--join-timeout",
            "20s",
        ]);
        let ran = Ran::from(command.current_dir(folder.path("")).stdin(Stdio::null()));
        assert!(
            ran.code == Some(0) && ran.stdout.contains("# Avg bus bandwidth"),
            "{line}: {}{}",
            ran.stdout,
            ran.stderr
        );
        assert!(
            !ran.stderr.contains("did not name rank 0") && !ran.stderr.contains("led by 127.0.0.1"),
            "{}",
            ran.stderr
        );
    }
}

//! fabcheck under the names of nccl-tests' programs.

mod public_scripts;
mod readers;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use itertools::Itertools;
use serde_json::Value;

use crate::support::{Folder, Ran};

const FOUR: &str = "machine = 'a100-sxm-4'\nnccl = '2.28.3'";

fn run(scenario: &str, variables: &[(&str, &str)], line: &str) -> Ran {
    Ran::from(Folder::new().linked(scenario, line).envs(variables.iter().copied()))
}

fn rows(ran: &Ran) -> Vec<Vec<&str>> {
    ran.stdout.lines().filter(|line| line.starts_with(' ')).map(|row| row.split_whitespace().collect()).collect()
}

#[test]
fn every_flag_gives_right_results() {
    for line in [
        "all_reduce_perf -t 2 -g 2 -p 1 -z 1 -a 3",
        "all_gather_perf -g 4 -m 3 -u 1 -z 2 -d half",
        "reduce_scatter_perf -t 4 -G 2 -R 2 -c 40",
        "broadcast_perf -g 3 -r 2 -R 1 -z 3 --timeout 30",
        "scatter_perf -g 4 -r 1 -c 3 --layout process-per-gpu -z 1",
        "hypercube_perf -g 4 -G 1 -m 2",
        "alltoallv_perf -g 3 -C 1 -c 2",
    ] {
        let ran = run(FOUR, &[], &format!("{line} -b 1K -e 1M -f 32 -n 3"));
        assert!(ran.code == Some(0) && readers::dcgm(&ran.stdout).is_some(), "{line}: {}{}", ran.stdout, ran.stderr);
        assert_eq!(rows(&ran).iter().map(|row| row[row.len() - 5]).collect_vec(), ["0"; 3], "{line}");
    }
}

#[test]
fn a_fault_gives_the_exit_code_of_nccl_tests() {
    for (fault, program, code) in [
        ("kind = 'corrupt', path = 'collective', gpus = [1]", "hypercube_perf", 7),
        ("kind = 'corrupt', path = 'collective', graph = true", "alltoallv_perf -G 1", 7),
        ("kind = 'slow', path = 'collective', factor = 0.3", "all_reduce_perf -b 1G -e 1G", 7),
        ("kind = 'hang', in = 'collective', every = 9", "all_reduce_perf -T 1", 4),
        ("kind = 'software', env = { NCCL_SOCKET_IFNAME = 'none' }", "all_reduce_perf", 3),
        ("kind = 'no-nccl'", "all_reduce_perf", 1),
    ] {
        let ran = run(&format!("{FOUR}\nfault = [{{ {fault} }}]"), &[], &format!("{program} -g 4 --skip isolate"));
        assert_eq!(ran.code, Some(code), "{fault}: {}{}", ran.stdout, ran.stderr);
        assert_eq!(ran.stdout.contains("# Avg bus bandwidth"), code == 7, "{}", ran.stdout);
        assert!(ran.stdout.lines().all(|line| line.starts_with([' ', '#'])), "{}", ran.stdout);
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (args, variable, message) in [
        ("-R 2 -D 1", None, "-D (--device_implementation)"),
        ("-x 2", None, "-x (--cta_policy)"),
        ("-o mulsum", None, "mulsum"),
        ("-G 1 -z 1", None, "-z 1 cannot go with -G"),
        ("-J out.txt", None, "-J out.txt"),
        ("-g 3", None, "power of two"),
        ("", Some(("NCCL_TESTS_NEW_THING", "1")), "NCCL_TESTS_NEW_THING"),
        ("", Some(("NCCL_TESTS_DEVICE", "4")), "NCCL_TESTS_DEVICE=4"),
    ] {
        run(FOUR, variable.as_slice(), &format!("hypercube_perf {args}")).assert_refused(message);
    }
    run(&FOUR.replace("2.28.3", "2.21.5"), &[], "all_reduce_perf -R 2").assert_refused("-R 2 needs NCCL 2.27");
}

#[test]
fn the_average_may_fall_a_tenth_under_its_floor() {
    let average = readers::azure(&run(FOUR, &[], "all_reduce_perf -g 4").stdout).unwrap();
    for (factor, code, word) in [(1.1, 0, " OK"), (1.12, 7, " FAILED")] {
        let ran = run(FOUR, &[("NCCL_TESTS_MIN_BW", &(average * factor).to_string())], "all_reduce_perf -g 4");
        let footer = ran.stdout.lines().find(|line| line.contains("Avg bus")).unwrap();
        assert!(ran.code == Some(code) && footer.ends_with(word), "{}", ran.stdout);
    }
}

#[test]
fn a_split_measures_each_rail_and_rank_zero_prints_for_all() {
    let job = "machine = 'hgx-a100-8'\nnodes = 2\ntasks_per_node = 4";
    let [whole, split] =
        ["0x0", "0x3"].map(|mask| run(job, &[("NCCL_TESTS_SPLIT_MASK", mask)], "all_gather_perf -b 2G -e 2G"));
    let [together, on_a_rail] = [&whole, &split].map(|ran| readers::azure(&ran.stdout).unwrap());
    assert!((20.0..30.0).contains(&on_a_rail) && together > 2.0 * on_a_rail, "{}", split.stdout);
    assert!(split.code == Some(0) && split.stdout.contains("#  Rank  7 Group  3 Pid"), "{}", split.stdout);
    let wrong = format!("{job}\nfault = [{{ kind = 'corrupt', path = 'collective', node = 1, gpus = [2] }}]");
    let ran = run(&wrong, &[("NCCL_TESTS_SPLIT", "MOD 4")], "all_gather_perf");
    assert!(ran.code == Some(7) && rows(&ran)[0][8] != "0", "{}", ran.stdout);
}

#[test]
fn the_first_gpu_follows_cuda_and_the_variable() {
    let variables =
        [("CUDA_DEVICE_ORDER", "PCI_BUS_ID"), ("CUDA_VISIBLE_DEVICES", "3,1,2"), ("NCCL_TESTS_DEVICE", "1")];
    let ran = run(FOUR, &variables, "all_reduce_perf --format json");
    assert_eq!(ran.report().facts("collectives")[0]["gpus"], serde_json::json!([1]));
}

#[test]
fn json_holds_every_cycle_and_no_secret_and_overwrites_nothing() {
    let folder = Folder::new();
    folder.write("out.json", "{}");
    let mut command = folder.linked(FOUR, "all_reduce_perf -g 2 -N 3 -n 5 -I 1 -K 1 -J out.json --out bundle.json");
    let ran = Ran::from(command.envs([("HF_TOKEN", "made-up-secret"), ("NCCL_BUFFSIZE", "4194304")]));
    assert_eq!(rows(&ran).iter().map(Vec::len).collect_vec(), [21; 3]);
    let text = folder.read("out.json.0");
    let json: Value = serde_json::from_str(&text).unwrap();
    assert!(
        folder.read("out.json") == "{}" && !text.contains("made-up-secret") && text.contains("NCCL_BUFFSIZE=4194304")
    );
    assert_eq!(json["results"][2]["in_place_per_iter"]["times_us"].as_array().unwrap().len(), 5);
    assert_eq!((&json["out_of_bounds"]["okay"], &json["config"]["devices"][1]["rank"]), (&"true".into(), &1.into()));
    assert_eq!(rows(&folder.run("report bundle.json")).len(), 1);
}

#[test]
fn the_users_log_level_and_files_are_honoured() {
    let logged = |level| run(FOUR, &[("NCCL_DEBUG", level)], "all_reduce_perf -g 2").stdout;
    assert!(logged("info").contains("NCCL INFO Channel"));
    let brief = logged("VERSION");
    assert!(brief.contains("\nNCCL version 2.") && !brief.contains("NCCL INFO"), "{brief}");
    let folder = Folder::new();
    let variables = [("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_FILE", "log.%h"), ("NCCL_TOPO_DUMP_FILE", "topo.xml")];
    let ran = Ran::from(folder.linked(FOUR, "all_reduce_perf -g 2").envs(variables));
    assert!(!ran.stdout.contains("NCCL INFO") && folder.read("log.node0").contains("Init COMPLETE"));
    assert!(folder.read("topo.xml").contains("<system"));
    let ran = Ran::from(folder.command(Some(FOUR), "nccl").env("NCCL_DEBUG", "INFO"));
    assert!(ran.stderr.contains("NCCL INFO") && !ran.stdout.contains("NCCL INFO"));
}

#[test]
fn alltoallv_follows_a_matrix() {
    let folder = Folder::new();
    folder.write("traffic", "\u{feff}0 4096 100\r\n64 0 0\r\n8192 32 16\r\n");
    let with = |args| Ran::from(folder.linked(FOUR, args).env("NCCL_TESTS_ALLTOALLV_MATRIX_FILE", "traffic"));
    let ran = with("alltoallv_perf -g 3");
    assert_eq!((ran.code, rows(&ran)[0][0], rows(&ran)[0][8]), (Some(0), "8256", "0"), "{}", ran.stdout);
    with("alltoallv_perf -g 4").assert_refused("has 3 rows");
    with("alltoallv_perf -g 3 -b 1K -e 1K").assert_refused("at least 8256");
}

#[test]
fn explain_reads_what_was_printed() {
    let folder = Folder::new();
    let scenario = format!("{FOUR}\nfault = [{{ kind = 'corrupt', path = 'collective' }}]");
    folder.write("job.log", run(&scenario, &[], "all_reduce_perf -g 4 --skip isolate").stdout);
    assert_eq!(folder.run("explain job.log --format json").report().rules(), ["data-corruption"]);
}

#[test]
fn tasks_agree_on_their_rows_whatever_their_groups_types_and_algorithm() {
    let job = format!("{FOUR}\nnodes = 1\ntasks_per_node = 3");
    for (variable, line, count) in [
        (("NCCL_TESTS_SPLIT", "MOD 2"), "broadcast_perf -r all", 1),
        (("NCCL_ALGO", "Tree"), "all_reduce_perf -z 1", 1),
        (("NCCL_DEBUG", ""), "all_reduce_perf -d all", 10),
    ] {
        let ran = run(&job, &[variable], &format!("{line} -b 1M -e 1M -n 2"));
        assert_eq!((ran.code, rows(&ran).len()), (Some(0), count), "{line}: {}", ran.stdout);
        let hosts = ran.stdout.split(" on ").skip(1).filter(|rest| !rest.starts_with(' '));
        assert_eq!(hosts.collect_vec(), [""; 0]);
    }
}

#[test]
fn a_pods_own_rank_makes_no_job() {
    let ran = run(FOUR, &[("RANK", "1"), ("WORLD_SIZE", "4"), ("JOB_COMPLETION_INDEX", "1")], "all_reduce_perf");
    assert_eq!((ran.code, rows(&ran).len()), (Some(0), 1), "{}", ran.stderr);
}

#[test]
fn an_endless_sweep_prints_as_it_goes_and_ends_with_its_reader() {
    let folder = Folder::new();
    let mut child = folder.linked(FOUR, "all_reduce_perf -g 2 -N 0").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line.starts_with(' ')).take(5).count(), 5);
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

//! The arguments and variables with which public scripts run nccl-tests, and the readers of what it prints.

use super::readers::{aws, azure, dcgm, gcm, gcp, superbench};
use crate::support::{Folder, Ran};

const ONE_PROCESS: &str = "machine = 'hgx-a100-8'";
const ONE_NODE: &str = "machine = 'a100-sxm-4'\nnodes = 1\ntasks_per_node = 4";
const A_TASK_A_GPU: &str = "machine = 'hgx-a100-8'\nnodes = 2\ntasks_per_node = 2";
const A_TASK_A_NODE: &str = "machine = 'hgx-a100-8'\nnodes = 2";

fn run_unchanged(lines: &[(&str, &str)]) {
    for (scenario, line) in lines {
        let (folder, start) =
            (Folder::new(), line.rfind('=').map_or(0, |last| last + line[last..].find(' ').unwrap() + 1));
        let variables = line[..start].split_whitespace().filter_map(|word| word.split_once('='));
        let ran = Ran::from(folder.linked(scenario, &line[start..]).envs(variables));
        let output = &(ran.stdout + &ran.stderr);
        assert!(ran.code == Some(0) && dcgm(output).is_some(), "{line}: {output}");
        let in_place = superbench(output).unwrap_or_else(|| panic!("{line}: {output}"));
        assert_eq!(aws(output), in_place.iter().copied().reduce(f64::max), "{line}");
        assert!(line.contains("half") || gcp(output).as_ref() == Some(&in_place), "{line}: {output}");
        let rows =
            output.lines().filter(|line| line.starts_with(' ')).map(|row| row.split_whitespace().collect::<Vec<_>>());
        let sum: f64 = rows.map(|row| row[7].parse::<f64>().unwrap() + row[11].parse::<f64>().unwrap()).sum();
        let average = azure(output).filter(|_| azure(output) == gcm(output)).unwrap();
        assert!((average - sum / 2.0 / in_place.len() as f64).abs() < 0.01, "{line}: {output}");
    }
}

#[test]
fn those_of_aws() {
    run_unchanged(&[
        (A_TASK_A_GPU, "NCCL_DEBUG=INFO all_reduce_perf -b 8 -e 16G -f 2 -g 1 -c 1 -n 100"),
        (A_TASK_A_GPU, "NCCL_TESTS_SPLIT_MASK=0x0 alltoall_perf -b 8 -e 16G -f 2 -g 1 -c 1 -n 100"),
        (A_TASK_A_NODE, "NCCL_DEBUG=INFO all_reduce_perf -b 8 -e 128M -f 2 -g 8"),
        (ONE_PROCESS, "all_reduce_perf -g 8 -b 256M -e 256M"),
    ]);
}

#[test]
fn those_of_azure() {
    run_unchanged(&[
        (ONE_NODE, "NCCL_TOPO_FILE= all_reduce_perf -b 16G -f 2 -g 1 -e 16G -c 1"),
        (ONE_NODE, "NCCL_DEBUG=WARN all_reduce_perf -b1K -f2 -g1 -e 4G"),
        (ONE_NODE, "NCCL_DEBUG=WARN all_reduce_perf -c 1 -b4G -f2 -g1 -e 4G"),
        (A_TASK_A_GPU, "NCCL_DEBUG=INFO all_reduce_perf -b8 -f 2 -g 1 -e 8G -c 1"),
    ]);
}

#[test]
fn those_of_gcp() {
    let to_files = "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET NCCL_DEBUG_FILE=all_gather_perf-%h-%p.log \
                    NCCL_TOPO_DUMP_FILE=topo.txt all_gather_perf -b 2G -e 8G -f 2 -g 1 -w 5 --iters 20";
    run_unchanged(&[
        (A_TASK_A_GPU, "all_gather_perf -b 8M -e 8G -f 2 -g 1 -w 5 --iters 300 -c 0"),
        (A_TASK_A_GPU, to_files),
        (ONE_PROCESS, "NCCL_DEBUG=INFO all_reduce_perf -b 1M -e 8G -f 2 -g 2 -w 5 --iters 100"),
        (A_TASK_A_GPU, "all_reduce_perf -b 1G -e 8G -f 2 -g 1 -w 5 --iters 40"),
    ]);
}

#[test]
fn those_of_superbench() {
    run_unchanged(&[
        (ONE_NODE, "all_reduce_perf -b 8 -e 8G -f 2 -g 1 -c 0 -n 20 -w 5 -G 0 -d float"),
        (ONE_PROCESS, "all_reduce_perf -b 8 -e 8G -f 2 -g 8 -c 0 -n 20 -w 5 -G 0 -d float"),
        (ONE_NODE, "all_reduce_perf -b 8 -e 16M -f 2 -g 1 -c 0 -n 1000 -w 20 -G 1 -d float"),
        (ONE_PROCESS, "all_reduce_perf -b 8 -e 4G -f 2 -g 4 -c 0 -n 20 -w 5 -G 0 -d float"),
    ]);
}

#[test]
fn those_of_coreweave_dcgm_gcm_and_mlperf() {
    run_unchanged(&[
        (A_TASK_A_GPU, "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT all_reduce_perf -b 512M -e 8G -f 2 -g 1"),
        (A_TASK_A_GPU, "all_reduce_perf -b 16M -e 8G -f 2 -g 1"),
        (ONE_PROCESS, "all_reduce_perf"),
        (ONE_NODE, "NCCL_DEBUG=WARN alltoall_perf -g 1 -b 32M -e 1G -f 2"),
        (ONE_NODE, "all_reduce_perf_mpi -b 51.2M -e 51.2M -d half -G 1"),
    ]);
}

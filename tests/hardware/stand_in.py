#!/usr/bin/env python3
"""Holds fabcheck against nccl-tests on one real GPU. Takes fabcheck's path, and a folder of nccl-tests built with MPI."""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checklist import run_checks

PROGRAMS = "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter hypercube alltoallv".split()
# NCCL refuses two ranks on one GPU unless it takes them for two hosts.
TASK = 'NCCL_TESTS_DEVICE=0 NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK NCCL_SOCKET_IFNAME=lo exec "$@"'
FLAGS = ["-t 1", "-m 4", "-N 5", "-a 3", "-p 1", "-z 1", "-z 2", "-z 3", "-T 30", "-C 1", "-G 3", "-R 1", "-R 2", "-u 1", "-I 1"]


@dataclass
class Programs:
    fabcheck: Path
    peers: Path
    nccl_lib: Path | None

    def both(self, name: str, args: str, tasks: int = 1, env: Mapping[str, str] | None = None) -> tuple[str, str]:
        """What fabcheck prints, and what nccl-tests prints."""
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(tasks), "sh", "-c", TASK, "sh"]
        ours, theirs = (
            run([*(launcher if tasks > 1 else []), str(folder / f"{name}_perf"), *args.split()], env) for folder in (Path.cwd(), self.peers)
        )
        return ours, theirs

    def report(self, args: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(subprocess.run([self.fabcheck, *args.split(), "--format", "json"], stdout=subprocess.PIPE).stdout)
        assert report["verdict"]["status"] == "pass", f"{args}: {report['findings']}"
        return report


def run(command: list[str], env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, timeout=120)
    assert done.returncode == 0, f"{command[-12:]} ended with {done.returncode}: {done.stdout[-900:]}{done.stderr[-400:]}"
    return done.stdout


def rows(output: str) -> list[str]:
    return [line for line in output.splitlines() if re.match(r" +\d+ +\d+ ", line)]


def blank(text: str) -> str:
    return re.sub(r"\d+\.\d+|[1-9]\d{3,}", lambda figure: " " * (len(figure[0]) - 1) + "x", text)


def without_figures(output: str) -> list[str]:
    """The lines from the program's name to the footer. Times and rates are blanked, and keep their last column."""
    lines = output[output.index("# Collective test starting") : output.index("# Avg bus")].splitlines()
    notes = ("# Blocking", "# Per-Iteration", "# Parallel")
    return [(line[:52] + blank(line[52:]) if line in rows(output) else re.sub(r"Pid +\d+", "", line)).rstrip() for line in lines if not line.startswith(notes)]


def same_tables(programs: Programs, cases: list[tuple[str, str, int]], env: Mapping[str, str] | None = None) -> str:
    for name, args, tasks in cases:
        ours, theirs = map(without_figures, programs.both(name, args, tasks, env))
        assert ours == theirs, f"{name} {args}: {next((pair for pair in zip(ours, theirs) if pair[0] != pair[1]), (ours, theirs))}"
    return f"{len(cases)} tables match column for column"


def one_rank(programs: Programs) -> str:
    cases = [(name, "-b 100 -e 2M -f 128", 1) for name in PROGRAMS]
    return same_tables(programs, cases + [("all_reduce", args, 1) for args in ("", "-I 1 -K 2", "-C 1 -c 0", "-d half -o max -i 8M -b 8M")])


def several_ranks(programs: Programs) -> str:
    cases = [(name, "-b 1000 -e 2M -f 1024 -n 2 -r 1", 4 if name in ("hypercube", "alltoallv") else 2) for name in PROGRAMS]
    split = same_tables(programs, [("all_gather", "-b 1M -e 2M -n 2", 4)], {"NCCL_TESTS_SPLIT": "MOD 2"})
    Path("matrix").write_text("100 2000 0\n50 16 7500\n30000 150 200\n")
    matrix = same_tables(programs, [("alltoallv", "-b 1M -e 1M -n 2", 3)], {"NCCL_TESTS_ALLTOALLV_MATRIX_FILE": "matrix"})
    return f"{same_tables(programs, cases)}; split: {split}; matrix: {matrix}"


def speeds(programs: Programs) -> str:
    ratios = {}
    for flags in FLAGS:
        ours, theirs = (rows(output) for output in programs.both("all_reduce", f"-b 256M -e 1G -f 2 -N 3 {flags}"))
        assert all(row.split()[8] == "0" for row in ours), ours
        each = [float(own.split()[6]) / float(peer.split()[6]) for own, peer in zip(ours, theirs, strict=True)]
        ratios[flags] = max((statistics.median(each[size::3]) for size in range(3)), key=lambda ratio: abs(ratio - 1))
    assert all(abs(ratio - 1) <= 0.03 for ratio in ratios.values()), ratios
    return "the furthest algbw of each: " + ", ".join(f"{flags} {ratio:.3f}" for flags, ratio in ratios.items())


def keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: keys(inner) for key, inner in value.items()}
    return [keys(inner) for inner in value[:1]] if isinstance(value, list) else type(value).__name__


def json_file(programs: Programs) -> str:
    programs.both("all_reduce", "-b 1M -e 2M -n 4 -I 1 -J out.json", 2, {"HF_TOKEN": "made-up-secret"})
    ours, theirs = (Path(name).read_text() for name in ("out.json", "out.json.0"))
    assert keys(json.loads(ours)) == keys(json.loads(theirs)), (keys(json.loads(ours)), keys(json.loads(theirs)))
    assert "made-up-secret" in theirs and "made-up-secret" not in ours
    return "the same keys and types, and no secret"


def right_results(programs: Programs, how: str, all_flags: list[str]) -> str:
    calls = 0
    for flags in all_flags:
        for row in programs.report(f"nccl -b 1000 -e 4M -f 64 -n 3 -c 3 {how} {flags}")["nodes"][0]["facts"]["collectives"]:
            assert row["wrong"] in (0, None) and row["time_us"] > 0, f"{flags}: {row}"
            calls += row["checked_calls"]
    return f"{len(all_flags)} sweeps, {calls} checked calls, none wrong"


def flags_in_processes(programs: Programs) -> str:
    return right_results(programs, "--ranks-per-gpu 2 --layout process-per-gpu", FLAGS)


def flags_in_one_process(programs: Programs) -> str:
    assert programs.nccl_lib, "give --nccl-lib, of NCCL 2.30.3 or later"
    more = ["-t 2", "-t 4 -p 1", "-t 2 -G 2 -R 1", "-t 2 -z 1", "hypercube", "hypercube -G 2", "alltoallv -m 2", "all_gather -u 3 -d half"]
    return right_results(programs, f"--ranks-per-gpu 4 --nccl-lib {programs.nccl_lib}", FLAGS + more)


def logs(programs: Programs) -> str:
    for level, wanted in [("VERSION", "NCCL version 2."), ("WARN", "NCCL version 2."), ("INFO", "Init COMPLETE")]:
        for output in programs.both("all_reduce", "", 1, {"NCCL_DEBUG": level}):
            assert wanted in output and ("NCCL INFO" in output) == (level == "INFO"), f"{level}: {output}"
    env = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "log.%h.%p", "NCCL_TOPO_DUMP_FILE": "topo.xml"}
    assert "NCCL INFO" not in run([str(Path.cwd() / "all_reduce_perf")], env)
    assert ["Init COMPLETE" in file.read_text() for file in Path.cwd().glob("log.*")] == [True] and "<system" in Path("topo.xml").read_text()
    return "each level and both files arrive"


def paths(programs: Programs) -> str:
    seen = []
    for how in ["", "--ranks-per-gpu 2"] + [f"--ranks-per-gpu 2 --nccl-lib {lib} --soak 5s" for lib in [programs.nccl_lib] if lib]:
        checks = programs.report(f"run --no-bundle --all-paths {how}")["checks"]
        seen += [f"\n  [{how[:17]}] {it['name']} {it['status']}: {it['reason']}" for it in checks if re.match("path-|checked-calls|soak", it["name"])]
    return "".join(seen)


def wall_times(programs: Programs) -> str:
    def median_s(command: list[str]) -> float:
        times = []
        for _ in range(5):
            started = time.perf_counter()
            run(command)
            times.append(time.perf_counter() - started)
        return statistics.median(times)

    ours, theirs = (median_s([str(folder / "all_reduce_perf"), *"-b 8 -e 1G -f 2".split()]) for folder in (Path.cwd(), programs.peers))
    return f"{ours:.2f} s against {theirs:.2f} s"


CHECKS: list[Callable[[Programs], str]] = [
    one_rank, several_ranks, speeds, json_file, flags_in_processes, flags_in_one_process, logs, paths, wall_times,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fabcheck", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("checks", nargs="*", help=", ".join(check.__name__ for check in CHECKS))
    parser.add_argument("--nccl-lib", type=lambda path: Path(path).resolve(), help="NCCL 2.30.3 or later")
    options = parser.parse_intermixed_args()
    programs = Programs(options.fabcheck.resolve(), options.peers.resolve(), options.nccl_lib)
    run_checks(CHECKS, options.checks, programs, {f"{name}_perf": programs.fabcheck for name in PROGRAMS})


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""What a real GPU must show before a release. Takes fabcheck's path, and optionally the names of the checks to run."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

COLLECTIVES = "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter".split()
Report = dict[str, Any]


@dataclass
class Machine:
    fabcheck: Path
    runs: int
    soak: str
    nccl_lib: Path | None

    def start(self, args: str, env: Mapping[str, str] | None = None) -> subprocess.Popen[str]:
        command = [str(self.fabcheck), *args.split(), "--format", "json"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, **(env or {})})

    def judge(self, args: str, env: Mapping[str, str] | None = None) -> Report:
        return finish(self.start(args, env))

    def passes(self, args: str) -> Report:
        report = self.judge(args)
        assert report["verdict"]["status"] == "pass", f"{args}: {report['findings']}"
        return report


def finish(process: subprocess.Popen[str]) -> Report:
    report: Report = json.loads(process.communicate(timeout=3600)[0])
    pids = [end["pid"] for node in report["nodes"] for attempt in node["attempts"] for end in attempt["workers"]]
    assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()], "a worker is still there"
    return report


def signal_last_worker(process: subprocess.Popen[str], after_s: float, which: signal.Signals) -> tuple[Report, float]:
    time.sleep(after_s)
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1]), which)
    sent = time.monotonic()
    return finish(process), time.monotonic() - sent


def in_a_row(machine: Machine) -> str:
    for _ in range(machine.runs):
        machine.passes("run --no-bundle")
    return f"{machine.runs} runs passed"


def baseline(machine: Machine) -> str:
    machine.passes("run --out baseline.json")
    for _ in range(10):
        machine.passes("run --no-bundle --baseline baseline.json")
    return "10 runs raised no regression"


def records(machine: Machine) -> str:
    reports = [machine.passes(f"{command} --record log") for command in ["probe", "run"] * 6]
    compared = [check["status"] for report in reports for check in report["checks"] if check["name"] == "previous-record"]
    assert compared == ["skipped"] + ["pass"] * 11, compared
    [gpu] = reports[0]["nodes"][0]["facts"]["gpus"]
    query = ["nvidia-smi", "--query-gpu=serial,name,driver_version,vbios_version", "--format=csv,noheader"]
    serial, name, driver, vbios = subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip().split(", ")
    [part] = machine.passes("history log")["history"]["parts"]
    assert part["identity"]["serial"] == serial and part["trends"], part
    order = f"[inventory]\ngpu_model = '{name}'\ndriver = '>={driver}'\nvbios = '{vbios}'\necc = true\nnccl = '>=2.18'\n"
    Path("order.toml").write_text(order)
    machine.passes("probe --policy order.toml")
    Path("order.toml").write_text(order.replace(f">={driver}", f">{driver}"))
    assert machine.judge("probe --policy order.toml")["findings"][0]["rule"] == "inventory-policy"
    return f"12 records and their history passed; part {gpu['part_number']}, module {gpu['module_id']}"


def busy_host(machine: Machine) -> str:
    machine.passes("run --out quiet.json")
    churn = "a = bytearray(1 << 28); b = bytearray(1 << 28)\nwhile True: a[:] = b"
    others = [subprocess.Popen([sys.executable, "-c", churn]) for _ in range(len(os.sched_getaffinity(0)) - 1)]
    try:
        verdicts = [machine.judge("run --no-bundle --baseline quiet.json")["verdict"] for _ in range(10)]
    finally:
        for other in others:
            other.kill()
            other.wait()
    assert all(verdict["status"] == "pass" or verdict["summary"].startswith("host-busy") for verdict in verdicts), verdicts
    assert not [verdict for verdict in verdicts if any(part.startswith("gpu") for part in verdict["suspects"])], verdicts
    return f"beside {len(others)} processes: {dict(Counter(verdict['status'] for verdict in verdicts))}; {verdicts[-1]['summary']}"


def one_process(machine: Machine) -> str:
    assert machine.nccl_lib, "give --nccl-lib, of NCCL 2.30.3 or later"
    seen = []
    for ranks in (2, 4, 8):
        node = machine.passes(f"run --no-bundle --ranks-per-gpu {ranks} --nccl-lib {machine.nccl_lib}")["nodes"][0]
        layouts = [attempt["job"].get("layout") for attempt in node["attempts"]]
        assert "single-process" in layouts and "process-per-gpu" in layouts, layouts
        rows, [log] = ([it for it in node["facts"][kind] if layouts[it["origin"]] == "single-process"] for kind in ("collectives", "transports"))
        assert rows and all(row["wrong"] == 0 and row["ranks"] == ranks for row in rows), rows
        assert log["p2p"] > 0 and (log["shm"], log["net"], log["ranks"], log["init_complete"]) == (0, 0, ranks, True), log
        seen.append(f"{ranks} ranks: {len(rows)} right results over {log['p2p']} P2P connections")
    sweep = machine.start(f"nccl -b 1M -e 9M -i 4096 -n 200 --ranks-per-gpu 4 --stall 2s --startup 10s --nccl-lib {machine.nccl_lib}")
    report, seconds = signal_last_worker(sweep, 5, signal.SIGSTOP)
    assert (report["findings"][0]["rule"], report["verdict"]["status"]) == ("collective-timeout", "fail"), report["findings"]
    machine.passes("run --no-bundle")
    return "; ".join([*seen, f"stopped, after {seconds:.1f} s: {report['findings'][0]['message']}"])


def soak(machine: Machine) -> str:
    report = machine.passes(f"run --no-bundle --soak {machine.soak}")
    return "; ".join(check["reason"] for check in report["checks"] if check["name"] in ("soak", "data", "products"))


def pulses(machine: Machine) -> str:
    [telemetry] = machine.passes("gpu --gpus 0 --soak 10s --pulse")["nodes"][0]["facts"]["telemetry"]
    watts = [sample["power_w"] for sample in telemetry["samples"][4:]]
    assert min(watts) < 0.7 * max(watts), watts
    return f"NVML's readings swung between {min(watts):.0f} and {max(watts):.0f} W"


def stopped_worker(machine: Machine) -> str:
    report, seconds = signal_last_worker(machine.start("run --soak 30s --stall 2s --out stopped.json"), 3, signal.SIGSTOP)
    assert report["verdict"]["status"] == "fail" and report["findings"][0]["rule"] == "driver-hang", report["findings"]
    assert json.loads(Path("stopped.json").read_text())["verdict"] == report["verdict"] and seconds < 6
    machine.passes("run --no-bundle")
    return f"after {seconds:.1f} s: {report['findings'][0]['message']}"


def lost_rank(machine: Machine) -> str:
    seen = []
    shared_before = set(Path("/dev/shm").iterdir())
    for which, rule in [(signal.SIGSTOP, "collective-timeout"), (signal.SIGKILL, "worker-crash")]:
        sweep = machine.start("nccl -b 1K -e 9K -i 4 -n 5 --ranks-per-gpu 3 --stall 2s")
        report, seconds = signal_last_worker(sweep, 5, which)
        finding = report["findings"][0]
        assert (finding["rule"], finding["severity"]) == (rule, "fail") and "rank 2" in finding["message"], report["findings"]
        assert seconds < 8 and set(Path("/dev/shm").iterdir()) == shared_before
        seen.append(f"after {seconds:.1f} s: {finding['message']}")
    return "; ".join(seen)


def collectives(machine: Machine) -> str:
    sweeps = [f"{name} -b 100 -e 2M -f 128 -r 1 --ranks-per-gpu {ranks}" for name in COLLECTIVES for ranks in (2, 3, 4)]
    return right_results(machine, sweeps)


def types(machine: Machine) -> str:
    return right_results(machine, [f"all_reduce -b 64K -e 64K -d all -o all --ranks-per-gpu {ranks}" for ranks in (1, 2, 3)])


def right_results(machine: Machine, sweeps: list[str]) -> str:
    rows = [row for sweep in sweeps for row in machine.passes(f"nccl {sweep} -n 1")["nodes"][0]["facts"]["collectives"]]
    assert all(row["wrong"] == 0 for row in rows if not row["in_place"])
    return f"{len(sweeps)} sweeps, {sum(row['wrong'] == 0 for row in rows)} checked results, none wrong"


def setup_errors(machine: Machine) -> str:
    for name, value, rule in [("NCCL_SOCKET_IFNAME", "hsn", "socket-interface"), ("NCCL_NET", "AWS Libfabric", "net-plugin-missing")]:
        report = machine.judge("run --no-bundle --skip p2p", {name: value})
        assert (report["findings"][0]["rule"], report["verdict"]["action"]) == (rule, "fix-config"), report["findings"]
    return "both got their rule ids"


def memory(machine: Machine) -> str:
    process, peak = machine.start("run --out memory.json"), "0"
    # The report is small enough for the pipe to hold it.
    while process.poll() is None:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
        peak = status.get("VmHWM", peak)
        time.sleep(0.01)
    assert finish(process)["verdict"]["status"] == "pass" and int(peak.split()[0]) < 30_000
    cut = machine.passes("nccl -b 16G -e 1024G -f 4 -n 1")
    assert "do not fit" in json.dumps(cut["findings"])
    return f"the parent peaked at {peak.strip()}; sizes that do not fit were cut"


def sanitizer(machine: Machine) -> str:
    traffic = ["ERROR SUMMARY: 0 errors", "every byte right"]
    gpu = ["SUMMARY: 0 (errors|hazards)", "SMs right", "every bit right"]
    for options, args, wanted in [
        ("", "run --no-bundle --skip nccl", traffic),
        # NCCL probes for features with calls that are meant to fail.
        ("--report-api-errors no", "run --no-bundle --skip gpu,p2p", traffic),
        ("--tool memcheck", "gpu --soak 2s", [*gpu, "cuBLASLt exact"]),
        # cuBLASLt's own kernels are too slow under synccheck.
        ("--tool synccheck --kernel-name kns=fc_", "gpu", [*gpu, "cuBLASLt exact"]),
        # Only this kernel has shared memory to race in. racecheck makes cuBLASLt's kernels fault, so `run` leaves them out.
        ("--tool racecheck --kernel-name kns=fc_sm_shared", "run --no-bundle --skip nccl", [*gpu, "every byte right"]),
    ]:
        command = ["compute-sanitizer", *options.split(), "--target-processes", "all", str(machine.fabcheck), *args.split(), "--stall", "2m"]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        assert all(re.search(words, output) for words in wanted), f"{options} {args}: {output}"
    return "0 errors"


def two_nodes(machine: Machine) -> str:
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    task = 'NCCL_HOSTID=host${OMPI_COMM_WORLD_RANK:-$RANK} NCCL_SOCKET_IFNAME=lo exec "$0" cluster --out "$1"'
    seen = []
    for launcher in ("mpirun --allow-run-as-root --oversubscribe -np 2", "torchrun --nproc-per-node 2 --no-python"):
        name = launcher.split()[0]
        command = [*launcher.split(), "sh", "-c", task, str(machine.fabcheck), f"{name}.json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{name}: {done.stdout[-1400:]}"
        report = json.loads(Path(f"{name}.json").read_text())
        rows = [row for trial in report["cluster"]["trials"] for share in trial["shares"] for row in share["results"]]
        assert rows and all(row["wrong"] == 0 and row["ranks"] == 2 for row in rows), rows
        seen.append(f"{name}: {report['verdict']['status']}, {len(rows)} checked results")
    return "; ".join(seen)


CHECKS: list[Callable[[Machine], str]] = [
    in_a_row, baseline, records, busy_host, one_process, soak, pulses, stopped_worker, lost_rank, collectives, types, setup_errors,
    memory, sanitizer, two_nodes,
]


Subject = TypeVar("Subject")


def run_checks(checks: list[Callable[[Subject], str]], names: list[str], subject: Subject, links: Mapping[str, Path] | None = None) -> None:
    """Runs the named checks, or all, in a new folder that holds the links. Exits with 1 if any fails, and 2 for an unknown name."""
    known = [check.__name__ for check in checks]
    if unknown := [name for name in names if name not in known]:
        print(f"no check is named {', '.join(unknown)}; choose from {', '.join(known)}", file=sys.stderr)
        raise SystemExit(2)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, target in (links or {}).items():
            Path(name).symlink_to(target)
        for check in (check for check in checks if not names or check.__name__ in names):
            started = time.monotonic()
            try:
                print(f"ok   {check.__name__}: {check(subject)} ({time.monotonic() - started:.0f} s)", flush=True)
            except AssertionError as error:
                failures += 1
                print(f"FAIL {check.__name__}: {str(error)[:1500]}", flush=True)
    raise SystemExit(bool(failures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fabcheck", type=Path)
    parser.add_argument("checks", nargs="*", help=", ".join(check.__name__ for check in CHECKS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--soak", default="60s")
    parser.add_argument("--nccl-lib", type=lambda path: Path(path).resolve(), help="for one_process: NCCL 2.30.3 or later")
    options = parser.parse_intermixed_args()
    run_checks(CHECKS, options.checks, Machine(options.fabcheck.resolve(), options.runs, options.soak, options.nccl_lib))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Compares `fabcheck rdma` with perftest on one Soft-RoCE device in a guest, in turns. Only the ratios mean anything."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/guest"))

from guest import Guest, GuestError
from perftest import both_ends

DEVICE = "rxe0"
# Both programs use the port's active MTU, which is 4096.
WRITE_BW = both_ends("ib_write_bw", DEVICE, DEVICE, "-s 1048576 -q 4 -n 16 --report_gbits --output bandwidth")
WRITE_LAT = both_ends("ib_write_lat", DEVICE, DEVICE, "-s 8 -n 1000")
UNITS = {"write": "GB/s", "latency": "ns"}


def perftest_figures(guest: Guest) -> dict[str, float]:
    gigabits = float(guest.output(WRITE_BW, 180).split()[-1])
    # The row starts with the size, the iterations, and the least, greatest and median time in microseconds.
    [row] = [row for row in map(str.split, guest.output(WRITE_LAT, 180).splitlines()) if row[:1] == ["8"]]
    return {"write": gigabits / 8, "latency": float(row[4]) * 1000}


def fabcheck_figures(guest: Guest) -> dict[str, float]:
    entries = json.loads(guest.output(f"NCCL_IB_HCA=={DEVICE} fabcheck rdma --format json", 180))["nodes"][0]["facts"]["rdma"]
    return {name: statistics.median([entry for entry in entries if entry["operation"] == name][0]["samples"]) for name in UNITS}


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.5g} ({min(values):.5g} to {max(values):.5g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fabcheck", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ours: dict[str, list[float]] = defaultdict(list)
    theirs: dict[str, list[float]] = defaultdict(list)
    with Guest({"fabcheck": options.fabcheck}) as guest:
        for _ in range(options.rounds):
            for measure, figures in ((perftest_figures, theirs), (fabcheck_figures, ours)):
                for name, value in measure(guest).items():
                    figures[name].append(value)
    for name, unit in UNITS.items():
        ratio = statistics.median(ours[name]) / statistics.median(theirs[name])
        print(f"{name:8} {unit:5} fabcheck {spread(ours[name])} against perftest {spread(theirs[name])}  {ratio:.3f}")


if __name__ == "__main__":
    try:
        main()
    except GuestError as error:
        raise SystemExit(str(error)) from None

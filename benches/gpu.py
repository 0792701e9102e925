#!/usr/bin/env python3
"""Times `fabcheck gpu` against cuda_memtest on GPU 0, and compares a soak with cuBLAS, which PyTorch drives."""

import argparse
import json
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from peers import Figures, timed

MEMTEST = "--device 0 --disable_all --enable_test 7 --enable_test 10 --num_passes 1 --exit_on_error".split()
SIDE = 8192


def facts_of(name: str, fabcheck: Path, args: str, seconds: Figures) -> dict[str, Any]:
    report = json.loads(timed(name, [fabcheck, *args.split(), "--gpus", "0", "--format", "json"], seconds))
    facts: dict[str, Any] = report["nodes"][0]["facts"]
    return facts


def sustained_cublas_tflops(seconds: float) -> float:
    """The rate in the second half of the time, on normal random values."""
    import torch

    a, b = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    rates, started = [], time.perf_counter()
    while (before := time.perf_counter()) < started + seconds:
        for _ in range(100):
            torch.matmul(a, b.T)
        torch.cuda.synchronize()
        rates.append(100 * 2 * SIDE**3 / (time.perf_counter() - before) / 1e12)
    return float(statistics.median(rates[len(rates) // 2 :]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for binary in ("fabcheck", "cuda_memtest"):
        parser.add_argument(binary, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--soak", type=int, default=60, help="seconds")
    options = parser.parse_args()
    seconds: Figures = defaultdict(list)
    runs = [facts_of("gpu", options.fabcheck, "gpu", seconds) for _ in range(options.rounds)]
    timed("cuda_memtest", [options.cuda_memtest, *MEMTEST], seconds)
    gpu, own, peer = runs[0]["gpus"][0], statistics.median(seconds["gpu"]), seconds["cuda_memtest"][0]
    gbps = statistics.median(sample for facts in runs for sample in facts["memory"][0]["samples_gbps"])
    print(f"{gpu['name']}, {gpu['power_limit_w']:.0f} W")
    print(f"memory covered: {min(facts['memory'][0]['covered_bytes'] for facts in runs) / gpu['memory_bytes']:.2%}")
    print(f"memory speed: {gbps:.0f} GB/s, {gbps / gpu['memory_gbps']:.3f} of the bus")
    print(f"gpu: {own:.3f} s against cuda_memtest's {peer:.1f} s, {peer / own:.1f} times faster", flush=True)

    commands = ("run --no-bundle", "gpu")
    soaks = [facts_of("soak", options.fabcheck, f"{command} --soak {options.soak}", seconds) for command in commands]
    # PyTorch keeps its context, so it comes last.
    cublas = sustained_cublas_tflops(options.soak / 3)
    for command, facts in zip(commands, soaks):
        watts = facts["telemetry"][0]["mean_power_w"]
        print(f"{command} --soak: {watts:.1f} W, {watts / gpu['power_limit_w']:.3f} of the limit")
        for result in (it for it in facts["arithmetic"] if it["company"] == "sustained" and "samples_tflops" in it):
            rate = statistics.median(result["samples_tflops"])
            print(f"  {result['format']} {result['workload']}: {rate:.0f} TFLOP/s, {rate / cublas:.3f} of cuBLAS's {cublas:.0f} in bf16")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Plants one fault at a time on a real GPU, and checks that `fabcheck gpu` names it.

fabcheck has no way to plant a fault. This script copies the binary, and adds instructions to the PTX text in the copy.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KERNELS = Path(__file__).resolve().parents[2] / "kernels"
FROM_THE_END = 512 << 20
# The memory is taken as a buffer of this size, and then one of all the rest.
FIRST_BUFFER = 3 << 30
Report = dict[str, Any]


@dataclass
class Plant:
    """Flips bits in a register at one instruction, the first time that one thread gets there."""

    kernel: str
    # Its group `register` is the one to change: after the instruction, or before it if it is a store.
    instruction: str
    occurrence: int
    # PTX that narrows `%plant` to the chosen thread.
    where: str
    mask: int = 1

    def apply(self, ptx: str) -> str:
        start = ptx.index("{", ptx.index(f".entry {self.kernel}(")) + 1
        end = ptx.index("\n}\n", start)
        found = list(re.finditer(self.instruction + r"[^;]*;", ptx[start:end]))[self.occurrence]
        register, is_store = found["register"], found[0].startswith("st.")
        bits = 64 if register.startswith(("%fd", "%rd")) else 32
        condition = self.where.format(**found.groupdict())
        flip = f"\n{condition}\n@%plant xor.b{bits} {register}, {register}, {self.mask};\n@%plant mov.pred %armed, 0;\n"
        at = start + (found.start() if is_store else found.end())
        declare = "\n.reg .pred %armed, %plant;\n.reg .b32 %word;\n.reg .b64 %wide, %size;\nmov.pred %armed, 1;\n"
        return ptx[:start] + declare + ptx[start:at] + flip + ptx[at:]


def in_thread(special_register: str, value: int) -> str:
    return (
        "mov.u32 %word, %tid.x; setp.eq.and.u32 %plant, %word, 37, %armed;"
        f"mov.u32 %word, {special_register}; setp.eq.and.u32 %plant, %word, {value}, %plant;"
    )


def near_the_end(kernel: str) -> str:
    return (
        f"ld.param.u64 %wide, [{kernel}_param_0]; ld.param.u64 %size, [{kernel}_param_1]; add.u64 %wide, %wide, %size;"
        f"sub.u64 %wide, %wide, {FROM_THE_END}; setp.eq.and.u64 %plant, %wide, {{address}}, %armed;"
        f"setp.gt.and.u64 %plant, %size, {FIRST_BUFFER}, %plant;"
    )


@dataclass
class Case:
    name: str
    module: str
    plant: Plant | None
    rule: str | None
    mentions: list[str]


def result_of(instruction: str) -> str:
    return instruction + r"\S*\s+\{?(?P<register>%\w+)"


def arithmetic_cases(module: str, sm: int) -> Iterator[Case]:
    is_sm80 = "sm80" in module
    instructions = {"fp64": "fma.rn.f64", "fp32": "fma.rn.f32", "fp16": "mma.sync", "int8": "mma.sync" if is_sm80 else "dp4a"}
    instructions |= {"tf32": "mma.sync", "bf16": "mma.sync"} if is_sm80 else {}
    both = {name: (instruction, instruction) for name, instruction in instructions.items()} | {"special": ("sqrt.rn", "ex2.approx")}
    for name, (known, random) in both.items():
        for instruction, occurrence, words in [(known, 0, "got known answers wrong"), (random, -1, "disagreed with the other SMs")]:
            plant = Plant(f"fc_sm_{name}", result_of(instruction), occurrence, in_thread("%smid", sm))
            yield Case(f"{name}, {words}", module, plant, "compute-error", [f"SM {sm} {words} in {name}", "4 of 4 replays"])
    plant = Plant("fc_sm_load", result_of("mma.sync"), -1, in_thread("%smid", sm))
    yield Case("the load", module, plant, "compute-error", [f"SM {sm} disagreed"])


def cases(sm: int) -> Iterator[Case]:
    sm70, sm80 = "arithmetic_sm70.ptx", "arithmetic_sm80.ptx"
    yield Case("nothing", sm80, None, None, [])
    for kernel in ("fc_fill", "fc_fill_inverted"):
        plant = Plant(kernel, r"st.global.v2.u64\s+\[(?P<address>%\w+)\], \{(?P<register>%\w+)", 0, near_the_end(kernel), 1 << 13)
        yield Case(f"a bit in {kernel}", "kernels.ptx", plant, "gpu-memory-error", ["1 wrong word", "bits 0x2000", "second read agrees"])
    plant = Plant("fc_sm_shared", r"st.volatile.shared.u64\s+\S+ (?P<register>%\w+)", 0, in_thread("%smid", sm))
    yield Case("a bit of shared memory", sm80, plant, "gpu-memory-error", [f"shared memory of SM {sm} gave 1 wrong word", "byte 296"])
    yield from arithmetic_cases(sm80, sm)
    plant = Plant("fc_product_fill", r"st.global.u32\s+\S+ (?P<register>%\w+)", 0, in_thread("%ctaid.x", 99), 0x8080_8080)
    yield Case("an operand of cuBLASLt", sm80, plant, "compute-error", ["bf16 products by cuBLASLt", "fp8 products by cuBLASLt"])


def volta_cases(sm: int) -> Iterator[Case]:
    yield Case("nothing", "arithmetic_sm70.ptx", None, None, [])
    yield from arithmetic_cases("arithmetic_sm70.ptx", sm)


def standing_in_for_sm80(ptx: str) -> str:
    """Volta's module, with its fp16 kernel under the two names that it lacks. It has no kernels for products."""
    kernel = (KERNELS / "arithmetic_sm70.ptx").read_text()
    start = kernel.index(".visible .entry fc_sm_fp16(")
    kernel = kernel[start : kernel.index("\n}\n", start) + 3]
    empty = "".join(f".visible .entry fc_product_{name}() {{ ret; }}\n" for name in ("fill", "sums", "check"))
    return ptx + kernel.replace("fc_sm_fp16", "fc_sm_bf16") + kernel.replace("fc_sm_fp16", "fc_sm_tf32") + empty


def run(fabcheck: bytes, case: Case, folder: Path) -> Report:
    ptx = (KERNELS / case.module).read_text()
    ptx, args = case.plant.apply(ptx) if case.plant else ptx, ["gpu"]
    replaced = KERNELS / case.module.replace("sm70", "sm80")
    if "sm70" in case.module:
        ptx, args = standing_in_for_sm80(ptx), ["run", "--no-bundle", "--skip", "p2p,rdma,nccl"]
    old, new = replaced.read_bytes(), re.sub(r"//.*|\t", " ", ptx).replace(", ", ",").encode()
    assert old in fabcheck, f"the binary was not built from {replaced}"
    assert len(new) <= len(old)
    copy = folder / "fabcheck"
    copy.write_bytes(fabcheck.replace(old, new.ljust(len(old))))
    copy.chmod(0o755)
    report: Report = json.loads(subprocess.run([copy, *args, "--gpus", "0", "--format", "json"], stdout=subprocess.PIPE).stdout)
    return report


def check(case: Case, report: Report) -> str:
    findings = [it for it in report["findings"] if it["severity"] not in ("info", "warn")]
    assert [(it["rule"], it["severity"], it["subjects"]) for it in findings] == [(case.rule, "fail", ["gpu:0"])] * bool(case.rule), findings
    assert all(words in json.dumps(findings) for words in case.mentions), findings
    if case.module == "kernels.ptx":
        [memory] = report["nodes"][0]["facts"]["memory"]
        assert memory["corruption"]["first_offset_bytes"] == memory["covered_bytes"] - FROM_THE_END + 1, memory
    return str(findings[0]["message"] if findings else report["verdict"]["summary"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fabcheck", type=Path, help="for a GPU from Ada or Hopper on, with cuBLASLt installed")
    parser.add_argument("--sm", type=int, default=77)
    options, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        for case in [*cases(options.sm), *volta_cases(options.sm)]:
            try:
                print(f"ok   {case.module}, {case.name}: {check(case, run(options.fabcheck.read_bytes(), case, Path(folder)))}", flush=True)
            except AssertionError as error:
                failures += 1
                print(f"FAIL {case.module}, {case.name}: {str(error)[:600]}", flush=True)
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()

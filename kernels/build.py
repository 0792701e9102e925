#!/usr/bin/env python3
"""Compiles the kernels to PTX with NVRTC 11.8, whose PTX every supported driver loads."""

import argparse
import ctypes
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Each PTX file, with its source and the oldest GPU that it runs on.
MODULES = {
    "kernels.ptx": ("kernels.cu", 70),
    "arithmetic_sm70.ptx": ("arithmetic.cu", 70),
    "arithmetic_sm80.ptx": ("arithmetic.cu", 80),
}


def load_nvrtc() -> ctypes.CDLL:
    package = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cuda_nvrtc")
    if not package or not package.submodule_search_locations:
        sys.exit("NVRTC is missing: pip install nvidia-cuda-nvrtc-cu11==11.8.89")
    folder = Path(package.submodule_search_locations[0]) / "lib"
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.11.8"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.11.2"))


def strings(items: Sequence[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*items)


def output(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def compile_ptx(source: str, capability: int) -> str:
    nvrtc = load_nvrtc()
    program = ctypes.c_void_p()
    headers = sorted(HERE.glob("*.h"))
    texts, names = strings([it.read_bytes() for it in headers]), strings([it.name.encode() for it in headers])
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (HERE / source).read_bytes(), source.encode(), len(headers), texts, names)
    options = [f"--gpu-architecture=compute_{capability}".encode(), b"--std=c++17"]
    if nvrtc.nvrtcCompileProgram(program, len(options), strings(options)):
        sys.exit(output(nvrtc, program, "ProgramLog"))
    return output(nvrtc, program, "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the committed PTX is out of date")
    check = parser.parse_args().check
    for name, (source, capability) in MODULES.items():
        target, ptx = HERE / name, compile_ptx(source, capability)
        if not check:
            target.write_text(ptx)
        elif target.read_text() != ptx:
            sys.exit(f"{target} is out of date: run kernels/build.py")


if __name__ == "__main__":
    main()

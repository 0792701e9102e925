"""Unpacks the Debian packages that the guest is made of into a cache folder. Nothing is installed."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGES = "qemu-system-x86 seabios busybox-static dash util-linux iproute2 perftest ibverbs-utils ibverbs-providers".split()
MODULES = "virtio_pci virtio_console crc32_generic ib_uverbs rdma_rxe veth bridge sch_netem sch_ingress cls_u32 act_gact".split()


def default_cache() -> Path:
    return Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parents[2] / "target") / "guest"


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def second_words(text: str, first: str) -> list[str]:
    return [words[1] for words in map(str.split, text.splitlines()) if words[:1] == [first]]


def download(folder: Path) -> None:
    output_of("apt-get", "-o", "DPkg::Lock::Timeout=600", "-qq", "update")
    # With an empty status file, apt lists every dependency, whatever this machine has installed.
    nothing_installed = ["-o", "Dir::State::status=/dev/null", "-o", "Dir::Cache::pkgcache="]
    plan = output_of("apt-get", *nothing_installed, "--simulate", "--no-install-recommends", "install", *PACKAGES)
    kernel = second_words(output_of("env", "LC_ALL=C", "apt-cache", "depends", "linux-image-amd64"), "Depends:")[0]
    output_of("apt-get", "-o", "Acquire::Retries=3", "-qq", "download", kernel, *second_words(plan, "Inst"), cwd=folder)


def load_order(modules: dict[str, Path]) -> list[str]:
    """Lists MODULES and what they depend on, each after its dependencies."""
    needs: dict[str, list[str]] = {}
    pending = list(MODULES)
    while pending:
        name = pending.pop()
        listed = re.findall(rb"\0depends=([^\0]*)", modules[name].read_bytes())[0]
        needs[name] = listed.decode().replace(",", " ").split()
        pending += needs[name]
    return list(TopologicalSorter(needs).static_order())


def unpack(folder: Path, root: Path) -> None:
    for package in folder.glob("*.deb"):
        output_of("dpkg", "-x", package, root)
    next(root.glob("boot/vmlinuz-*")).rename(root / "vmlinuz")
    (root / "modules").mkdir()
    found = {path.stem: path for path in (root / "lib/modules").rglob("*.ko")}
    for order, name in enumerate(load_order(found)):
        found[name].rename(root / f"modules/{order:02}-{name}.ko")
    shutil.rmtree(root / "lib/modules")


def unpacked(cache: Path) -> Path:
    """Returns the root of the unpacked files, and fetches them first unless the cache is complete."""
    cache.mkdir(parents=True, exist_ok=True)
    root, wanted = cache.resolve() / "root", " ".join(PACKAGES + MODULES)
    stamp = root / "complete"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(root, ignore_errors=True)
            with tempfile.TemporaryDirectory() as folder:
                download(Path(folder))
                unpack(Path(folder), root)
            stamp.write_text(wanted)
    return root

"""A Linux guest under QEMU with four Soft-RoCE devices, for tests on real verbs. It needs Debian 12, but no KVM or network."""

import math
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from packages import default_cache, output_of, unpacked

HERE = Path(__file__).resolve().parent
LIBRARIES = "lib/x86_64-linux-gnu"
TOOLS = ["bin/ip", "sbin/tc"] + [
    f"usr/bin/{name}" for name in "rdma prlimit setpriv unshare ibv_devinfo ib_write_bw ib_read_bw ib_write_lat".split()
]
# The prefix of a command that runs as the guest's ordinary user.
AS_USER = "setpriv --reuid 1000 --regid 1000 --clear-groups"
BOOT_S = 180
GRACE_S = 20


class GuestError(Exception):
    """The guest died, stopped answering, or failed a command that had to succeed."""


class Result(NamedTuple):
    code: int
    stdout: str
    stderr: str


def loader(root: Path) -> list[str | Path]:
    """The prefix of a command that runs on this machine with the unpacked libraries."""
    return [root / LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", f"{root}/{LIBRARIES}:{root}/usr/{LIBRARIES}"]


def build_initramfs(root: Path, programs: Mapping[str, Path], folder: Path) -> Path:
    provider = next(root.glob(f"usr/{LIBRARIES}/libibverbs/librxe-*.so"))
    linked = {"bin/sh": root / "bin/dash", str(provider.relative_to(root)): provider}
    linked |= {f"usr/bin/{Path(tool).name}": root / tool for tool in TOOLS}
    linked |= {f"usr/bin/{name}": path.resolve() for name, path in programs.items()}
    files = {
        "init": HERE / "init",
        "usr/bin/reset-network": HERE / "reset-network",
        "lib64/ld-linux-x86-64.so.2": root / LIBRARIES / "ld-linux-x86-64.so.2",
        **{name: root / name for name in ("bin/busybox", "etc/libibverbs.d/rxe.driver")},
        **{f"modules/{module.name}": module for module in (root / "modules").iterdir()},
        **linked,
    }
    for program in linked.values():
        # The loader lists nothing for a static program or a script.
        listing = subprocess.run([*loader(root), "--list", program], capture_output=True, text=True, timeout=60).stdout
        files |= {f"{LIBRARIES}/{name}": Path(path) for name, path in re.findall(r"^\t([^/\s]+) => (/.*) \(0x", listing, re.M)}
    tree = folder / "tree"
    for name, source in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, tree / name)
    for name in ("proc", "sys", "dev", "tmp", "run"):
        (tree / name).mkdir()
    output_of("chmod", "-R", "755", tree)
    output_of("sh", "-c", 'find . | "$0" cpio -o -H newc -R 0:0 >../initramfs', root / "bin/busybox", cwd=tree)
    return folder / "initramfs"


class Guest:
    """One boot. Each of `programs` is copied on entry, and is on the guest's PATH under its key."""

    def __init__(self, programs: Mapping[str, Path], cache: Path | None = None) -> None:
        self._programs = programs
        self._cache = cache or default_cache()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            root = unpacked(self._cache)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            initramfs = build_initramfs(root, self._programs, folder)
            self._console = folder / "console"
            self._channel, theirs = socket.socketpair()
            stack.enter_context(self._channel)
            command: list[str | Path] = [
                # The kernel ends QEMU even if this script is killed.
                *("setpriv", "--pdeathsig", "KILL", "env", f"QEMU_MODULE_DIR={root}/usr/{LIBRARIES}/qemu"),
                *(*loader(root), root / "usr/bin/qemu-system-x86_64", "-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"),
                *"-accel tcg -machine q35 -cpu max -smp 2 -m 2G -nodefaults -nic none -display none -no-reboot -serial stdio".split(),
                *("-chardev", f"socket,id=channel,fd={theirs.fileno()}"),
                *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=channel,nr=1"),
                *("-kernel", root / "vmlinuz", "-initrd", initramfs),
                *("-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests"),
            ]
            with theirs, self._console.open("wb") as log:
                self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[theirs.fileno()])
            stack.callback(self._stop)
            # The guest's driver drops what arrives before the port is open, so the guest speaks first.
            self._receive_line(time.monotonic() + BOOT_S)
            self.reset()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, command: str, timeout: float = 60) -> Result:
        """Runs a shell command as root in /tmp. Its background processes end with it, and past the timeout its exit code is 137."""
        script, deadline = f"{command}\n".encode(), time.monotonic() + timeout + GRACE_S
        try:
            self._channel.settimeout(GRACE_S)
            self._channel.sendall(b"%d %d\n%s" % (math.ceil(timeout), len(script), script))
        except OSError as error:
            raise self._lost(error) from None
        code, *lengths = map(int, self._receive_line(deadline).split())
        stdout, stderr = (self._receive(length, deadline).decode(errors="replace") for length in lengths)
        return Result(code, stdout, stderr)

    def output(self, command: str, timeout: float = 60) -> str:
        """Runs a shell command in which every step must succeed, and returns its standard output."""
        done = self.run(f"set -e\n{command}", timeout)
        if done.code:
            raise GuestError(f"`{command}` ended with {done.code}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def reset(self) -> None:
        """Builds the network and the devices afresh, and empties the temporary folders and the kernel's log."""
        self.output("reset-network; rm -rf /tmp/* /dev/shm/*; dmesg -c >/dev/null")

    def _receive(self, length: int, deadline: float) -> bytes:
        received = bytearray()
        while len(received) < length:
            try:
                self._channel.settimeout(max(deadline - time.monotonic(), 0.001))
                part = self._channel.recv(length - len(received))
            except OSError as error:
                raise self._lost(error) from None
            if not part:
                raise self._lost("QEMU ended")
            received += part
        return bytes(received)

    def _receive_line(self, deadline: float) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            line += self._receive(1, deadline)
        return line

    def _lost(self, reason: object) -> GuestError:
        self._stop()
        return GuestError(f"the guest does not answer ({reason}). Its console ends with:\n{self._console.read_text(errors='replace')[-4000:]}")

    def _stop(self) -> None:
        self._qemu.kill()
        self._qemu.wait(GRACE_S)

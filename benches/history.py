#!/usr/bin/env python3
"""Times `fabcheck history` on a year of five-minute probes of a simulated eight-GPU node, with a full run each day.

The year is written a month at a time, and after each month a real `probe --record` thins the folder. It needs 600 MB in the
temporary folder. Usage: benches/history.py target/release
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

PROBES_A_DAY = 288
DAYS = 365
RUNS = 3


def record(binaries: Path, root: Path, command: str) -> tuple[str, str]:
    """Gives the record's text and the checksum of its state, and takes the record out of the folder again."""
    (root / "scenario.toml").write_text("machine = 'hgx-h100-8'\n")
    line: list[str | Path] = [binaries / "fabsim", "scenario.toml", "--", binaries / "fabcheck", command, "--record", "log"]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL, cwd=root)
    newest = max((root / "log" / "node0").iterdir())
    text = newest.read_text()
    newest.unlink()
    return text, newest.name.split("-")[3]


def write_year(binaries: Path, root: Path) -> None:
    samples = {command: record(binaries, root, command) for command in ["probe", "run"]}
    start = datetime.now(UTC) - timedelta(days=DAYS)
    for number in range(DAYS * PROBES_A_DAY):
        command = "run" if number % PROBES_A_DAY == 0 else "probe"
        (text, state), at = samples[command], start + timedelta(minutes=5 * number)
        content = re.sub(r'"time": "[^"]*"', f'"time": "{at:%Y-%m-%dT%H:%M:%SZ}"', text, count=1).encode()
        name = f"{at:%Y%m%dT%H%M%S.%fZ}-{command}-pass-{state}-{zlib.crc32(content):08x}.json"
        (root / "log" / "node0" / name).write_bytes(content)
        if number % (30 * PROBES_A_DAY) == 0:
            record(binaries, root, "probe")
    record(binaries, root, "probe")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    binaries = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_year(binaries, root)
        files = list((root / "log" / "node0").iterdir())
        print(f"{len(files)} records remain, of {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
        for _ in range(RUNS):
            started = time.monotonic()
            line: list[str | Path] = [binaries / "fabcheck", "history", "log", "--out", "all.json", "--out", "all.html"]
            _, _, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL, cwd=root).pid, 0)
            print(f"history: {time.monotonic() - started:.2f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB")
            report = json.loads((root / "all.json").read_text())
            assert report["verdict"]["status"] == "pass" and report["history"]["hosts"][0]["seen"]["records"] == len(files)


if __name__ == "__main__":
    main()

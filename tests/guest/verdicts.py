#!/usr/bin/env python3
"""Sets faults on Soft-RoCE devices in a guest, and checks fabcheck's verdict on each."""

import argparse
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guest import AS_USER, Guest, GuestError

Bundle = dict[str, Any]
EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "inconclusive": 3}
TIMEOUT_S = 180
LOOPBACK = "fabcheck rdma --format json"
WIRE = "fabcheck rdma --wire --format json"

# With permanent neighbour entries, queue pairs connect even over a path that carries nothing.
KNOWN_NEIGHBOURS = """
    for n in 0 1 2 3; do for peer in 0 1 2 3; do
        [ $n = $peer ] || echo neighbour replace 10.0.0.1$peer lladdr 02:00:00:00:00:1$peer dev n$n nud permanent
    done; done | ip -batch -
"""
# A second switch drops the large packets in silence, as a real one does. A small MTU on p1 itself would make the kernel
# tell the sender of each drop, and Soft-RoCE then sends again without end.
SMALL_MTU_BEHIND_P1 = """
    ip link add edge up type bridge
    ip link add uplink mtu 1500 type veth peer name downlink mtu 1500
    ip link set p1 master edge && ip link set uplink master edge up && ip link set downlink master switch up
    for port in p1 uplink downlink; do until grep -q 3 /sys/class/net/$port/brport/state; do sleep 0.05; done; done
"""
# One in 50 of the packets in the middle of a write is lost, in either direction. Reads are spared, since Soft-RoCE fails
# one that is retried part-way, with a warning in the kernel log.
LOSSY_P1 = """
    tc qdisc add dev p1 clsact
    for way in ingress egress; do
        tc filter add dev p1 $way protocol ip u32 match ip dport 4791 0xffff match u8 7 0xff at 28 action pass random netrand drop 50
    done
"""
PULL_UNDER_TRAFFIC = """
    (
        bytes=/sys/class/net/n1/statistics
        until read rx <$bytes/rx_bytes && read tx <$bytes/tx_bytes && [ $((rx + tx)) -gt 1000000 ]; do sleep 0.02; done
        ip link set p1 down
    ) &
"""
TWO_NODES = """
    node() {
        RANK=$1 WORLD_SIZE=2 NCCL_IB_HCA="=$2" unshare --uts sh -c '
            hostname node$RANK
            exec fabcheck cluster --skip p2p --skip nccl --leader 127.0.0.1:29501 --no-bundle --format json'
    }
    node 1 rxe2,rxe3 >&2 &
    node 0 rxe0,rxe1
    leader=$?
    wait $!
    follower=$?
    [ $leader = $follower ] || { echo "node0 ended with $leader, and node1 with $follower" >&2; exit 125; }
    exit $leader
"""


def black_hole(port: str) -> str:
    """Drops all packets on their way from the switch to the adapter."""
    return f"{KNOWN_NEIGHBOURS}\ntc qdisc add dev {port} root netem loss 100%"


def hiding(folder: str, command: str) -> str:
    return f"unshare --mount sh -c 'mount -t tmpfs tmpfs {folder} && exec {command}'"


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    # The verdict may have any of these.
    statuses: Sequence[str]
    fault: str = ""
    action: str | None = None
    rules: Sequence[str] = ()
    # The verdict names exactly these suspects. None accepts any.
    suspects: Sequence[str] | None = None
    # No suspect of the verdict and no subject of a finding is an adapter.
    spares_adapters: bool = False
    # Each of these is in the verdict, a finding or a check.
    words: Sequence[str] = ()
    checks: Mapping[str, str] = field(default_factory=dict)

    def misses(self, code: int, bundle: Bundle) -> Iterator[str]:
        verdict, findings = bundle["verdict"], bundle["findings"]
        if verdict["status"] not in self.statuses:
            yield f"the status is {verdict['status']}, not {' or '.join(self.statuses)}"
        if code != EXIT_CODES[verdict["status"]]:
            yield f"the exit code is {code} with the status {verdict['status']}"
        if self.action and verdict.get("action") != self.action:
            yield f"the action is {verdict.get('action')}, not {self.action}"
        rules = {finding["rule"] for finding in findings}
        yield from (f"{rule} is not found" for rule in self.rules if rule not in rules)
        if self.suspects is not None and sorted(verdict["suspects"]) != sorted(self.suspects):
            yield f"the suspects are {verdict['suspects']}, not {list(self.suspects)}"
        if self.spares_adapters:
            named = {*verdict["suspects"], *(subject for finding in findings for subject in finding["subjects"])}
            yield from (f"{part} is named" for part in sorted(named) if "nic:" in part)
        said = json.dumps([verdict, findings, bundle["checks"]])
        yield from (f"{word} is not mentioned" for word in self.words if word not in said)
        for name, wanted in self.checks.items():
            statuses = {check["status"] for check in bundle["checks"] if check["name"] == name}
            if statuses != {wanted}:
                yield f"the {name} check is {' and '.join(sorted(statuses)) or 'missing'}, not {wanted}"


NOT_PASSING = ["warn", "fail", "inconclusive"]
RXE1 = ["nic:rxe1"]
CASES = [
    Case("healthy", WIRE, ["pass"], suspects=[], checks={"rdma": "pass"}),
    Case("cable-pulled-before", WIRE, ["warn", "fail"], fault="ip link set p1 down", rules=["ib-port-down"], suspects=RXE1),
    Case("cable-pulled-during", PULL_UNDER_TRAFFIC + WIRE, ["fail"], rules=["ib-port-down"], suspects=RXE1),
    Case("black-hole-loopback", LOOPBACK, ["pass"], fault=black_hole("p1"), suspects=[], words=["loopback"]),
    Case("black-hole-wire", WIRE, ["fail"], fault=black_hole("p1"), rules=["ib-retry-exceeded"], suspects=RXE1),
    Case("small-switch-mtu", WIRE, ["fail"], fault=SMALL_MTU_BEHIND_P1, rules=["rdma-error"], suspects=RXE1, words=["MTU"]),
    # Now and then a write runs out of retries, which fails.
    Case("packet-loss", WIRE, ["warn", "fail"], fault=LOSSY_P1, rules=["net-errors"], suspects=RXE1),
    Case("isolated-rails", WIRE, ["inconclusive"], fault="for n in 0 1 2 3; do ip link set p$n nomaster; done", spares_adapters=True),
    Case("wrong-gid", f"NCCL_IB_GID_INDEX=7 {LOOPBACK}", NOT_PASSING, action="fix-config", rules=["roce-gid"]),
    Case("low-memlock", f"prlimit --memlock=65536 {AS_USER} {LOOPBACK}", NOT_PASSING, action="fix-config", rules=["memlock-limit"], spares_adapters=True),
    Case("no-provider", hiding("/usr/lib/x86_64-linux-gnu/libibverbs", LOOPBACK), ["inconclusive"]),
    Case("no-device-files", hiding("/dev/infiniband", LOOPBACK), ["inconclusive"]),
    # Each node needs an NCCL_IB_HCA of its own here, which is drift and warns.
    Case("two-nodes-healthy", TWO_NODES, ["warn"], suspects=["config"], checks={"rdma": "pass", "rdma-rails": "pass"}, words=["4 ports"]),
    Case("two-nodes-black-hole", TWO_NODES, ["fail"], fault=black_hole("p3"), rules=["ib-retry-exceeded"], words=["node:node1/nic:rxe3"]),
]


def evidence(bundle: Bundle) -> Iterator[str]:
    yield f"verdict: {json.dumps(bundle['verdict'])}"
    for finding in bundle["findings"]:
        yield f"finding: {finding['severity']} {finding['rule']} {finding['subjects']}: {finding['message']}"
    for check in bundle["checks"]:
        yield f"check: {check['status']} {check['name']}: {check.get('reason')}"


def complaints(guest: Guest, case: Case, keep: Path | None) -> list[str]:
    """Runs one case. The list is empty if it went as expected."""
    guest.reset()
    guest.output(case.fault)
    code, stdout, stderr = guest.run(case.command, TIMEOUT_S)
    try:
        bundle = json.loads(stdout)
    except ValueError:
        return [f"the exit code is {code}, and there is no bundle", *(stdout[-1000:] + stderr[-2000:]).splitlines()]
    if keep:
        (keep / f"{case.name}.json").write_text(stdout)
    misses = list(case.misses(code, bundle))
    return [*misses, *evidence(bundle), *stderr[-2000:].splitlines()] if misses else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Cases: " + ", ".join(case.name for case in CASES))
    parser.add_argument("fabcheck", type=Path)
    parser.add_argument("-k", dest="names", metavar="NAME", action="append", help="run the cases whose names contain this; repeatable")
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="save each bundle here")
    options = parser.parse_args()
    cases = [case for case in CASES if any(name in case.name for name in options.names or [""])]
    if not cases:
        parser.error("no case has such a name")
    if not options.fabcheck.is_file():
        parser.error(f"{options.fabcheck} is not a file")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    failures = 0
    with Guest({"fabcheck": options.fabcheck}) as guest:
        for case in cases:
            started = time.monotonic()
            lines = complaints(guest, case, options.keep)
            failures += bool(lines)
            print(f"{'FAIL' if lines else 'ok':4} {case.name} ({time.monotonic() - started:.1f} s)", *lines, sep="\n     ", flush=True)
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    try:
        main()
    except GuestError as error:
        raise SystemExit(str(error)) from None

#!/usr/bin/env python3
"""Reads every machine through NVIDIA's own bindings, which checks fabsim's struct layouts independently.

Needs `pip install nvidia-ml-py`. Usage: check_nvml.py PATH/TO/fabsim
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pynvml as nvml

MACHINES = Path(__file__).resolve().parents[2] / "fixtures" / "machines"
Table = dict[str, Any]
Device = Any

FAULTS = """
machine = "hgx-h100-8"
driver = "580.95.05"
granted = [2, 3, 4, 5]
fault = [
  { kind = "gpu-lost", gpus = [5] },
  { kind = "busy", gpus = [2] },
  { kind = "nvlink-down", gpus = [3], links = 2 },
  { kind = "nvlink-errors", gpus = [4], when = "before" },
  { kind = "pcie-errors", gpus = [4], when = "before" },
  { kind = "pcie-link", gpus = [4], width = 8 },
  { kind = "ecc-corrected", gpus = [4], when = "before" },
  { kind = "power-limit", gpus = [4], factor = 0.5 },
  { kind = "ecc-off", gpus = [3] },
  { kind = "firmware", gpus = [3], version = "96.00.74.00.0D" },
  { kind = "fabric-status", gpus = [3] },
  { kind = "no-peer-access", pair = [2, 4] },
]
"""


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"{what} is {actual!r}, not {expected!r}")


def error_of(call: Callable[..., object], *arguments: object) -> int:
    try:
        call(*arguments)
    except nvml.NVMLError as error:
        return int(error.value)
    return 0


def field(device: Device, name: str, scope: int = 0) -> int | None:
    entry = nvml.nvmlDeviceGetFieldValues(device, [(getattr(nvml, f"NVML_FI_DEV_{name}"), scope)])[0]
    if entry.nvmlReturn != nvml.NVML_SUCCESS:
        return None
    return int(entry.value.uiVal if entry.valueType == nvml.NVML_VALUE_TYPE_UNSIGNED_INT else entry.value.ullVal)


def fabric_info(device: Device) -> Any:
    info = nvml.c_nvmlGpuFabricInfo_v3_t()
    if error_of(nvml.nvmlDeviceGetGpuFabricInfoV, device, ctypes.byref(info)):
        info = nvml.c_nvmlGpuFabricInfo_v2_t()
        nvml.nvmlDeviceGetGpuFabricInfoV(device, ctypes.byref(info))
    return info


def nvml_bus_id(bus_id: str) -> str:
    return "0000" + bus_id.upper()


def check_identity(device: Device, model: Table, bus_id: str, group: Table) -> None:
    expect("name", nvml.nvmlDeviceGetName(device), model["name"])
    expect("VBIOS", nvml.nvmlDeviceGetVbiosVersion(device), model["vbios"])
    architecture = getattr(nvml, f"NVML_DEVICE_ARCH_{model['architecture'].upper()}")
    expect("architecture", nvml.nvmlDeviceGetArchitecture(device), architecture)
    expect("compute capability", list(nvml.nvmlDeviceGetCudaComputeCapability(device)), model["compute"])
    pci = nvml.nvmlDeviceGetPciInfo(device)
    expect("bus id", pci.busId, nvml_bus_id(bus_id))
    expect("bus numbers", f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0", bus_id)
    expect("device id", pci.pciDeviceId, model["device_id"] << 16 | 0x10DE)
    by_uuid = nvml.nvmlDeviceGetHandleByUUID(nvml.nvmlDeviceGetUUID(device))
    expect("index by UUID", nvml.nvmlDeviceGetIndex(by_uuid), nvml.nvmlDeviceGetIndex(device))
    old, new = nvml.nvmlDeviceGetMemoryInfo(device), nvml.nvmlDeviceGetMemoryInfo(device, nvml.nvmlMemory_v2)
    expect("memory", [old.total, new.total, new.used], [model["memory_mib"] << 20] * 2 + [0])
    expect("memory in use", [old.used, old.free], [new.reserved, new.free])
    expect("processes", nvml.nvmlDeviceGetComputeRunningProcesses(device), [])
    trained = min(model["pcie_gen"], group["gen"])
    expect("PCIe maximum", nvml.nvmlDeviceGetMaxPcieLinkGeneration(device), trained)
    expect("idle PCIe", nvml.nvmlDeviceGetCurrPcieLinkGeneration(device), model.get("idle_pcie_gen", trained))
    sysfs = Path(os.environ["FABCHECK_SYSROOT"], "sys/bus/pci/devices", bus_id)
    cpus = sum(word << 64 * index for index, word in enumerate(nvml.nvmlDeviceGetCpuAffinity(device, 16)))
    expect("CPU affinity", cpus, int((sysfs / "local_cpus").read_text().replace(",", ""), 16))
    expect("C2C links", field(device, "C2C_LINK_COUNT"), model.get("c2c_links"))


def check_position(device: Device, index: int, machine: Table) -> None:
    model, links, branch = machine["gpu"], machine.get("nvlink"), int(machine["driver"].split(".")[0])
    if "part_number" in model:
        expect("part number", nvml.nvmlDeviceGetBoardPartNumber(device), model["part_number"])
    else:
        expect("part number", error_of(nvml.nvmlDeviceGetBoardPartNumber, device), nvml.NVML_ERROR_NOT_SUPPORTED)
    expect("ECC mode", nvml.nvmlDeviceGetEccMode(device), [not model.get("geforce")] * 2)
    if branch < 535:
        expect("module id", error_of(nvml.nvmlDeviceGetModuleId, device), nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    elif index == 0:
        expect("module id", nvml.nvmlDeviceGetModuleId(device), 2 if links and "PCIe" not in model["name"] else 1)
    info = nvml.c_nvmlPlatformInfo_v1_t()
    status = error_of(nvml.nvmlDeviceGetPlatformInfo, device, ctypes.byref(info))
    if branch < 570:
        expect("platform", status, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    elif model["architecture"] != "blackwell":
        expect("platform", status, nvml.NVML_ERROR_NOT_SUPPORTED)
    else:
        in_a_rack = "multi_node" in (links or {})
        place = [len(info.rackGuid), ord(info.chassisPhysicalSlotNumber), ord(info.moduleId)]
        expect("platform", [status, *place], [0, 13 * in_a_rack, in_a_rack, nvml.nvmlDeviceGetModuleId(device)])


def check_memory_and_power(device: Device, model: Table) -> None:
    memory_mhz = nvml.nvmlDeviceGetMaxClockInfo(device, nvml.NVML_CLOCK_MEM)
    bus_gb_s = nvml.nvmlDeviceGetMemoryBusWidth(device) / 8 * 2 * memory_mhz / 1e3
    expect("a local copy's fit to the bus", 0.7 < 2 * model["local_copy_gb_s"] / bus_gb_s < 1, True)
    boost = nvml.nvmlDeviceGetMaxClockInfo(device, nvml.NVML_CLOCK_SM)
    expect("idle clock", nvml.nvmlDeviceGetClockInfo(device, nvml.NVML_CLOCK_SM), boost)
    limit = nvml.nvmlDeviceGetEnforcedPowerLimit(device)
    expect("power", [limit, 0 < nvml.nvmlDeviceGetPowerUsage(device) < limit], [model["power_limit_w"] * 1000, True])
    expect("energy beyond 32 bits", nvml.nvmlDeviceGetTotalEnergyConsumption(device) > 1 << 32, True)
    is_recent = model["architecture"] != "volta" and not model.get("geforce")
    sram = (nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC, nvml.NVML_MEMORY_LOCATION_SRAM)
    status = error_of(nvml.nvmlDeviceGetMemoryErrorCounter, device, *sram)
    expect("SRAM errors", status, 0 if is_recent else nvml.NVML_ERROR_NOT_SUPPORTED)
    expect("remapped rows", field(device, "REMAPPED_COR"), 0 if is_recent else None)


def check_links(device: Device, index: int, machine: Table, bus_ids: list[str]) -> None:
    links = machine.get("nvlink")
    if links is None:
        expect("link state", error_of(nvml.nvmlDeviceGetNvLinkState, device, 0), nvml.NVML_ERROR_NOT_SUPPORTED)
        return
    expect("link count", field(device, "NVLINK_LINK_COUNT"), links["slots"])
    expect("link speed", field(device, "NVLINK_SPEED_MBPS_COMMON"), round(links["link_gb_s"] * 1000))
    up = [link for link in range(links["slots"]) if nvml.nvmlDeviceGetNvLinkState(device, link)]
    far_ends = Counter(nvml.nvmlDeviceGetNvLinkRemotePciInfo(device, link).busId for link in up)
    if "pairs" in links:
        wired = {nvml_bus_id(bus_ids[a + b - index]): count for a, b, count in links["pairs"] if index in (a, b)}
        expect("far ends", far_ends, wired)
    else:
        switches = {nvml_bus_id(switch) for group in machine["pci"] for switch in group.get("nvswitches", [])}
        expect("switches", set(far_ends), switches or {"FFFFFFFF:FF:FF.0"})
        expect("links to a switch", [len(up), field(device, "NVSWITCH_CONNECTED_LINK_COUNT")], [links["to_switch"]] * 2)
        expect("far end", nvml.nvmlDeviceGetNvLinkRemoteDeviceType(device, 0), nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH)
    is_blackwell = machine["gpu"]["architecture"] == "blackwell"
    counters = [field(device, "NVLINK_ERROR_DL_REPLAY", 1), field(device, "NVLINK_COUNT_LINK_RECOVERY_EVENTS", 1)]
    expect("error counters", counters, [None, 0] if is_blackwell else [0, None])
    if "fabric_health_mask" in links:
        info, completed = fabric_info(device), nvml.NVML_GPU_FABRIC_STATE_COMPLETED
        expect("fabric", [info.state, info.status, info.healthMask], [completed, 0, links["fabric_health_mask"]])
        expect("fabric spans nodes", [any(info.clusterUuid), info.cliqueId > 0], ["multi_node" in links] * 2)


def check_machine(machine: Table) -> None:
    groups = {bus_id: group for group in machine["pci"] for bus_id in group.get("gpus", [])}
    bus_ids = sorted(groups)
    expect("driver", nvml.nvmlSystemGetDriverVersion(), machine["driver"])
    expect("GPU count", nvml.nvmlDeviceGetCount(), len(bus_ids))
    for index, bus_id in enumerate(bus_ids):
        device = nvml.nvmlDeviceGetHandleByIndex(index)
        check_identity(device, machine["gpu"], bus_id, groups[bus_id])
        check_position(device, index, machine)
        check_memory_and_power(device, machine["gpu"])
        check_links(device, index, machine, bus_ids)
        expect("virtualisation", nvml.nvmlDeviceGetVirtualizationMode(device), machine["server"].get("vm", 0))


def check_faults() -> None:
    expect("GPU count", nvml.nvmlDeviceGetCount(), 4)
    expect("lost GPU", error_of(nvml.nvmlDeviceGetHandleByIndex, 3), nvml.NVML_ERROR_GPU_IS_LOST)
    busy, unlinked, noisy = (nvml.nvmlDeviceGetHandleByIndex(index) for index in range(3))
    (tenant,) = nvml.nvmlDeviceGetComputeRunningProcesses(busy)
    expect("tenant's memory", tenant.usedGpuMemory, nvml.nvmlDeviceGetMemoryInfo(busy, nvml.nvmlMemory_v2).used)
    expect("utilisation", nvml.nvmlDeviceGetUtilizationRates(busy).gpu, 100)
    expect("link states", [field(unlinked, "NVLINK_GET_STATE", link) for link in range(3)], [0, 0, 1])
    info = fabric_info(unlinked)
    expect("fabric", [info.status, info.healthSummary], [nvml.NVML_ERROR_INSUFFICIENT_RESOURCES, 2])
    first = nvml.c_nvmlGpuFabricInfo_t()
    nvml.nvmlDeviceGetGpuFabricInfo(unlinked, ctypes.byref(first))
    expect("fabric, first version", [first.state, first.status], [info.state, info.status])
    replays = [nvml.nvmlDeviceGetNvLinkErrorCounter(gpu, 0, nvml.NVML_NVLINK_ERROR_DL_REPLAY) for gpu in (busy, noisy)]
    expect("NVLink replays", [count > 0 for count in replays], [False, True])
    expect("PCIe replays", [nvml.nvmlDeviceGetPcieReplayCounter(gpu) > 0 for gpu in (busy, noisy)], [False, True])
    expect("PCIe width", [nvml.nvmlDeviceGetCurrPcieLinkWidth(noisy), nvml.nvmlDeviceGetMaxPcieLinkWidth(noisy)], [8, 16])
    corrected = (nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC)
    expect("ECC", [nvml.nvmlDeviceGetTotalEccErrors(gpu, *corrected) > 0 for gpu in (busy, noisy)], [False, True])
    expect("ECC mode", [nvml.nvmlDeviceGetEccMode(gpu)[0] for gpu in (busy, unlinked)], [1, 0])
    expect("VBIOS", nvml.nvmlDeviceGetVbiosVersion(unlinked), "96.00.74.00.0D")
    limits = [nvml.nvmlDeviceGetEnforcedPowerLimit(noisy), nvml.nvmlDeviceGetPowerManagementDefaultLimit(noisy)]
    expect("power limits", limits, [350_000, 700_000])
    statuses = [nvml.nvmlDeviceGetP2PStatus(busy, peer, nvml.NVML_P2P_CAPS_INDEX_WRITE) for peer in (unlinked, noisy)]
    expect("P2P", statuses, [nvml.NVML_P2P_STATUS_OK, nvml.NVML_P2P_STATUS_NOT_SUPPORTED])


def check_all(fabsim: str) -> int:
    machines = {path.stem: tomllib.loads(path.read_text()) for path in sorted(MACHINES.glob("*.toml"))}
    scenarios = {name: f'machine = "{name}"' for name, machine in machines.items() if not machine.get("forwarded")}
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        scenario = Path(folder, "scenario.toml")
        for name, text in (scenarios | {"faults": FAULTS}).items():
            scenario.write_text(text)
            if subprocess.run([fabsim, str(scenario), "--", sys.executable, __file__, "--inside", name]).returncode:
                failed.append(name)
    print(f"nvidia-ml-py misreads {', '.join(failed)}" if failed else f"nvidia-ml-py reads {len(scenarios)} machines")
    return 1 if failed else 0


def main() -> int:
    match sys.argv[1:]:
        case ["--inside", "faults"]:
            nvml.nvmlInit()
            check_faults()
        case ["--inside", name]:
            nvml.nvmlInit()
            check_machine(tomllib.loads((MACHINES / f"{name}.toml").read_text()))
        case [fabsim]:
            return check_all(fabsim)
        case _:
            sys.exit(__doc__)
    return 0


if __name__ == "__main__":
    sys.exit(main())

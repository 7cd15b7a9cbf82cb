"""Finds OpenCL devices and chooses one."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field

import pyopencl as cl

from neuronet.errors import NeuroNetError

_HOW_TO_GET_ONE = {
    "win32": "Install your graphics card's driver, or Intel's CPU Runtime for OpenCL.",
    "linux": "Install your graphics card's driver, or PoCL for the CPU (pocl-opencl-icd in Debian and Ubuntu).",
}


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # "gpu", "cpu" or "other"
    driver: str
    units: int
    memory: int  # bytes
    handle: cl.Device = field(repr=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.units} units, {self.memory / 2**30:.0f} GB, {self.driver})"


def _describe(handle: cl.Device) -> Device:
    kind = "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "other"
    driver = f"{handle.platform.name.strip()} {handle.driver_version.strip()}"
    return Device(handle.name.strip(), kind, driver, handle.max_compute_units, handle.global_mem_size, handle)


def _merit(device: Device) -> tuple[bool, bool, int]:
    """A GPU, with memory of its own if there is one, and then the most arithmetic."""
    is_gpu = device.kind == "gpu"
    return is_gpu, is_gpu and not device.handle.host_unified_memory, device.units * device.handle.max_clock_frequency


def devices() -> list[Device]:
    """Every usable device, the best first."""
    found: list[Device] = []
    with suppress(cl.Error):  # the loader reports "none" as an error, and so do platforms
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [_describe(d) for d in platform.get_devices() if d.available and d.compiler_available]
    return sorted(found, key=_merit, reverse=True)


def choose(wish: str | None) -> Device:
    """The best device of a kind ("cpu", "gpu"), or whose name or driver contains `wish`."""
    found, word = devices(), (wish or "").strip().lower()
    if not found:
        raise NeuroNetError(f"No OpenCL device was found. {_HOW_TO_GET_ONE.get(sys.platform, 'Install PoCL.')}")
    for device in found:
        if device.kind == word if word in ("cpu", "gpu") else word in f"{device.name} {device.driver}".lower():
            return device
    raise NeuroNetError(f"No OpenCL device matches {wish!r}. There are: {'; '.join(map(str, found))}.")

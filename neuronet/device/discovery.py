"""Finds OpenCL devices and chooses one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pyopencl as cl

from neuronet.device import host
from neuronet.errors import NeuroNetError

# What to install, by system and kind of device.
_DRIVERS = {
    "win32": {
        "gpu": "your graphics card's driver from NVIDIA, AMD or Intel",
        "cpu": "Intel's CPU Runtime for OpenCL, which also serves a VPS without a graphics card",
    },
    "linux": {
        "gpu": "your graphics card's OpenCL driver (NVIDIA's own, AMD's ROCm or intel-opencl-icd)",
        "cpu": "PoCL for the CPU, as with `sudo apt install pocl-opencl-icd`",
    },
}
_INLINE_NAMES = ("basic-", "cpu-minimal-")  # in PoCL 3, and in later ones
_ELSEWHERE = {"gpu": "an OpenCL driver for your graphics card", "cpu": "PoCL for the CPU, from conda-forge"}


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # "gpu", "cpu" or "other"
    driver: str
    units: int
    memory: int  # bytes
    handle: cl.Device = field(repr=False)
    inline: cl.Device | None = field(default=None, repr=False)  # the same CPU, working in the caller's thread

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.units} units, {self.memory / 2**30:.0f} GB, {self.driver})"


def _describe(handle: cl.Device, inline: cl.Device | None) -> Device:
    kind = "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "other"
    driver = f"{handle.platform.name.strip()} {handle.driver_version.strip()}"
    return Device(
        handle.name.strip(),
        kind,
        driver,
        handle.max_compute_units,
        handle.global_mem_size,
        handle,
        inline if kind == "cpu" else None,
    )


def _merit(device: Device) -> tuple[bool, bool, int]:
    """A GPU, with memory of its own if there is one, and then the most arithmetic."""
    is_gpu = device.kind == "gpu"
    return is_gpu, is_gpu and not device.handle.host_unified_memory, device.units * device.handle.max_clock_frequency


def _platforms() -> list[cl.Platform]:
    with suppress(cl.Error):  # the loader reports "none" as an error
        return list(cl.get_platforms())
    return []


@contextmanager
def _with_inline_device() -> Iterator[None]:
    """PoCL reads this when it is first asked for devices. A user's own choice stands."""
    is_unset = "POCL_DEVICES" not in os.environ
    os.environ.setdefault("POCL_DEVICES", "pthread basic")
    try:
        yield
    finally:
        if is_unset:
            del os.environ["POCL_DEVICES"]


def devices() -> list[Device]:
    """Every usable device, the best first."""
    found: list[Device] = []
    with _with_inline_device():
        for platform in _platforms():
            with suppress(cl.Error):  # as does a platform
                handles = [d for d in platform.get_devices() if d.available and d.compiler_available]
                inline = next((d for d in handles if d.name.startswith(_INLINE_NAMES) and handles[1:]), None)
                found += [_describe(handle, inline) for handle in handles if handle != inline]
    return sorted(found, key=_merit, reverse=True)


def choose(wish: str | None) -> Device:
    """The best device of a kind ("cpu", "gpu"), or whose name or driver contains `wish`."""
    found, word = devices(), (wish or "").strip().lower()
    for device in found:
        if device.kind == word if word in ("cpu", "gpu") else word in f"{device.name} {device.driver}".lower():
            return device
    for platform in _platforms():
        # PoCL hides its device when it cannot make its cache.
        if platform.name == host.POCL and all(device.handle.platform != platform for device in found):
            host.check(platform)
    drivers = _DRIVERS.get(sys.platform, _ELSEWHERE)
    if not found:
        raise NeuroNetError(f"No OpenCL device was found. Install {drivers['gpu']}, or {drivers['cpu']}.")
    origin = "NEURONET_DEVICE is set. " if wish == os.environ.get("NEURONET_DEVICE") else ""
    install = f", or install {drivers[word]}" if word in drivers else ""
    raise NeuroNetError(
        f"{origin}No OpenCL device matches {wish!r}. There are: {'; '.join(map(str, found))}. "
        f"Give part of one's name{install}."
    )

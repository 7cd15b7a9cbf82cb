"""Makes the PoCL 3.0 wheel compile for the processor that it runs on.

Its LLVM 14 takes the target from the processor's model number. It calls Zen 5 and other newer models "generic",
a name that its own compiler then refuses, so no kernel builds. It takes Zen 4 for Zen 3, and leaves out AVX-512.
This release has no setting for the target, so the name is replaced where the driver keeps it.
"""

import ctypes
from pathlib import Path

import pyopencl as cl

# The one binary whose device structure is known: pocl-binary-distribution 3.0.
_BUILD = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_TRIPLE, _TRIPLE_OFFSET, _TARGET_OFFSET = b"x86_64-unknown-linux-gnu", 632, 640

# The oldest target with the instructions of each built-in library in the wheel.
_TARGETS: tuple[tuple[bytes, set[str]], ...] = (
    (b"skylake-avx512", {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}),
    (b"haswell", {"avx2", "fma", "bmi2"}),
    (b"x86-64", set()),
)


def correct_target(device: cl.Device) -> int | None:
    """Call before the first build. Returns the floats in a register, or None for any other driver."""
    if device.platform.version != _BUILD or _TRIPLE.decode() not in device.version:
        return None
    if ctypes.c_char_p.from_address(device.int_ptr + _TRIPLE_OFFSET).value != _TRIPLE:
        return None
    features = set(Path("/proc/cpuinfo").read_text().split())
    best = next(index for index, (_, needs) in enumerate(_TARGETS) if needs <= features)
    target = ctypes.c_char_p.from_address(device.int_ptr + _TARGET_OFFSET)
    if target.value in (b"generic", b"znver3"):
        copy = ctypes.CDLL(None).strdup  # the driver frees this string
        copy.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(device.int_ptr + _TARGET_OFFSET).value = copy(_TARGETS[best][0])
    return 16 >> best

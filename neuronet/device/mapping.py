"""Host memory that a device reaches quickly."""

import ctypes
import sys
from typing import cast

import numpy as np
import pyopencl as cl

from neuronet.device.tensor import Floats

_ON_HOST = 1  # CL_MEM_LOCATION_HOST_NV


def pinned(context: cl.Context, words: int) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, 4 * words)


def on_host(context: cl.Context, words: int) -> cl.Buffer:
    """A buffer that kernels use where it is. NVIDIA's driver would move a pinned one to the card."""
    device = context.devices[0]
    if "cl_nv_create_buffer" not in device.extensions:
        return pinned(context, words)
    # pyopencl does not wrap this extension. On Linux, its module leads to the loader that it was linked with.
    find = ctypes.CDLL(
        "OpenCL" if sys.platform == "win32" else cl._cl.__file__
    ).clGetExtensionFunctionAddressForPlatform
    pointer, flags = ctypes.c_void_p, ctypes.c_uint64
    find.restype, find.argtypes = pointer, [pointer, ctypes.c_char_p]
    signature = ctypes.CFUNCTYPE(pointer, pointer, flags, flags, ctypes.c_size_t, pointer, pointer)
    create = signature(find(device.platform.int_ptr, b"clCreateBufferNV"))
    if not (handle := create(context.int_ptr, cl.mem_flags.READ_WRITE, _ON_HOST, 4 * words, None, None)):
        raise cl.MemoryError("clCreateBufferNV failed")
    return cast(cl.Buffer, cl.Buffer.from_int_ptr(handle, retain=False))


def mapped(queue: cl.CommandQueue, buffer: cl.Buffer) -> Floats:
    """The buffer, filled with zeros. It stays mapped as long as the array lives."""
    flags = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
    values: Floats = cl.enqueue_map_buffer(queue, buffer, flags, 0, (buffer.size // 4,), np.dtype(np.float32))[0]
    values[...] = 0
    return values

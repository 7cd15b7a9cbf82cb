"""The context manager that owns a device, its program and its memory."""

import os
import platform
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import NoneType
from typing import Any, Literal, Self, get_args

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from neuronet.arguments import require_type
from neuronet.device import host, mapping, program
from neuronet.device.discovery import Device, choose, devices
from neuronet.device.tensor import Floats
from neuronet.device.variant import (
    CHAIN_WORDS,
    GPU_VECTOR,
    LEAST_LANES,
    MOST_LANES,
    MOST_REGISTERS,
    SCRATCH,
    Fence,
    Variant,
)
from neuronet.errors import NeuroNetError, suggestion

Driver = Literal["plain", "levels", "queue"]
DRIVERS = get_args(Driver)


class Buffer:
    """Device memory of four-byte words. Where it is the host's too, `host` has them."""

    def __init__(self, memory: cl.Buffer, host: Floats | None = None) -> None:
        self.memory, self.bytes, self.host = memory, memory.size, host


Address = tuple[Buffer, int]


class Context:
    """An OpenCL device, ready to run nets.

    `device` is "cpu", "gpu", part of a name or one of `devices()`. The default is $NEURONET_DEVICE, or the best.
    `driver` says how operations are launched: "plain" one at a time, "levels" all that are independent together,
    "queue" dependent ones too. The default is the fastest that is known to be right on the device.
    `lanes` sets the work-group size: 1 selects the CPU's kernels, on a CPU, and 64, 128 or 256 the GPU's.
    Without `replay`, the layers' Python runs at every bar. That is slow, and meant for debugging a layer.
    """

    def __init__(
        self,
        device: str | Device | None = None,
        *,
        driver: Driver | None = None,
        lanes: int | None = None,
        replay: bool = True,
    ) -> None:
        if driver not in (None, *DRIVERS):
            raise NeuroNetError(f"Unknown driver {driver!r}. {suggestion(str(driver), DRIVERS)}")
        require_type("The device", device, (str, Device, NoneType), "'cpu', 'gpu', a name or one of Context.devices()")
        self.device = device if isinstance(device, Device) else choose(device or os.environ.get("NEURONET_DEVICE"))
        host.check(self.device.handle.platform)
        self.variant = _variant(self.device, lanes)
        if driver == "queue" and self.variant.fence is None:
            raise NeuroNetError(f"The queue driver cannot run on {self.name} with these kernels. Use 'levels'.")
        # Without a way to yield, a CPU's threads would spin while the one that they wait for has lost its core.
        fastest: Driver = "queue" if self.variant.fence in (Fence.YIELDING, Fence.NVIDIA) else "levels"
        self.driver, self.replay = driver or fastest, replay
        if self.driver != "queue":
            self.variant = self.variant.portable()
        self.shares_memory = self.driver == "queue"  # with the host, which the standard leaves undefined
        self.launches = 0  # kernels launched so far
        self.largest_buffer = min(self.device.handle.max_mem_alloc_size // 4, 2**31 - 1)
        self._programs: dict[tuple[str, cl.Device], cl.Program] = {}
        self._buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
        with self.reporting("open the device"):
            # Waking a thread takes longer than a small net's step, so on a CPU the caller's does what one core can.
            handle, inline = self.device.handle, self.device.inline if self.driver == "queue" else None
            self._context = cl.Context([handle, inline] if inline else [handle])
            self.whole_queue = cl.CommandQueue(self._context, handle)  # for launches of several work-groups
            self._queue: cl.CommandQueue | None = cl.CommandQueue(self._context, inline) if inline else self.whole_queue
        self._side_queues: dict[tuple[cl.CommandQueue, int], cl.CommandQueue] = {}

    @staticmethod
    def devices() -> list[Device]:
        """Every usable device, the best first."""
        return devices()

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def description(self) -> str:
        return str(self.device)

    @property
    def is_gpu(self) -> bool:
        return self.device.kind == "gpu"

    @property
    def overlaps_blocks(self) -> bool:
        """Whether several queues may work on the same buffers at once, which the standard leaves undefined."""
        return self.driver == "queue" and not self.variant.is_cpu

    @property
    def queue(self) -> cl.CommandQueue:
        if self._queue is None:
            raise NeuroNetError("This Context is closed. Use its nets inside the `with` block.")
        return self._queue

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the device memory of every net."""
        queue, self._queue = self._queue, None
        if queue is not None:
            with self.reporting("finish its work"):
                queue.finish()
            for buffer in list(self._buffers):
                buffer.memory.release()

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise self.failure(action, error) from error

    def failure(self, action: str, error: Exception) -> NeuroNetError:
        remedy = host.remedy(error, self.is_gpu)
        return NeuroNetError(f"{self.name} failed to {action}: {error}. {remedy}")

    # Memory. Commands run in order, and only `read` waits for them.

    def allocate(self, words: int) -> Buffer:
        """A buffer of zeros."""
        queue, held = self.queue, sum(buffer.bytes for buffer in self._buffers)
        if words > self.largest_buffer or held + 4 * words > self.device.memory:
            raise NeuroNetError(
                f"{self.name} has no room for {words / 2**18:,.0f} MB more: {held / 2**20:,.0f} MB of its "
                f"{self.device.memory / 2**20:,.0f} MB are in use, and one buffer may have "
                f"{self.largest_buffer / 2**18:,.0f} MB. Use fewer streams, a smaller net or another device."
            )
        with self.reporting(f"allocate {words / 2**18:,.0f} MB"):
            # PoCL otherwise takes the memory at its first use, and crashes if there is none.
            at_once = cl.mem_flags.ALLOC_HOST_PTR if self.device.kind == "cpu" else 0
            buffer = Buffer(cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | at_once, 4 * words))
        self._buffers.add(buffer)
        self.zero(buffer)
        return buffer

    def allocate_on_host(self, words: int) -> Buffer:
        """Zeros that the host and the kernels may use in turn, with no copy. Needs `shares_memory`."""
        with self.reporting("share memory with the host"):
            memory = mapping.on_host(self.queue.context, words)
            return Buffer(memory, mapping.mapped(self.queue, memory))

    def staging(self, words: int) -> Floats:
        """Zeros on the host, from and to which a GPU copies several times faster."""
        if not self.is_gpu:
            return np.zeros(words, np.float32)
        with self.reporting(f"pin {words / 2**18:,.0f} MB of the host's memory"):
            return mapping.mapped(self.queue, mapping.pinned(self.queue.context, max(words, 1)))[:words]

    def upload(self, values: NDArray[Any]) -> Buffer:
        buffer = self.allocate(values.size)
        self.write((buffer, 0), values)
        return buffer

    def zero(self, buffer: Buffer) -> None:
        with self.reporting("clear a buffer"):
            cl.enqueue_fill_buffer(self.queue, buffer.memory, np.zeros(1, np.float32), 0, buffer.bytes)

    def write(self, to: Address, values: NDArray[Any]) -> None:
        values = np.ascontiguousarray(values)
        try:
            # Dropping this event would wait for it, since it keeps `values` alive.
            self._last_write = cl.enqueue_copy(
                self.queue, to[0].memory, values, dst_offset=4 * to[1], is_blocking=False
            )
        except cl.Error as error:
            raise self.failure("take data", error) from error

    def read(self, source: Address, values: NDArray[Any]) -> None:
        try:
            cl.enqueue_copy(self.queue, values, source[0].memory, src_offset=4 * source[1])
        except cl.Error as error:
            raise self.failure("run its kernels and return data", error) from error

    # Kernels

    def kernel(
        self, queue: cl.CommandQueue, text: str, title: str, name: str, arguments: Sequence[Any], registers: int = 0
    ) -> cl.Kernel:
        """A kernel with all its arguments bound. `title` names the program in errors."""
        if (key := (text, queue.device)) not in self._programs:
            self._programs[key] = program.build(queue, text, title, registers)
        with self.reporting(f"prepare kernel {name!r}"):
            kernel = cl.Kernel(self._programs[key], name)
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
        return kernel

    def driver_kernel(
        self, queue: cl.CommandQueue, variant: Variant, defines: str, arguments: Sequence[Any]
    ) -> cl.Kernel:
        """The kernel of NeuroNet.cl, built with `defines` in front."""
        source = program.source(variant)
        title = f"NeuroNet.cl, with work-groups of {variant.lanes} and vectors of {variant.vector},"
        return self.kernel(
            queue, f"{defines}\n{source}" if defines else source, title, "run", arguments, variant.registers
        )

    def side_queue(self, beside: cl.CommandQueue, number: int) -> cl.CommandQueue:
        if (key := (beside, number)) not in self._side_queues:
            self._side_queues[key] = cl.CommandQueue(beside.context, beside.device)
        return self._side_queues[key]

    def keep_to_the_standard(self) -> None:
        """Gives up the queue driver, and the kernels that go with it."""
        self.driver, self.variant, self.shares_memory = "levels", self.variant.portable(), False
        self._queue = self.whole_queue


def _variant(device: Device, lanes: int | None) -> Variant:
    handle = device.handle
    limit = min(handle.max_work_group_size, handle.max_work_item_sizes[0], MOST_LANES)
    limit = min(limit, (handle.local_mem_size - 4 * CHAIN_WORDS - 512) // (4 * GPU_VECTOR * SCRATCH))
    choices = [size for size in (LEAST_LANES, 2 * LEAST_LANES, MOST_LANES) if size <= limit]
    # A GPU would set the CPU's kernels' private memory aside for every lane that it has: 40 GB on an H100.
    if handle.type & cl.device_type.CPU or not choices:
        choices.insert(0, 1)
    if lanes is None:
        lanes = 1 if device.kind == "cpu" else choices[-1]
    if lanes not in choices:
        raise NeuroNetError(f"{device.name} cannot run work-groups of {lanes!r} lanes. Choose from {choices}.")
    if lanes > 1:
        # PTX has had loads that acquire and additions that release since Volta, and TF32 products since Ampere.
        generation = handle.compute_capability_major_nv if handle.platform.name == "NVIDIA CUDA" else 0
        fence, registers = Fence.NVIDIA if generation >= 7 else None, MOST_REGISTERS if generation else 0
        return Variant(lanes, GPU_VECTOR, device.units, fence, generation >= 8, registers)
    vector = max(handle.native_vector_width_float, 4)
    system = (handle.platform.name, platform.system(), platform.machine())
    fence = Fence.YIELDING if system == ("Portable Computing Language", "Linux", "x86_64") else Fence.PLAIN
    return Variant(1, vector, device.units, fence if device.kind == "cpu" else None)

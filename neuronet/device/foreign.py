"""Builds and binds a user's kernel."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import pyopencl as cl

from neuronet.device.context import Address, Buffer, Context
from neuronet.device.table import Foreign


def bind(context: Context, step: Foreign, addresses: Sequence[Address], records: Mapping[Buffer, int]) -> cl.Kernel:
    """Calls the kernel from one of ours, which moves each pointer to its tensor and its sample.

    `records` gives the pitch of the buffers that hold one for each step. The launch's offset counts the
    samples of the steps before, so that a kernel can tell its stream from its id.
    """
    parameters, calls, values = [], [], list[object]()
    for index, (operand, _) in enumerate(step.touches()):
        buffer, offset = addresses[index]
        parameters.append(f"global float *p{index}, int offset{index}, int pitch{index}, int record{index}")
        calls.append(f"p{index} + offset{index} + sample * pitch{index} + step * record{index}")
        values += [buffer.memory, np.int32(offset + operand.tensor.offset), np.int32(operand.strides["s"])]
        values.append(np.int32(records.get(buffer, 0)))
    for index, number in enumerate(step.numbers):
        whole = isinstance(number, Integral)
        parameters.append(f"{'int' if whole else 'float'} n{index}")
        calls.append(f"n{index}")
        values.append(np.int32(number) if whole else np.float32(number))
    place = "const int sample = get_global_id(2) - get_global_offset(2);"
    place += " const int step = (uint)get_global_offset(2) / (uint)get_global_size(2);"
    caller = f"kernel void each_sample({', '.join(parameters)}) {{ {place} {step.name}({', '.join(calls)}); }}"
    return context.kernel(
        context.whole_queue, f"{step.source}\n{caller}\n", f"Kernel {step.name!r}", "each_sample", values
    )


def group(context: Context, step: Foreign) -> tuple[int, int, int] | None:
    """PoCL compiles anew for each work-group size, so on a CPU it is one sample's, whatever the number of samples."""
    (across, down), handle = step.items, context.device.handle
    most = min(256, handle.max_work_group_size, *handle.max_work_item_sizes[:2])
    return (across, down, 1) if context.device.kind == "cpu" and across * down <= most else None

"""Recurrence inside a block of bars."""

from collections.abc import Callable

from neuronet.device.table import Op, Scan
from neuronet.device.tensor import Axes, Tensor
from neuronet.ops.memory import filled
from neuronet.ops.tape import BarByBar, current


def scan(step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """step(*inputs) for each bar in turn. `step` may read and write state, and is made of ordinary operations."""
    tape = current()
    if tape.bars == 1:
        return step(*inputs)
    outer, bars = tape.steps, tape.bars
    tape.steps, tape.bars, tape.after_bar = [], 1, []
    y = step(*inputs)
    if y.storage.persistent:
        y = filled(y.shape, y)
    for write in tape.after_bar:
        write()
    ops = [op for op in tape.steps if isinstance(op, Op)]
    if any(written and operand.tensor.storage.axes is Axes.SHARED for op in ops for operand, written in op.touches()):
        raise BarByBar  # streams could not run ahead of one another
    if y.storage.axes is Axes.STREAMS:
        y.storage.axes = Axes.SAMPLES  # alone of the region's values, it is kept for every bar
    tape.steps, tape.bars, tape.after_bar = [*outer, Scan(ops)], bars, None
    return y

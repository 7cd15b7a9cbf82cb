"""Recurrence inside a block of bars."""

from collections.abc import Callable, Sequence

from neuronet.device.table import Op, Scan
from neuronet.device.tensor import Axes, Tensor
from neuronet.ops.memory import filled
from neuronet.ops.tape import BarByBar, current


def scan(step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """step(*inputs) for each bar in turn. `step` may read and write state, and is made of ordinary operations."""
    return scan_many(lambda: [step(*inputs)])[0]


def scan_many(step: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """A scan with several results."""
    tape = current()
    tape.recurs = True
    if tape.bars == 1:
        return list(step())
    outer, bars = tape.steps, tape.bars
    tape.steps, tape.bars, tape.after_bar = [], 1, []
    results = [filled(y.shape, y) if y.storage.persistent else y for y in step()]
    for write in tape.after_bar:
        write()
    ops = [op for op in tape.steps if isinstance(op, Op)]
    shares = any(
        written and operand.tensor.storage.axes is Axes.SHARED for op in ops for operand, written in op.touches()
    )
    if len(ops) < len(tape.steps) or (shares and tape.streams > 1):
        raise BarByBar  # it has a user's kernel, or streams could not run ahead of one another
    for y in results:
        if y.storage.axes is Axes.STREAMS:
            y.storage.axes = Axes.SAMPLES  # alone of the region's values, they are kept for every bar
    tape.steps, tape.bars, tape.after_bar = [*outer, Scan(ops)], bars, None
    return results

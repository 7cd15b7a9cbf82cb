"""Kernels of the user's own."""

from collections.abc import Sequence

import numpy as np

from neuronet.device.table import Foreign
from neuronet.device.tensor import Shape, Tensor
from neuronet.errors import NeuroNetError
from neuronet.ops.elementwise import row_major
from neuronet.ops.gradients import gradient_of
from neuronet.ops.tape import current, fresh, is_shared, on_backward


class NoGradient(NeuroNetError):
    """A gradient has reached a kernel that no hand-written method reverses."""


class Kernel:
    """An OpenCL C kernel written for one bar of one stream, as in MQL5.

    It takes its inputs, then its outputs, as `global float *` in row-major order, then any ints and floats.
    It may use the first two dimensions of the work-item id; the third runs over bars and streams.
    """

    def __init__(self, source: str, name: str) -> None:
        self.source, self.name = source, name

    def __call__(
        self, items: int | Shape, inputs: Sequence[Tensor], outputs: Sequence[int | Shape], *numbers: float
    ) -> list[Tensor]:
        """Records a launch on `items` work-items, and returns new tensors of the shapes in `outputs`."""
        work = _shape(items)
        if not 1 <= len(work) <= 2 or min(work) < 1:
            raise NeuroNetError(f"Kernel {self.name!r} needs one or two positive numbers of work-items, not {items}")
        reads = [x if is_shared(x) and x.runs() in ([], [(x.size, 1)]) else row_major(x) for x in inputs]
        results, tape = [fresh(_shape(shape)) for shape in outputs], current()
        tape.steps.append(Foreign(self.source, self.name, (*work, 1)[:2], tape.samples, reads, results, numbers))

        def backward() -> None:
            if any(gradient_of(y) for y in results):
                raise NoGradient(f"Kernel {self.name!r} has no gradient. Write calcInputGradients for its layer.")

        on_backward(backward)
        return results


def _shape(sizes: int | Shape) -> Shape:
    return tuple(np.ravel(sizes).tolist())

"""Records the extra operations, which the losses and the warps are made of."""

from collections.abc import Mapping

from neuronet.device.table import Effort, Op, Operand, Operation, Size
from neuronet.device.tensor import Tensor
from neuronet.ops.elementwise import reshape, row_major
from neuronet.ops.tape import BarByBar, current, is_shared


def emit_extra(
    operation: Operation,
    size: Size,
    effort: Effort,
    operands: Mapping[str, Tensor | Operand | None],
    /,
    **options: float,
) -> None:
    """Of a bare tensor, the body has the strides of the last three dimensions as g, r and c."""
    if current().after_bar is not None:
        raise BarByBar  # a scan's program has no extra operations
    present = {n: o if isinstance(o, Operand) else strided(o) for n, o in operands.items() if o is not None}
    current().steps.append(Op(operation, size, present, options, effort))


def strided(x: Tensor, axes: str = "", **others: int) -> Operand:
    """With x's strides under these names, and `others`. A task may touch any of its values."""
    return Operand(x, "", {**Operand.of(x, axes or "grc"[3 - len(x.shape) :]).strides, **others})


def in_rows(x: Tensor) -> Tensor:
    """x as an activation whose last dimension is contiguous; a copy only if it is not one already."""
    return row_major(x) if is_shared(x) or (x.shape[-1] > 1 and x.strides[-1] != 1) else x


def flat(x: Tensor) -> Tensor:
    return in_rows(reshape(x, (x.size,)))

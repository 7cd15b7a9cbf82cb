"""Operations on whole rows: the last dimension of [rows, length] or [groups, rows, length]."""

from neuronet.device.table import ROWS, Operand, RowFunction
from neuronet.device.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.ops.gradients import reversed_by
from neuronet.ops.memory import filled
from neuronet.ops.product import add_share, add_sum
from neuronet.ops.tape import current, emit, fresh


def _record(
    function: RowFunction, x: Tensor, dy: Tensor | None = None, diagonal: Tensor | None = None, **options: float
) -> Tensor:
    if len(x.shape) == 1:
        return _record(function, x[None], dy and dy[None], diagonal, **options)[0]
    if len(x.shape) > 3:
        raise NeuroNetError(f"Shape {list(x.shape)} has too many dimensions for an operation on rows")
    length = 1 if function is RowFunction.MAXIMUM and dy is None else x.shape[-1]
    out, axes = fresh((*x.shape[:-1], length), x.order), "gck"[-len(x.shape) :]
    operands = {name: view and Operand.of(view, axes) for name, view in {"x": x, "dy": dy, "out": out}.items()}
    operands["diagonal"] = diagonal and Operand.of(diagonal, "c")
    groups, rows = (1, *x.shape)[-3:-1]
    emit(ROWS, (current().samples, groups, 1, rows), operands, function=function, length=x.shape[-1], **options)
    return out


def _of_rows(function: RowFunction, x: Tensor) -> Tensor:
    y = _record(function, x)
    return reversed_by(y, lambda g: add_share(x, _record(function, x, g)))


def normalize_rows(x: Tensor, by_variance: bool = False) -> Tensor:
    """Each row less its mean, and divided by its sample deviation where that exceeds 1."""
    return _of_rows(RowFunction.NORMALIZE_BY_VARIANCE if by_variance else RowFunction.NORMALIZE, x)


def maximum(x: Tensor) -> Tensor:
    """[rows, 1]. Every tie gets the whole gradient."""
    return _of_rows(RowFunction.MAXIMUM, x)


def softmax(x: Tensor, scale: float = 1.0, diagonal: Tensor | None = None, masked: bool = False) -> Tensor:
    """Of scale * x. It is fastest where the rows, not their values, are neighbours in memory.

    For squares [groups, n, n]: `diagonal` [n] is added to each, and a `masked` row i takes only columns from i on.
    """
    if x.shape[-1] == 1:  # nothing need wait for a lone score, and it has no gradient
        return filled(x.shape, 1.0)
    y = _record(RowFunction.SOFTMAX, x, diagonal=diagonal, scale=scale, masked=masked)

    def backward(g: Tensor) -> None:
        dx = _record(RowFunction.SOFTMAX, y, g, scale=scale)
        if diagonal:
            on_diagonal = Tensor(dx.storage, dx.shape[:2], (dx.strides[0], dx.strides[1] + dx.strides[2]))
            add_sum(diagonal[None, None], on_diagonal[None], 1 / scale)
        add_share(x, dx)

    return reversed_by(y, backward)

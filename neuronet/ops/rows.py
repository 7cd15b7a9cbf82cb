"""Operations on whole rows."""

from neuronet.device.table import ROWS, Operand
from neuronet.device.tensor import Tensor
from neuronet.ops.gradients import gradient_of
from neuronet.ops.product import add_share
from neuronet.ops.tape import current, emit, fresh, on_backward


def normalize_rows(x: Tensor, by_variance: bool = False) -> Tensor:
    """Each row of [rows, length] less its mean, and divided by its sample deviation where that exceeds 1."""

    def record(dy: Tensor | None) -> Tensor:
        out = fresh(x.shape)
        operands = {name: view and Operand.of(view, "ck") for name, view in {"x": x, "dy": dy, "out": out}.items()}
        emit(ROWS, (current().samples, 1, 1, x.shape[0]), operands, length=x.shape[1], by_variance=by_variance)
        return out

    y = record(None)
    on_backward(lambda: None if (g := gradient_of(y)) is None else add_share(x, record(g)))
    return y

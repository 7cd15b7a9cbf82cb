"""A GRU's gates and blend in one operation."""

from collections.abc import Sequence

from neuronet.device.table import GRU, GRU_GRADIENT, Operand, Operation
from neuronet.device.tensor import Tensor
from neuronet.ops.gradients import gradient_target, is_untouched, reversed_by
from neuronet.ops.product import add_share
from neuronet.ops.tape import current, emit, fresh


def gru(slices: Sequence[Tensor], p: Tensor) -> Tensor:
    """(1 - z) * p + z * tanh(t2 + r * t5), with z = sigmoid(t0 + t3) and r = sigmoid(t1 + t4). All are [rows, n]."""
    inputs = {f"t{index}": each for index, each in enumerate(slices)} | {"p": p}

    def record(operation: Operation, views: dict[str, Tensor]) -> None:
        operands = {name: Operand.of(view, "rc") for name, view in (inputs | views).items()}
        emit(operation, (current().samples, 1, p.shape[0], p.shape[1]), operands)

    record(GRU, {"out": (y := fresh(p.shape))})

    def backward(g: Tensor) -> None:
        # A slice that has no gradient yet takes its share directly.
        direct = {name: gradient_target(x)[0] for name, x in inputs.items() if is_untouched(x)}
        shares = {name: direct.get(name) or fresh(p.shape) for name in inputs}
        record(GRU_GRADIENT, {f"d{name.removeprefix('t')}": share for name, share in shares.items()} | {"dy": g})
        for name in [name for name in inputs if name not in direct]:
            add_share(inputs[name], shares[name])

    return reversed_by(y, backward)

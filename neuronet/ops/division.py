"""Element-wise division."""

from neuronet.device.table import Function
from neuronet.device.tensor import Tensor
from neuronet.ops.elementwise import add_mapped_gradient
from neuronet.ops.gradients import reversed_by
from neuronet.ops.memory import emit_map
from neuronet.ops.tape import fresh_like


def divide(a: Tensor, b: Tensor) -> Tensor:
    """a / b of two activations of one shape, and 0 where b is 0."""
    emit_map(Function.RATIO, y := fresh_like(a), a, b)

    def backward(g: Tensor) -> None:
        add_mapped_gradient(a, Function.RATIO, g, b)
        emit_map(Function.MULTIPLY, share := fresh_like(y), g, y)
        emit_map(Function.LINEAR, negated := fresh_like(y), share, p=-1.0)
        add_mapped_gradient(b, Function.RATIO, negated, b)

    return reversed_by(y, backward)

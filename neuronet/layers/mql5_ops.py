"""The operations that MQL5's composite layers are written in, under their own names, for layers of the user's own.

They return new tensors instead of filling buffers, and take their sizes from their arguments. In a net with quirks
they have them too. The gradients are the true ones.
"""

from collections.abc import Callable, Sequence

from neuronet import ops
from neuronet.description import Activation
from neuronet.device.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.basic import split, take
from neuronet.layers.quirks import Quirks
from neuronet.ops.gradients import pulled_back, through_activation
from neuronet.ops.tape import current, reverse


def _quirks() -> Quirks:
    return Quirks(current().scope.quirks)


def Concat(*buffers: Tensor, widths: Sequence[int] = (), rows: int = 1) -> Tensor:
    """Joins [rows, width] tensors row by row; with `widths`, the start of each, read in that shape."""
    if widths and len(widths) != len(buffers):
        raise NeuroNetError(f"Concat has {len(buffers)} inputs and {len(widths)} widths")
    parts = [take(x, rows, width) for x, width in zip(buffers, widths, strict=True)] if widths else buffers
    return _quirks().join(*parts, buffers=buffers)


def DeConcat(x: Tensor, *widths: int) -> list[Tensor]:
    """Splits each row. Concat is its gradient."""
    if len(x.shape) != 2 or sum(widths) != x.shape[1]:
        raise NeuroNetError(f"Shape {list(x.shape)} cannot be split into rows of {list(widths)}")
    return split(x, widths)


def ElementMult(a: Tensor, b: Tensor) -> Tensor:
    return _quirks().multiply(a, b)


def GateElementMult(a: Tensor, b: Tensor, gate: Tensor) -> Tensor:
    """gate * a + (1 - gate) * b"""
    return ops.blend(gate, a, b)


def MatMul(a: Tensor, b: Tensor) -> Tensor:
    """[rows, k] . [k, columns]. `a` may have variables in front, and `b` then either too or one matrix for all."""
    if len(a.shape) == 3 and len(b.shape) == 2:
        y = ops.product(ops.reshape(a, (a.shape[0] * a.shape[1], a.shape[2])), b)
        return ops.reshape(y, (*a.shape[:2], b.shape[1]))
    return ops.product(a, b)


def SumAndNormalize(a: Tensor, b: Tensor, normalize: bool = True, multiplier: float = 0.5) -> Tensor:
    """(a + b) * multiplier, then each row less its mean and scaled down if its variance exceeds 1."""
    y = ops.scale(ops.add(a, b), multiplier)
    return _quirks().normalize_rows(y) if normalize else y


def ElementMultGrad(a: Tensor, b: Tensor, gradient: Tensor) -> list[Tensor]:
    return _gradients(ElementMult, (a, b), gradient)


def GateElementMultGrad(a: Tensor, b: Tensor, gate: Tensor, gradient: Tensor) -> list[Tensor]:
    return _gradients(GateElementMult, (a, b, gate), gradient)


def MatMulGrad(a: Tensor, b: Tensor, gradient: Tensor) -> list[Tensor]:
    return _gradients(MatMul, (a, b), gradient)


def SumAndNormalizeGrad(
    a: Tensor, b: Tensor, gradient: Tensor, normalize: bool = True, multiplier: float = 0.5
) -> list[Tensor]:
    return _gradients(lambda a, b: SumAndNormalize(a, b, normalize, multiplier), (a, b), gradient)


def DeActivation(y: Tensor, gradient: Tensor, activation: Activation) -> Tensor:
    """The gradient before an activation, from its output y. For GELU, give its input instead."""
    return through_activation(gradient, y, Activation.of(activation))


def _gradients(function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor) -> list[Tensor]:
    """Reverses the function's own record, so each rule is written once. Its unread forward step is dropped."""
    tape = current()
    was, tape.differentiable = tape.differentiable, True
    with tape.nested() as record:
        # Copies, so that an input which is a constant, or shares its storage with another, has a gradient of its own.
        copies = [ops.filled(x.shape, x) for x in inputs]
        for copy in copies:
            copy.storage.constant = False
        y = function(*copies)
    tape.differentiable = was
    return pulled_back(y, gradient, copies, lambda: reverse(record))

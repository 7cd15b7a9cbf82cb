"""Element-wise operations, and the copies that reshape and join."""

from collections.abc import Callable, Sequence

from neuronet.description import Activation
from neuronet.device.table import Function
from neuronet.device.tensor import Shape, Tensor
from neuronet.errors import NeuroNetError
from neuronet.ops.gradients import gradient_target, reversed_by, through_activation
from neuronet.ops.memory import assign, emit_map, ones
from neuronet.ops.product import add_share
from neuronet.ops.tape import current, fresh, fresh_like, is_shared


def _mapped(
    function: Function, inputs: Sequence[Tensor], rule: Callable[[Tensor, Tensor], None], **options: float
) -> Tensor:
    """Records a map whose backward is rule(gradient, result). Only constants may be broadcast."""
    if not all(isinstance(x, Tensor) for x in inputs):
        raise NeuroNetError("Operations take tensors. Use `.tensor` of a parameter, and `ops.constant` for numbers")
    full = [x for x in inputs if not x.storage.constant] or [max(inputs, key=lambda x: x.size)]
    shape = full[0].shape
    fits = (
        len(x.shape) == len(shape) and all(n in (1, m) for n, m in zip(x.shape, shape, strict=True)) for x in inputs
    )
    if any(x.shape != shape for x in full) or not all(fits):
        raise NeuroNetError(f"Shapes {[list(x.shape) for x in inputs]} cannot be combined element by element")
    y = fresh(full[0].shape, full[0].order, shared=all(map(is_shared, inputs)))
    y.storage.constant = all(x.storage.constant for x in inputs)
    emit_map(function, y, *inputs, **options)
    return reversed_by(y, lambda g: rule(g, y))


def add_mapped_gradient(x: Tensor, function: Function, g: Tensor, *others: Tensor, **options: float) -> None:
    """Adds function(g, ...) to x's gradient."""
    if x.storage.constant:
        return
    if is_shared(x) and not is_shared(g):
        emit_map(function, share := fresh_like(g), g, *others, **options)
        add_share(x, share)
    else:
        target, accumulate = gradient_target(x)
        emit_map(function, target, g, *others, accumulate=accumulate, **options)


def add(first: Tensor, *others: Tensor) -> Tensor:
    if not others:
        return first

    def rule(g: Tensor, _: Tensor) -> None:
        add_share(first, g)
        add_share(others[0], g)

    return add(_mapped(Function.LINEAR, (first, others[0]), rule, p=1.0, q=1.0), *others[1:])


def scale(x: Tensor, factor: float, shift: float = 0.0) -> Tensor:
    def rule(g: Tensor, _: Tensor) -> None:
        add_mapped_gradient(x, Function.LINEAR, g, p=factor)

    return _mapped(Function.LINEAR, (x,), rule, p=factor, shift=shift)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    def rule(g: Tensor, _: Tensor) -> None:
        add_mapped_gradient(a, Function.MULTIPLY, g, b)
        add_mapped_gradient(b, Function.MULTIPLY, g, a)

    return _mapped(Function.MULTIPLY, (a, b), rule)


def blend(gate: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """gate * a + (1 - gate) * b"""

    def rule(g: Tensor, _: Tensor) -> None:
        add_mapped_gradient(gate, Function.SCALED_DIFFERENCE, g, a, b)
        add_mapped_gradient(a, Function.MULTIPLY, g, gate)
        add_mapped_gradient(b, Function.SCALED_DIFFERENCE, g, ones(len(g.shape)), gate)

    return _mapped(Function.BLEND, (gate, a, b), rule)


def activate(z: Tensor, activation: Activation | str) -> Tensor:
    activation = Activation.of(activation)
    if activation is Activation.NONE:
        return z

    def rule(g: Tensor, y: Tensor) -> None:
        add_share(z, through_activation(g, y, activation, z))

    return _mapped(Function.LINEAR, (z,), rule, p=1.0, activation=activation, finite=current().scope.finite)


def exponential(x: Tensor) -> Tensor:
    return _mapped(Function.EXPONENTIAL, (x,), lambda g, y: add_mapped_gradient(x, Function.MULTIPLY, g, y))


def finite_part(x: Tensor) -> Tensor:
    """0 in place of what is not finite."""
    return _mapped(Function.LINEAR, (x,), lambda g, _: add_share(x, g), p=1.0, finite=True)


def add_noise(z: Tensor, normal: Tensor, uniform: Tensor) -> Tensor:
    """sqrt(a) * z + sqrt(1 - a) * |normal| * sign(z), with a = 1 - uniform / 100."""

    def rule(g: Tensor, _: Tensor) -> None:
        add_mapped_gradient(z, Function.NOISE_SLOPE, g, uniform)

    return _mapped(Function.NOISE, (z, normal, uniform), rule)


def count_up(counter: Tensor, by: float, most: float) -> None:
    emit_map(Function.COUNT, counter, counter, shift=by, p=most)


def _copy_into(to: Tensor, x: Tensor) -> None:
    assign(to, x)
    reversed_by(to, lambda g: add_share(x, g))


def copied(x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    _copy_into(y := fresh(x.shape, order), x)
    return y


def arranged(x: Tensor, order: Sequence[int]) -> Tensor:
    """x as a whole activation with this order in memory; a copy only if it is not one already."""
    if x.is_whole and not is_shared(x) and len(x.permute(*order).runs()) < 2:
        return x
    return copied(x, order)


def row_major(x: Tensor) -> Tensor:
    return arranged(x, range(len(x.shape)))


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """A view where strides allow one, and a copy otherwise."""
    return x.view(shape) or reshape(row_major(x), shape)


def join(*parts: Tensor, axis: int = -1) -> Tensor:
    """Each part is written into its slice of the result."""
    axis %= len(parts[0].shape)
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise NeuroNetError(f"Shapes {[list(part.shape) for part in parts]} cannot be joined")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    y, start = fresh(shape), 0
    for part in parts:
        _copy_into(y[(*(slice(None),) * axis, slice(start, start + part.shape[axis]))], part)
        start += part.shape[axis]
    return y


def imitate(views: Tensor) -> Tensor:
    """views[0], with a gradient that gives every view the first one's target."""
    assign(y := fresh_like(views[0]), views[0])

    def backward(g: Tensor) -> None:
        emit_map(Function.LINEAR, target := fresh_like(y), g, y, p=1.0, q=1.0)
        add_mapped_gradient(views, Function.LINEAR, target[None], views, p=1.0, q=-1.0)

    return reversed_by(y, backward)

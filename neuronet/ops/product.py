"""The product, batched and strided, and the sums that are products with ones."""

import numpy as np

from neuronet.description import Activation
from neuronet.device.table import PRODUCT, Function, Operand
from neuronet.device.tensor import Axes, Shape, Tensor
from neuronet.errors import NeuroNetError
from neuronet.ops.gradients import add_gradient, gradient_target, reversed_by, through_activation
from neuronet.ops.memory import constant, emit_map, ones
from neuronet.ops.tape import current, emit, fresh, is_shared


def product(
    x: Tensor,
    w: Tensor,
    start: Tensor | None = None,
    activation: Activation = Activation.NONE,
    order: Shape | None = None,
) -> Tensor:
    """activation(start + x . w), for [rows, k] . [k, columns] or the same with a leading dimension of groups.

    `start` is a bias of one row, or has the result's shape. The result is laid out as x is, so a transposed view
    goes in and comes out without a copy; for three dimensions, `order` may choose another layout.
    GELU's gradient needs its input, so apply it with `activate`.
    """
    if len(x.shape) != len(w.shape) or not 2 <= len(x.shape) <= 3 or (*x.shape[:-2], x.shape[-1]) != w.shape[:-1]:
        raise NeuroNetError(f"Shapes {list(x.shape)} and {list(w.shape)} cannot be multiplied")
    if len(x.shape) == 2:
        return product(x[None], w[None], start and start[None], activation)[0]
    y = fresh((*x.shape[:2], w.shape[2]), order or x.order)
    _emit(x, w, y, x.shape[2], start, activation=activation, finite=current().scope.finite)

    def backward(g: Tensor) -> None:
        g = through_activation(g, y, activation)
        add_product(x, g, w.T, w.shape[2])
        add_product(w, x.T, g, x.shape[1])
        if start and start.shape == y.shape and not is_shared(start):
            add_gradient(start, g)
        elif start and start.shape[1] == 1:
            add_sum(start, g)
        elif start:
            add_share(start, g)

    return reversed_by(y, backward)


def row_sums(x: Tensor) -> Tensor:
    """[groups, rows, columns] -> [groups, rows], with no gradient."""
    sums = fresh(x.shape[:2])
    _emit(ones(3), x.T, sums[:, None], x.shape[2], None)
    return sums


def add_sum(x: Tensor, shares: Tensor, factor: float = 1.0) -> None:
    """Adds the sum of the rows of [groups, rows, columns] to the gradient of [groups, 1, columns]."""
    add_product(x, constant(np.full((1, 1, 1), factor)), shares, shares.shape[1])


def add_share(x: Tensor, share: Tensor) -> None:
    """Adds to x's gradient, summing over the samples if they share x."""
    if not is_shared(x) or is_shared(share):
        add_gradient(x, share)
    elif not x.storage.constant:
        total = share.on(fresh((share.storage.size,), shared=True).storage)
        _sum_samples(ones(3), share.whole()[None, None], total.whole()[None, None], 1, None)
        add_gradient(x, total)


def _emit(
    a: Tensor, b: Tensor, out: Tensor, depth: int, start: Tensor | None, chunk: int = 1, **options: float
) -> None:
    """A shared `out` is the sum over `chunk` samples; it may have a leading dimension that counts the chunks."""
    operands = {"a": Operand.of(a, "grk"), "b": Operand.of(b, "gkc"), "out": Operand.of(out, "sgrc"[-len(out.shape) :])}
    samples, groups, rows, columns = (1 if is_shared(out) else current().samples, *out.shape)[-4:]
    options = {"depth": depth, "chunk": chunk, "activation": Activation.NONE, **options}
    emit(PRODUCT, (samples, groups, rows, columns), operands | {"start": start and Operand.of(start, "grc")}, **options)


def add_product(x: Tensor, a: Tensor, b: Tensor, depth: int) -> None:
    """Adds a . b to x's gradient."""
    if x.storage.constant:
        return
    out, accumulate = gradient_target(x)
    if is_shared(x) and current().samples * depth == 1:  # there is nothing to add up
        emit_map(Function.MULTIPLY, out, a, b, accumulate=accumulate)
        is_plain = x.size == x.storage.size and x.runs() == [(x.size, 1)] and (a.size, b.size) == x.shape[1:]
        if is_plain and not accumulate:
            current().gradients[x.storage].factors = a[0, :, 0], b[0, 0]
    elif is_shared(x):
        _sum_samples(a, b, out, depth, out if accumulate else None)
    else:
        _emit(a, b, out, depth, out if accumulate else None)


def _sum_samples(a: Tensor, b: Tensor, out: Tensor, depth: int, start: Tensor | None) -> None:
    """A weight's gradient is small and its sum long, so parts of the sum run side by side and are added after."""
    tape = current()
    length = tape.samples * depth
    if tape.variant.is_cpu:
        most = min(max(8, tape.variant.units), 2**19 // out.size, length // 32, length * out.size // 2**19)
    else:  # a work-group cuts its part up again, so the parts are longer, unless it would be alone
        terms = 128 if length <= 2048 and out.size <= 2**14 else 1024
        most = min(64, 2**22 // out.size, length // terms)
    chunks = next(count for count in range(max(1, most), 0, -1) if tape.samples % count == 0)
    flat = out.permute(*out.order).view((1, 1, out.size))
    if chunks == 1 or flat is None:
        _emit(a, b, out, depth, start, tape.samples)
        return
    parts = Tensor.dense((chunks, *out.shape), Axes.SHARED, (0, *(d + 1 for d in out.order)))
    _emit(a, b, parts, depth, None, tape.samples // chunks)
    _emit(ones(3), Tensor(parts.storage, (1, chunks, out.size), (0, out.size, 1)), flat, chunks, start and flat)

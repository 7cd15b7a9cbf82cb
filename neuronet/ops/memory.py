"""Filling and moving values, with no gradient."""

import numpy as np
from numpy.typing import ArrayLike

from neuronet.description import Activation
from neuronet.device.table import MAP, Function, Operand
from neuronet.device.tensor import Axes, Integers, Shape, Tensor
from neuronet.ops.tape import current, emit, fresh


def emit_map(function: Function, out: Tensor, *inputs: Tensor, **options: float) -> None:
    """Inputs have the result's rank, and are broadcast along their dimensions of length 1."""
    tape = current()
    views = [view.permute(*out.order) for view in (out, *inputs)]
    # Longer runs make longer vectors, but a scan finds its rows by their axes.
    if tape.after_bar is None and all(view.shape == views[0].shape and len(view.runs()) < 2 for view in views):
        views = [view.view((out.size,)) or view for view in views]
    long = tuple(slice(None) if length > 1 else 0 for length in views[0].shape)
    views = [view[long] for view in views]
    if len(views[0].shape) > 3:
        for index in range(views[0].shape[0]):
            part, *parts = (view[min(index, view.shape[0] - 1)] for view in views)
            emit_map(function, part, *parts, **options)
        return
    groups, rows, columns = (1, 1, 1, *views[0].shape)[-3:]
    axes = "grc"[3 - len(views[0].shape) :]
    operands = {name: Operand.of(view, axes) for name, view in zip(("out", "a", "b", "c"), views, strict=False)}
    size = (out.storage.samples(tape.bars, tape.streams), groups, rows, columns)
    emit(MAP, size, operands, **{"function": function, "activation": Activation.NONE, **options})


def assign(to: Tensor, value: Tensor | float) -> None:
    if isinstance(value, Tensor):
        emit_map(Function.LINEAR, to, value, p=1.0)
    else:
        emit_map(Function.LINEAR, to, shift=value)


def filled(shape: Shape, value: Tensor | float) -> Tensor:
    """An activation that takes no gradient: a number, or a copy of a tensor."""
    out = fresh(shape, value.order if isinstance(value, Tensor) else None)
    out.storage.constant = True
    assign(out, value)
    return out


def constant(values: ArrayLike) -> Tensor:
    """A table that the host computes."""
    array = np.asarray(values, np.float32)
    out = Tensor.dense(array.shape, Axes.SHARED, constant=True)
    out.storage.content = array.ravel()
    return out


def indices(values: Integers) -> Tensor:
    """A table that a body reads as ints."""
    return constant(values.astype(np.int32).view(np.float32))


def ones(rank: int) -> Tensor:
    """A 1 that broadcasts to any shape of this rank."""
    return constant(np.ones((1,) * rank))

"""Where gradients go. A gradient's storage mirrors its value's; the first writer stores and later ones add.

As in MQL5, a gradient points towards the target, and updates are added.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neuronet.description import Activation
from neuronet.device.table import Function
from neuronet.device.tensor import Axes, Storage, Tensor
from neuronet.ops.memory import assign, emit_map, filled
from neuronet.ops.tape import current, fresh_like, on_backward
from neuronet.settings import LIBRARY_LIMIT


@dataclass
class Gradient:
    storage: Storage
    written: NDArray[np.bool_]
    borrowed: bool = False  # another value's gradient too, so not to be added to in place
    factors: tuple[Tensor, Tensor] | None = None  # where it is a column times a row, and nothing else


def _twin(storage: Storage) -> Storage:
    return Storage(storage.size, Axes.SHARED if storage.axes is Axes.SHARED else Axes.SAMPLES)


def _zero_the_rest(gradient: Gradient) -> None:
    """Zeroes the storage before anything else runs, so that what was never written counts as 0."""
    steps = current().steps
    assign(Tensor(gradient.storage, (gradient.storage.size,), (1,)), 0.0)
    steps.insert(0, steps.pop())
    gradient.written[:] = True


def gradient_of(y: Tensor) -> Tensor | None:
    """None if nothing has reached y."""
    gradient = current().gradients.get(y.storage)
    if gradient is None or not y.of(gradient.written).any():
        return None
    if not y.of(gradient.written).all():
        _zero_the_rest(gradient)
    return y.on(gradient.storage)


def reversed_by(y: Tensor, rule: Callable[[Tensor], None]) -> Tensor:
    """y, whose gradient goes to `rule` if it gets any."""
    on_backward(lambda: None if (g := gradient_of(y)) is None else rule(g))
    return y


def is_untouched(x: Tensor) -> bool:
    """Whether x is an activation that takes a gradient and has none so far."""
    gradient = current().gradients.get(x.storage)
    takes_one = not x.storage.constant and x.storage.axes is not Axes.SHARED
    return takes_one and (gradient is None or not x.of(gradient.written).any())


def gradient_target(x: Tensor) -> tuple[Tensor, bool]:
    """Where to write a share of x's gradient, and whether to add it to what is there."""
    gradients = current().gradients
    if x.storage not in gradients:
        gradients[x.storage] = Gradient(_twin(x.storage), np.zeros(x.storage.size, np.bool_))
    gradient = gradients[x.storage]
    if gradient.borrowed:
        own = _twin(x.storage)
        assign(x.whole().on(own), x.whole().on(gradient.storage))
        gradient.storage, gradient.borrowed = own, False
    accumulate, gradient.factors = gradient_of(x) is not None, None
    x.of(gradient.written)[...] = True
    return x.on(gradient.storage), accumulate


def add_gradient(x: Tensor, share: Tensor) -> None:
    """`share` has x's shape and leading axes, and nothing writes to it afterwards."""
    if x.storage.constant:
        return
    gradients = current().gradients
    earlier = gradients.get(x.storage)
    alike = (x.storage.axes is Axes.SHARED) == (share.storage.axes is Axes.SHARED)
    if earlier is None and alike and x.is_whole and share.is_whole and x.order == share.order:
        gradients[x.storage] = Gradient(share.storage, np.ones(x.size, np.bool_), borrowed=True)
    elif earlier and earlier.borrowed and x.is_whole:
        gradients[x.storage] = Gradient(_twin(x.storage), earlier.written)
        emit_map(Function.LINEAR, x.on(gradients[x.storage].storage), x.on(earlier.storage), share, p=1.0, q=1.0)
    else:
        target, accumulate = gradient_target(x)
        emit_map(Function.LINEAR, target, share, p=1.0, accumulate=accumulate)


def pulled_back(y: Tensor, g: Tensor, inputs: Sequence[Tensor], rule: Callable[[], None]) -> list[Tensor]:
    """What `rule` sends to each input when y's gradient is g. The gradients that y and the inputs had are untouched."""
    gradients = current().gradients
    set_aside = {
        x.storage: gradients.pop(x.storage, None) for x in dict.fromkeys((y.whole(), *(x.whole() for x in inputs)))
    }
    add_gradient(y, g)
    rule()
    results = [gradient_of(x) or filled(x.shape, 0.0) for x in inputs]
    for storage, earlier in set_aside.items():
        gradients.pop(storage, None)
        gradients.update({storage: earlier} if earlier else {})
    return results


def through_activation(g: Tensor, y: Tensor, activation: Activation, z: Tensor | None = None) -> Tensor:
    """The gradient at the input of y = activation(z). Only GELU needs z."""
    tape, before = current(), fresh_like(y)
    if tape.scope.training.library_rule:
        emit_map(Function.LIMITED_SLOPE, before, g, y, activation=activation, p=LIBRARY_LIMIT)
    elif activation is Activation.NONE:
        return g
    else:
        emit_map(Function.SLOPE, before, g, z if z and activation is Activation.GELU else y, activation=activation)
    if y.is_whole:
        tape.before_activation[y.storage] = before
    return before

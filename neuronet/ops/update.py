"""Optimiser steps and soft updates."""

import math

import numpy as np

from neuronet.device.table import UPDATE, Function, Operand
from neuronet.device.tensor import Doubles, Tensor
from neuronet.ops.gradients import gradient_of
from neuronet.ops.memory import assign, constant, emit_map
from neuronet.ops.tape import current, emit
from neuronet.ops.variables import Kind, Parameter, Variable

_LOG_DECAYS = np.log(np.array([[0.9], [0.999]], np.float32), dtype=np.float64)  # Adam's, as in kernels/update.cl
_PENALTY = 1e-4

# Adam in the MQL5 library, where it differs from the settings.
_LIBRARY_ADAM: dict[Kind, dict[str, float]] = {
    "dense": {"epsilon": 1e-37, "l1": _PENALTY, "l2": _PENALTY},
    "params": {"epsilon": 1e-37, "l1": _PENALTY, "l2": _PENALTY / 2},
    "conv": {"epsilon": 0.0},
    "pieces": {"epsilon": 0.0, "least": 1e-6, "clip": math.inf, "corrected": False},
    "norm": {},
}


def rates(plain: Doubles, first: int) -> Doubles:
    """[updates, 2]: the plain rate and Adam's, from a net's `first` update on, counted from 1."""
    numbers = np.arange(first, first + len(plain))
    mean, square = -np.expm1(_LOG_DECAYS * numbers)  # 1 - decay**number, whose powers are slow once they underflow
    return np.array([plain, plain * np.sqrt(square) / mean]).T


def update(parameter: Parameter) -> None:
    """One step along the mean gradient of the streams."""
    tape = current()
    training = tape.scope.training
    if training.freezes(parameter.path) or (parameter.feeds_back and not training.train_feedback):
        return
    if (gradient := gradient_of(parameter.tensor)) is None:
        return
    factors = tape.gradients.pop(parameter.tensor.storage).factors  # a parameter that two owners share takes one step
    is_adam = len(parameter.moments) == 2
    options: dict[str, float] = {
        "corrected": is_adam,
        "speed": 2 if parameter.kind == "params" else 1,  # it stands for a weight and a bias that move alike
        "scale": 1 / tape.streams,
        "clip": math.inf if training.clip is None else training.clip,
        "epsilon": 1e-8,
        "decay": training.weight_decay * parameter.decays,
    }
    if training.library_rule:
        options |= _LIBRARY_ADAM[parameter.kind] if is_adam else {"clip": math.inf}
    elif parameter.loud:
        span, size = parameter.loud
        options |= {"slow_start": span.start, "slow_end": span.stop, "pace": 1 / size}
    # The step can multiply a single sample's factors itself, and their product is then never stored.
    given = factors if factors and factors[1].in_vectors(tape.variant.width) else gradient
    _step(parameter, given, tape.scope.control[2:], tape.scope.fault, number=parameter.number, **options)


def follow(own: Variable, other: Variable, tau: float) -> None:
    """own = tau * other + (1 - tau) * own, or the library's Adam steps towards `other` under its rule."""
    is_adam = isinstance(own, Parameter) and len(own.moments) == 2 and own.kind != "norm"
    if tau == 1:
        assign(own.tensor, other.tensor)
    elif is_adam and current().scope.training.library_rule and isinstance(own, Parameter):
        _step(own, other.tensor, constant(np.array([1 - tau])), None, speed=1, scale=1, pull=1, clip=math.inf)
    else:
        emit_map(Function.LINEAR, own.tensor, other.tensor, own.tensor, p=tau, q=1 - tau)


def _step(
    parameter: Parameter,
    gradient: Tensor | tuple[Tensor, Tensor],
    rates: Tensor,
    fault: Tensor | None,
    **options: float,
) -> None:
    factor, row = (None, gradient.whole()) if isinstance(gradient, Tensor) else gradient
    shape = parameter.tensor.size // row.size, row.size
    arrays = zip(("weight", "first", "second"), (parameter.tensor, *parameter.moments), strict=False)
    operands = {name: Operand.of(Tensor(x.storage, shape, (row.size, 1)), "rc") for name, x in arrays}
    given = {"gradient": Operand.of(row, "c"), "factor": factor and Operand.of(factor, "r")}
    emit(UPDATE, (1, 1, *shape), {**operands, **given, "rates": rates, "fault": fault}, **options)

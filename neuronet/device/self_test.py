"""Decides whether the queue driver, which goes beyond the OpenCL standard, is right on a device."""

import logging
import weakref

import numpy as np

from neuronet.description import Activation
from neuronet.device.arena import Arena
from neuronet.device.context import Context, Driver
from neuronet.device.plan import Plan
from neuronet.device.table import MAP, Function, Op, Operand
from neuronet.device.tensor import Axes, Tensor

_SIDE, _LEVELS, _REPEATS = 96, 40, 25
_decided: "weakref.WeakKeyDictionary[Context, Driver]" = weakref.WeakKeyDictionary()


def driver_for(context: Context) -> Driver:
    """The driver that was asked for, or the fastest. The queue is used only after it has passed the test."""
    if context not in _decided:
        # A CPU's threads would spin while the one that they wait for has lost its core to another program.
        wish = context.wished_driver or ("queue" if context.is_gpu and context.variant.fence else "levels")
        if wish == "queue" and not _queue_is_right(context):
            logging.getLogger("neuronet").warning("%s failed the queue driver's self-test; using levels.", context.name)
            wish = "levels"
        _decided[context] = wish
    return _decided[context]


def _queue_is_right(context: Context) -> bool:
    """Two squares take turns to become the other's transpose plus 1, so each task reads what other groups wrote."""
    squares = [Tensor.dense((_SIDE, _SIDE), Axes.SHARED, persistent=True) for _ in range(2)]
    options: dict[str, float] = {"function": Function.LINEAR, "activation": Activation.NONE, "p": 1, "shift": 1}
    steps = [
        Op(MAP, (1, 1, _SIDE, _SIDE), {"a": Operand.of(source.T, "rc"), "out": Operand.of(target, "rc")}, options)
        for source, target in [squares, squares[::-1]] * (_LEVELS // 2)
    ]
    arena = Arena(context, [square.storage for square in squares])
    start = np.arange(_SIDE * _SIDE, dtype=np.float32)
    arena.write(squares[0], start)
    plan, launches = Plan(context, "queue", steps, 1, 1, [arena], ()), context.launches
    for _ in range(_REPEATS):
        plan.replay()
    context.launches = launches
    return np.array_equal(arena.read(squares[0])[0], start + _LEVELS * _REPEATS)

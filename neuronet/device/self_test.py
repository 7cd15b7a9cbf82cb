"""Decides whether the queue driver and its kernels, which go beyond the OpenCL standard, are right on a device."""

import hashlib
import logging
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from neuronet.description import Activation
from neuronet.device import program
from neuronet.device.arena import Arena
from neuronet.device.context import Context
from neuronet.device.pipeline import Pipeline
from neuronet.device.plan import Plan
from neuronet.device.table import ATTEND, MAP, PRODUCT, Function, Op, Operand
from neuronet.device.tensor import Axes, Tensor
from neuronet.device.variant import Variant
from neuronet.errors import NeuroNetError

_SIDE, _DEPTH, _LEVELS, _REPEATS = 160, 20, 40, 25
_checked: "weakref.WeakKeyDictionary[Context, set[Variant]]" = weakref.WeakKeyDictionary()


def check_driver(context: Context, samples: int, extras: bool = False) -> None:
    """Call before a pass is recorded. A device that fails keeps to the standard; one that passes is remembered.

    Each program is tested when it is first needed.
    """
    variant = context.variant.for_samples(samples, extras)
    if context.driver != "queue" or variant in _checked.setdefault(context, set()):
        return
    _checked[context].add(variant)
    launches = context.launches
    tests = [_waits_are_kept, _products_are_accurate] + [_attention_is_right] * variant.tensor_cores
    if cause := _failure(context, variant, *tests):
        message = "%s failed the queue driver's self-test (%s); using levels."
        logging.getLogger("neuronet").warning(message, context.name, cause)
        context.keep_to_the_standard()
    elif context.shares_memory and _failure(context, variant, _memory_is_shared):
        context.shares_memory = False
    context.launches = launches


def _failure(context: Context, variant: Variant, *tests: Callable[[Context, Variant], bool]) -> str | None:
    if (mark := _mark(context, variant, tests[0].__name__)).exists():
        return None
    try:
        if not all(test(context, variant) for test in tests):
            return "wrong values"
    except NeuroNetError as error:
        return str(error).splitlines()[0]
    with suppress(OSError):  # without a cache, the test runs each time
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return None


def _mark(context: Context, variant: Variant, test: str) -> Path:
    handle = context.device.handle
    about = (test, handle.platform.version, handle.name, handle.driver_version, program.source(variant))
    return user_cache_path("neuronet") / "self-tests" / hashlib.sha256(repr(about).encode()).hexdigest()


def _plan(context: Context, variant: Variant, steps: list[Op], *arenas: Arena) -> Plan:
    """That runs the variant's program."""
    return Plan(context, steps, 1, 1 if variant.one_sample else 2, arenas, extras=variant.extras)


def _plus_one(source: Tensor, target: Tensor) -> Op:
    options: dict[str, float] = {"function": Function.LINEAR, "activation": Activation.NONE, "p": 1, "shift": 1}
    return Op(MAP, (1, 1, _SIDE, _SIDE), {"a": Operand.of(source, "rc"), "out": Operand.of(target, "rc")}, options)


def _squares(context: Context, count: int) -> tuple[list[Tensor], Arena]:
    squares = [Tensor.dense((_SIDE, _SIDE), Axes.SHARED, persistent=True) for _ in range(count)]
    return squares, Arena(context, [square.storage for square in squares])


def _waits_are_kept(context: Context, variant: Variant) -> bool:
    """Two squares take turns to become the other's transpose plus 1, so each task reads what other groups wrote."""
    squares, arena = _squares(context, 2)
    steps = [_plus_one(source.T, target) for source, target in [squares, squares[::-1]] * (_LEVELS // 2)]
    start = np.arange(_SIDE * _SIDE, dtype=np.float32)
    arena.write(squares[0], start)
    plan = _plan(context, variant, steps, arena)
    plan.replay(_REPEATS)
    # The same from several queues, each of which waits for the last.
    *_, result = Pipeline(plan, squares[0].storage).run(lambda *_: None, _REPEATS)
    return np.array_equal(result[0, : start.size], start + 2 * _LEVELS * _REPEATS)


def _products_are_accurate(context: Context, variant: Variant) -> bool:
    """A tensor core that was given whole factors would be a hundred times further off."""
    (a, b, out), arena = _squares(context, 3)
    values = np.random.default_rng(0).standard_normal((2, _SIDE, _SIDE), np.float32)
    arena.write(a, values[0])
    arena.write(b, values[1])
    operands = {"a": Operand.of(a, "rk"), "b": Operand.of(b, "kc"), "out": Operand.of(out, "rc")}
    options: dict[str, float] = {"depth": _SIDE, "chunk": 1, "activation": Activation.NONE}
    _plan(context, variant, [Op(PRODUCT, (1, 1, _SIDE, _SIDE), operands, options)], arena).replay()
    exact = values[0].astype(np.float64) @ values[1]
    return bool(np.abs(arena.read(out).reshape(exact.shape) - exact).max() < 2e-6 * np.abs(exact).max())


def _attention_is_right(context: Context, variant: Variant) -> bool:
    (spikes, out, level), arena = _squares(context, 3)
    values = np.random.default_rng(0).integers(-1, 2, (_SIDE, _SIDE)).astype(np.float32)
    arena.write(spikes, values)
    q, k, v = np.split(values[:, : 3 * _DEPTH].astype(np.float64), 3, 1)
    lines = zip(("own", "other", "paired", "out"), [*spikes[:, : 3 * _DEPTH].split(3), out[:, :_DEPTH]], strict=True)
    operands = {name: Operand.of(x, "rk") for name, x in lines}
    operands |= {"level": Operand.of(level[0]), "diagonal": Operand.of(level[1])}
    op = Op(ATTEND, (1, 1, _SIDE, 1), operands, {"depth": _DEPTH, "is_forward": True})
    _plan(context, variant, [op], arena).replay()
    weights = np.exp(q @ k.T)
    exact = weights @ v / weights.sum(1, keepdims=True)
    return bool(np.abs(arena.read(out[:, :_DEPTH]).reshape(exact.shape) - exact).max() < 1e-5)


def _memory_is_shared(context: Context, variant: Variant) -> bool:
    """Whether a kernel and the host see what the other last wrote to a buffer that stays mapped."""
    squares = [Tensor.dense((_SIDE, _SIDE), Axes.SHARED, persistent=True) for _ in range(2)]
    sent, returned = (Arena(context, [square.storage], steps=1, on_host=True) for square in squares)
    plan, host = _plan(context, variant, [_plus_one(*squares)], sent, returned), sent.buffers[0].host
    assert host is not None
    for turn in range(_REPEATS):
        host[...] = turn
        plan.replay(wait=True)
        if (returned.read(squares[1]) != turn + 1).any():
            return False
    return True

"""Checks and moves users' arrays on the host as fast as a GPU takes them, which is faster than one core can."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.device.tensor import Floats

_COPIED_BYTES, _CHECKED_BYTES = 2**21, 2**23  # that are worth waking a thread
_THREADS = min(os.cpu_count() or 1, 4)
_SHORT_ROW = 32


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(_THREADS)


def _in_parts[Result](function: Callable[..., Result], part_bytes: int, *arrays: NDArray[Any]) -> list[Result]:
    """Calls it on parts of the arrays, which are cut along their first dimension."""
    if arrays[0].nbytes < 2 * part_bytes:
        return [function(*arrays)]
    parts = min(arrays[0].nbytes // part_bytes, len(arrays[0]), _THREADS)
    cuts = [slice(len(arrays[0]) * part // parts, len(arrays[0]) * (part + 1) // parts) for part in range(parts)]
    own, *others = ([array[cut] for array in arrays] for cut in cuts)
    futures = [_pool(os.getpid()).submit(function, *each) for each in others]
    return [function(*own), *(future.result() for future in futures)]


def is_finite(array: Floats) -> bool:
    return _is_finite(array) if array.nbytes < _CHECKED_BYTES else all(_in_parts(_is_finite, _CHECKED_BYTES, array))


def _is_finite(array: Floats) -> bool:
    return isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())  # a finite sum settles it far sooner


def copy_rows(target: Floats, source: Floats) -> None:
    """Of [steps, samples, size]."""
    source = source.reshape(target.shape)
    is_padded = target.strides[1] > 4 * target.shape[2]
    if is_padded and target.shape[2] < _SHORT_ROW and source.strides[2] == 4:  # faster with each row as one value
        row = np.dtype((np.void, 4 * target.shape[-1]))
        np.copyto(target.view(row), source.view(row))
    else:
        _in_parts(np.copyto, _COPIED_BYTES, *((target[0], source[0]) if len(target) == 1 else (target, source)))

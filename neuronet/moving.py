"""Moves users' arrays on the host as fast as a GPU takes them, which is faster than one core can."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from neuronet.device.tensor import Floats

_PART_BYTES = 2**21  # that are worth a thread's time
_THREADS = min(os.cpu_count() or 1, 4)
_SHORT_ROW = 32

Result = TypeVar("Result")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(_THREADS)


def in_parts(function: Callable[..., Result], *arrays: NDArray[Any]) -> list[Result]:
    """Calls it on parts of the arrays, which are cut along their first dimension."""
    if arrays[0].nbytes < 2 * _PART_BYTES:
        return [function(*arrays)]
    parts = min(arrays[0].nbytes // _PART_BYTES, len(arrays[0]), _THREADS)
    cuts = [slice(len(arrays[0]) * part // parts, len(arrays[0]) * (part + 1) // parts) for part in range(parts)]
    own, *others = ([array[cut] for array in arrays] for cut in cuts)
    futures = [_pool(os.getpid()).submit(function, *each) for each in others]
    return [function(*own), *(future.result() for future in futures)]


def copy_rows(target: Floats, source: Floats) -> None:
    """Of [steps, samples, size]."""
    source = source.reshape(target.shape)
    is_padded = target.strides[1] > 4 * target.shape[2]
    if is_padded and target.shape[2] < _SHORT_ROW and source.strides[2] == 4:  # faster with each row as one value
        row = np.dtype((np.void, 4 * target.shape[-1]))
        np.copyto(target.view(row), source.view(row))
    else:
        in_parts(np.copyto, *((target[0], source[0]) if len(target) == 1 else (target, source)))

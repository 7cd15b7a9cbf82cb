"""One core moves memory more slowly than a GPU uses it, so large arrays are shared among a few."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from neuronet.device.tensor import Floats

_PART = 2**19  # values that are worth a thread's time
_THREADS = min(os.cpu_count() or 1, 8)

Result = TypeVar("Result")


def in_parts(function: Callable[..., Result], *arrays: Floats) -> list[Result]:
    """Calls it on parts of the arrays, which are cut along their first dimension."""
    parts = min(arrays[0].size // _PART, len(arrays[0]), _THREADS)
    if parts < 2:
        return [function(*arrays)]
    with ThreadPoolExecutor(parts) as pool:
        return list(pool.map(function, *(np.array_split(array, parts) for array in arrays)))

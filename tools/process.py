"""Times one call in a new process, so that the peak memory is its own."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float  # summed over the threads
    peak_bytes: float  # of the whole process; NaN but on Linux


def in_new_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def cost_of(work: Callable[..., object], *arguments: Any) -> Cost:
    wall, processor = time.perf_counter(), time.process_time()
    work(*arguments)
    return Cost(time.perf_counter() - wall, time.process_time() - processor, _peak_bytes())


def _peak_bytes() -> float:
    status = Path("/proc/self/status")  # ru_maxrss would include the parent's peak
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else math.nan

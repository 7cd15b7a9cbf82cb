"""Times a workload in a process of its own, so that a crash or a hang costs one cell of the table."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Case:
    """A workload that is ready to run."""

    run: Callable[[], Any]  # returns only when the device has finished
    bars: int  # in one run
    about: dict[str, str]
    launches: Callable[[], int] | None = None  # a running count
    output: Callable[[], Any] | None = None  # what must be finite at the end, if `run` returns nothing


@dataclass
class Result:
    samples: list[float] = field(default_factory=list)  # microseconds a bar, one for each run
    launches: float | None = None  # a bar
    about: dict[str, str] = field(default_factory=dict)
    error: str | None = None

    @property
    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples and not self.error else None


Prepare = Callable[[], AbstractContextManager[Case]]


def _serve(prepare: Prepare, pipe: Connection) -> None:
    """Reports once when ready, once for each number of seconds received, and once more for a final None."""
    try:
        with prepare() as case:
            output, result = case.run(), Result(about=case.about)  # the first run may still compile
            pipe.send(result)
            while (seconds := pipe.recv()) is not None:
                output = _time_runs(case, seconds, result)
                pipe.send(result)
            if not np.isfinite(case.output() if case.output else output).all():
                result.error = "the output is not finite"
        pipe.send(result)
    except Exception as error:
        pipe.send(Result(error=f"{type(error).__name__}: {error}"))


def _time_runs(case: Case, seconds: float, result: Result) -> Any:
    launched = case.launches() if case.launches else 0
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        output = case.run()
        samples.append((time.perf_counter() - start) * 1e6 / case.bars)
    if case.launches:
        result.launches = (case.launches() - launched) / (len(samples) * case.bars)
    result.samples += samples[len(samples) // 5 :]  # another process has just had the caches
    return output


class Worker:
    """Starts to prepare at once, then runs only when told. After a failure its methods do nothing."""

    def __init__(self, prepare: Prepare, limit: float) -> None:
        self.result = Result()
        self._limit, self._started = limit, time.monotonic()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(prepare, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def wait_until_ready(self) -> None:
        self._receive(self._started + self._limit - time.monotonic())

    def measure(self, seconds: float) -> None:
        self._ask(seconds)

    def finish(self) -> Result:
        self._ask(None)
        self._stop()
        return self.result

    def _ask(self, seconds: float | None) -> None:
        if self.result.error:
            return
        with suppress(OSError):  # a dead process shows when its answer is read
            self._pipe.send(seconds)
        self._receive(self._limit + (seconds or 0))

    def _receive(self, timeout: float) -> None:
        try:
            if self._pipe.poll(max(0.0, timeout)):
                self.result = self._pipe.recv()
            else:
                self.result.error = f"no answer within {self._limit:g} s"
        except (EOFError, OSError):
            self._process.join(5)
            self.result.error = f"the process ended with status {self._process.exitcode}"
        if self.result.error:
            self._stop()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()

"""Shows how training goes: a live bar on a terminal, and plain lines in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from neuronet.trading.forecast import Epoch

_LOG_SECONDS = 10.0


class TrainingProgress:
    def __init__(self, console: Console, epochs: int, bars_an_epoch: int) -> None:
        self.epochs: list[Epoch] = []
        self._console, self._count, self._total = console, epochs, epochs * bars_an_epoch
        self._bar = Progress(
            BarColumn(16),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("compiling the kernels", total=self._total)
        self._done, self._next_line = 0, 0.0
        self._first: tuple[float, int] | None = None  # time and bars at the first report, which follows the compiling

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def advance(self, bars: int, error: float) -> None:
        self._done, now = self._done + bars, time.perf_counter()
        if self._first is None:
            self._first = now, self._done
            return
        text = f"epoch {len(self.epochs) + 1}/{self._count}  error {error:.3f}  {self._pace()}"
        self._bar.update(self._task, completed=self._done, description=text)
        if not self._console.is_terminal and now >= self._next_line:
            self._say(text)

    def finish_epoch(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        errors = f"train {epoch.train:.3f}  validation {epoch.validation:.3f}"
        self._say(f"epoch {epoch.number}/{self._count}  {errors}  {self._pace()}")

    def _pace(self) -> str:
        if self._first is None or self._done == self._first[1]:
            return ""
        speed = (self._done - self._first[1]) / (time.perf_counter() - self._first[0])
        left = timedelta(seconds=round(max(self._total - self._done, 0) / speed))
        return f"{min(self._done / self._total, 1):.0%}  {speed:,.0f} bars/s  {left} left"

    def _say(self, text: str) -> None:
        self._console.print(text)
        self._next_line = time.perf_counter() + _LOG_SECONDS

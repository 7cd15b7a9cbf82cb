"""Shows how a stage goes: a live bar on a terminal, and plain lines in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from typer import Exit

from neuronet.trading.watcher import Watcher

_LOG_SECONDS = 10.0
_INTERRUPTED = 130  # the shells' status for Ctrl-C


class ConsoleWatcher(Watcher):
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(16),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", visible=False)
        self._total, self._done, self._unit, self._next_line = 0, 0, "", 0.0
        self._first: tuple[float, int] | None = None  # time and count at the first report, which follows the compiling

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        if kind is KeyboardInterrupt and self.folder:
            self.say(f'Stopped. To resume, repeat the command with --out "{self.folder}" and without --overwrite.')
            raise Exit(_INTERRUPTED)

    def say(self, text: str) -> None:
        self._console.print(text)
        self._next_line = time.perf_counter() + _LOG_SECONDS

    def begin(self, total: int, done: int = 0, unit: str = "bars") -> None:
        self._total, self._done, self._unit, self._first = total, done, unit, None
        self._bar.update(self._task, total=total, completed=done, description="preparing", visible=True)

    def advance(self, count: int, text: str) -> None:
        self._done += count
        self._first = self._first or (time.perf_counter(), self._done)
        if self._console.is_terminal:
            line, is_left = f"{text}  {self._pace()}", self._done < self._total
            self._bar.update(self._task, completed=self._done, description=line, visible=is_left)
        elif time.perf_counter() >= self._next_line:
            self.milestone(text)

    def milestone(self, text: str) -> None:
        self.say(f"{text}  {self._pace()}".rstrip())

    def _pace(self) -> str:
        if self._first is None or self._done == self._first[1]:
            return ""
        speed = (self._done - self._first[1]) / (time.perf_counter() - self._first[0])
        left = timedelta(seconds=round(max(self._total - self._done, 0) / speed))
        return f"{min(self._done / self._total, 1):.0%}  {speed:,.0f} {self._unit}/s  {left} left"

"""Puts ticks in time order as they are read, with few of them in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from neuronet.device.tensor import Doubles, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.clock import SECOND
from neuronet.market.reading.sources import Source
from neuronet.market.reading.table import Table, Tally

MAX_WHOLE_BYTES = 4 * 2**30  # of a file whose ticks are all held at once
_MINUTE = 60 * SECOND
_HOUR = 60 * _MINUTE
_LONG_AGO = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Ticks:
    times: Integers
    quotes: Doubles  # [2, ticks] bid and ask; NaN where unchanged

    def __getitem__(self, rows: slice | Integers) -> "Ticks":
        return Ticks(self.times[rows], self.quotes[:, rows])


Batch = tuple[Table, Ticks]


def in_time_order(source: Source, batches: Iterator[Batch], whole: bool) -> Iterator[Ticks]:
    """Ticks of one time keep their order. With `whole`, all are read before the first is given."""
    first = next(batches)
    batches = chain([first], batches)
    if np.sign(np.diff(first[1].times)).sum() < 0:
        source.limit_size(MAX_WHOLE_BYTES, "It has its newest tick first: turn it round, or split it.")
        yield _sorted(_joined([ticks for _, ticks in batches])[::-1])
    elif whole:
        source.limit_size(MAX_WHOLE_BYTES, "Read it with tick_chunks, or export a shorter period.")
        yield _sorted(_joined([ticks for _, ticks in _across_summer_time(batches)]))
    else:
        yield from _one_batch_behind(_across_summer_time(batches))


def _one_batch_behind(batches: Iterator[Batch]) -> Iterator[Ticks]:
    """Holds a batch back, so that a late tick can still move ahead of those in it."""
    held, given = _sorted(next(batches)[1]), _LONG_AGO
    for table, ticks in batches:
        if (too_late := ticks.times < given).any():
            raise NeuroNetError(
                f"{table.place(int(too_late.argmax()))}: the time goes back too far to be put in order while "
                "reading. Sort the file by time, or pass the result of read_ticks, which sorts it in memory."
            )
        both, count = _sorted(_joined([held, ticks])), len(held.times)
        held, given = both[count:], both.times[count - 1]
        yield both[:count]
    yield held


def _across_summer_time(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Stops the clock for an hour that it repeats, since sorting would interleave the prices of two hours."""
    latest = stopped = _LONG_AGO
    repeated = Tally("the clock goes back an hour, and is stopped until it has caught up. Ticks in that hour: %d.")
    late = Tally("the time goes back. Ticks put in order: %d.")
    for table, ticks in batches:
        times = np.append(latest, ticks.times)
        if turn := _turn_of_clock(times):
            stopped = times[turn - 1]
        again = (times < stopped) & (times + _HOUR > stopped)
        again[:turn] = False
        times[again] = stopped
        repeated.add(table, again[1:])
        late.add(table, times[1:] < times[:-1])
        latest = times[-1]
        yield table, Ticks(times[1:], ticks.quotes)
    repeated.warn()
    late.warn()


def _turn_of_clock(times: Integers) -> int:
    """The row at which the times go from the end of an hour to its start and stay there, or 0."""
    back = np.flatnonzero(times[1:] + _MINUTE < times[:-1]) + 1
    if len(back) != 1:
        return 0
    old, new = times[back[0] - 1], times[back[0]]
    # A single tick out of place has a neighbour on the other side of the step.
    is_stray = (times[back[0] - 2 : back[0] - 1] + _MINUTE * 50 < old).any() or (times[back[0] :][:2] >= old).any()
    return int(back[0]) if old // _HOUR == new // _HOUR and old - new > 50 * _MINUTE and not is_stray else 0


def _joined(parts: list[Ticks]) -> Ticks:
    return Ticks(np.concatenate([part.times for part in parts]), np.hstack([part.quotes for part in parts]))


def _sorted(ticks: Ticks) -> Ticks:
    in_order = (ticks.times[1:] >= ticks.times[:-1]).all()
    return ticks if in_order else ticks[np.argsort(ticks.times, kind="stable")]

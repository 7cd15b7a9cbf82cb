"""Ticks to events. As an event camera's pixel does with brightness, the mid price fires when it has moved a level."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuronet.arguments import require_type, whole_number
from neuronet.device.tensor import Doubles, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.clock import DAY, LAST_SECOND, SECOND, Time, nanoseconds
from neuronet.market.columns import QUOTES
from neuronet.market.reading.sources import PathOrFrame
from neuronet.market.segments import Segments
from neuronet.market.ticks import tick_chunks

TickSource = PathOrFrame | list[pd.DataFrame]  # a file, a frame of `read_ticks`, or the chunks of `tick_chunks`

SEGMENT_SECONDS, CELLS = 60.0, 64  # the defaults
CLOSURE_SECONDS = 1800
MOST_EVENTS, MOST_SEGMENTS = 10**8, 2**24  # float32 counts that many segments exactly


@dataclass(frozen=True)
class Encoding:
    """How ticks become segments of events. A model must always be given the one that it learned with."""

    threshold: float  # a level's height, in the logarithm of the mid price
    seconds: float = SEGMENT_SECONDS  # a segment's length
    cells: int = CELLS  # of the price grid, which is centred on the level at which a segment opens
    origin: float | None = None  # the mid price of level 0; by default the first tick's

    def __post_init__(self) -> None:
        limits = {"threshold": (1e-9, 1e3), "seconds": (1e-3, DAY), "cells": (2, 4096)}
        for name, (low, high) in (limits | ({} if self.origin is None else {"origin": (1e-30, 1e30)})).items():
            if not isinstance(value := getattr(self, name), Real) or not low <= float(value) <= high:
                raise NeuroNetError(f"An encoding's {name} must be a number from {low:g} to {high:g}, not {value!r}.")
        if not isinstance(self.cells, int) or self.cells % 2:
            raise NeuroNetError(f"An encoding's cells must be an even whole number, not {self.cells!r}.")

    @property
    def length(self) -> int:
        """A segment's, in nanoseconds."""
        return round(self.seconds * SECOND)

    @property
    def closure(self) -> int:
        """The nanoseconds without a tick after which the market counts as closed."""
        return max(CLOSURE_SECONDS * SECOND, 2 * self.length)

    @classmethod
    def fit(cls, ticks: TickSource, seconds: float = SEGMENT_SECONDS, cells: int = CELLS) -> "Encoding":
        """A level is a quarter of the deviation of a segment's log return, and at least the least change of a quote.

        Give it the training ticks only.
        """
        plain, increment = cls(1.0, seconds, cells), math.inf

        def measured() -> Iterator[pd.DataFrame]:
            nonlocal increment
            for chunk in _chunks(ticks):
                for side in QUOTES:
                    changes = np.abs(np.diff(prices := chunk[side].to_numpy())) / prices[1:]
                    increment = min(increment, changes.min(initial=math.inf, where=changes > 1e-9))
                yield chunk

        segments = _encoded(measured(), plain)
        returns = np.diff(segments.position)[~segments.fresh[1:]]
        if len(returns) < 2 or increment == math.inf:
            raise NeuroNetError(
                f"The ticks cover {len(segments)} segments of {seconds:g} s, and a level's height needs at least 3 "
                "in which the price moves. Give more ticks, or shorter segments."
            )
        return replace(plain, threshold=max(float(returns.std()) / 4, float(increment)))


def encode_ticks(ticks: TickSource, encoding: Encoding) -> Segments:
    """Every segment that the ticks close. That of the last tick is still open, and is left out."""
    return _encoded(_chunks(ticks), encoding)


def _chunks(ticks: TickSource) -> Iterator[pd.DataFrame]:
    if not isinstance(ticks, list):
        yield from tick_chunks(ticks)
        return
    latest = pd.Timestamp.min
    for chunk in ticks:
        if not _is_clean(chunk) or (len(chunk) and chunk.index[0] < latest):
            raise NeuroNetError(
                "A list must hold the chunks of tick_chunks, in order. Pass other ticks as one DataFrame."
            )
        if len(chunk):
            latest = chunk.index[-1]
            yield chunk


def _is_clean(chunk: object) -> bool:
    return (
        isinstance(chunk, pd.DataFrame)
        and isinstance(chunk.index, pd.DatetimeIndex)
        and chunk.index.tz is None
        and chunk.index.is_monotonic_increasing
        and all(side in chunk and chunk[side].between(0, math.inf, "neither").all() for side in QUOTES)
    )


def _encoded(chunks: Iterable[pd.DataFrame], encoding: Encoding) -> Segments:
    cutter, parts = _Cutter(encoding), [Segments.none(encoding.length, encoding.cells)]
    times, mids = np.empty(0, np.int64), np.empty(0)
    events = segments = 0
    for chunk in chunks:
        times = np.append(times, chunk.index.to_numpy("datetime64[ns]").view(np.int64))
        mids = np.append(mids, (chunk["bid"].to_numpy() + chunk["ask"].to_numpy()) / 2)
        still_open = int(times[-1]) // encoding.length
        end = np.searchsorted(times, still_open * encoding.length)
        parts.append(cutter.cut(times[:end], mids[:end], still_open, MOST_EVENTS - events, MOST_SEGMENTS - segments))
        times, mids = times[end:], mids[end:]
        events, segments = events + len(parts[-1].level), segments + len(parts[-1])
    return Segments.joined(parts)


class EventEncoder:
    """`encode_ticks` for a live feed, with the same bits. `segments` has those just closed, after `history` others."""

    def __init__(self, encoding: Encoding, history: int = 32) -> None:
        self._cutter = _Cutter(encoding)
        self.encoding, self.history = encoding, whole_number("history", history, 0)
        self.segments = Segments.none(encoding.length, encoding.cells)
        self._times: list[int] = []  # of the open segment's ticks
        self._mids: list[float] = []
        self._clock = self._closes = -LAST_SECOND * SECOND

    def feed(self, time: Time, bid: float, ask: float) -> int:
        """Takes a tick, and returns how many segments it has closed. A number is a time in epoch seconds."""
        if not (isinstance(bid, Real) and isinstance(ask, Real) and 0 < bid < math.inf and 0 < ask < math.inf):
            raise NeuroNetError(f"A tick needs a positive bid and ask, not {bid!r} and {ask!r}. Pass the latest ones.")
        if (now := nanoseconds(time)) < self._clock:
            raise NeuroNetError(
                f"The tick of {pd.Timestamp(now)} comes after one, or a closing, at {pd.Timestamp(self._clock)}. "
                "Feed ticks in order, and advance the clock only once all earlier ones have arrived."
            )
        closed, self._clock = self._close(now), now
        self._times.append(now)
        self._mids.append((float(bid) + float(ask)) / 2)
        return closed

    def advance(self, time: Time) -> int:
        """Closes the segments that have ended by `time`, without waiting for a tick. Returns how many."""
        closed = self._close(nanoseconds(time))
        self._clock = max(self._clock, self._closes - self.encoding.length)
        return closed

    def _close(self, now: int) -> int:
        if now < self._closes:
            return 0
        still_open = now // self.encoding.length
        new = self._cutter.cut(np.array(self._times, np.int64), np.array(self._mids), still_open)
        self._times, self._mids, self._closes = [], [], (still_open + 1) * self.encoding.length
        self.segments = Segments.joined([self.segments.since(max(len(self.segments) - self.history, 0)), new])
        return len(new)


class _Cutter:
    """Takes the ticks of one run of whole segments after another, and remembers where the price stood."""

    def __init__(self, encoding: Encoding) -> None:
        require_type("The encoding", encoding, Encoding, "an Encoding, such as Encoding.fit(training ticks)")
        self.encoding, self.origin = encoding, encoding.origin
        self.level, self.position, self.next = 0, 0.0, 0  # `next` is the first segment not yet closed
        self.last_time: int | None = None

    def cut(
        self,
        times: Integers,
        mids: Doubles,
        stop: int,
        most_events: int = MOST_EVENTS,
        most_segments: int = MOST_SEGMENTS,
    ) -> Segments:
        """The segments up to number `stop`, given all the ticks in them."""
        encoding, length = self.encoding, self.encoding.length
        if self.last_time is None:
            if not len(times):
                return Segments.none(length, encoding.cells)
            self.origin, self.next = self.origin or float(mids[0]), int(times[0]) // length
            self.last_time = int(times[0]) - encoding.closure - 1  # so that the first segment follows a closure
        assert self.origin
        # From here on, entry 0 is the last tick before these.
        times = np.append(self.last_time, times)
        positions = np.append(self.position, (np.log(mids) - math.log(self.origin)) / encoding.threshold)
        moved, levels = _levels(positions[1:], self.level)
        steps = np.diff(levels, prepend=self.level)
        sizes = np.abs(steps)
        if sizes.sum() > most_events:
            raise NeuroNetError(
                f"The ticks make more than {MOST_EVENTS:,} events; the largest jump, at "
                f"{pd.Timestamp(times[1 + moved[sizes.argmax()]])}, makes {sizes.max():,}. "
                "Remove a false quote there, or use longer segments, a higher threshold or fewer ticks."
            )
        polarity, event_times = np.repeat(np.sign(steps).astype(np.int8), sizes), np.repeat(times[1 + moved], sizes)
        event_levels = self.level + np.append(0, np.cumsum(polarity, dtype=np.int64))

        numbers = self._open_segments(times, stop, most_segments)
        first_tick, next_tick = (np.searchsorted(times, edge * length) for edge in (numbers, numbers + 1))
        first_event = np.searchsorted(event_times, numbers * length)
        waited = times[np.minimum(first_tick, len(times) - 1)] - times[first_tick - 1]
        self.last_time, self.position, self.level = int(times[-1]), float(positions[-1]), int(event_levels[-1])
        self.next = stop
        return Segments(
            length,
            encoding.cells,
            number=numbers,
            reference=event_levels[first_event],
            position=positions[next_tick - 1],
            ticks=next_tick - first_tick,
            fresh=(next_tick > first_tick) & (waited > encoding.closure),
            size=np.diff(first_event, append=len(event_times)),
            time=event_times,
            level=event_levels[1:],
            polarity=polarity,
        )

    def _open_segments(self, times: Integers, stop: int, most: int) -> Integers:
        """The numbers of those at whose end the market has not yet been silent for a closure's length."""
        length, closure = self.encoding.length, self.encoding.closure
        reopenings = 1 + np.flatnonzero(np.diff(times) > closure)
        starts = np.append(self.next, times[reopenings] // length)
        ends = np.minimum((times[np.append(reopenings, 0) - 1] + closure) // length, stop)
        if np.maximum(ends - starts, 0).sum() > most:
            raise NeuroNetError(f"The ticks make more than {MOST_SEGMENTS:,} segments. Use longer ones.")
        return np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])


def _levels(positions: Doubles, level: int) -> tuple[NDArray[np.intp], Integers]:
    """The ticks at which the level may change, and the level after each.

    The level is the whole number that the price has touched last. So it needs no loop: it is the one below after a
    rise into another gap between whole numbers, and the one above after a fall.
    """
    below, above = np.floor(positions), np.ceil(positions)
    change = np.diff(below + above, prepend=2 * level)
    moved = np.flatnonzero(change)
    return moved, np.where(change[moved] > 0, below[moved], above[moved]).astype(np.int64)

"""Segments of events, and what the networks and the losses see of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuronet.arguments import whole_number
from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.errors import NeuroNetError

SLICES = 5
_OF_SEGMENTS = ("number", "reference", "position", "ticks", "fresh", "size")
_OF_EVENTS = ("time", "level", "polarity")


class _Events(NamedTuple):
    """Those of some segments, one segment after another."""

    sizes: Integers  # [segments]
    start: Integers  # [segments] the cell in which each opens, not clipped
    row: Integers  # [events] which of the segments
    rank: Integers  # within its segment
    cell: Integers  # not clipped
    down: NDArray[np.bool_]
    tau: Doubles  # the time within its segment, from 0 to 1


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """The segments in which the market was open, oldest first.

    Methods take `k`, an index or an array of indexes, negative ones counting from the end. Where they take `back`,
    they show the segment that many before k on k's grid, which is empty if there is none.
    """

    length: int  # nanoseconds
    cells: int
    number: Integers  # [segments] the start's time over the length
    reference: Integers  # the level just before it opens
    position: Doubles  # the price at its end, in levels
    ticks: Integers
    fresh: NDArray[np.bool_]  # it is the first, or spans a closure
    size: Integers  # its events
    time: Integers  # [events] nanoseconds
    level: Integers  # the one reached
    polarity: NDArray[np.int8]  # +1 or -1

    @classmethod
    def none(cls, length: int, cells: int) -> "Segments":
        kinds = {"position": np.float64, "fresh": np.bool_, "polarity": np.int8}
        return cls(
            length, cells, **{name: np.empty(0, kinds.get(name, np.int64)) for name in _OF_SEGMENTS + _OF_EVENTS}
        )

    @classmethod
    def joined(cls, parts: Sequence["Segments"]) -> "Segments":
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _OF_SEGMENTS + _OF_EVENTS}
        return cls(parts[0].length, parts[0].cells, **arrays)

    def since(self, k: int) -> "Segments":
        arrays = {name: getattr(self, name)[k:] for name in _OF_SEGMENTS}
        arrays |= {name: getattr(self, name)[self.size[:k].sum() :] for name in _OF_EVENTS}
        return Segments(self.length, self.cells, **arrays)

    def __len__(self) -> int:
        return len(self.number)

    def __repr__(self) -> str:
        return f"<{len(self):,} segments of {self.length / 1e9:g} s with {len(self.level):,} events>"

    @property
    def start(self) -> NDArray[np.datetime64]:
        return (self.number * self.length).view("datetime64[ns]")

    @cached_property
    def move(self) -> Integers:
        """The up events less the down events of each segment, which is how far the next one's grid lies above."""
        return np.diff(self.reference, append=self.level[-1:] if len(self.level) else self.reference[-1:])

    def counts(self, k: ArrayLike, back: int = 0) -> Floats:
        """[..., 2, cells]: the up events and the down events in each cell."""
        events = self._events(k, back)
        return self._summed(k, (2,), 2 * events.row + events.down, events.cell)

    def profile(self, k: ArrayLike, back: int = 0) -> Floats:
        """[..., cells]: the share of the segment that the level spent in each cell."""
        events = self._events(k, back)
        rows, opening, until = np.arange(len(events.sizes)), np.ones(len(events.sizes)), np.ones(len(events.tau))
        is_first = events.rank == 0
        opening[events.row[is_first]] = events.tau[is_first]
        until[:-1] = np.where(is_first[1:], 1, events.tau[1:])
        stays = np.append(opening, until - events.tau)
        return self._summed(k, (), np.append(rows, events.row), np.append(events.start, events.cell), stays)

    def slices(self, k: ArrayLike, count: int = SLICES) -> tuple[Floats, Floats]:
        """[..., count, 2, cells], the Gaussian-weighted events of slices with equal numbers of them, and [..., count],
        how much later than the first each slice lies, as a share of the segment."""
        events, count = self._events(k), whole_number("The number of slices", count, 1)
        group, groups = events.row * count + events.rank * count // events.sizes[events.row], len(events.sizes) * count
        sizes = np.bincount(group, minlength=groups)
        ends = np.cumsum(sizes)[group]
        earliest, latest = events.tau[ends - sizes[group]], events.tau[ends - 1]
        scaled = (events.tau - earliest) / np.where(latest > earliest, latest - earliest, 1)
        channel = 2 * group + events.down
        images = self._summed(k, (count, 2), channel, events.cell, _gaussian_weights(scaled, channel))
        times = (np.bincount(group, events.tau, groups) / np.maximum(sizes, 1)).reshape(-1, count)
        lags = np.where(sizes.reshape(-1, count) > 0, times - times[:, :1], 0)
        return images, lags.astype(np.float32).reshape(*np.shape(k), count)

    def listed(self, k: ArrayLike, room: int) -> Floats:
        """[..., 1 + 3 room]: the number of events, then their times, cells and polarities, as HMC-Loss reads them.

        Events past `room` are left out.
        """
        events, room = self._events(k), whole_number("room", room, 1)
        kept, table = events.rank < room, np.zeros((len(events.sizes), 1 + 3 * room), np.float32)
        table[:, 0] = np.minimum(events.sizes, room)
        for field, values in enumerate((events.tau, self._clipped(events.cell), 1 - 2 * events.down)):
            table[events.row[kept], 1 + field * room + events.rank[kept]] = values[kept]
        return table.reshape(*np.shape(k), table.shape[1])

    def valid(self, k: ArrayLike, back: int = 0) -> NDArray[np.bool_]:
        """Whether the segment is there, spans no closure, and has no event outside k's grid."""
        events, shown = self._events(k, back), self.indexes(k) - back
        outside = np.bincount(events.row, events.cell != self._clipped(events.cell), len(shown)) > 0
        return np.reshape((shown >= 0) & ~self.fresh[np.maximum(shown, 0)] & ~outside, np.shape(k))

    @cached_property
    def _first_event(self) -> Integers:
        return np.cumsum(self.size) - self.size

    def indexes(self, k: ArrayLike) -> Integers:
        index = np.ravel(k)
        if index.size and (index.dtype.kind not in "iu" or not -len(self) <= index.min() <= index.max() < len(self)):
            raise NeuroNetError(f"There are {len(self):,} segments. Give whole numbers below that, not {k!r:.80}.")
        return index.astype(np.int64) % max(len(self), 1)

    def _events(self, k: ArrayLike, back: int = 0) -> _Events:
        index, back = self.indexes(k), whole_number("back", back, 0)
        shown, lowest = np.maximum(index - back, 0), self.reference[index] - self.cells // 2
        sizes = np.where(index >= back, self.size[shown], 0)
        row = np.repeat(np.arange(len(index)), sizes)
        rank = np.arange(len(row)) - (np.cumsum(sizes) - sizes)[row]
        event = self._first_event[shown][row] + rank
        cell, tau = self.level[event] - lowest[row], self.time[event] % self.length / self.length
        return _Events(sizes, self.reference[shown] - lowest, row, rank, cell, self.polarity[event] < 0, tau)

    def _clipped(self, cell: Integers) -> Integers:
        return np.clip(cell, 0, self.cells - 1)

    def _summed(
        self, k: ArrayLike, shape: tuple[int, ...], row: Integers, cell: Integers, weights: ArrayLike = 1.0
    ) -> Floats:
        """[..., *shape, cells]. `row` counts all dimensions but the last."""
        result = np.zeros((*np.shape(k), *shape, self.cells), np.float32)
        np.add.at(result.reshape(-1), row * self.cells + self._clipped(cell), np.asarray(weights, np.float32))
        return result


def _gaussian_weights(times: Doubles, group: Integers) -> Doubles:
    """Whole numbers that favour the events near their group's mean time."""
    size = np.bincount(group)[group]

    def total(values: Doubles) -> Doubles:
        return np.bincount(group, values)[group].astype(np.float64)

    squares = np.square(times - total(times) / size)
    deviation = np.sqrt(total(squares) / np.maximum(size - 1, 1)) + 1e-4
    density = np.exp(-squares / (2 * deviation**2))
    # The margin keeps rounding from turning an exact 1 into 2.
    weights: Doubles = np.maximum(1, np.ceil(density * size / total(density) - 1e-4))
    return weights

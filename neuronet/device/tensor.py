"""Handles to device memory. They hold sizes and strides only, and get an address when a plan is made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from neuronet.arguments import checked_size
from neuronet.errors import NeuroNetError

Shape = tuple[int, ...]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]

PADDING = 16  # storages are whole vectors on every device


class Axes(Enum):
    """The leading axes, which no shape mentions."""

    SHARED = "parameters and constants: none"
    STREAMS = "state: [streams]"
    SAMPLES = "activations: [bars, streams]"


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Storage:
    """`size` values for each sample."""

    def __init__(self, size: int, axes: Axes, *, persistent: bool = False, constant: bool = False) -> None:
        self.size, self.axes = checked_size(size), axes
        self.persistent = persistent  # outlives a pass
        self.constant = constant  # takes no gradient
        self.spikes = False  # holds only -1, 0 and 1
        self.content: Floats | None = None  # of a table that the host computes
        # Samples a power of two apart would all fall into the same few cache sets.
        self.pitch = round_up(size, PADDING) + (2 * PADDING if size % 512 == 0 else 0)

    def packed(self) -> "Storage":
        """A twin with no padding between its samples. Only a map may touch it."""
        twin = Storage(self.size, self.axes)
        twin.pitch = self.size
        return twin

    def samples(self, bars: int, streams: int) -> int:
        return bars * streams if self.axes is Axes.SAMPLES else streams if self.axes is Axes.STREAMS else 1


@dataclass(frozen=True)
class Tensor:
    """A strided view of one sample of a storage. Every method returns another view and moves no data."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def dense(shape: Sequence[int], axes: Axes, order: Sequence[int] | None = None, **kind: bool) -> "Tensor":
        """A view of a new storage. `order` lists the dimensions from the slowest to the fastest."""
        strides, step = [0] * len(shape), 1
        for dimension in reversed(range(len(shape)) if order is None else order):
            strides[dimension], step = step, step * shape[dimension]
        return Tensor(Storage(step, axes, **kind), tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def order(self) -> Shape:
        """The dimensions from the slowest to the fastest in memory. Those of length 1 stay where they are."""
        long = iter(sorted((d for d, n in enumerate(self.shape) if n > 1), key=lambda d: -self.strides[d]))
        return tuple(next(long) if n > 1 else d for d, n in enumerate(self.shape))

    @property
    def is_whole(self) -> bool:
        """Whether it names each value of its storage once."""
        return self.size == self.storage.size and self.permute(*self.order).runs() in ([], [(self.size, 1)])

    def in_vectors(self, width: int) -> bool:
        """Whether its last dimension is whole, aligned vectors."""
        return self.strides[-1] == 1 and not any(n % width for n in (self.shape[-1], self.offset, *self.strides[:-1]))

    @property
    def T(self) -> "Tensor":
        rank = len(self.shape)
        return self.permute(*range(rank - 2), rank - 1, rank - 2) if rank > 1 else self

    def on(self, storage: Storage) -> "Tensor":
        return replace(self, storage=storage)

    def whole(self) -> "Tensor":
        return Tensor(self.storage, (self.storage.size,), (1,))

    def permute(self, *order: int) -> "Tensor":
        if sorted(order) != list(range(len(self.shape))):
            raise NeuroNetError(f"{list(order)} is no order of the dimensions of shape {list(self.shape)}")
        return replace(self, shape=tuple(self.shape[d] for d in order), strides=tuple(self.strides[d] for d in order))

    def __getitem__(self, index: int | slice | tuple[int | slice | None, ...] | None) -> "Tensor":
        """NumPy's indexing by integers, None and slices that run forwards."""
        shape, strides, offset, rest = [], [], self.offset, iter(zip(self.shape, self.strides, strict=True))
        for item in index if isinstance(index, tuple) else (index,):
            length, stride = (1, 0) if item is None else next(rest, (-1, 0))
            if isinstance(item, int | np.integer) and -length <= item < length:
                offset += range(length)[item] * stride
                continue
            if (
                length < 0
                or not isinstance(item, slice | None)
                or (span := range(length)[item or slice(None)]).step < 0
            ):
                raise NeuroNetError(
                    f"Shape {list(self.shape)} takes integers inside it and forward slices, not {index}"
                )
            shape.append(len(span))
            strides.append(stride * span.step)
            offset += span.start * stride
        for length, stride in rest:
            shape.append(length)
            strides.append(stride)
        return Tensor(self.storage, tuple(shape), tuple(strides), offset)

    def split(self, parts: int) -> list["Tensor"]:
        """Equal parts of the last dimension."""
        width, front = self.shape[-1] // parts, (slice(None),) * (len(self.shape) - 1)
        return [self[(*front, slice(i * width, (i + 1) * width))] for i in range(parts)]

    def runs(self) -> list[tuple[int, int]]:
        """(length, stride) of each run of dimensions that could be one."""
        runs: list[tuple[int, int]] = []
        for length, stride in zip(self.shape, self.strides, strict=True):
            if length > 1 and runs and runs[-1][1] == length * stride:
                runs[-1] = (runs[-1][0] * length, stride)
            elif length > 1:
                runs.append((length, stride))
        return runs

    def view(self, shape: Sequence[int]) -> "Tensor | None":
        """The same values in row-major order of another shape, where strides can express that."""
        if prod(shape) != self.size:
            raise NeuroNetError(f"{self.size} values cannot be read as {list(shape)}")
        runs, strides, left, stride = self.runs(), [], 1, 1
        for length in reversed(shape):
            if length > 1 and left == 1:
                left, stride = runs.pop()
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return Tensor(self.storage, tuple(shape), tuple(reversed(strides)), self.offset)

    def of(self, host: NDArray[Any]) -> NDArray[Any]:
        """This view of a host array whose last dimension mirrors the storage."""
        strides = (*host.strides[:-1], *(stride * host.itemsize for stride in self.strides))
        return as_strided(host[..., self.offset :], (*host.shape[:-1], *self.shape), strides)

    def positions(self) -> Integers:
        """Where each value lies in the storage."""
        return self.of(np.arange(self.storage.size))

    def overlaps(self, other: "Tensor") -> bool:
        if self.storage is not other.storage:
            return False
        if self.storage.size in (self.size, other.size):
            return True
        memory = np.empty(self.storage.size, np.bool_)
        return bool(np.shares_memory(self.of(memory), other.of(memory)))

"""Jobs: operations that have been cut into tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import cast

import numpy as np
from numpy.typing import NDArray

from neuronet.device import table
from neuronet.device.table import Cut, Op, Operand, Size


@dataclass(eq=False)
class Job:
    """A grid of tasks. Each runs one box of every operation in the chain, for `bars` bars."""

    chain: list[tuple[Op, Cut]]
    bars: int = 1
    by_rows: bool = False  # the operations count a scan's rows along different axes

    @property
    def grid(self) -> Size:
        op, cut = self.chain[0]
        return pieces(op.size, cut.tile)

    @property
    def tasks(self) -> int:
        return prod(self.grid)

    def tiles(self) -> NDArray[np.int32]:
        """[tasks, 4]: each task's position in the grid."""
        tiles = np.indices(self.grid, np.int32).reshape(4, -1).T
        if self.by_rows:  # an operation ignores the axes that it does not cut
            tiles[:, 1:] = tiles[:, 1:].max(1, keepdims=True)
        return tiles

    @property
    def work(self) -> int:
        """Roughly, of one task."""
        return self.bars * sum(prod(map(min, cut.tile, op.size)) * work_of(op) for op, cut in self.chain)

    def touches(self) -> Iterator[tuple[Operand, bool]]:
        for op, _ in self.chain:
            yield from op.touches()


def work_of(op: Op) -> int:
    """For one element, in multiplications of a product."""
    if op.effort:
        return op.effort.work
    option = op.options.get
    if op.operation is table.PRODUCT:
        return int(op.options["depth"] * op.options["chunk"])
    repeats = {
        table.NEURON: option("bars", 1),
        table.NEURON_GRADIENT: option("streams", 1),
        table.ROWS: option("length", 1),
        table.CORRELATE: option("width", 1) / 8,
        table.CORRELATE_GRADIENT: option("depth", 1) / 8,
        table.RELATE: option("depth", 1) / 8,
        table.ATTEND: option("depth", 1) * op.size[2] / 8,
    }
    return max(1, int(32 * repeats.get(op.operation, 1)))


def as_size(values: Iterable[int]) -> Size:
    return cast(Size, tuple(values))


def pieces(size: Size, piece: Size) -> Size:
    """How many it takes along each axis."""
    return as_size(-(-length // step) for length, step in zip(size, piece, strict=True))

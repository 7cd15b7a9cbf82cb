"""Cuts operations into the boxes that work-groups take."""

from dataclasses import dataclass, replace
from math import prod
from typing import cast

import numpy as np
from numpy.typing import NDArray

from neuronet.device import table
from neuronet.device.schedule import Phase
from neuronet.device.table import AXES, PRODUCT, Op, Operand, Quads, Size
from neuronet.device.tensor import PADDING, round_up
from neuronet.device.variant import Variant

_LARGE_PRODUCT = 6 * 2**20  # multiplications from which a GPU stages tiles in local memory
_ROW_WORK = 32
_CPU_TASK = 2**17  # the least multiplications, or their like, that are worth handing to another core
_WHOLE_STORAGES = (table.NEURON, table.NEURON_GRADIENT, table.UPDATE)


@dataclass
class Job:
    """A grid of tasks. Each runs one box of every operation in the chain, for `bars` bars."""

    chain: list[tuple[Op, Size]]
    bars: int = 1
    staged: bool = False

    @property
    def grid(self) -> Size:
        op, tile = self.chain[0]
        return _size([-(-length // step) for length, step in zip(op.size, tile, strict=True)])

    def tiles(self) -> NDArray[np.int32]:
        """[tasks, 4]: each task's position in the grid."""
        tiles = np.indices(self.grid, np.int32).reshape(4, -1).T
        if len(self.chain) > 1:  # the operations count rows along different axes, and ignore the axes they do not cut
            tiles[:, 1:] = tiles[:, 1:].max(1, keepdims=True)
        return tiles

    @property
    def work(self) -> int:
        """Roughly, of one task."""
        return self.bars * sum(prod(tile) * _work(op) for op, tile in self.chain)


def _size(values: list[int]) -> Size:
    return cast(Size, tuple(values))


def _work(op: Op) -> int:
    """For one element, in multiplications of a product."""
    if op.operation is PRODUCT:
        return int(op.options["depth"] * op.options["chunk"])
    repeats = {
        table.NEURON: op.options.get("bars", 1),
        table.NEURON_GRADIENT: op.options.get("streams", 1),
        table.ROWS: op.options.get("length", 1),
        table.CORRELATE: op.options.get("width", 1) / 8,
        table.CORRELATE_GRADIENT: op.options.get("depth", 1) / 8,
    }
    return int(32 * repeats.get(op.operation, 1))


def oriented(op: Op, variant: Variant) -> Op:
    """A product or its transpose, whichever suits the device. Other operations stay as they are.

    A CPU's vectors run along the result's columns. A GPU wants the factor that samples share as b.
    """
    if op.operation is not PRODUCT:
        return op
    a, b, out = (op.operands[name].strides for name in ("a", "b", "out"))
    samples, groups, rows, columns = op.size
    if variant.is_cpu:
        swap = out["r"] == 1 and out["c"] != 1 and (columns > 1 or rows >= variant.vector)
    else:
        swap = a["s"] == 0 and b["s"] != 0 and op.options["chunk"] == 1 and out["s"] != 0
    if not swap:
        return op
    names, exchange = {"a": "b", "b": "a"}, str.maketrans("rc", "cr")
    operands = {
        names.get(name, name): Operand(
            operand.tensor,
            operand.axes.translate(exchange),
            {axis.translate(exchange): stride for axis, stride in operand.strides.items()},
        )
        for name, operand in op.operands.items()
    }
    return replace(op, size=(samples, groups, columns, rows), operands=operands)


def tiled(op: Op, variant: Variant) -> Job:
    if op.operation is PRODUCT:
        op = _merged(op)
    if variant.is_cpu:
        return Job([(op, _cpu_tile(op, variant))])
    if op.operation is PRODUCT:
        return _staged(op, variant) or Job([_direct(op, _direct_tile(op, variant), variant)])
    if op.operation in (table.NEURON, table.NEURON_GRADIENT):
        # Streams that do not share statistics are cut apart only as far as it takes to fill the device.
        spare = prod(op.size) // (8 * variant.lanes * variant.units)
        streams = op.size[0] if op.options["learns"] else min(op.size[0], _power_of_two(spare))
        return Job([(op, (streams, 1, 1, variant.lanes))])
    few = prod(op.size) < 4 * variant.lanes * variant.units or _work(op) > 32
    return Job([(op, _filled(op.size, variant.lanes * (1 if few else 4)))])


def by_stream(ops: list[Op], variant: Variant) -> Job:
    """Each task takes one stream through all the operations."""
    return Job([_chained(op, [1, *op.size[1:]], variant) for op in ops])


def by_rows(phase: Phase, variant: Variant) -> Job:
    """Each task takes some rows of one stream through a phase."""
    if not phase.axes:
        return by_stream(phase.ops, variant)
    streams = phase.ops[0].size[0]
    rows = -(-phase.rows * streams // variant.units)
    if variant.is_cpu:
        rows = round_up(rows, PADDING if "c" in phase.axes else 4)
    else:  # fewer tasks are quicker to count, as long as no lane has more than one batch of terms
        row_work = max(prod(op.size[1:]) * _work(op) for op in phase.ops) // phase.rows
        rows = max(rows, _ROW_WORK * variant.lanes // row_work)
    tiles = [
        [1] + [min(rows, phase.rows) if name == axis else n for name, n in zip(AXES[1:], op.size[1:], strict=True)]
        for op, axis in zip(phase.ops, phase.axes, strict=True)
    ]
    return Job([_chained(op, tile, variant) for op, tile in zip(phase.ops, tiles, strict=True)])


def _chained(op: Op, tile: list[int], variant: Variant) -> tuple[Op, Size]:
    return _direct(op, _size(tile), variant) if op.operation is PRODUCT and not variant.is_cpu else (op, _size(tile))


def _filled(size: Size, items: int) -> Size:
    """A box of about `items` elements, filled from the fastest axis."""
    tile = []
    for length in reversed(size):
        tile.append(max(1, min(length, items)))
        items //= tile[-1]
    return _size(tile[::-1])


def _merged(op: Op) -> Op:
    """A product of single rows, with its samples as the rows, or as the terms of its sum."""
    samples, groups, rows, columns = op.size
    chunk, operands = int(op.options["chunk"]), dict(op.operands)
    if chunk > 1 and op.options["depth"] == 1:
        for name in "ab":
            strides = operands[name].strides
            operands[name] = replace(operands[name], strides={**strides, "k": strides["s"], "s": strides["s"] * chunk})
        return replace(op, operands=operands, options=op.options | {"depth": chunk, "chunk": 1})
    if rows == 1 and chunk == 1 and operands["b"].strides["s"] == 0:
        operands = {n: replace(o, strides={**o.strides, "r": o.strides["s"], "s": 0}) for n, o in operands.items()}
        return replace(op, size=(1, groups, samples, columns), operands=operands)
    return op


def _cpu_tile(op: Op, variant: Variant) -> Size:
    """Halves the box until every core has several tasks, unless they would become too small."""
    tile, work = list(op.size), _work(op)
    panel = variant.panel_vectors * variant.vector
    unit = [1, 1, 8, panel] if op.operation is PRODUCT else [1, 1, 1, 4 * PADDING]
    preference = [0, 1, 2, 3]
    if op.operation in _WHOLE_STORAGES:
        preference = [3]
    elif op.operation is table.CORRELATE:
        preference = [2, 0]  # a variable's past stays in the cache from bar to bar
    target = max(_CPU_TASK, prod(tile) * work // (4 * variant.units))
    while prod(tile) * work > target and (axes := [axis for axis in preference if tile[axis] > unit[axis]]):
        axis = max(axes, key=lambda axis: tile[axis]) if op.operation is PRODUCT and axes[0] >= 2 else axes[0]
        tile[axis] = round_up(-(-tile[axis] // 2), unit[axis])
    return _size(tile)


def _quads(op: Op, name: str, axes: str) -> Quads:
    """The first of the axes along which an operand is whole, aligned float4s."""
    operand, lengths = op.operands[name], {"r": op.size[2], "c": op.size[3], "k": int(op.options["depth"])}
    for axis in axes:
        others = [stride for other, stride in operand.strides.items() if other != axis]
        if operand.strides[axis] == 1 and not any(n % 4 for n in (lengths[axis], operand.tensor.offset, *others)):
            return {"r": Quads.ALONG_ROWS, "c": Quads.ALONG_COLUMNS, "k": Quads.ALONG_TERMS}[axis]
    return Quads.NOWHERE


def _direct_tile(op: Op, variant: Variant) -> Size:
    """Enough lanes share each sum that none has more than about 16 terms."""
    slices = min(_power_of_two(_work(op) // 16), _power_of_two(int(op.options["depth"])), 32)
    quads = min(-(-op.size[3] // 4), 16 if prod(op.size[:3]) > 1 else variant.lanes, variant.lanes // slices)
    samples, groups, rows, _ = _filled((*op.size[:3], quads), variant.lanes // slices)
    return samples, groups, rows, 4 * quads


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def _direct(op: Op, tile: Size, variant: Variant) -> tuple[Op, Size]:
    items = prod(tile[:3]) * -(-tile[3] // 4)
    slices = _power_of_two(min(variant.lanes // items, _work(op) // 4, int(op.options["depth"]), 32))
    quads = Quads.NOWHERE if tile[3] % 4 else _quads(op, "b", "c")
    options = {"together": (variant.lanes // slices).bit_length() - 1, "b_quads": quads}
    return replace(op, options=op.options | options, width=4), tile


def _staged(op: Op, variant: Variant) -> Job | None:
    samples, groups, rows, columns = op.size
    # A tile's rows may run on into the next sample if b stays the same and no quad of a is cut.
    joins = op.operands["b"].strides["s"] == 0 and (op.operands["a"].strides["k"] == 1 or rows % 4 == 0)
    size = (1, groups, samples * rows, columns) if joins else op.size
    if prod(size) * _work(op) < _LARGE_PRODUCT or size[2] < 8 or columns < 8 or size[2] * columns < 1024:
        return None

    def cost(index: int) -> float:
        """Padded arithmetic and loads of the busiest multiprocessor."""
        height, width = variant.forms[index].height(variant.lanes), variant.forms[index].width
        tasks = size[0] * groups * -(-size[2] // height) * -(-columns // width)
        return max(tasks / variant.units, 1) * (height * width + 24 * (height + width))

    index = min(range(len(variant.forms)), key=cost)
    quads = {f"{name}_quads": _quads(op, name, axes) for name, axes in (("a", "kr"), ("b", "kc"), ("out", "cr"))}
    staged = replace(op, size=size, options=op.options | quads | {"form": index, "rows": rows})
    return Job([(staged, (1, 1, variant.forms[index].height(variant.lanes), variant.forms[index].width))], staged=True)

"""Cuts operations into the boxes that work-groups take."""

from dataclasses import replace
from math import prod

from neuronet.device import gpu_tiling, table
from neuronet.device.jobs import Job, as_size, work_of
from neuronet.device.phases import Phase
from neuronet.device.table import AXES, PRODUCT, Cut, Op, Operand, Size
from neuronet.device.tensor import PADDING, round_up
from neuronet.device.variant import Variant

_ROW_WORK = 32
_CPU_TASK = 2**17  # the least multiplications, or their like, that are worth handing to another core
_WIDE = 16  # columns to a row in one sample's product, so that what joins it streams through long runs of memory
_BY_COLUMNS = (table.NEURON, table.NEURON_GRADIENT, table.UPDATE)


def tiled(op: Op, variant: Variant) -> Job:
    op = oriented(op, variant)
    if op.operation is PRODUCT:
        op = _merged(op)
    if variant.is_cpu:
        return Job([(op, Cut(_cpu_tile(op, variant)))])
    if op.operation is not PRODUCT:
        return Job([(op, gpu_tiling.cut(op, variant))])
    # Where no sample shares a factor, either orientation costs the same, and others can join this one.
    is_free = op.size[0] == 1 or op.operands["b"].strides["s"] != 0
    if is_free and (_runs_down(op) or op.size[3] == 1):
        op = _transposed(op)
    return Job([gpu_tiling.product(op, variant)])


def oriented(op: Op, variant: Variant) -> Op:
    """A product or its transpose, whichever suits the device. Other operations stay as they are.

    A CPU's vectors run along the result's columns. A GPU wants the factor that samples share as b.
    """
    if op.operation is not PRODUCT:
        return op
    a, b, out = (op.operands[name].strides for name in ("a", "b", "out"))
    if variant.is_cpu:
        swap = _runs_down(op) and (op.size[3] > 1 or op.size[2] >= variant.vector)
    else:
        swap = a["s"] == 0 and any(a.values()) and b["s"] != 0 and op.options["chunk"] == 1 and out["s"] != 0
    return _transposed(op) if swap else op


def _runs_down(op: Op) -> bool:
    strides = op.operands["out"].strides
    return strides["r"] == 1 and strides["c"] != 1


def _transposed(op: Op) -> Op:
    names, exchange = {"a": "b", "b": "a"}, str.maketrans("rc", "cr")
    operands = {
        names.get(name, name): Operand(
            operand.tensor,
            operand.axes.translate(exchange),
            {axis.translate(exchange): stride for axis, stride in operand.strides.items()},
        )
        for name, operand in op.operands.items()
    }
    samples, groups, rows, columns = op.size
    return replace(op, size=(samples, groups, columns, rows), operands=operands)


def by_stream(ops: list[Op], variant: Variant) -> Job:
    """Each task takes one stream through all the operations."""
    return Job([_chained(op, (1, *op.size[1:]), variant) for op in ops])


def by_rows(phase: Phase, variant: Variant) -> Job:
    """Each task takes some rows of one stream through a phase."""
    if not phase.axes:
        return by_stream(phase.ops, variant)
    streams = phase.ops[0].size[0]
    rows = -(-phase.rows * streams // variant.units)
    if variant.is_cpu:
        rows = round_up(rows, PADDING if "c" in phase.axes else 4)
    else:  # fewer tasks are quicker to count, as long as no lane has more than one batch of terms
        row_work = max(prod(op.size[1:]) * work_of(op) for op in phase.ops) // phase.rows
        rows = max(rows, _ROW_WORK * variant.lanes // row_work)
    tiles = [
        [1] + [min(rows, phase.rows) if name == axis else n for name, n in zip(AXES[1:], op.size[1:], strict=True)]
        for op, axis in zip(phase.ops, phase.axes, strict=True)
    ]
    return Job([_chained(op, as_size(tile), variant) for op, tile in zip(phase.ops, tiles, strict=True)], by_rows=True)


def _chained(op: Op, tile: Size, variant: Variant) -> tuple[Op, Cut]:
    return (op, Cut(tile)) if variant.is_cpu else gpu_tiling.given(op, tile, variant)


def _merged(op: Op) -> Op:
    """A product of single rows, with its samples as the rows, or as the terms of its sum."""
    samples, groups, rows, columns = op.size
    chunk, operands = int(op.options["chunk"]), dict(op.operands)
    if chunk > 1 and op.options["depth"] == 1:
        for name in "ab":
            strides = operands[name].strides
            operands[name] = replace(operands[name], strides={**strides, "k": strides["s"], "s": strides["s"] * chunk})
        return replace(op, operands=operands, options=op.options | {"depth": chunk, "chunk": 1})
    if samples > 1 and rows == 1 and chunk == 1 and operands["b"].strides["s"] == 0:
        operands = {n: replace(o, strides={**o.strides, "r": o.strides["s"], "s": 0}) for n, o in operands.items()}
        return replace(op, size=(1, groups, samples, columns), operands=operands)
    return op


def _cpu_tile(op: Op, variant: Variant) -> Size:
    """Halves the box until every core has several tasks, unless they would become too small."""
    tile, work = list(op.size), work_of(op)
    panel = variant.panel_vectors * variant.vector
    unit = [1, 1, 8, panel] if op.operation is PRODUCT else [1, 1, 1, 4 * PADDING]
    preference = [0, 1, 2, 3]
    if op.operation in _BY_COLUMNS:
        preference = [2, 3]
    elif op.operation is table.ATTEND:
        unit[2] = variant.vector
    elif op.operation is table.CORRELATE:
        preference = [2, 0]  # a variable's past stays in the cache from bar to bar
    target = max(_CPU_TASK, prod(tile) * work // (4 * variant.units))
    while prod(tile) * work > target and (axes := [axis for axis in preference if tile[axis] > unit[axis]]):
        axis = axes[0]
        if op.operation is PRODUCT and axes == [2, 3] and tile[3] > tile[2] * (_WIDE if variant.one_sample else 1):
            axis = 3
        tile[axis] = round_up(-(-tile[axis] // 2), unit[axis])
    return as_size(tile)

"""Shares an operation out among a GPU's work-groups, and a tile among a group's lanes."""

from dataclasses import replace
from functools import cache
from itertools import product as combinations
from math import prod

from neuronet.device import durations, table
from neuronet.device.jobs import as_size, pieces, work_of
from neuronet.device.table import Cut, Op, Size
from neuronet.device.tensor import Axes, round_up
from neuronet.device.variant import (
    BATCH,
    BLOCK,
    GPU_VECTOR,
    GRADIENT_BATCH,
    SMALL_SLICES,
    SMALL_TERMS,
    WARP_LINES,
    Variant,
)

_SCALAR = (table.GATHER, table.DRAW, table.TIME_CODE)
_NEURONS = (table.NEURON, table.NEURON_GRADIENT)
_DOTS = {table.CORRELATE: "width", table.RELATE: "depth"}  # and the option that has their length
_MOST_SLICES = 64
_SMALL_WORK = 2**17  # multiplications, up to which lanes answer sooner than tensor cores
_UPDATE_ITEMS = 2**12  # of an update, for each further pass that its tasks make
_SPREAD = 4  # a task has a cost of its own, so a map leaves all but one group in so many to others


def cut(op: Op, variant: Variant) -> Cut:
    """Of any operation but a product."""
    if op.effort:
        item = (1, 1, 1, variant.vector if op.effort.vectors else 1)
        slices = _power_of_two(min(2 * op.effort.slices - 1, variant.lanes))
        return Cut(_filled(pieces(op.size, item), variant.lanes // slices, item), item, slices, op.effort.inner)
    if op.operation in _NEURONS:
        return _neuron_cut(op, variant)
    if op.operation is table.ATTEND:
        return _attention_cut(op, variant)
    item, lanes = _item(op, variant), variant.lanes
    items = pieces(op.size, item)
    # Lanes share an item as far as it takes to fill the device, and so that none loops for long.
    loop, inner = _loop(op, variant)
    wanted = max(lanes * variant.units // prod(items), loop // 16, 2 * inner * variant.vector)
    # On NVIDIA's cards, the lanes of one warp combine their values without a barrier.
    if op.operation is table.ROWS and variant.waits_on_gpu and prod(items) * loop <= lanes and loop <= BLOCK:
        slices = _power_of_two(2 * loop - 1)
        return Cut(_filled(items, lanes // slices, item), item, slices, inner=True)
    slices = _power_of_two(min(wanted, loop // (1 if op.operation in _DOTS else 2), _MOST_SLICES))
    spread = _SPREAD if op.operation is table.MAP else 1
    passes = max(1, min(8, prod(items) * slices * spread // (lanes * variant.groups)))
    if op.operation is table.UPDATE:  # little waits for a large one, so fewer tasks matter more than shorter ones
        passes = min(4, 1 + prod(items) // _UPDATE_ITEMS)
    return Cut(_filled(items, passes * lanes // slices, item), item, slices, inner)


def given(op: Op, tile: Size, variant: Variant) -> tuple[Op, Cut]:
    """In a scan, which chooses the tile."""
    if op.operation is table.PRODUCT:
        return _by_rows(op, tile, variant)
    item, (loop, inner) = _item(op, variant), _loop(op, variant)
    slices = _power_of_two(min(variant.lanes // prod(pieces(tile, item)), loop // 2, _MOST_SLICES))
    return op, Cut(tile, item, slices, inner)


def _item(op: Op, variant: Variant) -> Size:
    return 1, 1, 1, 1 if op.operation in _SCALAR else variant.width if op.operation is table.UPDATE else variant.vector


def _loop(op: Op, variant: Variant) -> tuple[int, bool]:
    """The length of the loop inside an item, and whether it runs through contiguous memory."""
    if op.operation is table.ROWS:
        return int(op.options["length"]), op.operands["x"].strides["k"] == 1
    if op.operation in _DOTS:
        return -(-int(op.options[_DOTS[op.operation]]) // GPU_VECTOR), True
    return int(op.options["depth"]) if op.operation is table.CORRELATE_GRADIENT else 1, False


def _attention_cut(op: Op, variant: Variant) -> Cut:
    """At most four warps take lines. Where there are more, they stage them."""
    return Cut((1, 1, WARP_LINES * min(4, variant.lanes // BLOCK), 1))


def _neuron_cut(op: Op, variant: Variant) -> Cut:
    """An item has all the tile's samples."""
    streams, bars = op.size[0], int(op.options.get("bars", 1))
    in_turn = bars > 1 and "membrane" in op.operands and not op.options["learns"]
    if op.operation is table.NEURON_GRADIENT:
        loop = -(-int(op.options["streams"]) // GRADIENT_BATCH)
    elif in_turn:  # a lane then carries each column
        streams, loop = 1, 8
    else:
        loop = -(-streams * (1 if op.options["learns"] or "membrane" in op.operands else bars) // BATCH)
    slices = _power_of_two(min(loop, 8 if in_turn or op.size[3] >= 8192 else 16))
    item = (streams, 1, 1, variant.vector)
    return Cut(_filled(pieces(op.size, item), variant.lanes // slices, item, most_samples=1), item, slices)


def _filled(items: Size, count: int, item: Size, most_samples: int | None = None) -> Size:
    """A tile of about `count` items, filled from the fastest axis."""
    tile = []
    for length in reversed((most_samples or items[0], *items[1:])):
        tile.append(max(1, min(length, count)))
        count //= tile[-1]
    return as_size(n * each for n, each in zip(reversed(tile), item, strict=True))


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def product(op: Op, variant: Variant) -> tuple[Op, Cut]:
    samples, groups, rows, columns = op.size
    depth, chunk, b = int(op.options["depth"]), int(op.options["chunk"]), op.operands["b"].strides
    if variant.one_sample and variant.tensor_cores and (small := _by_values(op, variant)):
        return replace(op, options=op.options | {"is_small": True}), small
    is_own = rows <= 4 and b["s"] != 0 and not variant.one_sample  # so that other samples' rows cannot fill a block
    is_thin = (rows == 1 or is_own) and chunk == 1 and (b["c"] == 1 or depth * columns <= 4096)
    if variant.one_sample:  # tensor cores answer sooner, until a single row makes them waste too much
        is_thin = not variant.tensor_cores or (is_thin and (depth > 512 or depth * columns > 2**17))
    if is_thin:
        # Enough lanes share each sum that none has more than about 16 terms.
        slices = _power_of_two(min(max(depth // 16, 4 * variant.one_sample), depth, 32))
        item, count = (1, 1, 1, 4), variant.lanes // slices
        quads = min(-(-columns // 4), count if rows == 1 else min(count, 16))
        return _by_rows(op, _filled((*op.size[:3], quads), count, item), variant)
    joins = samples > 1 and chunk == 1 and b["s"] == 0
    size = (1, groups, samples * round_up(rows, 4), columns) if joins else op.size
    interleaved = 0 < op.operands["out"].strides["g"] < op.operands["out"].strides["r"]
    can_wait = op.operands["out"].tensor.storage.axes is Axes.SHARED  # as a weight's gradient
    thrift = 12 if can_wait else 4 if variant.one_sample else 6
    blocks = _in_blocks(size, durations.steps_of(op), interleaved, variant, thrift)
    options: dict[str, float] = {"rows": rows}
    options |= {f"{name}_is_exact": op.operands[name].tensor.storage.spikes for name in "ab"}
    return replace(op, size=size, options=op.options | options), blocks


def _by_values(op: Op, variant: Variant) -> Cut | None:
    """Of a small product. Lanes to spare cut its sums down to four terms."""
    values, depth = prod(op.size), work_of(op)
    if values * depth > _SMALL_WORK or depth > SMALL_TERMS * SMALL_SLICES or op.options["chunk"] * op.size[0] > 1:
        return None
    least, most = (min(_power_of_two(2 * -(-depth // terms) - 1), SMALL_SLICES) for terms in (SMALL_TERMS, 4))
    slices = max(least, _power_of_two(min(variant.lanes // values, most)))
    inner = op.operands["b"].strides["k"] == 1 or op.size[3] == 1
    return Cut(_filled(op.size, variant.lanes // slices, (1, 1, 1, 1)), slices=slices, inner=inner)


def _by_rows(op: Op, tile: Size, variant: Variant) -> tuple[Op, Cut]:
    item, b = (1, 1, 1, 4), op.operands["b"]
    items = prod(pieces(tile, item))
    slices = _power_of_two(min(variant.lanes // items, work_of(op) // 4, int(op.options["depth"]), 32))
    spans = (tile[3], op.size[3], b.tensor.offset, *(stride for axis, stride in b.strides.items() if axis != "c"))
    aligned = b.strides["c"] == 1 and not any(span % 4 for span in spans)
    return replace(op, options=op.options | {"aligned": aligned}), Cut(tile, item, slices)


@cache
def _in_blocks(size: Size, steps: int, interleaved: bool, variant: Variant, thrift: float) -> Cut:
    """Where the groups are `interleaved` in memory, a tile takes them before it takes more rows.

    `thrift` weighs the share of the device that the product keeps from others against its own time.
    """
    side, crews = BLOCK // 2 if variant.one_sample else BLOCK, variant.lanes // BLOCK
    item = (1, 1, side, side)
    blocks = pieces(size, item)

    def cost(cut: Cut) -> float:
        task = durations.of_blocks(size, steps, cut, variant) + (2.5 if variant.one_sample else 1)
        return task * (1 + thrift * prod(pieces(size, cut.tile)) / variant.groups)

    def tile(count: int, width: int) -> Size:
        groups = min(blocks[1], max(1, count // width)) if interleaved else 1
        rest = (blocks[0], 1 if interleaved else blocks[1], blocks[2], 1)
        samples, more, rows, _ = _filled(rest, max(1, count // width // groups), item)
        return samples, groups * more, rows, width * side

    widths = sorted({min(blocks[3], width) for width in (1, 2, 3, 4, 5, 6, 8)})
    choices = combinations((1, 2, 4, 8), widths, (1, 2, 4, 8, 16, 24, 32, 40, 64))
    cuts = (Cut(tile(count, width), item, slices) for slices, width, count in choices if slices <= min(crews, steps))
    return min(cuts, key=cost)

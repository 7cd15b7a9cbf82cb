"""About how many microseconds a task takes a GPU, from traces of an H100. They only ever choose among right plans."""

from collections.abc import Callable, Iterable, Mapping
from math import prod

from neuronet.device import table
from neuronet.device.jobs import Job, as_size, pieces, work_of
from neuronet.device.table import Cut, Op, Size
from neuronet.device.variant import BLOCK, STEP, Variant

HOP = 1.0  # from the end of a job to the start of one that waits for it

_START = {table.NEURON: 1.2, table.NEURON_GRADIENT: 1.7, table.ROWS: 2.0, table.GATHER: 2.0, table.ATTEND: 2.0}


def of_task(job: Job, variant: Variant) -> float:
    return job.bars * sum(of_box(op, cut, variant) for op, cut in job.chain)


def of_job(job: Job, variant: Variant) -> float:
    """With the device to itself."""
    return of_task(job, variant) * max(1, job.tasks / variant.groups)


def ways[Work](after: Mapping[Work, Iterable[Work]], duration: Callable[[Work], float]) -> dict[Work, float]:
    """The time from the start of each to the end of all that waits for it, on a GPU with room for everything.

    `after` lists each behind those that it waits for.
    """
    result = dict.fromkeys(after, 0.0)
    for work in reversed(result):
        result[work] += duration(work)
        for earlier in after[work]:
            result[earlier] = max(result[earlier], result[work] + HOP)
    return result


def of_box(op: Op, cut: Cut, variant: Variant) -> float:
    tile, start = as_size(map(min, cut.tile, op.size)), _START.get(op.operation, 0.4)
    if op.operation is table.PRODUCT and op.options.get("rows"):
        return of_blocks(op.size, steps_of(op), cut, variant)
    if op.options.get("is_small"):
        return 0.9
    if op.operation is table.PRODUCT:
        return 1.2 + prod(pieces(tile, cut.item)) * work_of(op) / (16 * variant.lanes)
    if op.operation is table.ATTEND:
        return start + op.size[2] * (0.5 + op.options["depth"] / 32) / 32
    if op.operation is table.UPDATE:
        return 0.6 + 0.6 * prod(pieces(tile, cut.item)) / variant.lanes
    values = prod(tile) * work_of(op) / (32 * variant.lanes)
    return (1 if variant.one_sample else 2) * start + 0.25 * values


def steps_of(product: Op) -> int:
    return int(product.options["chunk"] * -(-product.options["depth"] // STEP))


def of_blocks(size: Size, steps: int, cut: Cut, variant: Variant) -> float:
    """Of a product that is summed in blocks."""
    counts, crews = pieces(as_size(map(min, cut.tile, size)), cut.item), variant.lanes // BLOCK
    passes, own_steps = -(-prod(counts) * cut.slices // crews), -(-steps // cut.slices)
    if variant.one_sample:  # lanes finish the values of one block at a time, and mostly fire them too
        return passes * own_steps * 0.7 + prod(counts) * prod(cut.item) / variant.lanes
    loads = (1 / min(counts[2], crews) + 1 / min(counts[3], crews)) / 4  # that the cache cannot share
    return 0.5 + passes * (own_steps * (1.4 + loads) + (3 if cut.slices == 1 else 2.4))

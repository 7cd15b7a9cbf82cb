"""Lets an element-wise operation run in the tasks that compute its input, which saves a wait and a trip to memory."""

from dataclasses import replace
from math import prod

from neuronet.device import table
from neuronet.device.jobs import Job
from neuronet.device.table import Cut, Op, Operand, Size
from neuronet.device.variant import Variant

_AXES = "grc"
_OF_WHOLE_VECTORS = (table.NEURON, table.NEURON_GRADIENT, table.UPDATE)
_ELEMENT_WISE = (*_OF_WHOLE_VECTORS, table.MAP, table.GRU, table.GRU_GRADIENT)


def join(job: Job, later: Job, variant: Variant) -> bool:
    """Appends an operation on one sample to the job's chain, if each task then reads only what it wrote itself."""
    ((op, own_cut),) = later.chain
    if sum(each.operation.words for each, _ in job.chain) + op.operation.words > variant.chain_words:
        return False
    # Nothing waits for an update, so a GPU has better things to do first.
    if op.operation is table.UPDATE and not variant.is_cpu:
        return False
    # A small product may stand anywhere in a single task's chain, and has riders of its own.
    first = -1 if job.tasks == 1 and job.chain[-1][0].options.get("is_small") else 0
    (head, cut), *others = hosts = job.chain[first:]
    if rider := _rider(op, Job(hosts), variant):
        if not others and _takes_in_registers(rider, head):
            job.chain[first] = replace(head, options=head.options | {"rider": op.operation.code}), cut
        job.chain.append((rider, Cut(cut.tile, (1, 1, 1, variant.vector))))
        return True
    # On tensor cores, a larger product gains as much by finding its addresses while it waits.
    stays_apart = op.operation is table.PRODUCT and variant.tensor_cores and not op.options.get("is_small")
    if job.tasks == later.tasks == 1 and not stays_apart:
        job.chain.append((op, own_cut))
        return True
    return False


def _rider(op: Op, job: Job, variant: Variant) -> Op | None:
    """An element-wise operation over the job's own axes, if it can take the job's boxes."""
    if op.operation is table.UPDATE and "factor" in op.operands:  # it takes its gradient for a single row
        return None
    head, cut = job.chain[0]
    is_uniform = all(each.size == head.size for each, _ in job.chain)
    if op.operation not in _ELEMENT_WISE or not is_uniform or not (rider := _in_step(op, job, head.size)):
        return None
    is_one_row, columns = prod(head.size[:3]) == 1, head.size[3]
    if cut.tile[3] < columns and cut.tile[3] % variant.vector:
        return None
    if columns % variant.vector and not is_one_row and (op.operation in _OF_WHOLE_VECTORS or variant.is_cpu):
        return None
    for one, one_written in rider.touches():
        for other, other_written in job.touches():
            clash = (one_written or other_written) and one.tensor.overlaps(other.tensor)
            if clash and not (one.is_boxed and other.is_boxed and _place(one) == _place(other)):
                return None
    return rider


def _takes_in_registers(rider: Op, head: Op) -> bool:
    """Whether kernels/riders.cl can hand it the product's values."""
    if head.options.get("is_small"):
        return rider.operation is table.MAP
    if head.operation is not table.PRODUCT or not head.options.get("rows"):
        return False
    if rider.operation is table.MAP:
        return True
    name = "x" if rider.operation is table.NEURON else "dy"
    return (
        bool(rider.options.get("usual")) and rider.operands[name].tensor.storage is head.operands["out"].tensor.storage
    )


def _place(operand: Operand) -> tuple[int, ...]:
    return operand.tensor.offset, *(operand.strides[axis] for axis in _AXES)


def _in_step(op: Op, job: Job, size: Size) -> Op | None:
    """The operation over the job's axes, found from a storage that the job fills and the operation takes whole."""
    if size[0] > 1 or prod(op.size) != prod(size):
        return None
    for filled, written in job.touches():
        if not (written and filled.is_boxed and filled.tensor.is_whole and filled.strides["c"] == 1):
            continue
        for link in op.operands.values():
            if link.tensor.storage is filled.tensor.storage and link.is_boxed and link.tensor.is_whole:
                return _reindexed(op, link, filled, size) if link.tensor.size == prod(size) else None
    return None


def _reindexed(op: Op, link: Operand, filled: Operand, size: Size) -> Op | None:
    """Each of the job's axes must lie within one of the operation's, of which it then takes `steps` at a time."""
    within = {}
    for axis, length in zip(_AXES, size[1:], strict=True):
        stride = filled.strides[axis]
        holders = (
            (own, stride // link.strides[own] if length > 1 else 0)
            for own, extent in zip(_AXES, op.size[1:], strict=True)
            if length == 1 or (0 < link.strides[own] <= stride and link.strides[own] * extent % (stride * length) == 0)
        )
        if not (found := next(holders, None)) or (length > 1 and found[1] * link.strides[found[0]] != stride):
            return None
        within[axis] = found
    operands = {
        name: replace(o, strides={**o.strides, **{a: o.strides[own] * steps for a, (own, steps) in within.items()}})
        for name, o in op.operands.items()
    }
    return replace(op, size=size, operands=operands)

"""Index maps."""

import numpy as np
from numpy.typing import NDArray

from neuronet.device.table import GATHER, Operand
from neuronet.device.tensor import Integers, Tensor
from neuronet.ops.gradients import reversed_by
from neuronet.ops.memory import constant, indices
from neuronet.ops.product import add_share
from neuronet.ops.tape import current, emit, fresh, is_shared


def gather(x: Tensor, index: Integers, weight: NDArray[np.float64] | None = None) -> Tensor:
    """y[i] = flat(x)[index[i]]. With `weight`, the sum of weight[k, i] * flat(x)[index[k, i]] over k.

    An index outside x reads 0, and its gradient is dropped.
    """
    if weight is None:
        index, weight = index[None], np.ones(1)
    y = fresh(index.shape[1:], shared=is_shared(x))
    weights = np.broadcast_to(weight, index.shape).reshape(len(index), -1)
    index = index.reshape(len(index), -1)
    inside = (index >= 0) & (index < x.size) & (weights != 0)
    _emit(x, y, np.where(inside, index, -1), weights)

    def backward(g: Tensor) -> None:
        if x.storage.constant:
            return
        # The inverse table: for each input, the outputs that read it.
        by_input = np.argsort(index[inside], kind="stable")
        source, reader = index[inside][by_input], np.nonzero(inside)[1][by_input]
        term = np.arange(len(source)) - np.searchsorted(source, source)
        inverse = np.full((term.max(initial=0) + 1, x.size), -1)
        inverse_weights = np.zeros(inverse.shape)
        inverse[term, source], inverse_weights[term, source] = reader, weights[inside][by_input]
        share = fresh(x.shape, shared=is_shared(g))
        _emit(g, share, inverse, inverse_weights)
        add_share(x, share)

    return reversed_by(y, backward)


def _emit(x: Tensor, out: Tensor, index: Integers, weight: NDArray[np.float64]) -> None:
    positions = np.where(index >= 0, x.positions().ravel()[index] - x.offset, -1)
    operands = {
        "x": Operand.of(x),
        "index": Operand.of(indices(positions), "kc"),
        "weight": Operand.of(constant(weight), "kc"),
        "out": Operand.of(out.whole(), "c"),
    }
    emit(GATHER, (1 if is_shared(out) else current().samples, 1, 1, out.size), operands, terms=len(index))

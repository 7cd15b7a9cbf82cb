"""Reading and moving values along a flow. A flow has one value for each cell of the price grid."""

import numpy as np

from neuronet.device import extras
from neuronet.device.table import Effort
from neuronet.device.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.ops.extras import emit_extra, flat, in_rows
from neuronet.ops.gradients import reversed_by
from neuronet.ops.memory import constant
from neuronet.ops.product import add_share, product
from neuronet.ops.tape import current, fresh


def pyramid_size(cells: int, scales: int) -> int:
    """The cells of all scales together. Each scale has half of those of the one before."""
    if scales < 1 or cells >> scales < 1 or cells % (1 << scales - 1):
        raise NeuroNetError(f"{cells} cells cannot be halved into {scales} scales of at least 2 whole cells each")
    return 2 * cells - (cells >> scales - 1)


def pooled(x: Tensor, scales: int, factor: float = 1.0) -> Tensor:
    """[rows, cells] -> [rows, all scales], the finest first: `factor` times the means of 1, 2, 4... neighbours."""
    cells = x.shape[-1]
    pyramid_size(cells, scales)
    means = [np.repeat(np.eye(cells >> scale), 1 << scale, 0) / (1 << scale) for scale in range(scales)]
    return product(x, constant(factor * np.hstack(means)))


def warp(features: Tensor, flow: Tensor, lags: Tensor, unit: float = 1.0) -> Tensor:
    """[slices, cells, channels]: slice m's cell x reads at x + flow[x] * lags[m] * unit, clamped to the grid.

    The lags take no gradient.
    """
    if len(features.shape) != 3 or features.shape[:2] != (lags.size, flow.size) or flow.size < 2:
        raise NeuroNetError(
            f"Features of shape {list(features.shape)} are not [{lags.size} lags, {flow.size} cells, channels] "
            "with at least 2 cells"
        )
    (slices, cells, channels), samples, y = features.shape, current().samples, fresh(features.shape)
    features, flow = in_rows(features), flat(flow)
    moves, options = {"flow": flow, "lags": flat(lags)}, {"cells": cells, "unit": unit}
    operands = moves | {"features": features, "out": y}
    emit_extra(extras.WARP, (samples, slices, cells, channels), Effort(32, vectors=True), operands, **options)

    def backward(g: Tensor) -> None:
        given, to_features, to_flow = moves | {"dy": in_rows(g)}, fresh(y.shape), fresh(flow.shape)
        size, effort = (samples, slices, 1, channels), Effort(32 * cells, vectors=True)
        emit_extra(extras.WARP_TO_FEATURES, size, effort, given | {"out": to_features}, **options)
        add_share(features, to_features)
        size, effort = (samples, 1, 1, cells), Effort(32 * slices * channels, slices)
        given |= {"features": features, "out": to_flow}
        emit_extra(extras.WARP_TO_FLOW, size, effort, given, **options, slices=slices, channels=channels)
        add_share(flow, to_flow)

    return reversed_by(y, backward)


def correlation_pyramid(now: Tensor, before: Tensor, levels: int) -> Tensor:
    """Two [cells, channels] -> [cells, all levels]: all pairs' products over the root of the channels, pooled."""
    # Pooling is linear, so it is done on the features, which are fewer.
    return product(now, pooled(before.T, levels, now.shape[1] ** -0.5))


def look_up(pyramid: Tensor, flow: Tensor, levels: int, radius: int) -> Tensor:
    """[cells, levels * (2 radius + 1)]: cell x reads level l around (x - flow[x]) / 2^l, with zeros outside.

    As in RAFT, the position takes no gradient.
    """
    cells = flow.size
    if pyramid.shape != (cells, pyramid_size(cells, levels)) or radius < 0:
        raise NeuroNetError(f"Shape {list(pyramid.shape)} is no pyramid of {levels} levels over {cells} cells")
    pyramid, flow, y = in_rows(pyramid), flat(flow), fresh((cells, levels * (2 * radius + 1)))
    size, effort = (current().samples, 1, cells, levels), Effort(128 * radius + 256)
    options = {"cells": cells, "radius": radius}
    emit_extra(extras.LOOK_UP, size, effort, {"pyramid": pyramid, "flow": flow, "out": y}, **options)

    def backward(g: Tensor) -> None:
        share = fresh(pyramid.shape)
        emit_extra(extras.LOOK_UP_GRADIENT, size, effort, {"dy": in_rows(g), "flow": flow, "out": share}, **options)
        add_share(pyramid, share)

    return reversed_by(y, backward)


def forward_warp(flow: Tensor, shift: Tensor, scales: int = 1) -> Tensor:
    """The flow carried along itself onto a grid that has moved up by `shift`, at all scales. It takes no gradient.

    Flows that meet are averaged, and a cell that none reaches gets 0.
    """
    cells, moved = flow.size, fresh((1, flow.size))
    operands, effort = {"flow": flat(flow), "shift": shift, "out": moved}, Effort(8 * cells, vectors=True)
    emit_extra(extras.FORWARD_WARP, (current().samples, 1, 1, cells), effort, operands, cells=cells)
    moved.storage.constant = True
    return pooled(moved, scales)[0] if scales > 1 else moved[0]

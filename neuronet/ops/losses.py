"""The papers' losses. Each gives [1] for a sample, scaled so that the mean over the streams is the batch's loss.

Each reads its evidence from `second[at:]`, which takes no gradient and starts with 1 for a valid sample or else 0.
"""

from neuronet.description import Activation
from neuronet.device import extras
from neuronet.device.table import MAP, Effort, Function, Operand, Size
from neuronet.device.tensor import Axes, Storage, Tensor, round_up
from neuronet.device.variant import GPU_VECTOR
from neuronet.ops.extras import emit_extra, flat, in_rows, strided
from neuronet.ops.gradients import add_gradient, gradient_target, reversed_by
from neuronet.ops.memory import assign
from neuronet.ops.tape import current, emit, fresh

_ANCHORS, _PIECE = 32, 16  # as in kernels/triplet.cl
_MOST_SLICES = 64  # more would take longer to combine than they save


class _MinusOne(Storage):
    """A loss that gets this as its gradient has nothing to multiply."""


def descent(loss: Tensor) -> Tensor:
    """The gradient that minimises a loss."""
    assign(gradient := loss.on(_MinusOne(loss.storage.size, Axes.SAMPLES)), -1.0)
    return gradient


def photometric(flow: Tensor, second: Tensor, at: int, cells: int, scales: int, smoothness: float) -> Tensor:
    operands, effort = _operands(flat(flow), second, at), Effort(8 * cells * flow.size, _vectors(flow.size))
    emit_extra(extras.PHOTOMETRIC, _samples(), effort, operands, cells=cells, scales=scales, smoothness=smoothness)
    return _with_slopes(operands["value"], operands)


def sequence(estimates: Tensor, second: Tensor, at: int, decay: float) -> Tensor:
    """Of [passes, values]."""
    operands, (passes, size) = _operands(in_rows(estimates), second, at), estimates.shape
    effort = Effort(8 * estimates.size, min(passes, 4) * _vectors(size))
    emit_extra(extras.SEQUENCE, _samples(), effort, operands, size=size, passes=passes, decay=decay)
    return _with_slopes(operands["value"], operands)


def cross_entropy(logits: Tensor, second: Tensor, at: int, smoothing: float) -> Tensor:
    """Of [views, classes]."""
    operands, (views, classes) = _operands(in_rows(logits), second, at), logits.shape
    across = {name: _across(x, "gk") for name, x in operands.items()}
    size, effort = (current().bars, 1, 1, current().streams), Effort(256 * logits.size, views)
    emit_extra(extras.CROSS_ENTROPY, size, effort, across, classes=classes, views=views, smoothing=smoothing)
    return _with_slopes(operands["value"], operands)


def hmc(
    flow: Tensor, second: Tensor, at: int, cells: int, scales: int, room: int, counts: float, smoothness: float
) -> Tensor:
    """`room` is the most events of a sample. `counts` and `smoothness` weigh the second and the third term."""
    operands, width = _operands(flat(flow), second, at, values=scales), 3 * cells
    canvas = {"canvas": fresh((scales, 2 * 3 * width + room))}
    effort = Effort(32 * cells * (min(room, 64) + 32), min(_vectors(width), _MOST_SLICES))
    options = {"cells": cells, "scales": scales, "room": room, "counts": counts, "smoothness": smoothness}
    emit_extra(extras.HMC, (current().samples, 1, scales, 1), effort, operands | canvas, **options)
    return _with_slopes(_over_valid(_flags(second, at), _across(operands["value"]), scales), operands)


def triplet(embeddings: Tensor, second: Tensor, at: int, gap: int, margin: float) -> Tensor:
    """Of [views, size]. Two samples may be paired if their segments' numbers differ by more than `gap`."""
    f, (views, size), bars, streams = in_rows(embeddings), embeddings.shape, current().bars, current().streams
    choices = _by_streams(views, 5)  # the rows of kernels/triplet.cl
    operands = {"f": _turned(f), "evidence": _turned(flat(second)[None, at : at + 3]), "choices": choices}
    emit_extra(
        extras.HARDEST,
        (bars, views, 1, streams),
        Effort(2 * streams * size, min(_vectors(streams), _MOST_SLICES), vectors=True),
        {name: strided(x, "sgkc") for name, x in operands.items()},
        streams=streams,
        size=size,
        gap=gap,
        margin=margin,
    )

    def backward(g: Tensor) -> None:
        if f.storage.constant:
            return
        out, accumulate = gradient_target(f)
        given = {name: _across(x, "gc", "r") for name, x in {"f": f, "dy": g, "out": out}.items()}
        emit_extra(
            extras.TRIPLET_GRADIENT,
            (bars, views, streams, -(-size // _PIECE)),
            Effort(_PIECE * (streams + 128), min(-(-streams // _ANCHORS), 8), inner=False),
            given | {"choices": strided(choices, "sgkc")},
            streams=streams,
            views=views,
            size=size,
            accumulate=accumulate,
        )

    # Who may be paired does not depend on the view, so the first one tells which samples are anchors.
    anchors, hinges = strided(choices[:, 0, 0], "sc"), strided(choices[:, :, -1], "skc")
    return reversed_by(_over_valid(anchors, hinges, views), backward)


def _vectors(values: int) -> int:
    return -(-values // GPU_VECTOR)


def _samples() -> Size:
    return current().samples, 1, 1, 1


def _across(x: Tensor, axes: str = "k", streams: str = "c") -> Operand:
    """With s counting the bars, and another axis their streams."""
    pitch = x.storage.pitch
    return strided(x, axes[-len(x.shape) :], s=current().streams * pitch, **{streams: pitch})


def _by_streams(views: int, rows: int) -> Tensor:
    """A new [bars, views, rows, streams], in which every row has room for whole sets of anchors."""
    bars, streams = current().bars, current().streams
    return Tensor.dense((bars, views, rows, round_up(streams, _ANCHORS)), Axes.SHARED)[:, :, :, :streams]


def _turned(x: Tensor) -> Tensor:
    """A copy of [views, rows] in which vectors take streams side by side. It takes no gradient."""
    out = _by_streams(*x.shape)
    bars, views, rows, streams = out.shape
    operands = {"a": _across(x, "gr"), "out": strided(out, "sgrc")}
    emit(MAP, (bars, views, rows, streams), operands, function=Function.LINEAR, activation=Activation.NONE, p=1.0)
    return out


def _over_valid(flags: Operand, terms: Operand | None = None, count: int = 0) -> Tensor:
    """The mean of a sample's `count` terms, or 1, scaled so that the mean over the streams skips the invalid ones."""
    out, bars, streams = fresh((1,)), current().bars, current().streams
    operands = {"flags": flags, "terms": terms, "out": _across(out)}
    effort = Effort(64 * streams * (2 + count), _vectors(streams))
    emit_extra(extras.OVER_VALID, (bars, 1, 1, 1), effort, operands, streams=streams, count=count)
    return out


def _flags(second: Tensor, at: int) -> Operand:
    return _across(flat(second)[at : at + 1])


def _operands(x: Tensor, second: Tensor, at: int, values: int = 1) -> dict[str, Tensor]:
    """Of a loss that gives its slopes along with its value. The shares are found while the net is at work."""
    share = _over_valid(_flags(second, at))
    operands = {"x": x, "evidence": flat(second)[at + 1 :], "share": share, "value": fresh((values,))}
    return operands | ({"downhill": fresh(x.shape)} if current().differentiable and not x.storage.constant else {})


def _with_slopes(value: Tensor, operands: dict[str, Tensor]) -> Tensor:
    def backward(g: Tensor) -> None:
        x, share = operands["x"], operands["downhill"]
        if not isinstance(g.storage, _MinusOne):
            downhill, share = share, fresh(x.shape)
            given = {"downhill": flat(downhill), "dy": g, "out": flat(share)}
            emit_extra(extras.LOSS_GRADIENT, (current().samples, 1, 1, x.size), Effort(8, vectors=True), given)
        add_gradient(x, share)

    return reversed_by(value, backward) if "downhill" in operands else value

"""Layers whose output is a loss. A net that ends in one minimises it, and takes no targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet import ops
from neuronet.description import LayerDescription
from neuronet.device.tensor import Floats, Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import Layer, Setup
from neuronet.layers.basic import split, take
from neuronet.layers.catalog import Source, builder, require
from neuronet.ops import losses
from neuronet.ops.warps import pyramid_size

_MARGIN, _SMOOTHING = 0.3, 0.1

Formula = Callable[[Tensor, Tensor, int], Tensor]  # of the input, the second input, and where the evidence starts


class Loss(Layer):
    """[rows, n] -> [1]. Its evidence, a valid flag and `size` values, follows `at` others in the second input."""

    is_loss = True

    def __init__(self, formula: Formula, rows: int, at: int, size: int) -> None:
        self.formula, self.rows, self.at, self.second_size = formula, rows, at, at + 1 + size

    def feedForward(self, x: Tensor, second: Tensor) -> Tensor:
        return self.formula(take(x, self.rows, x.size // self.rows), second, self.at)

    def output_gradient(self, y: Tensor, target: Tensor) -> Tensor:
        return losses.descent(y)

    def errors(self, y: Floats, target: Floats) -> NDArray[np.float64]:
        return y[..., 0].astype(np.float64)


def _loss(d: LayerDescription, source: Source, rows: int, size: int, formula: Formula) -> Loss:
    """In a head, `window_out` says how much of the second input is the other net's."""
    return Loss(formula, rows, max([d.window_out, *(layer.second_size for layer in source.earlier)]), size)


def _constants(d: LayerDescription, **defaults: float) -> dict[str, Any]:
    if d.radius and (len(d.radius) != len(defaults) or min(d.radius) < 0):
        raise NeuroNetError(f"radius must be empty or [{', '.join(defaults)}], none negative, not {list(d.radius)}")
    return defaults | dict(zip(defaults, d.radius, strict=False))


def _expect_flow(d: LayerDescription, source: Source) -> None:
    source.exactly().expect(**{f"count={d.count} at layers={d.layers} scales, in all": pyramid_size(d.count, d.layers)})


@builder("PhotometricLoss")
def _photometric(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    _expect_flow(d, source)
    formula = partial(losses.photometric, cells=d.count, scales=d.layers, **_constants(d, smoothness=0.01))
    return _loss(d, source, 1, 2 * d.count, formula)


@builder("HMCLoss")
def _hmc(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    _expect_flow(d, source)
    require(1, window=d.window)
    weights = _constants(d, counts=1.0, smoothness=0.001)
    formula = partial(losses.hmc, cells=d.count, scales=d.layers, room=d.window, **weights)
    return _loss(d, source, 1, 1 + 3 * d.window, formula)


@builder("SequenceLoss")
def _sequence(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.exactly().expect(layers=d.layers, count=d.count)
    return _loss(d, source, d.layers, 2 * d.count, partial(losses.sequence, **_constants(d, decay=0.8)))


@builder("TripletLoss")
def _triplet(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.exactly().expect(layers=d.layers, window=d.window)
    return _loss(d, source, d.layers, 2, partial(losses.triplet, gap=d.step, **_constants(d, margin=_MARGIN)))


@builder("SmoothedCrossEntropy")
def _cross_entropy(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.exactly().expect(layers=d.layers, count=d.count)
    return _loss(d, source, d.layers, 1, partial(losses.cross_entropy, **_constants(d, smoothing=_SMOOTHING)))


@builder("IdentityLoss")
def _identity(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, window=d.window, count=d.count)
    source.exactly().expect(layers=d.layers, **{"window + count": d.window + d.count})
    margin, smoothing = _constants(d, margin=_MARGIN, smoothing=_SMOOTHING).values()

    def formula(x: Tensor, second: Tensor, at: int) -> Tensor:
        embeddings, logits = split(x, (d.window, d.count))
        return ops.add(
            losses.triplet(embeddings, second, at, d.step, margin), losses.cross_entropy(logits, second, at, smoothing)
        )

    return _loss(d, source, d.layers, 2, formula)

"""Pooling, Concatenate, SoftMax, Dropout and VAE."""

import numpy as np
from numpy.typing import NDArray

from neuronet import ops
from neuronet.arguments import checked_size
from neuronet.description import Activation, LayerDescription
from neuronet.device.table import Distribution, Function
from neuronet.device.tensor import Floats, Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import Layer, Setup
from neuronet.layers.basic import Dense, take
from neuronet.layers.catalog import Source, builder, require
from neuronet.ops.memory import emit_map
from neuronet.ops.tape import fresh_like


class Pooling(Layer):
    """The largest value of each window. The last ones may be short."""

    def __init__(self, count: int, window: int, step: int) -> None:
        checked_size(count * window)
        self.index = step * np.arange(count)[:, None] + np.arange(window)

    def feedForward(self, x: Tensor) -> Tensor:
        windows, outside = ops.gather(x, self.index), self.index >= x.size
        outside[:, 0] = False  # a window that starts outside reads 0
        padded = ops.add(windows, ops.constant(np.where(outside, -3e38, 0))) if outside.any() else windows
        return ops.maximum(padded)[:, 0]


class Concatenate(Layer):
    """A dense layer over both inputs."""

    def __init__(self, setup: Setup, inputs: int, second: int, outputs: int, activation: Activation) -> None:
        self.dense, self.second_size = Dense(setup, inputs + second, outputs, activation), second

    def parts(self) -> dict[str, Layer | ops.Variable]:
        return self.dense.parts()

    def feedForward(self, x: Tensor, second: Tensor) -> Tensor:
        return self.dense.feedForward(ops.join(take(x, x.size), second))


class SoftMax(Layer):
    """[heads, length]. As a net's last layer, its loss is the cross-entropy."""

    def __init__(self, setup: Setup, heads: int, length: int) -> None:
        self.shape, self.quirks = (heads, length), setup.quirks

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.softmax(self.quirks.softmax_input(take(x, *self.shape)))

    def output_gradient(self, y: Tensor, target: Tensor) -> Tensor:
        emit_map(Function.RATIO, gradient := fresh_like(y), target, y)
        return gradient

    def errors(self, y: Floats, target: Floats) -> NDArray[np.float64]:
        logarithms = np.log(np.where(y == 0, 1, y), dtype=np.float64)
        errors: NDArray[np.float64] = -(np.abs(target) * logarithms).sum(-1) / self.shape[0]
        return errors


class Dropout(Layer):
    """In training, zeroes int(size * probability) values at random and scales the rest up."""

    def __init__(self, setup: Setup, size: int, probability: float) -> None:
        self.size, self.probability, self.quirks = size, probability, setup.quirks

    def noise_sizes(self) -> tuple[int, ...]:
        return (self.size,)

    def feedForward(self, x: Tensor) -> Tensor:
        x = take(x, self.size)
        if not self.training:
            return x
        kept = ops.draw(self.size, Distribution.KEEP, zeros=int(self.size * self.probability))
        return self.quirks.multiply(x, ops.scale(kept, 1 / (1 - self.probability)))


class VAE(Layer):
    """[mean | log variance] -> a draw in training, and the mean otherwise."""

    def __init__(self, setup: Setup, size: int) -> None:
        self.size, self.samples_always = size, setup.quirks.samples_always

    def noise_sizes(self) -> tuple[int, ...]:
        return (self.size,)

    def feedForward(self, x: Tensor) -> Tensor:
        mean, log_variance = take(x, 2 * self.size).split(2)
        if not (self.training or self.samples_always):
            return mean
        deviation = ops.exponential(ops.scale(log_variance, 0.5))
        return ops.add(mean, ops.multiply(deviation, ops.draw(self.size, Distribution.NORMAL)))


@builder("ProofOCL")
def _pooling(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, count=d.count, window=d.window, step=d.step)
    source.expect_windows(d)
    return Pooling(d.count, d.window, d.step)


@builder("Concatenate")
def _concatenate(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, count=d.count, step=d.step)
    source.exactly().expect(window=d.window)
    return Concatenate(setup, d.window, d.step, d.count, d.activation)


@builder("SoftMaxOCL")
def _softmax(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.expect(step=d.step, count=d.count)
    return SoftMax(setup, d.step, d.count)


@builder("DropoutOCL")
def _dropout(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.expect(count=d.count)
    if not 0 <= d.probability < 1:
        raise NeuroNetError(f"probability must be at least 0 and below 1, not {d.probability}")
    return Dropout(setup, d.count, d.probability)


@builder("VAEOCL")
def _vae(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.exactly().expect(halves=2, count=d.count)
    return VAE(setup, d.count)

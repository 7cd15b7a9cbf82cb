"""Dense layers, convolutions and transposes."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from neuronet import ops
from neuronet.arguments import checked_size
from neuronet.description import Activation, LayerDescription
from neuronet.device.tensor import Integers, Shape, Tensor
from neuronet.layers.base import Layer, Setup
from neuronet.layers.catalog import Source, builder, require
from neuronet.ops.tape import current


def take(x: Tensor, *shape: int) -> Tensor:
    """x read as `shape`; of a longer input, the start."""
    return ops.reshape(x if x.size == prod(shape) else ops.reshape(x, (x.size,))[: prod(shape)], shape)


def split(x: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """Consecutive columns of [rows, sum(widths)], as views."""
    return [x[:, end - width : end] for width, end in zip(widths, accumulate(widths), strict=True)]


def from_records(weight: Tensor, bias: Tensor, index: Integers) -> Tensor:
    """Gathers from rows of weights that each end in their bias, as the MQL5 library stores them."""
    row, column = np.divmod(index, weight.shape[-1] + 1)
    is_bias, is_weight = (index >= 0) & (column == weight.shape[-1]), (index >= 0) & (column < weight.shape[-1])
    biases = ops.gather(bias, np.where(is_bias, row, -1))
    return ops.add(biases, ops.gather(weight, np.where(is_weight, index - row, -1))) if is_weight.any() else biases


def affine(x: Tensor, weight: Tensor, start: Tensor, activation: Activation) -> Tensor:
    if activation is Activation.GELU:
        return ops.activate(ops.product(x, weight, start), activation)
    return ops.product(x, weight, start, activation)


class Input(Layer):
    """Holds a net's input. Its activation is not applied."""

    def __init__(self, size: int) -> None:
        self.size = size

    def feedForward(self, x: Tensor) -> Tensor:
        return x


class Dense(Layer):
    """[inputs] -> [outputs]"""

    def __init__(self, setup: Setup, inputs: int, outputs: int, activation: Activation) -> None:
        self.activation = activation
        self.weight = ops.Parameter((outputs, inputs), "dense", setup.optimization, fan_in=inputs, order=(1, 0))
        self.bias = ops.Parameter((outputs,), "dense", setup.optimization, fan_in=inputs)

    def feedForward(self, x: Tensor) -> Tensor:
        return affine(take(x, 1, x.size), self.weight.tensor.T, self.bias.tensor[None], self.activation)[0]


class Linear(Layer):
    """One map for every row: [rows, inputs] -> [rows, outputs]. With a leading dimension, a map for each variable."""

    def __init__(
        self, setup: Setup, inputs: int, outputs: int, activation: Activation = Activation.NONE, variables: int = 1
    ) -> None:
        self.activation, shape = Activation.of(activation), (variables, outputs, inputs)
        self.weight = ops.Parameter(shape, "conv", setup.optimization, fan_in=inputs, order=(0, 2, 1), decays=True)
        self.bias = ops.Parameter(shape[:2], "conv", setup.optimization, fan_in=inputs)

    def feedForward(self, x: Tensor) -> Tensor:
        used = slice(x.shape[0]) if len(x.shape) == 3 else 0
        return affine(x, self.weight.tensor[used].T, self.bias.tensor[used, None], self.activation)

    def expect_loud(self, inputs: range, size: float) -> None:
        """These inputs are about `size` times too large, so their weights start and move that much smaller."""
        outputs = self.weight.shape[1]
        self.weight.loud = range(inputs.start * outputs, inputs.stop * outputs), size

    # A joined input [a | b] in two steps, so that a recurrence need not wait for the part that has no state.

    def begin(self, part: Tensor, first: int) -> Tensor:
        """The bias and the share of the inputs from `first` on."""
        return ops.product(part, self._columns(part, first), self.bias.tensor)

    def complete(self, begun: Tensor, part: Tensor, first: int) -> Tensor:
        y = current().outputs[self] = affine(part, self._columns(part, first), begun, self.activation)
        return y

    def _columns(self, part: Tensor, first: int) -> Tensor:
        return self.weight.tensor[0, :, first : first + part.shape[1]].T


class Conv(Linear):
    """[variables, length] -> [variables, count, filters]. The input is padded with zeros on the right."""

    def __init__(
        self, setup: Setup, count: int, window: int, step: int, filters: int, variables: int, activation: Activation
    ) -> None:
        super().__init__(setup, window, filters, activation, variables)
        self.windows, self.step, self.quirks = (variables, count, window), step, setup.quirks

    def feedForward(self, x: Tensor) -> Tensor:
        variables, count, window = self.windows
        length = x.size // variables
        if x.size == prod(self.windows) and (self.step == window or count == 1):
            return self._filter(take(x, *self.windows), length)
        checked_size(prod(self.windows))
        position = self.step * np.arange(count)[:, None] + np.arange(window)
        index = np.where(position < length, length * np.arange(variables)[:, None, None] + position, -1)
        return self._filter(ops.gather(x, index), length)

    def _filter(self, windows: Tensor, length: int) -> Tensor:
        if not self.quirks.conv_carries:
            return super().feedForward(windows)
        present = length - self.step * np.arange(windows.shape[1])
        return self.quirks.carried_conv(windows, self.weight.tensor.T, self.bias.tensor, present, self.activation)


class MultiWindowsConv(Layer):
    """Cuts each row into pieces and maps each with its own weights: [rows, sum(widths)] -> [rows, pieces * filters]."""

    def __init__(self, setup: Setup, widths: Sequence[int], filters: int) -> None:
        self.widths, fan_in = tuple(widths), sum(widths) + len(widths) - 1
        shape = (filters, sum(widths))
        self.weight = ops.Parameter(shape, "pieces", setup.optimization, fan_in=fan_in, order=(1, 0), decays=True)
        self.bias = ops.Parameter((len(widths), filters), "pieces", setup.optimization, fan_in=fan_in)

    def feedForward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.tensor.T, self.bias.tensor[:, None]
        rows, (pieces, filters) = x.size // sum(self.widths), self.bias.shape
        if len(set(self.widths)) == 1:
            by_piece = take(x, rows, pieces, self.widths[0]).permute(1, 0, 2)
            y = ops.product(by_piece, take(weight, pieces, self.widths[0], filters), bias)
            return take(y.permute(1, 0, 2), rows, pieces * filters)
        parts = split(take(x, rows, sum(self.widths)), self.widths)
        return ops.join(*(self.piece(index, part) for index, part in enumerate(parts)))

    def piece(self, index: int, part: Tensor) -> Tensor:
        """One piece alone, so that a recurrence need not wait for those that have no state."""
        return ops.product(part, split(self.weight.tensor, self.widths)[index].T, self.bias.tensor[index, None])


class Transpose(Layer):
    """A view: no data moves."""

    def __init__(self, shape: Shape, order: Shape) -> None:
        self.shape, self.order = shape, order

    def feedForward(self, x: Tensor) -> Tensor:
        return take(x, *self.shape).permute(*self.order)


@builder("BaseOCL", "Neuron")
def _dense(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, count=d.count)
    return Dense(setup, source.size, d.count, d.activation)


def checked_conv(
    d: LayerDescription, source: Source, setup: Setup, variables_field: str, activation: Activation
) -> Conv:
    variables = getattr(d, variables_field)
    require(1, count=d.count, window=d.window, step=d.step, window_out=d.window_out, **{variables_field: variables})
    source.expect_windows(d, **{variables_field: variables})
    return Conv(setup, d.count, d.window, d.step, d.window_out, variables, activation)


@builder("ConvOCL")
def _conv(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    return checked_conv(d, source, setup, "layers", d.activation)


@builder("MultiWindowsConvOCL")
def _multi_windows_conv(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, window_out=d.window_out, **{"each of windows": min(d.windows, default=0)})
    source.exactly().expect(layers=d.layers, count=d.count, **{"sum(windows)": sum(d.windows)})
    return MultiWindowsConv(setup, d.windows, d.window_out)


@builder("TransposeOCL")
def _transpose(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.expect(count=d.count, window=d.window)
    return Transpose((d.count, d.window), (1, 0))


@builder("TransposeRCDOCL")
def _transpose_rcd(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.expect(count=d.count, window=d.window, step=d.step)
    return Transpose((d.count, d.window, d.step), (1, 0, 2))


@builder("TransposeVRCOCL")
def _transpose_vrc(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.expect(step=d.step, count=d.count, window=d.window)
    return Transpose((d.step, d.count, d.window), (0, 2, 1))

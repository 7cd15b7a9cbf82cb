"""The grouped convolution of the actor and critic, and their feed-forward block."""

import numpy as np

from neuronet import ops
from neuronet.arguments import checked_size
from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.device.tensor import Tensor
from neuronet.layers.base import Layer, Setup
from neuronet.layers.basic import from_records, take
from neuronet.layers.catalog import Source, builder, entries, require

_DENSE_WEIGHTS = 4096


class MHConv(Layer):
    """[variables, length] -> [variables, count, outputs]. Each group of outputs sees one group of a window's inputs.

    Groups are as large as needed to cover all, so the last ones may be short or empty.
    """

    def __init__(
        self, setup: Setup, variables: int, count: int, window: int, step: int, outputs: int, heads: int
    ) -> None:
        self.count, self.window, self.step, self.groups = count, window, step, max(min(heads, window), 1)
        inputs, self.quirks = -(-window // self.groups), setup.quirks
        self.weight = ops.Parameter((variables, outputs, inputs), "conv", Optimization.ADAM, fan_in=inputs, decays=True)
        self.bias = ops.Parameter((variables, outputs), "conv", Optimization.ADAM, fan_in=inputs)

    def feedForward(self, x: Tensor) -> Tensor:
        (variables, outputs, inputs), groups, count = self.weight.shape, self.groups, self.count
        length, width = x.size // variables, -(-outputs // groups)
        is_small = self.window * outputs <= _DENSE_WEIGHTS and self.quirks.groups_are_apart
        if is_small and self.step == self.window and length == count * self.window:
            return self._as_dense(take(x, variables, count, self.window))
        checked_size(variables * groups * count * max(inputs, width))
        # Index arrays over [variable, group, position or input, input or output].
        variable, group = np.arange(variables)[:, None, None, None], np.arange(groups)[:, None, None]
        first = np.arange(count)[:, None] * self.step + group * inputs
        present = np.minimum(np.minimum(inputs, self.window - group * inputs), length - first)
        output = group * width + np.arange(width)
        row, exists = variable * outputs + output, output < outputs

        def stacked(tensor: Tensor) -> Tensor:
            return take(tensor, variables * groups, *tensor.shape[2:])

        windows = ops.gather(
            x, np.where(np.arange(inputs) < present, variable * length + first + np.arange(inputs), -1)
        )
        weight = ops.gather(self.weight.tensor, np.where(exists, row * inputs + np.arange(inputs)[:, None], -1))
        where = self.quirks.grouped_bias(row, group * width, present, inputs)
        bias = from_records(self.weight.tensor, self.bias.tensor, np.where(exists & (present >= 0), where, -1))
        y = self.quirks.grouped_outputs(ops.product(stacked(windows), stacked(weight), stacked(bias)))
        by_position = np.arange(y.size).reshape(variables, groups, count, width).swapaxes(1, 2)
        return ops.gather(y, by_position.reshape(variables, count, -1)[..., :outputs])

    def _as_dense(self, windows: Tensor) -> Tensor:
        """With zeros between the groups' weights, the input and the result need no moving."""
        variables, outputs, inputs = self.weight.shape
        row = np.arange(variables * outputs).reshape(variables, 1, outputs)
        first = np.arange(outputs) // -(-outputs // self.groups) * inputs
        own = np.arange(self.window)[:, None] - first
        weight = ops.gather(self.weight.tensor, np.where((own >= 0) & (own < inputs), row * inputs + own, -1))
        return ops.product(windows, weight, ops.gather(self.bias.tensor, np.where(first <= self.window, row, -1)))


class MHFeedForward(Layer):
    """normalize_rows(x + second(GELU(first(x)))), on [variables, units, channels]."""

    def __init__(self, setup: Setup, variables: int, units: int, channels: int, hidden: int, heads: int) -> None:
        self.rows, self.quirks = (variables * units, channels), setup.quirks
        self.first = MHConv(setup, variables, units, channels, channels, hidden, heads)
        self.second = MHConv(setup, variables, units, hidden, hidden, channels, heads)

    def feedForward(self, x: Tensor) -> Tensor:
        x = take(x, *self.rows)
        y = self.second.feedForward(ops.activate(self.first.feedForward(x), Activation.GELU))
        return self.quirks.normalize_rows(ops.add(x, take(y, *self.rows)))


@builder("MHConvOCL", "MHFeedForward")
def _grouped(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    variables, heads = entries(d, "heads", "variables, groups")
    require(1, count=d.count, window=d.window, window_out=d.window_out)
    if d.name == "MHFeedForward":
        source.expect(**{"heads[0]": variables}, count=d.count, window=d.window)
        return MHFeedForward(setup, variables, d.count, d.window, d.window_out, heads)
    require(1, step=d.step)
    source.expect_windows(d, **{"heads[0]": variables})
    return MHConv(setup, variables, d.count, d.window, d.step, d.window_out, heads)

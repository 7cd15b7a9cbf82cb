"""Stacks of past inputs, and an input's correlation with them."""

import numpy as np
from numpy.typing import NDArray

from neuronet import ops
from neuronet.arguments import checked_size
from neuronet.description import Activation, LayerDescription
from neuronet.device.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import Layer, Setup
from neuronet.layers.basic import take
from neuronet.layers.catalog import Source, builder, require

MOST_LEVELS = 12  # the last one then reaches 4,095 bars back
_DENSE_DEPTH = 256  # up to here, one square product mixes the ages faster than a gather of those that count


class AddToStack(Layer):
    """[variables, width] -> [variables, depth, width]: the last inputs, newest first."""

    def __init__(self, setup: Setup, depth: int, width: int, variables: int) -> None:
        self.source = (variables, width)
        self.stack = ops.Ring(variables, depth, width, setup.quirks.stack_start)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.stack.push(take(x, *self.source))


class StackCorrelation(AddToStack):
    """[variables, width] -> [variables, depth]: the product of each variable with itself 0, 1, ... bars ago."""

    def __init__(self, setup: Setup, depth: int, width: int, variables: int, activation: Activation) -> None:
        super().__init__(setup, depth, width, variables)
        self.activation = activation

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.activate(self.stack.correlate(take(x, *self.source)), self.activation)


class MultiScaleStackCorrelation(AddToStack):
    """[variables, width] -> [variables, levels * depth]: correlations with stacks of ever longer averages.

    Level 0 is the input. Level l is (level l - 1 + the inputs of ages 2^l to 2^(l+1) - 1) / 2^l.
    """

    def __init__(self, setup: Setup, depth: int, width: int, variables: int, levels: int) -> None:
        self.depth, self.levels, self.quirks = depth, levels, setup.quirks
        if self.quirks.levels_are_mixes:
            super().__init__(setup, depth + min(2**levels - 1, depth), width, variables)
        else:
            super().__init__(setup, depth, width, levels * variables)
        self.source = (variables, width)

    def feedForward(self, x: Tensor) -> Tensor:
        x = take(x, *self.source)
        if not self.quirks.levels_are_mixes:
            return self._by_levels(x)
        # Correlation is linear, so averages of correlations equal correlations with averages.
        by_age, taps, (variables, ages, _) = self.stack.correlate(x), self._taps(), self.stack.shape
        if self.depth <= _DENSE_DEPTH:
            mix = np.zeros((ages, self.levels, self.depth))
            for slot in range(self.depth):
                mix[slot : slot + taps.shape[1], :, slot] = taps.T
            return ops.product(by_age, ops.constant(mix.reshape(ages, -1)))
        checked_size(variables * taps.shape[1] * self.depth)
        age = np.arange(taps.shape[1])[:, None] + np.arange(self.depth)
        windows = ops.gather(by_age, age[:, None] + ages * np.arange(variables)[:, None])
        y = ops.product(ops.constant(taps), take(windows, taps.shape[1], variables * self.depth))
        return take(take(y, self.levels, variables, self.depth).permute(1, 0, 2), variables, self.levels * self.depth)

    def _taps(self) -> NDArray[np.float64]:
        """[levels, ages]: the weight of each past input in each level. A stack forgets what is older than its depth."""
        taps = np.zeros((self.levels, min(2**self.levels, self.depth + 1)))
        taps[0, 0] = 1
        for level in range(1, self.levels):
            taps[level] = taps[level - 1]
            taps[level, 2**level : 2 ** (level + 1)] += 1
            taps[level] /= 2**level
        return taps

    def _by_levels(self, x: Tensor) -> Tensor:
        """With a stack for each level, as the library keeps them."""
        (variables, width), taps = self.source, self._taps()
        stack, slot = self.quirks.averaged_entries(np.arange(taps.shape[1] - 1), variables, self.levels, self.depth)
        meets = self.quirks.correlated_stacks(variables, self.levels)
        asking = np.argsort(meets.ravel()) // self.levels

        def step(x: Tensor, query: Tensor) -> Tensor:
            past = self.stack.recall(stack.ravel(), slot.ravel() + 1)
            averages = ops.product(ops.constant(taps), take(ops.join(x, past, axis=0), taps.shape[1], x.size))
            return self.stack.correlate(take(averages, self.levels * variables, width), query)

        y = ops.scan(step, x, ops.gather(x, asking[:, None] * width + np.arange(width)))
        return ops.gather(y, (meets[..., None] * self.depth + np.arange(self.depth)).reshape(variables, -1))


def check_levels(d: LayerDescription) -> None:
    if not 1 <= d.layers <= MOST_LEVELS:
        raise NeuroNetError(f"layers, the number of levels, must be from 1 to {MOST_LEVELS}, not {d.layers}")


@builder("AddToStack", "StackCorrelation", "MultiScaleStackCorrelation")
def _stack(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, count=d.count)
    source.expect(variables=d.variables, window=d.window)
    if d.name == "AddToStack":
        return AddToStack(setup, d.count, d.window, d.variables)
    if d.name == "StackCorrelation":
        return StackCorrelation(setup, d.count, d.window, d.variables, d.activation)
    check_levels(d)
    return MultiScaleStackCorrelation(setup, d.count, d.window, d.variables, d.layers)

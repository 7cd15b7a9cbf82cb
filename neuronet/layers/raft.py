"""RAFT."""

from collections.abc import Sequence
from itertools import pairwise

from neuronet.description import LayerDescription
from neuronet.device.tensor import Tensor
from neuronet.layers.base import CLayer, Layer, Setup
from neuronet.layers.catalog import Source, builder, grids, require
from neuronet.layers.correlation import MultiScaleStackCorrelation, check_levels
from neuronet.layers.gru import SpikeConvGRU2D
from neuronet.layers.neurons import Norm, Spike, fire
from neuronet.layers.resnext import Block, Grid, Residual


class RAFT(Layer):
    """Features, their context and their correlation with the past update a recurrent state. stages[0] -> stages[-1]."""

    def __init__(
        self, setup: Setup, stages: Sequence[Grid], group_size: int, groups: int, depth: int, levels: int
    ) -> None:
        units, channels = result = stages[-1]
        self.quirks = setup.quirks
        self.features = CLayer(Block(setup, *pair, group_size, groups) for pair in pairwise(stages))
        self.context = CLayer(Block(setup, *pair, group_size, groups) for pair in pairwise(stages))
        self.context_gru = SpikeConvGRU2D(setup, units, channels, channels)
        self.correlation = MultiScaleStackCorrelation(setup, depth, channels, units, levels)
        self.motion = Block(setup, (units, levels * depth), result, group_size, groups)
        self.update_gru = SpikeConvGRU2D(setup, units, 3 * channels, channels)
        self.skip = Residual(setup, stages[0], result)
        self.norm = Norm(setup, units * channels)
        self.spike = Spike(setup, units * channels)

    def feedForward(self, x: Tensor) -> Tensor:
        features = self.features.feedForward(x)
        context = self.context_gru.feedForward(self.context.feedForward(x))
        motion = self.motion.feedForward(self.correlation.feedForward(features))
        flow = self.update_gru.feedForward(self.quirks.join(features, context, motion))
        return fire(self.norm, self.spike, [flow, self.skip.feedForward(x)])


@builder("RAFT")
def _raft(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    stages = grids(d)
    require(1, count=d.count, window=d.window, step=d.step)
    check_levels(d)
    source.expect_grid(d)
    return RAFT(setup, stages, d.window, d.step, d.count, d.layers)

"""The spiking ResNeXt blocks. A shape is (units, channels)."""

from math import prod

from neuronet.description import LayerDescription
from neuronet.device.tensor import Tensor
from neuronet.layers.base import CLayer, Layer, Setup
from neuronet.layers.basic import Linear, MultiWindowsConv, take
from neuronet.layers.catalog import Source, builder, entries
from neuronet.layers.neurons import Norm, Spike, fire
from neuronet.ops import Variable
from neuronet.settings import Training

Grid = tuple[int, int]


class Stage(Layer):
    """Spike(Norm(SoftPlus(conv(x)))). With `across`, the convolution mixes units instead of channels."""

    def __init__(self, setup: Setup, conv: Layer | None, result: Grid, across: bool = False) -> None:
        self.conv, self.across = conv, across
        self.norm = Norm(setup, prod(result))
        self.spike = Spike(setup, prod(result))

    def feedForward(self, x: Tensor) -> Tensor:
        if self.conv:
            x = self.conv.feedForward(x.T).T if self.across else self.conv.feedForward(x)
        return fire(self.norm, self.spike, [x], soft=self.conv is not None)


class Chain(Layer):
    """Stages that change the channels, then one that changes the units, if they differ."""

    def __init__(self, setup: Setup, source: Grid, result: Grid, stages: list[Stage]) -> None:
        if source[0] != result[0]:
            stages.append(Stage(setup, Linear(setup, source[0], result[0]), result, across=True))
        self.source, self.stages = source, CLayer(stages or [Stage(setup, None, result)])

    def feedForward(self, x: Tensor) -> Tensor:
        return self.stages.feedForward(take(x, *self.source))


class Bottleneck(Chain):
    """Widens the channels to `groups` groups, maps each group alone, and narrows them again."""

    def __init__(self, setup: Setup, source: Grid, result: Grid, group_size: int, groups: int) -> None:
        (units, channels), wide = source, group_size * groups
        stages = [
            Stage(setup, Linear(setup, channels, wide), (units, wide)),
            Stage(setup, MultiWindowsConv(setup, [group_size] * groups, group_size), (units, wide)),
            Stage(setup, Linear(setup, wide, result[1]), (units, result[1])),
        ]
        super().__init__(setup, source, result, stages)


class Residual(Chain):
    """The least that gives the result's shape. It is never the identity."""

    def __init__(self, setup: Setup, source: Grid, result: Grid) -> None:
        changes = source[1] != result[1]
        stages = [Stage(setup, Linear(setup, source[1], result[1]), (source[0], result[1]))] if changes else []
        super().__init__(setup, source, result, stages)


class Block(Layer):
    """Spike(Norm(a(x) + b(x.T).T + residual(x)))"""

    def __init__(self, setup: Setup, source: Grid, result: Grid, group_size: int, groups: int) -> None:
        self.source = source
        self.a = Bottleneck(setup, source, result, group_size, groups)
        self.b = Bottleneck(setup, (source[1], source[0]), (result[1], result[0]), group_size, groups)
        self.residual = Residual(setup, source, result)
        self.norm = Norm(setup, prod(result))
        self.spike = Spike(setup, prod(result))

    def feedForward(self, x: Tensor) -> Tensor:
        x = take(x, *self.source)
        a, b = self._branches(x)
        return fire(self.norm, self.spike, [a, b.T, self.residual.feedForward(x)])

    def starts(self, training: Training) -> dict[Variable, float]:
        return {norm.gamma: training.init_branch for norm in self._last_norms() if norm.window > 1}

    def _last_norms(self) -> list[Norm]:
        return [self.a.stages[-1].norm, self.b.stages[-1].norm]

    def _branches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.a.feedForward(x), self.b.feedForward(x.T)


def block_sizes(d: LayerDescription, source: Source) -> tuple[Grid, Grid, int, int]:
    channels, new_channels, group_size = entries(d, "windows", "channels in, channels out, group size")
    units, new_units, groups = entries(d, "units", "units in, units out, groups")
    source.expect_grid(d)
    return (units, channels), (new_units, new_channels), group_size, groups


@builder("SpikeResNeXtBottleneck", "SpikeResNeXtBlock")
def _grouped(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    return (Block if d.name == "SpikeResNeXtBlock" else Bottleneck)(setup, *block_sizes(d, source))


@builder("SpikeResNeXtResidual")
def _residual(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    channels, new_channels = entries(d, "windows", "channels in, channels out")
    units, new_units = entries(d, "units", "units in, units out")
    source.expect_grid(d)
    return Residual(setup, (units, channels), (new_units, new_channels))

"""The experts of the articles, as descriptions, each with a reduced twin for quick trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError, suggestion
from neuronet.settings import LIBRARY_START, Training

FEATURES, HORIZON, ACCOUNT, ACTIONS = 9, 24, 13, 6
PERIODS = (86400, 2592000)  # a day and 30 days, in seconds

Grid = tuple[int, int]  # units, channels


@dataclass(frozen=True)
class Preset:
    """An encoder of `history` bars, and the nets that read its output.

    `head` forecasts `horizon` bars from it. `actor` and `critic` take it as their second input.
    """

    encoder: list[LayerDescription]
    head: list[LayerDescription]
    actor: list[LayerDescription]
    critic: list[LayerDescription]
    history: int
    horizon: int
    training: Training  # for 64 streams; the rate is that of the first update
    epochs: int


@dataclass(frozen=True)
class _Agents:
    heads: int = 8
    depth: int = 32
    blocks: int = 7


@dataclass(frozen=True)
class _Core:
    """The layers after the embedding, with the shapes that they take and give."""

    layers: Sequence[LayerDescription]
    source: Grid
    result: Grid
    training: Training = field(default_factory=lambda: Training(rate=1e-2))
    epochs: int = 16


def _layer(type: str, **fields: object) -> LayerDescription:
    return LayerDescription.of({"type": type, "activation": "None", **fields})


def _raft(channels: list[int], units: list[int], groups: int, depth: int, levels: int) -> _Core:
    raft = LayerDescription("RAFT", windows=channels, units=units, window=16, step=groups, count=depth, layers=levels)
    return _Core([raft], (units[0], channels[0]), (units[-1], channels[-1]), Training(rate=1e-2, **LIBRARY_START))


def _ste_flownet(channels: list[int], units: list[int], groups: int, heads: int, key: int, depth: int) -> _Core:
    sizes = {"window": 16, "variables": groups, "step": heads, "window_out": key, "count": depth}
    flow = LayerDescription.of({"type": "STEFlowNet", "windows": channels, "units": units, **sizes})
    return _Core([flow], (units[0], channels[0]), (units[0], channels[0]), epochs=8)


def _ev_mgrflownet(channels: list[int]) -> _Core:
    flow = LayerDescription("EVMGRFlowNet", windows=channels, count=12)
    return _Core([flow], (12, channels[0]), (12, channels[0]))


def _s3ce(stages: list[Grid], plain_blocks: int, groups: int, heads: int) -> _Core:
    layers = []
    for (units, channels), (new_units, new_channels) in pairwise(stages):
        plain = _layer("SpikeResNeXtBlock", windows=[channels, channels, 16], units=[units, units, groups])
        sizes = {"windows": [channels, new_channels, 16], "units": [units, new_units, groups]}
        layers += [*[plain] * plain_blocks, _layer("SSAMResNeXtBlock", step=heads, window_out=16, **sizes)]
    return _Core(layers, stages[0], stages[-1], Training(rate=3e-3), epochs=8)


def _agent(inputs: Grid, context: Grid, sizes: _Agents, spikes: int) -> list[LayerDescription]:
    """The start that the actor and the critic share."""
    (units, channels), count = inputs, inputs[0] * inputs[1]
    attention = {"step": sizes.heads, "window_out": sizes.depth, "layers": sizes.blocks}
    return [
        _layer("BaseOCL", count=count),
        _layer("BatchNormOCL", count=count),
        _layer("CrossDMHAttention", windows=[channels, context[1]], units=[units, context[0]], **attention),
        LayerDescription("SpikeConv", count=units, window=channels, step=channels, window_out=32),
        LayerDescription("SpikeConv", count=units, window=32, step=32, window_out=spikes),
    ]


def _expert(core: _Core, agents: _Agents) -> Preset:
    (history, width), (units, channels) = core.source, core.result
    encoder = [
        _layer("BaseOCL", count=history * FEATURES),
        _layer("BatchNormWithNoise", count=history * FEATURES),
        _layer("ConcatDiff", count=history, layers=FEATURES, step=1),
        _layer("Mamba4CastEmbeding", count=history, window=2 * FEATURES, window_out=width, windows=PERIODS),
        *core.layers,
    ]
    head = [
        _layer("BaseOCL", count=units * channels),
        _layer("STFS", windows=[channels, FEATURES], units=[units, HORIZON], activation="TANH"),
        _layer("BatchNormOCL", count=HORIZON * FEATURES),
    ]
    actor = [
        *_agent((1, ACCOUNT), core.result, agents, spikes=256),
        _layer("BaseOCL", count=2 * ACTIONS, activation="SIGMOID"),
        LayerDescription("VAEOCL", count=ACTIONS),
        _layer("ConvOCL", count=2, window=3, step=3, window_out=3, activation="SIGMOID"),
    ]
    critic = [*_agent((2, ACTIONS // 2), core.result, agents, spikes=128), _layer("BaseOCL", count=1)]
    return Preset(encoder, head, actor, critic, history, HORIZON, core.training, core.epochs)


_SMALL = _Agents(heads=2, depth=16, blocks=2)
_PRESETS: dict[str, Callable[[], Preset]] = {
    "raft": lambda: _expert(_raft([64, 32, 64, 128], [12, 128, 64, 32], groups=8, depth=120, levels=4), _Agents()),
    "raft-small": lambda: _expert(_raft([32, 32, 32], [12, 32, 16], groups=2, depth=24, levels=2), _SMALL),
    "ev-mgrflownet": lambda: _expert(_ev_mgrflownet([64, 32, 64, 128]), _Agents(heads=4)),
    "ev-mgrflownet-small": lambda: _expert(_ev_mgrflownet([32, 16, 32]), _SMALL),
    "ste-flownet": lambda: _expert(_ste_flownet([64, 32, 64, 128], [12, 128, 64, 32], 10, 8, 32, depth=120), _Agents()),
    "ste-flownet-small": lambda: _expert(_ste_flownet([32, 16, 32], [12, 16, 16], 2, 2, 16, depth=24), _SMALL),
    "s3ce": lambda: _expert(_s3ce([(240, 64), (120, 128), (60, 256), (30, 512)], 2, groups=10, heads=8), _Agents()),
    "s3ce-small": lambda: _expert(_s3ce([(32, 32), (16, 48)], 1, groups=2, heads=2), _SMALL),
    # No spiking layer at all: what the others must beat to be worth their cost.
    "embedding": lambda: _expert(_Core([], (12, 64), (12, 64)), _SMALL),
}
NAMES = tuple(_PRESETS)


def preset(name: str) -> Preset:
    if name.lower() not in _PRESETS:
        raise NeuroNetError(f"Unknown model {name!r}. {suggestion(name, NAMES)}")
    return _PRESETS[name.lower()]()

"""The experts of the articles, as descriptions, each with a reduced twin for quick trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from neuronet.arguments import require_type, whole_number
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
    file_name: str = "Net"  # the original's FileName, with which the names of its .nnw files begin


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
    file_name: str = "Net"


def _layer(type: str, **fields: object) -> LayerDescription:
    return LayerDescription.of({"type": type, "activation": "None", **fields})


def _raft(channels: list[int], units: list[int], groups: int, depth: int, levels: int) -> _Core:
    raft = LayerDescription("RAFT", windows=channels, units=units, window=16, step=groups, count=depth, layers=levels)
    training = Training(rate=1e-2, **LIBRARY_START)
    return _Core([raft], (units[0], channels[0]), (units[-1], channels[-1]), training, file_name="RAFT")


def _ste_flownet(channels: list[int], units: list[int], groups: int, heads: int, key: int, depth: int) -> _Core:
    sizes = {"window": 16, "variables": groups, "step": heads, "window_out": key, "count": depth}
    flow = LayerDescription.of({"type": "STEFlowNet", "windows": channels, "units": units, **sizes})
    return _Core([flow], (units[0], channels[0]), (units[0], channels[0]), epochs=8, file_name="STEFlowNet")


def _ev_mgrflownet(channels: list[int], units: int) -> _Core:
    flow = LayerDescription("EVMGRFlowNet", windows=channels, count=units)
    return _Core([flow], (units, channels[0]), (units, channels[0]), file_name="EV-MGRFlowNet")


def _s3ce(history: int, widths: list[int], plain_blocks: int, groups: int, heads: int) -> _Core:
    layers, stages = [], [(-(-history // 2**stage), width) for stage, width in enumerate(widths)]
    for (units, channels), (new_units, new_channels) in pairwise(stages):
        plain = _layer("SpikeResNeXtBlock", windows=[channels, channels, 16], units=[units, units, groups])
        sizes = {"windows": [channels, new_channels, 16], "units": [units, new_units, groups]}
        layers += [*[plain] * plain_blocks, _layer("SSAMResNeXtBlock", step=heads, window_out=16, **sizes)]
    return _Core(layers, stages[0], stages[-1], Training(rate=3e-3), epochs=8, file_name="S3CENet")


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


def _expert(core: _Core, agents: _Agents, horizon: int, features: int) -> Preset:
    (history, width), (units, channels) = core.source, core.result
    encoder = [
        _layer("BaseOCL", count=history * features),
        _layer("BatchNormWithNoise", count=history * features),
        _layer("ConcatDiff", count=history, layers=features, step=1),
        _layer("Mamba4CastEmbeding", count=history, window=2 * features, window_out=width, windows=PERIODS),
        *core.layers,
    ]
    head = [
        _layer("BaseOCL", count=units * channels),
        _layer("STFS", windows=[channels, features], units=[units, horizon], activation="TANH"),
        _layer("BatchNormOCL", count=horizon * features),
    ]
    actor = [
        *_agent((1, ACCOUNT), core.result, agents, spikes=256),
        _layer("BaseOCL", count=2 * ACTIONS, activation="SIGMOID"),
        LayerDescription("VAEOCL", count=ACTIONS),
        _layer("ConvOCL", count=2, window=3, step=3, window_out=3, activation="SIGMOID"),
    ]
    critic = [*_agent((2, ACTIONS // 2), core.result, agents, spikes=128), _layer("BaseOCL", count=1)]
    return Preset(encoder, head, actor, critic, history, horizon, core.training, core.epochs, core.file_name)


_FULL, _SMALL = _Agents(), _Agents(heads=2, depth=16, blocks=2)
_FLOW = [64, 32, 64, 128]
# The usual history, the core for any history, and the size of the actor and critic.
_PRESETS: dict[str, tuple[int, Callable[[int], _Core], _Agents]] = {
    "raft": (12, lambda bars: _raft(_FLOW, [bars, 128, 64, 32], groups=8, depth=120, levels=4), _FULL),
    "raft-small": (12, lambda bars: _raft([32, 32, 32], [bars, 32, 16], groups=2, depth=24, levels=2), _SMALL),
    "ev-mgrflownet": (12, lambda bars: _ev_mgrflownet(_FLOW, bars), _Agents(heads=4)),
    "ev-mgrflownet-small": (12, lambda bars: _ev_mgrflownet([32, 16, 32], bars), _SMALL),
    "ste-flownet": (12, lambda bars: _ste_flownet(_FLOW, [bars, 128, 64, 32], 10, 8, 32, depth=120), _FULL),
    "ste-flownet-small": (12, lambda bars: _ste_flownet([32, 16, 32], [bars, 16, 16], 2, 2, 16, depth=24), _SMALL),
    "s3ce": (240, lambda bars: _s3ce(bars, [64, 128, 256, 512], 2, groups=10, heads=8), _FULL),
    "s3ce-small": (32, lambda bars: _s3ce(bars, [32, 48], 1, groups=2, heads=2), _SMALL),
    # No spiking layer at all: what the others must beat to be worth their cost.
    "embedding": (12, lambda bars: _Core([], (bars, 64), (bars, 64)), _SMALL),
}
NAMES = tuple(_PRESETS)


def preset(name: str, history: int | None = None, horizon: int = HORIZON, features: int = FEATURES) -> Preset:
    """The articles' nets, or the same for another number of bars seen, of bars forecast or of values in a bar."""
    require_type("A model's name", name, str, "text")
    if name.lower() not in _PRESETS:
        raise NeuroNetError(f"Unknown model {name!r}. {suggestion(name, NAMES)}")
    usual, core, agents = _PRESETS[name.lower()]
    bars = usual if history is None else whole_number("The history", history, 2)  # differences need two bars
    return _expert(core(bars), agents, whole_number("The horizon", horizon, 1), whole_number("features", features, 1))


def preset_around(encoder: Sequence[LayerDescription], result: Grid, horizon: int, features: int) -> Preset:
    """The standard head, actor and critic for an encoder whose output is `result`.

    It trains as the article's net does whose kind of layer it has.
    """
    types, history = {layer.type for layer in encoder}, encoder[0].count // features
    cores = (core(usual) for usual, core, _ in _PRESETS.values())
    like = next(core for core in cores if not core.layers or core.layers[0].type in types)
    return replace(
        _expert(replace(like, result=result), _FULL, horizon, features), encoder=list(encoder), history=history
    )

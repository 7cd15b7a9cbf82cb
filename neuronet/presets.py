"""The networks of the articles, as descriptions."""

from dataclasses import dataclass

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError, suggestion

FEATURES = 9
PERIODS = (86400, 2592000)  # a day and 30 days, in seconds


@dataclass(frozen=True)
class Preset:
    """An encoder of `history` bars, and the head that forecasts `horizon` bars from its output."""

    encoder: list[LayerDescription]
    head: list[LayerDescription]
    history: int
    horizon: int
    rate: float  # at the start of training on 64 streams


def _layer(type: str, **fields: object) -> LayerDescription:
    return LayerDescription.of({"type": type, "activation": "None", **fields})


def _raft(channels: list[int], units: list[int], group_size: int, groups: int, depth: int, levels: int) -> Preset:
    history, horizon = units[0], 24
    encoder = [
        _layer("BaseOCL", count=history * FEATURES),
        _layer("BatchNormWithNoise", count=history * FEATURES),
        _layer("ConcatDiff", count=history, layers=FEATURES, step=1),
        _layer("Mamba4CastEmbeding", count=history, window=2 * FEATURES, window_out=channels[0], windows=PERIODS),
        LayerDescription(
            "RAFT", windows=channels, units=units, window=group_size, step=groups, count=depth, layers=levels
        ),
    ]
    head = [
        _layer("BaseOCL", count=units[-1] * channels[-1]),
        _layer("STFS", windows=[channels[-1], FEATURES], units=[units[-1], horizon], activation="TANH"),
        _layer("BatchNormOCL", count=horizon * FEATURES),
    ]
    return Preset(encoder, head, history, horizon, rate=1e-2)


_PRESETS = {
    "raft": lambda: _raft([64, 32, 64, 128], [12, 128, 64, 32], group_size=16, groups=8, depth=120, levels=4),
    "raft-small": lambda: _raft([32, 32, 32], [12, 32, 16], group_size=16, groups=2, depth=24, levels=2),
}
NAMES = tuple(_PRESETS)


def preset(name: str) -> Preset:
    if name.lower() not in _PRESETS:
        raise NeuroNetError(f"Unknown model {name!r}. {suggestion(name, NAMES)}")
    return _PRESETS[name.lower()]()

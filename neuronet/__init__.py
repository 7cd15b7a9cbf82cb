"""The MQL5 library NeuroNet and its spiking trading networks, in Python and OpenCL."""

from typing import TYPE_CHECKING, Any

from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.layers import CLayer, Layer
from neuronet.layers.quirks import QUIRKS
from neuronet.net import Net
from neuronet.presets import preset
from neuronet.settings import Training

if TYPE_CHECKING:
    from neuronet.market.bars import read_bars

__all__ = [
    "QUIRKS",
    "Activation",
    "CLayer",
    "Context",
    "Layer",
    "LayerDescription",
    "Net",
    "NeuroNetError",
    "Optimization",
    "Training",
    "preset",
    "read_bars",
]


def __getattr__(name: str) -> Any:
    """pandas takes longer to import than all the rest, and a live net does not need it."""
    if name == "read_bars":
        from neuronet.market.bars import read_bars

        return read_bars
    raise AttributeError(f"module 'neuronet' has no attribute {name!r}")

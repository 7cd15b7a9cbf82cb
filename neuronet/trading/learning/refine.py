"""Iterative refinement for the models of bars."""

from dataclasses import replace

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.layers.refinement import checked_passes
from neuronet.presets import Preset

CHANNELS = 32  # of the features that each pass reads, and of its GRU


def refined(preset: Preset, passes: int) -> Preset:
    """The preset with a head that builds its forecast in `passes` corrections, from the features that STFS gives."""
    passes = checked_passes(passes)
    index = next((index for index, layer in enumerate(preset.head) if layer.name == "STFS"), None)
    if index is None:
        raise NeuroNetError("Refinement follows the STFS layer of a model's head, and this model has none.")
    stfs = preset.head[index]
    wider = LayerDescription.of(stfs.to_dict() | {"windows": [stfs.windows[0], CHANNELS]})
    refinement = LayerDescription(
        "Refinement", count=stfs.units[1], window=CHANNELS, window_out=stfs.windows[1], step=CHANNELS, layers=passes
    )
    return replace(preset, head=[*preset.head[:index], wider, refinement, *preset.head[index + 1 :]])

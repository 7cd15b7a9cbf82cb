"""The layers, one file for each family. Importing a family registers the descriptions that it can build."""

from neuronet.layers import basic, correlation, embedding, gru, neurons, raft, resnext, stfs  # noqa: F401
from neuronet.layers.base import CLayer, Layer, Setup
from neuronet.layers.catalog import Source, builder

__all__ = ["CLayer", "Layer", "Setup", "Source", "builder"]

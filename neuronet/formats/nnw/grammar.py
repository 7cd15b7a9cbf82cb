"""The byte layout of a .nnw file, in 2026 and in December 2024. Everything is little-endian and packed.

An array is a marker, a tag and a length, then its items. A file is a header, then an array of layers. A layer is an
array of one element. An element is a common part (see `Record`), then the fields that `LAYOUTS` gives for its type.
Elements carry no length, so one of an unknown type cannot be skipped.
"""

import struct
from typing import NamedTuple

from neuronet.description import Optimization
from neuronet.type_codes import type_code

HEADER = struct.Struct("<dddq")
ARRAY_HEAD = struct.Struct("<qii")
SETTINGS = struct.Struct("<5i")
INT = struct.Struct("<i")
SCALARS = {"int": INT, "float": struct.Struct("<f"), "double": struct.Struct("<d")}
MARKER = -1
NET_TAG = type_code("ArrayLayer")
LIST_TAG = type_code("Layer")
BUFFER_TAG = type_code("BufferDouble")  # holds float32, despite the name

# Our own limits.
MOST_DEPTH = 32  # real layers nest fewer than ten deep
MOST_ELEMENTS = 100_000  # the articles' largest net has under 1,500
MOST_LISTED = 128  # layers in a list inside a layer
MOST_PIECES = 4096

# Type: (the type whose fields come first, its own fields as name:kind). The kinds are
#   int           an int32
#   float, double a float32, a float64
#   ints          a count, then that many int32
#   buffer        an array of float32
#   moments       one buffer if the element's optimiser is SGD, otherwise two
#   adam          two buffers, whatever the optimiser
#   list          an array of elements
#   a type name   one element of that type
_TABLE: dict[str, tuple[str | None, str]] = {
    "BaseOCL": (None, ""),
    "ProofOCL": (None, "window:int step:int"),
    "ConvOCL": ("ProofOCL", "weights:buffer moments:moments filters:int variables:int"),
    "MultiWindowsConvOCL": ("ConvOCL", "pieces:ints"),
    "DropoutOCL": (None, "probability:double"),
    "BatchNormOCL": (None, "samples:int table:buffer"),
    "BatchNormWithNoise": ("BatchNormOCL", ""),
    "Concatenate": (None, "second:int weights:buffer moments:moments"),
    "SoftMaxOCL": (None, "heads:int"),
    "LSTMOCL": (None, "inputs:int variables:int weights:buffer moments:adam"),
    "VAEOCL": (None, "divergence_weight:float"),
    "TransposeOCL": (None, "rows:int columns:int"),
    "TransposeRCDOCL": ("TransposeOCL", ""),
    "TransposeVRCOCL": ("TransposeOCL", "outer:TransposeOCL inner:TransposeRCDOCL"),
    "ConcatDiff": (None, "units:int variables:int step:int"),
    "TSPositionEncoder": (None, "periods:buffer projection:ConvOCL norm:BatchNormOCL"),
    "Mamba4CastEmbeding": (None, "projection:ConvOCL norm:BatchNormOCL encoder:TSPositionEncoder"),
    "Params": (None, "one:BaseOCL"),
    "SpikeActivation": (None, "threshold:Params gate:Params"),
    "SpikeConv": (None, "conv:ConvOCL threshold:Params"),
    "SpikeConvBlock": ("BatchNormOCL", "spike:SpikeActivation conv:ConvOCL stack:AddToStack"),
    "SpikeResNeXtBottleneck": ("SpikeActivation", "chain:list"),
    "SpikeResNeXtResidual": ("SpikeResNeXtBottleneck", ""),
    "SpikeResNeXtBlock": (
        "SpikeActivation",
        "a:SpikeResNeXtBottleneck b:SpikeResNeXtBottleneck before_b:TransposeOCL after_b:TransposeOCL"
        " residual:SpikeResNeXtResidual tail:list",
    ),
    "SSAM": (
        "SpikeActivation",
        "qkv:SpikeConv diagonal:Params out:SpikeConv norm:BatchNormOCL units:int heads:int key_size:int masked:int",
    ),
    "SSAMResNeXtBlock": ("SpikeResNeXtBlock", "attention_a:SSAM attention_b:SSAM"),
    "STFS": (None, "channels:ConvOCL time:ConvOCL"),
    "SpikeConvGRU": ("SpikeActivation", "gates:ConvOCL candidate:ConvOCL norm:BatchNormOCL"),
    "SpikeConvGRU2D": ("SpikeConvGRU", "projection:ConvOCL across_gates:ConvOCL across_candidate:ConvOCL"),
    "AddToStack": (None, "depth:int width:int variables:int"),
    "StackCorrelation": (None, "stack:AddToStack"),
    "MultiScaleStackCorrelation": ("StackCorrelation", "averages:BaseOCL levels:int"),
    "RAFT": (
        "SpikeActivation",
        "features:list context:list motion:list tail:list update_gru:SpikeConvGRU2D skip:SpikeResNeXtResidual",
    ),
    "STEFlowNetEncoder": ("SpikeConvGRU", "stages:list flows:list correlations:list"),
    "STEFlowNetResidualBlock": (None, "blocks:list"),
    "STEFlowNetDecoder": ("SpikeActivation", "stages:list sides:list"),
    "STEFlowNet": ("STEFlowNetDecoder", "encoder:STEFlowNetEncoder neck:STEFlowNetResidualBlock"),
    "SpikeSTConvGRU": (
        "SpikeActivation",
        "pieces:MultiWindowsConvOCL out_gate:ConvOCL value:ConvOCL norm:BatchNormOCL",
    ),
    "FERENet": ("SpikeConvGRU", "cells:list"),
    "FGDModule": (None, "norm:BatchNormOCL guide:ConvOCL flow:ConvOCL pieces:MultiWindowsConvOCL"),
    "EVMGRFlowNet": ("SpikeActivation", "encoder:FERENet neck:STEFlowNetResidualBlock decoder:list"),
    "MHAttentionPooling": (None, "key_size:int heads:int units:int gate:list"),
    "RelativeSelfAttention": (
        None,
        "width:int key_size:int heads:int units:int query:ConvOCL key:ConvOCL value:ConvOCL transpose:TransposeOCL"
        " distances:BaseOCL key_bias:list value_bias:list content:list position:list pooling:list out:list",
    ),
    "RelativeCrossAttention": ("RelativeSelfAttention", "context_units:int context:list"),
    "MHConvOCL": ("ProofOCL", "weights:buffer moments:adam filters:int variables:int groups:int"),
    "MHFeedForward": (None, "first:MHConvOCL second:MHConvOCL"),
    "CrossDMHAttention": (None, "blocks:list"),
}


class Field(NamedTuple):
    name: str
    kind: str


def _fields(name: str) -> tuple[Field, ...]:
    parent, own = _TABLE[name]
    return (_fields(parent) if parent else ()) + tuple(Field(*word.split(":")) for word in own.split())


LAYOUTS: dict[int, tuple[Field, ...]] = {type_code(name): _fields(name) for name in _TABLE}

# The December 2024 layout differs in this alone: these two lack the field `variables`.
_WITHOUT_VARIABLES = {type_code("ConvOCL"), type_code("LSTMOCL")}


def is_new_field(code: int, name: str) -> bool:
    return name == "variables" and code in _WITHOUT_VARIABLES


def own_optimization(code: int, stated: int) -> int:
    """The optimiser whose buffers follow an element's own weights."""
    return Optimization.ADAM if Field("moments", "adam") in LAYOUTS[code] else stated


def moment_count(optimization: int) -> int:
    return 1 if optimization == Optimization.SGD else 2

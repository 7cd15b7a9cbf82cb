"""The byte layout of a .nnw file, as the 2026 library writes it. Everything is little-endian and packed.

An array is a marker, a tag and a length, then its items. A file is a header, then an array of layers. A layer is an
array of one element. An element is a common part (see `Record`), then the fields that `LAYOUTS` gives for its type.
Elements carry no length, so one of an unknown type cannot be skipped.
"""

import struct
from typing import NamedTuple

from neuronet.type_codes import type_code

HEADER = struct.Struct("<dddq")
ARRAY_HEAD = struct.Struct("<qii")
MARKER = -1
NET_TAG = type_code("ArrayLayer")
LIST_TAG = type_code("Layer")
BUFFER_TAG = type_code("BufferDouble")  # holds float32, despite the name

# Type: (the type whose fields come first, its own fields as name:kind). The kinds are
#   int, double   an int32, a float64
#   ints          a count, then that many int32
#   buffer        an array of float32
#   moments       one buffer if the element's optimiser is SGD, otherwise two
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
    "TransposeOCL": (None, "rows:int columns:int"),
    "TransposeRCDOCL": ("TransposeOCL", ""),
    "TransposeVRCOCL": ("TransposeOCL", "outer:TransposeOCL inner:TransposeRCDOCL"),
    "ConcatDiff": (None, "units:int variables:int step:int"),
    "TSPositionEncoder": (None, "periods:buffer projection:ConvOCL norm:BatchNormOCL"),
    "Mamba4CastEmbeding": (None, "projection:ConvOCL norm:BatchNormOCL encoder:TSPositionEncoder"),
    "Params": (None, "one:BaseOCL"),
    "SpikeActivation": (None, "threshold:Params gate:Params"),
    "SpikeResNeXtBottleneck": ("SpikeActivation", "chain:list"),
    "SpikeResNeXtResidual": ("SpikeResNeXtBottleneck", ""),
    "SpikeResNeXtBlock": (
        "SpikeActivation",
        "a:SpikeResNeXtBottleneck b:SpikeResNeXtBottleneck before_b:TransposeOCL after_b:TransposeOCL"
        " residual:SpikeResNeXtResidual tail:list",
    ),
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
}


class Field(NamedTuple):
    name: str
    kind: str


def _fields(name: str) -> tuple[Field, ...]:
    parent, own = _TABLE[name]
    return (_fields(parent) if parent else ()) + tuple(Field(*word.split(":")) for word in own.split())


LAYOUTS: dict[int, tuple[Field, ...]] = {type_code(name): _fields(name) for name in _TABLE}

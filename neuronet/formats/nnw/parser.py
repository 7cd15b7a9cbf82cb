"""Bytes to records. Every length is checked against the bytes that are left before it is used."""

import struct
from typing import Any

import numpy as np

from neuronet.description import Optimization
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.grammar import ARRAY_HEAD, BUFFER_TAG, HEADER, LAYOUTS, LIST_TAG, MARKER, NET_TAG
from neuronet.formats.nnw.records import NetRecord, Record, RecordError
from neuronet.formats.snapshot import Floats
from neuronet.type_codes import is_library_type, type_name

_INT = struct.Struct("<i")
_FLOAT = struct.Struct("<f")
_DOUBLE = struct.Struct("<d")
_SETTINGS = struct.Struct("<5i")
_NET_START = struct.pack("<qi", MARKER, NET_TAG)
_BUFFER_START = struct.pack("<qi", MARKER, BUFFER_TAG)
_FIRST_ELEMENT = HEADER.size + 2 * ARRAY_HEAD.size
_SMALLEST_ELEMENT = 2 * _INT.size + _SETTINGS.size + 3 * ARRAY_HEAD.size
_MAX_DEPTH = 32  # real layers nest fewer than ten deep
# The December 2024 library wrote these without their number of variables.
_CHANGED_SINCE_2024 = {"ConvOCL": "convolution", "LSTMOCL": "LSTM"}
_CUT = "The file is cut short or damaged: copy or save it again."

SIGNATURE_SIZE = HEADER.size + len(_NET_START)


def has_signature(data: bytes) -> bool:
    """The format has no magic number, but the array of layers always starts the same way."""
    return data.startswith(_NET_START, HEADER.size)


def require_signature(data: bytes, source: str) -> None:
    if not has_signature(data):
        raise NeuroNetError(
            f"{source} holds no .nnw model: there is no list of layers at byte {HEADER.size}."
            " Give a file written by CNet::Save."
        )


def parse(data: bytes, source: str) -> NetRecord:
    """The records of a whole file. `source` names it in errors."""
    require_signature(data, source)
    parser = _Parser(data)
    layers: list[Record] = []
    place = source
    try:
        error, undefine, forecast, time = parser.unpack(HEADER)
        # Each layer is bounded as it is read, so that a cut file's error can name the layer.
        for index in range(parser.array(NET_TAG, "the list of layers", 0)):
            place = f"{source}, layer {index}"
            if index == 0:
                _refuse_double_precision(data)
            layers.append(parser.layer())
    except RecordError as problem:
        raise problem.within(place) from None
    return NetRecord(error, undefine, forecast, time, layers, memoryview(data)[parser.offset :])


def _refuse_double_precision(data: bytes) -> None:
    """Old files use the same tags for float64, so only the distance between two buffers tells."""
    start = data.find(_BUFFER_START, _FIRST_ELEMENT, _FIRST_ELEMENT + _SMALLEST_ELEMENT)
    values = start + ARRAY_HEAD.size
    if start < 0 or values > len(data):
        return
    count = ARRAY_HEAD.unpack_from(data, start)[2]
    as_float, as_double = (data.startswith(_BUFFER_START, values + width * count) for width in (4, 8))
    if count > 0 and as_double and not as_float:
        raise RecordError(
            start,
            "its values are in double precision, as the library wrote them until about 2022",
            "Only single-precision files can be read: train the model again with a current library.",
        )


class _Parser:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def layer(self) -> Record:
        start = self.offset
        count = self.array(LIST_TAG, "a layer", 0)
        # The old CPU-only layers have an element for each neuron. Reading the first gets them named.
        record = self._element(0) if count else None
        if record is None or count != 1:
            raise RecordError(start, f"a layer holds {count} elements instead of one")
        return record

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        self._need(layout.size)
        self.offset += layout.size
        return layout.unpack_from(self.data, self.offset - layout.size)

    def array(self, tag: int, what: str, item_size: int) -> int:
        """Reads the head of an array whose items take at least `item_size` bytes, and gives its length."""
        start = self.offset
        marker, found, count = self.unpack(ARRAY_HEAD)
        if (marker, found) != (MARKER, tag):
            raise RecordError(start, f"{what} should start here and does not")
        return self._length(count, item_size)

    def _length(self, count: int, item_size: int) -> int:
        if count < 0:
            raise RecordError(self.offset - _INT.size, f"a length is negative ({count})")
        self._need(count * item_size)
        return count

    def _need(self, size: int) -> None:
        left = len(self.data) - self.offset
        if size > left:
            raise RecordError(self.offset, f"{size} more bytes are needed and {left} are left", _CUT)

    def _integer(self) -> int:
        return int(self.unpack(_INT)[0])

    def _buffer(self) -> Floats:
        count = self.array(BUFFER_TAG, "a buffer", 4)
        self.offset += 4 * count
        return np.frombuffer(self.data, "<f4", count, self.offset - 4 * count)

    def _moments(self, owner: Record) -> tuple[Floats, ...]:
        return tuple(self._buffer() for _ in range(1 if owner.optimization == Optimization.SGD else 2))

    def _element(self, depth: int, expected: str | None = None) -> Record:
        start = self.offset
        if depth > _MAX_DEPTH:
            raise RecordError(start, f"layers are nested more than {_MAX_DEPTH} deep")
        code = self._integer()
        _check_type(start, code, expected)
        activation, optimization, batch, t, training = self.unpack(_SETTINGS)
        output, previous_output, gradient = self._buffer(), self._buffer(), self._buffer()
        record = Record(start, code, activation, optimization, batch, t, training, output, previous_output, gradient)
        has_outgoing = self._integer()
        if has_outgoing not in (0, 1):
            raise RecordError(self.offset - _INT.size, f"the flag for dense weights is {has_outgoing}, not 0 or 1")
        if has_outgoing:
            record.outgoing, record.outgoing_moments = self._buffer(), self._moments(record)
        for name, kind in LAYOUTS[code]:
            if name == "variables" and depth == 0 and record.name in _CHANGED_SINCE_2024:
                self._refuse_2024_layout(_CHANGED_SINCE_2024[record.name])
            record.fields[name] = self._field(kind, record, depth + 1)
        return record

    def _field(self, kind: str, owner: Record, depth: int) -> object:
        match kind:
            case "int":
                return self._integer()
            case "float":
                return self.unpack(_FLOAT)[0]
            case "double":
                return self.unpack(_DOUBLE)[0]
            case "ints":
                return tuple(self._integer() for _ in range(self._length(self._integer(), _INT.size)))
            case "buffer":
                return self._buffer()
            case "moments":
                return self._moments(owner)
            case "list":
                return [self._element(depth) for _ in range(self.array(LIST_TAG, "a list", _SMALLEST_ELEMENT))]
            case _:
                return self._element(depth, expected=kind)

    def _refuse_2024_layout(self, what: str) -> None:
        if self.offset == len(self.data) or self.data.startswith(_INT.pack(MARKER), self.offset):
            raise RecordError(
                self.offset,
                f"the {what} lacks its number of variables",
                "The file has the December 2024 layout, or is cut short. Only the 2026 layout can be read.",
            )


def _check_type(offset: int, code: int, expected: str | None) -> None:
    name = type_name(code & 0xFFFFFFFF)
    if expected is not None and name != expected:
        raise RecordError(offset, f"an element of type {expected} should start here, not one of type {name}")
    if not is_library_type(code):
        raise RecordError(offset, f"{name} is not one of the library's type codes")
    if code not in LAYOUTS:
        supported = ", ".join(sorted(map(type_name, LAYOUTS)))
        raise RecordError(offset, f"the layer type {name} (0x{code:04X}) is not supported", f"These are: {supported}.")

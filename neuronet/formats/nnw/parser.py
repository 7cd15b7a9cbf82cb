"""Bytes to records. Every length is checked against the bytes that are left before it is used."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np

from neuronet.arguments import MOST_LAYERS
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.grammar import (
    ARRAY_HEAD,
    BUFFER_TAG,
    HEADER,
    INT,
    LAYOUTS,
    LIST_TAG,
    MARKER,
    MOST_DEPTH,
    MOST_ELEMENTS,
    MOST_LISTED,
    MOST_PIECES,
    NET_TAG,
    SCALARS,
    SETTINGS,
    is_new_field,
    moment_count,
    own_optimization,
)
from neuronet.formats.nnw.records import Buffer, NetRecord, Record, RecordError
from neuronet.formats.nnw.revisions import rules_out_2024
from neuronet.formats.snapshot import Floats
from neuronet.library import NEW, OLD
from neuronet.type_codes import full_name, is_library_type, type_code, type_name

_NET_START = struct.pack("<qi", MARKER, NET_TAG)
_BUFFER_START = struct.pack("<qi", MARKER, BUFFER_TAG)
_FIRST_ELEMENT = HEADER.size + 2 * ARRAY_HEAD.size
_SMALLEST_ELEMENT = 2 * INT.size + SETTINGS.size + 3 * ARRAY_HEAD.size
_CUT = "The file is cut short or damaged: copy or save it again."

SIGNATURE_SIZE = HEADER.size + len(_NET_START)
NO_SIGNATURE = f"there is no list of layers at byte {HEADER.size}"


def has_signature(start: bytes) -> bool:
    """The format has no magic number, but the array of layers always starts the same way."""
    return start.startswith(_NET_START, HEADER.size)


def parse(file: BinaryIO, source: str) -> NetRecord:
    """The records of a whole file, which must stay open while their buffers are used. `source` names it in errors."""
    parser, place = _Parser(file), source
    if not has_signature(parser.peek(0, SIGNATURE_SIZE)):
        raise NeuroNetError(f"{source} holds no .nnw model: {NO_SIGNATURE}. Give a file written by CNet::Save.")
    layers: list[Record] = []
    try:
        error, undefine, forecast, time = parser.unpack(HEADER)
        # Each layer is bounded as it is read, so that a cut file's error can name the layer.
        count = parser.array(NET_TAG, "the list of layers", 0, MOST_LAYERS)
        for index in range(count):
            place = f"{source}, layer {index}"
            if index == 0:
                parser.refuse_double_precision()
            layers.append(parser.layer(is_last=index == count - 1))
    except RecordError as problem:
        raise problem.within(place) from None
    return NetRecord(error, undefine, forecast, time, layers, parser.layout, parser.from_articles)


class _Parser:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.offset, self.end = file, 0, file.seek(0, io.SEEK_END)
        self.layout: int | None = None
        self.from_articles = self.is_later = self.in_last_layer = False
        self.elements = 0

    def peek(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)

    def refuse_double_precision(self) -> None:
        """Old files use the same tags for float64, so only the distance between two buffers tells."""
        start = _FIRST_ELEMENT + self.peek(_FIRST_ELEMENT, _SMALLEST_ELEMENT).find(_BUFFER_START)
        values = start + ARRAY_HEAD.size
        if start < _FIRST_ELEMENT or values > self.end:
            return
        count = max(ARRAY_HEAD.unpack(self.peek(start, ARRAY_HEAD.size))[2], 0)
        as_float, as_double = (self.peek(values + n * count, len(_BUFFER_START)) == _BUFFER_START for n in (4, 8))
        if as_double and not as_float:
            raise RecordError(
                start,
                "its values are in double precision, as the library wrote them until about 2022",
                "Only single-precision files can be read: train the model again with a current library.",
            )

    def layer(self, is_last: bool) -> Record:
        start, self.in_last_layer = self.offset, is_last
        count = self.array(LIST_TAG, "a layer", 0)
        # The old CPU-only layers have an element for each neuron. Reading the first gets them named.
        record = self._element(0) if count else None
        if record is None or count != 1:
            raise RecordError(start, f"a layer holds {count} elements instead of one")
        return record

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        data = self.peek(self.offset, layout.size)
        _need(self.offset, layout.size, len(data))
        self.offset += layout.size
        return layout.unpack(data)

    def array(self, tag: int, what: str, item_size: int, most: int | None = None) -> int:
        """Reads the head of an array whose items take at least `item_size` bytes, and gives its length."""
        start = self.offset
        marker, found, count = self.unpack(ARRAY_HEAD)
        if (marker, found) != (MARKER, tag):
            raise RecordError(start, f"{what} should start here and does not")
        return self._length(what, count, item_size, most)

    def _length(self, what: str, count: int, item_size: int, most: int | None) -> int:
        if count < 0:
            raise RecordError(self.offset - INT.size, f"a length is negative ({count})")
        _need(self.offset, count * item_size, self.end - self.offset)
        if most is not None and count > most:
            raise RecordError(self.offset - INT.size, f"{what} has {count:,} items, and the limit is {most:,}")
        return count

    def _integer(self) -> int:
        return int(self.unpack(INT)[0])

    def _next_integer(self) -> int | None:
        data = self.peek(self.offset, INT.size)
        return INT.unpack(data)[0] if len(data) == INT.size else None

    def _buffer(self) -> Buffer:
        count, start = self.array(BUFFER_TAG, "a buffer", 4), self.offset
        self.offset += 4 * count

        def fetch() -> Floats:
            data = self.peek(start, 4 * count)
            _need(start, 4 * count, len(data))  # a terminal may be rewriting the file
            return np.frombuffer(data, "<f4")

        return Buffer(count, fetch)

    def _moments(self, optimization: int) -> tuple[Buffer, ...]:
        return tuple(self._buffer() for _ in range(moment_count(optimization)))

    def _element(self, depth: int, expected: str | None = None) -> Record:
        start, self.elements = self.offset, self.elements + 1
        if depth > MOST_DEPTH:
            raise RecordError(start, f"layers are nested more than {MOST_DEPTH} deep")
        if self.elements > MOST_ELEMENTS:
            raise RecordError(start, f"the net has more than {MOST_ELEMENTS:,} parts, which is the limit")
        code = self._integer()
        _check_type(start, code, expected)
        activation, optimization, batch, t, training = self.unpack(SETTINGS)
        output, previous_output, gradient = self._buffer(), self._buffer(), self._buffer()
        record = Record(start, code, activation, optimization, batch, t, training, output, previous_output, gradient)
        self.is_later |= rules_out_2024(record)
        has_outgoing = self._integer()
        if has_outgoing not in (0, 1):
            raise RecordError(self.offset - INT.size, f"the flag for dense weights is {has_outgoing}, not 0 or 1")
        if has_outgoing:
            record.outgoing, record.outgoing_moments = self._buffer(), self._moments(optimization)
        # The articles' GRU reports the type of STFS. It goes on with a spike's thresholds, and STFS with a convolution.
        if record.name == "STFS" and self._next_integer() == type_code("Params"):
            record.code, self.from_articles = type_code("SpikeConvGRU"), True
        for name, kind in LAYOUTS[record.code]:
            is_absent = is_new_field(record.code, name) and self._layout_at(record) == OLD
            record.fields[name] = 1 if is_absent else self._field(kind, record, depth + 1)
        return record

    def _field(self, kind: str, owner: Record, depth: int) -> object:
        match kind:
            case "ints":
                count = self._length("a list of windows", self._integer(), INT.size, MOST_PIECES)
                return self.unpack(struct.Struct(f"<{count}i"))
            case "buffer":
                return self._buffer()
            case "moments" | "adam":
                return self._moments(own_optimization(owner.code, owner.optimization))
            case "list":
                count = self.array(LIST_TAG, "a list", _SMALLEST_ELEMENT, MOST_LISTED)
                return [self._element(depth) for _ in range(count)]
            case _:
                return self.unpack(SCALARS[kind])[0] if kind in SCALARS else self._element(depth, expected=kind)

    def _layout_at(self, record: Record) -> int:
        """The first convolution or LSTM decides: where 2026 has its number of variables, 2024 has what comes next."""
        if self.layout is None:
            following = self._next_integer()
            self.layout = OLD if following == MARKER or self._ends_old_net(record, following) else NEW
        return self.layout

    def _ends_old_net(self, record: Record, following: int | None) -> bool:
        """Whether a convolution of one variable is followed by nothing, or by other data that the caller saved."""
        if not self.in_last_layer or self.is_later or record.name != "ConvOCL" or following == 1:
            return False
        is_whole = following is not None or self.offset == self.end
        return is_whole and len(record.buffer("weights")) == record.integer("filters") * (record.integer("window") + 1)


def _need(offset: int, size: int, left: int) -> None:
    if size > left:
        raise RecordError(offset, f"{size} more bytes are needed and {left} are left", _CUT)


def _check_type(offset: int, code: int, expected: str | None) -> None:
    name = type_name(code & 0xFFFFFFFF)
    if expected is not None and name != expected:
        raise RecordError(offset, f"an element of type {expected} should start here, not one of type {name}")
    if not is_library_type(code):
        raise RecordError(offset, f"{name} is not one of the library's type codes")
    if code not in LAYOUTS:
        supported = ", ".join(sorted(map(type_name, LAYOUTS)))
        problem = f"the layer type {full_name(code)} (0x{code:04X}) is not supported"
        raise RecordError(offset, problem, f"These are: {supported}.")

"""Fixture paths, and an encoder with which tests make altered .nnw files."""

import struct
from pathlib import Path

import numpy as np

from neuronet.formats.nnw import read_records, to_snapshot
from neuronet.formats.nnw.grammar import ARRAY_HEAD, BUFFER_TAG, HEADER, LAYOUTS, LIST_TAG, MARKER, NET_TAG
from neuronet.formats.nnw.parser import parse

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = sorted(f"{path.parent.name}/{path.stem}" for path in FIXTURES.glob("*/*.json"))


def model(case):
    return FIXTURES / f"{case}.nnw"


def records(case):
    return read_records(model(case))


def trace(case):
    with np.load(FIXTURES / f"{case}.npz") as file:
        return dict(file)


def children(snapshot, path):
    return {key.removeprefix(f"{path}/").split("/")[0] for key in snapshot.flags if key.startswith(f"{path}/")}


def load(data):
    return to_snapshot(parse(bytes(data), "model.nnw"), "model.nnw")


def encode(net, dtype="<f4"):
    def array(tag, items):
        return ARRAY_HEAD.pack(MARKER, tag, len(items)) + b"".join(items)

    def ints(*values):
        return struct.pack(f"<{len(values)}i", *values)

    def buffers(*all_values):
        return b"".join(
            ARRAY_HEAD.pack(MARKER, BUFFER_TAG, len(v)) + np.asarray(v, dtype).tobytes() for v in all_values
        )

    encoders = {
        "int": ints,
        "float": lambda value: struct.pack("<f", value),
        "double": lambda value: struct.pack("<d", value),
        "ints": lambda values: ints(len(values), *values),
        "buffer": buffers,
        "moments": lambda values: buffers(*values),
        "list": lambda items: array(LIST_TAG, [element(item) for item in items]),
    }

    def element(r):
        common = ints(r.code, r.activation, r.optimization, r.batch, r.t, r.training)
        common += buffers(r.output, r.previous_output, r.gradient)
        common += ints(0) if r.outgoing is None else ints(1) + buffers(r.outgoing, *r.outgoing_moments)
        return common + b"".join(encoders.get(kind, element)(r.fields[name]) for name, kind in LAYOUTS[r.code])

    layers = [array(LIST_TAG, [element(layer)]) for layer in net.layers]
    return HEADER.pack(net.error, net.undefine, net.forecast, net.time) + array(NET_TAG, layers) + bytes(net.trailer)

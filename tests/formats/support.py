"""What tests look into snapshots with, and make altered .nnw files with."""

import io

from neuronet.formats.nnw import encoder, read_stream
from neuronet.formats.nnw.parser import parse
from tests.fixtures import model


def records(case):
    return parse(io.BytesIO(model(case).read_bytes()), "model.nnw")


def children(snapshot, path):
    return {key.removeprefix(f"{path}/").split("/")[0] for key in snapshot.flags if key.startswith(f"{path}/")}


def load(data, revision=None):
    return read_stream(io.BytesIO(data), "model.nnw", revision)


def encode(net):
    """Any array or list may stand in for a record's buffer."""
    return b"".join(encoder.encode(net))

"""Reading the MQL5 library's .nnw files: bytes to records (`parser`), then records to a snapshot (the schemas)."""

import math

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw import attention, core, embedding, flow, mgrflownet, spike_attention, spiking, steflownet
from neuronet.formats.nnw.parser import SIGNATURE_SIZE, has_signature, parse, require_signature
from neuronet.formats.nnw.records import NetRecord, Record, RecordError
from neuronet.formats.nnw.schema import Node, Schema
from neuronet.formats.snapshot import Snapshot
from neuronet.formats.source import FilePath, read_bytes

_FAMILIES = (core, embedding, attention, spiking, spike_attention, flow, steflownet, mgrflownet)
_SCHEMAS: dict[str, Schema] = {name: schema for family in _FAMILIES for name, schema in family.SCHEMAS.items()}


def is_nnw(path: FilePath) -> bool:
    """Whether the file starts like a .nnw model, whatever its name. False if it cannot be read."""
    try:
        return has_signature(read_bytes(path, SIGNATURE_SIZE))
    except NeuroNetError:
        return False


def read_nnw(path: FilePath) -> Snapshot:
    """The model in a file of the 2026 layout. It has no quirks: the file does not say which library will run it."""
    return to_snapshot(read_records(path), str(path))


def read_records(path: FilePath) -> NetRecord:
    # Look at the start first, so that a large file of another kind is not read in vain.
    require_signature(read_bytes(path, SIGNATURE_SIZE), str(path))
    return parse(read_bytes(path), str(path))


def to_snapshot(net: NetRecord, source: str) -> Snapshot:
    """Maps parsed records to descriptions and paths. `source` names the file in errors."""
    if not net.layers:
        raise NeuroNetError(f"{source} holds no model: its list of layers is empty. Save the net after creating it.")
    snapshot = Snapshot([])
    for index, record in enumerate(net.layers):
        try:
            layer = _read_layer(Node(record, str(index), snapshot), net.layers[index - 1] if index else None)
        except RecordError as problem:
            raise problem.within(f"{source}, layer {index}") from None
        snapshot.descriptions.append(layer)
    t = max(record.t for layer in net.layers for record in layer.walk())
    snapshot.counters["updates"] = max(t - 1, 0)
    snapshot.counters["average_error"] = max(net.error, 0.0) if math.isfinite(net.error) else 0.0
    return snapshot


def _read_layer(node: Node, previous: Record | None) -> LayerDescription:
    record = node.record
    if record.size == 0:
        raise RecordError(record.offset, f"the {record.name} layer has no outputs")
    node.keep_flag()
    if previous is None:
        return core.describe_input(record)
    if record.name == "BaseOCL":
        return core.read_dense(node, previous)
    if record.name == "STEFlowNetDecoder":
        return steflownet.read_linked_decoder(node)
    schema = _SCHEMAS[record.name]
    layer = schema.describe(record)
    schema.read(node, layer)
    return layer

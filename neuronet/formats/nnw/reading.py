"""Records to a snapshot: each is checked against what its description builds, and its stores are read."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neuronet.description import LayerDescription, Optimization
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.core import describe_dense
from neuronet.formats.nnw.grammar import own_optimization
from neuronet.formats.nnw.records import Buffer, NetRecord, Record, RecordError
from neuronet.formats.nnw.schema import SCHEMAS, Blueprint, Element, Loose, activation_of, described, member
from neuronet.formats.nnw.steflownet import DECODER, ENCODER, neck_batch
from neuronet.formats.nnw.stores import Store, Weights
from neuronet.formats.snapshot import Floats, Snapshot
from neuronet.type_codes import type_name

_STACKS = ("AddToStack", "StackCorrelation", "MultiScaleStackCorrelation")


def to_snapshot(net: NetRecord, revision: int, source: str) -> tuple[Snapshot, Blueprint]:
    """`source` names the file in errors."""
    if not net.layers:
        raise NeuroNetError(f"{source} holds no model: its list of layers is empty. Save the net after creating it.")
    blueprint = Blueprint(revision, {})
    snapshot = Snapshot(blueprint.descriptions)
    for index, record in enumerate(net.layers):
        try:
            _read_layer(net, blueprint, snapshot)
        except NeuroNetError as error:
            problem = error if isinstance(error, RecordError) else RecordError(record.offset, str(error).rstrip("."))
            raise problem.within(f"{source}, layer {index}") from None
    t = max(record.t for layer in net.layers for record in layer.walk())
    snapshot.counters["updates"] = max(t - 1, 0)
    snapshot.counters["average_error"] = max(net.error, 0.0) if math.isfinite(net.error) else 0.0
    snapshot.settings |= {"neck_batches": blueprint.neck_batches} if blueprint.neck_batches else {}
    return snapshot, blueprint


def _read_layer(net: NetRecord, blueprint: Blueprint, snapshot: Snapshot) -> None:
    index = len(blueprint.elements)
    record, source = net.layers[index], net.layers[index - 1]
    if record.size == 0:
        raise RecordError(record.offset, f"the {record.name} layer has no outputs")
    layer = _describe(record, source, blueprint) if index else describe_dense(record)
    known = len(blueprint.parts)
    for element, found in paired(blueprint.add(layer), record):
        _read_element(element, found, snapshot)
    if index and (weights := blueprint.elements[-2].outgoing):
        _read_outgoing(weights, source, snapshot)
    if net.from_articles and any(part.layer.name in _STACKS for part in list(blueprint.parts.values())[known:]):
        raise RecordError(
            record.offset,
            "the file was written by the articles' own code (its GRUs have the type of STFS), whose stack read its"
            " input from outside the buffer, so this layer's outputs cannot be reproduced",
            "Train the model again with the 2026 library, or here.",
        )


def _describe(record: Record, source: Record, blueprint: Blueprint) -> LayerDescription:
    layer = SCHEMAS[record.name].describe(record)
    if record.name == "BaseOCL":
        return replace(layer, optimization=described(source).optimization)
    if record.name == DECODER:
        # The file does not say which encoder it reads, so it is the nearest.
        links = [index for index, earlier in enumerate(blueprint.descriptions) if earlier.name == ENCODER]
        if not links:
            raise RecordError(record.offset, f"the {DECODER} has no {ENCODER} before it")
        return replace(layer, layers=links[-1])
    if record.name == "STEFlowNet" and neck_batch(record) != layer.batch:
        blueprint.neck_batches[str(len(blueprint.elements))] = neck_batch(record)
    return layer


def paired(element: Element, record: Record) -> Iterator[tuple[Element, Record]]:
    """Each element of a tree with its record."""
    yield element, record
    for name, value in element.fields.items():
        if isinstance(value, Element):
            yield from paired(value, record.child(name))
        elif isinstance(value, list):
            found = record.children(name)
            if len(found) != len(value):
                raise RecordError(
                    record.offset, f"{record.name}'s {name} has {len(found)} layers where {len(value)} belong"
                )
            for position, inner in enumerate(value):
                yield from paired(inner, member(record, name, position, type_name(inner.code)))


def _expect(element: Element | Store, record: Record, what: str, found: object, expected: object) -> None:
    if found != expected:
        problem = f"{element.path} ({record.name}) has {what} {found} where {expected} belongs"
        raise RecordError(record.offset, problem)


def _read_element(element: Element, record: Record, snapshot: Snapshot) -> None:
    for name, value in element.fields.items():
        if isinstance(value, Loose):
            if value.accepted is not None and record.fields[name] not in value.accepted:
                _expect(element, record, name, record.fields[name], value.value)
        elif isinstance(value, int | float | tuple):
            _expect(element, record, name, record.fields[name], value)
    if element.layers or element.output or (record.size < element.size and not element.may_be_shorter):
        _expect(element, record, "size", record.size, element.size)
    if element.layers and element.activation is not None:
        _expect(element, record, "activation", activation_of(record).mql5_name, element.activation.mql5_name)
    snapshot.flags |= dict.fromkeys(element.layers, bool(record.training))
    if element.output:
        element.output.read(np.asarray(record.output), snapshot)
    if element.outgoing:
        _read_outgoing(element.outgoing, record, snapshot)
    for name, store in element.fields.items():
        if isinstance(store, Weights):
            optimization = own_optimization(record.code, record.optimization)
            _read_weights(store, record, record.buffer(name), record.fields["moments"], optimization, snapshot)
        elif isinstance(store, Store):
            _expect(element, record, f"a {name} length of", len(record.buffer(name)), store.size)
            store.read(np.asarray(record.buffer(name)), snapshot)


def _read_outgoing(store: Weights, holder: Record, snapshot: Snapshot) -> None:
    if holder.outgoing is None:
        raise RecordError(holder.offset, f"{store.path} lacks its weights, which this {holder.name} should hold")
    _read_weights(store, holder, holder.outgoing, holder.outgoing_moments, holder.optimization, snapshot)


def _read_weights(
    store: Weights, record: Record, weights: Buffer, moments: tuple[Buffer, ...], optimization: int, snapshot: Snapshot
) -> None:
    def values(buffer: Buffer, what: str, least: int) -> Floats:
        if store.least is None or len(buffer) < least:
            _expect(store, record, f"{what} count", len(buffer), store.size)
        found = np.asarray(buffer)[: store.size]
        return found if found.size == store.size else np.pad(found, (0, store.size - found.size))

    store.read(values(weights, "weight", store.least or 0), snapshot)
    if optimization in (Optimization.LS, Optimization.ADAM_MINI):
        # These layers go on with Adam, to which their buffers would mean something else.
        unpacked = [store.unpack(np.zeros(store.size, np.float32)) for _ in range(2)]
    else:
        unpacked = [store.unpack(values(moment, "moment", 0)) for moment in moments]
    snapshot.moments |= {path: tuple(moment[path] for moment in unpacked) for path in unpacked[0]}

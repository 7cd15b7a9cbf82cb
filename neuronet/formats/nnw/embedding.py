"""Schemas of the layers that embed the input bars."""

from dataclasses import replace

from neuronet.description import Activation, LayerDescription
from neuronet.formats.nnw.core import describe_conv, read_linear, read_norm
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.nnw.schema import Node, Schema, described, positive, quotient


def _describe_concat_diff(record: Record) -> LayerDescription:
    units, variables, step = (positive(record, name) for name in ("units", "variables", "step"))
    return described(record, count=units, layers=variables, step=step)


def _read_concat_diff(node: Node, layer: LayerDescription) -> None:
    node.expect_size(layer.count * 2 * layer.layers)


def _describe_encoder(record: Record) -> LayerDescription:
    periods = record.buffer("periods").tolist()
    if not periods or not all(period >= 1 for period in periods):
        raise RecordError(record.offset, "a TSPositionEncoder needs one or more periods, all positive")
    projection = describe_conv(record.child("projection"))
    frequencies = quotient(record, projection.window_out, 2 * len(periods))
    return described(record, count=projection.count, window=projection.window, window_out=frequencies, windows=periods)


def _read_projection(node: Node, layer: LayerDescription, width: int) -> None:
    read_linear(node.child("projection"), layer.count, layer.window, width, Activation.TANH)
    read_norm(node.child("norm"), layer.count * width, layer.batch)


def _read_encoder(node: Node, layer: LayerDescription) -> None:
    width = 2 * layer.window_out * len(layer.windows)
    node.expect_size(layer.count * width)
    _read_projection(node, layer, width)


def _describe_mamba(record: Record) -> LayerDescription:
    encoder = _describe_encoder(record.child("encoder"))
    width = quotient(record, record.size, encoder.count)
    return described(record, count=encoder.count, window=encoder.window, window_out=width, windows=encoder.windows)


def _read_mamba(node: Node, layer: LayerDescription) -> None:
    # The encoder gets half of the columns, rounded up to a sine and a cosine for every period.
    per_frequency = 2 * len(layer.windows)
    frequencies = (layer.window_out // 2 + per_frequency - 1) // per_frequency
    plain = layer.window_out - frequencies * per_frequency
    if frequencies < 1 or plain < 1:
        raise RecordError(node.record.offset, f"{layer.window_out} columns are too few for its periods")
    _read_projection(node, layer, plain)
    _read_encoder(node.child("encoder"), replace(layer, window_out=frequencies))


SCHEMAS = {
    "ConcatDiff": Schema(_describe_concat_diff, _read_concat_diff),
    "TSPositionEncoder": Schema(_describe_encoder, _read_encoder),
    "Mamba4CastEmbeding": Schema(_describe_mamba, _read_mamba),
}

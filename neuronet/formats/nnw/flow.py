"""Schemas of the flow layers: recurrent cells, stacks and RAFT."""

from dataclasses import replace

from neuronet.description import Activation, LayerDescription
from neuronet.formats.nnw.core import describe_conv, read_linear, read_norm
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.nnw.schema import Node, Schema, activation_of, described, member, members, positive, quotient
from neuronet.formats.nnw.spiking import describe_block, read_block, read_own_spike, read_residual, read_tail

_BLOCK, _GRU_2D, _MULTI_SCALE = "SpikeResNeXtBlock", "SpikeConvGRU2D", "MultiScaleStackCorrelation"


def describe_gru(record: Record) -> LayerDescription:
    candidate = describe_conv(record.child("candidate"))
    hidden = candidate.window_out
    if candidate.window <= hidden:
        raise RecordError(record.offset, f"a window of {candidate.window} leaves no input beside {hidden} states")
    return described(record, count=candidate.count, window=candidate.window - hidden, window_out=hidden)


def read_gru(node: Node, layer: LayerDescription) -> None:
    units, inputs, hidden = layer.count, layer.window, layer.window_out
    read_linear(node.child("gates"), units, inputs + hidden, 2 * hidden, Activation.SIGMOID)
    read_linear(node.child("candidate"), units, inputs + hidden, hidden, Activation.TANH)
    read_norm(node.child("norm"), units * hidden, layer.batch)
    read_own_spike(node, units * hidden)


def _read_gru_2d(node: Node, layer: LayerDescription) -> None:
    units, inputs, hidden = layer.count, layer.window, layer.window_out
    read_gru(node, layer)
    read_linear(node.child("projection"), units, inputs, hidden, Activation.NONE)
    read_linear(node.child("across_gates"), hidden, 2 * units, 2 * units, Activation.SIGMOID)
    read_linear(node.child("across_candidate"), hidden, 2 * units, units, Activation.TANH)


def _describe_stack(record: Record) -> LayerDescription:
    depth, width, variables = (positive(record, name) for name in ("depth", "width", "variables"))
    return described(record, count=depth, window=width, variables=variables)


def _read_stack(node: Node, layer: LayerDescription) -> None:
    """The stored contents are not kept: the library empties a stack when it loads it."""
    variables = layer.layers * layer.variables
    node.expect_fields(depth=layer.count, width=layer.window, variables=variables)
    node.expect_size(variables * layer.count * layer.window)


def describe_correlation(record: Record) -> LayerDescription:
    stack = _describe_stack(record.child("stack"))
    return described(
        record, count=stack.count, window=stack.window, variables=stack.variables, activation=activation_of(record)
    )


def _describe_multi_scale(record: Record) -> LayerDescription:
    stack, levels = _describe_stack(record.child("stack")), positive(record, "levels")
    variables = quotient(record, stack.variables, levels)
    return described(record, count=stack.count, window=stack.window, variables=variables, layers=levels)


def read_correlation(node: Node, layer: LayerDescription) -> None:
    node.expect_size(layer.variables * layer.layers * layer.count)
    node.expect_activation(layer.activation)
    _read_stack(replace(node, record=node.record.child("stack")), layer)


def _describe_raft(record: Record) -> LayerDescription:
    stages = max(len(record.children("features")), 1)
    blocks = [describe_block(block) for block in members(record, "features", [_BLOCK] * stages)]
    correlation = _describe_multi_scale(member(record, "motion", 0, _MULTI_SCALE))
    return described(
        record,
        count=correlation.count,
        layers=correlation.layers,
        window=blocks[0].windows[2],
        step=blocks[0].units[2],
        windows=[blocks[0].windows[0], *(block.windows[1] for block in blocks)],
        units=[blocks[0].units[0], *(block.units[1] for block in blocks)],
    )


def _read_raft(node: Node, layer: LayerDescription) -> None:
    record, stages = node.record, len(layer.windows) - 1
    channels, units, depth, levels = layer.windows[-1], layer.units[-1], layer.count, layer.layers

    def block(channels: tuple[int, ...], units: tuple[int, ...]) -> LayerDescription:
        return LayerDescription(
            _BLOCK, windows=(*channels, layer.window), units=(*units, layer.step), batch=layer.batch
        )

    def gru(inputs: int) -> LayerDescription:
        return LayerDescription(_GRU_2D, count=units, window=inputs, window_out=channels, batch=layer.batch)

    *context, context_gru = members(record, "context", [_BLOCK] * stages + [_GRU_2D])
    correlation, motion = members(record, "motion", [_MULTI_SCALE, _BLOCK])
    for name, chain in (("features", record.children("features")), ("context", context)):
        for i, stage in enumerate(chain):
            read_block(node.child(f"{name}/{i}", stage), block(layer.windows[i : i + 2], layer.units[i : i + 2]))
    _read_gru_2d(node.child("context_gru", context_gru), gru(channels))
    read_correlation(
        node.child("correlation", correlation),
        LayerDescription(_MULTI_SCALE, count=depth, window=channels, variables=units, layers=levels, activation=None),
    )
    read_block(node.child("motion", motion), block((levels * depth, channels), (units, units)))
    _read_gru_2d(node.child("update_gru"), gru(3 * channels))
    read_residual(node.child("skip"), block((layer.windows[0], channels), (layer.units[0], units)))
    read_tail(node, units * channels, layer.batch)


SCHEMAS = {
    "SpikeConvGRU": Schema(describe_gru, read_gru),
    _GRU_2D: Schema(describe_gru, _read_gru_2d),
    "AddToStack": Schema(_describe_stack, _read_stack),
    "StackCorrelation": Schema(describe_correlation, read_correlation),
    _MULTI_SCALE: Schema(_describe_multi_scale, read_correlation),
    "RAFT": Schema(_describe_raft, _read_raft),
}

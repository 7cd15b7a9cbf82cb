"""Schemas of the spiking layers.

In the ResNeXt layers, `windows` is (channels in, channels out, group size) and `units` is (units in, units out,
groups). The Residual has no groups.
"""

from dataclasses import replace

from neuronet.description import Activation, LayerDescription
from neuronet.formats.nnw.core import (
    check_transpose,
    describe_conv,
    describe_multi_windows,
    describe_norm,
    read_constant,
    read_conv,
    read_linear,
    read_multi_windows,
    read_norm,
)
from neuronet.formats.nnw.records import Record
from neuronet.formats.nnw.schema import Node, Schema, activation_of, described, finite, member, members, quotient

_CONV, _GROUPED, _NORM = "ConvOCL", "MultiWindowsConvOCL", "BatchNormOCL"
_SPIKE, _TRANSPOSE = "SpikeActivation", "TransposeOCL"
_STFS_VIEWS = 5


def read_params(node: Node, size: int, activation: Activation, if_not_finite: float = 0.0) -> None:
    node.expect_size(size)
    node.expect_activation(activation)
    one = node.record.child("one")
    read_constant(node, one, size)
    node.expect("constant input", float(one.output[0]), 1.0)
    node.keep("cache", finite(node.record.output, if_not_finite))


def read_spike(node: Node, size: int) -> None:
    node.expect_size(size)
    read_params(node.child("threshold"), size, Activation.SOFTPLUS)
    read_params(node.child("gate"), size, Activation.SIGMOID, if_not_finite=0.5)


def read_own_spike(node: Node, size: int, name: str = "spike") -> None:
    """In the library, a layer that ends in a spike derives from SpikeActivation. Here that part is a child."""
    read_spike(node.child(name, node.record), size)


def _describe_spike_conv(record: Record) -> LayerDescription:
    conv = describe_conv(record.child("conv"))
    return described(
        record, count=conv.count, window=conv.window, step=conv.step, window_out=conv.window_out, variables=conv.layers
    )


def _read_inner_conv(node: Node, layer: LayerDescription, activation: Activation) -> int:
    """Gives the size of the output. Its owner has the number of variables in another field than a convolution."""
    read_conv(node.child("conv"), replace(layer, layers=layer.variables, activation=activation))
    return layer.variables * layer.count * layer.window_out


def read_spike_conv(node: Node, layer: LayerDescription) -> None:
    size = _read_inner_conv(node, layer, Activation.TANH)
    node.expect_size(size)
    read_params(node.child("threshold"), size, Activation.SIGMOID)


def _describe_spike_conv_block(record: Record) -> LayerDescription:
    return replace(_describe_spike_conv(record), batch=describe_norm(record).batch)


def _read_spike_conv_block(node: Node, layer: LayerDescription) -> None:
    """The record is itself the Norm. Its stack affects neither outputs nor gradients."""
    read_spike(node.child("spike"), layer.variables * (layer.window + layer.step * (layer.count - 1)))
    size = _read_inner_conv(node, layer, Activation.NONE)
    read_norm(node.child("norm", node.record), size, layer.batch)


def read_tail(node: Node, size: int, batch: int) -> None:
    """The end of a layer that sums its branches: a holder for the sum, a Norm, and its own spike."""
    _, norm = members(node.record, "tail", ["BaseOCL", _NORM])
    read_norm(node.child("norm", norm), size, batch)
    read_own_spike(node, size)


def read_stage_end(node: Node, stage: int, norm: Record, spike: Record, size: int, batch: int) -> None:
    read_norm(node.child(f"stages/{stage}/norm", norm), size, batch)
    read_spike(node.child(f"stages/{stage}/spike", spike), size)


def read_stage_conv(node: Node, stage: int, conv: Record, rows: int, inputs: int, outputs: int) -> None:
    read_linear(node.child(f"stages/{stage}/conv", conv), rows, inputs, outputs, Activation.SOFTPLUS)


def describe_bottleneck(record: Record) -> LayerDescription:
    first, last = (describe_conv(member(record, "chain", index, _CONV)) for index in (0, 6))
    groups = describe_multi_windows(member(record, "chain", 3, _GROUPED)).windows
    units_out = quotient(record, record.size, last.window_out)
    return described(
        record, windows=(first.window, last.window_out, groups[0]), units=(first.count, units_out, len(groups))
    )


def read_bottleneck(node: Node, layer: LayerDescription) -> None:
    (channels_in, channels, group_size), (units_in, units, groups) = layer.windows, layer.units
    width, batch = groups * group_size, layer.batch
    types = [_CONV, _NORM, _SPIKE, _GROUPED, _NORM, _SPIKE, _CONV, _NORM]
    if units_in != units:
        types += [_SPIKE, _TRANSPOSE, _CONV, _NORM, _TRANSPOSE]
    chain = members(node.record, "chain", types)

    read_stage_conv(node, 0, chain[0], units_in, channels_in, width)
    read_stage_end(node, 0, chain[1], chain[2], units_in * width, batch)
    grouped = LayerDescription(
        _GROUPED, count=1, windows=[group_size] * groups, window_out=group_size, layers=units_in, activation="SoftPlus"
    )
    read_multi_windows(node.child("stages/1/conv", chain[3]), grouped)
    read_stage_end(node, 1, chain[4], chain[5], units_in * width, batch)
    read_stage_conv(node, 2, chain[6], units_in, width, channels)
    if units_in == units:
        read_stage_end(node, 2, chain[7], node.record, units * channels, batch)
        return
    read_stage_end(node, 2, chain[7], chain[8], units_in * channels, batch)
    check_transpose(node, chain[9], units_in, channels)
    read_stage_conv(node, 3, chain[10], channels, units_in, units)
    # This Norm sits before the transpose back, so its table is [channels, units].
    read_norm(node.child("stages/3/norm", chain[11]), units * channels, batch, stored_rows=channels)
    check_transpose(node, chain[12], channels, units)
    read_own_spike(node, units * channels, "stages/3/spike")


def _describe_residual(record: Record) -> LayerDescription:
    chain = record.children("chain")
    if len(chain) <= 1:
        # A lone Norm records no rows, and computes the same however the values are split into them.
        return described(record, windows=(record.size, record.size), units=(1, 1))
    if chain[0].name == _TRANSPOSE:
        conv = describe_conv(member(record, "chain", 1, _CONV))
        channels_in, channels, units_in = conv.count, conv.count, conv.window
    else:
        conv = describe_conv(member(record, "chain", 0, _CONV))
        channels_in, channels, units_in = conv.window, conv.window_out, conv.count
    units = quotient(record, record.size, channels)
    return described(record, windows=(channels_in, channels), units=(units_in, units))


def read_residual(node: Node, layer: LayerDescription) -> None:
    (channels_in, channels, *_), (units_in, units, *_) = layer.windows, layer.units
    maps_channels, maps_units = channels_in != channels, units_in != units
    types = [_CONV] if maps_channels else []
    if maps_channels and maps_units:
        types += [_NORM, _SPIKE]
    if maps_units:
        types += [_TRANSPOSE, _CONV, _TRANSPOSE]
    chain = members(node.record, "chain", [*types, _NORM])

    last = int(maps_channels and maps_units)
    if maps_channels:
        read_stage_conv(node, 0, chain[0], units_in, channels_in, channels)
    if last == 1:
        read_stage_end(node, 0, chain[1], chain[2], units_in * channels, layer.batch)
    if maps_units:
        check_transpose(node, chain[-4], units_in, channels)
        read_stage_conv(node, last, chain[-3], channels, units_in, units)
        check_transpose(node, chain[-2], channels, units)
    read_stage_end(node, last, chain[-1], node.record, units * channels, layer.batch)


def describe_block(record: Record) -> LayerDescription:
    a = describe_bottleneck(record.child("a"))
    return described(record, windows=a.windows, units=a.units)


def read_block(node: Node, layer: LayerDescription) -> None:
    (channels_in, channels, group_size), (units_in, units, groups) = layer.windows, layer.units
    across = replace(layer, windows=(units_in, units, group_size), units=(channels_in, channels, groups))
    read_bottleneck(node.child("a"), layer)
    read_bottleneck(node.child("b"), across)
    check_transpose(node, node.record.child("before_b"), units_in, channels_in)
    check_transpose(node, node.record.child("after_b"), channels, units)
    read_residual(node.child("residual"), layer)
    read_tail(node, units * channels, layer.batch)


def _describe_stfs(record: Record) -> LayerDescription:
    channels, time = describe_conv(record.child("channels")), describe_conv(record.child("time"))
    return described(
        record,
        windows=(channels.window, channels.window_out),
        units=(time.window, time.window_out),
        activation=time.activation,
    )


def _read_stfs(node: Node, layer: LayerDescription) -> None:
    (channels_in, channels), (units_in, units) = layer.windows, layer.units
    node.expect_size(units * channels)
    read_linear(node.child("channels"), units_in, channels_in, channels, Activation.SOFTPLUS, _STFS_VIEWS)
    read_linear(node.child("time"), channels, units_in, units, layer.activation, _STFS_VIEWS)


SCHEMAS = {
    "Params": Schema(
        lambda record: described(record, count=record.size, activation=activation_of(record)),
        lambda node, layer: read_params(node, layer.count, layer.activation),
    ),
    "SpikeActivation": Schema(
        lambda record: described(record, count=record.size), lambda node, layer: read_spike(node, layer.count)
    ),
    "SpikeConv": Schema(_describe_spike_conv, read_spike_conv),
    "SpikeConvBlock": Schema(_describe_spike_conv_block, _read_spike_conv_block),
    "SpikeResNeXtBottleneck": Schema(describe_bottleneck, read_bottleneck),
    "SpikeResNeXtResidual": Schema(_describe_residual, read_residual),
    "SpikeResNeXtBlock": Schema(describe_block, read_block),
    "STFS": Schema(_describe_stfs, _read_stfs),
}

"""Schemas of EV-MGRFlowNet and its parts. In the encoder and the whole net, `windows` is the channels of each level."""

from dataclasses import replace

from neuronet.description import Activation, LayerDescription
from neuronet.formats.nnw.core import describe_conv, describe_multi_windows, read_linear, read_multi_windows, read_norm
from neuronet.formats.nnw.flow import describe_gru, read_gru
from neuronet.formats.nnw.records import Record
from neuronet.formats.nnw.schema import Node, Schema, described, member, members
from neuronet.formats.nnw.spiking import read_own_spike
from neuronet.formats.nnw.steflownet import read_residual_block

_ST_GRU, _FGD = "SpikeSTConvGRU", "FGDModule"
# The library ignores the description here.
_NECK_GROUP_SIZE, _NECK_GROUPS = 32, 8


def _read_pieces(node: Node, units: int, windows: tuple[int, ...], hidden: int) -> None:
    """Maps each input to its terms of a GRU's two gates and candidate."""
    layer = described(node.record, count=units, windows=windows, window_out=3 * hidden)
    read_multi_windows(node.child("pieces"), layer)


def _describe_st_gru(record: Record) -> LayerDescription:
    windows, value = describe_multi_windows(record.child("pieces")).windows, describe_conv(record.child("value"))
    return described(record, count=value.count, window_out=value.window_out, windows=(windows[0], windows[-1]))


def _read_st_gru(node: Node, layer: LayerDescription) -> None:
    units, (inputs, memory), hidden = layer.count, layer.windows, layer.window_out
    _read_pieces(node, units, (inputs, inputs, hidden, memory), hidden)
    # The record's own field `gate` is its spike's.
    read_linear(
        node.child("gate", node.record.child("out_gate")), units, inputs + 2 * hidden, hidden, Activation.SIGMOID
    )
    read_linear(node.child("value"), units, 2 * hidden, hidden, Activation.TANH)
    read_norm(node.child("norm"), units * hidden, layer.batch)
    read_own_spike(node, units * hidden)


def _later_cells(record: Record) -> list[Record]:
    """All but the first. The last is the layer itself."""
    types = [_ST_GRU] + ["SpikeConvGRU"] * (len(record.children("cells")) - 1)
    return [*members(record, "cells", types)[1:], record]


def _describe_encoder(record: Record) -> LayerDescription:
    first = _describe_st_gru(member(record, "cells", 0, _ST_GRU))
    later = [describe_gru(cell).window_out for cell in _later_cells(record)]
    return described(record, count=first.count, windows=[first.windows[0], first.window_out, *later])


def _read_encoder(node: Node, layer: LayerDescription) -> None:
    channels = layer.windows
    first = replace(layer, windows=(channels[0], channels[-1]), window_out=channels[1])
    _read_st_gru(node.child("cells/0", member(node.record, "cells", 0, _ST_GRU)), first)
    for i, cell in enumerate(_later_cells(node.record), start=1):
        read_gru(node.child(f"cells/{i}", cell), replace(layer, window=channels[i], window_out=channels[i + 1]))


def _describe_fgd(record: Record) -> LayerDescription:
    guide, flow = describe_conv(record.child("guide")), describe_conv(record.child("flow"))
    return described(record, count=guide.count, window=guide.window, window_out=guide.window_out, step=flow.window)


def _read_fgd(node: Node, layer: LayerDescription) -> None:
    units, hidden = layer.count, layer.window_out
    node.expect_size(units * hidden)
    read_norm(node.child("norm"), units * layer.window, layer.batch)
    read_linear(node.child("guide"), units, layer.window, hidden, Activation.TANH)
    read_linear(node.child("flow"), units, layer.step, hidden, Activation.NONE)
    _read_pieces(node, units, (hidden, hidden), hidden)


def _describe_net(record: Record) -> LayerDescription:
    encoder = _describe_encoder(record.child("encoder"))
    return described(record, count=encoder.count, windows=encoder.windows)


def _read_net(node: Node, layer: LayerDescription) -> None:
    units, channels, stages = layer.count, layer.windows, len(layer.windows) - 1
    _read_encoder(node.child("encoder"), layer)
    neck = replace(layer, window=channels[-1], window_out=_NECK_GROUP_SIZE, step=_NECK_GROUPS)
    read_residual_block(node.child("neck"), neck)
    chain = members(node.record, "decoder", [_FGD, "BaseOCL"] * (stages - 1) + [_FGD, "BatchNormOCL"])
    for i, record in enumerate(chain[::2]):
        inputs = (3 if i else 2) * channels[-1 - i]
        stage = described(record, count=units, window=inputs, window_out=channels[-2 - i], step=channels[0])
        _read_fgd(node.child(f"decoder/{i}", record), replace(stage, batch=layer.batch))
    node.keep_output_as_state("flow", chain[-2], units)
    read_norm(node.child("norm", chain[-1]), units * channels[0], layer.batch)
    read_own_spike(node, units * channels[0])


SCHEMAS = {
    _ST_GRU: Schema(_describe_st_gru, _read_st_gru),
    "FERENet": Schema(_describe_encoder, _read_encoder),
    _FGD: Schema(_describe_fgd, _read_fgd),
    "EVMGRFlowNet": Schema(_describe_net, _read_net),
}

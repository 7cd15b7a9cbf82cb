"""Schemas of STE-FlowNet and its parts.

In the encoder, the decoder and the whole net, `windows` and `units` are the channels and units before and after each
stage. `window` and `variables` are the size and number of groups; `window_out` and `step` the key size and the heads.
"""

from collections.abc import Sequence
from dataclasses import replace

from neuronet.description import LayerDescription
from neuronet.formats.nnw.core import describe_conv, describe_norm
from neuronet.formats.nnw.flow import describe_correlation, read_correlation, read_gru
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.nnw.schema import Node, Schema, described, member, members
from neuronet.formats.nnw.spike_attention import describe_attention_block, read_attention_block
from neuronet.formats.nnw.spiking import (
    describe_bottleneck,
    read_block,
    read_bottleneck,
    read_stage_conv,
    read_stage_end,
)

_ATTENTION, _BOTTLENECK, _BLOCK = "SSAMResNeXtBlock", "SpikeResNeXtBottleneck", "SpikeResNeXtBlock"
_HOLDER, _CONV, _NORM, _CORRELATION = "BaseOCL", "ConvOCL", "BatchNormOCL", "StackCorrelation"
_ENCODER = "STEFlowNetEncoder"
# The last stage lacks the last of these, which is the layer itself.
_ENCODER_STAGE = (_ATTENTION, _HOLDER, "SpikeConvGRU")
_DECODER_STAGE = (_ATTENTION, _CONV, _NORM, "SpikeActivation")


def _stages(record: Record, types: tuple[str, ...]) -> list[list[Record]]:
    """The records of each stage, with the layer itself at the end of the last."""
    count = len(record.children("stages")) // len(types) + 1
    chain = [*members(record, "stages", (types * count)[:-1]), record]
    return [chain[start : start + len(types)] for start in range(0, len(chain), len(types))]


def _describe_stages(record: Record, first: LayerDescription, outputs: Sequence[tuple[int, int]]) -> LayerDescription:
    """From the first block, and the channels and units that each stage gives."""
    return described(
        record,
        window=first.windows[2],
        variables=first.units[2],
        window_out=first.window_out,
        step=first.step,
        windows=[first.windows[0], *(channels for channels, _ in outputs)],
        units=[first.units[0], *(units for _, units in outputs)],
    )


def _read_stage_block(node: Node, layer: LayerDescription, stage: int, inputs: int, outputs: int) -> None:
    units = (*layer.units[stage : stage + 2], layer.variables)
    read_attention_block(node, replace(layer, windows=(inputs, outputs, layer.window), units=units))


def _describe_encoder(record: Record) -> LayerDescription:
    blocks = [describe_attention_block(stage[0]) for stage in _stages(record, _ENCODER_STAGE)]
    layer = _describe_stages(record, blocks[0], [(block.windows[1], block.units[1]) for block in blocks])
    return replace(layer, count=describe_correlation(member(record, "correlations", 0, _CORRELATION)).count)


def _read_encoder(node: Node, layer: LayerDescription) -> None:
    record, depth, stages = node.record, layer.count, _stages(node.record, _ENCODER_STAGE)
    flows = members(record, "flows", [_ATTENTION] * (len(stages) - 1))
    correlations = members(record, "correlations", [_CORRELATION] * len(stages))
    for i, (block, _, gru) in enumerate(stages):
        inputs, channels, units = layer.windows[i], layer.windows[i + 1], layer.units[i + 1]
        _read_stage_block(node.child(f"blocks/{i}", block), layer, i, inputs, channels)
        if i:
            _read_stage_block(node.child(f"flows/{i - 1}", flows[i - 1]), layer, i, inputs, channels)
        correlation = described(record, count=depth, window=channels, variables=units)
        read_correlation(node.child(f"correlations/{i}", correlations[i]), correlation)
        cell = replace(layer, count=units, window=channels + depth, window_out=channels)
        read_gru(node.child(f"grus/{i}", gru), cell)


def _describe_residual_block(record: Record) -> LayerDescription:
    first = describe_bottleneck(member(record, "blocks", 0, _BOTTLENECK))
    (channels, _, group_size), (units, _, groups) = first.windows, first.units
    return described(record, count=units, window=channels, window_out=group_size, step=groups)


def read_residual_block(node: Node, layer: LayerDescription) -> None:
    units, channels = layer.count, layer.window
    node.expect_size(2 * units * channels)
    block = replace(layer, windows=(channels, channels, layer.window_out), units=(units, units, layer.step))
    for i, record in enumerate(members(node.record, "blocks", [_BOTTLENECK, _BLOCK, _BLOCK])):
        read = read_block if i else read_bottleneck
        read(node.child(f"blocks/{i}", record), block)


def read_linked_decoder(node: Node) -> LayerDescription:
    """A decoder that is a layer of its own. The file does not say which encoder it reads, so it is the nearest."""
    record, earlier = node.record, node.snapshot.descriptions
    links = [index for index, layer in enumerate(earlier) if layer.name == _ENCODER]
    if not links:
        raise RecordError(record.offset, f"the {record.name} has no {_ENCODER} before it")
    stages = _stages(record, _DECODER_STAGE)
    convs = [describe_conv(stage[1]) for stage in stages]
    outputs = [(conv.window_out, conv.count) for conv in convs]
    layer = replace(_describe_stages(record, describe_attention_block(stages[0][0]), outputs), layers=links[-1])
    _read_decoder(node, layer, earlier[layer.layers])
    return layer


def _read_decoder(node: Node, layer: LayerDescription, encoder: LayerDescription) -> None:
    stages = _stages(node.record, _DECODER_STAGE)
    node.expect("stage count", len(stages), min(len(layer.windows), len(encoder.windows)) - 1)
    sides = members(node.record, "sides", [_ATTENTION, _HOLDER] * (len(stages) - 1))[::2]
    for i, (main, conv, norm, spike) in enumerate(stages):
        inputs, channels, units = layer.windows[i], layer.windows[i + 1], layer.units[i + 1]
        if i:
            node.expect(f"stage {i}'s units", layer.units[i], encoder.units[-1 - i])
            inputs = 2 * inputs + encoder.windows[-1 - i]
        # After the first stage, the library builds the main block as wide as its input.
        _read_stage_block(node.child(f"mains/{i}", main), layer, i, inputs, inputs if i else channels)
        read_stage_conv(node, i, conv, units, channels, channels)
        read_stage_end(node, i, norm, spike, units * channels, layer.batch)
        if i < len(sides):
            _read_stage_block(node.child(f"sides/{i}", sides[i]), layer, i, inputs, channels)


def _describe_net(record: Record) -> LayerDescription:
    encoder = _describe_encoder(record.child("encoder"))
    own = described(record)
    return replace(encoder, type=own.type, batch=own.batch, optimization=own.optimization)


def _read_net(node: Node, layer: LayerDescription) -> None:
    _read_encoder(node.child("encoder"), layer)
    _read_neck(node, layer)
    channels = (2 * layer.windows[-1], *layer.windows[-2::-1])
    _read_decoder(node.child("decoder", node.record), replace(layer, windows=channels, units=layer.units[::-1]), layer)


def _read_neck(net: Node, layer: LayerDescription) -> None:
    """The library builds the neck before it has stored the description's batch, so the neck's can be anything."""
    node = net.child("neck")
    batch = describe_norm(member(member(node.record, "blocks", 0, _BOTTLENECK), "chain", 1, _NORM)).batch
    if batch != layer.batch:
        net.snapshot.settings.setdefault("neck_batches", {})[net.path] = batch
    units, channels = layer.units[-1], layer.windows[-1]
    neck = replace(layer, count=units, window=channels, window_out=layer.window, step=layer.variables, batch=batch)
    read_residual_block(node, neck)


SCHEMAS = {
    _ENCODER: Schema(_describe_encoder, _read_encoder),
    "STEFlowNetResidualBlock": Schema(_describe_residual_block, read_residual_block),
    "STEFlowNet": Schema(_describe_net, _read_net),
}

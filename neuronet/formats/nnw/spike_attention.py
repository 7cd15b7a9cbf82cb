"""Schemas of self-attention over spikes. `step` is the number of heads, and `window_out` the size of a key."""

from dataclasses import replace

from neuronet.description import Activation, LayerDescription
from neuronet.formats.nnw.core import read_norm
from neuronet.formats.nnw.records import Record
from neuronet.formats.nnw.schema import Node, Schema, described, positive, quotient
from neuronet.formats.nnw.spiking import describe_block, read_block, read_own_spike, read_params, read_spike_conv


def _describe_ssam(record: Record) -> LayerDescription:
    units, heads, key_size = (positive(record, name) for name in ("units", "heads", "key_size"))
    width, masked = quotient(record, record.size, units), bool(record.integer("masked"))
    return described(record, count=units, window=width, step=heads, window_out=key_size, probability=float(masked))


def _read_ssam(node: Node, layer: LayerDescription) -> None:
    units, width, inner = layer.count, layer.window, layer.step * layer.window_out
    node.expect_fields(units=units, heads=layer.step, key_size=layer.window_out)
    node.expect("mask", bool(node.record.integer("masked")), layer.probability != 0)
    for name, inputs, outputs in (("qkv", width, 3 * inner), ("out", inner, width)):
        conv = described(node.record, count=units, window=inputs, step=inputs, window_out=outputs)
        read_spike_conv(node.child(name), conv)
    read_params(node.child("diagonal"), units, Activation.NONE)
    read_norm(node.child("norm"), units * width, layer.batch)
    read_own_spike(node, units * width)


def describe_attention_block(record: Record) -> LayerDescription:
    attention = _describe_ssam(record.child("attention_a"))
    return replace(describe_block(record), step=attention.step, window_out=attention.window_out)


def read_attention_block(node: Node, layer: LayerDescription) -> None:
    channels, units = layer.windows[1], layer.units[1]
    read_block(node, layer)
    _read_ssam(node.child("attention_a"), replace(layer, count=units, window=channels, probability=1.0))
    _read_ssam(node.child("attention_b"), replace(layer, count=channels, window=units, probability=0.0))


SCHEMAS = {
    "SSAM": Schema(_describe_ssam, _read_ssam),
    "SSAMResNeXtBlock": Schema(describe_attention_block, read_attention_block),
}

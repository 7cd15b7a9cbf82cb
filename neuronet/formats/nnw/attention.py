"""Schemas of the actor's and critic's layers: relative attention and the grouped feed-forward.

In the attentions, `step` is the number of heads and `window_out` the size of a key. Those with a context have its
width second in `windows` and its rows second in `units`. In the grouped layers, `heads` is (variables, groups).
"""

from collections.abc import Sequence
from dataclasses import replace

from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.formats.nnw.core import (
    check_transpose,
    describe_conv,
    describe_softmax,
    keep_affine,
    read_constant,
    read_linear,
)
from neuronet.formats.nnw.records import Record
from neuronet.formats.nnw.schema import Node, Schema, described, member, members, positive

_HOLDER, _CONV, _POOLING = "BaseOCL", "ConvOCL", "MHAttentionPooling"
_SELF, _CROSS, _FEED_FORWARD = "RelativeSelfAttention", "RelativeCrossAttention", "MHFeedForward"
_GATE = (_CONV, _CONV, "SoftMaxOCL")


def _read_pair(
    node: Node, name: str, convs: Sequence[Record], rows: int, widths: tuple[int, int, int], activation: Activation
) -> None:
    """Two linear maps with an activation between them."""
    read_linear(node.child(f"{name}/0", convs[0]), rows, widths[0], widths[1], activation)
    read_linear(node.child(f"{name}/1", convs[1]), rows, widths[1], widths[2], Activation.NONE)


def _read_gate(node: Node, chain: Sequence[Record], units: int, heads: int, key_size: int, hidden: int) -> None:
    """The layers that weigh the heads of each row."""
    read_linear(node.child("hidden", chain[0]), units, heads * key_size, hidden, Activation.TANH)
    read_linear(node.child("scores", chain[1]), units, hidden, heads, Activation.NONE)
    softmax = describe_softmax(chain[2])
    node.expect("a soft-max of shape", (softmax.step, softmax.count), (units, heads))


def _describe_pooling(record: Record) -> LayerDescription:
    units, heads, key_size = (positive(record, name) for name in ("units", "heads", "key_size"))
    return described(record, count=units, window=key_size, step=heads)


def _read_pooling(node: Node, layer: LayerDescription) -> None:
    units, heads, key_size = layer.count, layer.step, layer.window
    node.expect_fields(units=units, heads=heads, key_size=key_size)
    node.expect_size(units * key_size)
    _read_gate(node, members(node.record, "gate", _GATE), units, heads, key_size, 4 * key_size)


def _describe_self(record: Record) -> LayerDescription:
    units, width, heads, key_size = (positive(record, name) for name in ("units", "width", "heads", "key_size"))
    return described(record, count=units, window=width, step=heads, window_out=key_size)


def _read_relative(node: Node, layer: LayerDescription, sources: int, activation: Activation) -> None:
    """What both attentions hold. `layer` describes the queries, and keys and values have `sources` rows."""
    record, units, width, inner = node.record, layer.count, layer.window, layer.step * layer.window_out
    node.expect_fields(units=units, width=width, heads=layer.step, key_size=layer.window_out)
    node.expect_size(units * width)
    read_linear(node.child("query"), units, width, inner, activation)
    read_linear(node.child("key"), sources, width, inner, activation)
    read_linear(node.child("value"), sources, width, inner, Activation.NONE)
    check_transpose(node, record.child("transpose"), units, width)
    for name in ("key_bias", "value_bias"):
        _read_pair(node, name, members(record, name, [_CONV] * 2), sources, (units, width, inner), Activation.TANH)
    for name in ("content", "position"):
        one, values = members(record, name, [_HOLDER] * 2)
        vector = node.child(name, values)
        vector.expect_size(units * inner)
        vector.expect_activation(Activation.NONE)
        read_constant(vector, one, units * inner)


def _read_self(node: Node, layer: LayerDescription) -> None:
    record, units, width, key_size = node.record, layer.count, layer.window, layer.window_out
    _read_relative(node, layer, units, Activation.GELU)
    _, *gate = members(record, "pooling", [_HOLDER, *_GATE])
    _read_gate(node.child("pooling", record), gate, units, layer.step, key_size, width)
    _, *out = members(record, "out", [_HOLDER, _CONV, _CONV])
    _read_pair(node, "out", out, units, (key_size, 2 * width, width), Activation.LRELU)


def _describe_cross(record: Record) -> LayerDescription:
    queries, context = _describe_self(record), describe_conv(member(record, "context", 1, _CONV))
    return described(
        record,
        windows=(queries.window, context.window),
        units=(queries.count, context.count),
        step=queries.step,
        window_out=queries.window_out,
    )


def _read_cross(node: Node, layer: LayerDescription) -> None:
    record, (width, context_width), (units, sources) = node.record, layer.windows, layer.units
    node.expect_fields(context_units=sources)
    _read_relative(node, replace(layer, count=units, window=width), sources, Activation.NONE)
    _, pooling = members(record, "pooling", [_HOLDER, _POOLING])
    _read_pooling(node.child("pooling", pooling), replace(layer, count=units, window=layer.window_out))
    out = members(record, "out", [_CONV] * 2)
    _read_pair(node, "out", out, units, (layer.window_out, 4 * width, width), Activation.GELU)
    _, context = members(record, "context", [_HOLDER, _CONV])
    read_linear(node.child("context", context), sources, context_width, width, Activation.NONE)


def _describe_grouped(record: Record) -> LayerDescription:
    conv = describe_conv(record)
    return replace(conv, layers=1, heads=(conv.layers, positive(record, "groups")), activation=Activation.NONE)


def _read_grouped(node: Node, layer: LayerDescription) -> None:
    record, filters, variables = node.record, layer.window_out, layer.heads[0]
    groups = min(layer.heads[1], layer.window)
    node.expect_fields(window=layer.window, step=layer.step, filters=filters, variables=variables, groups=groups)
    node.expect_size(variables * layer.count * filters)
    node.expect_activation(layer.activation)
    columns = -(-layer.window // groups) + 1
    moments = record.buffer("m"), record.buffer("v")
    buffers = node.weights_and_moments(
        record.buffer("weights"), moments, Optimization.ADAM, variables * filters * columns
    )
    keep_affine(node, [buffer.reshape(variables, filters, columns) for buffer in buffers])


def _describe_feed_forward(record: Record) -> LayerDescription:
    first, second = _describe_grouped(record.child("first")), _describe_grouped(record.child("second"))
    # Each stores no more groups than it has inputs, so the larger number builds both.
    heads = (first.heads[0], max(first.heads[1], second.heads[1]))
    return described(record, count=first.count, window=first.window, window_out=first.window_out, heads=heads)


def _read_feed_forward(node: Node, layer: LayerDescription) -> None:
    width, hidden = layer.window, layer.window_out
    node.expect_size(layer.heads[0] * layer.count * width)
    _read_grouped(node.child("first"), replace(layer, step=width, activation=Activation.GELU))
    _read_grouped(node.child("second"), replace(layer, window=hidden, step=hidden, window_out=width))


def _describe_blocks(record: Record) -> LayerDescription:
    cross = _describe_cross(member(record, "blocks", 1, _CROSS))
    return described(
        record,
        layers=max(len(record.children("blocks")) // 3, 1),
        windows=cross.windows,
        units=cross.units,
        step=cross.step,
        window_out=cross.window_out,
    )


def _read_blocks(node: Node, layer: LayerDescription) -> None:
    units, width = layer.units[0], layer.windows[0]
    node.expect_size(units * width)
    chain = members(node.record, "blocks", [_SELF, _CROSS, _FEED_FORWARD] * layer.layers)
    queries = replace(layer, count=units, window=width)
    feed_forward = replace(queries, window_out=2 * width, heads=(1, layer.step))
    for i in range(layer.layers):
        _read_self(node.child(f"blocks/{i}/self_attention", chain[3 * i]), queries)
        _read_cross(node.child(f"blocks/{i}/cross_attention", chain[3 * i + 1]), layer)
        _read_feed_forward(node.child(f"blocks/{i}/feed_forward", chain[3 * i + 2]), feed_forward)


SCHEMAS = {
    _POOLING: Schema(_describe_pooling, _read_pooling),
    _SELF: Schema(_describe_self, _read_self),
    _CROSS: Schema(_describe_cross, _read_cross),
    "MHConvOCL": Schema(_describe_grouped, _read_grouped),
    _FEED_FORWARD: Schema(_describe_feed_forward, _read_feed_forward),
    "CrossDMHAttention": Schema(_describe_blocks, _read_blocks),
}

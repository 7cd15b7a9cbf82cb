"""Schemas of the basic layers: dense, convolutions, batch norm, transposes, LSTM and those without parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.nnw.schema import Node, Schema, activation_of, described, finite, positive, quotient
from neuronet.formats.snapshot import Floats

_NORM_COLUMNS = {"mean": 0, "variance": 1, "gamma": 3, "beta": 4}


def describe_input(record: Record) -> LayerDescription:
    """Layer 0 only holds values, even where a net fed by another has saved that net's layer in its place."""
    return described(record, type="BaseOCL", count=record.size, activation=activation_of(record))


def read_dense(node: Node, source: Record) -> LayerDescription:
    """A dense layer's weights and optimiser are stored with the layer before it."""
    record = node.record
    if source.outgoing is None:
        raise RecordError(record.offset, "the layer is dense, but the layer before it holds no weights for it")
    size = record.size * (source.size + 1)
    buffers = node.weights_and_moments(source.outgoing, source.outgoing_moments, source.optimization, size)
    keep_affine(node, [buffer.reshape(record.size, source.size + 1) for buffer in buffers])
    return described(record, count=record.size, activation=activation_of(record), optimization=source.optimization)


def keep_affine(node: Node, matrices: Sequence[Floats]) -> None:
    """Takes the weights and then their moments, each with the bias last in every row."""
    weights, *moments = matrices
    node.keep_parameter("weight", weights[..., :-1], [moment[..., :-1] for moment in moments])
    node.keep_parameter("bias", weights[..., -1], [moment[..., -1] for moment in moments])


def read_constant(node: Node, one: Record, size: int) -> None:
    """The library stores a learned value as a dense weight and a bias on one fixed input, which `one` holds."""
    if one.outgoing is None or one.size != 1:
        raise RecordError(one.offset, f"{node.path} lacks its weights or their constant input")
    weights, *moments = node.weights_and_moments(one.outgoing, one.outgoing_moments, one.optimization, 2 * size)
    with np.errstate(over="ignore"):
        values = finite(weights[0::2]) * finite(one.output) + finite(weights[1::2])
    node.keep_parameter("weight", values, [moment[0::2] for moment in moments])


def _own_buffers(node: Node, size: int) -> list[Floats]:
    record = node.record
    return node.weights_and_moments(record.buffer("weights"), record.fields["moments"], record.optimization, size)


def describe_conv(record: Record) -> LayerDescription:
    filters, variables = positive(record, "filters"), positive(record, "variables")
    return described(
        record,
        count=quotient(record, record.size, filters * variables),
        window=positive(record, "window"),
        step=positive(record, "step"),
        window_out=filters,
        layers=variables,
        activation=activation_of(record),
    )


def read_conv(node: Node, layer: LayerDescription) -> None:
    node.expect_fields(step=layer.step)
    _read_filters(node, layer.count, layer.window, layer.window_out, layer.activation, layer.layers)


def read_linear(node: Node, rows: int, inputs: int, outputs: int, activation: Activation, variables: int = 1) -> None:
    """A convolution whose step is its window: [variables, rows, inputs] -> [variables, rows, outputs]."""
    node.expect_fields(step=inputs)
    _read_filters(node, rows, inputs, outputs, activation, variables)


def _read_filters(node: Node, rows: int, window: int, filters: int, activation: Activation, variables: int) -> None:
    node.expect_fields(window=window, filters=filters, variables=variables)
    node.expect_size(variables * rows * filters)
    node.expect_activation(activation)
    buffers = _own_buffers(node, variables * filters * (window + 1))
    keep_affine(node, [buffer.reshape(variables, filters, window + 1) for buffer in buffers])


def describe_multi_windows(record: Record) -> LayerDescription:
    pieces = record.fields["pieces"]
    if min(pieces, default=0) < 1:
        raise RecordError(record.offset, "a MultiWindowsConvOCL needs one or more windows, all positive")
    filters, variables = positive(record, "filters"), positive(record, "variables")
    count = quotient(record, record.size, variables * len(pieces) * filters)
    return described(record, count=count, windows=pieces, window_out=filters, layers=variables)


def read_multi_windows(node: Node, layer: LayerDescription) -> None:
    pieces, filters = layer.windows, layer.window_out
    width = sum(pieces) + len(pieces)
    # The window field is left unchecked: the library writes a device handle there.
    node.expect_fields(pieces=pieces, filters=filters, variables=layer.layers, step=width - 1)
    node.expect_size(layer.layers * layer.count * len(pieces) * filters)
    node.expect_activation(layer.activation)
    ends = np.cumsum([filters * (piece + 1) for piece in pieces])
    weights, biases = [], []
    for buffer in _own_buffers(node, filters * width):
        matrices = [flat.reshape(filters, -1) for flat in np.split(buffer, ends[:-1])]
        weights.append(np.concatenate([matrix[:, :-1] for matrix in matrices], axis=1))
        biases.append(np.stack([matrix[:, -1] for matrix in matrices]))
    node.keep_parameter("weight", weights[0], weights[1:])
    node.keep_parameter("bias", biases[0], biases[1:])


def _describe_concatenate(record: Record) -> LayerDescription:
    second = positive(record, "second")
    first = quotient(record, record.buffer("weights").size, record.size) - second - 1
    if first < 1:
        raise RecordError(record.offset, f"the weights leave no first input beside a second of {second} values")
    return described(record, count=record.size, window=first, step=second, activation=activation_of(record))


def _read_concatenate(node: Node, layer: LayerDescription) -> None:
    buffers = _own_buffers(node, layer.count * (layer.window + layer.step + 1))
    keep_affine(node, [buffer.reshape(layer.count, -1) for buffer in buffers])


def _describe_lstm(record: Record) -> LayerDescription:
    variables = positive(record, "variables")
    return described(record, count=quotient(record, record.size, variables), layers=variables)


def _read_lstm(node: Node, layer: LayerDescription) -> None:
    record, rows = node.record, 4 * layer.count
    if record.integer("inputs") == -1:
        raise RecordError(record.offset, "the LSTM has no weights yet", "Run the net once, then save it again.")
    size = rows * (layer.count + positive(record, "inputs") + 1)
    # A layer that guessed its input size wrongly has appended more values. The library reads from the start.
    weights, *moments = (record.buffer(name)[:size] for name in ("weights", "m", "v"))
    buffers = node.weights_and_moments(weights, moments, Optimization.ADAM, size)
    keep_affine(node, [buffer.reshape(rows, -1) for buffer in buffers])
    node.keep_output_as_state("h", record, layer.layers)


def describe_norm(record: Record) -> LayerDescription:
    layer = described(record, count=record.size, batch=record.integer("samples"))
    # With a batch of 0 or 1 the stored activation is a copy of the source's, and is never applied.
    return replace(layer, activation=activation_of(record)) if layer.batch > 1 else layer


def _read_top_norm(node: Node, layer: LayerDescription) -> None:
    read_norm(node, layer.count, layer.batch, layer.activation)


def read_norm(
    node: Node, size: int, batch: int, activation: Activation = Activation.NONE, stored_rows: int = 1
) -> None:
    """With `stored_rows`, the record covers a matrix of that many rows, and the arrays are for its transpose."""
    record = node.record
    node.expect_size(size)
    node.expect("batch", record.integer("samples"), batch)

    def ordered(values: Floats) -> Floats:
        return finite(values.reshape(stored_rows, -1).T).ravel()

    if batch <= 1:
        node.keep("held", ordered(record.output))
        return
    node.expect_activation(activation)
    width = 7 if record.optimization == Optimization.SGD else 9
    node.expect("table length", record.buffer("table").size, size * width)
    table = record.buffer("table").reshape(size, width)
    for name, column in _NORM_COLUMNS.items():
        values = ordered(table[:, column])
        if name == "gamma":
            values[values == 0] = 1
        node.keep(name, values)
    node.keep("count", np.array([batch], dtype=np.float32))


def check_transpose(owner: Node, record: Record, rows: int, columns: int) -> None:
    """A nested transpose has no path of its own, so errors give its owner's."""
    replace(owner, record=record).expect_fields(rows=rows, columns=columns)


def _describe_transpose(record: Record) -> LayerDescription:
    return described(record, count=positive(record, "rows"), window=positive(record, "columns"))


def _read_transpose(node: Node, layer: LayerDescription) -> None:
    node.expect_size(layer.count * layer.window * layer.step)


def _describe_rcd(record: Record) -> LayerDescription:
    layer = _describe_transpose(record)
    return replace(layer, step=quotient(record, record.size, layer.count * layer.window))


def _describe_vrc(record: Record) -> LayerDescription:
    inner = _describe_transpose(record.child("inner"))
    return described(record, count=inner.count, window=inner.window, step=positive(record, "columns"))


def _read_vrc(node: Node, layer: LayerDescription) -> None:
    _read_transpose(node, layer)
    node.expect_fields(rows=layer.count * layer.window)
    check_transpose(node, node.record.child("outer"), layer.step, layer.count * layer.window)


def _describe_pooling(record: Record) -> LayerDescription:
    window, step = positive(record, "window"), positive(record, "step")
    return described(record, count=record.size, window=window, step=step, activation=activation_of(record))


def _describe_dropout(record: Record) -> LayerDescription:
    return described(record, count=record.size, probability=record.fields["probability"])


def describe_softmax(record: Record) -> LayerDescription:
    heads = record.integer("heads") or 1
    return described(record, count=quotient(record, record.size, heads), step=heads)


def _read_nothing(node: Node, layer: LayerDescription) -> None:
    """For a layer whose description says all there is."""


SCHEMAS = {
    "ConvOCL": Schema(describe_conv, read_conv),
    "MultiWindowsConvOCL": Schema(describe_multi_windows, read_multi_windows),
    "BatchNormOCL": Schema(describe_norm, _read_top_norm),
    "BatchNormWithNoise": Schema(describe_norm, _read_top_norm),
    "TransposeOCL": Schema(_describe_transpose, _read_transpose),
    "TransposeRCDOCL": Schema(_describe_rcd, _read_transpose),
    "TransposeVRCOCL": Schema(_describe_vrc, _read_vrc),
    "ProofOCL": Schema(_describe_pooling, _read_nothing),
    "DropoutOCL": Schema(_describe_dropout, _read_nothing),
    "SoftMaxOCL": Schema(describe_softmax, _read_nothing),
    "VAEOCL": Schema(lambda record: described(record, count=record.size), _read_nothing),
    "Concatenate": Schema(_describe_concatenate, _read_concatenate),
    "LSTMOCL": Schema(_describe_lstm, _read_lstm),
}

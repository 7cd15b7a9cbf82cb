"""Schemas of the basic layers: dense, convolutions, batch norm, transposes, LSTM and those without parameters."""

from dataclasses import replace

from neuronet.arguments import checked_size
from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.formats.nnw.grammar import MOST_PIECES
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.nnw.schema import (
    Element,
    Loose,
    Node,
    activation_of,
    described,
    limited,
    positive,
    quotient,
    schema,
)
from neuronet.formats.nnw.stores import Constant, Held, Pieces, State, Store, Sums, Table, Weights
from neuronet.library import OLD

_DIVERGENCE_WEIGHT = 0.01


def describe_dense(record: Record) -> LayerDescription:
    """Also of layer 0, which only holds values even where a net fed by another has saved that net's layer there."""
    return described(record, type="BaseOCL", count=record.size, activation=activation_of(record))


@schema("BaseOCL", describe_dense)
def _dense(node: Node, layer: LayerDescription) -> Element:
    """A dense layer's weights and optimiser are stored with the layer before it."""
    if node.net.elements and not node.is_helper:
        source = node.net.elements[-1]
        source.outgoing = Weights(node.path, (layer.count, source.size + 1))
        if source.code == layer.type:  # any other needs its optimiser for itself
            source.optimization = layer.optimization
    return node.element(layer.count, layer.activation)


def constant_input(node: Node, size: int) -> Element:
    """The library keeps learned values as the dense weights of one input that is always 1."""
    return replace(
        node.unreached.holder(1), output=Constant(node.path, (1,), (1.0,)), outgoing=Sums(node.path, (size, 2))
    )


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


@schema("ConvOCL", describe_conv)
def _conv(node: Node, layer: LayerDescription) -> Element:
    weights = Weights(node.path, (layer.layers, layer.window_out, layer.window + 1))
    return filters(node, layer.count, layer.layers, weights, window=layer.window, step=layer.step)


def filters(node: Node, rows: int, variables: int, weights: Weights, **fields: object) -> Element:
    """What all kinds of convolution hold."""
    count = node.layer.window_out
    checked_size(weights.size)
    element = node.element(variables * rows * count, node.layer.activation, weights=weights)
    element.fields |= {"filters": count, "variables": variables, **fields}
    return element


def linear(
    node: Node, name: str, rows: int, inputs: int, outputs: int, activation: Activation, variables: int = 1
) -> Element:
    """A convolution whose step is its window: [variables, rows, inputs] -> [variables, rows, outputs]."""
    sizes = {"count": rows, "window": inputs, "step": inputs, "window_out": outputs, "layers": variables}
    return node.part(name, "ConvOCL", activation=activation, **sizes)


def describe_multi_windows(record: Record) -> LayerDescription:
    pieces = record.fields["pieces"]
    if min(pieces, default=0) < 1:
        raise RecordError(record.offset, "a MultiWindowsConvOCL needs one or more windows, all positive")
    count, variables = positive(record, "filters"), positive(record, "variables")
    rows = quotient(record, record.size, variables * len(pieces) * count)
    return described(record, count=rows, windows=pieces, window_out=count, layers=variables)


@schema("MultiWindowsConvOCL", describe_multi_windows)
def _multi_windows(node: Node, layer: LayerDescription) -> Element:
    pieces, width = layer.windows, sum(layer.windows) + len(layer.windows)
    limited("windows", len(pieces), MOST_PIECES)
    weights = Pieces(node.path, (layer.window_out * width,), widths=pieces)
    # In place of the window, the library writes a device handle.
    fields = {"window": Loose(1), "step": width - 1, "pieces": pieces}
    element = filters(node, layer.count * len(pieces), layer.layers, weights, **fields)
    return replace(element, optimization=Optimization.ADAM, activation=own_activation(node))


def own_activation(node: Node) -> Activation:
    """For a layer that ignores the activation of a user's description, but takes one from its owner."""
    return node.layer.activation if "/" in node.path else Activation.NONE


def _describe_concatenate(record: Record) -> LayerDescription:
    second = positive(record, "second")
    first = quotient(record, len(record.buffer("weights")), record.size) - second - 1
    if first < 1:
        raise RecordError(record.offset, f"the weights leave no first input beside a second of {second} values")
    return described(record, count=record.size, window=first, step=second, activation=activation_of(record))


@schema("Concatenate", _describe_concatenate)
def _concatenate(node: Node, layer: LayerDescription) -> Element:
    weights = Weights(node.path, (layer.count, layer.window + layer.step + 1))
    element = node.element(layer.count, layer.activation, second=layer.step, weights=weights)
    return replace(element, optimization=Optimization.ADAM)


def _describe_lstm(record: Record) -> LayerDescription:
    if record.integer("inputs") == -1:
        raise RecordError(record.offset, "the LSTM has no weights yet", "Run the net once, then save it again.")
    variables = positive(record, "variables")
    return described(record, count=quotient(record, record.size, variables), layers=variables)


@schema("LSTMOCL", _describe_lstm)
def _lstm(node: Node, layer: LayerDescription) -> Element:
    hidden, variables = layer.count, max(layer.layers, 1)
    inputs = node.net.elements[-1].size // variables
    # A layer that guessed its input size wrongly has appended more values, and in 2024 it had one gate's rows only.
    rows = hidden if node.net.revision == OLD else 4 * hidden
    weights = Weights(node.path, (4 * hidden, hidden + inputs + 1), least=rows * (hidden + inputs + 1))
    element = node.element(variables * hidden, inputs=inputs, variables=variables, weights=weights)
    return replace(element, output=State(f"{node.path}/h", (variables, hidden), 0.0))


def describe_norm(record: Record) -> LayerDescription:
    layer = described(record, count=record.size, batch=record.integer("samples"))
    # With a batch of 0 or 1 the stored activation is a copy of the source's, and is never applied.
    return replace(layer, activation=activation_of(record)) if layer.batch > 1 else layer


@schema("BatchNormOCL", describe_norm)
@schema("BatchNormWithNoise", describe_norm)
def _norm(node: Node, layer: LayerDescription, rows: int = 1) -> Element:
    shape, width = (rows, layer.count // rows), 7 if layer.optimization is Optimization.SGD else 9
    if layer.batch > 1:
        table = Table(node.path, (*shape, width), layer.batch)
        return node.element(layer.count, layer.activation, samples=layer.batch, table=table)
    element = node.element(layer.count, samples=layer.batch, table=Store(node.path, (*shape, width)))
    return element if node.net.revision == OLD else replace(element, output=Held(node.path, shape))


def norm(node: Node, name: str, size: int, rows: int = 1) -> Element:
    """With `rows`, the record covers a matrix of that many rows, and the arrays are for its transpose."""
    child = replace(node, reached=True).child(name, "BatchNormOCL", count=size)
    return child.build(lambda node, layer: _norm(node, layer, rows))


def _describe_transpose(record: Record) -> LayerDescription:
    return described(record, count=positive(record, "rows"), window=positive(record, "columns"))


@schema("TransposeOCL", _describe_transpose)
def _transpose(node: Node, layer: LayerDescription) -> Element:
    return node.element(layer.count * layer.window, rows=layer.count, columns=layer.window)


def _describe_rcd(record: Record) -> LayerDescription:
    layer = _describe_transpose(record)
    return replace(layer, step=quotient(record, record.size, layer.count * layer.window))


@schema("TransposeRCDOCL", _describe_rcd)
def _rcd(node: Node, layer: LayerDescription) -> Element:
    return replace(_transpose(node, layer), size=layer.count * layer.window * layer.step)


def _describe_vrc(record: Record) -> LayerDescription:
    inner = _describe_transpose(record.child("inner"))
    return described(record, count=inner.count, window=inner.window, step=positive(record, "columns"))


@schema("TransposeVRCOCL", _describe_vrc)
def _vrc(node: Node, layer: LayerDescription) -> Element:
    plane, variables = layer.count * layer.window, layer.step
    outer = node.unreached.transpose(variables, plane)
    inner = node.unreached.helper("TransposeRCDOCL", count=layer.count, window=layer.window, step=variables)
    return node.element(variables * plane, rows=plane, columns=variables, outer=outer, inner=inner)


def _describe_pooling(record: Record) -> LayerDescription:
    window, step = positive(record, "window"), positive(record, "step")
    return described(record, count=record.size, window=window, step=step, activation=activation_of(record))


@schema("ProofOCL", _describe_pooling)
def _pooling(node: Node, layer: LayerDescription) -> Element:
    return node.element(layer.count, layer.activation, window=layer.window, step=layer.step)


@schema("DropoutOCL", lambda record: described(record, count=record.size, probability=record.fields["probability"]))
def _dropout(node: Node, layer: LayerDescription) -> Element:
    return node.element(layer.count, probability=layer.probability)


def _describe_softmax(record: Record) -> LayerDescription:
    heads = record.integer("heads") or 1
    return described(record, count=quotient(record, record.size, heads), step=heads)


@schema("SoftMaxOCL", _describe_softmax)
def _softmax(node: Node, layer: LayerDescription) -> Element:
    return node.element(layer.step * layer.count, heads=Loose(1, (0, 1)) if layer.step == 1 else layer.step)


def describe_size(record: Record) -> LayerDescription:
    return described(record, count=record.size)


@schema("VAEOCL", describe_size)
def _vae(node: Node, layer: LayerDescription) -> Element:
    return node.element(layer.count, divergence_weight=Loose(_DIVERGENCE_WEIGHT))

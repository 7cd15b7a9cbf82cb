"""What the layers' schemas are written with.

A schema turns a description into the tree of elements that the library would save for it, with a store wherever a
buffer holds arrays. Writing fills that tree from a snapshot. Reading infers the description from the few fields that
determine it, and then checks the whole record against the tree, so nothing nested is taken on trust.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from neuronet.arguments import checked_size
from neuronet.description import Activation, LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.grammar import MOST_ELEMENTS
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.nnw.stores import Store, Weights
from neuronet.type_codes import type_code


class Loose(NamedTuple):
    """A field that is written as `value`, and read if it is one of `accepted`, or whatever it is."""

    value: float
    accepted: Container[int] | None = None


@dataclass
class Element:
    """What a record must be."""

    code: int
    size: int
    optimization: int
    batch: int
    path: str  # the path of its layer, or of the layer that it helps
    # The paths of the layers that it stands for, outermost first. A helper has none, and may be longer in a file.
    layers: list[str]
    reached: bool  # by the library's TrainMode
    activation: Activation | None = None  # None: it is never applied, so a file may hold any
    fields: dict[str, Any] = field(default_factory=dict)
    output: Store | None = None
    outgoing: Weights | None = None
    may_be_shorter: bool = False


class Part(NamedTuple):
    layer: LayerDescription
    size: int


@dataclass
class Blueprint:
    """A net as the library would save it."""

    revision: int
    neck_batches: dict[str, int]
    descriptions: list[LayerDescription] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)
    parts: dict[str, Part] = field(default_factory=dict)  # every layer, nested or not, by path

    def add(self, layer: LayerDescription) -> Element:
        layer = replace(layer, type=type_code("BaseOCL")) if layer.name == "Neuron" else layer
        if layer.name not in SCHEMAS:
            raise NeuroNetError("the MQL5 library lacks this type, so save the net as .h5")
        self.elements.append(Node(str(len(self.elements)), layer, self).build())
        self.descriptions.append(layer)
        return self.elements[-1]


@dataclass(frozen=True)
class Node:
    """A layer at its path."""

    path: str
    layer: LayerDescription
    net: Blueprint
    reached: bool = True
    is_helper: bool = False

    def child(self, name: str, type: str, **fields: Any) -> "Node":
        """A layer inside, with this one's batch and optimiser unless `fields` differ."""
        inherited = {"type": type, "batch": self.layer.batch, "optimization": self.layer.optimization}
        layer = LayerDescription.of(inherited | {"activation": Activation.NONE} | fields)
        return replace(self, path=f"{self.path}/{name}", layer=layer)

    def build(self, schema: "Build | None" = None) -> Element:
        if self.is_helper:
            return SCHEMAS[self.layer.name].build(self, self.layer)
        limited("parts", len(self.net.parts), MOST_ELEMENTS)
        self.net.parts[self.path] = Part(self.layer, 0)  # before its own parts
        element = (schema or SCHEMAS[self.layer.name].build)(self, self.layer)
        self.net.parts[self.path] = Part(self.layer, element.size)
        return element

    def part(self, name: str, type: str, **fields: Any) -> Element:
        return self.child(name, type, **fields).build()

    def helper(self, type: str, **fields: Any) -> Element:
        """An element that only the library needs: a holder of values, a transpose or a stack."""
        return replace(self.child("", type, **fields), path=self.path, is_helper=True).build()

    def holder(self, size: int) -> Element:
        return self.helper("BaseOCL", count=size)

    def transpose(self, rows: int, columns: int) -> Element:
        return self.helper("TransposeOCL", count=rows, window=columns)

    @property
    def unreached(self) -> "Node":
        """For parts that the library leaves in training mode, where that has no effect on outputs."""
        return replace(self, reached=False)

    def element(self, size: int, activation: Activation | None = None, **fields: Any) -> Element:
        if checked_size(size) < 1:
            raise NeuroNetError(f"{self.path} has no outputs")
        layer, paths = self.layer, [] if self.is_helper else [self.path]
        return Element(
            layer.type, size, layer.optimization, layer.batch, self.path, paths, self.reached, activation, fields
        )

    def derived(self, base: Element, **fields: Any) -> Element:
        """The library derives a layer from its last spike, Norm or GRU. Here that part is a child."""
        return replace(
            base, code=self.layer.type, path=self.path, layers=[self.path, *base.layers], fields=base.fields | fields
        )


Build = Callable[[Node, LayerDescription], Element]
Describe = Callable[[Record], LayerDescription]


class Schema(NamedTuple):
    describe: Describe
    build: Build


SCHEMAS: dict[str, Schema] = {}


def schema[AnyBuild: Build](name: str, describe: Describe) -> Callable[[AnyBuild], AnyBuild]:
    """Registers the function that builds a type's elements, with the one that infers its description."""

    def register(build: AnyBuild) -> AnyBuild:
        SCHEMAS[name] = Schema(describe, build)
        return build

    return register


def limited(what: str, count: int, most: int) -> int:
    """A description from an HDF5 file may ask for anything."""
    if count > most:
        raise NeuroNetError(f"It has {count:,} {what}, and the limit is {most:,}")
    return count


def described(record: Record, **fields: Any) -> LayerDescription:
    """A description with the record's type, batch and optimiser, and no activation, unless `fields` differ."""
    common = {"type": record.code, "batch": record.batch, "optimization": record.optimization, "activation": None}
    try:
        return LayerDescription.of(common | fields)
    except NeuroNetError as error:
        raise RecordError(record.offset, f"the {record.name} record is invalid ({error})") from None


def activation_of(record: Record) -> Activation:
    try:
        return Activation(record.activation)
    except ValueError:
        raise RecordError(record.offset, f"the activation code {record.activation} is unknown") from None


def positive(record: Record, name: str) -> int:
    value = record.integer(name)
    if value < 1:
        raise RecordError(record.offset, f"the {record.name} record has {name} {value}, which must be positive")
    return value


def quotient(record: Record, total: int, part: int) -> int:
    """A size that the record stores only as a factor of another."""
    if part < 1 or total < part or total % part:
        raise RecordError(record.offset, f"the {record.name} record's {total} values make no whole rows of {part}")
    return total // part


def member(record: Record, name: str, index: int, expected: str) -> Record:
    found = record.children(name)
    if not -len(found) <= index < len(found) or found[index].name != expected:
        raise RecordError(record.offset, f"{record.name}'s {name} has no {expected} at position {index}")
    return found[index]


def every(record: Record, name: str, stride: int, expected: str, first: int = 0) -> list[Record]:
    """The members of a list at `first`, and then one in each `stride`. There is at least one."""
    indexes = range(first, max(len(record.children(name)), first + 1), stride)
    return [member(record, name, index, expected) for index in indexes]

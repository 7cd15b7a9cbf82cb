"""What the layers' schemas are written with.

A schema is two functions. `describe` infers a description from the few fields that determine it. `read` then checks
the whole record against what that description would build, and files its arrays under their paths. A composite
hands each child the sizes it expects, so nothing nested is taken on trust.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.records import Record, RecordError
from neuronet.formats.snapshot import Floats, Snapshot


@dataclass(frozen=True)
class Node:
    """A record at its path in the snapshot being filled."""

    record: Record
    path: str
    snapshot: Snapshot

    def child(self, name: str, record: Record | None = None) -> "Node":
        """The sub-layer `name`, whose record is the field of that name unless one is given."""
        node = Node(record or self.record.child(name), f"{self.path}/{name}", self.snapshot)
        node.keep_flag()
        return node

    def keep_flag(self) -> None:
        self.snapshot.flags[self.path] = bool(self.record.training)

    def keep(self, name: str, values: Floats) -> None:
        self.snapshot.arrays[f"{self.path}/{name}"] = values

    def keep_parameter(self, name: str, values: Floats, moments: Sequence[Floats]) -> None:
        self.keep(name, finite(values))
        self.snapshot.moments[f"{self.path}/{name}"] = tuple(map(finite, moments))

    def keep_output_as_state(self, name: str, holder: Record, rows: int) -> None:
        """A recurrent state that the library keeps in an output, and so saves. A file holds one stream."""
        self.snapshot.states.setdefault(1, {})[f"{self.path}/{name}"] = finite(holder.output).reshape(1, rows, -1)

    def expect(self, what: str, found: object, expected: object) -> None:
        if found != expected:
            raise RecordError(
                self.record.offset, f"{self.path} ({self.record.name}) has {what} {found} where {expected} belongs"
            )

    def expect_size(self, size: int) -> None:
        self.expect("size", self.record.size, size)

    def expect_activation(self, activation: Activation) -> None:
        self.expect("activation", activation_of(self.record).mql5_name, activation.mql5_name)

    def expect_fields(self, **expected: object) -> None:
        for name, value in expected.items():
            self.expect(name, self.record.fields[name], value)

    def weights_and_moments(
        self, weights: Floats, moments: Sequence[Floats], optimization: int, size: int
    ) -> list[Floats]:
        """The weights and then their moments, each of `size` values."""
        self.expect("weight count", weights.size, size)
        if optimization in (Optimization.LS, Optimization.ADAM_MINI):
            # These layers go on with Adam, to which their buffers would mean something else.
            return [weights, np.zeros_like(weights), np.zeros_like(weights)]
        for moment in moments:
            self.expect("moment count", moment.size, size)
        return [weights, *moments]


class Schema(NamedTuple):
    describe: Callable[[Record], LayerDescription]
    read: Callable[[Node, LayerDescription], None]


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


def members(record: Record, name: str, types: Sequence[str]) -> list[Record]:
    """The records of a list, which must be of exactly these types."""
    found = record.children(name)
    if len(found) != len(types):
        raise RecordError(record.offset, f"{record.name}'s {name} has {len(found)} layers where {len(types)} belong")
    return [member(record, name, index, expected) for index, expected in enumerate(types)]


def member(record: Record, name: str, index: int, expected: str) -> Record:
    found = record.children(name)
    if not -len(found) <= index < len(found) or found[index].name != expected:
        raise RecordError(record.offset, f"{record.name}'s {name} has no {expected} at position {index}")
    return found[index]


def finite(values: Floats, default: float = 0.0) -> Floats:
    """A contiguous, writable copy with `default` for NaN and infinity, as the library reads them."""
    result = np.array(values, dtype=np.float32, order="C")
    result[~np.isfinite(result)] = default
    return result

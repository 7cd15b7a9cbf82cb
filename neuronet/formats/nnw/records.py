"""A .nnw file as a tree that keeps every stored field. Buffers are read-only views of the file's bytes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from neuronet.errors import NeuroNetError
from neuronet.formats.snapshot import Floats
from neuronet.type_codes import type_name

DAMAGED = "The file is damaged, or was written by another revision of the library."


class RecordError(NeuroNetError):
    """A problem at one place in a file. Whoever knows the file and the layer adds them with `within`."""

    def __init__(self, offset: int, problem: str, remedy: str = DAMAGED) -> None:
        super().__init__(f"byte {offset}: {problem}. {remedy}")

    def within(self, place: str) -> NeuroNetError:
        return NeuroNetError(f"Cannot load {place}, {self}")


@dataclass(eq=False, repr=False)
class Record:
    """One element: the part that all types share, in file order, and then its type's own fields."""

    offset: int
    code: int
    activation: int
    optimization: int
    batch: int
    t: int  # the update counter, which starts at 1
    training: int
    output: Floats
    previous_output: Floats
    gradient: Floats
    outgoing: Floats | None = None  # the weights of the NEXT layer, if that is dense
    outgoing_moments: tuple[Floats, ...] = ()
    fields: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{self.name} of {self.size} values at byte {self.offset}>"

    @property
    def name(self) -> str:
        return type_name(self.code)

    @property
    def size(self) -> int:
        return self.output.size

    def integer(self, name: str) -> int:
        return cast(int, self.fields[name])

    def buffer(self, name: str) -> Floats:
        return cast(Floats, self.fields[name])

    def child(self, name: str) -> "Record":
        return cast(Record, self.fields[name])

    def children(self, name: str) -> list["Record"]:
        return cast(list[Record], self.fields[name])

    def walk(self) -> Iterator["Record"]:
        """This record and all those inside it, in file order."""
        yield self
        for value in self.fields.values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Record):
                    yield from item.walk()


@dataclass(eq=False)
class NetRecord:
    """A whole file."""

    error: float
    undefine: float
    forecast: float
    time: int
    layers: list[Record]
    trailer: memoryview  # a caller may have saved more after the net; the library ignores it

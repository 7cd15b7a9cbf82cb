"""Stacks of past inputs."""

import numpy as np

from neuronet.device import table
from neuronet.device.arena import Arena
from neuronet.device.table import Function, Operand
from neuronet.device.tensor import Floats, Integers, Storage, Tensor
from neuronet.ops.elementwise import add_mapped_gradient, row_major
from neuronet.ops.gradients import add_gradient, reversed_by
from neuronet.ops.memory import emit_map, indices
from neuronet.ops.tape import BarByBar, current, emit, fresh
from neuronet.ops.variables import State, modify


class Ring(State):
    """The last `depth` inputs of each variable. On the device they go round, from `head`, so a push moves nothing.

    Ages count from the current bar, whose input has age 0. Older entries take no gradient.
    """

    def __init__(self, variables: int, depth: int, width: int, start: float) -> None:
        super().__init__((variables, depth, width), start)
        self._slots, self._head = self.tensor, State((1,)).tensor
        self._variables, self._depth, self._width = self.shape
        self._sizes = {"depth": depth, "width": width}

    def storages(self) -> list[Storage]:
        return [self._slots.storage, self._head.storage]

    def fetch(self, arena: Arena) -> Floats:
        """Newest first."""
        return np.roll(super().fetch(arena), -int(arena.read(self._head)[0, 0]), 2)

    def put(self, arena: Arena, values: Floats | float) -> None:
        super().put(arena, values)
        arena.write(self._head, 0.0)

    def push(self, x: Tensor) -> Tensor:
        """Pushes [variables, width], and returns the whole stack, newest first."""
        x = row_major(x)
        variable, age = np.divmod(np.arange(self._variables * self._depth), self._depth)
        y = self.recall(variable, age, x).view(self.shape)
        assert y is not None
        modify(self._slots)
        self._write(x)
        reversed_by(y[:, 0], lambda g: add_gradient(x, g))
        return y

    def recall(self, variable: Integers, age: Integers, x: Tensor | None = None) -> Tensor:
        """[entries, width], before this bar's push. Without x, ages run from 1 to the depth."""
        tape, y = current(), fresh((len(age), self._width))
        if x is None and tape.bars > 1:
            raise BarByBar
        operands = {"entries": indices(np.stack([variable, age], 1)), "x": x, "ring": self._slots, "head": self._head}
        size = (tape.samples, 1, len(age), self._width)
        emit(table.RECALL, size, operands | {"out": Operand.of(y, "rc")}, streams=tape.streams, **self._sizes)
        return y

    def correlate(self, x: Tensor, query: Tensor | None = None) -> Tensor:
        """Pushes x, and returns [variables, depth]: the product of each entry with its variable's query, or with x."""
        x = row_major(x)
        asks = row_major(query or x)
        tape, y = current(), fresh((self._variables, self._depth))
        operands = self._by_variable(x) | {"query": Operand.of(asks, "rk")}
        size = (tape.samples, 1, self._variables, self._depth)
        emit(table.CORRELATE, size, operands | {"out": Operand.of(y, "rc")}, streams=tape.streams, **self._sizes)
        slots, head = modify(self._slots), modify(self._head)
        self._write(x)

        def backward(g: Tensor) -> None:
            share = fresh(x.shape)
            emit(
                table.CORRELATE_GRADIENT,
                (*size[:3], self._width),
                {"dy": Operand.of(g, "rk"), "out": Operand.of(share, "rc"), "ring": slots(), "head": head()},
                **self._sizes,
            )
            add_gradient(asks, share)
            add_mapped_gradient(x, Function.MULTIPLY, asks, g[:, :1])

        return reversed_by(y, backward)

    def _by_variable(self, x: Tensor) -> dict[str, Operand]:
        """The bodies find their own way, but a scan needs to know that it can share the variables out."""
        return {"x": Operand.of(x, "rk"), "ring": Operand.of(self._slots, "rkk"), "head": Operand.of(self._head)}

    def _write(self, x: Tensor) -> None:
        tape = current()
        size = (tape.streams, min(tape.bars, self._depth), self._variables, self._width)
        emit(table.PUSH, size, self._by_variable(x), bars=tape.bars, streams=tape.streams, **self._sizes)
        emit_map(Function.WRAP, self._head, self._head, shift=-tape.bars % self._depth, p=self._depth)

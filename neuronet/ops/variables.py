"""Values that a layer keeps from pass to pass."""

from collections.abc import Callable
from typing import Literal

from neuronet.description import Optimization
from neuronet.device.arena import Arena
from neuronet.device.tensor import Axes, Floats, Shape, Storage, Tensor
from neuronet.errors import NeuroNetError
from neuronet.ops.memory import assign, filled
from neuronet.ops.tape import BarByBar, current

# The MQL5 library has an update rule for each of these; see ops/update.py.
Kind = Literal["dense", "conv", "pieces", "params", "norm"]


class Variable:
    """Shared by all streams. Users and files see `shape` in row-major order, whatever `order` it has in memory."""

    axes = Axes.SHARED

    def __init__(self, shape: Shape, start: float = 0.0, order: Shape | None = None, *, blends: bool = False) -> None:
        self.shape, self.start = shape, start
        self.blends = blends  # whether a soft update moves it
        self.tensor = Tensor.dense(shape, self.axes, order, persistent=True, constant=True)
        self._arranged = False

    def arranged_like(self, x: Tensor) -> Tensor:
        """A value for each element of x, laid out as the first x that it met."""
        if not self._arranged:
            self.tensor, self._arranged = Tensor.dense(x.shape, self.axes, x.order).on(self.tensor.storage), True
        return self.tensor

    def storages(self) -> list[Storage]:
        return [self.tensor.storage]

    def fetch(self, arena: Arena) -> Floats:
        return arena.read(self.tensor).reshape(self.shape)

    def put(self, arena: Arena, values: Floats | float) -> None:
        arena.write(self.tensor, values)


class Parameter(Variable):
    """Trained. With `fan_in` it starts at random."""

    def __init__(
        self,
        shape: Shape,
        kind: Kind = "dense",
        optimization: Optimization = Optimization.ADAM,
        *,
        start: float = 0.0,
        fan_in: int | None = None,
        order: Shape | None = None,
        decays: bool = False,
    ) -> None:
        super().__init__(shape, start, order, blends=True)
        self.kind, self.fan_in, self.decays = kind, fan_in, decays
        self.path, self.number = "", 0  # the net sets them
        self.feeds_back = False  # it closes a loop that nothing bounds
        # Weights that meet inputs far larger than 1: a run of the storage, and the size of those inputs.
        self.loud: tuple[range, float] | None = None
        self.tensor.storage.constant = False
        count = 1 if optimization is Optimization.SGD and kind != "pieces" else 2
        self._moments = [Storage(self.tensor.size, Axes.SHARED, persistent=True) for _ in range(count)]

    @property
    def moments(self) -> list[Tensor]:
        """SGD's last step, or Adam's two moments."""
        return [self.tensor.on(storage) for storage in self._moments]

    def storages(self) -> list[Storage]:
        return [self.tensor.storage, *self._moments]


class State(Variable):
    """Each stream has its own. Clear makes it 0, and gradients take it as a constant."""

    axes = Axes.STREAMS

    def fetch(self, arena: Arena) -> Floats:
        """[streams, *shape]"""
        return arena.read(self.tensor).reshape(-1, *self.shape)

    def read(self) -> Tensor:
        """The value written last, which until this bar's write is the previous bar's."""
        tape = current()
        if tape.is_block and self.tensor.storage in tape.modified:
            raise BarByBar  # in a block, writes wait for the end of the bar
        if tape.after_bar is not None:
            return self.tensor
        if tape.bars > 1:
            raise BarByBar
        return filled(self.tensor.shape, self.tensor)  # it is overwritten before the backward pass

    def write(self, value: Tensor) -> None:
        tape = current()
        if value.shape != self.tensor.shape:
            raise NeuroNetError(f"A state of shape {list(self.tensor.shape)} cannot take {list(value.shape)}")
        modify(self.tensor)
        if tape.after_bar is not None:
            tape.after_bar.append(lambda: assign(self.tensor, value))
        elif tape.bars > 1:
            raise BarByBar
        else:
            assign(self.tensor, value)


def modify(tensor: Tensor) -> Callable[[], Tensor]:
    """Call before changing a persistent tensor. Gives the backward pass the tensor as this change leaves it.

    A layer that is applied twice changes it twice, and the first application is then given a copy.
    """
    tape = current()
    earlier = tape.modified.get(tensor.storage)
    if earlier and tape.is_block:
        raise BarByBar  # the two applications must take turns
    if earlier and tape.differentiable:
        earlier[0] = earlier[0].on(Storage(tensor.storage.size, tensor.storage.axes, constant=True))
        assign(earlier[0].whole(), tensor.whole())
    latest = tape.modified[tensor.storage] = [tensor]
    return lambda: latest[0]

"""The tape on which layers record operations and what reverses them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from neuronet.device.table import Op, Operand, Operation, Size, Step
from neuronet.device.tensor import Axes, Storage, Tensor
from neuronet.device.variant import Variant
from neuronet.errors import NeuroNetError
from neuronet.settings import Training

if TYPE_CHECKING:
    from neuronet.ops.gradients import Gradient

Record = list[Callable[[], None]]


class BarByBar(Exception):
    """What is being recorded cannot take a block of bars layer by layer."""


@dataclass
class Scope:
    """What the operations of one net have in common."""

    training: Training
    quirks: frozenset[str] = frozenset()
    finite: bool = False  # whether results that are not finite become 0
    # The host writes this before each replay: seed, draws so far (both as uint), plain rate, Adam's rate.
    control: Tensor = field(default_factory=lambda: Tensor.dense((4,), Axes.SHARED, constant=True))
    fault: Tensor | None = None  # where an update reports a gradient that is not finite
    draws: int = 0
    noise: Tensor | None = None  # stands in for the next draws


class Tape:
    """One pass over `bars` bars of `streams` streams. Only a pass of one bar can be `differentiable`."""

    def __init__(self, variant: Variant, bars: int, streams: int, differentiable: bool) -> None:
        self.variant, self.bars, self.streams, self.differentiable = variant, bars, streams, differentiable
        self.scope = Scope(Training())
        self.steps: list[Step] = []
        self.record: Record = []
        self.gradients: dict[Storage, Gradient] = {}
        self.before_activation: dict[Storage, Tensor] = {}  # gradients at the inputs of activations, by output
        self.modified: dict[Storage, list[Tensor]] = {}
        self.recurs = False  # whether it has a scan
        self.after_bar: Record | None = None  # inside a scan, the writes of state that end a bar
        # Of each layer's latest call. What a fused operation skipped is a function that records it.
        self.outputs: dict[object, Tensor | Callable[[], Tensor]] = {}
        self.calls: list[tuple[object, Any]] = []  # the layers called so far within the current layer
        self.by_hand = True  # whether the layers' own calcInputGradients are used
        self.once: Record = []  # host changes after the first replay, which make the recording stale

    @property
    def samples(self) -> int:
        return self.bars * self.streams

    @property
    def is_block(self) -> bool:
        """Whether the pass has several bars, also as seen from inside a scan."""
        return self.bars > 1 or self.after_bar is not None

    @contextmanager
    def active(self) -> Iterator["Tape"]:
        token = _CURRENT.set(self)
        try:
            yield self
        finally:
            _CURRENT.reset(token)

    @contextmanager
    def nested(self) -> Iterator[Record]:
        """Collects what reverses the block's operations, apart from the rest."""
        outer, self.record = self.record, []
        try:
            yield self.record
        finally:
            self.record = outer


_CURRENT: ContextVar[Tape] = ContextVar("tape")


def current() -> Tape:
    if (tape := _CURRENT.get(None)) is None:
        raise NeuroNetError("Layers and operations run inside a Net. Call the net's feedForward instead.")
    return tape


def fresh(shape: Sequence[int], order: Sequence[int] | None = None, *, shared: bool = False) -> Tensor:
    """A new activation. Inside a scan it holds one bar only."""
    axes = Axes.SHARED if shared else Axes.SAMPLES if current().after_bar is None else Axes.STREAMS
    return Tensor.dense(shape, axes, order)


def fresh_like(x: Tensor) -> Tensor:
    return fresh(x.shape, x.order, shared=is_shared(x))


def is_shared(x: Tensor) -> bool:
    return x.storage.axes is Axes.SHARED


def emit(operation: Operation, size: Size, operands: Mapping[str, Tensor | Operand | None], **options: float) -> None:
    """Records one operation. A bare tensor is an operand whose body finds its own way."""
    present = {n: o if isinstance(o, Operand) else Operand.of(o) for n, o in operands.items() if o is not None}
    if all(size):
        current().steps.append(Op(operation, size, present, options))


def on_backward(rule: Callable[[], None]) -> None:
    if current().differentiable:
        current().record.append(rule)


def reverse(record: Record) -> None:
    for rule in reversed(record):
        rule()

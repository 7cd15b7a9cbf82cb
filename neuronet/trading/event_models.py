"""What each of the four networks is on events: its layers, what it sees, its loss, and what is read from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from neuronet.arguments import require_type
from neuronet.description import LayerDescription
from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.errors import NeuroNetError, suggestion
from neuronet.layers.event_nets import SCALES
from neuronet.layers.refinement import checked_passes
from neuronet.library import STFS_VIEWS
from neuronet.market.event_task import HORIZON, EventTask, correlation
from neuronet.market.events import CELLS
from neuronet.market.segments import SLICES, Segments
from neuronet.series import stream_order

CLASSES, CLASS_BATCH = 3, 16
HISTORY, EMBEDDING = 8, (4, 8)  # of S3CE-Net: segments, and an embedding's units and channels
MOST_ROOM = 512  # events of a segment that HMC-Loss takes
_MANY_SEGMENTS = 16384  # from which a batch has 64 and not 16


@dataclass(frozen=True)
class EventModel(ABC):
    """Methods take `k`, segments' indexes in one dimension."""

    name: str
    cells: int
    channels: int
    passes: int

    loss_name: ClassVar[str]
    usual_passes: ClassVar[int] = 0  # of refinement
    is_recurrent: ClassVar[bool] = False
    rate: ClassVar[float] = 1e-2

    @abstractmethod
    def layers(self) -> list[LayerDescription]: ...

    @abstractmethod
    def loss(self, task: EventTask) -> LayerDescription: ...

    @abstractmethod
    def inputs(self, segments: Segments, k: Integers) -> Floats: ...

    @abstractmethod
    def evidence(self, task: EventTask, k: Integers, loss: LayerDescription) -> Floats: ...

    def flow(self, outputs: Floats) -> Floats | None:
        """[samples, cells]"""
        return outputs[:, : self.cells]

    def reading(self, outputs: Floats, segments: Segments, k: Integers) -> Doubles:
        """What the forecast head takes. Here, each scale's mean flow over the cells that the price visited."""
        cell, visited = np.arange(self.cells), _visited(segments, k)
        flows = (outputs[:, 2 * self.cells - (2 * self.cells >> scale) + (cell >> scale)] for scale in range(SCALES))
        return np.column_stack([(flow * visited).sum(1) for flow in flows])

    def head(self, task: EventTask, readings: Doubles) -> tuple[Doubles, float]:
        """The weights and bias that turn a reading into a forecast."""
        return task.regression(readings)

    def scores(self, task: EventTask, readings: Doubles) -> dict[str, Any]:
        """What the net itself achieves on the test, apart from the forecast."""
        k, move = task.scored(task.test), task.segments.move.astype(np.float64)
        return {
            "flow_and_last_move": correlation(readings[k, 0], move[k]),
            "flow_and_next_move": correlation(readings[k, 0], move[k + 1]),
        }

    def batches(self, task: EventTask, part: Integers, random: np.random.Generator) -> Integers:
        """[steps, streams]: one pass over the part."""
        order = stream_order(part.shape, 16 if len(task.fit) < _MANY_SEGMENTS else 64)
        return (part if self.is_recurrent else random.permutation(part))[order]


class _STEFlowNet(EventModel):
    loss_name, usual_passes = "photometric and smoothness loss", 3

    def layers(self) -> list[LayerDescription]:
        net = LayerDescription("EventSTEFlowNet", self.cells, SLICES, self.channels, layers=self.passes)
        return [LayerDescription("BaseOCL", SLICES * (2 * self.cells + 1)), net]

    def loss(self, task: EventTask) -> LayerDescription:
        return LayerDescription("PhotometricLoss", self.cells, layers=SCALES)

    def inputs(self, segments: Segments, k: Integers) -> Floats:
        return _row(*segments.slices(k))

    def evidence(self, task: EventTask, k: Integers, loss: LayerDescription) -> Floats:
        segments = task.segments
        return _row(segments.valid(k) & segments.valid(k, 1), segments.profile(k, 1), segments.profile(k))


class _MGRFlowNet(EventModel):
    loss_name, is_recurrent = "HMC-Loss", True

    def layers(self) -> list[LayerDescription]:
        net = LayerDescription("EventMGRFlowNet", self.cells, window_out=self.channels)
        return [LayerDescription("BaseOCL", 2 * self.cells + 2), net]

    def loss(self, task: EventTask) -> LayerDescription:
        room = np.clip(task.segments.size[task.fit].max(), 1, MOST_ROOM)
        return LayerDescription("HMCLoss", self.cells, int(room), layers=SCALES)

    def inputs(self, segments: Segments, k: Integers) -> Floats:
        # Neither the jump over a closure nor what came before it is remembered.
        remembers = ~segments.fresh[k] & ~segments.fresh[k - 1]
        return _row(segments.counts(k), np.where(remembers, segments.move[k - 1], 0), remembers)

    def evidence(self, task: EventTask, k: Integers, loss: LayerDescription) -> Floats:
        segments = task.segments
        return _row(segments.valid(k) & (segments.size[k] <= loss.window), segments.listed(k, loss.window))


class _RAFT(EventModel):
    loss_name, usual_passes, rate = "sequence loss", 12, 3e-3

    def layers(self) -> list[LayerDescription]:
        net = LayerDescription("EventRAFT", self.cells, window_out=self.channels, layers=self.passes)
        return [LayerDescription("BaseOCL", 4 * self.cells), net]

    def loss(self, task: EventTask) -> LayerDescription:
        return LayerDescription("SequenceLoss", self.cells, layers=self.passes)

    def inputs(self, segments: Segments, k: Integers) -> Floats:
        return _row(segments.counts(k), _recent_counts(segments, k, 1, segments.counts(k, 1)))

    def evidence(self, task: EventTask, k: Integers, loss: LayerDescription) -> Floats:
        segments, target = task.segments, task.target[k]
        valid = segments.valid(k) & segments.valid(k, 1) & (np.abs(target) < self.cells / 2)
        return _row(valid, np.where(valid, target, 0).repeat(self.cells).reshape(len(k), -1), segments.profile(k) > 0)

    def flow(self, outputs: Floats) -> Floats | None:
        return outputs[:, -self.cells :]

    def reading(self, outputs: Floats, segments: Segments, k: Integers) -> Doubles:
        """Each pass's forecast."""
        return np.asarray((outputs.reshape(len(k), self.passes, -1) * _visited(segments, k)[:, None]).sum(2))

    def head(self, task: EventTask, readings: Doubles) -> tuple[Doubles, float]:
        return np.eye(self.passes)[-1], 0.0

    def scores(self, task: EventTask, readings: Doubles) -> dict[str, Any]:
        return {"error_by_pass": [task.score(forecast)["mae"] for forecast in readings.T]}


class _S3CENet(EventModel):
    loss_name = "triplet loss and label-smoothed cross-entropy"

    def layers(self) -> list[LayerDescription]:
        channels = 2 * self.channels
        return [
            LayerDescription("BaseOCL", HISTORY * 2 * self.cells),
            LayerDescription("EventS3CENet", self.cells, HISTORY, channels),
            LayerDescription("STFSViews", CLASSES, units=[HISTORY, EMBEDDING[0]], windows=[channels, EMBEDDING[1]]),
        ]

    def loss(self, task: EventTask) -> LayerDescription:
        size = EMBEDDING[0] * EMBEDDING[1]
        return LayerDescription("IdentityLoss", CLASSES, size, step=HORIZON + HISTORY, layers=STFS_VIEWS)

    def inputs(self, segments: Segments, k: Integers) -> Floats:
        earlier = (np.maximum(k - age, 0) for age in range(HISTORY))
        return _row(*(_recent_counts(segments, k, age, segments.counts(each)) for age, each in enumerate(earlier)))

    def evidence(self, task: EventTask, k: Integers, loss: LayerDescription) -> Floats:
        return _row(np.ones(len(k)), task.labels[k], k)

    def flow(self, outputs: Floats) -> Floats | None:
        return None

    def reading(self, outputs: Floats, segments: Segments, k: Integers) -> Doubles:
        """The full view's probabilities of a fall, of neither and of a rise."""
        logits = outputs.reshape(len(k), STFS_VIEWS, -1)[:, 0, -CLASSES:].astype(np.float64)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def scores(self, task: EventTask, readings: Doubles) -> dict[str, Any]:
        k, commonest = task.scored(task.test), np.bincount(task.labels[task.scored(task.fit)]).argmax()
        return {
            "accuracy": float(np.mean(readings[k].argmax(1) == task.labels[k])),
            "majority_accuracy": float(np.mean(task.labels[k] == commonest)),
            "collapsed": bool(readings[k].std(0).max() < 0.01),
        }

    def batches(self, task: EventTask, part: Integers, random: np.random.Generator) -> Integers:
        """Valid samples only, equally many of each class that has any."""
        k = task.scored(part)
        valid = task.segments.valid(np.arange(part[-1] + 1))
        k = k[valid[np.maximum(k[:, None] - np.arange(HISTORY), 0)].all(1)]
        if not len(k):
            raise NeuroNetError(
                f"S3CE-Net needs {HISTORY + HORIZON} segments in a row with no closure and no jump off the grid, and "
                "a part of the training period has none. Choose a longer period."
            )
        steps = -(-len(k) // (CLASSES * CLASS_BATCH))
        classes = (k[task.labels[k] == label] for label in np.unique(task.labels[k]))
        return np.hstack([np.resize(random.permutation(members), (steps, CLASS_BATCH)) for members in classes])


def _row(*parts: NDArray[np.generic]) -> Floats:
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32, casting="unsafe")


def _visited(segments: Segments, k: Integers) -> Doubles:
    """[samples, cells]: equal weights, with a sum of 1, for the cells in which the level stood."""
    visited = segments.profile(k) > 0
    return np.asarray(visited / visited.sum(1, keepdims=True))


def _recent_counts(segments: Segments, k: Integers, age: int, counts: Floats) -> Floats:
    """The count maps of the segments `age` before k, emptied where a closure lies in or after them."""
    closed = segments.fresh[np.maximum(k[:, None] - np.arange(age + 1), 0)].any(1)
    return np.asarray(counts * ~closed[:, None, None])


_KINDS: dict[str, type[EventModel]] = {
    "raft": _RAFT,
    "ev-mgrflownet": _MGRFlowNet,
    "ste-flownet": _STEFlowNet,
    "s3ce": _S3CENet,
}
_CHANNELS = {"": 16, "-small": 8}
NAMES = tuple(kind + size for kind in _KINDS for size in _CHANNELS)


def event_model(name: str, cells: int = CELLS, passes: int | None = None) -> EventModel:
    """`passes` of refinement default to the paper's."""
    require_type("A model's name", name, str, "text such as 'raft'")
    if (name := name.lower()) not in NAMES:
        raise NeuroNetError(f"No model {name!r} learns from events. {suggestion(name, NAMES)}")
    kind = _KINDS[short := name.removesuffix("-small")]
    if passes is not None and not kind.usual_passes:
        raise NeuroNetError(f"On events, {name} has no refinement. Leave out --refine, or use raft or ste-flownet.")
    passes = kind.usual_passes if passes is None else checked_passes(passes)
    return kind(name, cells, _CHANNELS[name.removeprefix(short)], passes)

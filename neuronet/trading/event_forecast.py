"""Trains a network on events, picks the epoch on validation, and fits the head that forecasts from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from neuronet.arguments import require_type
from neuronet.description import LayerDescription
from neuronet.device.context import Context
from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path
from neuronet.market.event_task import EventTask
from neuronet.market.events import Encoding
from neuronet.market.segments import Segments
from neuronet.net import Net
from neuronet.settings import Training
from neuronet.trading.event_models import HISTORY, EventModel, event_model
from neuronet.trading.runs.folder import read_figures
from neuronet.trading.watcher import Watcher

NET, HEAD = "events.h5", "events_head.h5"
UPDATES, MOST_EPOCHS = 1200, 24  # the default number of epochs makes about that many updates
_SAMPLES_AT_ONCE = 8192  # whose inputs are on the host together
_STREAMS = 64  # in which a net with no memory takes a series


@dataclass(frozen=True)
class EventForecaster:
    """A frozen net on events, and its head."""

    encoding: Encoding
    model: EventModel
    net: Net
    head: Net

    def forecast(self, segments: Segments, k: ArrayLike) -> Doubles:
        """The drift over the coming segments, in levels a segment. Give each segment once, in order."""
        require_type("The segments", segments, Segments, "those of encode_ticks or of an EventEncoder")
        if (segments.length, segments.cells) != (self.encoding.length, self.encoding.cells):
            raise NeuroNetError(
                "These segments are of another length or grid. Encode with the forecaster's `encoding`."
            )
        if not len(index := segments.indexes(k)):
            return np.empty(np.shape(k))
        if index.min() < HISTORY and not segments.fresh[0]:
            raise NeuroNetError(f"A forecast needs the {HISTORY} segments before. Give the encoder a longer history.")
        return self.head.run(_readings(self.model, self.net, segments, index)).astype(np.float64).reshape(np.shape(k))

    @classmethod
    def load(cls, context: Context, folder: FilePath) -> "EventForecaster":
        """From the folder of `neuronet run --events`."""
        figures = read_figures(path := as_path(folder, "The folder"))
        try:
            encoding = Encoding(**figures["settings"]["encoding"])
            model = event_model(figures["settings"]["model"], encoding.cells, figures["settings"]["refine"])
        except (KeyError, TypeError):
            raise NeuroNetError(f"{path} holds no run on events. Give the --out of `neuronet run --events`.") from None
        return cls(encoding, model, Net.load(context, path / NET), Net.load(context, path / HEAD))


def net_outputs(model: EventModel, net: Net, segments: Segments, k: Integers) -> Floats:
    """A recurrent net goes on from the segment that it was given last."""
    inputs = model.inputs(segments, k)
    if model.is_recurrent or len(k) == 1:
        return net.run(inputs)
    padded = np.resize(inputs, (-(-len(k) // _STREAMS), _STREAMS, inputs.shape[1]))
    return np.vstack([net.run(step[None])[0] for step in padded])[: len(k)]


def _readings(model: EventModel, net: Net, segments: Segments, k: Integers) -> Doubles:
    return np.vstack([model.reading(net_outputs(model, net, segments, part), segments, part) for part in _pieces(k)])


def _pieces(k: Integers) -> Iterator[Integers]:
    """Consecutive rows, few enough for their inputs to be held at once."""
    rows = max(1, _SAMPLES_AT_ONCE * len(k) // max(k.size, 1))
    return (k[start : start + rows] for start in range(0, len(k), rows))


@dataclass(frozen=True)
class Epoch:
    number: int
    train: float
    validation: float


class EventTrainer:
    def __init__(self, context: Context, model: EventModel, task: EventTask, seed: int) -> None:
        self.context, self.model, self.task = context, model, task
        self.net = Net(context, model.layers(), seed=seed, training=Training(rate=model.rate, clip=1.0))
        self.loss = Net(context, [LayerDescription("BaseOCL", self.net.sizes[-1]), model.loss(task)])
        self._random = np.random.default_rng(seed)
        self._validation = model.batches(task, task.validation, self._random)
        self.steps, self.streams = model.batches(task, task.fit, self._random).shape  # of an epoch

    @property
    def usual_epochs(self) -> int:
        return min(max(round(UPDATES / self.steps), 1), MOST_EPOCHS)

    def train(self, epochs: int, watcher: Watcher) -> list[Epoch]:
        """Leaves the net frozen, as it was after the epoch with the lowest loss on validation."""
        history, best = list[Epoch](), None
        watcher.begin(epochs * self.steps * self.streams, unit="segments")
        for number in range(1, epochs + 1):
            epoch = Epoch(number, self._learn(number - 1, epochs, watcher), self._validate())
            if all(epoch.validation < earlier.validation for earlier in history):
                self.net.Clear()
                best = self.net.snapshot()
            history.append(epoch)
            watcher.milestone(f"epoch {number}/{epochs}  train {epoch.train:.4f}  validation {epoch.validation:.4f}")
        assert best
        self.net.restore(best)
        return history

    def forecaster(self) -> tuple[EventForecaster, Doubles]:
        """Fits the head. Also gives what it reads at each segment from the training's start to the test's end."""
        task, model = self.task, self.model
        seen = np.arange(task.fit[0], task.test[-1] + 1)
        found = _readings(model, self.net, task.segments, seen)
        self.net.Clear()
        readings = np.zeros((len(task.segments), size := found.shape[1]))
        readings[seen] = found
        weights, bias = model.head(task, readings)
        head = Net(self.context, [LayerDescription("BaseOCL", size), LayerDescription("BaseOCL", 1, activation="None")])
        head.set_arrays({"1/weight": weights[None], "1/bias": [bias]})
        head.TrainMode(False)
        return EventForecaster(task.encoding, model, self.net, head), readings

    def _learn(self, done: int, epochs: int, watcher: Watcher) -> float:
        """One epoch. The rate falls linearly to 0 over all of them."""

        def progress(samples: int, loss: float) -> None:
            watcher.advance(samples, f"epoch {done + 1}/{epochs}  loss {loss:.4f}")

        self.net.TrainMode(True)
        self.net.Clear()
        total, step = 0.0, done * self.steps
        for k in _pieces(self.model.batches(self.task, self.task.fit, self._random)):
            first, final = (self.model.rate * (1 - at / (epochs * self.steps)) for at in (step, step + len(k)))
            inputs, evidence = self._samples(k)
            (loss,) = self.net.fit(
                inputs, second=evidence, head=self.loss, rate=(first, final), clear=False, progress=progress
            )
            total, step = total + loss * len(k), step + len(k)
        return float(total / self.steps)

    def _validate(self) -> float:
        self.net.TrainMode(False)
        self.net.Clear()
        return float(
            np.vstack([self.net.run(*self._samples(k), head=self.loss) for k in _pieces(self._validation)]).mean()
        )

    def _samples(self, k: Integers) -> tuple[Floats, Floats]:
        inputs = self.model.inputs(self.task.segments, k.ravel())
        evidence = self.model.evidence(self.task, k.ravel(), self.loss.descriptions[-1])
        return inputs.reshape(*k.shape, -1), evidence.reshape(*k.shape, -1)

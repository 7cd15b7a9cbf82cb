"""Trains an encoder and its head to forecast the next bars, and picks the epoch on validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from neuronet.device.context import Context
from neuronet.device.tensor import Floats
from neuronet.market.task import ForecastTask
from neuronet.net import Net
from neuronet.presets import PERIODS, Preset
from neuronet.series import Progress

STREAMS = 64
# Running statistics trail the weights by over an epoch, and each layer's drift moves the next one's. So after this
# share of the epochs the encoder's are frozen, and the weights learn for the statistics that they will be used with.
STATISTICS_SHARE = 0.25
HEAD_GAMMA = 0.1  # so that the first forecasts are near the mean
WARM_UP = 256  # bars that fill the stacks and membranes before a period is scored
CLOCK_PERIOD = math.lcm(*PERIODS)  # times modulo this are exact in float32


@dataclass(frozen=True)
class Epoch:
    number: int
    train: float
    validation: float


class Forecaster:
    def __init__(self, context: Context, preset: Preset, task: ForecastTask, seed: int) -> None:
        self.task, self.rate = task, preset.training.rate_for(STREAMS)
        self.encoder = Net(context, preset.encoder, seed=2 * seed, training=preset.training)
        self.head = Net(context, preset.head, seed=2 * seed + 1, training=replace(preset.training, frozen=()))
        self.head.set_arrays({f"{len(preset.head) - 1}/gamma": np.full(self.head.sizes[-1], HEAD_GAMMA)})
        self.best: Epoch | None = None

    def train(
        self, epochs: int, progress: Progress | None = None, on_epoch: Callable[[Epoch], None] | None = None
    ) -> Epoch:
        """Leaves the nets frozen and cleared, as they were after the best epoch, even if a later one diverges."""
        task, nets, kept = self.task, (self.encoder, self.head), []
        data = task.inputs(task.fit), task.targets(task.fit), task.clock(task.fit, CLOCK_PERIOD)
        try:
            for number in range(1, epochs + 1):
                for net in nets:
                    net.TrainMode(True)
                settled = number > max(1, round(STATISTICS_SHARE * epochs))
                self.encoder.training = replace(self.encoder.training, freeze_statistics=settled)
                rate = (self.rate * (1 - (number - 1) / epochs), self.rate * (1 - number / epochs))
                (error,) = self.encoder.fit(*data, streams=STREAMS, head=self.head, rate=rate, progress=progress)
                epoch = Epoch(number, error, task.score(self.forecast(task.validation), task.validation).mse)
                if self.best is None or epoch.validation < self.best.validation:
                    self.best, kept = epoch, [net.snapshot() for net in nets]
                if on_epoch:
                    on_epoch(epoch)
        finally:
            for net, snapshot in zip(nets, kept, strict=False):
                net.restore(snapshot)
        assert self.best
        return self.best

    def forecast(self, samples: NDArray[np.int64]) -> Floats:
        """For consecutive samples, with frozen nets that have seen only earlier bars. Leaves the nets cleared."""
        task, nets = self.task, (self.encoder, self.head)
        bars = np.arange(max(samples[0] - WARM_UP, task.history - 1), samples[-1] + 1)
        for net in nets:
            net.TrainMode(False)
            net.Clear()
        result = self.encoder.run(task.inputs(bars), task.clock(bars, CLOCK_PERIOD), head=self.head)
        for net in nets:
            net.Clear()
        return result[-len(samples) :]

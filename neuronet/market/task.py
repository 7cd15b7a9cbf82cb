"""The forecast that trains an encoder: from the bars up to t, the features of the bars after t."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuronet.errors import NeuroNetError
from neuronet.market.bars import BarSource, epoch_seconds, read_bars
from neuronet.market.features import FEATURES, WARM_UP, features
from neuronet.market.periods import Period
from neuronet.market.split import choose_periods

VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Score:
    """Mean squared errors of standardised features: over everything, on the nearest bar, and by feature."""

    mse: float
    next_bar: float
    per_feature: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class ForecastTask:
    """A sample is the number `t` of the newest closed bar. Methods take an array of them, of any shape."""

    times: NDArray[np.int64]  # [bars] opening times in epoch seconds
    features: NDArray[np.float64]  # [bars, 9] in their own units
    mean: NDArray[np.float64]  # [9] over the training period
    std: NDArray[np.float64]  # [9] likewise; 1 for a feature that is constant there
    fit: NDArray[np.int64]
    validation: NDArray[np.int64]
    test: NDArray[np.int64]
    train_period: Period
    test_period: Period
    history: int
    horizon: int

    def inputs(self, t: ArrayLike) -> NDArray[np.float32]:
        """[samples, history * 9] features in their own units, newest bar first."""
        window = self.features[self._bars(t, -np.arange(self.history))]
        return window.astype(np.float32).reshape(*np.shape(t), self.history * len(FEATURES))

    def clock(self, t: ArrayLike, period: int | None = None) -> NDArray[np.float32]:
        """[samples, history] bar times, newest first. Float32 rounds them to 128 s unless `period` reduces them."""
        if period is not None and period < 1:
            raise NeuroNetError(f"The clock's period is {period}. Give a positive number of seconds, or None.")
        times = self.times[self._bars(t, -np.arange(self.history))]
        return (times if period is None else times % period).astype(np.float32)

    def targets(self, t: ArrayLike) -> NDArray[np.float32]:
        """[samples, horizon * 9] standardised features, farthest bar first."""
        return self._future(t).astype(np.float32).reshape(*np.shape(t), self.horizon * len(FEATURES))

    def standardised(self, t: ArrayLike, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
        """[samples, offsets, 9] standardised features of the bars `t + offsets`."""
        return (self.features[self._bars(t, offsets)] - self.mean) / self.std

    def score(self, forecast: ArrayLike, t: ArrayLike) -> Score:
        """Scores a forecast laid out like `targets(t)`."""
        by_bar, truth = self._by_bar(forecast), self._future(np.ravel(t))
        if len(by_bar) != len(truth) or not len(truth):
            raise NeuroNetError(f"Cannot score {len(by_bar)} forecasts on {len(truth)} samples. Give one for each.")
        errors = np.square(by_bar - truth).mean(axis=0)
        per_feature = dict(zip(FEATURES, errors.mean(axis=0).tolist(), strict=True))
        return Score(float(errors.mean()), float(errors[-1].mean()), per_feature)

    def in_feature_units(self, forecast: ArrayLike) -> NDArray[np.float64]:
        """[samples, horizon, 9], nearest bar first, from a forecast laid out like `targets`."""
        return self._by_bar(forecast)[:, ::-1] * self.std + self.mean

    def _future(self, t: ArrayLike) -> NDArray[np.float64]:
        return self.standardised(t, np.arange(self.horizon, 0, -1))

    def _bars(self, t: ArrayLike, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        bars = np.asarray(t, np.int64)[..., None] + offsets
        # NumPy would take a negative number from the end, which is the future.
        if bars.size and (bars.min() < 0 or bars.max() >= len(self.times)):
            raise NeuroNetError(
                f"These samples need bars {bars.min()} to {bars.max()}, and there are 0 to {len(self.times) - 1}. "
                "Take samples from the task's fit, validation or test."
            )
        return bars

    def _by_bar(self, forecast: ArrayLike) -> NDArray[np.float64]:
        values, shape = np.asarray(forecast, np.float64), (self.horizon, len(FEATURES))
        if values.shape[-1:] != (math.prod(shape),) and values.shape[-2:] != shape:
            raise NeuroNetError(f"The forecast has shape {values.shape}. Give {math.prod(shape)} values a sample.")
        return values.reshape(-1, *shape)


def forecast_task(
    bars: BarSource, train: Period | None = None, test: Period | None = None, history: int = 12, horizon: int = 24
) -> ForecastTask:
    """Splits bars into samples to fit, validate and test on. No target crosses the end of its part.

    With no periods, the test is the last 15% of the bars after the warm-up, and training is the rest.
    With one, the other is what lies before or after it. Validation is the last 15% of the training period.
    """
    if history < 1 or horizon < 1:
        raise NeuroNetError(f"The history is {history} bars and the horizon {horizon}. Both must be at least 1.")
    frame = read_bars(bars)
    times, values = epoch_seconds(frame), features(frame)
    least = (math.ceil((horizon + 1) / VALIDATION_SHARE), horizon + 1)
    train, test = choose_periods(times, train, test, max(WARM_UP, history - 1), least)

    training, testing = train.bars(times), test.bars(times)
    cut = len(training) - round(VALIDATION_SHARE * len(training))
    fit, validation, tested = (
        np.arange(part.start, part.stop - horizon) for part in (training[:cut], training[cut:], testing)
    )
    seen = values[training.start : training.stop]
    mean, std = seen.mean(axis=0), seen.std(axis=0)
    # A constant feature, such as a missing volume, has a deviation of 0 or of rounding error alone.
    std[std <= 1e-9 * np.abs(mean)] = 1
    return ForecastTask(times, values, mean, std, fit, validation, tested, train, test, history, horizon)

"""The forecast that trains an encoder: from the bars up to t, the features of the bars after t."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuronet.arguments import whole_number
from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.bars import BarSource, read_bars
from neuronet.market.clock import DAY
from neuronet.market.features import FEATURES, WARM_UP, FeatureSeries, feature_names, own_columns
from neuronet.market.periods import Period, as_period
from neuronet.market.split import TEST_SHARE, VALIDATION_SHARE, Timeline, choose_periods, validation_start

CLOCK_PERIOD = 30 * DAY  # the standard embedding's longest; times modulo it are exact in float32
MOST_BARS = 4096  # of a history or a horizon


@dataclass(frozen=True)
class Score:
    """Mean squared errors of standardised features: over everything, on the nearest bar, and by feature."""

    mse: float
    next_bar: float
    per_feature: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class ForecastTask(FeatureSeries):
    mean: Doubles  # [names] over the training period
    std: Doubles  # [names] likewise; 1 for a feature that is constant there
    fit: Integers
    validation: Integers
    test: Integers
    train_period: Period
    test_period: Period | None
    horizon: int

    def targets(self, t: ArrayLike) -> Floats:
        """[samples, horizon * names] standardised features, farthest bar first."""
        return self._future(t).astype(np.float32).reshape(*np.shape(t), self.horizon * len(self.names))

    def standardised(self, t: ArrayLike, offsets: Integers) -> Doubles:
        """[samples, offsets, names] standardised features of the bars `t + offsets`."""
        return (self.features[self._bars(t, offsets)] - self.mean) / self.std

    def score(self, forecast: ArrayLike, t: ArrayLike) -> Score:
        """Scores a forecast laid out like `targets(t)`."""
        by_bar, truth = self._by_bar(forecast), self._future(np.ravel(t))
        if len(by_bar) != len(truth) or not len(truth):
            raise NeuroNetError(f"Cannot score {len(by_bar)} forecasts on {len(truth)} samples. Give one for each.")
        errors = np.square(by_bar - truth).mean(axis=0)
        per_feature = dict(zip(self.names, errors.mean(axis=0).tolist(), strict=True))
        return Score(float(errors.mean()), float(errors[-1].mean()), per_feature)

    def in_feature_units(self, forecast: ArrayLike) -> Doubles:
        """[samples, horizon, names], nearest bar first, from a forecast laid out like `targets`."""
        return self._by_bar(forecast)[:, ::-1] * self.std + self.mean

    def _future(self, t: ArrayLike) -> Doubles:
        return self.standardised(t, np.arange(self.horizon, 0, -1))

    def _by_bar(self, forecast: ArrayLike) -> Doubles:
        values, shape = np.asarray(forecast, np.float64), (self.horizon, len(self.names))
        if values.shape[-1:] != (math.prod(shape),) and values.shape[-2:] != shape:
            raise NeuroNetError(f"The forecast has shape {values.shape}. Give {math.prod(shape)} values a sample.")
        return values.reshape(-1, *shape)


class FitArrays(NamedTuple):
    """The first three arguments of `Net.fit`, in its order."""

    xs: Floats  # [samples, history * features] in their own units, newest bar first
    targets: Floats  # [samples, horizon * features] standardised, farthest bar first
    second: Floats  # [samples, history] the bars' times modulo 30 days


def fit_arrays(
    bars: BarSource,
    period: Period | str | None = None,
    *,
    history: int = 12,
    horizon: int = 24,
    features: str | Iterable[str] = FEATURES,
) -> FitArrays:
    """A sample for each bar of `period` whose target lies within it. The default is all bars after the warm-up."""
    series, line = _series(bars, features, history, horizon, False)
    line.require(train=horizon + 1)
    chosen = as_period(period) or Period.between(int(series.times[line.warm_up]), line.stop)
    span = line.check("chosen", chosen, horizon + 1)
    series.require_values(span.start, span.stop)
    t, none = _samples(span, horizon), np.arange(0)
    task = _task(series, span, (t, none, none), (chosen, None), horizon)
    return FitArrays(task.inputs(t), task.targets(t), task.clock(t, CLOCK_PERIOD))


def forecast_task(
    bars: BarSource,
    train: Period | str | None = None,
    test: Period | str | None = None,
    history: int = 12,
    horizon: int = 24,
    features: str | Iterable[str] = FEATURES,
    *,
    live_inputs: bool = False,
    test_share: float = TEST_SHARE,
    needs_test: bool = True,
) -> ForecastTask:
    """Splits bars into samples to fit, validate and test on. No target crosses the end of its part.

    With no periods, the test is the last `test_share` of the bars after the warm-up, and training is the rest.
    With one, the other is what lies before or after it. Validation is the last 15% of the training period.
    Unless it `needs_test`, training may take all the bars.
    """
    series, line = _series(bars, features, history, horizon, live_inputs)
    train, test, least = as_period(train), as_period(test), least_bars(horizon)
    if train and not (test or needs_test) and len(line.times) - line.check("training", train, least[0]).stop < least[1]:
        return split_series(series, train, None, horizon)
    return split_series(series, *choose_periods(line, train, test, least, test_share), horizon)


def least_bars(horizon: int) -> tuple[int, int]:
    """To train on, and to test on."""
    return math.ceil((horizon + 1) / VALIDATION_SHARE), horizon + 1


def split_series(series: FeatureSeries, train: Period, test: Period | None, horizon: int) -> ForecastTask:
    """For periods that have been checked."""
    training, testing = train.bars(series.times), test.bars(series.times) if test else range(0)
    for span in (training, testing):
        series.require_values(span.start, span.stop)
    cut = validation_start(len(training))
    fit, validation, tested = (_samples(part, horizon) for part in (training[:cut], training[cut:], testing))
    return _task(series, training, (fit, validation, tested), (train, test), horizon)


def timeline(series: FeatureSeries) -> Timeline:
    """Its warm-up ends in a whole sample, from which the opening of the next bar is decided."""
    return Timeline(series.times, max(WARM_UP, series.first_sample() + 1))


def check_window(history: int, horizon: int) -> None:
    for name, value in (("The history", history), ("The horizon", horizon)):
        if whole_number(name, value, 1) > MOST_BARS:
            raise NeuroNetError(f"{name} is {value} bars. Give at most {MOST_BARS}.")


def _series(
    bars: BarSource, features: str | Iterable[str], history: int, horizon: int, live_inputs: bool
) -> tuple[FeatureSeries, Timeline]:
    check_window(history, horizon)
    names = feature_names(features)
    series = FeatureSeries.of(read_bars(bars, columns=own_columns(names)), names, history, live_inputs)
    return series, timeline(series)


def _samples(bars: range, horizon: int) -> Integers:
    return np.arange(bars.start, bars.stop - horizon)


def _task(
    series: FeatureSeries,
    training: range,
    samples: tuple[Integers, Integers, Integers],
    periods: tuple[Period, Period | None],
    horizon: int,
) -> ForecastTask:
    seen = series.features[training.start : training.stop]
    mean, std = seen.mean(axis=0), seen.std(axis=0)
    # A constant feature, such as a missing volume, has a deviation of 0 or of rounding error alone.
    std[std <= 1e-9 * np.abs(mean)] = 1
    own = series.times, series.features, series.names, series.history, series.first_ticks
    return ForecastTask(*own, mean, std, *samples, *periods, horizon)

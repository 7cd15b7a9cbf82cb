"""The forecast on events: from the segments up to k, the drift over the next few."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.clock import SECOND, epoch_seconds
from neuronet.market.events import CELLS, SEGMENT_SECONDS, Encoding, encode_ticks
from neuronet.market.periods import Period
from neuronet.market.ridge import best_ridge
from neuronet.market.segments import Segments
from neuronet.market.split import TICKS_TEST_SHARE, check_order, validation_start

HORIZON = 4
LEAST_TRAIN, LEAST_TEST = 200, 20  # segments
RIDGE_SEGMENTS = 8
_PENALTIES = (1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100)  # for each sample, on standardised inputs


@dataclass(frozen=True, eq=False, repr=False)
class EventTask:
    """`fit`, `validation` and `test` are runs of segments' indexes. No target looks past the end of its run."""

    encoding: Encoding
    segments: Segments
    fit: Integers
    validation: Integers
    test: Integers
    train_period: Period
    test_period: Period

    @cached_property
    def target(self) -> Doubles:
        """[segments] the mean move of the next HORIZON, in levels a segment. NaN where there is none to learn."""
        target = np.full(len(self.segments), np.nan)
        for part in (self.fit, self.validation, self.test):
            target[part[:-HORIZON]] = _future_drift(self.segments, part)
        return target

    @cached_property
    def labels(self) -> Integers:
        """[segments] 0 for a coming fall, 2 for a rise and 1 for neither, which is a third of the training targets."""
        bound = np.nanquantile(np.abs(self.target[np.append(self.fit, self.validation)]), 1 / 3)
        return np.asarray(1 + (self.target > bound).astype(np.int64) - (self.target < -bound))

    def scored(self, part: Integers) -> Integers:
        return part[np.isfinite(self.target[part])]

    def score(self, forecast: Doubles) -> dict[str, float | None]:
        """Of a forecast for every segment, on the test."""
        k = self.scored(self.test)
        errors = forecast[k] - self.target[k]
        return {
            "mse": float(np.square(errors).mean()),
            "mae": float(np.abs(errors).mean()),
            "correlation": correlation(forecast[k], self.target[k]),
        }

    def baselines(self) -> dict[str, Doubles]:
        """Forecasts for every segment: no change, the training mean, the last move, and ridge on the last moves."""
        segments = self.segments
        moves = np.where(segments.fresh, 0, np.diff(segments.position, prepend=0))
        recent = np.lib.stride_tricks.sliding_window_view(np.pad(moves, (RIDGE_SEGMENTS - 1, 0)), RIDGE_SEGMENTS)
        weights, bias = self.regression(recent)
        return {
            "no_change": np.zeros(len(segments)),
            "mean": np.full(len(segments), self.target[self.scored(self.fit)].mean()),
            "last_move": moves,
            "ridge": recent @ weights + bias,
        }

    def regression(self, features: Doubles) -> tuple[Doubles, float]:
        """Weights and bias from [segments, n] to the target, with the ridge penalty that validates best."""
        fit, held = self.scored(self.fit), self.scored(self.validation)
        mean, deviation = features[fit].mean(0), np.maximum(features[fit].std(0), 1e-6)
        fitted, validated = ([((features[k] - mean) / deviation, self.target[k])] for k in (fit, held))
        weights, bias = best_ridge(fitted, validated, [penalty * len(fit) for penalty in _PENALTIES])
        return weights / deviation, float(bias - (mean / deviation) @ weights)


def correlation(a: Doubles, b: Doubles) -> float | None:
    """None if either is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) > 0 and np.ptp(b) > 0 else None


def _future_drift(segments: Segments, part: Integers) -> Doubles:
    position, fresh, ticked = segments.position[part], segments.fresh[part], np.flatnonzero(segments.ticks[part])
    # A closure begins with the silence that leads up to it, in which a drift of 0 would be too easy to forecast.
    closed = fresh | np.append(fresh[ticked], True)[np.searchsorted(ticked, np.arange(len(part)))]
    spans = np.lib.stride_tricks.sliding_window_view(closed, HORIZON + 1).any(1)
    return np.where(spans, np.nan, (position[HORIZON:] - position[:-HORIZON]) / HORIZON)


def event_task(
    chunks: list[pd.DataFrame],
    train: Period | None = None,
    test: Period | None = None,
    seconds: float = SEGMENT_SECONDS,
    cells: int = CELLS,
) -> EventTask:
    """Encodes the chunks of `tick_chunks`, with a threshold from the training period alone, and splits them.

    With no periods, training has the first 70% of the segments. With one, the other is what lies before or after it.
    Validation is the last 15% of the training period.
    """
    plain = encode_ticks(chunks, Encoding(1.0, seconds, cells))
    train, test = _periods(plain, train, test)
    seen = [chunk.iloc[slice(*np.searchsorted(epoch_seconds(chunk), train.span))] for chunk in chunks]
    encoding = Encoding.fit(seen, seconds, cells)
    training = _inside(plain, train)
    fit, validation = np.split(training, [validation_start(len(training))])
    task = EventTask(encoding, encode_ticks(chunks, encoding), fit, validation, _inside(plain, test), train, test)
    for name, part in {"training": fit, "end of the training": validation, "test": task.test}.items():
        if len(task.scored(part)) < 2:
            raise NeuroNetError(f"The market is closed for nearly all of the {name} period. Choose other periods.")
    return task


def _periods(segments: Segments, train: Period | None, test: Period | None) -> tuple[Period, Period]:
    if len(segments) < LEAST_TRAIN + LEAST_TEST:
        raise NeuroNetError(
            f"The ticks cover {len(segments)} segments of {segments.length / SECOND:g} s, and it takes {LEAST_TRAIN} "
            f"to train and {LEAST_TEST} to test. Export more ticks, or use a shorter --segment."
        )
    starts = segments.number * segments.length
    first, stop = int(starts[0]) // SECOND, -(-(int(starts[-1]) + segments.length) // SECOND)
    whole = Period.between(first, stop)
    if train is None or test is None:
        middle = max(round((1 - TICKS_TEST_SHARE) * len(segments)), LEAST_TRAIN)
        cut = train.span[1] if train else test.span[0] if test else -(-int(starts[middle]) // SECOND)
        if not first < cut < stop:
            raise NeuroNetError(
                f"The period {train or test} must leave ticks {'after it to test' if train else 'before it to train'} "
                f"on, and have some of its own. They cover {whole}."
            )
        train, test = train or Period.between(first, cut), test or Period.between(cut, stop)
    check_order(train, test)
    for name, period, least in (("training", train, LEAST_TRAIN), ("test", test, LEAST_TEST)):
        if (count := len(_inside(segments, period))) < least:
            raise NeuroNetError(
                f"The {name} period {period} holds {count} segments, and needs {least}. "
                f"Make it longer; the ticks cover {whole}."
            )
    return train, test


def _inside(segments: Segments, period: Period) -> Integers:
    """The segments that lie wholly in it."""
    first, stop = (edge * SECOND for edge in period.span)
    return np.arange(*np.searchsorted(segments.number, [-(-first // segments.length), stop // segments.length]))

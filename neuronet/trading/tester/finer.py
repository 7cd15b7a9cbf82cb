"""Finer bars, fitted inside the tested ones to settle the order in which their prices came."""

import logging

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuronet.device.tensor import Integers
from neuronet.errors import NeuroNetError
from neuronet.market.bars import BarSource, read_bars
from neuronet.market.clock import epoch_seconds
from neuronet.market.columns import PRICES
from neuronet.market.ticks import holds_ticks
from neuronet.market.timeframes import bar_seconds

log = logging.getLogger("neuronet")

# Two feeds never agree exactly. Finer bars count if they miss a bar's high and low by at most this share of its range.
TOLERANCE = 0.25
_SHIFTS = sorted(range(-14 * 3600, 14 * 3600 + 1, 1800), key=abs)  # between any two brokers' clocks


def read_finer(source: BarSource, dayfirst: bool | None = None, decimal: str | None = None) -> pd.DataFrame:
    """Ticks become the shortest bars, however many those are."""
    return read_bars(source, dayfirst=dayfirst, decimal=decimal, timeframe="M1" if holds_ticks(source) else None)


class FinerBars:
    def __init__(self, bars: pd.DataFrame, seconds: int, finer: pd.DataFrame) -> None:
        self._opens, times = epoch_seconds(bars), epoch_seconds(finer)
        if bar_seconds(times) >= seconds:
            raise NeuroNetError(
                f"The finer bars last {bar_seconds(times)} s and the tested ones {seconds} s. Give shorter bars."
            )
        self._ends = np.minimum(self._opens + seconds, np.append(self._opens[1:], np.iinfo(np.int64).max))
        self._bars, self._finer = (frame[list(PRICES)].to_numpy() for frame in (bars, finer))
        best = -1
        for each in _SHIFTS:
            fitting = int(self._fit(times - each)[2].sum())
            if fitting > best:
                best, shift = fitting, each
            if best > 0.9 * len(bars):
                break
        self._times = times - shift
        self._first, self._last, self.fitting = self._fit(self._times)
        if not best or best < (self._last > self._first).sum() / 3:
            raise NeuroNetError(
                f"The finer bars, {finer.index[0]} to {finer.index[-1]}, do not match the tested ones, "
                f"{bars.index[0]} to {bars.index[-1]}. Give bars of the same symbol and period."
            )
        if shift:
            log.warning("The finer bars match when their clock is moved by %+g hours, so it was.", -shift / 3600)
        if best < len(bars):
            log.warning("Finer bars are missing or do not match in %d of %d bars.", len(bars) - best, len(bars))

    def inside(self, bar: int) -> list[tuple[int, float, float, float]]:
        """Time, open, low and high of a bar's parts, which reach just what it does. Empty if they do not fit it."""
        if not self.fitting[bar]:
            return []
        rows, (open_, high, low, _) = slice(self._first[bar], self._last[bar]), self._bars[bar]
        opens, highs, lows, _ = self._finer[rows].T
        top, bottom = highs.argmax(), lows.argmin()
        opens, highs, lows = np.clip([opens, highs, lows], low, high)
        opens[0], highs[top], lows[bottom] = open_, high, low
        parts = self._times[rows], opens, np.minimum(lows, opens), np.maximum(highs, opens)
        return list(zip(*(part.tolist() for part in parts), strict=True))

    def _fit(self, times: Integers) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
        """For each bar, the range of its finer bars and whether they match it."""
        first, last = np.searchsorted(times, self._opens), np.searchsorted(times, self._ends)
        edges, (_, high, low, _) = np.column_stack([first, last]).ravel(), self._bars.T
        # reduceat takes no edge past the end, and runs on from the last one.
        highs, lows = (np.append(self._finer[: last[-1], column], np.nan) for column in (1, 2))
        miss = np.maximum(
            np.abs(np.maximum.reduceat(highs, edges)[::2] - high), np.abs(np.minimum.reduceat(lows, edges)[::2] - low)
        )
        return first, last, (last > first) & (miss <= TOLERANCE * (high - low))

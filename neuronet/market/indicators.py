"""RSI, CCI, ATR and MACD by MetaTrader 5's definitions. Series are oldest first, and 0 until first defined."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from neuronet.device.tensor import Doubles


def rsi(close: Doubles, period: int = 14, instead: Doubles | None = None) -> Doubles:
    """Wilder's relative strength index, 0 to 100; 50 on a series that has never moved.

    Here and below, `instead` gives each bar the value that it would have if it alone had only that one price.
    """
    result = np.zeros(len(close))
    if len(close) > period:
        moves = np.diff(close)
        gain, loss = (
            exponential_mean(np.append(side[:period].mean(), side[period:]), 1 / period)
            for side in (np.maximum(moves, 0), np.maximum(-moves, 0))
        )
        if instead is not None:
            moves = instead[period + 1 :] - close[period:-1]
            for mean, sign in ((gain, 1), (loss, -1)):
                mean[1:] = (mean[:-1] * (period - 1) + np.maximum(sign * moves, 0)) / period
        result[period:] = 100 * np.divide(gain, gain + loss, out=np.full(len(gain), 0.5), where=gain + loss > 0)
    return result


def cci(high: Doubles, low: Doubles, close: Doubles, period: int = 14, instead: Doubles | None = None) -> Doubles:
    """The commodity channel index of the typical price."""
    result = np.zeros(len(close))
    if len(close) >= period:
        windows = sliding_window_view((high + low + close) / 3, period)
        # Measured from the newest price, a flat window is exactly 0. Its mean could round, and give a CCI of 67.
        newest = windows[:, -1] if instead is None else instead[period - 1 :] * 3 / 3  # rounded as a typical price is
        offsets = windows - newest[:, None]
        offsets[:, -1] = 0
        mean = offsets.mean(axis=1)
        deviation = np.abs(offsets - mean[:, None]).mean(axis=1)
        np.divide(-mean, 0.015 * deviation, out=result[period - 1 :], where=deviation > 0)
    return result


def atr(high: Doubles, low: Doubles, close: Doubles, period: int = 14, instead: Doubles | None = None) -> Doubles:
    """The average true range: a simple mean, where most libraries use Wilder's."""
    result, ranges = np.zeros(len(close)), np.maximum(high[1:], close[:-1]) - np.minimum(low[1:], close[:-1])
    result[1:] = _simple_mean(ranges, period, None if instead is None else np.abs(instead[1:] - close[:-1]))
    return result


def macd(
    close: Doubles, fast: int = 12, slow: int = 26, signal: int = 9, instead: Doubles | None = None
) -> tuple[Doubles, Doubles]:
    """The main line and the signal line. The signal is a simple mean, where most libraries use an exponential one."""
    quick, slowly = (exponential_mean(close, 2 / (period + 1)) for period in (fast, slow))
    if instead is None:
        return quick - slowly, _simple_mean(quick - slowly, signal)
    main = np.zeros(len(close))
    for mean, period, sign in ((quick, fast, 1), (slowly, slow, -1)):
        main[1:] += sign * (mean[:-1] + 2 / (period + 1) * (instead[1:] - mean[:-1]))
    return main, _simple_mean(quick - slowly, signal, main)


def at_first_tick(open_: Doubles, high: Doubles, low: Doubles, close: Doubles) -> Doubles:
    """[bars, 5]: RSI, CCI, ATR and MACD's two lines as each bar opens, when its open is its only price."""
    of_range = (indicator(high, low, close, instead=open_) for indicator in (cci, atr))
    return np.column_stack([rsi(close, instead=open_), *of_range, *macd(close, instead=open_)])


def exponential_mean(values: Doubles, weight: float) -> Doubles:
    """Starts at the first value, then moves towards each new one by `weight` of the distance."""
    return pd.Series(values).ewm(alpha=weight, adjust=False).mean().to_numpy(np.float64, copy=True)


def _simple_mean(values: Doubles, period: int, newest: Doubles | None = None) -> Doubles:
    result = np.zeros(len(values))
    if len(values) >= period:
        windows = sliding_window_view(values, period)
        if newest is not None:
            windows = np.column_stack([windows[:, :-1], newest[period - 1 :]])
        result[period - 1 :] = windows.mean(axis=1)
    return result

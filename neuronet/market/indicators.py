"""RSI, CCI, ATR and MACD by MetaTrader 5's definitions. Series are oldest first, and 0 until first defined."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Series = NDArray[np.float64]


def rsi(close: Series, period: int = 14) -> Series:
    """Wilder's relative strength index, 0 to 100; 50 on a series that has never moved."""
    result = np.zeros(len(close))
    if len(close) > period:
        moves = np.diff(close)
        gain, loss = (
            exponential_mean(np.append(side[:period].mean(), side[period:]), 1 / period)
            for side in (np.maximum(moves, 0), np.maximum(-moves, 0))
        )
        result[period:] = 100 * np.divide(gain, gain + loss, out=np.full(len(gain), 0.5), where=gain + loss > 0)
    return result


def cci(high: Series, low: Series, close: Series, period: int = 14) -> Series:
    """The commodity channel index of the typical price."""
    result = np.zeros(len(close))
    if len(close) >= period:
        windows = sliding_window_view((high + low + close) / 3, period)
        # Measured from the newest price, a flat window is exactly 0. Its mean could round, and give a CCI of 67.
        offsets = windows - windows[:, -1:]
        mean = offsets.mean(axis=1)
        deviation = np.abs(offsets - mean[:, None]).mean(axis=1)
        np.divide(-mean, 0.015 * deviation, out=result[period - 1 :], where=deviation > 0)
    return result


def atr(high: Series, low: Series, close: Series, period: int = 14) -> Series:
    """The average true range: a simple mean, where most libraries use Wilder's."""
    result = np.zeros(len(close))
    result[1:] = _simple_mean(np.maximum(high[1:], close[:-1]) - np.minimum(low[1:], close[:-1]), period)
    return result


def macd(close: Series, fast: int = 12, slow: int = 26, signal: int = 9) -> tuple[Series, Series]:
    """The main line and the signal line. The signal is a simple mean, where most libraries use an exponential one."""
    main = exponential_mean(close, 2 / (fast + 1)) - exponential_mean(close, 2 / (slow + 1))
    return main, _simple_mean(main, signal)


def exponential_mean(values: Series, weight: float) -> Series:
    """Starts at the first value, then moves towards each new one by `weight` of the distance."""
    return pd.Series(values).ewm(alpha=weight, adjust=False).mean().to_numpy(np.float64)


def _simple_mean(values: Series, period: int) -> Series:
    result = np.zeros(len(values))
    if len(values) >= period:
        result[period - 1 :] = sliding_window_view(values, period).mean(axis=1)
    return result

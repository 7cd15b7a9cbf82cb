"""A seeded market that resembles hourly EURUSD, for examples and tests."""

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles
from neuronet.errors import NeuroNetError
from neuronet.market.indicators import exponential_mean

_FIRST_MONDAY = np.datetime64("2023-10-02", "s")
_WEEK_BARS = 5 * 24
_LEVEL = 1.10
_HOURLY_VOLATILITY = 7e-4
_HOURLY_VOLUME = 2000
_DIGITS = 5
_TREND_BARS = 4


def synthetic_bars(count: int, seed: int = 0, signal: float = 0.0) -> pd.DataFrame:
    """Hourly weekday bars from 2023-10-02 on, in the form of `read_bars`. A larger count extends the same market.

    Ranges, volumes and indicators can be forecast. The direction of the price, in effect, cannot, unless a `signal`
    is planted: the correlation of each bar's move with the trend of the few bars before it.
    """
    if count < 1 or seed < 0:
        raise NeuroNetError(f"Cannot make {count} bars from seed {seed}. Use a count from 1 and a seed from 0.")
    if not -1 < signal < 1:
        raise NeuroNetError(f"The signal is {signal}. It is a correlation, so give one between -1 and 1.")
    normal, exponential = np.random.default_rng(seed).spawn(2)
    slow, fast, move, trading = normal.standard_normal((count, 4)).T
    above, below = exponential.standard_exponential((count, 2)).T

    week, hour_of_week = np.divmod(np.arange(count), _WEEK_BARS)
    times = _FIRST_MONDAY + (week * 7 * 24 + hour_of_week) * np.timedelta64(3600, "s")
    hour = hour_of_week % 24
    # A quiet night, the London opening, and the hours that London shares with New York.
    sessions = 0.5 + 0.8 * np.exp(-(((hour - 8) / 2.5) ** 2)) + 1.3 * np.exp(-(((hour - 14) / 3) ** 2))
    activity = sessions * np.exp(0.25 * persistent_noise(slow, 200) + 0.2 * persistent_noise(fast, 8))
    volatility = _HOURLY_VOLATILITY * activity

    trend = np.append(0, persistent_noise(move, _TREND_BARS)[:-1])
    move = np.sqrt(1 - signal**2) * move + signal * trend
    # A pull over years keeps a long series near its level.
    log_close = _decaying_sum(volatility * move, 10_000)
    log_open = np.append(0, log_close[:-1])
    # The extremes of a Brownian bridge from the open to the close.
    middle, change = (log_open + log_close) / 2, log_close - log_open
    log_high = middle + np.sqrt(change**2 + 2 * volatility**2 * above) / 2
    log_low = middle - np.sqrt(change**2 + 2 * volatility**2 * below) / 2

    logs = {"open": log_open, "high": log_high, "low": log_low, "close": log_close}
    columns = {name: np.round(_LEVEL * np.exp(values), _DIGITS) for name, values in logs.items()}
    columns["tick_volume"] = np.ceil(_HOURLY_VOLUME * activity * np.exp(0.15 * trading))
    columns["spread"] = np.where(hour == 22, 14.0, 6.0)  # wider at the daily rollover
    return pd.DataFrame(columns, index=pd.DatetimeIndex(times, name="time"))


def persistent_noise(noise: Doubles, steps: int) -> Doubles:
    """From standard normal noise, a series of variance about 1 that remembers about `steps` steps."""
    return _decaying_sum(noise * np.sqrt(2 / steps), steps)


def _decaying_sum(shocks: Doubles, steps: int) -> Doubles:
    """The sum of the shocks so far, each fading over about `steps` steps."""
    return steps * exponential_mean(np.append(0, shocks), 1 / steps)[1:]

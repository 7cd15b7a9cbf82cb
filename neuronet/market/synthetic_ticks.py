"""Seeded ticks with a planted drift, for examples and tests."""

import numpy as np
import pandas as pd

from neuronet.errors import NeuroNetError
from neuronet.market.synthetic import persistent_noise

_START = np.datetime64("2024-01-01", "ms")
_TICKS = 60  # in a minute
_DRIFT, _NOISE = 2e-4, 5e-5  # deviations of a minute's log return
_MEMORY = 20  # minutes


def synthetic_ticks(minutes: int, seed: int = 0) -> pd.DataFrame:
    """Ticks in the form of `read_ticks`, with a column `drift`: the expected log return of the tick's minute.

    The drift changes every minute and fades over about 20. It is four times as strong as the noise, so unlike a real
    market's it can be measured and forecast.
    """
    if minutes < 1 or seed < 0:
        raise NeuroNetError(f"Cannot make {minutes} minutes from seed {seed}. Use minutes from 1 and a seed from 0.")
    trend, clock, noise = np.random.default_rng(seed).spawn(3)
    drift = np.repeat(_DRIFT * persistent_noise(trend.standard_normal(minutes), _MEMORY), _TICKS)
    milliseconds = np.sort(clock.integers(60_000, size=(minutes, _TICKS))) + 60_000 * np.arange(minutes)[:, None]
    elapsed = np.diff(milliseconds.ravel(), prepend=0) / 60_000
    bid = 1.1 * np.exp(np.cumsum(drift * elapsed + _NOISE * np.sqrt(elapsed) * noise.standard_normal(len(drift))))
    index = pd.DatetimeIndex((_START + milliseconds.ravel().astype("m8[ms]")).astype("datetime64[ns]"), name="time")
    return pd.DataFrame({"bid": bid.round(5), "ask": (bid + 1e-4).round(5), "drift": drift}, index)

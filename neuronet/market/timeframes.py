"""MetaTrader's timeframes, and the merging of ticks or bars into longer bars."""

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.clock import DAY, epoch_seconds

TIMEFRAMES = {
    **{f"M{minutes}": 60 * minutes for minutes in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)},
    **{f"H{hours}": 3600 * hours for hours in (1, 2, 3, 4, 6, 8, 12)},
    "D1": DAY,
}
_REDUCTIONS = {"high": np.maximum, "low": np.minimum, "tick_volume": np.add, "spread": np.minimum}


def timeframe_seconds(timeframe: str) -> int:
    name = str(timeframe).strip().upper().removeprefix("PERIOD_")
    if name not in TIMEFRAMES:
        raise NeuroNetError(f"There is no timeframe {timeframe!r}. Choose from: {', '.join(TIMEFRAMES)}.")
    return TIMEFRAMES[name]


def bar_seconds(times: Integers) -> int:
    """The timeframe of bars that open at these epoch seconds: the commonest step from one to the next."""
    steps, counts = np.unique(np.diff(times), return_counts=True)
    if not len(steps):
        raise NeuroNetError("One bar does not show its timeframe. Give at least two.")
    return int(steps[counts.argmax()])


def merged(rows: pd.DataFrame, seconds: int) -> pd.DataFrame:
    """A bar for each stretch of `seconds` that has rows, which are bars in time order."""
    slots = epoch_seconds(rows) // seconds
    starts = np.flatnonzero(np.append(True, slots[1:] != slots[:-1]))
    ends = np.append(starts[1:], len(slots)) - 1

    def column(name: str) -> Doubles:
        values = rows[name].to_numpy()
        if name in _REDUCTIONS:
            return np.asarray(_REDUCTIONS[name].reduceat(values, starts))
        return values[starts if name == "open" else ends]

    index = pd.DatetimeIndex((slots[starts] * seconds).view("M8[s]"), name="time")
    return pd.DataFrame({name: column(name) for name in rows.columns}, index)

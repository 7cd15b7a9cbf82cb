"""The closed bars that a policy may look at."""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles, Integers
from neuronet.errors import NeuroNetError, suggestion
from neuronet.market.bars import BarSource, read_bars
from neuronet.market.clock import epoch_seconds

_SPARE = 256


def policy_bars(source: BarSource) -> pd.DataFrame:
    """`read_bars`, keeping the other numeric columns of a DataFrame that is indexed by time."""
    bars = read_bars(source)
    if (
        not isinstance(source, pd.DataFrame)
        or not isinstance(source.index, pd.DatetimeIndex)
        or source.columns.nlevels > 1
    ):
        return bars
    own = source.select_dtypes(["number", "bool"]).tz_localize(None)
    new = ~own.columns.duplicated() & ~own.columns.astype(str).str.lower().isin([*bars, "time", "bid", "ask"])
    own = own.loc[~own.index.duplicated(keep="last"), new]
    return bars.join(own.reindex(bars.index).astype(np.float64))


class History:
    """Closed bars, oldest first. It holds a copy of each from the moment it closes, so no later bar is in reach."""

    def __init__(self, bars: pd.DataFrame, keep: int | None = None) -> None:
        self.columns = list(bars.columns)
        self.count = len(bars)  # of all bars so far, kept or not
        self._keep, self._end = keep or sys.maxsize, len(bars)
        self._start = max(self._end - self._keep, 0)
        self._times, self._values = epoch_seconds(bars), bars.to_numpy(np.float64).T
        self._make_room()

    def __len__(self) -> int:
        return self._end - self._start

    def __getitem__(self, column: str) -> Doubles:
        if column not in self._shown:
            raise NeuroNetError(
                f"The bars have no column {column!r}. {suggestion(str(column), map(str, self.columns))}"
            )
        return self._shown[column][self._start : self._end]

    @property
    def time(self) -> Integers:
        """Opening times in seconds since 1970, on the bars' own clock."""
        return self._shown_times[self._start : self._end]

    @property
    def open(self) -> Doubles:
        return self["open"]

    @property
    def high(self) -> Doubles:
        return self["high"]

    @property
    def low(self) -> Doubles:
        return self["low"]

    @property
    def close(self) -> Doubles:
        return self["close"]

    def frame(self, last: int | None = None) -> pd.DataFrame:
        """A copy of the newest `last` bars, or of all, in the form of `read_bars`."""
        rows = slice(self._end - (len(self) if last is None else min(last, len(self))), self._end)
        index = pd.DatetimeIndex(self._times[rows].astype("datetime64[s]"), name="time")
        return pd.DataFrame(self._values[:, rows].T, index, self.columns, copy=True)

    def append(self, time: int, values: Sequence[float] | Doubles) -> None:
        if self._end == len(self._times):
            self._make_room()
        self._times[self._end], self._values[:, self._end] = time, values
        self._end += 1
        self.count += 1
        if self._end - self._start > self._keep:
            self._start += 1

    def _make_room(self) -> None:
        """Moves to new arrays, so that those which a policy has kept never change."""
        kept, spare = slice(self._start, self._end), len(self) + _SPARE
        self._start, self._end = 0, len(self)
        self._times = np.pad(self._times[kept], (0, spare))
        self._values = np.pad(np.ascontiguousarray(self._values[:, kept]), ((0, 0), (0, spare)))
        self._shown_times, values = self._times.view(), self._values.view()
        self._shown_times.flags.writeable = values.flags.writeable = False
        self._shown = dict(zip(self.columns, values, strict=True))

"""Bars from a file or a DataFrame, checked and in one form."""

import logging
import os

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.market.decimals import decimal_mark, read_numbers
from neuronet.market.table import PRICES, Table, file_table, frame_table
from neuronet.market.times import read_times

log = logging.getLogger("neuronet")

BarSource = str | os.PathLike[str] | pd.DataFrame


def read_bars(source: BarSource, *, dayfirst: bool | None = None, decimal: str | None = None) -> pd.DataFrame:
    """Bars, oldest first, indexed by their opening time on the source's own clock.

    The columns are `open`, `high`, `low`, `close` and, where the source has them, `tick_volume` and `spread`,
    all float64. `dayfirst` settles dates like 01/02/2024, and `decimal` ("." or ",") prices like 150,123.
    """
    if decimal not in (None, ".", ","):
        raise NeuroNetError(f"decimal is {decimal!r}. Pass '.' or ','.")
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise NeuroNetError(f"Cannot read bars from a {type(source).__name__}. Pass a path or a DataFrame.")
    table = frame_table(source) if isinstance(source, pd.DataFrame) else file_table(source)
    if table.cells.empty:
        raise NeuroNetError(f"{table.source} has a header but no bars. Export a period that has some.")
    if "symbol" in table.cells:
        symbols = table.cells["symbol"].astype(str)
        table.refuse(symbols != symbols.iloc[0], "symbol", f"follows {symbols.iloc[0]!r}. Keep the bars of one symbol.")

    times = pd.DatetimeIndex(read_times(table, dayfirst).astype("datetime64[s]"), name="time")
    decimal = decimal or decimal_mark(table)
    names = [*PRICES, *(name for name in ("tick_volume", "spread") if _is_filled(table, name))]
    bars = pd.DataFrame({name: read_numbers(table, name, decimal) for name in names}, index=times)

    table.refuse(bars["high"] < bars["low"], "high", "is below the low. Correct the row, or the order of the columns.")
    for name in names[len(PRICES) :]:
        table.refuse(bars[name] < 0, name, "is negative. Correct it or delete the row.")
    return _in_time_order(table, _widened(table, bars))


def epoch_seconds(bars: pd.DataFrame) -> NDArray[np.int64]:
    """The opening times of bars from `read_bars`, in seconds since 1970 on their own clock."""
    return bars.index.to_numpy("datetime64[s]").astype(np.int64)


def _is_filled(table: Table, name: str) -> bool:
    return name in table.cells and bool((table.cells[name].dropna() != "").any())


def _widened(table: Table, bars: pd.DataFrame) -> pd.DataFrame:
    """Stretches each range over its open and close, which some vendors take from another feed."""
    prices = bars[list(PRICES)].to_numpy()
    high, low = prices.max(axis=1), prices.min(axis=1)
    rows = np.flatnonzero((high > bars["high"]) | (low < bars["low"]))
    if len(rows):
        log.warning(
            "%s: the open or close lies outside the range. Bars widened to hold them: %d.",
            table.place(int(rows[0])),
            len(rows),
        )
    return bars.assign(high=high, low=low)


def _in_time_order(table: Table, bars: pd.DataFrame) -> pd.DataFrame:
    # Turning a newest-first file round first makes "the last of a time" the same row either way.
    if np.sign(np.diff(epoch_seconds(bars))).sum() < 0:
        bars = bars.iloc[::-1]
    repeated = bars.index.duplicated(keep="last")
    if repeated.any():
        log.warning(
            "%s repeats times, first %s. Kept the last row of each; rows dropped: %d.",
            table.source,
            bars.index[repeated][0],
            repeated.sum(),
        )
    return bars[~repeated].sort_index()

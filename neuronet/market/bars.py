"""Bars from a file or a DataFrame of bars or ticks, checked and in one form."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from neuronet.arguments import as_names
from neuronet.errors import NeuroNetError
from neuronet.market.clock import SECOND, epoch_seconds
from neuronet.market.columns import PRICES
from neuronet.market.reading.decimals import UNUSABLE
from neuronet.market.reading.records import Records, read_records
from neuronet.market.reading.sources import PathOrFrame, Source, open_source
from neuronet.market.reading.table import Tally
from neuronet.market.ticks import chunks_of, tick_chunks
from neuronet.market.timeframes import TIMEFRAMES, bar_seconds, merged, timeframe_seconds

log = logging.getLogger("neuronet")

BarSource = PathOrFrame

MAX_FILE_BYTES = 2**30
ENOUGH_BARS = 5000
_MOST_DIGITS = 8


def read_bars(
    source: BarSource,
    *,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    timeframe: str | None = None,
    columns: Sequence[str] = (),
) -> pd.DataFrame:
    """Bars, oldest first, indexed by their opening time on the source's own clock.

    The columns are `open`, `high`, `low`, `close` and, where the source has them, `tick_volume` and `spread`,
    all float64. `dayfirst` settles dates like 01/02/2024, and `decimal` ("." or ",") prices like 150,123.
    Ticks, or shorter bars, are merged into bars of `timeframe`, such as "M5": see `bars_from_ticks`.
    `columns` names further columns of numbers to return, with NaN for their blanks.
    """
    opened = open_source(source, list(as_names("columns", columns)))
    if opened.layout.holds_ticks:
        return bars_from_ticks(chunks_of(opened, dayfirst, decimal), timeframe)
    seconds = None if timeframe is None else timeframe_seconds(timeframe)
    opened.limit_size(MAX_FILE_BYTES, "Export a shorter period, or load the file yourself and pass the DataFrame.")
    bars = _in_time_order(opened, _checked(opened, read_records(opened, dayfirst, decimal)))
    if seconds is None:
        return bars
    if len(bars) > 1 and seconds % (step := bar_seconds(epoch_seconds(bars))):
        raise NeuroNetError(
            f"{opened.name} has bars of {step / 60:g} minutes, which do not add up to {timeframe}. "
            "Choose a multiple of that, or give shorter bars or ticks."
        )
    return merged(bars, seconds)


def bars_from_ticks(ticks: pd.DataFrame | Iterable[pd.DataFrame], timeframe: str | None = None) -> pd.DataFrame:
    """Bars of the bid, with the number of ticks and the lowest spread in points, as MetaTrader keeps them.

    `ticks` is a DataFrame, or the chunks of `tick_chunks`. With no `timeframe`, it is the longest of H1, M15 and M5
    that gives `ENOUGH_BARS` bars, or else M1.
    """
    seconds = timeframe_seconds("M1" if timeframe is None else timeframe)
    parts = []
    for chunk in tick_chunks(ticks) if isinstance(ticks, pd.DataFrame) else ticks:
        bid, ask = chunk["bid"].to_numpy(), chunk["ask"].to_numpy()
        columns = dict.fromkeys(PRICES, bid) | {"tick_volume": np.ones(len(bid)), "spread": np.maximum(ask - bid, 0)}
        parts.append(merged(pd.DataFrame(columns, chunk.index, copy=False), seconds))
    bars = merged(pd.concat(parts), seconds)  # a bar may lie across two chunks
    if (digits := price_digits(bars)) is None:
        log.warning("The ticks' prices are not rounded, so the spread cannot be counted in points, and is left out.")
        del bars["spread"]
    else:
        bars["spread"] = (bars["spread"] * 10**digits).round(3)
    if timeframe is None:
        longer = ((name, merged(bars, TIMEFRAMES[name])) for name in ("H1", "M15", "M5"))
        timeframe, bars = next((choice for choice in longer if len(choice[1]) >= ENOUGH_BARS), ("M1", bars))
        log.warning("Made %d %s bars from the ticks. Set timeframe (--timeframe) for others.", len(bars), timeframe)
    return bars


def price_digits(bars: pd.DataFrame) -> int | None:
    """The decimals that the prices use, the last of which is a point, or None if they are not rounded."""
    prices = bars[list(PRICES)].to_numpy()
    return next((n for n in range(_MOST_DIGITS + 1) if np.allclose(prices.round(n), prices, rtol=1e-12, atol=0)), None)


def _checked(source: Source, batches: Iterable[Records]) -> pd.DataFrame:
    parts, blank = [], dict[str, NeuroNetError]()
    widened = Tally("the open or close lies outside the range. Bars widened to hold them: %d.")
    for records in batches:
        table, numbers = records.table, records.numbers
        for name, values in numbers.items():
            if name in PRICES:
                table.refuse(np.isnan(values), name, UNUSABLE)
            elif name in ("tick_volume", "spread"):
                table.refuse(values < 0, name, "is negative. Correct it or delete the row.")
                if name not in blank and np.isnan(values).any():
                    blank[name] = table.error(int(np.isnan(values).argmax()), name, UNUSABLE)
        open_, high, low, close = (numbers[name] for name in PRICES)
        table.refuse(high < low, "high", "is below the low. Correct the row, or the order of the columns.")
        # Some vendors take the open and close from another feed than the range.
        top, bottom = np.maximum(open_, close), np.minimum(open_, close)
        widened.add(table, (top > high) | (bottom < low))
        times = pd.DatetimeIndex(((records.times + SECOND // 2) // SECOND).view("M8[s]"), name="time")
        parts.append(pd.DataFrame(numbers | {"high": np.maximum(high, top), "low": np.minimum(low, bottom)}, times))
    bars = pd.concat(parts)
    if source.layout.assumed and widened.count > len(bars) / 2:
        raise NeuroNetError(
            f"{source.name} has no header, and its numbers are not in the order open, high, low, close. "
            "Add a first line that names the columns."
        )
    for name, error in blank.items():
        if bars[name].notna().any():  # a column with no value at all counts as absent
            raise error
    widened.warn()
    return bars.drop(columns=list(blank))


def _in_time_order(source: Source, bars: pd.DataFrame) -> pd.DataFrame:
    # Turning a newest-first file round first makes "the last of a time" the same row either way.
    if np.sign(np.diff(epoch_seconds(bars))).sum() < 0:
        bars = bars.iloc[::-1]
    repeated = bars.index.duplicated(keep="last")
    if repeated.any():
        log.warning(
            "%s repeats times, first %s. Kept the last row of each; rows dropped: %d.",
            source.name,
            bars.index[repeated][0],
            repeated.sum(),
        )
    return bars[~repeated].sort_index()

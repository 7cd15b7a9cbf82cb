"""Ticks from a file or a DataFrame, checked and in one form."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles
from neuronet.errors import NeuroNetError
from neuronet.market.columns import QUOTES
from neuronet.market.reading.records import Records, read_records
from neuronet.market.reading.sources import PathOrFrame, Source, open_source
from neuronet.market.reading.table import Tally
from neuronet.market.reading.tick_order import Batch, Ticks, in_time_order

CHUNK_TICKS = 200_000
_WIDEST_SPREAD = 0.1  # of the price


def holds_ticks(source: PathOrFrame) -> bool:
    """Whether a file or a DataFrame holds ticks, not bars. Only a file's first lines are read."""
    return open_source(source).layout.holds_ticks


def read_ticks(source: PathOrFrame, *, dayfirst: bool | None = None, decimal: str | None = None) -> pd.DataFrame:
    """Ticks, oldest first, indexed by time on the source's own clock, with float64 `bid` and `ask`.

    A blank bid or ask is the one before it. `dayfirst` settles dates like 01/02/2024, and `decimal` ("." or ",")
    prices like 150,123.
    """
    return pd.concat(chunks_of(open_source(source), dayfirst, decimal, whole=True))


def tick_chunks(
    source: PathOrFrame, *, dayfirst: bool | None = None, decimal: str | None = None
) -> Iterator[pd.DataFrame]:
    """The rows of `read_ticks`, up to `CHUNK_TICKS` at a time, in memory that does not grow with the file."""
    return chunks_of(open_source(source), dayfirst, decimal)


def chunks_of(
    source: Source, dayfirst: bool | None, decimal: str | None, whole: bool = False
) -> Iterator[pd.DataFrame]:
    """With `whole`, all ticks are read before the first is given, so they may come in any order."""
    if not source.layout.holds_ticks:
        raise NeuroNetError(f"{source.name} holds bars, not ticks. Give a file with a bid and an ask for each tick.")
    last, is_empty = np.full(2, np.nan), True
    for ticks in in_time_order(source, _checked(source, read_records(source, dayfirst, decimal)), whole):
        for start in range(0, len(ticks.times), CHUNK_TICKS):
            part = ticks[start : start + CHUNK_TICKS]
            bid, ask = (_filled(side, before) for side, before in zip(part.quotes, last, strict=True))
            last, quoted = np.array([bid[-1], ask[-1]]), slice(np.count_nonzero(np.isnan(bid + ask)), None)
            if len(times := part.times[quoted]):
                is_empty = False
                index = pd.DatetimeIndex(times.view("M8[ns]"), name="time")
                yield pd.DataFrame({"bid": bid[quoted], "ask": ask[quoted]}, index)
    if is_empty:
        raise NeuroNetError(f"{source.name} never has both a bid and an ask. Export ticks with quotes, not trades.")


def _filled(side: Doubles, before: float) -> Doubles:
    changed = ~np.isnan(side)
    return side if changed.all() else np.append(before, side[changed])[np.cumsum(changed)]


def _checked(source: Source, batches: Iterable[Records]) -> Iterator[Batch]:
    sides: tuple[str, ...] = ()
    zeros = Tally("a bid or ask of 0 is no quote, so the one before it stands. Ticks with one: %d.")
    for records in batches:
        for name in QUOTES:
            records.table.refuse(records.numbers[name] < 0, name, "is negative. Correct it or delete the row.")
        sides = sides or _sides(source, records)
        quotes = np.stack([records.numbers[name] for name in sides])
        if (unquoted := quotes == 0).any():
            zeros.add(records.table, unquoted.any(axis=0))
            quotes[unquoted] = np.nan
        yield records.table, Ticks(records.times, quotes)
    zeros.warn()


def _sides(source: Source, records: Records) -> tuple[str, ...]:
    """The columns of the bid and the ask. Without a header, the ask is the one that is mostly higher."""
    bid, ask = (records.numbers[name] for name in QUOTES)
    quoted = (bid > 0) & (ask > 0)
    spread = float(np.median(1 - bid[quoted] / ask[quoted])) if quoted.any() else 0
    if source.layout.assumed and abs(spread) > _WIDEST_SPREAD:
        raise NeuroNetError(
            f"{source.name} has no header, and its numbers are neither the prices of bars nor a bid and an ask. "
            "Add a first line that names the columns."
        )
    if spread < 0 and not source.layout.assumed:
        crossed = int(np.argmax(quoted & (ask < bid)))
        raise records.table.error(crossed, "ask", "is below the bid, as in most rows. Swap the names of the columns.")
    return QUOTES if spread >= 0 else QUOTES[::-1]

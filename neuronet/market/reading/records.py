"""What the readers of bars and of ticks share: from a source's cells to times and numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from neuronet.arguments import require_type
from neuronet.device.tensor import Doubles, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.columns import PRICES
from neuronet.market.reading.decimals import NO_VALUE, decimal_mark, read_numbers
from neuronet.market.reading.sources import Source
from neuronet.market.reading.table import LABELS, Table, Tally, marked
from neuronet.market.reading.times import TimeReader


@dataclass(frozen=True)
class Records:
    table: Table  # for messages
    times: Integers  # nanoseconds since 1970
    numbers: dict[str, Doubles]  # NaN where a cell is blank


def read_records(source: Source, dayfirst: bool | None, decimal: str | None) -> Iterator[Records]:
    """The source's rows in its own order, some at a time."""
    require_type("dayfirst", dayfirst, (bool, np.bool_, type(None)), "True, False or None")
    if decimal not in (None, ".", ","):
        raise NeuroNetError(f"decimal is {decimal!r}. Pass '.' or ','.")
    kind = "tick" if source.layout.holds_ticks else "bar"
    clock, symbol = None, None
    notes = Tally(f"this line holds no {kind}. Lines skipped: %d.")
    unpriced = Tally("this row has no prices. Rows skipped: %d.")
    for table in source.tables():
        if table.notes:
            notes.note(f"{source.name}, line {table.notes[0]}", len(table.notes))
        if kind == "bar" and (closed := _has_no_prices(table)).any():
            unpriced.add(table, closed)
            table = table.without(closed)
        if not len(table):
            continue
        if "symbol" in table.cells:
            symbol = symbol or table.text("symbol", 0)
            _refuse_other_symbols(table, symbol)
        clock = clock or TimeReader(source, table, dayfirst)
        times, decimal = clock.read(table), decimal or decimal_mark(table)
        names = [name for name in table.cells if name not in LABELS]
        yield Records(table, times, {name: read_numbers(table, name, decimal) for name in names})
    if clock is None:
        raise NeuroNetError(f"{source.name} has a header but no {kind}s. Export a period that has some.")
    notes.warn()
    unpriced.warn()


def _has_no_prices(table: Table) -> NDArray[np.bool_]:
    """Yahoo lists holidays, and pandas' resample weekends, as bars without prices."""
    missing = np.ones(len(table), bool)
    for cells in (table.cells[name] for name in PRICES):
        if missing.any():
            words = marked(pc.is_in(cells, pa.array(NO_VALUE))) if pa.types.is_string(cells.type) else False
            missing &= marked(cells.is_null()) | words
    return missing


def _refuse_other_symbols(table: Table, symbol: str) -> None:
    symbols = table.cells["symbol"].cast(pa.string())
    if pc.any(pc.not_equal(symbols, symbol)).as_py() and symbol:
        others = marked(pc.not_equal(pc.utf8_trim_whitespace(symbols), symbol))
        table.refuse(others, "symbol", f"follows {symbol!r}. Keep the rows of one symbol.")

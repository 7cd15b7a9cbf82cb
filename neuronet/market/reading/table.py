"""A stretch of rows from a file or a DataFrame, with their cells as they were written."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from neuronet.device.tensor import Integers
from neuronet.errors import NeuroNetError
from neuronet.market.columns import PRICES, QUOTES

log = logging.getLogger("neuronet")

LABELS = ("date", "time", "symbol")  # the columns that are not numbers


@dataclass(frozen=True)
class Table:
    """Cells by column. They are text, with null for a blank, but for a DataFrame's numbers and timestamps."""

    source: str
    cells: dict[str, pa.Array]
    rows: Integers  # the number that a message gives each row
    separator: str | None = None  # None for a DataFrame
    notes: tuple[int, ...] = ()  # lines of words that were left out

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def prices(self) -> tuple[str, ...]:
        return PRICES if "open" in self.cells else QUOTES

    def text(self, column: str, position: int) -> str:
        value = self.cells[column][position].as_py()
        return "" if value is None else str(value).strip()

    def place(self, position: int) -> str:
        return f"{self.source}, {'line' if self.separator else 'row'} {self.rows[position]}"

    def without(self, dropped: NDArray[np.bool_]) -> "Table":
        cells = {name: column.filter(pa.array(~dropped)) for name, column in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[~dropped])

    def error(self, position: int, column: str, complaint: str) -> NeuroNetError:
        return NeuroNetError(f"{self.place(position)}: the {column} {self.text(column, position)[:40]!r} {complaint}")

    def refuse(self, bad: ArrayLike, column: str, complaint: str) -> None:
        """Raises an error about the first row marked `bad`, if there is one."""
        rows = np.flatnonzero(bad)
        if len(rows):
            others = f" The same goes for at least {len(rows) - 1:,} more." if len(rows) > 1 else ""
            raise self.error(int(rows[0]), column, complaint + others)


@dataclass
class Tally:
    """Counts rows across tables, for one warning that says where the first was. `message` takes the count."""

    message: str
    count: int = 0
    first: str = ""

    def add(self, table: Table, rows: NDArray[np.bool_]) -> None:
        if rows.any():
            self.note(table.place(int(rows.argmax())), int(rows.sum()))

    def note(self, place: str, count: int) -> None:
        self.first, self.count = self.first or place, self.count + count

    def warn(self) -> None:
        if self.count:
            log.warning("%s: " + self.message, self.first, self.count)


def marked(flags: pa.Array) -> NDArray[np.bool_]:
    """Arrow's flags as NumPy's. A blank cell is not marked."""
    return np.asarray(flags.fill_null(False))

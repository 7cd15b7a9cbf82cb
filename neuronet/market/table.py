"""Finds the columns of bars in a text file or a DataFrame, and leaves their cells as they are."""

import csv
import io
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuronet.errors import NeuroNetError

log = logging.getLogger("neuronet")

MAX_FILE_BYTES = 256 * 2**20
PRICES = ("open", "high", "low", "close")

# Each column's headings, best first: an MT5 export has both <TICKVOL> and <VOL>.
_HEADINGS = {
    "date": ("date", "dtyyyymmdd", "day"),
    "time": ("time", "datetime", "timestamp", "opentime", "gmttime", "localtime", "timeutc", "datetimeutc"),
    "open": ("open", "openprice", "o"),
    "high": ("high", "highprice", "h"),
    "low": ("low", "lowprice", "l"),
    "close": ("close", "closeprice", "c", "closelast", "last"),
    "tick_volume": ("tickvolume", "tickvol", "volume", "vol", "v"),
    "spread": ("spread",),
    "symbol": ("symbol", "ticker"),
}
_KNOWN = {heading for headings in _HEADINGS.values() for heading in headings}
# The comma and the space come last, since both also occur inside cells.
_SEPARATORS = "\t;|, "
_HEAD_LINES = 100
_NUMBER = re.compile(r"[-+]?\d[\d.,'\s]*")
_CLOCK = re.compile(r"\d\d?:\d\d.*")


@dataclass(frozen=True)
class Table:
    """Cells under the names of `_HEADINGS`, indexed by the number that a message gives their row."""

    source: str
    cells: pd.DataFrame
    separator: str | None = None  # None for a DataFrame

    def place(self, position: int) -> str:
        return f"{self.source}, {'line' if self.separator else 'row'} {self.cells.index[position]}"

    def refuse(self, bad: ArrayLike, column: str, complaint: str) -> None:
        """Raises an error about the first row marked `bad`, if there is one."""
        rows = np.flatnonzero(bad)
        if len(rows):
            value = str(self.cells[column].iloc[rows[0]])[:40]
            others = f" The same goes for {len(rows) - 1:,} more." if len(rows) > 1 else ""
            raise NeuroNetError(f"{self.place(int(rows[0]))}: the {column} {value!r} {complaint}{others}")


def frame_table(frame: pd.DataFrame) -> Table:
    """The table of a DataFrame, whose times are in a column or in its index."""
    source = "The DataFrame"
    headings = [str(heading) for heading in frame.columns.get_level_values(0)]
    columns = {name: frame.iloc[:, i].reset_index(drop=True) for name, i in _find_columns(source, headings).items()}
    if "date" not in columns and "time" not in columns:
        if isinstance(frame.index, pd.RangeIndex):
            raise NeuroNetError(f"{source} has no times. Index it by time, or add a column named 'time'.")
        columns["time"] = pd.Series(frame.index.to_flat_index())
    return Table(source, pd.DataFrame(columns))


def file_table(path: str | os.PathLike[str]) -> Table:
    """The table of a delimited text file, less its titles, notes and empty rows."""
    source, text = os.fspath(path), _read_text(Path(path))
    separator, skipped, headings = _find_layout(source, text)
    columns = _find_columns(source, headings)
    if "date" not in columns and "time" not in columns:
        # pandas leaves the heading of its index empty, and yfinance calls it "Price".
        if _plain(headings[0]) not in ("", "price", "index"):
            raise NeuroNetError(f"{source} has no times among {_listed(headings)}. Name their column 'time'.")
        columns["time"] = 0

    rows = _split_rows(source, text, separator, skipped, len(headings))
    cells = pd.DataFrame({name: rows[position] for name, position in columns.items()})
    label = cells["date" if "date" in cells else "time"]
    repeated_header = cells["open"] == headings[columns["open"]]
    cells = cells[~repeated_header & (label != "Ticker")]  # yfinance's second header line

    unpriced = label.loc[cells.index[(cells[list(PRICES)] == "").all(axis=1)]]
    notes = unpriced[~unpriced.str[:1].str.isdigit()]
    if (worded := notes[~notes.isin(["", "Date", "Datetime"])]).size:
        log.warning("%s: skipped lines that hold no bar: %d, first line %d.", source, len(worded), worded.index[0])
    return Table(source, cells.drop(notes.index), separator)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise NeuroNetError(f"Cannot read {path}: {error.strerror}. Give the path of a file of bars.") from error
    if len(data) > MAX_FILE_BYTES:
        raise NeuroNetError(
            f"{path} is larger than the limit of {MAX_FILE_BYTES / 2**20:g} MiB. "
            "Export a shorter period, or load the file yourself and pass the DataFrame."
        )
    text = charset_normalizer.from_bytes(data).best()
    if text is None:
        raise NeuroNetError(f"{path} is not a text file. Unpack it if it is an archive, or save it as CSV.")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def _find_layout(source: str, text: str) -> tuple[str, int, list[str]]:
    """The separator, the number of lines above the first bar, and a heading for each column."""
    lines = text[:100_000].split("\n")[:_HEAD_LINES]
    for separator in _SEPARATORS:
        above: list[str] = []
        for number, line in enumerate(lines):
            row = line.split() if separator == " " else next(csv.reader([line], delimiter=separator))
            row = [cell.strip() for cell in row]
            if sum(_plain(cell) in _KNOWN | {"bid", "ask"} for cell in row) >= 3:
                return separator, number + 1, row
            if len(row) > len(PRICES) and sum(bool(_NUMBER.fullmatch(cell)) for cell in row) >= len(PRICES):
                # A full row of words above the bars is a header that we cannot read: its order may be any.
                has_header = sum(map(bool, above)) > len(PRICES) and separator != " "
                return separator, number, above if has_header else _assumed_headings(source, row, separator)
            above = row if any(row) else above
    raise NeuroNetError(
        f"{source} has no bars in its first {_HEAD_LINES} lines. Expected rows of time, open, high, low and close, "
        "as MetaTrader 5 writes under View > Symbols > Bars > Export Bars."
    )


def _assumed_headings(source: str, row: list[str], separator: str) -> list[str]:
    """MetaTrader's order of columns, for a file that has no header."""
    when = ["date", "time"] if _CLOCK.fullmatch(row[1]) else ["time"]
    numbers = sum(map(bool, row[len(when) :]))
    if numbers > 7:
        raise NeuroNetError(
            f"{source} has no header, and more columns than MetaTrader writes. "
            "Add a first line that names them, with time, open, high, low and close among the names."
        )
    # Only the bar export is known to end with the spread; other programs put the real volume there.
    is_export = numbers == 7 and (len(when) == 2 or separator == "\t")
    return [*when, *PRICES, "tick_volume", "real_volume", "spread" if is_export else "other"][: len(row)]


def _find_columns(source: str, headings: list[str]) -> dict[str, int]:
    plain = [_plain(heading) for heading in headings]
    columns = {}
    for name, spellings in _HEADINGS.items():
        found = next((spelling for spelling in spellings if spelling in plain), None)
        if found is None:
            continue
        if name in PRICES and plain.count(found) > 1:
            raise NeuroNetError(f"{source} has {plain.count(found)} {name} columns. Keep those of one symbol.")
        columns[name] = plain.index(found)
    if missing := [name for name in PRICES if name not in columns]:
        remedy = "It holds ticks: export bars instead" if "bid" in plain else "Add or rename columns to match"
        raise NeuroNetError(f"{source} has no {', '.join(missing)} column among {_listed(headings)}. {remedy}.")
    return columns


def _split_rows(source: str, text: str, separator: str, skipped: int, width: int) -> pd.DataFrame:
    """Text cells by position, indexed by line number."""
    # Empty lines stand in for the skipped ones, so that the parser counts the file's own lines.
    body = "\n" * (skipped + 1) + "".join(text.split("\n", skipped)[skipped:])
    spare = 8  # spreadsheets pad rows with empty cells
    try:
        rows = pd.read_csv(
            io.BytesIO((separator.join(map(str, range(width + spare))) + body).encode()),
            sep=r"\s+" if separator == " " else separator,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            header=None,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        reason = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) - 1), str(error).split(": ")[-1].strip())
        raise NeuroNetError(f"{source} cannot be split into columns: {reason}. Check its quotes.") from error
    overlong = rows.index[(rows.iloc[:, width:].to_numpy() != "").any(axis=1)]
    if len(overlong):
        raise NeuroNetError(
            f"{source}, line {overlong[0]}: there are more cells than the {width} columns. "
            "Remove the extra ones; a file with decimal commas needs semicolons or tabs between its cells."
        )
    return rows


def _plain(heading: str) -> str:
    """`<TICKVOL>`, `Tick Vol` and `tick_vol (lots)` are one heading."""
    return re.sub(r"\(.*\)|[\W_]", "", heading.lower())


def _listed(headings: list[str]) -> str:
    return ", ".join(repr(heading[:30]) for heading in headings[:15]) or "its columns"

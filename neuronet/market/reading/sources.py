"""Cuts a text file or a DataFrame into tables, so that a file of any length is read in little memory."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path, reading
from neuronet.market.reading.layout import HEAD_LINES, Layout, file_layout, find_columns, split_line
from neuronet.market.reading.table import LABELS, Table, marked

PathOrFrame = FilePath | pd.DataFrame

BLOCK_CHARACTERS = 4 * 2**20
MAX_LINE_CHARACTERS = 100_000
_HEAD_BYTES = 2**16
# Unicode, and the code pages of Windows.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030"]
_ENCODINGS += [f"cp{page}" for page in (874, 932, 949, 950, *range(1250, 1259))]
_TOTAL = r"^\s*(total|sum|average|mean)"
_NUMBER = r"^[^A-Za-z]*\d[^A-Za-z]*([eE][-+]?\d+)?$"


class Source(ABC):
    name: str
    layout: Layout
    size: int = 0  # of a file, in bytes

    @abstractmethod
    def tables(self) -> Iterator[Table]:
        """The rows from first to last. Each call starts anew."""

    def limit_size(self, limit: int, remedy: str) -> None:
        if self.size > limit:
            raise NeuroNetError(f"{self.name} is larger than the limit of {limit / 2**30:g} GiB. {remedy}")


def open_source(source: PathOrFrame, extras: Sequence[str] = ()) -> Source:
    """`extras` names columns to read besides the usual ones."""
    if isinstance(source, pd.DataFrame):
        return _Frame(source, extras)
    if isinstance(source, str | os.PathLike):
        return _File(as_path(source), extras)
    raise NeuroNetError(f"Cannot read bars or ticks from a {type(source).__name__}. Pass a path or a DataFrame.")


class _Frame(Source):
    """A DataFrame, whose times are in a column or in its index."""

    def __init__(self, frame: pd.DataFrame, extras: Sequence[str]) -> None:
        self.name = "The DataFrame"
        if isinstance(frame.index, pd.MultiIndex):
            frame = frame.reset_index(allow_duplicates=True)
        headings = [str(heading) for heading in frame.columns.get_level_values(0)]
        self.layout = Layout(headings, find_columns(self.name, headings)).including(self.name, extras)
        columns = {name: frame.iloc[:, position] for name, position in self.layout.columns.items()}
        if isinstance(frame.index, pd.DatetimeIndex):
            columns.pop("date", None)  # users derive such columns from the index
            columns["date" if "time" in columns else "time"] = pd.Series(frame.index)
        elif "date" not in columns and "time" not in columns:
            if isinstance(frame.index, pd.RangeIndex):
                raise NeuroNetError(f"{self.name} has no times. Index it by time, or add a column named 'time'.")
            columns["time"] = pd.Series(frame.index)
        cells = {name: self._cells(name, column) for name, column in columns.items()}
        self._table = Table(self.name, cells, np.arange(len(frame)))

    def tables(self) -> Iterator[Table]:
        yield self._table

    @staticmethod
    def _cells(name: str, column: pd.Series) -> pa.Array:
        if name in LABELS:
            if pd.api.types.is_datetime64_any_dtype(column):
                return pa.array(pd.DatetimeIndex(column).tz_localize(None).to_numpy())
        elif pd.api.types.is_any_real_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
            return pa.array(column.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
        return pa.array(column.astype(str).to_numpy(object), pa.string(), mask=column.isna().to_numpy())


class _File(Source):
    """A delimited text file, less its titles, notes and empty rows."""

    def __init__(self, path: Path, extras: Sequence[str]) -> None:
        self.name, self._path = str(path), path
        with reading(path) as file:
            head, self.size = file.read(_HEAD_BYTES), path.stat().st_size
        end = (head.rfind(b"\n") + 1) // 2 * 2  # of a line, at an even length: inside no character
        # At the library's own threshold, made for prose, rows of numbers and signs can count as no text.
        match = charset_normalizer.from_bytes(head[: end or None], cp_isolation=_ENCODINGS, threshold=10).best()
        if match is None or "\0\0" in str(match)[:100]:
            raise NeuroNetError(f"{path} is not a text file. Unpack it if it is an archive, or save it as CSV.")
        self._encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
        with self._open(newline="") as text:
            lines = [text.readline(MAX_LINE_CHARACTERS + 1) for _ in range(HEAD_LINES)]
        self._limit_lines(lines)
        self.layout = file_layout(self.name, [line.rstrip("\r\n") for line in lines]).including(self.name, extras)
        self._start = sum(map(len, lines[: self.layout.skipped]))

    def tables(self) -> Iterator[Table]:
        first = self.layout.skipped + 1
        for block in self._blocks():
            columns = self._split_evenly(block) or self._split_by_line(block, first)
            rows = np.arange(first, first + len(columns[0]))
            cells = dict(zip(self.layout.columns, columns, strict=True))
            yield _without_notes(Table(self.name, cells, rows, self.layout.separator), self.layout)
            first += len(rows)

    def _blocks(self) -> Iterator[bytes]:
        """Whole lines in UTF-8. Their ends stay as they are: translating them takes as long as splitting the cells."""
        with self._open(newline="\n") as text:
            text.read(self._start)
            block = text.read(BLOCK_CHARACTERS)
            while more := text.read(BLOCK_CHARACTERS):
                end = max(block.rfind("\n"), block.rfind("\r", -MAX_LINE_CHARACTERS, -1)) + 1
                self._limit_lines([rest := block[end:]])
                if end:
                    yield block[:end].encode()
                block = rest + more
            if block:
                yield block.encode()

    @contextmanager
    def _open(self, newline: str) -> Iterator[TextIO]:
        with reading(self._path) as file, io.TextIOWrapper(file, self._encoding, "replace", newline) as text:
            yield text

    def _limit_lines(self, lines: list[str]) -> None:
        if max(map(len, lines)) > MAX_LINE_CHARACTERS:
            raise NeuroNetError(
                f"{self.name} has a line of more than {MAX_LINE_CHARACTERS:,} characters. "
                "Save it as CSV, with one bar or tick a line."
            )

    def _split_evenly(self, block: bytes) -> list[pa.Array] | None:
        """The fast way, for a block whose lines are empty or have as many cells as its first."""
        separator, named = self.layout.separator, len(self.layout.headings)
        top = block[:MAX_LINE_CHARACTERS].lstrip(b"\r\n").partition(b"\n")[0].partition(b"\r")[0]
        names = [str(position) for position in range(len(split_line(top.decode(errors="replace"), separator)))]
        if len(names) < named or separator == " ":
            return None
        wanted = [names[position] for position in self.layout.columns.values()]
        try:
            table = csv.read_csv(
                pa.py_buffer(block),
                csv.ReadOptions(column_names=names),
                csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                csv.ConvertOptions(
                    include_columns=list({*wanted, *names[named:]}),
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        is_overlong = any(table[name].null_count < len(table) for name in names[named:])
        has_open_quote = b'"' in block and len(table) != len(block.splitlines())
        return None if is_overlong or has_open_quote else [table[name].combine_chunks() for name in wanted]

    def _split_by_line(self, block: bytes, first: int) -> list[pa.Array]:
        lines, width = [line.decode() for line in block.splitlines()], len(self.layout.headings)
        self._limit_lines(lines)
        columns: dict[int, list[str | None]] = {position: [] for position in self.layout.columns.values()}
        for number, line in enumerate(lines, first):
            row = split_line(line, self.layout.separator)
            if len(row) > width and any(row[width:]):
                raise NeuroNetError(
                    f"{self.name}, line {number}: there are more cells than the {width} columns. "
                    "Remove the extra ones; a file with decimal commas needs semicolons or tabs between its cells."
                )
            for position, column in columns.items():
                column.append(row[position] or None if position < len(row) else None)
        return [pa.array(columns[position], pa.string()) for position in self.layout.columns.values()]


def _without_notes(table: Table, layout: Layout) -> Table:
    """Drops the lines that have neither a time nor a price: empty ones, repeated headers, remarks and totals."""
    label = table.cells["date" if "date" in table.cells else "time"]
    undated = ~marked(pc.and_(pc.greater_equal(label, "0"), pc.less(label, ":")))  # not starting with a digit
    if not undated.any():
        return table
    notes = undated.copy()
    for name in table.prices:
        notes[notes] = ~marked(pc.match_substring_regex(table.cells[name].filter(pa.array(notes)), _NUMBER))
    totals = marked(pc.match_substring_regex(label.filter(pa.array(undated)), _TOTAL, ignore_case=True))
    notes[undated] |= totals
    words = pc.utf8_trim(label.filter(pa.array(notes)), " \t\ufeff")
    is_remark = marked(pc.invert(pc.is_in(words, pa.array([None, "", "Ticker", "Date", "Datetime", *layout.headings]))))
    return replace(table.without(notes), notes=tuple(table.rows[notes][is_remark].tolist()))

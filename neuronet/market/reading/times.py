"""Reads the times of bars and ticks, on their source's own clock.

Libraries that take every spelling read one cell at a time, and the fast ones need to be told the format. But a column
has few *shapes* (its texts with every digit made 0), so a pattern is matched once for each shape, and NumPy then reads
the fields of all its rows from the same places.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from neuronet.device.tensor import Integers
from neuronet.market.clock import DAY, SECOND
from neuronet.market.reading.sources import Source
from neuronet.market.reading.table import Table

Characters = NDArray[np.uint8]  # [rows, bytes], of cells that have one shape

_NO_TIME = np.iinfo(np.int64).min
_YEARS = range(1800, 2250)
_MONTH_STARTS = np.arange(str(_YEARS.start), f"{_YEARS.stop}-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)
_MONTHS = (b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec")
_SPREADSHEET_1970 = 25569
_SHAPE = bytes.maketrans(b"123456789", b"000000000")

_TIME_OF_DAY = (
    rb"(?P<hour>\d\d?)(?P<mark>[:.]?)(?P<minute>\d\d)"
    rb"(?:(?P=mark)(?P<second>\d\d)(?:(?:[.,:]|(?=(?:\d{3}){1,2}(?!\d)))(?P<fraction>\d{1,9})\d*)?)?"
    rb"[^\w:.+-]*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt|[a-z]{1,3}t)?\s*(?:[-+]\d\d?:?(?:\d\d)?)?"
)
_MONTH = rb"(?:" + b"|".join(_MONTHS) + rb")[a-z]*"
_SPELT_DATE = (
    rb"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(?P<a>\d{4}|\d\d?|%s)(?:st|nd|rd|th)?[^\w:]+"
    rb"(?P<b>\d\d?|%s)(?:st|nd|rd|th)?[^\w:]+(?P<c>\d{4}|\d\d?)(?!\d)[^\w:]*" % (_MONTH, _MONTH)
)
_COMPACT_DATE = rb"(?P<a>\d{4})(?P<b>\d\d)(?P<c>\d\d)\s*"
_DATES = [
    re.compile(rb"\s*%s(?:[t_]?%s)?\s*" % (date, _TIME_OF_DAY), re.IGNORECASE) for date in (_SPELT_DATE, _COMPACT_DATE)
]
_CLOCK = re.compile(rb"\s*%s\s*" % _TIME_OF_DAY, re.IGNORECASE)
# Twelve digits that start with a century are a date and a time; eight, fourteen or seventeen always are.
_EPOCH = re.compile(
    rb"\s*(?!(?:19|20)\d{10}\b)(?P<whole>\d{9,10}|\d{12,13}|\d{15,16}|\d{18,19})(?:[.,](?P<fraction>\d{1,9})\d*)?\s*"
)
_SPREADSHEET_DAY = re.compile(rb"\s*(?P<whole>\d{5})(?:[.,](?P<fraction>\d{1,12})\d*)?\s*")
_LONGEST = 80

_DAMAGED = "is not a time. Write it like 2024.01.31 13:00, or delete the row."
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+|\d{5}[.,]\d+|\d\d:\d\d[.,]\d")


class TimeReader:
    """Reads the tables of one source. The first shows how its columns are written, so that all are read alike."""

    def __init__(self, source: Source, first: Table, dayfirst: bool | None) -> None:
        self._source, self._dayfirst = source, dayfirst
        self._clock_digits = _clock_digits(first) if "date" in first.cells and "time" in first.cells else None
        self._dates = "time" if "time" in first.cells and self._clock_digits is None else "date"
        self._longest = _longest(first.cells[self._dates])

    def read(self, table: Table) -> Integers:
        """A time for each row. An offset from UTC is dropped, not applied."""
        times = _read_times(table.cells[self._dates], lambda: self._order, self._longest)
        asked = f" It was read with the {'day' if self._dayfirst else 'month'} first, as asked."
        _refuse_damaged(table, self._dates, times, "" if self._dayfirst is None else asked)
        if self._clock_digits is not None:
            since_midnight = _read_clocks(table.cells["time"], self._clock_digits)
            _refuse_damaged(table, "time", since_midnight)
            return times - times % (DAY * SECOND) + since_midnight
        if not (times % (DAY * SECOND)).any() and len(times) > 2 * len(np.unique(times)):
            raise table.error(
                int(np.argmin(np.diff(times) != 0)),
                self._dates,
                "has no time of day, and most dates have several rows. Add the times in a column named 'time'.",
            )
        return times

    @cached_property
    def _order(self) -> str:
        """The order of dates like 01/02/2024, which may take the source's later rows to settle."""
        if self._dayfirst is not None:
            return "dmy" if self._dayfirst else "mdy"
        name, orders, doubt = self._dates, ["dmy", "mdy", "ymd"], None
        for table in filter(len, self._source.tables()):
            if self._source.layout.from_dukascopy and re.match(r"\d\d\.\d\d\.\d{4}", table.text(name, 0)):
                return "dmy"
            readings = {order: _read_times(table.cells[name], partial(str, order), self._longest) for order in orders}
            faults = {order: _faults(times) for order, times in readings.items()}
            orders = [order for order in orders if faults[order] == min(faults.values())]
            if len(orders) == 1:
                return orders[0]
            if not doubt and (differ := np.flatnonzero(readings[orders[0]] != readings[orders[-1]])).size:
                doubt = table.error(
                    int(differ[0]),
                    name,
                    "fits more than one order of day, month and year, and no other date settles it. "
                    "Pass dayfirst=True or dayfirst=False (--day-first or --month-first).",
                )
        if doubt:
            raise doubt
        return orders[0]


def _faults(times: Integers) -> tuple[int, int]:
    """What speaks against an order: dates that are none, then a year that changes as often as a day would."""
    years = times[times != _NO_TIME].view("M8[ns]").astype("M8[Y]")
    return len(times) - len(years), int(np.count_nonzero(years[1:] != years[:-1]))


def _longest(column: pa.Array) -> int:
    return (pc.max(pc.binary_length(column)).as_py() or 0) if pa.types.is_string(column.type) else 0


def _clock_digits(table: Table) -> int | None:
    """None unless the column holds times of day. Those like 000100 lose zeros as numbers: their digits, else 0."""
    clocks = table.cells["time"]
    if not (longest := _longest(clocks)):
        return None
    digits = next((count for count in (2, 4, 6, 9) if count >= longest), 0) if table.text("time", 0).isdigit() else 0
    # The first cell may be the damaged one.
    return digits if (_read_clocks(clocks[:10], digits) != _NO_TIME).any() else None


def _refuse_damaged(table: Table, name: str, times: Integers, remark: str = "") -> None:
    damaged = times == _NO_TIME
    if damaged.any():
        rounded = _ROUNDED.fullmatch(table.text(name, int(damaged.argmax())))
        lost = "has lost digits in a spreadsheet. Export the data again, and use the file as it comes."
        table.refuse(damaged, name, lost if rounded else _DAMAGED + remark)


def _read_times(column: pa.Array, order: Callable[[], str], longest: int) -> Integers:
    """`_NO_TIME` for a cell that is none. `order` is asked only about dates that leave it open."""
    if pa.types.is_timestamp(column.type):
        stamps = column.to_numpy(zero_copy_only=False)
        plausible = (stamps >= np.datetime64(str(_YEARS.start))) & (stamps < np.datetime64(str(_YEARS.stop)))
        times: Integers = np.where(plausible, stamps.astype("M8[ns]").view(np.int64), _NO_TIME)
        return times

    def read(characters: Characters) -> Integers | None:
        text = characters[0].tobytes()
        if match := _EPOCH.fullmatch(text):
            return _epoch_times(characters, match)
        if match := _SPREADSHEET_DAY.fullmatch(text):
            return _spreadsheet_times(characters, match, longest)
        if match := _DATES[0].fullmatch(text) or _DATES[1].fullmatch(text):
            days = _days(characters, match, order)
            clocks = _since_midnight(characters, match) if match["hour"] else 0
            return np.where((days == _NO_TIME) | (clocks == _NO_TIME), _NO_TIME, days * (DAY * SECOND) + clocks)
        return None

    return _by_shape(column, read)


def _by_shape(column: pa.Array, read: Callable[[Characters], Integers | None]) -> Integers:
    times = np.full(len(column), _NO_TIME)
    for rows, characters in _shapes(column.fill_null("")):
        if (values := read(characters)) is not None:
            times[rows] = values
    return times


def _shapes(column: pa.Array) -> Iterator[tuple[slice | Integers, Characters]]:
    _, offsets, buffer = column.buffers()
    starts = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    data, starts = buffer[starts[0] : starts[-1]].to_pybytes(), starts - starts[0]
    characters, shapes, widths = np.frombuffer(data, np.uint8), data.translate(_SHAPE), np.diff(starts)
    if 0 < widths[0] <= _LONGEST and (widths == widths[0]).all() and shapes == shapes[: widths[0]] * len(column):
        yield slice(None), characters.reshape(len(column), -1)
        return
    shaped = pa.Array.from_buffers(pa.binary(), len(column), [None, pa.py_buffer(starts), pa.py_buffer(shapes)])
    codes = shaped.dictionary_encode().indices.to_numpy()
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        if 0 < (width := widths[rows[0]]) <= _LONGEST:
            yield rows, np.lib.stride_tricks.sliding_window_view(characters, width)[starts[rows]]


def _field(characters: Characters, match: re.Match[bytes], name: str) -> Integers:
    """The number in a group of the match, for every row: 0 if the group is absent, and a month's for its name."""
    if (text := match[name] or b"").isalpha():
        return np.full(len(characters), _MONTHS.index(text[:3].lower()) + 1)
    number: Integers = np.zeros(len(characters), np.int64 if len(text) > 9 else np.int32)
    for place in range(*match.span(name)):
        number *= 10
        number += characters[:, place] - ord("0")
    return number.astype(np.int64, copy=False)


def _fraction(characters: Characters, match: re.Match[bytes], whole: int) -> Integers:
    """The digits after the decimal mark, as parts of `whole`, which is a power of ten."""
    digits, scale = _field(characters, match, "fraction"), int(10 ** len(match["fraction"] or b""))
    return digits * (whole // scale) if whole >= scale else digits // (scale // whole)


def _epoch_times(characters: Characters, match: re.Match[bytes]) -> Integers:
    """Counts of seconds, milliseconds, microseconds or nanoseconds: their lengths tell them apart."""
    unit = SECOND // int(1000 ** (len(match["whole"]) // 3 - 3))
    times = _field(characters, match, "whole") * unit + _fraction(characters, match, unit)
    return np.where(times > 0, times, _NO_TIME)  # past the year 2262, they overflow


def _spreadsheet_times(characters: Characters, match: re.Match[bytes], longest: int) -> Integers:
    """Days since 1899. Eight decimals hold milliseconds; with fewer, a time must be a bar's, on a whole minute."""
    seconds = (_field(characters, match, "whole") - _SPREADSHEET_1970) * DAY
    milliseconds = seconds * 1000 + (_fraction(characters, match, 10**12) * DAY + SECOND // 2) // SECOND
    if longest >= len("45292.04166667"):
        return milliseconds * 10**6
    minutes = (milliseconds + 30_000) // 60_000
    return np.where(np.abs(milliseconds - minutes * 60_000) < 1000, minutes * 60 * SECOND, _NO_TIME)


def _days(characters: Characters, match: re.Match[bytes], order: Callable[[], str]) -> Integers:
    if match["a"].isalpha():
        roles = "mdy"
    elif len(match["a"]) == 4:
        roles = "ymd"
    else:
        roles = "dmy" if match["b"].isalpha() else order()
    year, month, day = (_field(characters, match, "abc"[roles.index(role)]) for role in "ymd")
    if len(match["abc"[roles.index("y")]]) == 2:
        year += np.where(year < 69, 2000, 1900)  # as strptime has it
    valid = (year >= _YEARS.start) & (year < _YEARS.stop) & (month >= 1) & (month <= 12) & (day >= 1)
    months = ((year - _YEARS.start) * 12 + month - 1) * valid
    days = _MONTH_STARTS[months] + day - 1
    return np.where(valid & (days < _MONTH_STARTS[months + 1]), days, _NO_TIME)


def _read_clocks(column: pa.Array, digits: int) -> Integers:
    def read(characters: Characters) -> Integers | None:
        match = _CLOCK.fullmatch(characters[0].tobytes())
        return _since_midnight(characters, match) if match else None

    return _by_shape(pc.ascii_lpad(column, digits, "0") if digits else column, read)


def _since_midnight(characters: Characters, match: re.Match[bytes]) -> Integers:
    hour, minute, second = (_field(characters, match, name) for name in ("hour", "minute", "second"))
    valid = (hour <= (12 if match["half"] else 23)) & (minute < 60) & (second < 60)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == b"p")
    since = (hour * 3600 + minute * 60 + second) * SECOND + _fraction(characters, match, SECOND)
    return np.where(valid, since, _NO_TIME)

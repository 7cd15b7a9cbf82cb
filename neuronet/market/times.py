"""Reads the times of a table of bars, on the table's own clock."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuronet.market.table import Table

DAY = 86400

# Date formats, once punctuation has become spaces.
_UNAMBIGUOUS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",)
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*"

_CLOCK_START = re.compile(r"[ T_](?=\d\d?:\d\d|\d{6}Z?$)|(?<=^\d{8})(?= ?\d{4}(?:\d\d)?$)")
_CLOCK = re.compile(
    r"(?P<hour>\d\d?):?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT)?(?:[-+]\d\d?:?(?:\d\d)?)?",
    re.IGNORECASE,
)
# Twelve digits that start with a century are a date and a time; eight or fourteen always are.
_EPOCH = r"(?!(?:19|20)\d{10}$)(?:\d{9,10}|\d{12,13}|\d{15,16}|\d{18,19})(?:\.\d+)?"
_SPREADSHEET_DAY = r"\d{5}(?:[.,]\d+)?"
_SPREADSHEET_1970 = 25569

_DAMAGED = "is not a time. Write it like 2024.01.31 13:00, or delete the row if it is not a bar."
_ROUNDED = "has lost digits in a spreadsheet. Export the bars again, and use the file as it comes."


def read_times(table: Table, dayfirst: bool | None) -> NDArray[np.int64]:
    """Seconds since 1970 for each row. An offset from UTC is dropped, not applied."""
    cells = table.cells
    if "date" in cells and "time" in cells and _is_clock(cells["time"]):
        days = _read_column(table, "date", dayfirst) // DAY
        clocks = _clock_seconds(cells["time"].astype(str))
        table.refuse(np.isnan(clocks), "time", _DAMAGED)
        return days * DAY + clocks.astype(np.int64)
    return _read_column(table, "time" if "time" in cells else "date", dayfirst)


def _is_clock(column: "pd.Series[str]") -> bool:
    """Whether a column holds times of day alone. Its first cell may be the damaged one."""
    return not np.isnan(_clock_seconds(column.head(10).astype(str))).all()


def _read_column(table: Table, name: str, dayfirst: bool | None) -> NDArray[np.int64]:
    column = table.cells[name]
    table.refuse(column.isna(), name, _DAMAGED)
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.DatetimeIndex(column).tz_localize(None).to_numpy("datetime64[s]").astype(np.int64)

    # A date column repeats itself, so each distinct text is read once.
    codes, distinct = pd.factorize(column)
    texts = pd.Series([str(text).strip() for text in distinct], dtype=object)
    head = texts.head(10)
    if head.str.fullmatch(_EPOCH).any():
        seconds = _epoch_seconds(texts)
    elif head.str.fullmatch(_SPREADSHEET_DAY).any():
        seconds = _spreadsheet_seconds(texts)
    else:
        parts = [[*_CLOCK_START.split(text, maxsplit=1), "0:00"] for text in texts]
        date_codes, dates = pd.factorize(np.array([part[0] for part in parts], object))
        days, ambiguous = _date_seconds(pd.Series(dates), dayfirst)
        table.refuse(
            ambiguous[date_codes][codes] & (np.cumsum(ambiguous[date_codes][codes]) == 1),
            name,
            "fits more than one order of day, month and year, and no other date settles it. "
            "Pass dayfirst=True or dayfirst=False (--day-first or --month-first).",
        )
        seconds = days[date_codes] + _clock_seconds(pd.Series([part[1] for part in parts], dtype=object))

    if (damaged := np.isnan(seconds)).any():
        if re.fullmatch(r"[\d.,]+(E\+\d+)?", first := texts[damaged].iloc[0]) and re.search(r"E|^\d{5}[.,]", first):
            table.refuse(damaged[codes], name, _ROUNDED)
        order = "" if dayfirst is None else f" It was read with the {'day' if dayfirst else 'month'} first, as asked."
        table.refuse(damaged[codes], name, _DAMAGED + order)
    return seconds[codes].astype(np.int64)


def _epoch_seconds(texts: "pd.Series[str]") -> NDArray[np.float64]:
    """Counts of seconds, milliseconds, microseconds or nanoseconds: their sizes tell them apart."""
    counts = texts.where(texts.str.fullmatch(_EPOCH), "nan").to_numpy(np.float64)
    thousands = (np.log10(np.maximum(counts, 1e8)) - 8) // 3
    return np.asarray(np.round(counts / 1000**thousands))


def _spreadsheet_seconds(texts: "pd.Series[str]") -> NDArray[np.float64]:
    """Days since 1899. Bars open on whole minutes, so a time that misses one was rounded too far."""
    days = texts.where(texts.str.fullmatch(_SPREADSHEET_DAY), "nan").str.replace(",", ".").to_numpy(np.float64)
    seconds = (days - _SPREADSHEET_1970) * DAY
    rounded = np.round(seconds / 60) * 60
    return np.where(np.abs(seconds - rounded) < 1, rounded, np.nan)


def _date_seconds(dates: "pd.Series[str]", dayfirst: bool | None) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each date's midnight, NaN if it has none, and whether another order of its fields would do as well."""
    words = dates.str.replace(_WEEKDAY, "", regex=True).str.replace(r"[-./,\s]+", " ", regex=True).str.strip()
    orders = [_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST] if dayfirst is None else [_DAY_FIRST if dayfirst else _MONTH_FIRST]
    certain = _fill_dates(np.full(len(words), np.nan), words, _UNAMBIGUOUS)
    readings = np.array([_fill_dates(certain, words, order) for order in orders])
    failures = np.isnan(readings).sum(axis=1)
    return readings[failures.argmin()], (readings[failures == 0] != readings[failures.argmin()]).any(axis=0)


def _fill_dates(seconds: NDArray[np.float64], words: "pd.Series[str]", formats: tuple[str, ...]) -> NDArray[np.float64]:
    seconds = seconds.copy()
    for date_format in formats:
        # strptime would also take seven digits for a date, and "today".
        unread = np.isnan(seconds) & words.str.fullmatch(r"\d{8}|\w+ \w+ \w+").to_numpy(bool)
        dates = pd.to_datetime(words[unread], format=date_format, errors="coerce")
        plausible = dates.where(dates.dt.year.between(1800, 2250))
        seconds[unread] = (plausible - pd.Timestamp(0).as_unit("s")).dt.total_seconds()
    return seconds


def _clock_seconds(clocks: "pd.Series[str]") -> NDArray[np.float64]:
    codes, distinct = pd.factorize(clocks, use_na_sentinel=False)
    return np.array([_since_midnight(str(clock)) for clock in distinct])[codes]


def _since_midnight(clock: str) -> float:
    match = _CLOCK.fullmatch(clock.strip())
    if not match or (hour := int(match["hour"])) > (12 if match["half"] else 23):
        return np.nan
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    return hour * 3600 + int(match["minute"]) * 60 + int(match["second"] or 0)

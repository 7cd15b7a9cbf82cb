"""Works out which column of a table of bars or ticks holds what, and where a file's rows start."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from neuronet.errors import NeuroNetError
from neuronet.market.columns import PRICES, QUOTES
from neuronet.market.reading.table import LABELS

HEAD_LINES = 100

# Each column's headings, best first: an MT5 export has both <TICKVOL> and <VOL>, and copy_ticks time and time_msc.
_HEADINGS = {
    "date": ("date", "dtyyyymmdd", "tradedate", "day"),
    "time": (
        *("timemsc", "time", "datetime", "timestamp", "opentime", "gmttime", "localtime", "timeutc", "datetimeutc"),
        *("utc", "ratedatetime", "transactiontime", "timeofday"),
    ),
    **{name: (name, f"{name}price", name[0], f"bid{name}", f"{name}bid") for name in PRICES[:3]},
    "close": ("close", "closeprice", "c", "bidclose", "closebid", "closelast", "last", "price"),
    "tick_volume": ("tickvolume", "tickvol", "tickqty", "volume", "vol", "v"),
    "spread": ("spread",),
    "bid": ("bid", "bidprice", "bidquote", "bestbid", "bestbidprice", "ratebid"),
    "ask": ("ask", "askprice", "askquote", "bestask", "bestaskprice", "rateask", "offer"),
    "symbol": ("symbol", "ticker", "pair", "currencypair", "instrument"),
}
_KNOWN = {heading for headings in _HEADINGS.values() for heading in headings}
_DUKASCOPY = {"gmttime", "localtime", "askvolume", "bidvolume"}
# The comma and the space come last, since both also occur inside cells.
_SEPARATORS = "\t;|, "
_NUMBER = re.compile(r"[-+]?[$€£¥]?\d[\d.,'\s]*([eE][-+]?\d+)?")
_DATED = re.compile(r"\d{5}|\d+\W+\w+\W+\d\d|[a-zA-Z]{3}\W+\d+\W+\d\d")
_CLOCK = re.compile(r"\d\d?:\d\d.*")
_MILLISECONDS = re.compile(r":\d\d:\d\d\.0*[1-9]|\d{8} \d{6}0*[1-9]")
_BINANCE_COLUMNS = 12


@dataclass(frozen=True)
class Layout:
    headings: list[str]
    columns: dict[str, int]  # positions, under the names of `_HEADINGS`
    assumed: bool = False  # the file has no header
    separator: str = ""
    skipped: int = 0  # lines down to the header

    @property
    def holds_ticks(self) -> bool:
        return "open" not in self.columns

    @property
    def from_dukascopy(self) -> bool:
        return not _DUKASCOPY.isdisjoint(map(_plain, self.headings))

    def including(self, source: str, names: Sequence[str]) -> "Layout":
        """With further columns of numbers, found by these names in any letter case."""
        columns = dict(self.columns)
        for name in names:
            if self.holds_ticks or name in LABELS:
                raise NeuroNetError(f"Cannot add the column {name!r} of {source}: only numbers beside bars can be.")
            if name in columns:
                continue
            found = [n for n, heading in enumerate(self.headings) if heading == name]
            found = found or [
                n for n, heading in enumerate(self.headings) if heading.strip("<>").lower() == name.lower()
            ]
            if len(found) != 1:
                raise NeuroNetError(
                    f"{source} has {len(found) or 'no'} columns named {name!r} among {_listed(self.headings)}. "
                    "Name one that it has once."
                )
            columns[name] = found[0]
        return replace(self, columns=columns)


def find_columns(source: str, headings: list[str]) -> dict[str, int]:
    """The columns of bars or, failing those, of ticks. The times may be missing."""
    plain = [_plain(heading) for heading in headings]
    columns = {}
    for name, spellings in _HEADINGS.items():
        found = next((spelling for spelling in spellings if spelling in plain), None)
        if found is not None:
            columns[name] = plain.index(found)
    are_ticks = not all(name in columns for name in PRICES) and any(name in columns for name in QUOTES)
    prices, others = (QUOTES, ()) if are_ticks else (PRICES, ("tick_volume", "spread"))
    if missing := [name for name in prices if name not in columns]:
        raise NeuroNetError(
            f"{source} has no {', '.join(missing)} column among {_listed(headings)}. "
            "Add or rename columns: bars need open, high, low and close, and ticks bid and ask."
        )
    for name in prices:
        if (count := plain.count(plain[columns[name]])) > 1:
            raise NeuroNetError(f"{source} has {count} {name} columns. Keep those of one symbol.")
    return {name: columns[name] for name in ("date", "time", *prices, *others, "symbol") if name in columns}


def file_layout(source: str, lines: list[str]) -> Layout:
    """The layout of a file that starts with these lines."""
    separator = _separator(lines)
    rows = [split_line(line, separator) for line in lines]
    first = next((number for number, row in enumerate(rows) if _is_record(row)), len(rows))
    known = [sum(_plain(cell) in _KNOWN for cell in row) for row in rows[:first]]
    record = rows[first] if first < len(rows) else []
    if max(known, default=0) >= 2:
        header = max(range(first), key=lambda number: (known[number], number))
        headings, skipped, assumed = rows[header], header + 1, False
    elif not record:
        raise NeuroNetError(
            f"{source} has no bars or ticks in its first {HEAD_LINES} lines. Expected rows of time, open, high, low "
            "and close, or of time, bid and ask, as MetaTrader 5 exports them under View > Symbols. "
            "Unpack an archive, and save any other kind of file as CSV."
        )
    else:
        # A full row of words above the records is a header that we cannot read: its order may be any.
        above = next((row for row in reversed(rows[:first]) if any(row)), [])
        words = sum(bool(cell) and not any(map(str.isdigit, cell)) for cell in above)
        assumed = separator == " " or words < min(sum(map(bool, record)), len(PRICES) + 1)
        headings = _assumed_headings(source, record, lines[first:], separator) if assumed else above
        # A row that is damaged past recognition is still to be read, and refused.
        damaged = (n for n, row in enumerate(rows[:first]) if len(row) == len(record) and _DATED.search(lines[n]))
        skipped = next(damaged, first)

    columns = find_columns(source, headings)
    if "date" not in columns and "time" not in columns:
        # pandas leaves the heading of its index empty, yfinance calls it "Price", and Dukascopy after the time zone.
        index = next((n for n, name in enumerate(headings) if _plain(name) == "price" and n != columns.get("close")), 0)
        if index in columns.values() or (record and len("".join(record[index : index + 1])) < len("20240131")):
            raise NeuroNetError(f"{source} has no times among {_listed(headings)}. Name their column 'time'.")
        columns["time"] = index
    return Layout(headings, columns, assumed, separator, skipped)


def split_line(line: str, separator: str) -> list[str]:
    """A line's cells. A quote that is left open ends with the line, so it cannot swallow the rows below."""
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _separator(lines: list[str]) -> str:
    """The separator of a typical record: titles and notes would mislead the sniffer."""
    dated = sorted(filter(_DATED.search, lines), key=lambda line: sum(map(str.isdigit, line)))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        typical = dated[len(dated) // 2] if dated else max(lines, key=len, default="")
        return sniffer.sniff(typical[:1000], _SEPARATORS).delimiter
    except csv.Error:
        return ","


def _is_record(row: list[str]) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
    return numbers >= 2 and sum(cell.isalpha() for cell in row) <= numbers and any(map(_DATED.search, row))


def _assumed_headings(source: str, row: list[str], lines: list[str], separator: str) -> list[str]:
    """The columns of the programs that write no header: MetaTrader, HistData, TrueFX and Binance."""
    leading = ["symbol"] if row[0][:1].isalpha() and not _DATED.search(row[0]) else []
    date, after = row[len(leading)], row[len(leading) + 1]
    # 230100 could be a price too, but then its date would not come again.
    has_clock = _CLOCK.fullmatch(after) or (len(date) == 8 and after.isdigit() and date in "".join(lines[1:]))
    leading += ["date", "time"] if has_clock else ["time"]
    values = row[len(leading) :]
    numbers = sum(map(bool, values))
    if len(row) == _BINANCE_COLUMNS and row[0].isdigit() and row[6].isdigit() and len(row[0]) == len(row[6]):
        names = [*PRICES, "volume"]
    elif numbers > 7:
        raise NeuroNetError(
            f"{source} has no header, and more columns than MetaTrader writes. "
            "Add a first line that names them, with time, open, high, low and close among the names."
        )
    elif numbers < len(PRICES) or any(map(_MILLISECONDS.search, lines)):
        names = list(QUOTES)
    else:
        # Only the bar export is known to end with the spread; other programs put the real volume there.
        is_export = numbers == 7 and ("date" in leading or separator == "\t")
        names = [*PRICES, "tick_volume", "real_volume", "spread" if is_export else ""]
    return [*leading, *names, *[""] * len(row)][: len(row)]


def _plain(heading: str) -> str:
    """`<TICKVOL>`, `Tick Vol` and `tick_vol (lots)` are one heading."""
    return re.sub(r"\([^()]*\)|[\W_]", "", heading.lower())


def _listed(headings: list[str]) -> str:
    return ", ".join(repr(heading[:30]) for heading in headings[:30]) or "its columns"

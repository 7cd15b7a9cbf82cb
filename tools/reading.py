"""Times the reading of large bar and tick files, beside plain `pandas.read_csv`, and prints a table.

pandas only splits the cells: it leaves the times as text, and neither checks nor fills anything.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from neuronet.market.bars import read_bars
from neuronet.market.features import features
from neuronet.market.ticks import read_ticks, tick_chunks
from tools.process import Cost, cost_of, in_new_process

# The header, and a row whose {fields} are those of `_fields`.
TICK_FORMATS = {
    "MT5": (
        "<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>",
        "{Y}.{m}.{d}\t{H}:{M}:{S}.{f}\t{new_bid}\t{new_ask}\t\t\t6",
    ),
    "Dukascopy": ("Gmt time,Ask,Bid,AskVolume,BidVolume", "{d}.{m}.{Y} {H}:{M}:{S}.{f},{ask},{bid},2.33,1.58"),
    "HistData": ("", "{Y}{m}{d} {H}{M}{S}{f},{bid}0,{ask}0,0"),
    "TrueFX": ("", "EUR/USD,{Y}{m}{d} {H}:{M}:{S}.{f},{bid},{ask}"),
}
BAR_FORMATS = {
    "MT5": (
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>",
        "{Y}.{m}.{d}\t{H}:{M}:{S}\t{bid}\t{ask}\t{bid}\t{ask}\t1{f}\t0\t12",
    ),
    "Dukascopy": ("Gmt time,Open,High,Low,Close,Volume", "{d}.{m}.{Y} {H}:{M}:{S}.000,{bid},{ask},{bid},{ask},41.5"),
    "Spreadsheet": ("Time;Open;High;Low;Close;Volume", "{m}/{d}/{Y} {H}:{M};{comma};{comma};{comma};{comma};1.{f}"),
}
_ROWS_AT_ONCE = 500_000


def write_file(path: Path, header: str, row: str, milliseconds: NDArray[np.int64]) -> None:
    """A random walk around EURUSD's price, at these times after a 13th, which no reader can take for a month."""
    random = np.random.default_rng(0)
    bids = 110_000 + np.cumsum(random.integers(-1, 2, len(milliseconds)))
    asks = bids + random.integers(4, 7, len(bids))
    with path.open("wb") as file:
        file.write(f"{header}\r\n".encode() if header else b"")
        for start in range(0, len(bids), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            fields = _fields(milliseconds[part], bids[part], asks[part])
            pieces = [fields.get(piece, piece) for piece in f"{row}\r\n".replace("}", "{").split("{")]
            file.write("".join(pc.binary_join_element_wise(*pieces, "").to_pylist()).encode())


def _fields(milliseconds: NDArray[np.int64], bids: NDArray[np.int64], asks: NDArray[np.int64]) -> dict[str, pa.Array]:
    stamps = pa.array(np.datetime64("2024-01-13", "ms") + milliseconds.view("m8[ms]")).cast(pa.string())
    spans = {"Y": (0, 4), "m": (5, 7), "d": (8, 10), "H": (11, 13), "M": (14, 16), "S": (17, 19), "f": (20, 23)}
    fields = {name: pc.utf8_slice_codeunits(stamps, *span) for name, span in spans.items()}
    for name, points in (("bid", bids), ("ask", asks)):
        fields[name] = pc.binary_replace_slice(pa.array(points).cast(pa.string()), 1, 1, ".")
        fields[f"new_{name}"] = pc.if_else(np.diff(points, prepend=0) != 0, fields[name], "")
    return fields | {"comma": pc.replace_substring(fields["bid"], ".", ",")}


def _plain_pandas(path: Path) -> int:
    with path.open() as file:
        line = file.readline()
    separator = next(mark for mark in "\t;," if mark in line)
    header = 0 if "time" in line.lower() else None
    return len(pd.read_csv(path, sep=separator, header=header, decimal="," if separator == ";" else "."))


JOBS: dict[str, Callable[[Path], object]] = {
    "pandas.read_csv": _plain_pandas,
    "read_bars": read_bars,
    "features(read_bars)": lambda path: features(read_bars(path)),
    "tick_chunks": lambda path: sum(map(len, tick_chunks(path))),
    "read_ticks": read_ticks,
    "read_bars(timeframe='M1')": lambda path: read_bars(path, timeframe="M1"),
}


def _measure(job: str, path: Path) -> Cost:
    """By name, since a lambda cannot go to another process."""
    return cost_of(JOBS[job], path)


def _report(label: str, path: Path, jobs: list[str]) -> None:
    for job in jobs:
        wall, processor, peak = in_new_process(_measure, job, path)
        figures = f"{wall:.2f} | {processor:.2f} | {peak / 2**20:.0f}"
        print(f"| {label}, {path.stat().st_size / 1e6:.0f} MB | `{job}` | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bars", type=int, default=1_000_000, help="in each bar file; 0 for none")
    parser.add_argument("--ticks", type=int, default=10_000_000, help="in each tick file; 0 for none")
    options = parser.parse_args()
    gaps = np.random.default_rng(0).exponential(500, options.ticks).astype(np.int64)
    print("| File | Call | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "market.csv")
        for kind, formats, times, jobs in (
            ("bars", BAR_FORMATS, np.arange(options.bars) * 60_000, list(JOBS)[1:3]),
            ("ticks", TICK_FORMATS, np.cumsum(gaps), list(JOBS)[3:]),
        ):
            for name, (header, row) in formats.items() if len(times) else ():
                write_file(path, header, row, times)
                _report(f"{len(times):,} {name} {kind}", path, ["pandas.read_csv", *jobs])


if __name__ == "__main__":
    main()

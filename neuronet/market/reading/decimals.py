"""Reads the numbers of a table, with a decimal point or a decimal comma."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neuronet.device.tensor import Doubles
from neuronet.market.reading.table import Table, marked

_SAMPLE_ROWS = 1000
_LARGEST = 1e18  # its square still fits in float32
_DECORATION = r"[\s\pZ'\x{2019}\p{Sc}]"  # spaces, apostrophes and currency signs
_THOUSANDS_COMMAS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_MULTIPLES = {"K": "e3", "M": "e6", "B": "e9"}
NO_VALUE = ("null", "NaN", "nan", "NA", "N/A", "#N/A", "-")
UNUSABLE = "is not a usable number. Correct it or delete the row."


def decimal_mark(table: Table) -> str:
    """The mark that most of the first prices use."""
    commas, points = [], 0
    for name in table.prices:
        if pa.types.is_string(table.cells[name].type):
            for row, price in enumerate(_undecorated(table.cells[name][:_SAMPLE_ROWS]).fill_null("").to_pylist()):
                points += price.rfind(".") > price.rfind(",")
                if price.rfind(",") > price.rfind("."):
                    commas.append((row, name, price))
    if not all(_THOUSANDS_COMMAS.fullmatch(price) for _, _, price in commas):
        return "," if len(commas) > points else "."
    if points or not commas:
        return "."
    # 150,123 is a price of USDJPY, or of an index. Semicolons are what decimal commas come with.
    if table.separator != ";":
        raise table.error(
            *commas[0][:2],
            "may have a decimal comma or a thousands comma. Pass decimal=',' or decimal='.' (--decimal), "
            "or save the file with decimal points and no grouping.",
        )
    return ","


def read_numbers(table: Table, name: str, decimal: str) -> Doubles:
    """NaN for a blank cell and, in a column other than the prices, for `NO_VALUE`. Other words are refused."""
    cells = table.cells[name]
    numbers = _plain_numbers(cells, decimal)
    if numbers is None:
        cells = _undecorated(cells)
        numbers = _spelt_numbers(cells, decimal)
    values: Doubles = numbers.to_numpy(zero_copy_only=False)
    unusable = ~(np.abs(values) < _LARGEST)
    if unusable.any():
        if name not in table.prices and pa.types.is_string(cells.type):
            unusable &= ~marked(pc.is_in(cells, pa.array(NO_VALUE)))
        table.refuse(unusable & marked(cells.is_valid()), name, UNUSABLE)
    return values


def _plain_numbers(cells: pa.Array, decimal: str) -> pa.Array | None:
    if decimal == "," and pa.types.is_string(cells.type):
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        # A failing cast words an error for every cell, so a few go first.
        cells[:10].cast(pa.float64())
        return cells.cast(pa.float64())
    return None


def _undecorated(cells: pa.Array) -> pa.Array:
    bare = pc.replace_substring_regex(cells, _DECORATION, "")
    return pc.if_else(pc.equal(bare, ""), None, bare)


def _spelt_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Numbers that may have grouped thousands, or be written like 1.5K; null for what is none."""
    thousands = "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+)"
    number = rf"^[-+]?({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][-+]?\d+|[KMB])?$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
    for old, new in {thousands: "", decimal: ".", **_MULTIPLES}.items():
        cells = pc.replace_substring(cells, old, new)
    return cells.cast(pa.float64())

"""Reads the numbers of a table of bars, with a decimal point or a decimal comma."""

import re

import numpy as np
from numpy.typing import NDArray

from neuronet.market.table import PRICES, Table

_SAMPLE_ROWS = 1000
_LARGEST = 1e18  # its square still fits in float32
_DECORATION = re.compile(r"[\s'\u2019$€£¥]")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?![\d{mark}]).*") for mark in ".,"}


def decimal_mark(table: Table) -> str:
    """The mark that most of the first prices use."""
    sample = table.cells[list(PRICES)].head(_SAMPLE_ROWS).to_numpy()
    prices = [_DECORATION.sub("", price) for price in sample.ravel() if isinstance(price, str)]
    commas = [price for price in prices if price.rfind(",") > price.rfind(".")]
    points = [price for price in prices if price.rfind(".") > price.rfind(",")]
    if not all(map(_GROUPED[","].fullmatch, commas)):
        return "," if len(commas) > len(points) else "."
    if points or not commas:
        return "."
    # 150,123 is a price of USDJPY, or of an index. Semicolons are what decimal commas come with.
    if table.separator != ";":
        for name in PRICES:
            has_comma = table.cells[name].astype(str).str.contains(",").to_numpy(bool)
            table.refuse(
                has_comma & (np.cumsum(has_comma) == 1),
                name,
                "may have a decimal comma or a thousands comma. "
                "Pass decimal=',' or decimal='.', or save the file with decimal points and no grouping.",
            )
    return ","


def read_numbers(table: Table, name: str, decimal: str) -> NDArray[np.float64]:
    cells = table.cells[name].to_numpy()
    numbers = _plain_numbers(cells) if decimal == "." else None
    if numbers is None:
        numbers = np.array([_spelt_number(cell, decimal) for cell in cells])
    table.refuse(~(np.abs(numbers) < _LARGEST), name, "is not a usable number. Correct it or delete the row.")
    return numbers


def _plain_numbers(cells: NDArray[np.generic]) -> NDArray[np.float64] | None:
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        return None


def _spelt_number(cell: object, decimal: str) -> float:
    """A number that may have grouped thousands or a currency sign; NaN if it is none."""
    text = str(cell)
    if isinstance(cell, str):
        text, thousands = _DECORATION.sub("", text), "," if decimal == "." else "."
        if thousands in text and not _GROUPED[thousands].fullmatch(text):
            return np.nan
        text = text.replace(thousands, "").replace(decimal, ".")
    try:
        return float(text)
    except ValueError:
        return np.nan

"""Periods of whole days, written `2024-01-01:2025-06-30`."""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError

_DATE = re.compile(r"(\d{4})[-./](\d\d?)[-./](\d\d?)")


@dataclass(frozen=True)
class Period:
    """The days from `start` to `end`, both included, on the bars' own clock."""

    start: date
    end: date

    def __post_init__(self) -> None:
        if self.end < self.start:
            raise NeuroNetError(f"The period {self} ends before it starts. Put the earlier date first.")

    def __str__(self) -> str:
        return f"{self.start}:{self.end}"

    def bars(self, times: NDArray[np.int64]) -> range:
        """The numbers of the bars that open in the period, given all bars' times in epoch seconds."""
        edges = np.array([self.start, self.end], "datetime64[D]") + np.array([0, 1], "timedelta64[D]")
        return range(*np.searchsorted(times, edges.astype("datetime64[s]").astype(np.int64)))


def parse_period(text: str) -> Period:
    """Reads `FIRST:LAST`. Dates are year first, with hyphens or with MetaTrader's dots."""
    matches = [match for part in text.split(":") if (match := _DATE.fullmatch(part.strip()))]
    if len(matches) != 2 or text.count(":") != 1:
        raise NeuroNetError(f"{text!r} is not a period. Write its first and last day, like 2024-01-01:2025-06-30.")
    days = []
    for match in matches:
        try:
            days.append(date(*map(int, match.groups())))
        except ValueError as error:
            raise NeuroNetError(
                f"The period {text!r} names {match[0]}, which is not in the calendar. Write year-month-day."
            ) from error
    return Period(*days)

"""Periods of whole days, written `2024-01-01:2025-06-30`, or between times, `2024-01-01T08:00:2024-01-01T16:00`."""

import calendar
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np

from neuronet.arguments import require_type
from neuronet.device.tensor import Integers
from neuronet.errors import NeuroNetError
from neuronet.market.clock import DAY

_MOMENT = r"\s*(\d{4}[-./]\d\d?[-./]\d\d?(?:[Tt ]\d\d?:\d\d(?::\d\d)?)?)\s*"
_PERIOD = re.compile(f"{_MOMENT}:{_MOMENT}")
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Period:
    """From `start` to `end`, on the bars' own clock. An end that is a date is included; one that is a time is not."""

    start: date
    end: date

    def __post_init__(self) -> None:
        if self.span[1] <= self.span[0]:
            raise NeuroNetError(f"The period {self} ends before it starts. Put the earlier date first.")

    @classmethod
    def between(cls, first: int, stop: int) -> "Period":
        """The period with this `span`, in dates where they can say it."""
        return cls(starting(first), ending(stop))

    def __str__(self) -> str:
        return f"{self.start.isoformat()}:{self.end.isoformat()}"

    @property
    def span(self) -> tuple[int, int]:
        """Its first second since 1970, and the first after it."""
        first, end = (calendar.timegm(moment.timetuple()) for moment in (self.start, self.end))
        return first, end + (0 if isinstance(self.end, datetime) else DAY)

    def bars(self, times: Integers) -> range:
        """The numbers of the bars that open in the period, given all bars' times in epoch seconds."""
        return range(*np.searchsorted(times, self.span))


def starting(first: int) -> date:
    """How a period that begins at this second names its start."""
    moment = _EPOCH + timedelta(seconds=int(first))
    return moment if first % DAY else moment.date()


def ending(stop: int) -> date:
    """How a period that stops before this second names its end."""
    return starting(stop if stop % DAY else stop - DAY)


def parse_period(text: str) -> Period:
    """Reads `FIRST:LAST`. Dates are year first, with hyphens or with MetaTrader's dots, and may have a time."""
    require_type("A period", text, str, "text such as '2024-01-01:2025-06-30'")
    if not (match := _PERIOD.fullmatch(text)):
        raise NeuroNetError(
            f"{text!r} is not a period. Write its first and last day, like 2024-01-01:2025-06-30, "
            "or two times, like 2024-01-01T08:00:2024-01-01T16:00."
        )
    return Period(*(_moment(part, text) for part in match.groups()))


def as_period(period: Period | str | None) -> Period | None:
    return period if period is None or isinstance(period, Period) else parse_period(period)


def _moment(part: str, text: str) -> date:
    year, month, day, *clock = map(int, re.findall(r"\d+", part))
    try:
        if not clock:
            return date(year, month, day)
        if clock[0] == 24 and not any(clock[1:]):
            return datetime(year, month, day) + timedelta(days=1)
        return datetime(year, month, day, clock[0], clock[1], sum(clock[2:]))
    except (ValueError, OverflowError) as error:
        raise NeuroNetError(
            f"The period {text!r} names {part}, which is not in the calendar. Write year-month-day."
        ) from error

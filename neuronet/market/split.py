"""Chooses and checks the periods of training, validation and test."""

import logging

import numpy as np

from neuronet.device.tensor import Integers
from neuronet.errors import NeuroNetError
from neuronet.market.clock import DAY
from neuronet.market.periods import Period, ending, starting

log = logging.getLogger("neuronet")

TEST_SHARE, TICKS_TEST_SHARE = 0.15, 0.3  # tick files are short
VALIDATION_SHARE = 0.15  # of the training period

_LONG_WEEKEND = 4 * DAY
_DAYS_ENOUGH = 10  # for defaults in whole days to waste little


class Timeline:
    """The bars' opening times, and where periods may be cut: at midnight, or at any bar if there are few days."""

    def __init__(self, times: Integers, warm_up: int) -> None:
        self.times, self.warm_up = times, warm_up
        self._grain = DAY if times[-1] - times[0] >= _DAYS_ENOUGH * DAY else int(np.diff(times).min(initial=DAY))
        self.stop = self.cut(-1) + self._grain
        self.whole = Period.between(self.cut(0), self.stop)
        self.earliest = self.cut(min(warm_up, len(times)) - 1) + self._grain

    def cut(self, bar: int) -> int:
        """The last cut before a bar opens."""
        return int(self.times[bar]) - int(self.times[bar]) % self._grain

    def last_part(self, share: float, least: int = 1) -> Period:
        count = max(round(share * (len(self.times) - self.warm_up)), least)
        return Period.between(self.cut(-count), self.stop)

    def require(self, **needed: int) -> None:
        """`needed` has the bars that each use takes, beyond the warm-up."""
        if len(self.times) < self.warm_up + sum(needed.values()):
            uses = " and ".join(f"{count} to {use}" for use, count in needed.items())
            raise NeuroNetError(
                f"The {len(self.times):,} bars of {self.whole} are too few: it takes {self.warm_up} to warm up the "
                f"indicators, {uses}. Export a longer history."
            )

    def check(self, name: str, period: Period, least: int = 1) -> range:
        """The bars of a period that has enough of them, and enough before it."""
        bars = self.holding(name, period)
        if bars.start < self.warm_up:
            raise NeuroNetError(
                f"The {name} period {period} has {bars.start} bars before it, and needs {self.warm_up} to warm up the "
                f"indicators. Start it on {starting(self.earliest)} or later, or export a longer history."
            )
        if len(bars) < least:
            raise NeuroNetError(
                f"The {name} period {period} holds {len(bars)} bars, and needs {least}. "
                f"Make it longer; the bars cover {self.whole}."
            )
        if period.span[1] - self.stop > _LONG_WEEKEND:
            log.warning("The %s period %s is cut short: the bars end on %s.", name, period, self.whole.end)
        return bars

    def holding(self, name: str, period: Period) -> range:
        if not (bars := period.bars(self.times)):
            raise NeuroNetError(f"The {name} period {period} holds no bars. Choose trading days within {self.whole}.")
        return bars


def choose_periods(
    line: Timeline, train: Period | None, test: Period | None, least: tuple[int, int], test_share: float = TEST_SHARE
) -> tuple[Period, Period]:
    """The periods given, with defaults for the others. `least` is the number of bars that each of the two needs."""
    line.require(train=least[0], test=least[1])
    for name, period in (("training", train), ("test", test)):
        if period:
            line.holding(name, period)

    if test is None:
        test = line.last_part(test_share, least[1])
        if train and train.span[1] > line.times[-1]:
            raise NeuroNetError(
                f"The training period {train} leaves no bars to test on, since they end on {line.whole.end}. "
                f"End it earlier, such as on {ending(test.span[0])}."
            )
        test = Period.between(train.span[1], line.stop) if train else test
    if train is None:
        if test.span[0] <= line.earliest:
            raise NeuroNetError(
                f"The test period {test} leaves no day to train on: the first {line.warm_up} bars warm up the "
                f"indicators until {ending(line.earliest)}. Start the test later, or export a longer history."
            )
        train = Period.between(line.earliest, test.span[0])

    check_order(train, test)
    line.check("training", train, least[0])
    line.check("test", test, least[1])
    return train, test


def validation_start(count: int) -> int:
    """Of `count` bars or segments of a training period, the number that come before its validation part."""
    return count - round(VALIDATION_SHARE * count)


def check_order(train: Period, test: Period) -> None:
    if test.span[1] <= train.span[0]:
        raise NeuroNetError(
            f"The test period {test} comes before the training period {train}, so the net would have seen its future. "
            "Train on the earlier period and test on the later."
        )
    if test.span[0] < train.span[1]:
        raise NeuroNetError(
            f"The training period {train} and the test period {test} overlap; a period includes its last day. "
            f"Start the test after {train.end}, or end the training before {test.start}."
        )

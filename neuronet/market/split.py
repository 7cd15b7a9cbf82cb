"""Chooses and checks the training and test periods."""

import logging
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.market.periods import Period

log = logging.getLogger("neuronet")

TEST_SHARE = 0.15

_ONE_DAY = timedelta(days=1)
_LONG_WEEKEND = timedelta(days=4)


def choose_periods(
    times: NDArray[np.int64], train: Period | None, test: Period | None, warm_up: int, least: tuple[int, int]
) -> tuple[Period, Period]:
    """The periods given, with defaults for the others. `least` is the number of bars that each of the two needs."""
    whole = Period(_day(times[0]), _day(times[-1]))
    if len(times) < warm_up + sum(least):
        raise NeuroNetError(
            f"The {len(times):,} bars of {whole} are too few: it takes {warm_up} to warm up the indicators, "
            f"{least[0]} to train and {least[1]} to test. Export a longer history."
        )
    for name, period in (("training", train), ("test", test)):
        if period and not period.bars(times):
            raise NeuroNetError(f"The {name} period {period} holds no bars. Choose trading days within {whole}.")

    # Defaults are whole days too, so that passing them back gives the same split.
    earliest = _day(times[warm_up - 1]) + _ONE_DAY
    if test is None:
        default_bars = max(round(TEST_SHARE * (len(times) - warm_up)), least[1])
        if train and train.end >= whole.end:
            raise NeuroNetError(
                f"The training period {train} leaves no bars to test on, since they end on {whole.end}. "
                f"End it earlier, such as on {_day(times[-default_bars]) - _ONE_DAY}."
            )
        test = Period(train.end + _ONE_DAY if train else _day(times[-default_bars]), whole.end)
    if train is None:
        if test.start <= earliest:
            raise NeuroNetError(
                f"The test period {test} leaves no day to train on: the first {warm_up} bars warm up the indicators "
                f"until {earliest - _ONE_DAY}. Start the test later, or export a longer history."
            )
        train = Period(earliest, test.start - _ONE_DAY)

    _check_order(train, test)
    if (before := train.bars(times).start) < warm_up:
        raise NeuroNetError(
            f"The training period {train} has {before} bars before it, and needs {warm_up} to warm up the indicators. "
            f"Start it on {earliest} or later, or export a longer history."
        )
    for name, period, needed in (("training", train, least[0]), ("test", test, least[1])):
        if (count := len(period.bars(times))) < needed:
            raise NeuroNetError(
                f"The {name} period {period} holds {count} bars, and needs {needed}. "
                f"Make it longer; the bars cover {whole}."
            )
    if test.end - whole.end > _LONG_WEEKEND:
        log.warning("The test period %s is cut short: the bars end on %s.", test, whole.end)
    return train, test


def _check_order(train: Period, test: Period) -> None:
    if test.end < train.start:
        raise NeuroNetError(
            f"The test period {test} comes before the training period {train}, so the net would have seen its future. "
            "Train on the earlier period and test on the later."
        )
    if test.start <= train.end:
        raise NeuroNetError(
            f"The training period {train} and the test period {test} overlap; both include their last day. "
            f"Start the test after {train.end}, or end the training before {test.start}."
        )


def _day(seconds: np.int64) -> date:
    return date(1970, 1, 1) + timedelta(seconds=int(seconds))

"""Times as whole numbers since 1970, on their source's own clock."""

from datetime import datetime

import numpy as np
import pandas as pd

from neuronet.device.tensor import Integers
from neuronet.errors import NeuroNetError

DAY = 86400  # seconds
SECOND = 10**9  # nanoseconds
LAST_SECOND = 9 * 10**9  # nanoseconds end in 2262

Time = datetime | np.datetime64 | str | float


def epoch_seconds(bars: pd.DataFrame) -> Integers:
    """The opening times of bars from `read_bars`, in seconds since 1970 on their own clock."""
    return bars.index.to_numpy("datetime64[s]").astype(np.int64)


def nanoseconds(time: Time) -> int:
    """One time that a program gives: seconds since 1970, or whatever pandas takes as a time."""
    try:
        if isinstance(time, int | float | np.integer | np.floating):
            if not abs(time) < LAST_SECOND:
                raise ValueError("a number must be seconds since 1970, not milliseconds")
            return round(float(time) * 1e6) * 1000  # a float holds today's seconds to a quarter of a microsecond
        if pd.isna(stamp := pd.Timestamp(time)):
            raise ValueError("it is empty")
        return (stamp.tz_localize(None) if stamp.tz else stamp).value
    except (TypeError, ValueError, OverflowError) as error:
        raise NeuroNetError(f"{time!r} is not a time: {error}. Give epoch seconds, or a datetime.") from None

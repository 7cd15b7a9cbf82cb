"""The nine values that describe a bar to a net."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuronet.market.indicators import atr, cci, macd, rsi
from neuronet.market.table import PRICES

FEATURES = ("close-open", "high-open", "low-open", "volume", "rsi", "cci", "atr", "macd", "signal")

# After this many bars, the indicators' starting values weigh about 1e-8.
WARM_UP = 250


def features(bars: pd.DataFrame) -> NDArray[np.float64]:
    """[bars, 9] in the order of FEATURES, for bars from `read_bars`. No row depends on a later bar."""
    open_, high, low, close = (bars[name].to_numpy(np.float64) for name in PRICES)
    volume = bars["tick_volume"].to_numpy(np.float64) if "tick_volume" in bars else np.zeros(len(bars))
    shape = (close - open_, high - open_, low - open_, volume / 1000)
    return np.column_stack([*shape, rsi(close), cci(high, low, close), atr(high, low, close), *macd(close)])

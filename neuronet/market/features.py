"""The values that describe a bar to a net: the articles' nine, or columns of the user's own."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuronet.arguments import require_type
from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.errors import NeuroNetError, suggestion
from neuronet.market.clock import epoch_seconds
from neuronet.market.columns import PRICES
from neuronet.market.indicators import at_first_tick, atr, cci, macd, rsi

FEATURES = ("close-open", "high-open", "low-open", "volume", "rsi", "cci", "atr", "macd", "signal")
STANDARD = "standard"  # stands for all nine
_INDICATORS = slice(FEATURES.index("rsi"), None)

# After this many bars, the indicators' starting values weigh about 1e-8.
WARM_UP = 250
NET_WARM_UP = 256


def feature_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """From a list, or from text with commas. A name that is not built in is that of a column of the bars."""
    require_type("The features", names, Iterable, "a list of names")
    result: list[str] = []
    for name in names.split(",") if isinstance(names, str) else names:
        require_type("A feature", name, str, "a name (add your own values to the bars as a column)")
        lower = name.strip().lower()
        result += FEATURES if lower == STANDARD else [lower if lower in FEATURES else name.strip()]
    if not result or "" in result or len(set(result)) < len(result):
        raise NeuroNetError(f"The features are {result}. Name each once, as in {STANDARD},sentiment or rsi,atr.")
    return tuple(result)


def own_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in FEATURES]


def features(bars: pd.DataFrame, names: tuple[str, ...] = FEATURES) -> Doubles:
    """[bars, names], for bars from `read_bars`. No built-in value depends on a later bar."""
    for name in own_columns(names):
        if name not in bars:
            raise NeuroNetError(f"The bars have no column {name!r}. {suggestion(name, [*FEATURES, *bars.columns])}")
    open_, high, low, close = (bars[name].to_numpy(np.float64) for name in PRICES)
    volume = bars["tick_volume"].to_numpy(np.float64) if "tick_volume" in bars else np.zeros(len(bars))
    shape = (close - open_, high - open_, low - open_, volume / 1000)
    indicators = (rsi(close), cci(high, low, close), atr(high, low, close), *macd(close))
    built_in = dict(zip(FEATURES, shape + indicators, strict=True))
    return np.column_stack([built_in[name] if name in built_in else bars[name].to_numpy(np.float64) for name in names])


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSeries:
    """What an encoder is fed. A sample is the number `t` of the newest closed bar; methods take any array of them."""

    times: Integers  # [bars] opening times in epoch seconds
    features: Doubles  # [bars, names] in their own units
    names: tuple[str, ...]
    history: int
    first_ticks: Doubles | None  # [bars, 5] the indicators as each bar opens; see `inputs`

    @staticmethod
    def of(bars: pd.DataFrame, names: tuple[str, ...], history: int, live_inputs: bool) -> "FeatureSeries":
        if live_inputs and names != FEATURES:
            raise NeuroNetError(
                "MetaTrader's experts feed a net the nine standard features, so a net for them can take no others. "
                "Leave out either --features or the mql5 dialect."
            )
        first_ticks = at_first_tick(*(bars[name].to_numpy(np.float64) for name in PRICES)) if live_inputs else None
        values = features(bars, names)
        return FeatureSeries(epoch_seconds(bars), values, names, history, first_ticks)

    def inputs(self, t: ArrayLike) -> Floats:
        """[samples, history * names] features in their own units, newest bar first.

        With `first_ticks`, the indicators are one bar ahead, as the original's live experts take them: the newest are
        those of bar `t + 1` when only its open is known.
        """
        window = self.features[self._bars(t, -np.arange(self.history))]
        if self.first_ticks is not None:
            newest = self.first_ticks[self._bars(t, np.array([1]))]
            window[..., _INDICATORS] = np.concatenate([newest, window[..., :-1, _INDICATORS]], axis=-2)
        return window.astype(np.float32).reshape(*np.shape(t), self.history * len(self.names))

    def clock(self, t: ArrayLike, period: int | None = None) -> Floats:
        """[samples, history] bar times, newest first. Float32 rounds them to 128 s unless `period` reduces them."""
        if period is not None and period < 1:
            raise NeuroNetError(f"The clock's period is {period}. Give a positive number of seconds, or None.")
        times = self.times[self._bars(t, -np.arange(self.history))]
        return (times if period is None else times % period).astype(np.float32)

    def first_sample(self) -> int:
        """The first whose own columns have begun; rolling ones start with blanks."""
        return int(np.isfinite(self.features).all(axis=1).argmax()) + self.history - 1

    def warmed_up(self, first: int, stop: int) -> Integers:
        """The samples from `first` to before `stop`, after those that fill a net's stacks and membranes for them."""
        start = max(first - NET_WARM_UP - self.history + 1, 0)
        blanks = np.flatnonzero(~np.isfinite(self.features[start:first]).all(axis=1))
        return np.arange(min(first, start + int(blanks.max(initial=-1)) + self.history), stop)

    def require_values(self, first: int, stop: int) -> None:
        """Of the bars that the samples from `first` to before `stop` read."""
        start = max(first - self.history + 1, 0)
        for row, column in np.argwhere(~np.isfinite(self.features[start:stop]))[:1]:
            raise NeuroNetError(
                f"The feature {self.names[column]!r} has no finite value at "
                f"{np.datetime64(int(self.times[start + row]), 's')}. Fill it in, or choose periods without that bar."
            )

    def _bars(self, t: ArrayLike, offsets: Integers) -> Integers:
        bars = np.asarray(t, np.int64)[..., None] + offsets
        # NumPy would take a negative number from the end, which is the future.
        if bars.size and (bars.min() < 0 or bars.max() >= len(self.times)):
            raise NeuroNetError(
                f"These samples need bars {bars.min()} to {bars.max()}, and there are 0 to {len(self.times) - 1}. "
                "Take samples from the task's fit, validation or test."
            )
        return bars

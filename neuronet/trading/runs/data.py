"""The bars that a stage works on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from neuronet.errors import NeuroNetError
from neuronet.files import as_path
from neuronet.market.bars import BarSource, read_bars
from neuronet.market.features import own_columns
from neuronet.market.split import TEST_SHARE, TICKS_TEST_SHARE
from neuronet.market.synthetic import synthetic_bars
from neuronet.market.ticks import holds_ticks
from neuronet.market.timeframes import TIMEFRAMES
from neuronet.trading.tester.finer import read_finer

SYNTHETIC_BARS = 13000
SYNTHETIC_SIGNAL = 0.25


@dataclass(frozen=True, eq=False)
class Data:
    """Bars or ticks, and `read_bars`' options for them. With no source, the synthetic market of `seed`."""

    source: BarSource | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    timeframe: str | None = None
    seed: int = 0
    bars: pd.DataFrame | None = None  # once read
    test_share: float = TEST_SHARE

    @classmethod
    def of(cls, bars: "BarSource | Data | None") -> "Data":
        if isinstance(bars, Data):
            return bars
        return Data(
            bars if bars is None or isinstance(bars, pd.DataFrame) else as_path(bars, "The bars, if no DataFrame,")
        )

    @property
    def label(self) -> str:
        if self.source is None:
            return f"synthetic market with a planted signal, seed {self.seed}"
        return "a DataFrame" if isinstance(self.source, pd.DataFrame) else Path(self.source).name

    @property
    def notice(self) -> str:
        return f"Data    {self.label}" + " (not real prices)" * (self.source is None)

    @property
    def symbol_hint(self) -> str | None:
        return "EURUSD" if self.source is None else None if isinstance(self.source, pd.DataFrame) else self.label

    def read(self, features: tuple[str, ...], bar_seconds: int | None = None) -> "Data":
        """With its `bars`. Ticks become bars of `bar_seconds`, unless there is a time frame."""
        source = synthetic_bars(SYNTHETIC_BARS, self.seed, SYNTHETIC_SIGNAL) if self.source is None else self.source
        timeframe, has_ticks = self.timeframe, holds_ticks(source)
        if bar_seconds and not timeframe and has_ticks:
            timeframe = next((name for name, seconds in TIMEFRAMES.items() if seconds == bar_seconds), None)
        bars = read_bars(
            source, dayfirst=self.dayfirst, decimal=self.decimal, timeframe=timeframe, columns=own_columns(features)
        )
        # The path in full, so that it means the same on a cluster and in later stages.
        found = self.source if self.source is None or isinstance(source, pd.DataFrame) else Path(source).absolute()
        return replace(self, source=found, bars=bars, test_share=TICKS_TEST_SHARE if has_ticks else TEST_SHARE)

    def finer_bars(self, finer: BarSource | None) -> pd.DataFrame | None:
        """Read with the same options."""
        return None if finer is None else read_finer(finer, self.dayfirst, self.decimal)

    def remembered(self) -> dict[str, Any] | None:
        """For JSON, so that a later stage finds the bars again. A DataFrame cannot be."""
        if isinstance(self.source, pd.DataFrame):
            return None
        source = None if self.source is None else str(Path(self.source).absolute())
        return {"source": source, "seed": self.seed} | self._options

    @property
    def _options(self) -> dict[str, Any]:
        return {name: value for name in ("dayfirst", "decimal", "timeframe") if (value := vars(self)[name]) is not None}

    def or_remembered(self, remembered: dict[str, Any] | None) -> "Data":
        """Without a source, the earlier stage's; and for the same file, its options."""
        if self.bars is not None:
            return self
        if remembered and (self.source is None or remembered["source"] == (self.remembered() or {}).get("source", "")):
            return Data(**remembered | self._options)
        if self.source is None:
            raise NeuroNetError("These models name no file of bars. Give one, as the command's first argument.")
        return self

"""The trained nets as a policy. The tester and live trading both call this one, bar by bar."""

import numpy as np
import pandas as pd

from neuronet.device.context import Context
from neuronet.device.tensor import Doubles
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath
from neuronet.market.columns import PRICES
from neuronet.market.features import NET_WARM_UP, WARM_UP
from neuronet.trading.inputs.accounts import Standing, standing
from neuronet.trading.inputs.encoding import history_of, inputs_for, series_for
from neuronet.trading.runs.record import ONLINE, Record, read_record
from neuronet.trading.runs.saved import Saved, check_readers
from neuronet.trading.terms import Terms
from neuronet.trading.tester.expert import Expert
from neuronet.trading.tester.orders import Opening

# Indicators are computed from this many bars at each opening, so that they do not depend on how much older history
# there is. Their starting values then weigh 1e-13.
_INDICATOR_BARS = 400


class Trader:
    """A run's frozen encoder and actor. Called at each opening, it gives the six outputs, with the lots in lots."""

    def __init__(self, context: Context, saved: Saved, record: Record, terms: Terms) -> None:
        self._record = record
        self.nets = {name: saved.load(context, name) for name in ("encoder", "actor")}
        check_readers(self.nets)
        for net in self.nets.values():
            net.TrainMode(False)
            net.Clear()
        self.scale = record.scale(terms, self.nets["encoder"].quirks)
        self._tail = history_of(self.nets["encoder"], record.features) + _INDICATOR_BARS
        self._standing: Standing | None = None
        self._seen: int | None = None  # closed bars

    @property
    def expert(self) -> Expert:
        return Expert(self, self.scale.rule, self._tail + NET_WARM_UP)

    def __call__(self, opening: Opening) -> Doubles:
        encoder, closed = self.nets["encoder"], opening.bars
        missed = NET_WARM_UP if self._seen is None else min(closed.count - self._seen - 1, NET_WARM_UP)
        if missed < 0:
            raise NeuroNetError("This policy has already seen these bars. Load it again for each test.")
        if len(closed) < WARM_UP:
            raise NeuroNetError(f"The indicators need {WARM_UP} closed bars, and there are {len(closed)}. Give more.")
        bars = self._record.checked(closed.frame(last=self._tail + missed), opening.bar_seconds)
        newest = len(bars) - 1
        if "live_inputs" in encoder.quirks:
            bars = _with_first_tick(bars, opening)
        series = series_for(encoder, bars, self._record.features)
        series.require_values(newest, newest + 1)
        if missed:
            encoder.run(*inputs_for(encoder, series, series.warmed_up(newest, newest)[-missed:]))
        z = encoder.feedForward(*inputs_for(encoder, series, np.array(newest)))
        account = self.note(opening).vector(closed.time[-1], self.scale)
        return self.nets["actor"].feedForward(account, z) * self.scale.to_orders

    def note(self, opening: Opening) -> Standing:
        """All that a call changes outside the nets."""
        self._standing, self._seen = standing(opening, self._standing), opening.bars.count
        return self._standing


def load_policy(folder: FilePath, context: Context) -> Expert:
    """The policy of a run, for the terms that it was last tested on, or else trained on."""
    record = read_record(folder)
    record.require_finished(ONLINE, folder)
    return Trader(context, Saved.find(folder), record, record.terms).expert


def _with_first_tick(bars: pd.DataFrame, opening: Opening) -> pd.DataFrame:
    row = [opening.bid if name in PRICES else 0 for name in bars.columns]
    times = np.append(bars.index.to_numpy(), np.datetime64(opening.time, "s"))
    return pd.DataFrame(np.vstack([bars.to_numpy(), row]), times, bars.columns)

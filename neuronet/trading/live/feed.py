"""A policy fed one closed bar at a time, which then gives the orders that it would give in the tester."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from neuronet.arguments import require_type
from neuronet.errors import NeuroNetError
from neuronet.market.bars import BarSource
from neuronet.market.clock import SECOND, epoch_seconds, nanoseconds
from neuronet.market.timeframes import bar_seconds
from neuronet.trading.symbols import GivenTerms, chosen_terms
from neuronet.trading.tester.expert import HISTORY
from neuronet.trading.tester.history import History, policy_bars
from neuronet.trading.tester.orders import Account, Opening, Order, Policy, decide


def bars_kept(policy: Policy) -> int:
    """The closed bars that are kept for a policy: its `history`, if it has one."""
    return int(getattr(policy, "history", HISTORY))


class Live:
    """`bars` are those closed so far. Only the newest are kept, so memory does not grow."""

    def __init__(self, policy: Policy, bars: BarSource, terms: GivenTerms = None) -> None:
        frame = policy_bars(bars)
        self.policy, self.terms = policy, chosen_terms(terms, frame, bars)
        self.bars = History(frame, keep=max(bars_kept(policy), 2))
        self.bar_seconds = bar_seconds(epoch_seconds(frame))
        self.reason = ""  # that the policy gave for its last orders
        self._decided = False

    def step(
        self, bar: Any, account: Account, *, time: Any = None, bid: float | None = None, ask: float | None = None
    ) -> list[Order]:
        """`add`, then `orders`."""
        self.add(bar)
        return self.orders(account, time=time, bid=bid, ask=ask)

    def add(self, bar: "Mapping[str, Any] | pd.Series[Any] | np.void") -> None:
        """Takes the bar that has just closed: a dict or record with `time` and the columns, or a DataFrame's row."""
        try:
            opened: Any = bar.name if isinstance(bar, pd.Series) and "time" not in bar else bar["time"]
            time = nanoseconds(opened) // SECOND
            values = {name: float(bar[name]) for name in self.bars.columns}
        except (KeyError, IndexError, ValueError, TypeError) as error:
            wanted = ", ".join(map(str, self.bars.columns))
            raise NeuroNetError(f"Cannot read the bar ({error}). Give its time and a number for {wanted}.") from error
        if time <= self.bars.time[-1]:
            raise NeuroNetError(
                f"The bar of {np.datetime64(time, 's')} is not after that of "
                f"{np.datetime64(int(self.bars.time[-1]), 's')}. Give each closed bar once, in order."
            )
        if not all(0 < values["low"] <= values[name] <= values["high"] < math.inf for name in ("open", "close")):
            raise NeuroNetError(f"The bar {values} is not sound. Its open and close must lie from its low to its high.")
        self.bars.append(time, list(values.values()))
        self._decided = False

    def orders(
        self, account: Account, *, time: Any = None, bid: float | None = None, ask: float | None = None
    ) -> list[Order]:
        """For the bar that opens at `time`, with that quote. The defaults follow on from the last closed bar."""
        require_type("The account", account, Account, "an Account(balance, equity, margin, positions)")
        if self._decided:
            raise NeuroNetError("This bar has had its orders, and a net must see each bar once. Add the next first.")
        bars, terms = self.bars, self.terms
        time = int(bars.time[-1]) + self.bar_seconds if time is None else nanoseconds(time) // SECOND
        bid = float(bars.close[-1] if bid is None else bid)
        if ask is None:
            spread = float(bars["spread"][-1]) if terms.spread is None else terms.spread
            ask = float(np.round(bid + spread * terms.point, 12))
        if not 0 < bid <= ask < math.inf or time <= bars.time[-1]:
            raise NeuroNetError(
                f"The quote {bid}/{ask} at {np.datetime64(time, 's')} cannot open a bar. "
                "Give a bid above 0, an ask no lower, and a time after the last closed bar's."
            )
        self._decided = True
        decision = decide(self.policy, Opening(time, bid, float(ask), bars, account, terms, self.bar_seconds))
        self.reason = decision.reason
        return list(decision.orders)

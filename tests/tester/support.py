"""Small markets and scripted policies."""

import numpy as np
import pandas as pd

from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.expert import Expert, Rule
from neuronet.trading.tester.orders import BUY, SELL, Close, Modify, Open


def bars_of(*rows, start="2025-07-07", step="h"):
    """Rows of open, high, low and close, or one flat price, from a Monday on."""
    rows = [row if isinstance(row, tuple) else (row,) * 4 for row in rows]
    times = pd.date_range(start, periods=len(rows), freq=step, name="time")
    return pd.DataFrame(rows, times, ["open", "high", "low", "close"], dtype=float)


def scripted(orders, *rows, finer=None, step="h", **terms):
    """Tests `orders`, by the number of the bar at whose opening they are given. Bar 0 is not traded."""
    terms = Terms(**{"spread": 0, "deposit": 1000} | terms)
    return backtest(lambda opening: orders.get(opening.bars.count), bars_of(*rows, step=step), terms, finer=finer)


def closings(result):
    return [tuple(row) for row in result.trades[["close_price", "reason", "profit"]].to_numpy()]


def restless(seed, sides=(BUY, SELL)):
    """A policy that opens, hedges, moves levels, and closes in whole and in part, at random."""
    rng = np.random.default_rng(seed)

    def policy(opening):
        quotes = opening.bid, opening.ask, opening.bars.close[-1]

        def levels(side):
            distances = rng.uniform(0.0003, 0.004, 2) * opening.bid
            below, above = (min(quotes) - distances[0], max(quotes) + distances[1]) * (rng.random(2) < 0.9)
            return (below, above) if side == BUY else (above, below)

        for position in opening.account.positions:
            draw = rng.random()
            if draw < 0.04:
                yield Close(position.ticket)
            elif draw < 0.1 and position.lots > 0.015:
                yield Close(position.ticket, 0.01)
            elif draw < 0.2:
                yield Modify(position.ticket, *levels(position.side))
        if rng.random() < 0.3:
            side = int(rng.choice(sides))
            yield Open(side, int(rng.integers(1, 6)) / 100, *levels(side))

    return policy


def follower(history=50):
    """An expert that reads the bars, the quote and the account, so that a change in any shows in its outputs."""

    def actor(opening):
        bars, account = opening.bars, opening.account
        lean = 12 * (opening.bid - bars.close[-20:].mean())
        reach = 0.3 + 40 * (bars.high[-1] - bars.low[-1]) + 100 * (opening.ask - opening.bid)
        risk = 0.3 * account.equity / account.balance + 1e-6 * bars["tick_volume"][-1]
        return [max(lean, 0), reach, risk, max(-lean, 0), reach, risk]

    return Expert(actor, Rule(0.01, 0.01), history)

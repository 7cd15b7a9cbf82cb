"""The same orders in backtesting.py, whose rules for fills, levels, gaps, hedges and partial closes are ours."""

import numpy as np
import pytest

import neuronet as nn
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.orders import BUY, SELL, Close, Open, decide
from tests.shared_data import data_file
from tests.tester.support import restless

backtesting = pytest.importorskip("backtesting")

UNITS, DEPOSIT, COMMISSION = 100_000, 100_000, 3.5
pytestmark = pytest.mark.filterwarnings("ignore:DatetimeIndex.dayofweek")  # in its statistics


def ours(bars, policy):
    orders = {}

    def recording(opening):
        last = opening.bars.count == len(bars) - 1
        given = [Close(each.ticket) for each in opening.account.positions] if last else decide(policy, opening).orders
        orders[opening.bars.count] = given
        return given

    return backtest(recording, bars, Terms(deposit=DEPOSIT, commission=COMMISSION), range(2, len(bars))), orders


def theirs(bars, orders, spread):
    class Replay(backtesting.Strategy):
        def init(self):
            self.tickets = 0

        def next(self):  # at a bar's close, for the next opening
            held = {trade.tag: trade for trade in self.trades}
            for order in orders.get(len(self.data), ()):
                if isinstance(order, Open):
                    self.tickets += 1
                    send = self.buy if order.side == BUY else self.sell
                    send(size=round(order.lots * UNITS), sl=order.sl or None, tp=order.tp or None, tag=self.tickets)
                elif isinstance(order, Close):
                    trade = held[order.ticket]
                    trade.close(order.lots * UNITS / abs(trade.size) if order.lots else 1)
                else:
                    held[order.ticket].sl, held[order.ticket].tp = order.sl or None, order.tp or None

    def commission(size, price):
        return abs(size) / UNITS * COMMISSION

    prices = bars[["open", "high", "low", "close"]].rename(columns=str.title)
    account = {"cash": DEPOSIT, "margin": 0.01, "hedging": True, "spread": spread, "commission": commission}
    return backtesting.Backtest(prices, Replay, **account).run()


def gapped(seed):
    """Every bar opens away from the last close."""
    bars = synthetic_bars(2500, seed)[["open", "high", "low", "close"]]
    jumps = np.random.default_rng(seed).normal(0, 0.0004, len(bars)).cumsum()
    return bars.add(jumps, axis=0).round(5)


# Its spread is a share of the opening price and has no ask for a sell's levels, so that coincides for buys alone.
@pytest.mark.parametrize(("sides", "spread"), [((BUY, SELL), 0), ((BUY,), 1e-4)])
@pytest.mark.parametrize("market", ["gapped", "EURUSD_H1.csv"])
def test_every_trade_agrees(market, sides, spread):
    bars = gapped(0) if market == "gapped" else nn.read_bars(data_file(market)).tail(5000)
    bars = bars.assign(spread=bars["open"] * spread / 1e-5)
    result, orders = ours(bars, restless(1, sides))
    statistics = theirs(bars, orders, spread)

    trades = result.trades.sort_values(["ticket", "close_time", "lots"], ignore_index=True)
    other = statistics["_trades"].assign(Lots=lambda table: table["Size"].abs() / UNITS)
    other = other.sort_values(["Tag", "ExitBar", "Lots"], ignore_index=True)
    assert len(trades) == len(other) > 700
    exit_bars = bars.index.searchsorted(trades["close_time"])
    np.testing.assert_array_equal(exit_bars, other["ExitBar"])
    np.testing.assert_array_equal(bars.index.searchsorted(trades["open_time"]), other["EntryBar"])
    np.testing.assert_allclose(trades["side"] * trades["lots"] * UNITS, other["Size"], rtol=1e-12)
    for mine, its in (("open_price", "EntryPrice"), ("close_price", "ExitPrice"), ("profit", "PnL")):
        np.testing.assert_allclose(trades[mine], other[its], rtol=0, atol=1e-7)
    assert set(trades["reason"]) == {"order", "stop loss", "take profit"} and trades["ticket"].duplicated().sum() > 50

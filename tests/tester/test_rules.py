"""The account's rules, on cases worked by hand, and what must hold on any market."""

import numpy as np
import pandas as pd
import pytest

from neuronet import NeuroNetError
from neuronet.market.bars import ENOUGH_BARS, read_bars
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.orders import BUY, SELL, Close, Decision, Modify, Open
from tests.tester.support import bars_of, closings, follower, restless, scripted

YEN = {"point": 0.001, "base_currency": "USD", "quote_currency": "JPY"}


def test_a_buy_opens_at_the_ask_and_a_sell_closes_at_it():
    result = scripted({1: [Open(BUY, 0.1), Open(SELL, 0.1)], 2: [Close(1), Close(2)]}, 1.1, 1.1, 1.101, spread=10)
    assert result.trades["open_price"].tolist() == [1.1001, 1.1]
    assert closings(result) == [(1.101, "order", 9), (1.1011, "order", -11)]
    assert result.trades["spread"].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("side", "bar", "closing"),
    [
        (BUY, (1.1, 1.102, 1.0995, 1.1), (1.102, "take profit", 19)),
        (BUY, (1.1, 1.10199, 1.09801, 1.1), (1.1, "end of test", -1)),
        (BUY, (1.1, 1.1, 1.098, 1.1), (1.098, "stop loss", -21)),
        (BUY, (1.1, 1.105, 1.097, 1.104), (1.098, "stop loss", -21)),  # both levels
        (BUY, (1.095, 1.105, 1.095, 1.1), (1.095, "stop loss", -51)),  # gaps
        (BUY, (1.104, 1.104, 1.09, 1.1), (1.104, "take profit", 39)),
        (SELL, (1.1, 1.1019, 1.1, 1.1), (1.102, "stop loss", -20)),  # the ask reaches it, and the bid does not
        (SELL, (1.1, 1.1, 1.098, 1.1), (1.1001, "end of test", -1)),  # the other way round
        (SELL, (1.1, 1.1, 1.0979, 1.1), (1.098, "take profit", 20)),
        (SELL, (1.1, 1.105, 1.09, 1.09), (1.102, "stop loss", -20)),
        (SELL, (1.105, 1.105, 1.09, 1.1), (1.1051, "stop loss", -51)),
    ],
)
def test_levels(side, bar, closing):
    order = Open(side, 0.1, 1.1 - side * 0.002, 1.1 + side * 0.002)
    assert closings(scripted({1: order}, 1.1, 1.1, bar, spread=10)) == [closing]


def test_in_one_bar_a_buy_and_a_sell_are_both_stopped():
    orders = {1: [Open(BUY, 0.1, 1.099, 1.1005), Open(SELL, 0.2, 1.101, 1.0995)]}
    result = scripted(orders, 1.1, (1.1, 1.102, 1.098, 1.1))
    assert closings(result) == [(1.101, "stop loss", -20), (1.099, "stop loss", -10)]


def test_a_fill_pays_the_bars_own_spread_which_the_policy_does_not_see():
    bars, asks = bars_of(1.1, 1.1, 1.1).assign(spread=[5, 30, 5]), []

    def policy(opening):
        asks.append(opening.ask)
        return Open(BUY, 0.01)

    assert backtest(policy, bars, Terms()).trades["open_price"].tolist() == [1.1003, 1.10005]
    assert asks == [1.10005, 1.1003]


def test_partial_closes_share_commission_and_swap():
    orders = {1: Open(BUY, 0.3), 2: Close(1, 0.1)}
    result = scripted(orders, 1.1, 1.1, 1.101, 1.102, step="D", commission=3.5, swap_long=-5)
    # Opened on Tuesday. One night to Wednesday, and three more to Thursday.
    table = result.trades[["lots", "commission", "swap", "profit"]].to_numpy().tolist()
    assert table == [[0.1, -0.7, -0.5, 8.8], [0.2, -1.4, -4, 34.6]]
    assert result.curve["balance"].tolist() == pytest.approx([998.95, 1008.1, 1043.4])
    assert result.curve["equity"].tolist() == pytest.approx([998.95, 1027.1, 1043.4])


def test_float32_orders_and_terms_in_a_dict():
    lots, level = np.float32([0.7, 0.3]), np.float32(1.09)
    orders = {1: Open(BUY, lots[0], level), 2: Close(1, lots[1])}
    result = backtest(
        lambda opening: orders[opening.bars.count],
        bars_of(1.1, 1.1, 1.101),
        {"symbol": "EURUSD", "deposit": 1e4, "spread": 0},
    )
    assert result.trades[["lots", "sl", "profit"]].to_numpy().tolist() == [[0.3, 1.09, 30], [0.4, 1.09, 40]]


def test_a_week_has_seven_swaps_and_the_weekend_none():
    swaps = []

    def policy(opening):
        swaps.extend(position.swap for position in opening.account.positions)
        return None if opening.account.positions else Open(SELL, 1)

    backtest(policy, bars_of(*[1.1] * 9, step="D"), Terms(spread=0, deposit=1e4, swap_short=2))
    assert swaps == pytest.approx([2, 8, 10, 12, 12, 12, 14])  # Wednesday to Tuesday


@pytest.mark.parametrize(
    ("terms", "prices", "profit", "margin"),
    [
        (YEN, (150, 151), 0.1 * 100_000 / 151, 100),
        ({"point": 0.01, "contract_size": 100}, (3300, 3310), 100, 330),
        (YEN | {"base_currency": "CAD", "quote_rate": 0.007}, (110, 111), 70, 77),
    ],
)
def test_profit_and_margin_in_the_accounts_currency(terms, prices, profit, margin):
    margins = []

    def policy(opening):
        margins.append(opening.account.margin)
        return None if opening.account.positions else Open(BUY, 0.1)

    result = backtest(policy, bars_of(prices[0], *prices), Terms(spread=0, deposit=1000, **terms))
    assert (result.net_profit, margins[1]) == pytest.approx((profit, margin))


@pytest.mark.parametrize(
    ("order", "refusal"),
    [
        (Open(BUY, 0.005), "invalid volume"),
        (Open(BUY, 0.015), "invalid volume"),
        (Open(BUY, 0), "invalid volume"),
        (Open(BUY, -0.1), "invalid volume"),
        (Open(BUY, 101), "invalid volume"),
        (Close(1, 0.2), "invalid volume"),
        (Close(1, 0.015), "invalid volume"),
        (Close(1, -0.01), "invalid volume"),
        (Close(2), "no such position"),
        (Open(BUY, 0.1, sl=1.09981), "invalid stops"),
        (Open(BUY, 0.1, sl=1.0998, tp=1.1002), None),
        (Open(BUY, 0.1, sl=-1), "invalid stops"),
        (Open(SELL, 0.1, sl=1.10029), "invalid stops"),
        (Open(SELL, 0.1, sl=1.1003, tp=1.0999), None),
        (Modify(1, 0, 1.09), "invalid stops"),
        (Open(BUY, 0.81), "not enough money"),
        (Open(BUY, 0.8), None),  # 990.09 of margin, and 991 of equity after the spread
        (Open(SELL, 0.9), None),  # only the larger side needs margin
        (Open(SELL, 0.91), "not enough money"),
    ],
)
def test_refusals(order, refusal):
    result = scripted({1: Open(BUY, 0.1), 2: order}, 1.1, 1.1, 1.1, spread=10, stops_level=20)
    assert result.refusals == ({refusal: 1} if refusal else {})
    assert len(result.trades) == (1 if refusal else 2)


def test_stop_out_comes_where_the_margin_level_fails():
    # A margin of 500 fails at an equity of 250, which is 750 or 1,500 points down.
    fall = (1.0, 1.0, 0.97, 0.99)
    assert closings(scripted({1: Open(BUY, 0.5)}, 1.0, fall)) == [(0.985, "stop out", -750)]
    assert closings(scripted({1: Open(BUY, 0.5, sl=0.98)}, 1.0, fall)) == [(0.985, "stop out", -750)]
    assert closings(scripted({1: Open(BUY, 0.5, sl=0.99)}, 1.0, fall)) == [(0.99, "stop loss", -500)]
    assert closings(scripted({1: Open(SELL, 0.5)}, 1.0, (1.0, 1.03, 1.0, 1.0))) == [(1.015, "stop out", -750)]
    assert closings(scripted({1: Open(BUY, 0.5)}, 1.0, 1.0, 0.97)) == [(0.97, "stop out", -1500)]


def test_stop_out_closes_the_worst_position_and_keeps_what_margin_allows():
    result = scripted({1: [Open(BUY, 0.1), Open(BUY, 0.4)]}, 1.0, (1.0, 1.0, 0.98, 0.99))
    assert closings(result) == [(0.985, "stop out", -600), (0.99, "end of test", -100)]
    assert result.curve["equity_low"].iloc[0] == pytest.approx(200)


def test_equity_does_not_follow_the_price_past_a_stop():
    curve = scripted({1: Open(BUY, 0.1, sl=1.099)}, 1.1, (1.1, 1.1, 1.05, 1.06)).curve
    assert curve[["equity_low", "equity_high", "equity"]].iloc[0].tolist() == pytest.approx([990, 1000, 990])


BOTH_LEVELS = {1: Open(BUY, 0.1, 1.098, 1.102)}, 1.1, (1.1, 1.103, 1.097, 1.1)
UP_FIRST, DOWN_FIRST = (
    [(1.1, 1.103, 1.1, 1.1), (1.1, 1.1, 1.097, 1.1)],
    [(1.1, 1.1, 1.097, 1.1), (1.1, 1.103, 1.1, 1.1)],
)


@pytest.mark.parametrize(
    ("rows", "start", "closing"),
    [
        (UP_FIRST, "01:00", (1.102, "take profit", 20)),
        (DOWN_FIRST, "01:00", (1.098, "stop loss", -20)),
        (UP_FIRST, "04:00", (1.102, "take profit", 20)),  # another broker's clock
        ([(1.1, 1.1019, 1.1, 1.1), UP_FIRST[1]], "01:00", (1.102, "take profit", 20)),  # another feed's high
        ([1.1, (1.1025, 1.103, 1.1, 1.1), UP_FIRST[1]], "01:00", (1.1025, "take profit", 25)),  # a gap inside
    ],
)
def test_finer_bars_settle_the_order(rows, start, closing):
    result = scripted(*BOTH_LEVELS, finer=bars_of(*rows, start=f"2025-07-07 {start}", step="20min"))
    assert (closings(result), result.finer_bars) == ([closing], 1)


@pytest.mark.parametrize(
    ("finer", "message"),
    [
        (bars_of(1.3, 1.3, start="2025-07-07 01:00", step="5min"), "do not match"),
        (bars_of(*UP_FIRST, start="2024-07-07 01:00", step="5min"), "do not match"),
        (bars_of(*UP_FIRST, start="2026-07-07 01:00", step="5min"), "do not match"),
        (bars_of(*UP_FIRST), "Give shorter bars"),
    ],
)
def test_finer_bars_of_something_else_are_refused(finer, message):
    with pytest.raises(NeuroNetError, match=message):
        scripted(*BOTH_LEVELS, finer=finer)


def test_with_finer_bars_trades_are_those_of_a_test_on_the_finer_bars():
    fine = synthetic_bars(2400, seed=3).drop(columns=["spread", "tick_volume"])
    coarse = fine.resample("4h").agg({"open": "first", "high": "max", "low": "min", "close": "last"}).dropna()
    terms, inner = Terms(spread=7, deposit=1e4, swap_long=-3), restless(0)
    on_fine = backtest(lambda opening: None if opening.time % 14400 else inner(opening), fine, terms).trades
    with_finer, without = (backtest(restless(0), coarse, terms, finer=each).trades for each in (fine, None))
    alike = ["ticket", "lots", "open_price", "close_price", "reason", "profit"]
    pd.testing.assert_frame_equal(with_finer[alike], on_fine[alike])
    assert not without[alike].equals(on_fine[alike])


def test_ticks_are_finer_than_hourly_bars_however_long_they_run():
    times = pd.date_range("2024-01-01", periods=3 * (ENOUGH_BARS + 1), freq="20min")
    bid = (1.1 + 1e-4 * np.random.default_rng(0).normal(size=len(times)).cumsum()).round(5)
    ticks = pd.DataFrame({"bid": bid, "ask": bid + 1e-4}, times)
    result = backtest(lambda _: None, read_bars(ticks, timeframe="H1"), Terms(), range(1, 50), finer=ticks)
    assert result.finer_bars == 49


@pytest.mark.parametrize("seed", range(6))
def test_the_books_balance(seed):
    bars = synthetic_bars(800, seed)
    terms = Terms(deposit=[100, 1e4][seed % 2], commission=3, swap_long=-7, swap_short=2, leverage=500)
    result = backtest(restless(seed), bars, terms)
    trades, curve = result.trades, result.curve
    assert curve["equity"].iloc[-1] == pytest.approx(terms.deposit + result.net_profit, abs=1e-6)
    moves = trades["side"] * (trades["close_price"] - trades["open_price"]) * trades["lots"] * 1e5
    np.testing.assert_allclose(trades["profit"], moves + trades["commission"] + trades["swap"], atol=1e-6)
    closed_in = bars.iloc[bars.index.searchsorted(trades["close_time"], "right") - 1]
    bids = trades["close_price"].to_numpy()
    assert ((closed_in["low"] - 1e-9 <= bids) & (bids <= closed_in["high"] + 14e-5 + 1e-9)).all()
    assert (curve["equity_low"] <= curve["equity"]).all() and (curve["equity"] <= curve["equity_high"]).all()


@pytest.mark.parametrize("cut", [101, 142, 143, 250, 299])
def test_nothing_after_an_opening_price_changes_a_decision_up_to_it(cut):
    bars = synthetic_bars(300)
    changed = synthetic_bars(300, seed=1).assign(spread=77.0)
    changed.iloc[:cut] = bars.iloc[:cut]
    price = bars["open"].iloc[cut]
    changed.iloc[cut, :4] = price, price + 0.02, price - 0.02, price + 0.01

    def test(market):
        seen, expert = [], follower()

        def policy(opening):
            decision = expert(opening)
            # The arrays behind the views, too: the future is not merely out of sight.
            behind = opening.bars.close.base.tobytes()
            seen.append(
                (*opening[:3], opening.account, opening.terms, opening.bars.frame().to_numpy().tobytes(), behind)
            )
            return decision

        return seen, backtest(policy, market, period=range(100, 300)).decisions

    (seen, decisions), (seen_after, decisions_after), known = test(bars), test(changed), cut - 99
    assert seen[:known] == seen_after[:known]
    assert decisions[:known].equals(decisions_after[:known])
    assert cut == 299 or not decisions.iloc[known].equals(decisions_after.iloc[known])


def test_a_policy_reads_its_own_columns_and_cannot_change_the_bars():
    bars, seen = bars_of(1.1, 1.2, 1.3).assign(Mood=[7, 8, 9], note="text").iloc[::-1], []

    def policy(opening):
        seen.append((opening.bars["Mood"].tolist(), opening.bars.frame(last=1).index[0].hour))
        with pytest.raises(ValueError, match="read-only"):
            opening.bars.close[-1] = 0
        with pytest.raises(NeuroNetError, match="Did you mean 'Mood'"):
            opening.bars["mood"]

    backtest(policy, bars)
    assert seen == [([7], 0), ([7, 8], 1)]


def test_a_frame_with_two_rows_of_headings_is_tested_on_its_prices():
    bars = pd.concat({"EURUSD=X": bars_of(1.1, 1.1, 1.2)}, axis=1).swaplevel(axis=1)
    assert len(backtest(lambda opening: Open(BUY, 0.01), bars).trades) == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([0.1] * 6, "wrap an actor in Expert"),
        ("buy", "Open, Close or Modify"),
        (1, "Open, Close or Modify"),
        (Open("buy", 0.1), "BUY or SELL"),
        (Open(BUY, float("nan")), "finite numbers"),
        (Open(BUY, 0.1, sl=None), "0 for no level"),
        (Modify(1, float("inf"), 0), "finite numbers"),
        (Close(1, "all"), "finite numbers"),
        (Close([1]), "ticket"),
        (Decision(outputs=[1, 2]), "2 outputs"),
    ],
)
def test_a_malformed_answer_is_named(answer, message):
    with pytest.raises(NeuroNetError, match=message):
        scripted({1: answer}, 1.1, 1.1)


@pytest.mark.parametrize("period", ["2030-01-01:2030-02-01", range(2, 9), range(1), range(1, 3, 2), 2])
def test_a_period_outside_the_bars_is_refused(period):
    with pytest.raises(NeuroNetError, match="Choose"):
        backtest(lambda opening: None, bars_of(1.1, 1.1, 1.1), period=period)

"""The report's figures, the verdict on luck, and pooled results."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from neuronet import NeuroNetError
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.outcome import Result, pool
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.luck import luck
from neuronet.trading.tester.orders import BUY, SELL, Close, Open
from neuronet.trading.tester.statistics import drawdown, sharpe_ratio, summary
from tests.tester.support import follower, restless, scripted
from tools.false_edges import FREE, random_entries


def foresighted(bars, right, seed=0):
    """Holds each bar on the side that it will move to, with the probability `right`."""
    moves, rng = np.sign(bars["close"] - bars["open"]).replace(0, 1).to_numpy(), np.random.default_rng(seed)

    def policy(opening):
        side = moves[opening.bars.count] * (1 if rng.random() < right else -1)
        return [*(Close(position.ticket) for position in opening.account.positions), Open(side, 0.01)]

    return policy


def test_figures_worked_by_hand():
    orders = {1: Open(BUY, 0.1), 2: [Close(1), Open(SELL, 0.1)], 3: [Close(2), Open(BUY, 0.2)], 4: Close(3, 0.1)}
    figures = summary(scripted(orders, 1.1, 1.1, 1.103, (1.105, 1.105, 1.102, 1.104), 1.104, 1.11))
    # The trades: +30, -20, -10 and +50. Equity falls from 1030 to 950 within bar 3.
    expected = {"net_profit": 50, "trades": 4, "won": 2, "lost": 2, "gross_profit": 80, "gross_loss": -30}
    expected |= {"profit_factor": 8 / 3, "expected_payoff": 12.5, "average_win": 40, "average_loss": -15}
    expected |= {"largest_win": 50, "largest_loss": -20, "recovery_factor": 50 / 80, "final_balance": 1050}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert (figures["balance_drawdown"]["maximal"], figures["equity_drawdown"]["absolute"]) == pytest.approx((30, 50))
    assert (figures["longs"]["net_profit"], figures["shorts"]["net_profit"]) == (70, -20)
    assert figures["shorts"]["average_win"] is None
    assert figures["buy_and_hold"] == pytest.approx({"lots": 0.12, "net_profit": 120})


def test_the_largest_fall_in_money_and_in_percent_may_be_two():
    assert drawdown(np.array([80, 400, 360.0]), 100) == pytest.approx(
        {"absolute": 20, "maximal": 40, "maximal_percent": 10, "relative": 20, "relative_percent": 20}
    )


def test_sharpe_ratio_skips_bars_without_a_change():
    equity = 100 * np.exp([0, 0.03, 0.03, 0.02])  # a mean of 0.01 and a deviation of 0.02
    assert sharpe_ratio(equity, 3600) == pytest.approx(0.5 * 77.77, rel=1e-4)
    assert sharpe_ratio(equity[:3], 3600) == 0
    assert sharpe_ratio(np.array([100, 50, -5.0]), 3600) is None


def test_baselines_pay_the_same_costs():
    costs = {"spread": 10, "commission": 3, "swap_long": -4}
    figures = summary(scripted({1: Open(BUY, 0.1)}, *[1.1] * 6, step="D", **costs))
    assert figures["net_profit"] == pytest.approx(-1 - 0.6 - 0.4 * 6)
    assert figures["buy_and_hold"]["net_profit"] == pytest.approx(figures["net_profit"])
    assert figures["random_entries"]["interval"] == pytest.approx([figures["net_profit"]] * 2)


def test_a_test_without_trades_has_plain_figures():
    figures = summary(scripted({}, 1.1, 1.2))
    assert json.loads(json.dumps(figures, allow_nan=False))["profit_factor"] is None
    assert figures["luck"]["sentence"].startswith("No trade") and not figures["luck"]["edge"]


@pytest.mark.parametrize("style", ["plain", "far stop", "overlapping"])
def test_of_100_free_runs_with_random_entries_at_most_10_claim_an_edge(style):
    runs = [luck(backtest(random_entries(style, seed), synthetic_bars(600, seed), FREE)) for seed in range(100)]
    assert np.mean([run.entries >= 30 for run in runs]) > 0.9  # or the count alone would pass this test
    assert sum(run.edge for run in runs) <= 10


def test_skill_is_found_and_so_is_its_opposite():
    bars = synthetic_bars(1500)
    good, bad = (luck(backtest(foresighted(bars, right), bars, Terms(deposit=1000))) for right in (0.65, 0.35))
    assert good.edge and "unlikely to be luck" in good.sentence
    assert not bad.edge and "lies below zero" in bad.sentence


def test_a_few_good_trades_are_no_edge():
    bars = synthetic_bars(17)
    verdict = luck(backtest(foresighted(bars, 1), bars, FREE))
    assert verdict.interval[0] > 0 and not verdict.edge and "16 entries are too few" in verdict.sentence


def test_buying_a_rising_market_is_no_edge():
    bars = synthetic_bars(1000)[["open", "high", "low", "close"]]
    rise = 0.0003 * np.arange(1000)[:, None] + [0, 0.0003, 0, 0.0003]
    verdict = luck(backtest(random_entries("buys", 0), bars + rise, FREE))
    assert verdict.interval[0] > 0 and not verdict.edge and "random entries earn as much" in verdict.sentence


def test_copies_of_a_run_add_no_evidence():
    result = backtest(restless(0), synthetic_bars(500), FREE)
    one, five = luck(result), luck(pool([result] * 5))
    assert (five.entries, five.p_value) == (one.entries, pytest.approx(one.p_value, abs=1e-3))
    assert five.interval == pytest.approx(5 * np.array(one.interval))


def test_pooling_chains_folds_and_sets_seeds_side_by_side():
    bars, folds = synthetic_bars(500), (range(100, 300), range(300, 500))
    results = [backtest(restless(seed), bars, FREE, fold) for fold in reversed(folds) for seed in (0, 1)]
    pooled = pool(results)
    assert (pooled.accounts, len(pooled.curve), len(pooled.decisions)) == (2, 400, 800)
    assert pooled.net_profit == pytest.approx(sum(result.net_profit for result in results))
    gains = pooled.curve["equity"].iloc[[199, -1]] - 2 * FREE.deposit
    assert gains.tolist() == pytest.approx([results[2].net_profit + results[3].net_profit, pooled.net_profit])
    assert pooled.trades.groupby("run")["profit"].sum().tolist() == pytest.approx([r.net_profit for r in results])
    with pytest.raises(NeuroNetError, match="same terms"):
        pool([results[0], replace(results[1], terms=Terms())])


@pytest.mark.parametrize("policy", [follower(), lambda opening: None])
def test_a_saved_result_comes_back(policy, tmp_path):
    result, path = backtest(policy, synthetic_bars(300), Terms()), tmp_path / "result.npz"
    result.save(path)
    loaded = Result.load(path)
    for name in ("trades", "curve", "decisions"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert summary(loaded) == summary(result)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(NeuroNetError, match="Run that test again"):
        Result.load(path)

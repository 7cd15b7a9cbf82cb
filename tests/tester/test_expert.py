"""From six outputs to orders."""

import numpy as np
import pytest

from neuronet import NeuroNetError
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.terms import Terms
from neuronet.trading.tester import expert
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.expert import Expert, Rule
from neuronet.trading.tester.orders import BUY, SELL, Account, Close, Modify, Open, Opening, Position

NOW, RULE = 100 * 3600, Rule(0.01, 0.01)


def decide(outputs, *positions, rule=RULE, **terms):
    account = Account(100, 100, 0, positions)
    return rule.decide(outputs, Opening(NOW, 1.17, 1.1701, None, account, Terms(**terms), 3600))


def held(ticket, side, lots, age=1, sl=0.0, tp=0.0):
    return Position(ticket, side, lots, 1.17, 0, NOW - age * 3600, sl, tp)


def test_the_lots_are_netted_and_the_levels_start_from_the_entry():
    assert decide([0.052, 0.4, 0.2, 0.019, 0.7, 0.1]).orders == [Open(BUY, 0.03, 1.1681, 1.1741)]
    assert decide([0.019, 0.4, 0.2, 0.052, 0.7, 0.1]).orders == [Open(SELL, 0.03, 1.171, 1.163)]


@pytest.mark.parametrize(("wanted", "lots"), [(np.float32(0.01), 0.01), (0.0149, 0.01), (0.015, 0.02), (1, 0.5)])
def test_lots_round_to_the_step_with_halves_up(wanted, lots):
    assert decide([wanted, 0.4, 0.2, 0, 0, 0], max_lot=0.5).orders[0].lots == lots


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        ([0.009, 0.4, 0.2, 0, 0, 0], expert.LOT_TOO_SMALL),
        ([0.5, 0.4, 0.2, 0.495, 0.4, 0.2], expert.SIDES_CANCEL),
        ([0.02, 0.0219, 0.2, 0, 0, 0], expert.TP_TOO_NEAR),
        ([0.02, 0.4, 0.0109, 0, 0, 0], expert.SL_TOO_NEAR),
    ],
)
def test_a_rejected_side_is_closed_and_the_rule_named(outputs, reason):
    assert decide(outputs, held(1, BUY, 0.02), held(2, SELL, 0.01))[:2] == ([Close(1), Close(2)], reason)


def test_resizing():
    positions = held(1, BUY, 0.02), held(2, BUY, 0.03), held(3, BUY, 0.01)
    orders = {lots: decide([lots, 0.4, 0.2, 0, 0, 0], *positions).orders for lots in (0.02, 0.04, 0.05, 0.06, 0.07)}
    assert orders == {
        0.02: [Close(1), Close(2, 0.02)],
        0.04: [Close(1)],
        0.05: [Close(1, 0.01)],
        0.06: [],
        0.07: [Open(BUY, 0.01, 1.1681, 1.1741)],
    }


def test_a_reversal_closes_first():
    assert decide([0.02, 0.4, 0.2, 0, 0, 0], held(1, SELL, 0.01)).orders == [Close(1), Open(BUY, 0.02, 1.1681, 1.1741)]


@pytest.mark.parametrize(
    ("position", "orders"),
    [
        (held(1, BUY, 0.01, 4, 1.16, 1.18), []),
        (held(1, BUY, 0.01, 5, 1.16, 1.18), [Modify(1, 1.1681, 1.1741)]),
        (held(1, BUY, 0.01, 5, 1.169, 1.172), [Modify(1, 1.169, 1.1741)]),
        (held(1, BUY, 0.01, 5, 1.169, 1.1741), []),
        (held(1, BUY, 0.01, 5, 1.16809, 1.1741), [Modify(1, 1.1681, 1.1741)]),
        (held(1, SELL, 0.01, 5, 1.18, 1.166), [Modify(1, 1.172, 1.166)]),
        (held(1, SELL, 0.01, 5, 1.171, 1.166), []),
        (held(1, SELL, 0.01, 5), [Modify(1, 1.172, 1.166)]),
    ],
)
def test_trailing_only_tightens_and_waits_five_bars(position, orders):
    outputs = np.roll([0.01, 0.4, 0.2, 0, 0, 0], 0 if position.side == BUY else 3)
    assert decide(outputs, position).orders == orders


def test_only_a_ported_expert_wants_the_take_profit_farther_than_the_stop():
    outputs = [0.02, 0.4, 0.395, 0, 0, 0]
    assert decide(outputs).reason == expert.ORDERED
    assert decide(outputs, rule=Rule.ported(Terms()))[:2] == ([], expert.TP_BELOW_SL)
    assert Rule.scaled(2.5) == Rule(20, 20)


@pytest.mark.parametrize("outputs", [[0.1] * 5, [np.nan] * 6, None, "buy"])
def test_bad_outputs_are_named(outputs):
    with pytest.raises(NeuroNetError, match="six finite numbers"):
        decide(outputs)


@pytest.mark.parametrize("terms", [{}, {"min_lot": 0.1, "lot_step": 0.05, "stops_level": 30}, {"min_lot": 0.03}])
def test_any_outputs_give_orders_that_the_broker_takes(terms):
    rng, terms = np.random.default_rng(0), Terms(deposit=1e6, **terms)
    walk = iter(np.abs(np.sin(rng.normal(0, 0.08, (1500, 6)).cumsum(axis=0))))
    result = backtest(Expert(lambda opening: next(walk), RULE), synthetic_bars(1500), terms)
    assert result.refusals == {} and len(result.trades) > 300
    assert sum(result.reasons.values()) == 1499
    assert (result.curve["bought"] * result.curve["sold"] == 0).all()

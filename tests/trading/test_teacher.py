"""The teacher, the rewards and the account's vector, against loops and against the tester."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neuronet as nn
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.inputs.accounts import standing
from neuronet.trading.inputs.scale import Scale
from neuronet.trading.learning import shaping
from neuronet.trading.learning.teacher import Teacher
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.orders import BUY, SELL, Account, Open, Opening, Position

BARS, TERMS, HORIZON = synthetic_bars(700, 5), Terms(spread=6), 24
SCALE = Scale.of(TERMS, atr=0.001, price=1.1, quirks=frozenset())
PORTED = Scale.of(TERMS, atr=0.001, price=1.1, quirks=frozenset({"live_inputs"}))
SAMPLES = np.arange(20, 670)


def teacher(bars=BARS, terms=TERMS, horizon=HORIZON):
    return Teacher(bars, terms, SCALE, horizon)


def random_actions(seed):
    return np.random.default_rng(seed).uniform(0, [1, 0.4, 0.4] * 2, (len(SAMPLES), 6))


def reward_by_loop(t, action, spread=6e-5):
    side = 1 if action[0] >= action[3] else -1
    _, tp, sl = (action[:3] if side > 0 else action[3:]) * SCALE.rule.tp_range
    if tp <= 2 * (spread + 1e-5) or sl <= spread + 1e-5:
        return 0
    entry, total, so_far = BARS["open"].iloc[t + 1], 0, 0
    for age, bar in enumerate(BARS.iloc[t + 1 : t + 1 + HORIZON].itertuples()):
        worst, best = sorted(side * (price - entry) - spread for price in (bar.low, bar.high))
        now = -sl if worst <= -sl else tp if best >= tp else side * (bar.close - entry) - spread
        total, so_far = total + 0.5**age * (now - so_far), now
        if worst <= -sl or best >= tp:
            break
    return abs(action[0] - action[3]) * total / SCALE.atr


def test_rewards_are_those_of_a_loop_that_enters_at_the_next_bar():
    actions = random_actions(0)
    expected = [reward_by_loop(t, action) for t, action in zip(SAMPLES, actions, strict=True)]
    assert_allclose(teacher().rewards(SAMPLES, actions), expected, atol=1e-12)
    assert 0 < np.count_nonzero(expected) < len(expected)


@pytest.mark.parametrize("side", [BUY, SELL])
def test_a_reward_over_one_bar_is_what_the_tester_pays(side):
    level, lots, terms = 0.0005, 0.03, replace(TERMS, commission=3)
    action = np.roll([lots / SCALE.full_lot, *[level / SCALE.rule.tp_range] * 2, 0, 0, 0], 3 * (side == SELL))

    def policy(opening):
        price = opening.ask if side == BUY else opening.bid
        return Open(side, lots, price - side * (level + 1e-7), price + side * level)

    for t in range(30, 50):
        paid = backtest(policy, BARS.iloc[t : t + 2], terms).net_profit
        reward = teacher(terms=terms, horizon=1).rewards(np.array([t]), action[None])[0]
        assert reward * SCALE.reward == pytest.approx(paid, abs=0.005)


def test_buys_and_sells_are_mirror_images():
    mirror = 2.2 - BARS[["open", "low", "high", "close"]].set_axis(["open", "high", "low", "close"], axis=1)
    actions, held = random_actions(1), np.random.default_rng(1).integers(-1, 2, len(SAMPLES))
    rewards = teacher(mirror).rewards(SAMPLES, np.roll(actions, 3, axis=1))
    assert_allclose(rewards, teacher().rewards(SAMPLES, actions), atol=1e-9)
    assert_allclose(np.roll(teacher(mirror).actions(SAMPLES, -held), 3, 1), teacher().actions(SAMPLES, held), atol=1e-9)


def test_the_teacher_reads_the_future_in_order():
    """A rise that comes first, then a fall past the farthest stop, then a far higher peak that it must not count."""
    closes = 1.1 + np.array([0, -0.0002, 0.0010, 0.0020, -0.0100, 0.0300])
    opens = np.append(1.1, closes[:-1])
    prices = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes), "close": closes}
    bars = pd.DataFrame(prices, pd.date_range("2024-01-01", periods=6, freq="h"))
    move = -0.0002 + 0.0012 / 2 + 0.0010 / 4 - 0.0120 / 8 + 0.0400 / 16
    scale = replace(SCALE, atr=0.002)
    flat, long = Teacher(bars, TERMS, scale, 5).actions(np.array([0, 0]), np.array([0, 1]))
    assert_allclose(flat, [(move - 6e-5) / 0.002, 0.25, 0.025, 0, 0.025, 0.25])
    assert long[0] == pytest.approx(move / 0.002)  # holding on pays no spread


def test_nothing_past_the_horizon_is_read():
    t, cut = SAMPLES[:100], BARS.iloc[: SAMPLES[99] + HORIZON + 1]
    for own, whole in zip(*(teacher(b).lesson(t, np.random.default_rng(0)) for b in (cut, BARS)), strict=True):
        assert_array_equal(own, whole)
    assert_array_equal(*(teacher(bars).rewards(t, random_actions(2)[:100]) for bars in (cut, BARS)))


def test_drawn_accounts_vary_in_every_entry_and_are_consistent():
    accounts = teacher().lesson(SAMPLES.reshape(-1, 10), np.random.default_rng(0)).accounts.reshape(-1, 13)
    assert (accounts.std(axis=0) > 1e-3).all()
    assert not (accounts[:, 4] * accounts[:, 5]).any()
    assert_allclose(accounts[:, 2], 1 + accounts[:, 1] + accounts[:, 6] + accounts[:, 7], atol=1e-6)


def test_a_ported_actor_sees_the_originals_account_vector():
    now, closed = 1_750_003_200, 1_749_999_600
    positions = (
        Position(1, BUY, 0.02, 1.1, now - 7200, now, profit=3.0),
        Position(2, BUY, 0.01, 1.1, now - 3600, now, profit=-1.0),
        Position(3, SELL, 0.05, 1.1, now - 36000, now, profit=-4.0),
    )
    before = standing(Opening(closed, 1.1, 1.1, None, Account(100, 104), TERMS, 3600), None)
    later = standing(Opening(now, 1.1, 1.1, None, Account(110, 108, 0, positions), TERMS, 3600), before)
    turns = 2 * np.pi * closed / np.array([31536000, 2592000, 604800, 86400])
    expected = [0.11, 0.1, 1.08, 4 / 104, 0.03, 0.05, 0.02, -0.04, (0.2 * 3 + 0.1 + 4) / 100]
    expected += [np.sin(turns[0]), np.cos(turns[1]), *np.sin(turns[2:])]
    assert_allclose(later.vector(closed, PORTED), expected, atol=1e-6)
    assert before.vector(closed, PORTED)[:4].tolist() == pytest.approx([0.1, 0, 1.04, 0])
    assert np.isfinite(later._replace(last_balance=0.0, last_equity=-5.0).vector(closed, SCALE)).all()


def test_ranges_follow_the_atr_unless_the_nets_are_ported():
    assert (SCALE.rule.tp_range, PORTED.rule.tp_range) == pytest.approx((0.008, 0.01))
    assert PORTED.rule.live_inputs and not SCALE.rule.live_inputs
    rich = Scale.of(replace(TERMS, deposit=10000), atr=0.002, price=1.1, quirks=frozenset())
    assert rich.full_lot * 100000 * 0.002 == pytest.approx(0.08 * 10000)


@pytest.mark.parametrize("dialect", [None, "mql5"])
def test_a_timid_actor_is_stretched_until_it_trades_and_a_bold_one_is_left(ctx, dialect):
    layers, scale = nn.preset("embedding").actor, PORTED if dialect else SCALE
    actor, rng = (
        nn.Net(ctx, shaping.silenceable(layers) if dialect else layers, dialect=dialect),
        np.random.default_rng(0),
    )
    shaping.start_actor(actor, scale)
    inputs = rng.normal(size=(400, 13)), rng.normal(size=(400, actor.second_size))
    actor.run(*inputs)
    actor.TrainMode(False)
    before = actor.run(*inputs)
    wanted = np.quantile(np.abs(before[:, 0] - before[:, 3]), 0.9)
    assert shaping.embolden(actor, before, wanted / 2) == 1
    assert_array_equal(actor.run(*inputs), before)

    assert shaping.embolden(actor, before, 2 * wanted) > 1.3
    after = actor.run(*inputs)
    assert 0.1 <= np.mean(np.abs(after[:, 0] - after[:, 3]) >= 2 * wanted) < 0.2
    assert_array_equal(after[:, 0] > after[:, 3], before[:, 0] > before[:, 3])
    assert_array_equal(np.delete(after, [0, 3], 1), np.delete(before, [0, 3], 1))

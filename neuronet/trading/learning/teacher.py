"""What Study knows from the bars to come: the action that would have been right, and any action's reward."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.market.clock import epoch_seconds
from neuronet.market.columns import PRICES
from neuronet.trading.inputs.accounts import Standing
from neuronet.trading.inputs.encoding import Samples
from neuronet.trading.inputs.scale import BALANCES, Scale
from neuronet.trading.terms import Terms

DISCOUNT = 0.5  # the original's
_OLDEST = 12  # bars, of a drawn position
_LEAST_LEVEL = 0.01  # of the range


class Lesson(NamedTuple):
    accounts: Floats  # [..., 13] drawn at random
    actions: Doubles  # [..., 6] the teacher's, for those accounts


class _Path(NamedTuple):
    """[..., horizon] from the entry: each bar's best and worst price and its close, as the gain of one side."""

    best: Doubles
    worst: Doubles
    close: Doubles


class Teacher:
    """A sample `t` is decided at the opening of bar `t + 1`, and no bar after `t + horizon` is read."""

    def __init__(self, bars: pd.DataFrame, terms: Terms, scale: Scale, horizon: int) -> None:
        self.scale, self._terms, self._times, self._spreads = scale, terms, epoch_seconds(bars), terms.spreads(bars)
        self._open, self._high, self._low, self._close = (bars[name].to_numpy() for name in PRICES)
        self.least_lot = terms.min_lot / scale.lot  # as an output
        self._commission = 2 * terms.commission / scale.lot_value  # of a round trip, in price units
        self._ahead, self._weights = np.arange(1, horizon + 1), DISCOUNT ** np.arange(horizon)

    def lesson(self, t: Samples, random: np.random.Generator) -> Lesson:
        held = random.integers(-1, 2, t.shape)
        return Lesson(self._standing(t, held, random).vector(self._times[t], self.scale), self.actions(t, held))

    def new_accounts(self, t: Samples) -> Floats:
        deposit, none = np.full(t.shape, self.scale.deposit), np.zeros(t.shape)
        fresh = Standing(deposit, deposit, deposit, deposit, (none, none), (none, none), none)
        return fresh.vector(self._times[t], self.scale)

    def actions(self, t: Samples, held: Integers) -> Doubles:
        """The side that the discounted move favours, as large as it pays after costs. `held` sides pay none.

        The take profit is the best price before the farthest stop would be reached, and the stop loss the worst on the
        way there. The other side gets no lot, and the two levels exchanged.
        """
        rule, move = self.scale.rule, self._discounted(self._path(t, np.ones(t.shape)).close)
        side = np.where(move >= 0, 1, -1)
        lot = np.clip((side * move - (self._spreads[t + 1] + self._commission) * (side != held)) / self.scale.atr, 0, 1)
        path = self._path(t, side)
        pain = np.maximum.accumulate(-path.worst, axis=-1)
        gain = np.where((pain < rule.sl_range) | (self._ahead == 1), path.best, -np.inf)
        peak = gain.argmax(axis=-1)[..., None]
        tp, sl = (
            np.clip(np.take_along_axis(distance, peak, -1)[..., 0] / most, _LEAST_LEVEL, 1)
            for distance, most in ((gain, rule.tp_range), (pain, rule.sl_range))
        )
        action = np.stack([lot, tp, sl, np.zeros(t.shape), sl, tp], axis=-1)
        if rule.live_inputs:  # which opens nothing unless the take profit is the farther level
            action[..., 1::3] = np.clip(1.2 * action[..., 2::3], action[..., 1::3], 1)
        return np.where(side[..., None] > 0, action, np.roll(action, 3, axis=-1))

    def rewards(self, t: Samples, actions: Doubles) -> Doubles:
        """The discounted profit of a new position, after spread and commission, in units of `scale.reward`.

        A bar that reaches both levels counts as the stop. An action whose levels are too near for the rule earns 0.
        """
        rule, net, spread = self.scale.rule, actions[..., 0] - actions[..., 3], self._spreads[t + 1, None]
        own = np.where(net[..., None] >= 0, actions[..., :3], actions[..., 3:])
        tp, sl = own[..., 1:2] * rule.tp_range, own[..., 2:] * rule.sl_range
        best, worst, close = (gain - spread for gain in self._path(t, np.where(net >= 0, 1, -1)))
        stopped, ended = worst <= -sl, np.logical_or.accumulate((worst <= -sl) | (best >= tp), axis=-1)
        result = np.where(np.take_along_axis(stopped, ended.argmax(axis=-1)[..., None], -1), -sl, tp)
        accepted = ~np.logical_or(*rule.too_near(own[..., 1], own[..., 2], spread[..., 0], self._terms))
        gain = self._discounted(np.where(ended, result, close)) - self._commission
        return np.asarray(accepted * np.abs(net) * gain / self.scale.atr)

    def _path(self, t: Samples, side: Integers | Doubles) -> _Path:
        bars, entry, sign = t[..., None] + self._ahead, self._open[t + 1, None], side[..., None]
        high, low, close = (sign * (prices[bars] - entry) for prices in (self._high, self._low, self._close))
        return _Path(np.maximum(high, low), np.minimum(high, low), close)

    def _discounted(self, gains: Doubles) -> Doubles:
        return np.asarray((np.diff(gains, axis=-1, prepend=0) * self._weights).sum(axis=-1))

    def _standing(self, t: Samples, held: Integers, random: np.random.Generator) -> Standing:
        """Accounts as trading leaves them: a position of some age, and at times one closed during the last bar."""
        scale, now = self.scale, self._open[t + 1]
        balance = scale.deposit * BALANCES[0] * (BALANCES[1] / BALANCES[0]) ** random.random(t.shape)
        lots, closed_lots = scale.full_lot * random.uniform(0, 0.5, (2, *t.shape))
        opened, last_move = t - random.integers(0, _OLDEST, t.shape), now - self._open[t]
        profit = held * lots * scale.lot_value * (now - self._open[opened])
        booked = (
            closed_lots * scale.lot_value * scale.atr * random.normal(size=t.shape) * (random.random(t.shape) < 0.3)
        )
        # Losses stop at half the balance, as in the original.
        profit, booked, change = (
            np.clip(money, -balance / 2, balance / 2)
            for money in (profit, booked, held * lots * scale.lot_value * last_move)
        )
        equity, aged = balance + profit, (self._times[t + 1] - self._times[opened]) * np.abs(profit)
        sizes, profits = ((value * (held > 0), value * (held < 0)) for value in (lots, profit))
        return Standing(
            balance, equity, balance - booked, np.maximum(equity - change, balance / 2), sizes, profits, aged
        )

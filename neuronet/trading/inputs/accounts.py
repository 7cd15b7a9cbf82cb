"""The 13 values by which an actor knows the account and the date."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuronet.device.tensor import Doubles, Floats
from neuronet.market.clock import DAY
from neuronet.trading.inputs.scale import BALANCES, ETALON_BALANCE, Scale
from neuronet.trading.tester.orders import BUY, SELL, Opening

_CENT = 0.01  # stands in for a ruined account's balance as a divisor
_AGE = 36000  # seconds

Values = float | Doubles


class Standing(NamedTuple):
    """Of one account, or of an array of them. The pairs are of buys and of sells."""

    balance: Values
    equity: Values
    last_balance: Values  # at the decision before
    last_equity: Values
    lots: tuple[Values, Values]
    profits: tuple[Values, Values]
    aged_profit: Values  # the sum of each position's age in seconds times the size of its profit

    def vector(self, time: ArrayLike, scale: Scale) -> Floats:
        """[..., 13]. `time` is the opening of the newest closed bar."""
        base, turns = np.maximum(self.last_balance, _CENT), 2 * np.pi * np.asarray(time) / DAY
        # A live account may be far larger than any that Study showed the actor.
        size = self.balance / ETALON_BALANCE if scale.ported else np.clip(self.balance / scale.deposit, *BALANCES)
        values = [
            size,
            (self.balance - self.last_balance) / base,
            self.equity / base,
            (self.equity - self.last_equity) / np.maximum(self.last_equity, _CENT),
            *(lots / scale.lot for lots in self.lots),
            *(profit / base for profit in self.profits),
            self.aged_profit / _AGE / base,
            *(np.sin(turns / 365), np.cos(turns / 30), np.sin(turns / 7), np.sin(turns)),
        ]
        return np.moveaxis(np.array(values, np.float32), 0, -1)


def standing(opening: Opening, before: Standing | None) -> Standing:
    """`before` is that of the decision before, if there was one."""
    account = opening.account
    buys, sells = ([position for position in account.positions if position.side == side] for side in (BUY, SELL))
    return Standing(
        account.balance,
        account.equity,
        (before or account).balance,
        (before or account).equity,
        (sum(position.lots for position in buys), sum(position.lots for position in sells)),
        (sum(position.profit for position in buys), sum(position.profit for position in sells)),
        sum((opening.time - position.time) * abs(position.profit) for position in account.positions),
    )

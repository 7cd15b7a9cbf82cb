"""What an actor's numbers stand for in money, lots and price."""

from dataclasses import dataclass, replace

import numpy as np

from neuronet.device.tensor import Doubles
from neuronet.trading.terms import Terms
from neuronet.trading.tester.expert import Rule

RISK = 0.08  # a move of one ATR changes a full position by this share of the deposit
MOST_MARGIN = 0.7  # and its margin is at most this share
LEAST_STEPS = 6  # but it is this many minimum lots. An actor that is right to doubt rarely asks for a third of it.
ETALON_BALANCE = 1000  # the original's
BALANCES = (0.25, 4)  # in deposits: the range that Study draws from


@dataclass(frozen=True)
class Scale:
    """An action has the actor's six outputs, with the lots as shares of `full_lot`."""

    rule: Rule
    full_lot: float
    atr: float  # the training period's mean, in price units
    lot_value: float  # money for a lot and a unit of price
    deposit: float
    ported: bool  # the nets speak MetaTrader's units: lots as they are, and 1,000 points

    @classmethod
    def of(cls, terms: Terms, atr: float, price: float, quirks: frozenset[str]) -> "Scale":
        rule, value = Rule.scaled(atr), terms.lot_value(price)
        affordable = terms.deposit * min(RISK / (atr * value), MOST_MARGIN / terms.lot_margin(price))
        full_lot = min(max(affordable, LEAST_STEPS * terms.min_lot), terms.max_lot)
        if quirks:
            rule = replace(Rule.ported(terms), live_inputs="live_inputs" in quirks)
            full_lot = min(full_lot, 1.0)  # a sigmoid gives no more
        return cls(rule, full_lot, atr, value, terms.deposit, ported=bool(quirks))

    @property
    def lot(self) -> float:
        """The lots that an output or an input of 1 stands for."""
        return 1.0 if self.ported else self.full_lot

    @property
    def to_orders(self) -> Doubles:
        """Times the outputs, what `rule` takes."""
        return np.array([self.lot, 1, 1] * 2)

    @property
    def to_action(self) -> Doubles:
        """Times the outputs, the action."""
        return np.array([self.lot / self.full_lot, 1, 1] * 2)

    @property
    def reward(self) -> float:
        """The money that a reward of 1 stands for."""
        return self.full_lot * self.lot_value * self.atr

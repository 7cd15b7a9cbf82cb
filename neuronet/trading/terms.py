"""The terms of trade: a symbol's contract, the account and the costs."""

import math
from dataclasses import dataclass, fields
from numbers import Real

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles
from neuronet.errors import NeuroNetError

# A share of a point or of a lot step: larger than the error of a float32 output, and smaller than any real difference.
SLACK = 1e-4

_POSITIVE = ("point", "contract_size", "quote_rate", "deposit", "leverage", "min_lot", "lot_step", "max_lot")
_SIGNED = ("swap_long", "swap_short")


@dataclass(frozen=True)
class Terms:
    """The defaults are EURUSD's. `terms_for` gives those of other symbols."""

    symbol: str = "EURUSD"  # empty if the bars' symbol is not known
    point: float = 1e-5
    contract_size: float = 100_000
    base_currency: str = "EUR"
    quote_currency: str = "USD"
    account_currency: str = "USD"
    quote_rate: float | None = None  # account money for a unit of the quote currency, if the account is in neither
    deposit: float = 100
    leverage: float = 100
    min_lot: float = 0.01
    lot_step: float = 0.01
    max_lot: float = 100
    stops_level: float = 0  # points
    stop_out: float = 50  # equity as a percentage of margin
    spread: float | None = None  # points; None takes each bar's own
    commission: float = 0  # account money for a lot, on opening and again on closing
    swap_long: float = 0  # points a night; negative is a cost
    swap_short: float = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is str:
                wanted, valid = "text", isinstance(value, str)
            elif value is None and field.default is None:
                continue
            else:
                wanted = "a number" + (" above 0" if name in _POSITIVE else "" if name in _SIGNED else " from 0")
                valid = isinstance(value, Real) and math.isfinite(value)
                valid = valid and (value > 0 if name in _POSITIVE else value >= 0 or name in _SIGNED)
            if not valid:
                raise NeuroNetError(f"The setting {name} is {value!r}. Give {wanted}.")
        if self.max_lot < self.min_lot:
            raise NeuroNetError(f"max_lot is {self.max_lot}, below min_lot, {self.min_lot}. Raise it.")
        if self.quote_rate is None and self.account_currency not in (self.base_currency, self.quote_currency):
            raise NeuroNetError(
                f"Profit arises in {self.quote_currency} and the account is in {self.account_currency}. Give "
                f"quote_rate (--quote-rate): the {self.account_currency} that one {self.quote_currency} is worth."
            )

    def lot_value[Price: (float, Doubles)](self, price: Price) -> Price:
        """The account money that one lot gains when the price rises by 1."""
        if self.account_currency == self.quote_currency:
            return self.contract_size + 0 * price
        if self.account_currency == self.base_currency:
            return self.contract_size / price
        assert self.quote_rate
        return self.contract_size * self.quote_rate + 0 * price

    def lot_margin[Price: (float, Doubles)](self, price: Price) -> Price:
        return self.lot_value(price) * price / self.leverage

    def spreads(self, bars: pd.DataFrame) -> Doubles:
        """Each bar's ask less its bid, in price units."""
        if self.spread is not None:
            return np.full(len(bars), self.spread * self.point)
        if "spread" not in bars:
            raise NeuroNetError("The bars have no spread column. Give spread (--spread), in points.")
        return bars["spread"].to_numpy(np.float64) * self.point

    def rounded(self, price: float) -> float:
        """The nearest price that can be quoted."""
        return round(round(float(price) / self.point) * self.point, 12)

    def lots_within(self, lots: float) -> float:
        """The largest order of at most `lots` that the broker takes, or 0."""
        steps = math.floor((min(lots, self.max_lot) - self.min_lot) / self.lot_step + SLACK)
        return round(self.min_lot + steps * self.lot_step, 8) if steps >= 0 else 0.0

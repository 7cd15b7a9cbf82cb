"""The experts' rule, which turns an actor's six outputs into orders."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from reprlib import repr as short
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuronet.device.tensor import Doubles
from neuronet.errors import NeuroNetError
from neuronet.trading.terms import SLACK, Terms
from neuronet.trading.tester.orders import BUY, OUTPUTS, SELL, Close, Decision, Modify, Open, Opening, Order, Position

RANGE_IN_ATR = 8  # about the original's 1,000 points on hourly EURUSD
PORTED_POINTS = 1000
TRAILING_BARS = 5
HISTORY = 1000

# Why a bar went as it did. The first five are the rules that reject an entry.
LOT_TOO_SMALL = "the wanted lot is below the minimum"
SIDES_CANCEL = "the buy and sell lots cancel"
TP_TOO_NEAR = "the take profit is within twice the spread and stops level"
SL_TOO_NEAR = "the stop loss is within the spread and stops level"
TP_BELOW_SL = "the take profit is not farther than the stop loss (live_inputs)"
HELD = "the wanted position is already held"
ORDERED = "an order to open or resize was sent"


@dataclass(frozen=True)
class Rule:
    """The ranges are the distances, in price units, that an output of 1 stands for."""

    tp_range: float
    sl_range: float
    live_inputs: bool = False  # as the original's Test alone: change a position only if 0.98 tp > sl

    def __post_init__(self) -> None:
        if not (0 < self.tp_range < math.inf and 0 < self.sl_range < math.inf):
            raise NeuroNetError(
                f"The ranges of take profit and stop loss are {self.tp_range} and {self.sl_range}. "
                "Both must be above 0, which needs prices that move."
            )

    @classmethod
    def scaled(cls, atr: float) -> "Rule":
        return cls(RANGE_IN_ATR * atr, RANGE_IN_ATR * atr)

    @classmethod
    def ported(cls, terms: Terms) -> "Rule":
        return cls(PORTED_POINTS * terms.point, PORTED_POINTS * terms.point, live_inputs=True)

    def too_near[Price: (float, Doubles)](self, tp: Price, sl: Price, spread: Price, terms: Terms) -> tuple[Any, Any]:
        """Whether the take profit, and whether the stop loss, that these outputs stand for is rejected."""
        stops = max(terms.stops_level, 1) * terms.point + spread
        return tp * self.tp_range <= 2 * stops, sl * self.sl_range <= stops

    def decide(self, outputs: ArrayLike, opening: Opening) -> Decision:
        try:
            values: list[float] = np.asarray(outputs, np.float64).ravel().tolist()
        except (TypeError, ValueError):
            values = []
        if len(values) != len(OUTPUTS) or not math.isfinite(sum(values)):
            raise NeuroNetError(
                f"At {np.datetime64(opening.time, 's')} the actor gave {short(outputs)}. "
                f"It must give six finite numbers: {', '.join(OUTPUTS)}."
            )
        side, (lot, tp, sl), other = (
            (BUY, values[:3], values[3]) if values[0] >= values[3] else (SELL, values[3:], values[0])
        )
        terms, positions = opening.terms, opening.account.positions
        least = terms.min_lot - SLACK * terms.lot_step
        if lot - other < least:
            return Decision(_closed(positions), LOT_TOO_SMALL if lot < least else SIDES_CANCEL, values)
        near_tp, near_sl = self.too_near(tp, sl, opening.ask - opening.bid, terms)
        if near_tp or near_sl:
            return Decision(_closed(positions), TP_TOO_NEAR if near_tp else SL_TOO_NEAR, values)

        price = opening.ask if side == BUY else opening.bid
        levels = terms.rounded(price - side * sl * self.sl_range), terms.rounded(price + side * tp * self.tp_range)
        held = [position for position in positions if position.side == side]
        change = terms.lots_within(lot - other + terms.lot_step / 2) - sum(position.lots for position in held)
        # Closing the other side first frees its margin.
        orders = _closed(position for position in positions if position.side != side)
        orders += _trailed(held, *levels, opening)
        if abs(change) < least:
            return Decision(orders, HELD, values)
        if self.live_inputs and 0.98 * tp <= sl:
            return Decision(orders, TP_BELOW_SL, values)
        orders += [Open(side, terms.lots_within(change), *levels)] if change > 0 else _reduced(held, -change, terms)
        return Decision(orders, ORDERED, values)


@dataclass(frozen=True)
class Expert:
    """The policy of an actor. Live trading keeps the last `history` closed bars for it."""

    actor: Callable[[Opening], ArrayLike]
    rule: Rule
    history: int = HISTORY

    def __call__(self, opening: Opening) -> Decision:
        return self.rule.decide(self.actor(opening), opening)


def _closed(positions: Iterable[Position]) -> list[Order]:
    return [Close(position.ticket) for position in positions]


def _trailed(held: Sequence[Position], sl: float, tp: float, opening: Opening) -> Iterator[Modify]:
    """The stop loss only tightens. The take profit moves either way."""
    point, nearest = ((points - SLACK) * opening.terms.point for points in (1, opening.terms.stops_level))
    for position in held:
        if opening.time - position.updated >= TRAILING_BARS * opening.bar_seconds:
            tighter = not position.sl or position.side * (sl - position.sl) >= point
            # The broker takes no change that leaves a stop loss within the stops level.
            room = opening.bid - position.sl if position.side == BUY else position.sl - opening.ask
            if tighter or (abs(tp - position.tp) >= point and room >= nearest):
                yield Modify(position.ticket, sl if tighter else position.sl, tp)


def _reduced(held: Sequence[Position], lots: float, terms: Terms) -> Iterator[Close]:
    """Oldest first: whole positions while they fit, then part of the next."""
    for position in held:
        if position.lots > lots + SLACK * terms.lot_step:
            if part := terms.lots_within(lots):
                yield Close(position.ticket, part)
            return
        yield Close(position.ticket)
        lots -= position.lots

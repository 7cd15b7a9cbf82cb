"""A hedging account in one symbol, kept by MetaTrader's rules. Prices are bids; the ask is `spread` above."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from neuronet.trading.terms import SLACK, Terms
from neuronet.trading.tester.orders import BUY, SELL, Account, Close, Modify, Open, Order, Position

# Why a position was closed.
ORDER, STOP_LOSS, TAKE_PROFIT, STOP_OUT, END = "order", "stop loss", "take profit", "stop out", "end of test"
# Why an order was refused.
NO_MONEY, BAD_LOTS, BAD_STOPS, NO_POSITION = "not enough money", "invalid volume", "invalid stops", "no such position"

_new = tuple.__new__  # makes a named tuple in a third of its constructor's time


class Trade(NamedTuple):
    """A closing deal. Money is in the account's currency, and costs are negative."""

    ticket: int
    side: int
    lots: float
    open_time: int
    open_price: float
    close_time: int
    close_price: float
    sl: float
    tp: float
    reason: str
    bars: int  # that it was held in, wholly or partly
    spread: float  # already in the prices
    commission: float
    swap: float
    profit: float  # after all costs


@dataclass(slots=True, eq=False)
class _Held:
    ticket: int
    side: int
    lots: float
    price: float
    time: int
    updated: int
    sl: float
    tp: float
    bar: int
    spread: float  # at the opening
    swap: float = 0.0  # for one lot


class Broker:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.balance = terms, float(terms.deposit)
        self.trades: list[Trade] = []
        self.held: dict[int, _Held] = {}
        self.time, self.bars, self.bid, self.spread = 0, 0, 1.0, 0.0
        self.lowest = self.highest = self.balance  # of equity, since the caller last set them
        self._tickets, self._slack = 0, SLACK * terms.point
        # `Terms.lot_value` taken apart, as a call at every price would double the tester's time.
        self._by_price = terms.quote_currency != terms.account_currency == terms.base_currency
        self._lot_value = terms.lot_value(1.0)
        self._total()

    def equity(self, bid: float) -> float:
        ask = bid + self.spread
        buys, sells = self.bought * bid - self._paid, self._received - self.sold * ask
        if self._by_price:
            buys, sells = buys / bid, sells / ask
        return self.balance + self._swap + (buys + sells) * self._lot_value

    def account(self) -> Account:
        if not self.held:
            return _new(Account, (self.balance, self.balance, 0.0, ()))
        positions = []
        for p in self.held.values():
            money = self._gain(p, p.lots), p.swap * p.lots
            positions.append(_new(Position, (p.ticket, p.side, p.lots, p.price, p.time, p.updated, p.sl, p.tp, *money)))
        return _new(Account, (self.balance, self.equity(self.bid), self._margin, tuple(positions)))

    def charge_swap(self, nights: int) -> None:
        terms = self.terms
        for held in self.held.values():
            points = terms.swap_long if held.side == BUY else terms.swap_short
            held.swap += nights * points * terms.point * terms.lot_value(self.bid)
        self._total()

    def jump(self, time: int, bid: float, spread: float) -> None:
        """A quote with none on the way to it, so a level that it has passed fills at the quote."""
        self.time, self.bid, self.spread = time, bid, spread
        if not self.held or self.passes(bid, bid):
            return
        for held in list(self.held.values()):
            price = self._exit(held)
            if held.sl and held.side * (price - held.sl) <= self._slack:
                self._close(held, held.lots, STOP_LOSS)
            elif held.tp and held.side * (held.tp - price) <= self._slack:
                self._close(held, held.lots, TAKE_PROFIT)
        self._slide(bid)

    def passes(self, low: float, high: float) -> bool:
        """Whether this range closes nothing. If so, its equity is noted, and the order of its prices cannot matter."""
        if low <= self._buy_sl or low + self.spread <= self._sell_tp:
            return False
        if high >= self._buy_tp or high + self.spread >= self._sell_sl:
            return False
        one = self.equity(low)
        other = one if high == low else self.equity(high)
        if other < one:
            one, other = other, one
        if one <= self._ruin:
            return False
        if one < self.lowest:
            self.lowest = one
        if other > self.highest:
            self.highest = other
        return True

    def sweep(self, low: float, high: float) -> None:
        """Visits both ends of a bar's range, first the one that hurts. A position that meets both levels is stopped."""
        exits: dict[int, list[tuple[float, _Held, str]]] = {-1: [], 1: []}  # on the way down, and on the way up
        for held in self.held.values():
            above = self.spread if held.side == SELL else 0.0
            worst, best = (low, high) if held.side == BUY else (high, low)
            if held.sl and held.side * (worst + above - held.sl) <= self._slack:
                exits[-held.side].append((held.sl - above, held, STOP_LOSS))
            elif held.tp and held.side * (held.tp - best - above) <= self._slack:
                exits[held.side].append((held.tp - above, held, TAKE_PROFIT))
        for way in (-1, 1) if self.bought >= self.sold else (1, -1):
            for bid, held, reason in sorted(exits[way], key=lambda level: level[0], reverse=way < 0):
                self._slide(bid)
                if held.ticket in self.held:
                    self._close(held, held.lots, reason)
            self._slide(high if way > 0 else low)
        self._total()

    def execute(self, order: Order, quoted_spread: float) -> str | None:
        """Returns why the order was refused, if it was. Levels are checked against the quote that the policy saw."""
        if isinstance(order, Open):
            if not (lots := self._on_step(order.lots)):
                return BAD_LOTS
            return self._open(order, lots) if self._allowed(order.side, order, quoted_spread) else BAD_STOPS
        held = self.held.get(order.ticket)
        if held is None:
            return NO_POSITION
        if isinstance(order, Close):
            whole = order.lots is None or abs(order.lots - held.lots) <= SLACK * self.terms.lot_step
            lots = held.lots if whole else self._on_step(order.lots or 0)
            if not 0 < lots <= held.lots:
                return BAD_LOTS
            self._close(held, lots, ORDER)
        elif self._allowed(held.side, order, quoted_spread):
            held.sl, held.tp = order.sl, order.tp
            self._count(held, 0)
        else:
            return BAD_STOPS
        return None

    def close_all(self) -> None:
        for held in list(self.held.values()):
            self._close(held, held.lots, END)

    def _on_step(self, lots: float) -> float:
        """The lots without their rounding error, or 0 if no order can have them."""
        exact = self.terms.lots_within(float(lots))
        return exact if abs(exact - lots) <= SLACK * self.terms.lot_step else 0.0

    def _allowed(self, side: int, order: Open | Modify, spread: float) -> bool:
        price = self.bid + (spread if side == SELL else 0)
        least = max(self.terms.stops_level * self.terms.point - self._slack, self._slack)
        return all(
            not level or (level > 0 and way * (level - price) >= least)
            for level, way in ((order.sl, -side), (order.tp, side))
        )

    def _open(self, order: Open, lots: float) -> str | None:
        terms, (side, _, sl, tp) = self.terms, order
        price = round(self.bid + (self.spread if side == BUY else 0), 12)
        margin = self._margins[side] + lots * terms.lot_margin(price)
        costs = lots * (terms.commission + self.spread * terms.lot_value(price))
        # Only the larger side needs margin, so a hedge is free.
        if margin > self._margins[-side] and margin > self.equity(self.bid) - costs:
            return NO_MONEY
        self._tickets += 1
        self.held[self._tickets] = held = _Held(
            self._tickets, side, lots, price, self.time, self.time, sl, tp, self.bars, self.spread
        )
        self.balance -= lots * terms.commission
        self._count(held, held.lots)
        return None

    def _exit(self, held: _Held) -> float:
        return self.bid if held.side == BUY else self.bid + self.spread

    def _gain(self, held: _Held, lots: float) -> float:
        price = self._exit(held)
        return held.side * (price - held.price) * lots * self._lot_value / (price if self._by_price else 1)

    def _close(self, held: _Held, lots: float, reason: str) -> None:
        price = round(self._exit(held), 12)
        gain, fee, swap = self._gain(held, lots), lots * self.terms.commission, lots * held.swap
        spread = (held.spread if held.side == BUY else self.spread) * lots * self.terms.lot_value(price)
        # Rounded, so that a trade closed at its own price is neither won nor lost.
        money = [round(amount, 8) + 0.0 for amount in (-spread, -2 * fee, swap, gain + swap - 2 * fee)]
        deal = held.ticket, held.side, lots, held.time, held.price, self.time, price, held.sl, held.tp
        self.trades.append(Trade._make((*deal, reason, self.bars - held.bar, *money)))
        self.balance = round(self.balance + gain + swap - fee, 8)
        held.lots, held.updated = round(held.lots - lots, 8), self.time
        if held.lots <= 0:
            del self.held[held.ticket]
        if self.held:
            self._count(held, -lots)
        else:
            self._total()

    def _slide(self, target: float) -> None:
        """Moves through every price up to `target`, closing the worst position whenever the margin level fails."""
        while self.held and min(self.equity(self.bid), self.equity(target)) <= self._ruin:
            if self.equity(self.bid) > self._ruin:
                self.bid = self._first_ruinous(target)
            self.lowest = min(self.lowest, self.equity(self.bid))
            worst = min(self.held.values(), key=lambda held: self._gain(held, held.lots) + held.lots * held.swap)
            self._close(worst, worst.lots, STOP_OUT)
        self.bid, equity = target, self.equity(target)
        self.lowest, self.highest = min(self.lowest, equity), max(self.highest, equity)

    def _first_ruinous(self, failing: float) -> float:
        """The first quote on the way to `failing` at which the margin level fails, by bisection."""
        safe = self.bid
        while (middle := self.terms.rounded((safe + failing) / 2)) and (middle - safe) * (failing - middle) > 0:
            safe, failing = (safe, middle) if self.equity(middle) <= self._ruin else (middle, failing)
        return failing

    def _total(self) -> None:
        """Sums up the positions anew, which drops rounding errors and the levels of closed ones."""
        self.bought = self.sold = self._paid = self._received = self._swap = self._margin = self._ruin = 0.0
        self._buy_sl = self._sell_tp = -math.inf
        self._buy_tp = self._sell_sl = math.inf
        self._margins = {BUY: 0.0, SELL: 0.0}
        for held in self.held.values():
            self._count(held, held.lots)

    def _count(self, held: _Held, lots: float) -> None:
        """Adds lots of a position, and its levels, to the sums by which a quiet bar is passed at a fixed cost."""
        self._swap += lots * held.swap
        self._margins[held.side] += lots * self.terms.lot_margin(held.price)
        self._margin = max(self._margins.values())
        self._ruin = self._margin * self.terms.stop_out / 100 + 1e-9
        if held.side == BUY:
            self.bought, self._paid = round(self.bought + lots, 8), self._paid + lots * held.price
            self._buy_sl = max(self._buy_sl, held.sl + self._slack if held.sl else -math.inf)
            self._buy_tp = min(self._buy_tp, held.tp - self._slack if held.tp else math.inf)
        else:
            self.sold, self._received = round(self.sold + lots, 8), self._received + lots * held.price
            self._sell_sl = min(self._sell_sl, held.sl - self._slack if held.sl else math.inf)
            self._sell_tp = max(self._sell_tp, held.tp + self._slack if held.tp else -math.inf)

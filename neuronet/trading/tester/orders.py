"""What a policy sees at a bar's opening, and what it answers."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import index
from reprlib import repr as short
from typing import NamedTuple

from neuronet.errors import NeuroNetError
from neuronet.trading.terms import Terms
from neuronet.trading.tester.history import History

BUY, SELL = 1, -1
OUTPUTS = ("buy_lot", "buy_tp", "buy_sl", "sell_lot", "sell_tp", "sell_sl")


class Position(NamedTuple):
    ticket: int
    side: int  # BUY or SELL
    lots: float
    price: float
    time: int  # of opening, in seconds since 1970
    updated: int  # of the last change of its lots
    sl: float = 0.0  # 0 is none
    tp: float = 0.0
    profit: float = 0.0  # floating, without swap or commission
    swap: float = 0.0


class Account(NamedTuple):
    balance: float
    equity: float
    margin: float = 0.0
    positions: tuple[Position, ...] = ()  # oldest first


class Opening(NamedTuple):
    """The first quote of a bar, and all that is known by then."""

    time: int  # of the bar that opens, in seconds since 1970 on the bars' own clock
    bid: float
    ask: float
    bars: History
    account: Account
    terms: Terms
    bar_seconds: int


class Open(NamedTuple):
    """A market order, which makes a position of its own."""

    side: int
    lots: float
    sl: float = 0.0
    tp: float = 0.0


class Close(NamedTuple):
    ticket: int
    lots: float | None = None  # None is all


class Modify(NamedTuple):
    ticket: int
    sl: float
    tp: float


Order = Open | Close | Modify


class Decision(NamedTuple):
    """Orders, with what the report should say of them."""

    orders: Sequence[Order] = ()
    reason: str = ""  # the report counts the bars of each
    outputs: Sequence[float] = ()  # an actor's, in the order of OUTPUTS


Policy = Callable[[Opening], Decision | Order | Iterable[Order] | None]

_NOTHING = Decision()


def decide(policy: Policy, opening: Opening) -> Decision:
    """The policy's answer, checked and in one form, with its levels rounded to the point."""
    answer = policy(opening)
    if answer is None:
        return _NOTHING
    if not isinstance(answer, Decision):
        answer = Decision(list(answer) if isinstance(answer, Iterable) and not isinstance(answer, Order) else [answer])
    if len(answer.outputs) not in (0, len(OUTPUTS)):
        raise NeuroNetError(f"A decision has {len(answer.outputs)} outputs. Give {', '.join(OUTPUTS)}, or none.")
    if not answer.orders:
        return answer
    return Decision([_checked(order, opening.terms) for order in answer.orders], answer.reason, answer.outputs)


def _checked(order: Order, terms: Terms) -> Order:
    if not isinstance(order, Order):
        raise NeuroNetError(
            f"The policy answered {short(order)}. Return Open, Close or Modify orders, or wrap an actor in Expert."
        )
    try:
        if isinstance(order, Close):
            if order.lots is None or math.isfinite(order.lots):
                return Close(index(order.ticket), order.lots)
        elif isinstance(order, Modify):
            return Modify(index(order.ticket), terms.rounded(order.sl), terms.rounded(order.tp))
        elif order.side in (BUY, SELL) and math.isfinite(order.lots):
            return Open(int(order.side), float(order.lots), terms.rounded(order.sl), terms.rounded(order.tp))
    except (TypeError, ValueError, OverflowError):
        pass
    raise NeuroNetError(
        f"The policy ordered {order}. Give finite numbers, 0 for no level, a position's ticket, and BUY or SELL."
    )

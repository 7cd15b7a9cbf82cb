"""Runs a policy over bars, as MetaTrader's strategy tester would run an expert."""

import math
import struct
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from neuronet.arguments import require_progress
from neuronet.device.tensor import Integers
from neuronet.errors import NeuroNetError
from neuronet.market.bars import BarSource
from neuronet.market.clock import DAY, epoch_seconds
from neuronet.market.columns import PRICES
from neuronet.market.periods import Period, parse_period
from neuronet.market.timeframes import bar_seconds
from neuronet.trading.outcome import ACCOUNT_COLUMNS, Result
from neuronet.trading.symbols import GivenTerms, chosen_terms
from neuronet.trading.tester.broker import Broker, Trade
from neuronet.trading.tester.finer import FinerBars, read_finer
from neuronet.trading.tester.history import History, policy_bars
from neuronet.trading.tester.orders import OUTPUTS, Opening, Policy, decide

_pack_outputs, _pack_account = (struct.Struct("d" * len(names)).pack for names in (OUTPUTS, ACCOUNT_COLUMNS))
_NO_OUTPUTS = _pack_outputs(*[math.nan] * len(OUTPUTS))


def backtest(
    policy: Policy,
    bars: BarSource,
    terms: GivenTerms = None,
    period: Period | str | range | None = None,
    finer: BarSource | None = None,
    progress: Callable[[int], None] | None = None,
) -> Result:
    """Asks `policy` for orders at the opening of each bar of `period`: dates, or a range of bar numbers.

    The default is every bar but the first. What is still open at the end closes at the last price.
    """
    if not callable(policy):
        raise NeuroNetError(f"The policy is a {type(policy).__name__}. Give a function of an opening, then the bars.")
    require_progress(progress, "the number of bars done")
    frame = policy_bars(bars)
    terms = chosen_terms(terms, frame, bars)
    all_times = epoch_seconds(frame)
    seconds, span = bar_seconds(all_times), _span(period, frame)
    tested = frame.iloc[span]
    if tested["low"].min() <= 0:
        raise NeuroNetError(f"The bar of {tested['low'].idxmin()} has a price of 0 or less. Correct it or delete it.")
    parts = None if finer is None else FinerBars(tested, seconds, read_finer(finer))
    spreads = terms.spreads(frame)
    # A bar's spread is known only once it has closed, so the opening is quoted with that of the bar before.
    quoted = spreads[span.start - 1 : span.stop - 1]
    asks = (tested["open"].to_numpy() + quoted).round(12)
    nights = swap_nights(all_times[span]) * bool(terms.swap_long or terms.swap_short)
    columns = all_times[span], *(tested[name].to_numpy() for name in PRICES), spreads[span], quoted, asks, nights

    broker, history, rows = Broker(terms), History(frame.iloc[: span.start]), tested.to_numpy(np.float64)
    curve, outputs, reasons, refusals = bytearray(), bytearray(), Counter[str](), Counter[str]()
    last = len(rows) - 1
    for bar, quote in enumerate(zip(*(np.ascontiguousarray(each).data for each in columns), strict=True)):
        time, open_, high, low, close, spread, quoted_spread, ask, night = quote
        broker.lowest, broker.highest = math.inf, -math.inf
        if night and broker.held:
            broker.charge_swap(night)
        broker.jump(time, open_, quoted_spread)
        opening = Opening(time, open_, ask, history, broker.account(), terms, seconds)
        orders, reason, values = decide(policy, opening)
        outputs += _pack_outputs(*values) if len(values) else _NO_OUTPUTS
        if reason:
            reasons[reason] += 1
        broker.spread = spread
        for order in orders:
            if refusal := broker.execute(order, quoted_spread):
                refusals[refusal] += 1

        bought, sold = broker.bought, broker.sold
        broker.bars += 1
        if broker.held and not broker.passes(low, high):
            inside = parts.inside(bar) if parts else []
            for part_time, part_open, part_low, part_high in inside or [(time, open_, low, high)]:
                broker.jump(part_time, part_open, spread)
                broker.sweep(part_low, part_high)
        broker.bid = close
        if bar == last:
            broker.time = time + seconds - 1
            broker.close_all()
        curve += _pack_account(broker.balance, broker.equity(close), broker.lowest, broker.highest, bought, sold)
        history.append(time, rows[bar])
        if progress:
            progress(1)

    accounts = pd.DataFrame(np.frombuffer(curve).reshape(len(rows), -1), tested.index, list(ACCOUNT_COLUMNS))
    accounts["equity_low"] = np.minimum(accounts["equity_low"], accounts["equity"])
    accounts["equity_high"] = np.maximum(accounts["equity_high"], accounts["equity"])
    return Result(
        terms,
        seconds,
        _table(broker.trades),
        tested[list(PRICES)].assign(spread=spreads[span]).join(accounts),
        pd.DataFrame(np.frombuffer(outputs).reshape(len(rows), -1), tested.index, list(OUTPUTS)),
        dict(reasons.most_common()),
        dict(refusals.most_common()),
        finer_bars=int(parts.fitting.sum()) if parts else 0,
    )


def swap_nights(times: Integers) -> Integers:
    """The nights charged since the time before: one as each weekday ends, and three as Wednesday does."""
    week, day = np.divmod(times // DAY + 3, 7)  # 1970 began on a Thursday
    total = 7 * week + np.array([0, 1, 2, 5, 6, 7, 7])[day]
    return np.asarray(np.diff(total, prepend=total[0]))


def _span(period: Period | str | range | None, bars: pd.DataFrame) -> slice:
    numbers = parse_period(period) if isinstance(period, str) else range(1, len(bars)) if period is None else period
    if isinstance(numbers, Period):
        numbers = numbers.bars(epoch_seconds(bars))
    if not isinstance(numbers, range) or numbers.step != 1 or not 0 <= numbers.start < numbers.stop <= len(bars):
        raise NeuroNetError(
            f"Cannot test on {period}: the {len(bars):,} bars run from {bars.index[0]} to {bars.index[-1]}. "
            "Choose dates or a range of bar numbers among them."
        )
    # The first bar has no closed one before it, to decide on or to take a spread from.
    if numbers.stop == 1:
        raise NeuroNetError(f"{period} holds only the first bar, which is never traded. Choose a longer period.")
    return slice(max(numbers.start, 1), numbers.stop)


def _table(trades: list[Trade]) -> pd.DataFrame:
    table = pd.DataFrame(trades, columns=list(Trade._fields)).astype(Trade.__annotations__)
    return table.astype({"open_time": "datetime64[s]", "close_time": "datetime64[s]"})

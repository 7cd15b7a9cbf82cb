"""Whether a test's profit can be told from luck: a bootstrap interval, and the same trades entered at random."""

import math
from dataclasses import dataclass

import numpy as np

from neuronet.device.tensor import Doubles
from neuronet.trading.outcome import Result

DRAWS = 2000
LEVEL = 0.05
LEAST_ENTRIES = 30
_SEED = 0  # the same trades always get the same verdict
_AT_ONCE = 50_000  # numbers, which stay in the cache


@dataclass(frozen=True)
class Luck:
    edge: bool
    sentence: str
    entries: int  # the bars at which a position was opened
    interval: tuple[float, float]  # of the net profit
    p_value: float  # the share of random runs that earn as much
    random_profits: Doubles


def luck(result: Result) -> Luck:
    """An edge needs enough entries, an interval above 0, and a profit that few random runs reach."""
    profit, entries = result.net_profit, result.trades["open_time"].nunique()
    low, high = np.quantile(bootstrap_profits(result), [LEVEL / 2, 1 - LEVEL / 2]).tolist()
    random = random_entry_profits(result)
    p_value = (1 + int((random >= profit - 1e-8).sum())) / (1 + len(random))
    edge = entries >= LEAST_ENTRIES and low > 0 and p_value <= LEVEL

    money = f"{abs(profit):,.2f} {result.terms.account_currency}"
    interval = f"its {1 - LEVEL:.0%} interval, {low:+,.2f} to {high:+,.2f},"
    share = f"{'under 1%' if p_value < 0.01 else format(p_value, '.0%')} of runs with random entries earn as much"
    subject = f"The {'profit' if profit >= 0 else 'loss'} of {money} after costs"
    if not entries:
        sentence = "No trade was made, so there is no result to tell from luck."
    elif edge:
        sentence = f"{subject} is unlikely to be luck: {interval} lies above zero, and {share}."
    elif entries < LEAST_ENTRIES:
        count = "1 entry is" if entries == 1 else f"{entries} entries are"
        sentence = f"{subject} cannot be told from luck: {count} too few, where it takes {LEAST_ENTRIES}."
    elif high < 0:
        sentence = f"{subject} is unlikely to be bad luck alone: {interval} lies below zero."
    else:
        cause = f"{interval} includes zero" if low <= 0 else share
        sentence = f"{subject} cannot be told from luck: {cause}."
    return Luck(edge, sentence, entries, (low, high), p_value, random)


def bootstrap_profits(result: Result) -> Doubles:
    """Net profits of periods made of random blocks of the bars' changes in equity.

    Changes in equity, unlike closed trades, show the risk of a far stop loss that happened not to be reached, and count
    trades that overlap, or come from several seeds, as the one bet that they are.
    """
    changes = np.diff(result.curve["equity"].to_numpy(), prepend=result.deposit)
    bars = len(changes)
    length = max(round(bars ** (1 / 3)), bars // 500)
    blocks, rest = divmod(bars, length)
    running, rng = _running_sum(changes), np.random.default_rng(_SEED)
    whole, part = (running[size : size + bars] - running[:bars] for size in (length, rest))
    profits = whole[rng.integers(bars, size=(DRAWS, blocks))].sum(axis=1) + part[rng.integers(bars, size=DRAWS)]
    return np.asarray(profits)


def random_entry_profits(result: Result) -> Doubles:
    """Net profits of runs that enter the same trades at random bars, with their sides, lots, durations and costs.

    Trades that overlap move together. The period is a ring: a trade that runs off its end goes on at its start.
    """
    curve, trades, profits = result.curve, result.trades.sort_values("open_time"), np.zeros(DRAWS)
    if trades.empty:
        return profits
    opens, bars = curve["open"].to_numpy(), len(curve)
    gains = np.diff(opens, append=curve["close"].iloc[-1]) * result.terms.lot_value(opens)
    running, rng = _running_sum(gains), np.random.default_rng(_SEED)
    first, held = curve.index.searchsorted(trades["open_time"]), trades["bars"].to_numpy()
    lots = (trades["side"] * trades["lots"]).to_numpy()
    group = np.cumsum(np.append(0, first[1:] >= np.maximum.accumulate(first + held)[:-1]))
    for runs in np.array_split(np.arange(DRAWS), min(DRAWS, math.ceil(DRAWS * len(trades) / _AT_ONCE))):
        start = first + rng.integers(bars, size=(len(runs), group[-1] + 1), dtype=np.int32).take(group, axis=1)
        profits[runs] = ((running.take(start + held) - running.take(start)) * lots).sum(axis=1)
    return profits + float(trades[["spread", "commission", "swap"]].to_numpy().sum())


def _running_sum(values: Doubles) -> Doubles:
    """Three times round the ring, so that the sum of any stretch is a difference."""
    return np.cumsum(np.concatenate([[0], values, values, values]))

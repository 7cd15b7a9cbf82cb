"""The charts of a test. Time runs by bars, so that weekends leave no holes."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from neuronet.device.tensor import Doubles, Integers
from neuronet.trading.outcome import Result
from neuronet.trading.report.blocks import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, figure, legend
from neuronet.trading.tester.luck import Luck
from neuronet.trading.tester.orders import BUY, SELL
from neuronet.trading.tester.statistics import buy_and_hold, equity_path

# Past these, more detail would not show and would only swell the page.
MOST_POINTS, MOST_MARKED_TRADES = 2000, 1000


def account_chart(result: Result) -> Figure:
    chart, (money, falls, sides) = figure(3, height=6.4, sharex=True, height_ratios=[3, 1.2, 1.5])
    chart.set_label("Balance, equity and drawdown over the test, and the profit of longs and shorts")
    curve, trades, currency = result.curve, result.trades, result.terms.account_currency
    money.axhline(result.deposit, color=GREY, linewidth=0.7)
    money.plot(*_thinned(buy_and_hold(result)[1]), color=GREY, linewidth=0.8, alpha=0.6, label="Buy and hold")
    money.plot(*_thinned(curve["equity"]), color=ORANGE, linewidth=0.9, label="Equity")
    money.plot(*_thinned(curve["balance"]), color=BLUE, drawstyle="steps-post", label="Balance")
    money.set_title(f"Account, {currency}")
    legend(money)

    path = equity_path(result)
    fall = (path / np.maximum.accumulate(np.maximum(path, result.deposit)) - 1).reshape(len(curve), -1).min(axis=1)
    falls.fill_between(*_thinned(100 * fall), color=RED, alpha=0.35, linewidth=0)
    falls.set(title="Equity drawdown, %", ylim=(min(105 * fall.min(), -0.1), 0))

    closed_in = _bars_of(trades["close_time"], result)
    for side, name, colour in ((BUY, "Longs", BLUE), (SELL, "Shorts", PURPLE)):
        profits = np.bincount(closed_in, trades["profit"] * (trades["side"] == side), len(curve))
        sides.plot(*_thinned(profits.cumsum()), color=colour, drawstyle="steps-post", label=name)
    sides.set_title(f"Closed profit, {currency}")
    legend(sides)
    _date_axis(sides, result)
    return chart


def price_chart(result: Result) -> Figure:
    chart, (prices, lots) = figure(2, height=5.2, sharex=True, height_ratios=[4, 1])
    chart.set_label("The trades on the price chart, and the lots held")
    curve, trades = result.curve, result.trades
    edges = _edges(len(curve))
    low, high = (
        np.minimum.reduceat(curve["low"].to_numpy(), edges),
        np.maximum.reduceat(curve["high"].to_numpy(), edges),
    )
    prices.fill_between(edges, low, high, step="post", color=GREY, alpha=0.65, linewidth=0)

    trades = trades.loc[trades["profit"].abs().nlargest(MOST_MARKED_TRADES).index]
    opened = np.column_stack([_bars_of(trades["open_time"], result), trades["open_price"]])
    closed = np.column_stack([opened[:, 0] + trades["bars"], trades["close_price"]])
    size, won = np.clip(400 / math.sqrt(len(trades) + 1), 10, 45), trades["profit"].to_numpy() > 0
    for side, name, marker, colour in ((BUY, "Buy", "^", BLUE), (SELL, "Sell", "v", PURPLE)):
        prices.scatter(*opened[trades["side"] == side].T, size, colour, marker=marker, lw=0, label=name, zorder=3)
    for chosen, name, colour in ((won, "Closed with a profit", GREEN), (~won, "Closed without", RED)):
        prices.add_collection(LineCollection(list(np.stack([opened, closed], 1)[chosen]), colors=colour, lw=0.9))
        prices.scatter(*closed[chosen].T, size / 2, colour, lw=0, label=name, zorder=2)
    prices.set_title(f"{result.terms.symbol} bid, low to high".strip())
    legend(prices)

    for held, colour in ((curve["bought"], BLUE), (-curve["sold"], PURPLE)):
        lots.fill_between(*_thinned(held), step="post", color=colour, alpha=0.7, linewidth=0)
    lots.set_title("Lots bought and sold")
    _date_axis(lots, result)
    return chart


def luck_chart(result: Result, chance: Luck) -> Figure:
    chart, axes = figure(height=2.6)
    chart.set_label("The net profit and its interval among those of runs with random entries")
    counts, *_ = axes.hist(
        chance.random_profits, 50, histtype="stepfilled", color=GREY, alpha=0.45, label="Random entries"
    )
    axes.axvline(0, color=GREY, linewidth=0.7)
    axes.axvline(buy_and_hold(result)[1][-1] - result.deposit, color=ORANGE, linestyle="--", label="Buy and hold")
    height = 1.12 * counts.max()
    axes.plot(chance.interval, [height] * 2, "|-", color=BLUE, markersize=9, label="This test, with its interval")
    axes.plot([result.net_profit] * 2, [0, height], "o-", color=BLUE, markevery=[1])
    axes.set(title=f"Net profit, {result.terms.account_currency}", ylabel="Runs")
    legend(axes)
    return chart


def _edges(bars: int) -> Integers:
    return np.arange(0, bars, math.ceil(bars / MOST_POINTS))


def _thinned(values: ArrayLike) -> tuple[Integers, Doubles]:
    """The bars and values to draw: both ends, and the lowest and highest of each stretch."""
    series = pd.Series(np.asarray(values, np.float64))
    stretches = series.groupby(np.searchsorted(_edges(len(series)), series.index, "right"))
    bars = np.unique(np.concatenate([stretches.idxmin(), stretches.idxmax(), [0, len(series) - 1]]))
    return bars, series.to_numpy()[bars]


def _bars_of(times: "pd.Series[Any]", result: Result) -> Integers:
    return np.asarray(result.curve.index.searchsorted(times, "right") - 1)


def _date_axis(axes: Any, result: Result) -> None:
    times = pd.DatetimeIndex(result.curve.index)
    bars = np.unique(np.linspace(0, len(times) - 1, 7).round().astype(int))
    form = "%Y-%m-%d" if times[-1] - times[0] > pd.Timedelta(days=14) else "%Y-%m-%d\n%H:%M"
    axes.set_xticks(bars, times[bars].strftime(form))
    axes.set_xlim(-0.01 * len(times), 1.01 * len(times))

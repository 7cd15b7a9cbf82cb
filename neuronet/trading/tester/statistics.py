"""The figures of MetaTrader's testing report, beside buy-and-hold and random entries."""

import math
from typing import Any

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles
from neuronet.market.clock import DAY, epoch_seconds
from neuronet.trading.outcome import Result
from neuronet.trading.tester.backtest import swap_nights
from neuronet.trading.tester.luck import LEVEL, Luck, luck
from neuronet.trading.tester.orders import BUY, SELL


def summary(result: Result, chance: Luck | None = None) -> dict[str, Any]:
    """Plain numbers for JSON. A figure that is not defined, such as a profit factor without losses, is None."""
    trades, curve, chance = result.trades, result.curve, chance or luck(result)
    equity = drawdown(equity_path(result), result.deposit)
    hold_lots, hold = buy_and_hold(result)
    low, median, high = np.quantile(chance.random_profits, [LEVEL / 2, 0.5, 1 - LEVEL / 2]).tolist()
    return trade_figures(trades) | {
        "currency": result.terms.account_currency,
        "deposit": float(result.deposit),
        "final_balance": result.deposit + result.net_profit,
        "balance_drawdown": drawdown(result.deposit + trades["profit"].cumsum().to_numpy(), result.deposit),
        "equity_drawdown": equity,
        "recovery_factor": _ratio(result.net_profit, equity["maximal"]),
        "sharpe_ratio": sharpe_ratio(np.append(result.deposit, curve["equity"]), result.bar_seconds),
        "longs": trade_figures(trades[trades["side"] == BUY]),
        "shorts": trade_figures(trades[trades["side"] == SELL]),
        "costs": {name: float(trades[name].sum()) for name in ("spread", "commission", "swap")},
        "exits": {str(reason): int(count) for reason, count in trades["reason"].value_counts().items()},
        "bars": len(curve),
        "bars_in_market": int((curve["bought"] + curve["sold"] > 0).sum()),
        "bars_with_finer": result.finer_bars,
        "reasons": result.reasons,
        "refusals": result.refusals,
        "buy_and_hold": {"lots": hold_lots, "net_profit": float(hold[-1] - result.deposit)},
        "random_entries": {"runs": len(chance.random_profits), "median": median, "interval": [low, high]},
        "luck": {
            "edge": chance.edge,
            "sentence": chance.sentence,
            "entries": chance.entries,
            "interval": list(chance.interval),
            "p_value": chance.p_value,
        },
    }


def trade_figures(trades: pd.DataFrame) -> dict[str, Any]:
    profits = trades["profit"].to_numpy()
    wins, losses = profits[profits > 0], profits[profits < 0]
    won, lost, net = (round(float(part.sum()), 8) for part in (wins, losses, profits))
    return {
        "net_profit": net,
        "trades": len(profits),
        "won": len(wins),
        "lost": len(losses),
        "gross_profit": won,
        "gross_loss": lost,
        "profit_factor": _ratio(won, -lost),
        "expected_payoff": _ratio(net, len(profits)),
        "average_win": _ratio(won, len(wins)),
        "average_loss": _ratio(lost, len(losses)),
        "largest_win": float(wins.max()) if len(wins) else None,
        "largest_loss": float(losses.min()) if len(losses) else None,
    }


def equity_path(result: Result) -> Doubles:
    """Three values a bar. Equity is taken to fall first, as the tester takes the price that hurts first."""
    return result.curve[["equity_low", "equity_high", "equity"]].to_numpy(np.float64).ravel()


def drawdown(values: Doubles, deposit: float) -> dict[str, float]:
    """`maximal` is the largest fall in money and `relative` the largest in percent, which may be another fall."""
    values = np.append(deposit, values)
    peaks = np.maximum.accumulate(values)
    falls = peaks - values
    percents = 100 * falls / peaks
    return {
        "absolute": float(deposit - values.min()),
        "maximal": float(falls.max()),
        "maximal_percent": float(percents[falls.argmax()]),
        "relative": float(falls[percents.argmax()]),
        "relative_percent": float(percents.max()),
    }


def sharpe_ratio(equity: Doubles, bar_seconds: int) -> float | None:
    """Of the bars in which equity changed, annualised over 252 days."""
    if equity.min() <= 0:
        return None
    returns = np.diff(np.log(equity))
    returns = returns[np.abs(returns) > 1e-12]
    if len(returns) < 2 or not returns.std():
        return 0.0
    return float(returns.mean() / returns.std() * math.sqrt(252 * DAY / bar_seconds))


def buy_and_hold(result: Result) -> tuple[float, Doubles]:
    """The policy's mean lots while in the market, and the equity of holding them throughout, with no stop-out."""
    terms, curve = result.terms, result.curve
    held = (curve["bought"] - curve["sold"]).abs().to_numpy()
    mean = float(held[held > 0].mean()) if held.any() else 0.0
    lots = max(terms.lots_within(mean + terms.lot_step / 2), terms.min_lot)
    opens, closes = curve["open"].to_numpy(), curve["close"].to_numpy()
    swap = np.cumsum(swap_nights(epoch_seconds(curve)) * terms.swap_long * terms.point * terms.lot_value(opens))
    gain = (closes - opens[0] - curve["spread"].iloc[0]) * terms.lot_value(closes)
    return lots, result.deposit + lots * (gain + swap - 2 * terms.commission)


def _ratio(above: float, below: float) -> float | None:
    return above / below if below else None

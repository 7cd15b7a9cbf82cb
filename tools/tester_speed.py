"""The tester's CPU time beside backtesting.py's, and the report's: python -m tools.tester_speed [BARS ...]"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd
from backtesting import Backtest, Strategy  # type: ignore[import-untyped]

from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.outcome import Result
from neuronet.trading.report import write_report
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.orders import BUY, SELL, Open, Opening
from neuronet.trading.tester.statistics import summary

DEPOSIT, LEVELS = 1e6, 0.004


def momentum(opening: Opening) -> Open | None:
    """When flat, follows the last ten bars."""
    close = opening.bars.close
    if len(close) <= 10 or opening.account.positions:
        return None
    side = BUY if close[-1] > close[-11] else SELL
    return Open(side, 0.01, close[-1] - side * LEVELS, close[-1] + side * LEVELS)


class Momentum(Strategy):  # type: ignore[misc]
    def init(self) -> None:
        pass

    def next(self) -> None:
        close = self.data.Close
        if len(close) > 10 and not self.trades:
            side, send = (BUY, self.buy) if close[-1] > close[-11] else (SELL, self.sell)
            send(size=1000, sl=round(close[-1] - side * LEVELS, 5), tp=round(close[-1] + side * LEVELS, 5))


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    """The least of three."""
    seconds = []
    for _ in range(3):
        started = time.process_time()
        result = job()
        seconds.append(time.process_time() - started)
    return min(seconds), result


def compare(bars: pd.DataFrame) -> str:
    def ours() -> tuple[Result, dict[str, Any]]:
        result = backtest(momentum, bars, Terms(spread=0, deposit=DEPOSIT))
        return result, summary(result)

    prices = bars[["open", "high", "low", "close"]].rename(columns=str.title)
    seconds, (result, figures) = timed(ours)
    other, statistics = timed(Backtest(prices, Momentum, cash=DEPOSIT, finalize_trades=True).run)
    with tempfile.TemporaryDirectory() as folder:
        report, size = timed(lambda: write_report(folder, None, result).stat().st_size)
    return (
        f"{len(bars):,} bars: {seconds:.3f} s for {figures['trades']:,} trades; backtesting.py {other:.3f} s for "
        f"{statistics['# Trades']:,}; ratio {other / seconds:.1f}; report {report:.1f} s, {size / 1e6:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=int, nargs="*", default=(1584, 100_000, 1_000_000), help="how many, for each row")
    warnings.filterwarnings("ignore", module="backtesting")
    for count in parser.parse_args().bars:
        print(compare(synthetic_bars(count)), flush=True)


if __name__ == "__main__":
    main()

"""How often the report claims an edge for random entries at no cost: python -m tools.false_edges [BARS] [--runs N]"""

import argparse
from collections.abc import Iterator

import numpy as np

from neuronet.market.bars import read_bars
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.luck import luck
from neuronet.trading.tester.orders import BUY, SELL, Open, Opening, Order, Policy

FREE = Terms(spread=0, deposit=10_000)
QUARTER = 1584  # hourly bars
# The stop loss and take profit in price units, the positions held at most, and the sides.
STYLES = {
    "plain": (0.002, 0.002, 1, (BUY, SELL)),
    "far stop": (0.01, 0.0003, 3, (BUY, SELL)),  # nearly every trade wins
    "overlapping": (0.005, 0.005, 20, (BUY,)),  # many trades are one bet
    "buys": (0.002, 0.002, 1, (BUY,)),
}


def random_entries(style: str, seed: int) -> Policy:
    (sl, tp, most, sides), rng = STYLES[style], np.random.default_rng(seed)

    def policy(opening: Opening) -> Iterator[Order]:
        if len(opening.account.positions) < most and rng.random() < 0.3:
            side = sides[rng.integers(len(sides))]
            yield Open(side, 0.01, opening.bid - side * sl, opening.bid + side * tp)

    return policy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", nargs="?", help="EURUSD bars; each run takes a random quarter. Default: synthetic.")
    parser.add_argument("--runs", type=int, default=1000, help="of each style of entries")
    arguments = parser.parse_args()
    real, rng = read_bars(arguments.bars) if arguments.bars else None, np.random.default_rng(0)
    for style in STYLES:
        edges = 0
        for seed in range(arguments.runs):
            bars = (
                synthetic_bars(QUARTER, seed) if real is None else real[rng.integers(len(real) - QUARTER) :][:QUARTER]
            )
            edges += luck(backtest(random_entries(style, seed), bars, FREE)).edge
        print(f"{style:<12}{edges} of {arguments.runs}", flush=True)


if __name__ == "__main__":
    main()

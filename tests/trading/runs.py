"""A market and a model small enough for many whole runs."""

import json
from unittest import mock

import neuronet as nn
from neuronet import presets
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.watcher import Watcher

BARS = synthetic_bars(1500, 0, signal=0.3)  # 2023-10-02 to 2023-12-27
TRAIN, TEST = "2023-10-18:2023-12-12", "2023-12-13:2023-12-22"
TERMS = {"symbol": "EURUSD", "min_lot": 1e-4, "lot_step": 1e-4}  # so that an actor trades before it has learned much
# Runs this short spend their time on planning the layers. So TINY has each kind that RAFT's nets have once, and PLAIN's
# encoder ends with the embedding.
TINY, PLAIN = (
    presets._expert(core, presets._Agents(heads=2, depth=8, blocks=1), horizon=24, features=9)
    for core in (presets._raft([16, 16], [12, 8], groups=1, depth=8, levels=2), presets._Core([], (12, 16), (12, 16)))
)
SMALL = {"model": TINY, "train": TRAIN, "test": TEST, "epochs": 2, "terms": TERMS}
MODELS = ("encoder.h5", "stfs.h5", "actor.h5", "critic.h5", "offline/actor.h5", "offline/critic.h5")
RESULTS = (*MODELS, "decisions.csv", "trades.csv", "forecast.npz")


def undrawn():
    """Leaves a report's charts blank, for the tests that do not look at them. A context manager, or a decorator."""
    return mock.patch("neuronet.trading.report.writing.image_address", lambda chart: "")


def contents(folder, names=RESULTS):
    return {name: (folder / name).read_bytes() for name in names}


def differing(first, second, names=RESULTS):
    return [name for name in names if (first / name).read_bytes() != (second / name).read_bytes()]


def write_nets(path, **nets):
    described = {name: [nn.LayerDescription.of(each).to_dict() for each in layers] for name, layers in nets.items()}
    path.write_text(json.dumps(described))
    return path


class Listener(Watcher):
    """Keeps what is said, and presses Ctrl-C at the `count`-th report of progress that starts with `stop_at`."""

    def __init__(self, stop_at=None, count=1):
        self.lines, self.reports, self.stop_at, self.count = [], [], stop_at, count

    def say(self, text):
        self.lines.append(text)

    def advance(self, bars, text):
        self.reports.append(text)
        if self.stop_at and sum(each.startswith(self.stop_at) for each in self.reports) == self.count:
            raise KeyboardInterrupt

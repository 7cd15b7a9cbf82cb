"""An argument of the wrong type gets a NeuroNetError, in every public call."""

import inspect
from dataclasses import fields
from itertools import product

import numpy as np
import pytest

import neuronet as nn
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.recipe import Recipe
from tests.fixtures import model
from tests.formats.mqh.support import SAMPLES

WRONG = (None, True, "abc", -1.5, [None], {"a": 1}, b"x", object())
LAYERS = [{"type": "BaseOCL", "count": 4}, {"type": "BaseOCL", "count": 2}]
X, Y, MODEL = np.ones(4), np.ones(2), model("core/lstm")
BARS = synthetic_bars(600, 0)
TERMS = nn.terms_for(BARS, symbol="EURUSD")


class Started(BaseException):
    """The call took its arguments, and went on to the long work."""


def idle(opening):
    return None


def same(ctx):
    return ctx


def learnt(ctx):
    net = nn.Net(ctx, LAYERS)
    net.feedForward(X)
    net.backProp(Y)
    net.feedForward(X)
    return net


TRAINING = {"bars": BARS, "model": "raft-small"}
# Right arguments for each function, and each method of Net. A function among them is called with the Context.
CALLS = {
    "Context": {},
    "LayerDescription": {"type": "BaseOCL"},
    "Models": {"path": MODEL},
    "Net": {"context": same, "descriptions": LAYERS},
    "Training": {},
    "Expert": {"actor": lambda _: lambda opening: [0] * 6, "rule": nn.Rule.scaled(atr=0.001)},
    "Live": {"policy": lambda _: idle, "bars": BARS, "terms": TERMS},
    "backtest": {"policy": lambda _: idle, "bars": BARS[:20], "terms": TERMS},
    "terms_for": {"bars": BARS},
    "write_report": {"folder": "report", "result": lambda _: nn.backtest(idle, BARS[:20], TERMS)},
    "check_gradients": {"net": learnt, "x": X},
    "convert": {"source": MODEL, "target": "new.h5", "overwrite": True},
    "fit_arrays": {"bars": BARS},
    "inspect_model": {"path": MODEL},
    "load_policy": {"folder": "absent", "context": same},
    "preset": {"name": "raft"},
    "read_bars": {"source": BARS},
    "read_descriptions": {"path": SAMPLES / "shared_layers.json"},
    "read_ticks": {"source": "ticks.csv"},
    "tick_chunks": {"source": "ticks.csv"},
    "verify": {"context": same, "model": MODEL, "trace": MODEL.with_suffix(".npz")},
    "run": TRAINING,
    "study": TRAINING,
    "study_online": {"bars": BARS, "start": MODEL},
    "test": {"bars": BARS, "start": MODEL},
    "walk_forward": TRAINING | {"folds": 2},
    "Net.GetLayerGradient": {"layer": 1},
    "Net.GetLayerOutput": {"layer": 1},
    "Net.TrainMode": {"flag": True},
    "Net.WeightsUpdate": {"other": learnt, "tau": 0.5},
    "Net.backProp": {"target": Y},
    "Net.backPropGradient": {"gradient": Y},
    "Net.feedForward": {"x": X},
    "Net.fit": {"xs": [X] * 4, "targets": [Y] * 4},
    "Net.gradients": {"gradient": Y},
    "Net.load": {"context": same, "path": MODEL},
    "Net.restore": {"saved": lambda ctx: learnt(ctx).snapshot()},
    "Net.run": {"xs": [X]},
    "Net.save": {"path": "saved.h5"},
    "Net.set_arrays": {"arrays": {}},
}


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_gives_no_other_error(name, ctx, tmp_path, monkeypatch):
    def start(*_, **__):
        raise Started

    def function():
        return getattr(learnt(ctx), name.removeprefix("Net.")) if "." in name else getattr(nn, name)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "ticks.csv").write_text("time,bid,ask\n2024-01-02 00:00:00,1.1,1.2\n2024-01-02 00:00:01,1.1,1.2\n")
    right = {key: value(ctx) if callable(value) else value for key, value in CALLS[name].items()}
    parameters = set(inspect.signature(function()).parameters)
    if "settings" in parameters:
        monkeypatch.setattr(nn.Net, "__init__", start)
        parameters |= {field.name for field in fields(Recipe)}
    failures = {}
    for parameter, value in product(sorted(parameters - {"scheduler"}), WRONG):  # that would be taken for a host
        try:
            if inspect.isgenerator(result := function()(**right | {parameter: value})):
                list(result)
        except (nn.NeuroNetError, Started):
            pass
        except Exception as error:
            failures.setdefault(parameter, f"{parameter}={value!r}: {error!r}")
    assert not failures, "\n".join(failures.values())

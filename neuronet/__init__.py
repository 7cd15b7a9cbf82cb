"""The MQL5 library NeuroNet and its spiking trading networks, in Python and OpenCL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neuronet import ops
from neuronet.checking import check_gradients
from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.device.context import Context
from neuronet.device.tensor import Tensor
from neuronet.errors import Diverged, NeuroNetError
from neuronet.formats.descriptions import read_descriptions
from neuronet.layers import CLayer, Layer, Setup, Source, builder
from neuronet.layers.base import Call
from neuronet.layers.basic import Linear
from neuronet.layers.mql5_ops import (
    Concat,
    DeActivation,
    DeConcat,
    ElementMult,
    ElementMultGrad,
    GateElementMult,
    GateElementMultGrad,
    MatMul,
    MatMulGrad,
    SumAndNormalize,
    SumAndNormalizeGrad,
)
from neuronet.layers.neurons import Norm, Spike
from neuronet.library import QUIRKS
from neuronet.net import Net
from neuronet.ops import Parameter, State
from neuronet.ops.kernel import Kernel
from neuronet.porting import convert, inspect_model, verify
from neuronet.presets import preset
from neuronet.settings import Training

if TYPE_CHECKING:
    from neuronet.market.bars import read_bars
    from neuronet.market.task import fit_arrays
    from neuronet.market.ticks import read_ticks, tick_chunks
    from neuronet.trading.live import Live
    from neuronet.trading.report import write_report
    from neuronet.trading.runs.policy import load_policy
    from neuronet.trading.runs.saved import Models
    from neuronet.trading.stages.protocol import run, study, study_online, test
    from neuronet.trading.stages.walk_forward import walk_forward
    from neuronet.trading.symbols import terms_for
    from neuronet.trading.terms import Terms
    from neuronet.trading.tester.backtest import backtest
    from neuronet.trading.tester.expert import Expert, Rule
    from neuronet.trading.tester.orders import BUY, SELL, Account, Close, Decision, Modify, Open, Position

__all__ = [
    "BUY",
    "QUIRKS",
    "SELL",
    "Account",
    "Activation",
    "CLayer",
    "Call",
    "Close",
    "Concat",
    "Context",
    "DeActivation",
    "DeConcat",
    "Decision",
    "Diverged",
    "ElementMult",
    "ElementMultGrad",
    "Expert",
    "GateElementMult",
    "GateElementMultGrad",
    "Kernel",
    "Layer",
    "LayerDescription",
    "Linear",
    "Live",
    "MatMul",
    "MatMulGrad",
    "Models",
    "Modify",
    "Net",
    "NeuroNetError",
    "Norm",
    "Open",
    "Optimization",
    "Parameter",
    "Position",
    "Rule",
    "Setup",
    "Source",
    "Spike",
    "State",
    "SumAndNormalize",
    "SumAndNormalizeGrad",
    "Tensor",
    "Terms",
    "Training",
    "backtest",
    "builder",
    "check_gradients",
    "convert",
    "fit_arrays",
    "inspect_model",
    "load_policy",
    "ops",
    "preset",
    "read_bars",
    "read_descriptions",
    "read_ticks",
    "run",
    "study",
    "study_online",
    "terms_for",
    "test",
    "tick_chunks",
    "verify",
    "walk_forward",
    "write_report",
]


_LAZY = {
    "market.bars": ("read_bars",),
    "market.task": ("fit_arrays",),
    "market.ticks": ("read_ticks", "tick_chunks"),
    "trading.runs.policy": ("load_policy",),
    "trading.runs.saved": ("Models",),
    "trading.stages.protocol": ("run", "study", "study_online", "test"),
    "trading.tester.expert": ("Expert", "Rule"),
    "trading.live": ("Live",),
    "trading.tester.orders": ("BUY", "SELL", "Account", "Close", "Decision", "Modify", "Open", "Position"),
    "trading.report": ("write_report",),
    "trading.symbols": ("terms_for",),
    "trading.terms": ("Terms",),
    "trading.tester.backtest": ("backtest",),
    "trading.stages.walk_forward": ("walk_forward",),
}


def __getattr__(name: str) -> Any:
    """pandas takes longer to import than all the rest, and a live net does not need it."""
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"neuronet.{module}"), name)
    raise AttributeError(f"module 'neuronet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Operations that layers are written in. Each records itself on the current tape, with its one backward rule."""

from neuronet.ops.elementwise import (
    activate,
    add,
    add_noise,
    blend,
    count_up,
    exponential,
    join,
    multiply,
    reshape,
    scale,
)
from neuronet.ops.gather import gather
from neuronet.ops.gru import gru
from neuronet.ops.memory import assign, constant, filled
from neuronet.ops.neuron import NormOperands, SpikeOperands, neuron
from neuronet.ops.product import product
from neuronet.ops.rows import maximum, normalize_rows, softmax
from neuronet.ops.scan import scan, scan_many
from neuronet.ops.sources import draw, time_code
from neuronet.ops.stack import Ring
from neuronet.ops.variables import Parameter, State, Variable

__all__ = [
    "NormOperands",
    "Parameter",
    "Ring",
    "SpikeOperands",
    "State",
    "Variable",
    "activate",
    "add",
    "add_noise",
    "assign",
    "blend",
    "constant",
    "count_up",
    "draw",
    "exponential",
    "filled",
    "gather",
    "gru",
    "join",
    "maximum",
    "multiply",
    "neuron",
    "normalize_rows",
    "product",
    "reshape",
    "scale",
    "scan",
    "scan_many",
    "softmax",
    "time_code",
]

"""Writes a scan's operations into the program's text, so that the compiler folds their index arithmetic away.

A scan's steps are tiny and each waits for the last, so on a GPU reading sizes as data would be most of their time.
The bodies are the usual ones. Offsets stay data, so blocks of every length share one program.
"""

import math
from collections.abc import Sequence

from neuronet.device.table import Operation

Encoded = tuple[Operation, Sequence[float]]


def chain_text(chain: Sequence[Encoded]) -> str:
    """OpenCL C that runs one bar of a task."""
    steps, word = [], 0
    for operation, values in chain:
        floats = operation.float_words
        literals = [_float(value) if i in floats else f"{int(value)}u" for i, value in enumerate(values)]
        for slot in range(floats.stop, operation.words, 8):
            if values[slot]:
                literals[slot + 1] = f"chain[{word + slot + 1}]"
        steps.append(f"{{ const {operation.struct_name} op = {{{', '.join(literals)}}}; RUN({operation.name}, &op) }}")
        word += operation.words
    return " ".join(steps)


def define(chains: Sequence[str]) -> str:
    """The macro that kernels/drivers.cl expands; a task's `baked` is the number of its chain."""
    return "#define BAKED " + " ".join(f"case {number}: {text} break;" for number, text in enumerate(chains))


def _float(value: float) -> str:
    return "INFINITY" if math.isinf(value) else f"{float(value).hex()}f"

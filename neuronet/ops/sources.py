"""Values that come from no layer, and so take no gradient."""

from collections.abc import Sequence

import numpy as np

from neuronet.device.table import DRAW, TIME_CODE, Distribution, Operand
from neuronet.device.tensor import Tensor
from neuronet.ops.memory import constant
from neuronet.ops.tape import current, emit, fresh


def draw(length: int, distribution: Distribution, zeros: int = 0) -> Tensor:
    """Fresh random values for each bar and stream, or the next ones of the noise that the caller gave."""
    tape = current()
    scope = tape.scope
    scope.draws += 1
    if scope.noise and scope.noise.size:
        given, scope.noise = scope.noise[:length], scope.noise[length:]
        return given
    y = fresh((length,))
    y.storage.constant = True
    operands = {"clock": Operand.of(scope.control), "out": Operand.of(y, "c")}
    emit(
        DRAW,
        (tape.samples, 1, 1, length),
        operands,
        streams=tape.streams,
        salt=scope.draws,
        distribution=distribution,
        zeros=zeros,
    )
    return y


def time_code(times: Tensor, periods: Sequence[int], frequencies: int) -> Tensor:
    """[rows] -> [rows, frequencies, periods, 2]: sine and cosine of 2 pi 2^f time / period."""
    y = fresh((times.size, frequencies, len(periods), 2))
    y.storage.constant = True
    operands = {
        "times": Operand.of(times, "g"),
        "periods": Operand.of(constant(np.array(periods, np.float32))),
        "out": Operand.of(y, "grck"),
    }
    emit(TIME_CODE, (current().samples, times.size, frequencies, len(periods)), operands)
    return y

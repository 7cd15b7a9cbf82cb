"""Ridge regression, with the penalty that does best on validation."""

from collections.abc import Iterable

import numpy as np

from neuronet.device.tensor import Doubles

Blocks = Iterable[tuple[Doubles, Doubles]]  # of inputs and targets, so that a long history need not fit in memory


def best_ridge(
    fit: Blocks, validation: Blocks, penalties: Iterable[float], places: int = 12
) -> tuple[Doubles, Doubles]:
    """The weights, and the bias, which has no penalty. Of errors that agree to `places` decimals, the first wins."""
    gram, cross, _, _ = _moments(fit)
    held_gram, held_cross, held_square, held_count = _moments(validation)
    penalised = np.diag(np.arange(len(gram)) > 0)

    def mse(weights: Doubles) -> float:
        total = np.sum(weights * (held_gram @ weights - 2 * held_cross)) + held_square  # |XW - Y|^2
        return round(float(total / held_count), places)

    best = min((np.linalg.solve(gram + each * penalised, cross).astype(np.float64) for each in penalties), key=mse)
    return best[1:], best[0]


def _moments(blocks: Blocks) -> tuple[Doubles, Doubles, float, int]:
    """X'X, X'Y, |Y|^2 and the size of Y. X is the inputs after a column of ones."""
    gram, cross, square, count = np.zeros(()), np.zeros(()), 0.0, 0
    for inputs, y in blocks:
        x = np.column_stack([np.ones(len(inputs)), inputs])
        gram, cross, square, count = gram + x.T @ x, cross + x.T @ y, square + float(np.vdot(y, y)), count + y.size
    return gram, cross, square, count

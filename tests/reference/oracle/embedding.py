"""The oracle's input embedding. Shapes in the docstrings leave out the stream axis."""

import numpy as np

from tests.reference.oracle.step import TANH


def concat_diff(step, x, lag):
    """[U, V] -> [U, 2V]."""
    difference = step.read_as(step.finite(x[:, :-lag] - x[:, lag:]), *x.shape[1:])
    return step.join(step.row_norm(x), step.row_norm(difference))


def position_code(times, periods, frequencies):
    """[U] -> [U, 2FP]. Always NumPy: the angle keeps its float32 roundings, which a compiler may rearrange."""
    turns = np.float32(np.pi) * (np.asarray(times, np.float32)[..., None] / np.asarray(periods, np.float32))
    angle = turns.astype(np.float64)[..., None, :] * 2.0 ** np.arange(1, frequencies + 1)[:, None]
    return np.stack([np.sin(angle), np.cos(angle)], -1).reshape(*times.shape, -1)


def project(step, path, x):
    return step.norm(step.missed(f"{path}/norm"), step.lin(f"{path}/projection", x, TANH))


def position_encoder(step, path, x, code):
    return project(step, path, x) + step.finite(code)


def mamba4cast(step, path, x, code):
    return step.join(project(step, path, x), position_encoder(step, f"{path}/encoder", x, code))

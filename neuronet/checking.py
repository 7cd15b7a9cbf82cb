"""Checks hand-written gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuronet.arguments import checked_amount, require_type
from neuronet.device.tensor import Floats
from neuronet.errors import NeuroNetError
from neuronet.inputs import as_floats
from neuronet.layers.embedding import Projected
from neuronet.layers.neurons import Spike
from neuronet.layers.ssam import SpikeConv
from neuronet.net import Net
from neuronet.ops.kernel import NoGradient

_STEPS, _DIRECTIONS = (1e-2, 1e-3, 1e-4), 4

Pair = tuple[NDArray[np.floating], NDArray[np.floating]]  # what the net's gradient says, and what it should


def check_gradients(
    net: Net, x: ArrayLike, second: ArrayLike | None = None, *, tolerance: float = 0.02
) -> dict[str, float]:
    """Raises if a gradient at this input is off by more than `tolerance` of its size. Returns each relative error.

    The reference is the engine's own reversal of the recorded operations. A kernel of the user's own has none, and
    the reference is then central differences. The net's weights and state are left as they were.
    """
    require_type("The net to check", net, Net, "a Net")
    tolerance, saved = checked_amount("tolerance", tolerance), net.snapshot()
    try:
        seed = np.random.default_rng(0).normal(size=net.feedForward(x, second).shape)
        actual = net.gradients(seed)
        try:
            pairs: dict[str, Pair] = {p: (actual[p], g) for p, g in net.gradients(seed, by_hand=False).items()}
        except NoGradient:
            net.restore(saved)
            pairs = _differences(net, x, second, seed, actual)
    finally:
        net.restore(saved)
    # A gradient far below the others is mostly rounding, so it is judged by their size.
    floor = 1e-2 * max(float(np.linalg.norm(expected)) for _, expected in pairs.values()) + 1e-30
    errors = {
        path: float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(b)), floor) for path, (a, b) in pairs.items()
    }
    if wrong := [f"{path!r} by {error:.0%}" for path, error in errors.items() if not error <= tolerance]:
        raise NeuroNetError(
            f"These gradients are off: {', '.join(wrong)}. Check the calcInputGradients that gives them."
        )
    return errors


def _differences(
    net: Net, x: ArrayLike, second: ArrayLike | None, seed: NDArray[np.float64], actual: dict[str, Floats]
) -> dict[str, Pair]:
    if any(isinstance(part, Spike | SpikeConv) for _, part in net.layers.walk()):
        raise NeuroNetError("A kernel of your own can be checked only in a net without spikes. Check it alone.")
    saved, inputs = net.snapshot(), {"input": as_floats("The input", x)}
    if second is not None and not any(isinstance(layer, Projected) for layer in net.layers):  # times take none
        inputs["second"] = as_floats("The second input", second)

    def objective(path: str, values: Floats) -> float:
        net.restore(saved)
        net.set_arrays({} if path in inputs else {path: values})
        y = net.feedForward(values if path == "input" else x, values if path == "second" else second)
        return float((y * seed).sum())

    values = inputs | saved.arrays
    return {path: _slopes(partial(objective, path), values[path], actual[path]) for path in actual if path in values}


def _slopes(objective: Callable[[Floats], float], values: Floats, gradient: Floats) -> Pair:
    """Along a few random directions. Long steps cross kinks and short ones drown in rounding, so the best counts."""
    directions = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (_DIRECTIONS, *values.shape))
    predicted = directions.reshape(_DIRECTIONS, -1) @ gradient.ravel()
    measured = np.array(
        [[(objective(values + h * d) - objective(values - h * d)) / (2 * h) for d in directions] for h in _STEPS]
    )
    return predicted, measured[np.abs(measured - predicted).argmin(0), np.arange(_DIRECTIONS)]

"""Checks hand-written gradients."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from neuronet.device.tensor import Floats
from neuronet.errors import NeuroNetError
from neuronet.inputs import as_floats
from neuronet.layers.embedding import Projected
from neuronet.layers.neurons import Spike
from neuronet.layers.ssam import SpikeConv
from neuronet.net import Net

_STEP, _DIRECTIONS = 2e-3, 4


def check_gradients(
    net: Net, x: ArrayLike, second: ArrayLike | None = None, *, tolerance: float = 0.02
) -> dict[str, float]:
    """Raises if a gradient at this input is off by more than `tolerance` of its size. Returns each relative error.

    The reference is central differences. A spike has none, so in a net with spikes it is the engine's own reversal
    of the recorded operations. The net is left as it was.
    """
    saved, random = net.snapshot(), np.random.default_rng(0)
    given = {"input": as_floats("The input", x)}
    try:
        seed = random.normal(size=net.feedForward(x, second).shape)
        actual = net.gradients(seed)
        if any(isinstance(part, Spike | SpikeConv) for _, part in net.layers.walk()):
            pairs = {path: (actual[path], gradient) for path, gradient in _reversed(net, seed).items()}
        else:
            # Times have no gradient by design.
            given |= (
                {"second": as_floats("The second input", second)}
                if second is not None and "second" in actual and _takes_values(net)
                else {}
            )

            def objective(changed: Mapping[str, Floats]) -> float:
                net.restore(saved)
                net.set_arrays({path: values for path, values in changed.items() if path not in given})
                y = net.feedForward(changed.get("input", x), changed.get("second", second))
                return float((y * seed).sum())

            values = given | saved.arrays
            pairs = {
                path: _slopes(objective, path, values[path], actual[path], random) for path in actual if path in values
            }
    finally:
        net.restore(saved)
    floor = 1e-2 * max(float(np.linalg.norm(expected)) for _, expected in pairs.values()) + 1e-30
    errors = {
        path: float(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), floor)) for path, (a, b) in pairs.items()
    }
    if wrong := [f"{path!r} by {error:.0%}" for path, error in errors.items() if not error <= tolerance]:
        raise NeuroNetError(
            f"These gradients are off: {', '.join(wrong)}. Check the calcInputGradients that gives them."
        )
    return errors


def _takes_values(net: Net) -> bool:
    return not any(isinstance(layer, Projected) for layer in net.layers)


def _reversed(net: Net, seed: ArrayLike) -> dict[str, Floats]:
    try:
        return net.gradients(seed, by_hand=False)
    except NeuroNetError as error:
        raise NeuroNetError(
            "A kernel of your own can be checked only in a net without spikes. Check it alone."
        ) from error


def _slopes(
    objective: Callable[[Mapping[str, Floats]], float],
    path: str,
    values: Floats,
    gradient: Floats,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Along a few random directions: what the gradient predicts, and what the net does."""
    directions = random.choice(np.array([-1, 1], np.float32), (_DIRECTIONS, *values.shape))
    measured = [objective({path: values + _STEP * d}) - objective({path: values - _STEP * d}) for d in directions]
    return directions.reshape(_DIRECTIONS, -1) @ gradient.ravel(), np.array(measured, np.float32) / np.float32(
        2 * _STEP
    )

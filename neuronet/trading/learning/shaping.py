"""Sets weights directly: an actor's and a critic's first values, and the stretch of an actor that is too timid."""

from collections.abc import Sequence

import numpy as np

from neuronet.description import Activation, LayerDescription
from neuronet.device.tensor import Floats
from neuronet.net import Net
from neuronet.presets import ACTIONS
from neuronet.trading.inputs.scale import Scale
from neuronet.trading.learning.agents import sampling_layer

_ACCOUNT_GAIN = 0.1  # at first the market should speak louder than the account
_CRITIC_GAIN = 0.1
_USUAL_ACTION = np.array([0.2, 0.2, 0.2])
_TRADED_SHARE = 0.1
_STRETCHES = np.geomspace(1, 16, 41)
_SILENT = -80.0  # a log variance at which a draw changes no bit of the mean


def silenceable(actor: Sequence[LayerDescription]) -> list[LayerDescription]:
    """MetaTrader's VAE always draws, and behind a sigmoid its noise exceeds the range of its mean. So that goes."""
    layers = list(actor)
    if (index := sampling_layer(layers)) and layers[index - 1].name == "BaseOCL":
        layers[index - 1] = LayerDescription.of(layers[index - 1].to_dict() | {"activation": "None"})
    return layers


def start_actor(actor: Net, scale: Scale) -> None:
    """Gives a new actor of the standard form first values from which it learns; any other form keeps its own."""
    layers, arrays, last = actor.descriptions, actor.arrays(), len(actor.descriptions) - 1
    if "1/gamma" in arrays:
        actor.set_arrays({"1/gamma": _ACCOUNT_GAIN * arrays["1/gamma"]})
    before = f"{last - 2}/bias"
    if not _ends_by_side(actor) or sampling_layer(layers) != last - 1 or before not in arrays:
        return
    # The last layer passes each mean on to its own output, undoing the slope of a sigmoid before it.
    gain, middle = (4, 0.5) if layers[last - 2].activation is Activation.SIGMOID else (1, 0)
    usual = _USUAL_ACTION / scale.to_action[:3]
    arrays[f"{last}/weight"][...] = gain * np.eye(3)
    arrays[f"{last}/bias"][...] = np.log(usual / (1 - usual)) - gain * middle
    if layers[last - 2].activation is Activation.NONE:
        arrays[before][ACTIONS:], arrays[f"{last - 2}/weight"][ACTIONS:] = _SILENT, 0
    actor.set_arrays({path: arrays[path] for path in arrays if path.startswith((f"{last}/", f"{last - 2}/"))})


def embolden(actor: Net, outputs: Floats, least_lot: float) -> float:
    """Stretches the lots about their middle, until a tenth of these outputs net to `least_lot`. Returns the factor.

    An actor that has found little wants next to nothing, and would leave a test with no trade to judge.
    """
    if not _ends_by_side(actor):
        return 1.0
    lots = np.clip(outputs[:, ::3].astype(np.float64), 1e-7, 1 - 1e-7)
    logits = np.log(lots / (1 - lots))
    middle = logits.mean()
    for factor in _STRETCHES:
        lots = (1 + np.tanh((middle + factor * (logits - middle)) / 2)) / 2
        if np.mean(np.abs(lots[:, 0] - lots[:, 1]) >= least_lot) >= _TRADED_SHARE:
            break
    arrays, last = actor.arrays(), len(actor.layers) - 1
    weight, bias = arrays[f"{last}/weight"], arrays[f"{last}/bias"]
    weight[..., 0, :] *= factor
    bias[..., 0] += (factor - 1) * (bias[..., 0] - middle)
    actor.set_arrays({f"{last}/weight": weight, f"{last}/bias": bias})
    return float(factor)


def _ends_by_side(actor: Net) -> bool:
    """Whether, as in the original, one small sigmoid layer gives each side its lot and its two levels."""
    last = actor.descriptions[-1]
    return (last.name, last.window, last.window_out, last.activation) == ("ConvOCL", 3, 3, Activation.SIGMOID)


def start_critic(critic: Net) -> None:
    """Rewards are small and mostly noise, so a new critic starts near 0."""
    last = f"{len(critic.layers) - 1}/"
    arrays = {path: array for path, array in critic.arrays().items() if path in (last + "weight", last + "bias")}
    critic.set_arrays({path: _CRITIC_GAIN * array for path, array in arrays.items()})

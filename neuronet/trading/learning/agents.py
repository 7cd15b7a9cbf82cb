"""How an actor explores, and the gradient that it follows. Both stages of training share it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuronet.description import Activation, LayerDescription
from neuronet.device.tensor import Doubles, Floats
from neuronet.net import Net
from neuronet.trading.inputs.scale import Scale

ASCENT = 0.1  # the weight of the critic's slope, beside the pull towards the teacher
EXPLORATION = np.array([0.2, 0.05, 0.05] * 2)  # deviations of the noise on the actions that a critic learns from


def sampling_layer(actor: Sequence[LayerDescription]) -> int | None:
    return next((index for index, layer in enumerate(actor) if layer.name == "VAEOCL"), None)


def let_learn(name: str, net: Net) -> None:
    """The actor learns on what it will give in a test, so its VAE stays in evaluation mode."""
    net.TrainMode(True)
    if name == "actor" and (index := sampling_layer(net.descriptions)):
        net.layers[index].TrainMode(False)


def set_rate(net: Net, rate: float) -> None:
    net.training = replace(net.training, rate=rate)


def explored(outputs: Floats, scale: Scale, noise: Doubles) -> Doubles:
    """Outputs moved by standard normal `noise`."""
    return np.asarray(np.clip(outputs + noise * EXPLORATION / scale.to_action, 0, 1 / scale.to_action))


def improve(actor: Net, outputs: Floats, wanted: Doubles, slope: Doubles | Floats, scale: Scale) -> None:
    """One update after `actor.feedForward`: towards the `wanted` actions, and up a critic's `slope` by the outputs."""
    pull = wanted - outputs * scale.to_action + ASCENT * slope / scale.to_action
    if actor.descriptions[-1].activation is Activation.SIGMOID:
        pull /= np.maximum(outputs * (1 - outputs), 1e-4)  # as a cross-entropy does, so a small lot can still grow
    actor.backPropGradient(pull)

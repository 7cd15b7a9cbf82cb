"""The experts' nets at full size."""

import re

import numpy as np
import pytest

import neuronet as nn
from neuronet.presets import NAMES
from tests.engine.cases import bars

EXPERTS = ("raft", "ev-mgrflownet", "ste-flownet", "s3ce")
# Why the mathematics gives a parameter no gradient, by net and path.
WITHOUT_GRADIENT = {
    ("actor", r"2/blocks/\d/self_attention/(query|key|key_bias/\d|content|position)/"): (
        "the actor has one row, and a soft-max over one key is 1 whatever its score"
    ),
}


def parameters(net):
    return {path: array for path, array in net.arrays().items() if path.endswith(("weight", "bias", "gamma", "beta"))}


@pytest.mark.parametrize("part", ["encoder", "head", "actor", "critic"])
@pytest.mark.parametrize("name", EXPERTS)
def test_every_parameter_gets_a_gradient_or_has_a_reason(ctx, name, part):
    net, rng = nn.Net(ctx, getattr(nn.preset(name), part)), np.random.default_rng(0)
    for _ in range(4):  # so that states and stacks hold something
        y = net.feedForward(*bars(net, rng, 3))
    gradients = net.gradients(rng.normal(size=y.shape))
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    excused = [pattern for (owner, pattern) in WITHOUT_GRADIENT if owner == part]
    expected = {path for path in parameters(net) if any(re.match(pattern, path) for pattern in excused)}
    assert {path for path in parameters(net) if not gradients[path].any()} == expected
    assert gradients["input"].any() and (part not in ("actor", "critic") or gradients["second"].any())


@pytest.mark.parametrize(
    ("name", "weights", "gammas"),
    [("raft", 931072, 557056), ("ev-mgrflownet", 475288, 173312), ("ste-flownet", 2852528, 1327104)],
)
def test_flow_layers_have_the_librarys_sizes(ctx, name, weights, gammas):
    arrays = parameters(nn.Net(ctx, nn.preset(name).encoder, dialect="mql5"))
    own = {path: array.size for path, array in arrays.items() if path.startswith("4/")}
    assert sum(size for path, size in own.items() if arrays[path].ndim > 1) == weights
    assert sum(size for path, size in own.items() if path.endswith("gamma")) == gammas


@pytest.mark.parametrize("name", [name for name in NAMES if name not in EXPERTS])
def test_a_small_experts_nets_learn_through_one_another(ctx, name):
    preset, rng = nn.preset(name), np.random.default_rng(0)
    encoder = nn.Net(ctx, preset.encoder, training=preset.training)
    head, actor, critic = (nn.Net(ctx, descriptions) for descriptions in (preset.head, preset.actor, preset.critic))
    critic.TrainMode(False)
    before = [net.arrays() for net in (encoder, actor, critic)]
    for _ in range(3):
        encoder.feedForward(*bars(encoder, rng))
        assert head.feedForward(encoder).shape == (preset.horizon * 9,)
        actor.feedForward(rng.normal(size=13), encoder)
        critic.feedForward(actor, encoder)
        critic.backProp([1.0])
        actor.backPropGradient()
        encoder.backPropGradient()
    assert (encoder.arrays()["3/projection/weight"] != before[0]["3/projection/weight"]).any()
    assert (actor.arrays()["3/conv/weight"] != before[1]["3/conv/weight"]).any()
    assert all((array == before[2][path]).all() for path, array in critic.arrays().items())

"""Values and gradients of the warps, the losses and the networks made of them, against float64 autodiff."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import neuronet as nn
from neuronet import LayerDescription as Layer
from tests.reference import event_formulas, event_nets
from tests.ticks.cases import AWKWARD, LOSSES, net_of


def in_float64(function, seed, *given):
    """Its value, and the derivatives of sum(value * seed)."""

    def both(*given):
        y, back = jax.vjp(function, *given)
        return y, *back(seed)

    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        given = jax.tree.map(lambda values: np.asarray(values, float), given)
        return jax.device_get(jax.jit(both).lower(*given).compile({"xla_backend_optimization_level": 0})(*given))


def assert_matches(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max(), equal_nan=False)


def check(ctx, name, case):
    net, rng = case.net(ctx), np.random.default_rng(1)
    found = net.feedForward(case.x, case.second)
    seed = rng.normal(size=found.shape)
    y, by_input, by_second = in_float64(partial(case.formula, event_formulas), seed, case.x, case.second)
    assert_matches(found, y)
    gradients = net.gradients(seed)
    assert_matches(gradients["input"], by_input)
    assert_matches(gradients["second"], 0 * by_second if name in LOSSES else by_second)
    assert by_input.any() or name == "forward_warp"
    if name in LOSSES:  # learning takes the slopes as they are, with no multiplication
        uphill = net.gradients(np.ones_like(seed))["input"]
        net.backProp()
        assert_matches(net.GetLayerGradient(0), -uphill)


@pytest.mark.parametrize("name", AWKWARD)
def test_at_awkward_sizes(ctx, name):
    check(ctx, name, AWKWARD[name](np.random.default_rng(0), 11))


@pytest.mark.parametrize("name", ["photometric", "hmc", "sequence", "identity"])
def test_at_the_sizes_of_a_run(ctx, name):
    check(ctx, name, LOSSES[name](np.random.default_rng(0), 11 if name == "hmc" else 101))


def test_the_first_of_equally_hard_partners_is_chosen(ctx):
    case = LOSSES["triplet"](np.random.default_rng(0), 300, size=2, views=2)
    check(ctx, "triplet", replace(case, x=case.x.round()))


@pytest.mark.parametrize(("name", "streams"), [("hmc", 11), ("identity", 101)])
def test_each_bar_of_a_block_or_of_a_fit_is_one_batch(ctx, name, streams):
    case = AWKWARD[name](np.random.default_rng(0), streams)
    net, invalid = case.net(ctx), case.second * (np.arange(case.second.shape[1]) > 0)
    y, ys = net.feedForward(case.x, case.second), net.run([case.x] * 4, [case.second, invalid] * 2)
    assert_matches(ys, np.array([y, 0 * y] * 2))
    net.fit([case.x] * 2, second=[case.second] * 2)  # so that the next fit may take its steps in one go
    errors = net.fit([case.x] * 24, second=[case.second, invalid] * 12)
    assert errors == pytest.approx([y.mean() / 2], rel=1e-5)


MASKS = np.array([1.0, 0, 1]), np.array([0.0, 1, 1, 0])
NETS = {
    "refinement": (
        15,
        Layer("Refinement", count=5, window=3, window_out=2, step=4, layers=3),
        partial(event_nets.refinement, units=5, passes=3, detach=False),
    ),
    "raft_refinement": (
        15,
        Layer("RAFTRefinement", count=5, window=3, window_out=2, step=4, layers=3),
        partial(event_nets.refinement, units=5, passes=3, detach=True),
    ),
    "ste_flownet": (
        66,
        Layer("EventSTEFlowNet", count=16, window=2, window_out=3, layers=2),
        partial(event_nets.ste_flownet, cells=16, slices=2, passes=2),
    ),
    "raft": (64, Layer("EventRAFT", count=16, window_out=3, layers=3), partial(event_nets.raft, cells=16, passes=3)),
    "mgr_flownet": (34, Layer("EventMGRFlowNet", count=16, window_out=3), partial(event_nets.mgr_flownet, cells=16)),
    "stfs_views": (
        12,
        Layer("STFSViews", count=3, units=[3, 2], windows=[4, 3]),
        lambda w, x: event_nets.stfs_views(w, x, *MASKS),
    ),
}


@pytest.mark.parametrize("name", NETS)
def test_whole_networks(ctx, name):
    (inputs, description, formula), rng = NETS[name], np.random.default_rng(0)
    net, x = net_of(ctx, inputs, description, training=nn.Training(init_scale=2)), rng.normal(size=(2, inputs))
    for _ in range(2):
        found = net.feedForward(x, noise=[np.hstack(MASKS)] * 2 if name == "stfs_views" else None)
    seed, weights = rng.normal(size=found.shape), {path[2:]: array for path, array in net.arrays().items()}
    y, by_weights, by_input = in_float64(jax.vmap(formula, (None, 0)), seed, weights, x)
    assert_matches(found, y)
    gradients = net.gradients(seed)
    assert_matches(gradients["input"], by_input)
    for path, wanted in by_weights.items():
        assert wanted.any(), path
        assert_matches(gradients[f"1/{path}"], wanted)

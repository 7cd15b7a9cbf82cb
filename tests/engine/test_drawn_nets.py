"""Nets drawn from a seed, large enough for several tasks in a job, learn and run as on the plain path."""

import numpy as np
import pytest

import neuronet as nn
from tests.conftest import context_for
from tests.engine.cases import bars, layer, net_of


def follower(rng, groups, rows, columns):
    """A layer that takes [groups, rows, columns], and the shape that it gives."""
    units, size, out = groups * rows, groups * rows * columns, int(rng.choice([3, 16, 32, 37, 64]))
    activation, same = str(rng.choice(["None", "TANH", "GELU"])), (groups, rows, columns)
    conv = {"count": rows, "window": columns, "step": columns, "window_out": out}
    by_rows, mapped = {"count": units, "window": columns}, (groups, rows, out)
    choices = [
        *2 * [(layer("ConvOCL", **conv, layers=groups, activation=activation), mapped)],
        (layer("SpikeConvBlock", **conv, variables=groups), mapped),
        (layer("BatchNormOCL", count=size, activation=activation), same),
        (layer("SpikeActivation", count=size), same),
        (layer("SoftMaxOCL", count=columns, step=units), same),
        (layer("TransposeVRCOCL", step=groups, count=rows, window=columns), (groups, columns, rows)),
        (layer("TransposeRCDOCL", count=groups, window=rows, step=columns), (rows, groups, columns)),
        (layer("SpikeConvGRU", **by_rows, window_out=out), mapped),
        (layer("LSTMOCL", count=out, layers=units), mapped),
        (layer("STFS", windows=[columns, out], units=[units, 16], activation=activation), (1, 16, out)),
        (layer("SpikeResNeXtBlock", windows=[columns, out, 16], units=[units, 16, 2]), (1, 16, out)),
        (layer("MHFeedForward", count=rows, window=columns, window_out=out, heads=[groups, 1]), same),
        (layer("StackCorrelation", count=out, window=columns, variables=units), mapped),
        (layer("RelativeSelfAttention", **by_rows, step=2, window_out=16), same),
        (layer("SSAM", **by_rows, step=2, window_out=16), same),
    ]
    return choices[rng.integers(len(choices) - 2 * (units > 128))]


def drawn(rng):
    shape = int(rng.choice([1, 1, 2, 8])), int(rng.choice([1, 7, 16, 32])), int(rng.choice([16, 19, 64, 128]))
    layers = net_of(int(rng.choice([1, 2, 9])), layer("BaseOCL", count=int(np.prod(shape))))
    for _ in range(rng.integers(1, 4)):
        description, shape = follower(rng, *shape)
        layers.append(description)
    return layers


def assert_as_plain(ctx, layers, streams):
    """At a rate of 0, Adam's first moments hold the gradients, and rounding does not reach the weights."""
    results = []
    for each in (context_for("plain"), ctx):
        net, rng = nn.Net(each, layers), np.random.default_rng(0)
        xs, _ = bars(net, rng, 8)
        net.fit(bars(net, rng, 2, streams)[0], rng.normal(size=(2, streams, net.sizes[-1])), rate=0)
        moments = {path: pair[0] for path, pair in net.snapshot().moments.items()}
        net.TrainMode(False)
        results += [moments, net.run(xs)]
    wanted, wanted_ys, actual, ys = results
    largest = max(np.abs(moment).max() for moment in wanted.values())
    for path, moment in wanted.items():
        tolerance = 1e-3 * np.abs(moment).max() + 1e-5 * largest
        np.testing.assert_allclose(actual[path], moment, rtol=0, atol=tolerance, err_msg=path)
    np.testing.assert_allclose(ys, wanted_ys, rtol=0, atol=1e-4 * np.abs(wanted_ys).max())


@pytest.mark.parametrize("seed", range(24))
def test_a_drawn_net_learns_and_runs_as_on_the_plain_path(ctx, seed):
    rng = np.random.default_rng(seed)
    assert_as_plain(ctx, drawn(rng), int(rng.choice([1, 1, 1, 5])))


@pytest.mark.parametrize("inputs", [1, 2])
@pytest.mark.parametrize(("groups", "rows", "columns"), [(1, 64, 64), (8, 32, 32), (8, 1, 256)])
def test_an_update_behind_a_product_of_another_shape(ctx, inputs, groups, rows, columns):
    conv = layer("ConvOCL", count=rows, window=columns, step=columns, window_out=64, layers=groups)
    assert_as_plain(ctx, net_of(inputs, layer("BaseOCL", count=groups * rows * columns), conv), 1)

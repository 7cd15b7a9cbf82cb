"""The fast paths against the plain one, at sizes that fill several tasks, and against themselves."""

from itertools import pairwise

import numpy as np
import pytest

import neuronet as nn
from neuronet import ops, series
from neuronet.device import drivers
from neuronet.layers.ssam import by_head, joined_heads
from neuronet.ops.attention import spike_attention
from tests.conftest import context_for
from tests.engine.cases import assert_close, bars, layer, net_of

SMALL = ["raft-small", "ev-mgrflownet-small", "ste-flownet-small", "s3ce-small"]


def forecaster(ctx, name, **training):
    preset = nn.preset(name)
    return nn.Net(ctx, preset.encoder + preset.head[1:], training=nn.Training(stfs_views=True, **training))


def series_for(net, count):
    rng = np.random.default_rng(0)
    xs, times = bars(net, rng, count)
    return xs, rng.normal(size=(count, net.sizes[-1])), times


@pytest.mark.parametrize("name", SMALL)
def test_chains_give_the_gradients_of_single_operations(each_ctx, name):
    results = []
    for ctx in (context_for("plain"), each_ctx):
        net = forecaster(ctx, name)
        net.TrainMode(False)
        xs, gradients, times = series_for(net, 2)
        results.append([net.feedForward(*bar) for bar in zip(xs, times, strict=True)])
        results.append(net.gradients(gradients[0]))
    outputs, wanted, actual_outputs, actual = results
    assert_close(np.array(actual_outputs), np.array(outputs), 2e-5)
    largest = max(np.abs(gradient).max() for gradient in wanted.values())
    for path, gradient in wanted.items():
        tolerance = 1e-4 * np.abs(gradient).max() + 1e-6 * largest
        np.testing.assert_allclose(actual[path], gradient, rtol=0, atol=tolerance, err_msg=path)


@pytest.mark.parametrize("seed", range(12))
def test_chains_of_products_of_any_size_agree_with_numpy(ctx, seed):
    """The sizes lie on both sides of where a GPU shares one sample's products out in another way."""
    rng = np.random.default_rng(seed)
    rows, sizes = int(rng.choice([1, 1, 3, 17])), rng.choice([1, 4, 5, 13, 16, 17, 64, 65, 255, 256, 257, 600], 7)
    maps = [layer("ConvOCL", count=rows, window=n, step=n, window_out=m, activation="TANH") for n, m in pairwise(sizes)]
    net = nn.Net(ctx, net_of(rows * sizes[0], *maps), training=nn.Training(init_scale=2))
    arrays, values = net.arrays(), [rng.normal(size=(rows, sizes[0]))]
    for index in range(1, len(sizes)):
        values.append(np.tanh(values[-1] @ arrays[f"{index}/weight"][0].T + arrays[f"{index}/bias"]))
    assert_close(net.feedForward(values[0].ravel()), values[-1].ravel())
    g = rng.normal(size=values[-1].shape)
    actual = net.gradients(g.ravel())
    for index in range(len(maps), 0, -1):
        g = g * (1 - values[index] ** 2)
        assert_close(actual[f"{index}/weight"][0], g.T @ values[index - 1])
        g = g @ arrays[f"{index}/weight"][0]
    assert_close(actual["input"], g.ravel())


@pytest.mark.parametrize("streams", [1, 8])
@pytest.mark.parametrize("name", SMALL)
def test_many_steps_in_a_launch_equal_single_ones(ctx, name, streams, monkeypatch):
    results = []
    for work in (drivers._LAUNCH_WORK, 1):  # the least also cuts a GPU's step into many launches
        monkeypatch.setattr(drivers, "_LAUNCH_WORK", work)
        net = forecaster(ctx, name)
        xs, targets, times = series_for(net, 20 * streams)
        net.fit(xs, targets, times, streams=streams)
        results.append(net.arrays())
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("name", SMALL)
def test_blocks_under_way_at_once_equal_blocks_in_turn(ctx, name, monkeypatch):
    monkeypatch.setattr(series, "block_size", lambda models, streams: 4)
    results = []
    for overlaps in (False, True):
        monkeypatch.setattr(nn.Context, "overlaps_blocks", overlaps)
        net = forecaster(ctx, name)
        net.TrainMode(False)
        xs, _, times = series_for(net, 39)
        results.append([net.run(xs[:36], times[:36]), net.GetLayerOutput(-2), net.run(xs[36:], times[36:])])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("name", SMALL)
def test_repeats_give_the_same_bits(ctx, name):
    net = forecaster(ctx, name)
    xs, targets, times = series_for(net, 384 if ctx.is_gpu else 8)
    net.fit(xs[:8], targets[:8], times[:8], streams=4)
    net.training = nn.Training(rate=0, freeze_statistics=True)
    net.TrainMode(False)

    def repeat():
        net.Clear()
        history, step = net.run(xs, times), net.feedForward(xs[0], times[0])
        net.backProp(targets[0])
        first = net.GetLayerGradient(1)
        streams = net.feedForward(xs[:8], times[:8])
        net.backProp(targets[:8])
        return b"".join(part.tobytes() for part in (history, step, first, streams, net.GetLayerGradient(1)))

    assert len({repeat() for _ in range(1000 if ctx.is_gpu else 10)}) == 1


def test_a_launch_is_kept_short():
    ctx = context_for("default")
    net = forecaster(ctx, "raft-small")
    xs, targets, times = series_for(net, 2)
    net.fit(xs, targets, times, streams=1)
    for call in next(iter(net._passes._kept.values())).plan.calls:
        repeats = call.launch.most_repeats(ctx.variant)
        assert repeats * call.launch.depth * 5e-6 < 0.1  # a wait and its task take a GPU about 4 microseconds
        assert repeats * call.launch.work / ctx.variant.units <= drivers._LAUNCH_WORK


class Attention(nn.Layer):
    def __init__(self, description):
        self.rows, self.heads, self.masked = description.count, description.step, description.probability != 0
        self.diagonal = nn.Parameter((self.rows,))

    def feedForward(self, x):
        x = x if len(x.shape) == 2 else ops.reshape(x, (self.rows, x.size // self.rows))
        q, k, v = (by_head(part, self.heads) for part in x.split(3))
        return joined_heads(spike_attention(q, k, v, self.diagonal.tensor, self.masked))


nn.builder(990002)(lambda description, source, setup: Attention(description))


@pytest.mark.parametrize("streams", [1, 40])
@pytest.mark.parametrize("transposed", [False, True], ids=["by-rows", "by-columns"])
@pytest.mark.parametrize("masked", [False, True], ids=["unmasked", "masked"])
@pytest.mark.parametrize(("rows", "depth"), [(128, 32), (30, 16), (77, 9), (300, 20), (33, 40)])
def test_attention_over_many_rows(ctx, rows, depth, masked, transposed, streams):
    rng, heads = np.random.default_rng(rows), 2
    width = 3 * heads * depth
    before = [layer("TransposeOCL", count=width, window=rows)] if transposed else []
    net = nn.Net(ctx, net_of(rows * width, *before, layer(990002, count=rows, step=heads, probability=float(masked))))
    diagonal, path = rng.normal(size=rows), f"{len(before) + 1}/diagonal"
    net.set_arrays({path: diagonal})
    x, g = rng.integers(-1, 2, (streams, rows, width)), rng.normal(size=(streams, heads, rows, depth))

    q, k, v = x.reshape(streams, rows, 3, heads, depth).transpose(2, 0, 3, 1, 4).astype(float)
    scores = q @ k.mT + np.diag(diagonal) + (np.where(np.tri(rows, k=-1), -np.inf, 0) if masked else 0)
    p = np.exp(scores - scores.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    ds = p * (g @ v.mT - (g * (p @ v)).sum(-1, keepdims=True))
    dx = np.stack([ds @ k, ds.mT @ q, p.mT @ g]).transpose(1, 3, 0, 2, 4).reshape(x.shape)

    def flat(values, swap):
        return (values.swapaxes(1, 2) if swap else values).reshape(streams, -1)

    assert_close(net.feedForward(flat(x, transposed)), flat(p @ v, True))
    actual = net.gradients(flat(g, True))
    for name, wanted in (("input", flat(dx, transposed)), (path, np.einsum("shii->i", ds))):
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=2e-5 * np.abs(wanted).max(), err_msg=name)

"""A ratio means something only if the peer computes the same net, and learns by the same gradients."""

from dataclasses import replace
from functools import partial
from math import prod

import jax
import numpy as np
import pytest

from neuronet import LayerDescription
from tests.reference import QUICK_COMPILE
from tests.reference.oracle import Oracle
from tests.reference.peer import arrays, ops, workloads
from tests.reference.peer.layers import apply_net
from tests.reference.peer.net import Net
from tests.reference.peer.options import Options, best
from tests.reference.peer.passes import Pass
from tools import nets
from tools.workloads import build_net

PARAMS = ("theta", "conv_theta", "gate", "free")


def layer(type, activation="None", **fields):
    return LayerDescription(type, activation=activation, **fields)


def tiny(name, core, units, channels, quirks=False):
    """A preset's layers around another core, which takes [3, 8]."""
    layers = [layer("BaseOCL", count=6), layer("BatchNormWithNoise", count=6), layer("ConcatDiff", count=3, layers=2)]
    layers += [layer("Mamba4CastEmbeding", count=3, window=4, window_out=8, windows=[86400, 2592000]), core]
    layers += [layer("STFS", "TANH", windows=[channels, 2], units=[units, 3]), layer("BatchNormOCL", count=6)]
    return nets.Subject(name, layers, times=3, quirks=quirks)


def bare(name, core, inputs):
    return nets.Subject(name, [layer("BaseOCL", count=inputs), layer("BatchNormOCL", count=inputs), core])


def one_block(role):
    subject = nets.agent(role, "raft-small")
    subject.layers[2] = LayerDescription.of(subject.layers[2].to_dict() | {"layers": 1, "step": 8, "window_out": 3})
    return subject


RAFT = layer("RAFT", windows=[8, 5], units=[3, 4], window=2, step=2, count=5, layers=3)
STE = layer("STEFlowNet", windows=[8, 4, 4], units=[3, 3, 3], window=2, variables=2, step=2, window_out=2, count=3)
SSAM = layer("SSAMResNeXtBlock", windows=[8, 5, 2], units=[3, 4, 2], step=2, window_out=3)
# Normalising a row has a kink at a variance of 1, where the peer takes the mean of the two slopes and we take the
# slope below. Sums of spikes often land on it, but 6 or 10 whole numbers never do.
SMOOTH_STE = replace(STE, windows=[10, 6, 6], units=[6, 6, 6])
SUBJECTS = {
    "raft": tiny("raft", RAFT, 4, 5),
    "ported-raft": tiny("ported-raft", RAFT, 4, 5, quirks=True),
    "ste-flownet": tiny("ste-flownet", STE, 3, 8),
    "smooth-ste-flownet": bare("ste-flownet", SMOOTH_STE, 60),
    "ev-mgrflownet": bare("ev-mgrflownet", layer("EVMGRFlowNet", windows=[8, 4, 5], count=3), 24),
    "s3ce": tiny("s3ce", SSAM, 4, 5),
    "actor": one_block("actor"),
    "critic": one_block("critic"),
    "odd-recurrent": nets.subject("odd-recurrent"),
}


def quickly(function, *arguments):
    # YNNPACK fails on the GPU forms' fused sums, so it gets products alone, as in the CPU's forms.
    flags = QUICK_COMPILE | Options(ynn=True).compiler_flags()
    return jax.jit(function, compiler_options=flags)(*arguments)


def peer_of(subject, device, form):
    options = best(device, subject.name, form, transfers=False)
    return Net(subject.layers, subject.series(1).samples().shape[1], options, subject.quirks)


def varied_net(ctx, subject):
    """No two of its parameters are equal, and its statistics have seen some bars."""
    net, rng, series = build_net(ctx, subject), np.random.default_rng(0), subject.series(8)
    trained = {path: a for path, a in net.arrays().items() if path.endswith(("weight", "bias", "gamma", "beta"))}
    net.set_arrays({path: a + rng.normal(0, 0.3, a.shape) + path.endswith("gamma") for path, a in trained.items()})
    for _ in range(3):
        net.feedForward(series.inputs, series.second)
    net.set_arrays({path: a + 0.1 for path, a in net.arrays().items() if path.endswith("variance")})  # none is 0
    net.Clear()
    return net


def frozen_and_state(peer, values):
    frozen, stats, state = arrays.parameters(peer, values), arrays.statistics(peer, values), peer.zero_state()
    for name, kind in frozen:
        if kind in PARAMS:
            frozen[name, kind] = np.asarray(ops.activate(kind, frozen[name, kind] / 2))
        elif kind == "scale" and name + "/live_mean" in state:
            state |= {f"{name}/live_{column}": stats[name, column] for column in ("mean", "var")}
            state[name + "/live_count"] = values[name.partition("|")[0] + "/count"][0]
        elif kind == "scale":
            frozen[name, kind] /= np.sqrt(stats[name, "var"] + (0 if peer.quirks or name == "1" else 1e-5))
            frozen[name, "shift"] -= stats[name, "mean"] * frozen[name, kind]
    return frozen, state


@pytest.mark.parametrize("name", nets.GRID + nets.GENERAL)
def test_full_size_peer_has_as_many_parameters(ctx, name):
    subject = nets.subject(name)
    total = build_net(ctx, subject).summary().splitlines()[-2].split()[1]
    assert f"{sum(prod(spec.shape) for spec in peer_of(subject, 'cpu', 'step').param_specs.values()):,}" == total


@pytest.mark.parametrize(
    ("name", "device", "form"),
    [
        ("raft", "gpu", "history:layers"),
        ("ported-raft", "cpu", "step"),
        ("ste-flownet", "cpu", "step"),
        ("ev-mgrflownet", "cpu", "history:layers"),
        ("s3ce", "gpu", "step"),
        ("actor", "cpu", "step"),
        ("critic", "gpu", "history:layers"),
        ("odd-recurrent", "cpu", "history:layers"),
    ],
)
def test_peer_gives_the_engines_outputs(ctx, name, device, form):
    subject = SUBJECTS[name]
    net, peer, series = varied_net(ctx, subject), peer_of(subject, device, form), subject.series(12)
    net.TrainMode(False)
    frozen, state = frozen_and_state(peer, net.arrays())
    expected = net.run(series.inputs, series.second)

    def call(state, samples):
        return (peer.infer if form == "step" else peer.history)(frozen, state, samples)

    calls = series.samples().reshape(-1, 1 if form == "step" else 4, peer.sample_size)
    _, outputs = quickly(lambda: jax.lax.scan(call, state, calls))
    assert len(np.unique(expected, axis=0)) > 6
    np.testing.assert_allclose(outputs.reshape(expected.shape), expected, rtol=1e-3, atol=1e-4)


def assert_gradient(actual, expected, key):
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max() + 1e-6, err_msg=key)


@pytest.fixture
def no_draws(monkeypatch):
    """The input gets no noise, and each of STFS's masks keeps only the first row or column."""
    monkeypatch.setattr(jax.random, "uniform", lambda _: 0.0)
    monkeypatch.setattr(jax.random, "randint", lambda _, shape, *__: np.zeros(shape, int))


@pytest.mark.parametrize(
    ("name", "device", "form"),
    [
        ("raft", "gpu", "learn-64"),
        ("ported-raft", "cpu", "learn-1"),
        ("s3ce", "gpu", "learn-1"),
        ("smooth-ste-flownet", "gpu", "learn-1"),
        ("ev-mgrflownet", "cpu", "learn-64"),
        ("critic", "cpu", "learn-64"),
    ],
)
@pytest.mark.thorough
def test_peer_has_the_oracles_gradients(ctx, no_draws, name, device, form):
    subject = SUBJECTS[name]
    streams, net = 1 if form == "learn-1" else 3, varied_net(ctx, subject)
    peer, series, values = peer_of(subject, device, form), subject.series(streams), net.arrays()
    weights = np.random.default_rng(1).normal(size=(streams, peer.output_size))
    quirks = net.quirks - {"norm_start", "ones_state"}
    settings = {"quirks": quirks, "epsilon": 0, "surrogate_width": None, "stfs_views": True, "streams": streams}
    masks = {
        index: np.tile(np.r_[np.eye(each.units[0])[0], np.eye(each.windows[0])[0]], (streams, 1))
        for index, each in enumerate(subject.layers)
        if each.name == "STFS"
    }
    _, gradients = Oracle(subject.layers, values, **settings).gradients(series.inputs, weights, series.second, masks)
    expected = arrays.parameters(peer, gradients)

    def objective(params):
        halved = {key: w / 2 if key[1] in PARAMS else w for key, w in params.items()}
        stats, count = arrays.statistics(peer, values), values["1/count"][0] + streams
        run = Pass(peer, "train", halved, peer.zero_state(streams), stats, count, jax.random.PRNGKey(0))
        return (apply_net(run, series.samples()) * weights).sum() - streams * run.imitation

    for key, gradient in quickly(jax.grad(objective), arrays.parameters(peer, values)).items():
        assert_gradient(gradient, expected[key], key)


def test_pytorch_gives_the_jax_peers_outputs():
    torch_workloads = pytest.importorskip("tests.reference.peer.torch_workloads", exc_type=ModuleNotFoundError)
    series = SUBJECTS["raft"].series(128)
    samples = series.samples()
    peer = Net(SUBJECTS["raft"].layers, samples.shape[1], Options())
    step, history = (
        torch_workloads.build(name, peer, samples, None, "cpu", "nothing")[0] for name in ("step", "history")
    )
    expected = quickly(peer.history, peer.frozen_params(), peer.zero_state(), samples)[1]
    np.testing.assert_allclose([step()[0] for _ in expected], expected, atol=1e-5)
    np.testing.assert_allclose(history(), expected[-1], atol=1e-5)


def test_pytorch_has_the_jax_peers_gradients(monkeypatch, no_draws):
    torch = pytest.importorskip("torch")
    from tests.reference.peer.torch_workloads import LearningPass, Raft

    monkeypatch.setattr(torch, "rand", torch.zeros)
    monkeypatch.setattr(torch, "randint", lambda _, shape, device: torch.zeros(shape))
    series = SUBJECTS["raft"].series(12)
    data = tuple(workloads.by_streams(each, 4, 3) for each in (series.samples(), series.targets))
    peer = Net(SUBJECTS["raft"].layers, data[0].shape[-1], Options())

    def without_update(old, sample):
        gradients, (stats, state, _) = jax.grad(peer.loss, has_aux=True)(old.params, old, *sample)
        return old._replace(stats=stats, state=state, steps=old.steps + 1), gradients

    _, expected = quickly(partial(jax.lax.scan, without_update), peer.new_learner(4), data)
    raft = Raft(peer, "cpu", compiled="nothing", streams=4)
    params = [param.requires_grad_() for param in raft.params.values()]
    for bar, sample in enumerate(zip(*data, strict=True)):
        run = raft.new_pass(LearningPass)
        gradients = torch.autograd.grad(run.loss(*map(torch.tensor, sample)), params)
        raft.advance(run.new)
        for key, gradient in zip(raft.params, gradients, strict=True):
            assert_gradient(gradient, expected[key][bar], key)

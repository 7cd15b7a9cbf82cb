"""Ported nets reproduce what the original kernels recorded."""

from functools import cache

import numpy as np
import pytest

import neuronet as nn
from neuronet.formats import read_model, read_nnw
from tests.engine.cases import assert_close
from tests.fixtures import CASES, binding_steps, facts, model, trace


@pytest.fixture(autouse=True, scope="module")
def read_each_file_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("neuronet.persistence.read_model", cache(read_model))
        yield


def load(ctx, case, **options):
    library = {name: facts(case)[name] for name in ("fixes", "revision")}
    return nn.Net.load(ctx, model(case), **library, **options), trace(case)


def own_spike(net, index):
    """The Spike that gives a layer's output: its own, or else its last stage's."""
    inside = [("", net.layers[index]), *net.layers[index].walk()]
    spikes = {path: part for path, part in inside if isinstance(part, nn.Spike) and "sides/" not in path}
    return spikes.get("spike") or list(spikes.values())[-1]


def membrane_of(net, spike):
    """A snapshot has it too, but reads every array of the net."""
    return spike.membrane.fetch(net._model.state(1))[0]


@pytest.mark.parametrize("case", CASES)
def test_bar_by_bar(each_ctx, case):
    net, recorded = load(each_ctx, case)
    seconds = recorded.get("inputs2", [None] * len(recorded["inputs"]))
    membrane = 0
    for step in range(binding_steps(recorded)):
        by_layer = {int(name[6:]): rows[step] for name, rows in recorded.items() if name.startswith("noise_")}
        noise = recorded["noise"][step] if "noise" in recorded else by_layer or None
        net.feedForward(recorded["inputs"][step], seconds[step], noise=noise)
        for index in range(1, len(net.layers)):
            assert_close(net.GetLayerOutput(index), recorded[f"layer_{index}"][step], label=f"{step=} {index=}")
            if f"membrane_{index}" in recorded:
                found = membrane_of(net, own_spike(net, index))
                assert_close(found, recorded[f"membrane_{index}"][step], label=f"membrane {step=} {index=}")
        if "pre_spike" in recorded:  # the own Spike's input, through what it does to the membrane
            own = own_spike(net, -1)
            gate, threshold = (params.cache.fetch(net._model.arena) for params in (own.gate, own.threshold))
            charge = gate * recorded["pre_spike"][step] + (1 - gate) * membrane
            membrane = membrane_of(net, own)
            assert_close(membrane, charge - net.getResults() * threshold, label=f"{step=}")
    if "after_clear" in recorded:
        net.Clear()
        assert_close(np.array(list(map(net.feedForward, recorded["inputs"], seconds))), recorded["after_clear"])


@pytest.mark.parametrize("case", CASES)
def test_through_run(each_ctx, case):
    net, recorded = load(each_ctx, case)
    steps, last = binding_steps(recorded), len(net.layers) - 1
    inputs, second = recorded["inputs"][:steps], recorded["inputs2"][:steps] if "inputs2" in recorded else None
    # `run` takes no noise, so a sampling net is compared up to the layer that draws.
    last = min([last] + [index - 1 for index, d in enumerate(net.descriptions) if d.name == "VAEOCL"])
    assert_close(net.run(inputs, second, layer=last), recorded[f"layer_{last}"][:steps])
    for index in range(1, last + 1):
        assert_close(net.GetLayerOutput(index), recorded[f"layer_{index}"][steps - 1], label=f"{index=}")
    if "after_clear" in recorded:
        net.Clear()
        assert_close(net.run(inputs, second), recorded["after_clear"])


def assert_relatively_close(actual, expected, label):
    """Gradients, moments and steps are far below 1, so they are judged against their own size."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), err_msg=label)


@pytest.mark.parametrize("interface", ["backProp", "fit"])
def test_dense_training_matches_in_full(each_ctx, interface):
    net, recorded = load(each_ctx, "core/train_dense_adam", training=nn.Training.library())
    before = net.arrays()
    if interface == "fit":
        net.fit(recorded["inputs"], recorded["targets"], streams=1)
    for step, (x, target) in enumerate(zip(recorded["inputs"], recorded["targets"], strict=True)):
        if interface == "backProp":
            net.feedForward(x)
            net.backProp(target)
            for index in range(len(net.layers)):
                assert_close(net.GetLayerOutput(index), recorded[f"layer_{index}"][step])
                assert_relatively_close(
                    net.GetLayerGradient(index), recorded[f"grad_{index}"][step], f"{step=} {index=}"
                )
            assert net.recentAverageError == pytest.approx(recorded["recent_average_error"][step], rel=1e-5)
    ours, theirs = net.snapshot(), read_nnw(model("core/train_dense_adam.after"))
    assert ours.counters["updates"] == theirs.counters["updates"]
    assert net.recentAverageError == pytest.approx(theirs.counters["average_error"], rel=1e-5)
    for path, array in theirs.arrays.items():
        assert_close(ours.arrays[path], array, 1e-6, path)
        assert np.abs(array - before[path]).max() > 1e-4  # so the line above says something
        for mine, moment in zip(ours.moments[path], theirs.moments[path], strict=True):
            assert_relatively_close(mine, moment, path)

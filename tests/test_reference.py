"""The oracle judges the engine, so it is itself checked: against the fixtures, differences and worked examples."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from neuronet.description import LayerDescription
from neuronet.formats import read_nnw
from tests.reference.oracle import Oracle

FIXTURES = Path(__file__).parent / "fixtures"
QUIRKS = frozenset(
    {
        "cached_params",
        "concat",
        "element_mult",
        "gru2d_size",
        "live_norms",
        "norm_start",
        "normalize",
        "ones_state",
        "sanitize",
        "stack_layout",
        "stfs_offset",
    }
)
CASES = [
    "agent/batchnorm_with_noise",
    "agent/concat_diff",
    "agent/embedding",
    "agent/mamba4cast",
    "agent/position_encoder",
    "core/batchnorm_running",
    "core/dense_activations",
    "core/train_conv_bn",
    "core/train_dense_adam",
    "core/transposes",
    "flow/add_to_stack",
    "flow/multi_scale_correlation",
    "flow/raft",
    "flow/raft_fixed",
    "flow/raft_training_flag",
    "flow/spike_conv_gru",
    "flow/spike_conv_gru_2d",
    "flow/spike_conv_gru_2d_fixed",
    "flow/spike_conv_gru_fixed",
    "flow/stack_correlation",
    "spiking/bottleneck",
    "spiking/bottleneck_train",
    "spiking/multi_windows_conv",
    "spiking/residual",
    "spiking/resnext_block",
    "spiking/resnext_block_train",
    "spiking/spike_activation",
    "spiking/spike_activation_train",
    "spiking/stfs",
    "spiking/stfs_fixed",
]


def load(case, **settings):
    """The case's arrays, and an oracle that computes as the library does unless `settings` say otherwise."""
    snapshot = read_nnw(FIXTURES / f"{case}.nnw")
    fixes = json.loads((FIXTURES / f"{case}.json").read_text())["fixes"]
    with np.load(FIXTURES / f"{case}.npz") as archive:
        recorded = dict(archive)
    library = {"quirks": QUIRKS - set(fixes), "flags": snapshot.flags, "epsilon": 0, "loaded": True}
    return recorded, Oracle(snapshot.descriptions, snapshot.arrays, **library | settings)


def second_input(recorded, step):
    return recorded["inputs2"][step] if "inputs2" in recorded else None


def assert_matches(actual, expected):
    if np.isin(expected, (-1, 0, 1)).all():
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual, expected, rtol=3e-6, atol=3e-6, equal_nan=False)


@pytest.mark.parametrize("case", CASES)
def test_fixture_is_reproduced(case):
    recorded, oracle = load(case)
    # After its first step, a training case has followed the library's faulty gradients.
    inputs = recorded["inputs"][:1] if "targets" in recorded else recorded["inputs"]
    for step, x in enumerate(inputs):
        for index, output in enumerate(oracle.forward(x, second_input(recorded, step))[1:], 1):
            assert_matches(output[0], recorded[f"layer_{index}"][step])
            if f"membrane_{index}" in recorded:
                *_, own = (value for path, value in oracle.state.items() if path.startswith(f"{index}/"))
                assert_matches(own[0], recorded[f"membrane_{index}"][step])
    if "after_clear" in recorded:
        oracle.clear()
        assert_matches(np.concatenate([oracle.forward(x)[-1] for x in inputs]), recorded["after_clear"])


@pytest.mark.parametrize("case", ["agent/embedding", "flow/raft", "flow/spike_conv_gru_2d"])
def test_eval_mode_gives_the_flags_of_a_file_saved_in_eval_mode(case):
    recorded, oracle = load(case, flags=None, training=False)
    outputs = [oracle.forward(x, second_input(recorded, step))[-1] for step, x in enumerate(recorded["inputs"])]
    assert_matches(np.concatenate(outputs), recorded[f"layer_{len(oracle.layers) - 1}"])


def test_frozen_streams_do_not_interact():
    settings = {"quirks": frozenset(), "flags": None, "training": False}
    recorded, together = load("flow/raft", streams=2, **settings)
    apart = [load("flow/raft", **settings)[1] for _ in range(2)]
    for pair in zip(recorded["inputs"], recorded["inputs"][::-1], strict=True):
        expected = [oracle.forward(x)[-1][0] for oracle, x in zip(apart, pair, strict=True)]
        np.testing.assert_array_equal(together.forward(pair)[-1], expected)


@pytest.mark.parametrize("case", ["agent/mamba4cast", "core/train_conv_bn", "flow/multi_scale_correlation"])
def test_gradients_of_smooth_layers_match_differences(case):
    def start():
        return load(case, quirks=frozenset(), flags=None, epsilon=1e-5, streams=3)

    recorded, oracle = start()
    rng, x, second = np.random.default_rng(0), recorded["inputs"][:3], second_input(recorded, slice(3))
    weights = rng.normal(size=(3, recorded[f"layer_{len(oracle.layers) - 1}"].shape[1]))
    _, gradients = oracle.gradients(x, weights, second)

    def objective(path, change):
        _, moved = start()
        if path != "input":
            moved.arrays[path] += change
        return (moved.forward(x + change if path == "input" else x, second)[-1] * weights).sum()

    for path, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = (objective(path, 1e-6 * direction) - objective(path, -1e-6 * direction)) / 2e-6
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-8), path
    assert not jax.config.jax_enable_x64


def single_layer(inputs, arrays, kind, settings=None, **fields):
    layers = [LayerDescription("BaseOCL", count=inputs), LayerDescription(kind, activation="None", **fields)]
    return Oracle(layers, {f"1/{path}": array for path, array in arrays.items()}, **settings or {})


@pytest.mark.parametrize(("width", "window"), [(1.0, [1, 1, 0]), (None, [1, 1, 1])])
def test_spike_passes_a_gradient_inside_its_window(width, window):
    arrays = {"threshold/weight": np.zeros(3), "gate/weight": np.zeros(3)}  # threshold ln 2, gate 1/2
    oracle = single_layer(3, arrays, "SpikeActivation", {"surrogate_width": width}, count=3)
    x, g = np.array([1.0, -2.0, 8.0]), np.array([1.0, 2.0, 3.0])
    outputs, gradients = oracle.gradients(x, g)
    np.testing.assert_array_equal(outputs[-1], [[0, -1, 1]])
    np.testing.assert_allclose(gradients["input"][0], g * window / 2)
    np.testing.assert_allclose(gradients["1/threshold/weight"], -np.sign(x) * g * window / 2)
    np.testing.assert_allclose(gradients["1/gate/weight"], x * g * window / 4)
    assert oracle.margin == pytest.approx(np.log(2) - 0.5)


def test_conv_pads_each_variable_on_the_right():
    arrays = {"weight": [[[1, 10, 100]], [[2, 20, 200]]], "bias": [[0], [0.5]]}
    oracle = single_layer(8, arrays, "ConvOCL", count=2, window=3, step=2, window_out=1, layers=2)
    np.testing.assert_array_equal(oracle.forward(np.arange(1, 9))[-1], [[321, 43, 1530.5, 174.5]])


def test_second_application_is_a_later_time_step():
    oracle = single_layer(1, {}, "AddToStack", {"twice": True}, count=2)
    outputs, gradients = oracle.gradients([4.0], [1.0, 10.0])
    np.testing.assert_array_equal(outputs[-1], [[4 + 2 * 2, 0 + 2 * 4]])
    np.testing.assert_array_equal(gradients["input"], [[1 + 2 * 0.5]])


def test_new_norm_holds_its_output_for_one_pass():
    arrays = {"gamma": [1], "beta": [0], "mean": [0], "variance": [0], "count": [1], "held": [7]}
    oracle = single_layer(1, arrays, "BatchNormOCL", {"quirks": {"norm_start"}}, count=1)
    assert oracle.forward([4.0])[-1].item() == 7
    assert oracle.forward([4.0])[-1].item() == pytest.approx(2 / np.sqrt(2))


def test_masked_views_are_pulled_towards_the_first():
    rng = np.random.default_rng(0)
    views = rng.normal(size=(5, 1))
    arrays = {
        "channels/weight": rng.normal(size=(5, 1, 2)),
        "channels/bias": np.zeros((5, 1)),
        "time/weight": np.zeros((5, 1, 2)),
        "time/bias": views,
    }
    oracle = single_layer(4, arrays, "STFS", {"stfs_views": True}, windows=(2, 1), units=(2, 1))
    outputs, gradients = oracle.gradients(rng.normal(size=4), [0.25], noise={1: [1, 0, 0, 1]})
    np.testing.assert_array_equal(outputs[-1], views[:1])
    np.testing.assert_allclose(gradients["1/time/bias"], 0.25 + views[0] - views)

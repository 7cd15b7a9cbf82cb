"""The oracle judges the engine, so it is itself checked: against the fixtures, differences and worked examples."""

from copy import deepcopy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neuronet.description import LayerDescription
from neuronet.formats import read_nnw
from neuronet.library import quirks_of
from tests import fixtures
from tests.engine.cases import assert_close
from tests.fixtures import binding_steps, facts, model, trace
from tests.reference import QUICK_COMPILE
from tests.reference.oracle import Oracle

QUIRKS = quirks_of(2026)
CASES = [case for case in fixtures.CASES if facts(case)["revision"] == 2026]
assert_matches = partial(assert_close, tolerance=3e-6)
SMOOTH_CASES = [
    "agent/cross_dmh_attention",
    "agent/mamba4cast",
    "agent/mh_conv_bias",
    "agent/vae",
    "core/concat_softmax",
    "core/conv_variables",
    "core/dense_activations",
    "core/lstm",
    "core/train_conv_bn",
    "flow/fgd_module",
    "flow/multi_scale_correlation",
]


class JaxOracle(Oracle):
    """The same formulas under an independent differentiation."""

    def _differentiate(self, objective, variables):
        gradient = jax.grad(lambda traced: objective(traced, jnp, jax.lax.stop_gradient))
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            return jax.device_get(jax.jit(gradient, compiler_options=QUICK_COMPILE)(variables))


def load(case, kind=Oracle, **settings):
    """The case's arrays, and an oracle that computes as the library does unless `settings` say otherwise."""
    snapshot, fixes = read_nnw(model(case)), facts(case)["fixes"]
    library = {"quirks": QUIRKS - set(fixes), "flags": snapshot.flags, "epsilon": 0, "loaded": True}
    library |= {"state": snapshot.states.get(1), "neck_batches": snapshot.settings.get("neck_batches")}
    return trace(case), kind(snapshot.descriptions, snapshot.arrays, **library | settings)


def second_input(recorded, step):
    return recorded["inputs2"][step] if "inputs2" in recorded else None


def noise_input(oracle, recorded, step):
    sampling = [index for index, layer in enumerate(oracle.layers) if layer.name == "VAEOCL"]
    return dict.fromkeys(sampling, recorded["noise"][step]) if sampling else None


def replay(oracle, recorded, step):
    """Every layer's output at one recorded step."""
    return oracle.forward(recorded["inputs"][step], second_input(recorded, step), noise_input(oracle, recorded, step))


@pytest.mark.parametrize("case", CASES)
def test_fixture_is_reproduced(case):
    recorded, oracle = load(case)
    steps = range(binding_steps(recorded))
    for step in steps:
        for index, output in enumerate(replay(oracle, recorded, step)[1:], 1):
            assert_matches(output[0], recorded[f"layer_{index}"][step])
            if f"membrane_{index}" in recorded:
                *_, own = (value for path, value in oracle.state.items() if path.startswith(f"{index}/"))
                assert_matches(own[0], recorded[f"membrane_{index}"][step])
    if "after_clear" in recorded:
        oracle.clear()
        assert_matches(np.concatenate([replay(oracle, recorded, step)[-1] for step in steps]), recorded["after_clear"])


@pytest.mark.parametrize(
    "case",
    [
        "agent/actor",
        "agent/embedding",
        "flow/ev_mgrflownet",
        "flow/fere_net",
        "flow/fgd_module",
        "flow/raft",
        "flow/spike_conv_gru_2d",
        "flow/spike_st_conv_gru",
        "flow/ste_flownet",
        "spiking/spike_conv_block",
        "spiking/ssam",
    ],
)
def test_eval_mode_gives_the_flags_of_a_file_saved_in_eval_mode(case):
    recorded, oracle = load(case, flags=None, training=False)
    outputs = [replay(oracle, recorded, step)[-1] for step in range(len(recorded["inputs"]))]
    assert_matches(np.concatenate(outputs), recorded[f"layer_{len(oracle.layers) - 1}"])


def test_frozen_streams_do_not_interact():
    settings = {"quirks": frozenset(), "flags": None, "training": False}
    recorded, together = load("flow/raft", streams=2, **settings)
    apart = [load("flow/raft", **settings)[1] for _ in range(2)]
    for pair in zip(recorded["inputs"], recorded["inputs"][::-1], strict=True):
        expected = [oracle.forward(x)[-1][0] for oracle, x in zip(apart, pair, strict=True)]
        np.testing.assert_array_equal(together.forward(pair)[-1], expected)


def three_streams(case, kind=Oracle, **settings):
    """An oracle in training mode, and the arguments of its `gradients`."""
    recorded, oracle = load(case, kind, flags=None, epsilon=1e-5, streams=3, **settings)
    rows = np.arange(3) % len(recorded["inputs"])
    weights = np.random.default_rng(0).normal(size=(3, recorded[f"layer_{len(oracle.layers) - 1}"].shape[1]))
    x = np.nan_to_num(recorded["inputs"][rows], posinf=0, neginf=0)  # some cases record non-finite inputs
    return oracle, (x, weights, second_input(recorded, rows), noise_input(oracle, recorded, rows))


@pytest.mark.parametrize("quirks", [frozenset(), QUIRKS], ids=["corrected", "quirks"])
@pytest.mark.parametrize("case", SMOOTH_CASES)
def test_gradients_of_smooth_layers_match_differences(case, quirks):
    oracle, (x, weights, second, noise) = three_streams(case, quirks=quirks)
    start, rng = deepcopy(oracle), np.random.default_rng(1)
    _, gradients = oracle.gradients(x, weights, second, noise)
    assert ("second" in gradients) == (second is not None and case != "agent/mamba4cast")

    def objective(path, change):
        moved, inputs = deepcopy(start), {"input": x, "second": second}
        holder = inputs if path in inputs else moved.arrays
        holder[path] = holder[path] + change
        return (moved.forward(inputs["input"], inputs["second"], noise)[-1] * weights).sum()

    for path, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = (objective(path, 1e-6 * direction) - objective(path, -1e-6 * direction)) / 2e-6
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-8), path


@pytest.mark.parametrize(
    "case", ["agent/embedding", "flow/spike_st_conv_gru", "spiking/ssam_fixed", "spiking/stfs_fixed"]
)
def test_gradients_match_jax(case):
    pairs = (three_streams(case, kind, twice=True) for kind in (Oracle, JaxOracle))
    own, expected = (oracle.gradients(*arguments)[1] for oracle, arguments in pairs)
    assert set(own) == set(expected)
    for path, gradient in expected.items():
        assert gradient.any(), path
        np.testing.assert_allclose(own[path], gradient, rtol=1e-9, atol=1e-12, equal_nan=False, err_msg=path)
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


def test_pooling_gives_every_tie_the_whole_gradient():
    oracle = single_layer(5, {}, "ProofOCL", count=4, window=3, step=2)
    outputs, gradients = oracle.gradients([2, 1, 2, 0, -3], [1, 10, 100, 1000])
    np.testing.assert_array_equal(outputs[-1], [[2, 2, -3, 0]])
    np.testing.assert_array_equal(gradients["input"], [[1, 0, 11, 0, 100]])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [4, 0, 4, 4, 0, 4]), ({"quirks": {"element_mult"}}, [4, 0, 4, 4, 1, 1]), ({"training": False}, [3] * 6)],
)
def test_dropout_scales_what_it_keeps(settings, expected):
    oracle = single_layer(6, {}, "DropoutOCL", settings, count=6, probability=0.25)
    np.testing.assert_array_equal(oracle.forward([3] * 6, noise={1: [1, 0, 1, 1, 0, 1]})[-1], [expected])


def test_corrected_vae_gives_its_mean_in_eval_mode():
    oracle = single_layer(2, {}, "VAEOCL", count=1)
    assert oracle.forward([5, np.log(4)], noise={1: [3]})[-1].item() == pytest.approx(5 + 2 * 3)
    oracle.train_mode(False)
    assert oracle.forward([5, np.log(4)], noise={1: [3]})[-1].item() == 5


def test_corrected_mh_conv_keeps_its_filters_apart():
    arrays = {"weight": [[[1, 1, 1], [2, 2, 2], [3, 3, 3], [4, 4, 4]]], "bias": [[0.1, 0.2, 0.3, 0.4]]}
    oracle = single_layer(8, arrays, "MHConvOCL", count=2, window=6, step=6, window_out=4, heads=(1, 2))
    np.testing.assert_allclose(oracle.forward(np.arange(1, 9))[-1], [[6.1, 12.2, 45.3, 60.4, 15.1, 30.2, 0, 0]])


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def test_corrected_lstm_has_a_row_for_each_gate_and_unit():
    rng = np.random.default_rng(0)
    weight, bias, h, c, x = (rng.normal(size=shape) for shape in ((8, 7), 8, 2, 2, 5))
    state = {"1/h": h[None], "1/c": c[None]}
    oracle = single_layer(5, {"weight": weight, "bias": bias}, "LSTMOCL", {"state": state}, count=2)
    forget, admit, emit, candidate = (weight @ np.r_[h, x] + bias).reshape(4, 2)
    expected = sigmoid(emit) * np.tanh(sigmoid(forget) * c + sigmoid(admit) * np.tanh(candidate))
    np.testing.assert_allclose(oracle.forward(x)[-1][0], expected)


def test_corrected_st_gru_keeps_the_second_input_out_of_its_first_half():
    def state(second_scale):
        recorded, oracle = load("flow/spike_st_conv_gru", quirks=frozenset())
        oracle.forward(recorded["inputs"][0], second_scale * recorded["inputs2"][0])
        return np.split(oracle.state["1/sm"], 2, -1)

    (first, second), (same, other) = state(1), state(2)
    np.testing.assert_array_equal(first, same)
    assert (second != other).all()


@pytest.mark.parametrize("case", ["flow/ev_mgrflownet", "flow/fere_net", "flow/ste_encoder"])
def test_every_parameter_of_a_corrected_net_gets_a_gradient(case):
    oracle, (x, weights, second, noise) = three_streams(case, quirks=frozenset(), surrogate_width=None)
    oracle.forward(x[::-1])  # so that no state is zero
    _, gradients = oracle.gradients(x, weights, second, noise)
    assert [path for path, gradient in gradients.items() if not gradient.any()] == []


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

"""What sound .nnw files are read as. That their arrays give the recorded outputs is in test_reference.py."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.formats import read_nnw
from neuronet.formats.nnw.grammar import LAYOUTS
from tests.fixtures import CASES, facts, model, trace
from tests.formats.support import children, encode, load, records

USED_FIELDS = {
    "BaseOCL": "count activation",
    "ConvOCL": "count window window_out step layers activation optimization",
    "MultiWindowsConvOCL": "count windows window_out layers",
    "ProofOCL": "count window step",
    "DropoutOCL": "count probability",
    "BatchNormOCL": "count batch activation optimization",
    "BatchNormWithNoise": "count batch activation optimization",
    "TransposeOCL": "count window",
    "TransposeRCDOCL": "count window step",
    "TransposeVRCOCL": "count window step",
    "ConcatDiff": "count layers step",
    "TSPositionEncoder": "count window window_out windows batch optimization",
    "Mamba4CastEmbeding": "count window window_out windows batch optimization",
    "SpikeActivation": "count optimization",
    "SpikeResNeXtBottleneck": "windows units batch optimization",
    "SpikeResNeXtResidual": "windows units batch optimization",
    "SpikeResNeXtBlock": "windows units batch optimization",
    "STFS": "windows units activation optimization",
    "SpikeConvGRU": "count window window_out batch optimization",
    "SpikeConvGRU2D": "count window window_out batch optimization",
    "AddToStack": "count window variables",
    "StackCorrelation": "count window variables activation",
    "MultiScaleStackCorrelation": "count window variables layers",
    "RAFT": "count window step layers windows units batch optimization",
    "Concatenate": "count window step activation optimization",
    "SoftMaxOCL": "count step",
    "LSTMOCL": "count layers optimization",
    "VAEOCL": "count",
    "SpikeConv": "count window window_out step variables optimization",
    "SpikeConvBlock": "count window window_out step variables batch optimization",
    "SSAM": "count window window_out step probability batch optimization",
    "SSAMResNeXtBlock": "window_out step windows units batch optimization",
    "STEFlowNetEncoder": "count window window_out step variables windows units batch optimization",
    "STEFlowNetResidualBlock": "count window window_out step batch optimization",
    "STEFlowNetDecoder": "window window_out step variables layers windows units batch optimization",
    "STEFlowNet": "count window window_out step variables windows units batch optimization",
    "SpikeSTConvGRU": "count window_out windows batch optimization",
    "FERENet": "count windows batch optimization",
    "FGDModule": "count window window_out step batch optimization",
    "EVMGRFlowNet": "count windows batch optimization",
    "MHAttentionPooling": "count window step optimization",
    "RelativeSelfAttention": "count window window_out step optimization",
    "MHConvOCL": "count window window_out step heads activation",
    "MHFeedForward": "count window window_out heads optimization",
    "CrossDMHAttention": "window_out step layers windows units optimization",
}


@pytest.mark.parametrize("case", CASES)
def test_descriptions_match_those_the_model_was_made_from(case):
    for found, fields in zip(read_nnw(model(case)).descriptions, facts(case)["layers"], strict=True):
        if found.name == "SpikeResNeXtResidual" and len({*fields["windows"]}) == len({*fields["units"]}) == 1:
            fields |= {"windows": [fields["windows"][0] * fields["units"][0]] * 2, "units": [1, 1]}
        expected = LayerDescription.of(fields)
        if expected.name == "BatchNormOCL" and expected.batch <= 1:
            expected = replace(expected, activation=Activation.NONE)  # it is never applied
        used = ["type", *USED_FIELDS[expected.name].split()]
        assert {name: getattr(found, name) for name in used} == {name: getattr(expected, name) for name in used}


def test_no_field_hides_one_of_its_parent():
    assert [code for code, fields in LAYOUTS.items() if len(dict(fields)) != len(fields)] == []


@pytest.mark.parametrize("case", CASES)
def test_arrays_are_ready_for_a_device(case):
    snapshot = read_nnw(model(case))
    for path, array in snapshot.arrays.items():
        assert path.rpartition("/")[0] in snapshot.flags
        moments = snapshot.moments.get(path, ())
        assert bool(moments) == path.endswith(("/weight", "/bias"))
        for values in (array, *moments):
            assert (values.dtype, values.shape) == (np.float32, array.shape)
            assert values.flags.c_contiguous and values.flags.writeable and np.isfinite(values).all()
    assert bool(snapshot.states) == any(layer.name in ("LSTMOCL", "EVMGRFlowNet") for layer in snapshot.descriptions)
    assert bool(snapshot.settings) == (case == "flow/ste_flownet_batch0")


def test_a_loaded_norm_has_seen_its_batch_and_a_dense_layer_has_its_holders_optimiser():
    snapshot = read_nnw(model("core/batchnorm_eval"))
    assert snapshot.arrays["3/count"].tolist() == [8]
    assert facts("core/batchnorm_eval")["layers"][2]["optimization"] == Optimization.SGD
    assert snapshot.descriptions[2].optimization is Optimization.ADAM


def test_raft_paths():
    snapshot = read_nnw(model("flow/raft"))
    assert children(snapshot, "1") == {
        *("features", "context", "context_gru", "correlation", "motion", "update_gru", "skip", "norm", "spike")
    }
    assert children(snapshot, "1/context") == {"0", "1"}
    assert children(snapshot, "1/motion") == {"a", "b", "residual", "norm", "spike"}
    assert children(snapshot, "1/update_gru") == {
        *("gates", "candidate", "projection", "across_gates", "across_candidate", "norm", "spike")
    }
    assert snapshot.arrays["1/update_gru/gates/weight"].shape == (1, 8, 16)
    # The library's switch to inference misses a GRU's Norm.
    assert [snapshot.flags[f"1/update_gru{child}"] for child in ("", "/spike", "/norm")] == [False, False, True]


def test_residual_stages():
    snapshot = read_nnw(model("spiking/residual"))
    assert [children(snapshot, f"{layer}/stages") for layer in (1, 2, 3, 4)] == [{"0", "1"}, {"0"}, {"0"}, {"0"}]
    assert snapshot.arrays["2/stages/0/conv/weight"].shape == (1, 3, 4)
    assert children(snapshot, "4/stages/0") == {"norm", "spike"}


def test_params_add_their_weight_and_bias():
    net = records("spiking/spike_activation")
    gate = net.layers[1].child("gate")
    one, size = gate.child("one"), gate.size
    one.outgoing, one.outgoing_moments = np.tile([1, 2], size), (np.tile([3, 4], size), np.tile([5, 6], size))
    net.layers.append(gate)
    snapshot = load(encode(net))
    for path in ("1/gate", "2"):
        assert_array_equal(snapshot.arrays[f"{path}/weight"], [3] * size)
        assert_array_equal(snapshot.moments[f"{path}/weight"], [[3] * size, [5] * size])
        assert_array_equal(snapshot.arrays[f"{path}/cache"], gate.output)
    assert snapshot.descriptions[2].activation is Activation.SIGMOID


def test_counters_after_training():
    snapshot, outputs = read_nnw(model("core/train_dense_adam.after")), trace("core/train_dense_adam")
    before = read_nnw(model("core/train_dense_adam")).counters["updates"]
    assert snapshot.counters["updates"] == before + len(outputs["inputs"])
    assert snapshot.counters["average_error"] == pytest.approx(outputs["recent_average_error"][-1])


@pytest.mark.parametrize("error", [-1.0, np.nan, np.inf])
def test_a_meaningless_average_error_is_zero(error):
    net = records("core/transposes")
    net.error = error
    assert load(encode(net)).counters["average_error"] == 0


@pytest.mark.parametrize(
    ("optimization", "stored", "expected"),
    [(0, [7], [7]), (1, [7, 8], [7, 8]), (2, [7, 8], [0, 0]), (3, [7, 8], [0, 0])],
)
def test_moments_follow_the_optimiser(optimization, stored, expected):
    net = records("core/dense_activations")
    source = net.layers[0]
    source.optimization, source.outgoing_moments = optimization, [np.full(source.outgoing.size, v) for v in stored]
    assert [np.unique(moment).item() for moment in load(encode(net)).moments["1/weight"]] == expected


def test_values_that_are_not_finite_are_read_as_the_library_reads_them():
    net = records("core/batchnorm_eval")
    norm = net.layers[1]
    norm.fields["table"] = np.repeat([np.nan, np.inf] + [0] * 8, 9)
    norm.outgoing = np.full(norm.outgoing.size, -np.inf)
    a = load(encode(net)).arrays
    assert_array_equal(a["1/gamma"], np.ones(10))
    assert not any(a[path].any() for path in ("1/mean", "1/variance", "1/beta", "2/weight", "2/bias"))


def test_a_norm_with_no_batch_holds_its_output():
    net = records("core/batchnorm_eval")
    net.layers[3].fields["samples"], net.layers[3].output = 1, np.arange(6)
    snapshot = load(encode(net))
    assert {k: v.tolist() for k, v in snapshot.arrays.items() if k.startswith("3/")} == {"3/held": [0, 1, 2, 3, 4, 5]}
    assert snapshot.descriptions[3].activation is Activation.NONE


def test_any_layer_can_stand_in_for_the_input():
    net = records("core/batchnorm_running")
    del net.layers[0]
    snapshot = load(encode(net))
    assert (snapshot.descriptions[0].name, snapshot.descriptions[0].count) == ("BaseOCL", net.layers[0].size)
    assert {path.split("/")[0] for path in snapshot.arrays} == {"1", "2"}


def test_bytes_after_the_net_are_ignored():
    data = model("core/transposes").read_bytes()
    assert load(data + b"more").descriptions == load(data).descriptions

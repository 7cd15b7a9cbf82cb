"""The paths and layouts of the LSTM, the flow networks and the attentions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neuronet.formats import read_nnw
from tests.fixtures import model
from tests.formats.support import children, encode, load, records

ATTENTION = "query key value key_bias value_bias content position pooling out"


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("spiking/spike_conv", {"1": "conv threshold"}),
        ("spiking/spike_conv_block", {"1": "spike conv norm"}),
        (
            "spiking/ssam_resnext_block",
            {"1": "a b residual norm spike attention_a attention_b", "1/attention_b": "qkv diagonal out norm spike"},
        ),
        ("flow/ste_decoder", {"1/flows": "0", "2": "mains stages sides", "2/sides": "0"}),
        (
            "flow/ste_flownet",
            {
                "1": "encoder neck decoder",
                "1/encoder": "blocks flows correlations grus",
                "1/encoder/flows": "0 1",
                "1/encoder/grus/2": "gates candidate norm spike",
                "1/neck/blocks": "0 1 2",
                "1/decoder/mains": "0 1 2",
                "1/decoder/sides": "0 1",
                "1/decoder/stages/2": "conv norm spike",
            },
        ),
        (
            "flow/ev_mgrflownet",
            {
                "1": "encoder neck decoder norm spike",
                "1/encoder/cells": "0 1 2",
                "1/encoder/cells/0": "pieces gate value norm spike",
                "1/decoder": "0 1 2",
                "1/decoder/2": "norm guide flow pieces",
            },
        ),
        (
            "agent/cross_dmh_attention",
            {
                "1/blocks/1": "self_attention cross_attention feed_forward",
                "1/blocks/1/self_attention": ATTENTION,
                "1/blocks/1/cross_attention": f"{ATTENTION} context",
                "1/blocks/1/cross_attention/pooling": "hidden scores",
                "1/blocks/1/feed_forward": "first second",
            },
        ),
    ],
)
def test_paths(case, expected):
    snapshot = read_nnw(model(case))
    assert {path: children(snapshot, path) for path in expected} == {p: {*v.split()} for p, v in expected.items()}


@pytest.mark.parametrize("optimization", [0, 1, 2, 3])
def test_an_lstm_is_read_from_the_start_and_always_has_adams_moments(optimization):
    net = records("core/lstm")
    del net.layers[2]
    lstm, values = net.layers[1], np.arange(600)
    lstm.optimization, lstm.outgoing, lstm.output = optimization, None, values[:16]
    lstm.fields.update(weights=values, moments=(values[:544] + 1, values[:544] + 2))
    snapshot = load(encode(net))
    bias = values[16:544:17]
    assert_array_equal([snapshot.arrays["1/bias"], *snapshot.moments["1/bias"]], [bias, bias + 1, bias + 2])
    assert_array_equal(snapshot.states[1]["1/h"], values[:16].reshape(1, 2, 8))


def test_a_softmax_with_no_heads_has_one():
    net = records("core/concat_softmax")
    net.layers[3].fields["heads"] = 0
    layer = load(encode(net)).descriptions[3]
    assert (layer.count, layer.step) == (210, 1)


def test_a_decoder_reads_the_nearest_encoder():
    net = records("flow/ste_decoder")
    net.layers.insert(1, records("flow/ste_encoder").layers[1])
    assert load(encode(net)).descriptions[3].layers == 2


def test_a_neck_with_its_own_batch():
    snapshot = read_nnw(model("flow/ste_flownet_batch0"))
    assert snapshot.settings == {"neck_batches": {"1": 0}}
    norms = [path for path in snapshot.arrays if "/norm/" in path]
    assert [path.endswith("/held") for path in norms] == [path.startswith("1/neck/") for path in norms]


def test_the_previous_flow_is_the_last_modules_output():
    net = records("flow/ev_mgrflownet")
    net.layers[1].children("decoder")[-2].output = np.array([np.nan, *range(1, 10)])
    states = load(encode(net)).states
    assert {path: state.tolist() for path, state in states[1].items()} == {
        "1/flow": [[[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]]
    }


def test_a_learned_vector_is_its_weight_plus_its_bias():
    net = records("agent/self_attention")
    one = net.layers[1].children("content")[0]
    one.outgoing = np.tile([1, 2], 24)
    one.outgoing_moments = np.tile([3, 4], 24), np.tile([5, 6], 24)
    snapshot = load(encode(net))
    assert_array_equal(snapshot.arrays["1/content/weight"], [3] * 24)
    assert_array_equal(snapshot.moments["1/content/weight"], [[3] * 24, [5] * 24])


def test_a_cross_attention_can_be_a_layer_of_its_own():
    net = records("agent/cross_dmh_attention")
    net.layers[1] = net.layers[1].children("blocks")[1]
    layer = load(encode(net)).descriptions[1]
    assert (layer.windows, layer.units, layer.step, layer.window_out) == ((4, 6), (3, 5), 2, 3)

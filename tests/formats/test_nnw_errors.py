"""A .nnw file that cannot be read is refused with its reason, and never misread."""

import os
import random
import re
import struct
import time
import tracemalloc

import numpy as np
import pytest

from neuronet.errors import NeuroNetError
from neuronet.formats import read_nnw, source
from neuronet.formats.nnw import parser
from neuronet.formats.nnw.grammar import LAYOUTS
from neuronet.type_codes import type_code
from tests.fixtures import CASES, model
from tests.formats.support import encode, load, records


def patched(case, offset, value):
    data = bytearray(model(case).read_bytes())
    struct.pack_into("<i", data, offset, value)
    return data


def test_a_file_cut_anywhere():
    data = model("spiking/spike_activation").read_bytes()
    for length in range(48, len(data)):
        with pytest.raises(NeuroNetError, match=r"model.nnw, layer [01], byte \d+: .* cut short"):
            load(data[:length])


def test_double_precision():
    data = model("core/transposes").read_bytes()
    end = 104 + 4 * 60  # of the first buffer
    with pytest.raises(NeuroNetError, match=r"layer 0, byte 88: .*double precision"):
        load(data[:104] + struct.pack("<60d", *[1] * 60) + data[end:])


@pytest.mark.parametrize(
    ("code", "message"),
    [(type_code("FQF"), r"the layer type defNeuronFQF \(0x7895\) is not supported"), (-2, "0xFFFFFFFE is not one of")],
)
def test_layer_types_that_cannot_be_read(code, message):
    offset = records("core/transposes").layers[2].offset
    with pytest.raises(NeuroNetError, match=f"model.nnw, layer 2, byte {offset}: {message}"):
        load(patched("core/transposes", offset, code))


def test_no_model(tmp_path):
    (tmp_path / "bars.nnw").write_text("time,open,high,low,close\n" * 9)
    with pytest.raises(NeuroNetError, match=r"bars.nnw holds no .nnw model"):
        read_nnw(tmp_path / "bars.nnw")
    with pytest.raises(NeuroNetError, match="list of layers is empty"):
        load(patched("core/transposes", 44, 0))


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (44, 2**31 - 1, "the limit is 1,000"),
        (60, 2, "holds 2 elements"),
        (100, 2**31 - 1, "cut short"),
        (100, -5, "negative"),
    ],
)
def test_absurd_lengths(offset, value, message):
    with pytest.raises(NeuroNetError, match=message):
        load(patched("core/transposes", offset, value))


def test_endless_nesting():
    net = records("spiking/residual")
    for _ in range(40):
        outer = records("spiking/residual").layers[4]
        outer.fields["chain"] = [net.layers[1]]
        net.layers[1] = outer
    with pytest.raises(NeuroNetError, match="nested more than"):
        load(encode(net))


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (
            lambda r: r.child("update_gru").child("norm").fields.update(samples=7),
            "update_gru/norm .* samples 7 where 50",
        ),
        (lambda r: setattr(r.child("update_gru").child("gates"), "activation", 0), "TANH where SIGMOID"),
        (lambda r: setattr(r.child("gate"), "activation", 99), "activation code 99"),
        (lambda r: r.child("update_gru").child("gates").fields.update(step=1), "step 1 where 16"),
        (lambda r: r.child("update_gru").child("gates").fields.update(weights=[0]), "weight count 1 where 136"),
        (lambda r: r.children("context").pop(0), "context has 2 layers where 3"),
        (lambda r: r.children("features").reverse(), "size 12 where 25"),
        (lambda r: r.children("motion").reverse(), "no MultiScaleStackCorrelation at position 0"),
        (lambda r: r.children("motion")[0].child("stack").fields.update(width=9), "width 9 where 4"),
        (lambda r: r.fields.update(skip=r.child("gate")), "type SpikeResNeXtResidual should start here"),
        (lambda r: setattr(r.child("gate").child("one"), "outgoing", None), "lacks its weights"),
    ],
)
def test_a_record_that_disagrees_with_its_description(alter, message):
    net = records("flow/raft")
    alter(net.layers[1])
    with pytest.raises(NeuroNetError, match=rf"model.nnw, layer 1, byte \d+: .*({message})"):
        load(encode(net))


def last_cross_attention(record):
    return record.children("blocks")[4]


@pytest.mark.parametrize(
    ("case", "alter", "message"),
    [
        ("core/lstm", lambda r: r.fields.update(inputs=-1), "no weights yet. Run the net once"),
        ("core/lstm", lambda r: r.fields.update(inputs=9), "inputs 9 where 8"),
        ("core/concat_softmax", lambda r: r.fields.update(second=12), "no first input"),
        ("spiking/spike_conv", lambda r: setattr(r.child("conv"), "activation", -1), "None where TANH"),
        ("spiking/spike_conv_block", lambda r: r.child("conv").fields.update(step=3), "1/spike .* size 20 where 26"),
        ("spiking/ssam", lambda r: r.fields.update(heads=3), "qkv .* size 120 where 180"),
        ("spiking/ssam_resnext_block", lambda r: r.child("attention_b").fields.update(masked=1), "masked 1"),
        ("flow/ste_encoder", lambda r: r.children("flows").reverse(), "flows/0 .* size 15 where 9"),
        ("flow/ste_encoder", lambda r: r.children("stages").pop(), "stages has 7 layers where 8"),
        (
            "flow/ste_flownet",
            lambda r: r.fields.update(stages=r.children("stages")[:7]),
            "stages has 7 layers where 11",
        ),
        ("flow/ste_flownet", lambda r: r.children("sides").pop(), "sides has 3 layers where 4"),
        ("flow/fere_net", lambda r: r.children("cells").reverse(), "no SpikeSTConvGRU at position 0"),
        ("flow/ev_mgrflownet", lambda r: r.children("decoder")[-1].fields.update(samples=7), "1/norm .* samples 7"),
        ("agent/attention_pooling", lambda r: r.children("gate")[2].fields.update(heads=1), "heads 1 where 2"),
        ("agent/self_attention", lambda r: setattr(r.child("value"), "activation", 4), "GELU where None"),
        ("agent/self_attention", lambda r: setattr(r.children("content")[0], "outgoing", None), "lacks its weights"),
        ("agent/cross_dmh_attention", lambda r: last_cross_attention(r).fields.update(context_units=4), "4 where 5"),
        ("agent/cross_dmh_attention", lambda r: r.children("blocks").pop(), "blocks has 5 layers where 3"),
        ("agent/mh_conv", lambda r: r.fields.update(groups=10), "groups 10 where 9"),
        ("agent/mh_feed_forward", lambda r: r.child("second").fields.update(groups=2), "second .* groups 2 where 4"),
    ],
)
def test_each_family_checks_its_records(case, alter, message):
    net = records(case)
    alter(net.layers[1])
    with pytest.raises(NeuroNetError, match=rf"model.nnw, layer 1, byte \d+: .*{message}"):
        load(encode(net))


def test_a_decoder_needs_an_encoder_that_fits():
    net = records("flow/ste_decoder")
    del net.layers[1]
    with pytest.raises(NeuroNetError, match=r"layer 1, .*no STEFlowNetEncoder before it"):
        load(encode(net))
    net = records("flow/ste_decoder")
    net.layers[2] = records("flow/ste_flownet").layers[1]
    net.layers[2].code = type_code("STEFlowNetDecoder")
    with pytest.raises(NeuroNetError, match=r"layer 2, .*do not mirror the encoder's"):
        load(encode(net))


def test_a_dense_layer_without_weights():
    net = records("core/dense_activations")
    net.layers[1].outgoing = None
    with pytest.raises(NeuroNetError, match=r"layer 2, .*lacks its weights"):
        load(encode(net))


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MOST_ELEMENTS", 50, "more than 50 parts"), ("MOST_LISTED", 4, "limit is 4"), ("MOST_PIECES", 1, "limit is 1")],
)
def test_limits_of_the_parser(limit, value, message, monkeypatch):
    monkeypatch.setattr(parser, limit, value)
    with pytest.raises(NeuroNetError, match=rf"layer 1, byte \d+: .*{message}"):
        load(model("spiking/resnext_block").read_bytes())


def test_a_file_past_the_size_limit(monkeypatch):
    monkeypatch.setattr(source, "MOST_BYTES", 1000)
    with pytest.raises(NeuroNetError, match="the limit is 1,000"):
        read_nnw(model("core/lstm"))


def damaged(data, rng):
    """Most of a file is weights, so this aims at the small integers, which are its structure."""
    words = np.frombuffer(data, "<i4")
    targets = 4 * (11 + np.flatnonzero((words[11:] == -1) | ((words[11:] > 0) & (words[11:] < 0x9000))))
    values = [0, 1, 2, 3, -1, 4000, 2**20, 2**31 - 1, -(2**31), 0x7F800001, *rng.sample(sorted(LAYOUTS), 4)]
    result, (first, second) = bytearray(data), sorted(rng.choices(targets, k=2))
    if rng.random() < 0.2:  # a stretch is lost or repeated
        return rng.choice([data[:first] + data[second:], data[:second] + data[first:]])
    for offset in (first, second)[: rng.randint(1, 2)]:
        struct.pack_into("<i", result, offset, rng.choice(values))
    return bytes(result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", [case for case in CASES if not case.endswith(("_fixed", "_batch0"))])
def test_damage_gives_a_located_error_or_a_model(case):
    """A hang shows as processor time, and a length taken on trust as memory. $NEURONET_FUZZ multiplies the trials."""
    rng, data = random.Random(case), model(case).read_bytes()
    trials = (20 if len(data) < 30_000 else 2) * int(os.environ.get("NEURONET_FUZZ", 1))
    for _ in range(trials):
        bad, started = damaged(data, rng), time.process_time()
        tracemalloc.start()
        try:
            load(bad)
        except NeuroNetError as error:
            assert re.search(r"model.nnw(, layer \d+)?, byte \d+|holds no model", str(error))
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 20 * len(data) + 2**20 and time.process_time() - started < 30

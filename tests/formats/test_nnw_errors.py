"""A .nnw file that cannot be read is refused with its reason, and never misread."""

import random
import struct

import pytest

from neuronet.errors import NeuroNetError
from neuronet.formats import read_nnw
from neuronet.type_codes import type_code
from tests.formats.support import CASES, encode, load, model, records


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
    with pytest.raises(NeuroNetError, match=r"layer 0, byte 88: .*double precision"):
        load(encode(records("core/transposes"), dtype="<f8"))


@pytest.mark.parametrize(
    ("code", "message"),
    [(type_code("FQF"), r"the layer type FQF \(0x7895\) is not supported"), (-2, "0xFFFFFFFE is not one of")],
)
def test_layer_types_that_cannot_be_read(code, message):
    offset = records("core/transposes").layers[2].offset
    with pytest.raises(NeuroNetError, match=f"model.nnw, layer 2, byte {offset}: {message}"):
        load(patched("core/transposes", offset, code))


def test_the_2024_layout_is_recognised():
    data = model("core/conv_variables").read_bytes()
    end = records("core/conv_variables").layers[2].offset - 16
    with pytest.raises(NeuroNetError, match=r"layer 1, .*December 2024"):
        load(data[: end - 4] + data[end:])


def test_no_model(tmp_path):
    (tmp_path / "bars.nnw").write_text("time,open,high,low,close\n" * 9)
    with pytest.raises(NeuroNetError, match=r"bars.nnw holds no .nnw model"):
        read_nnw(tmp_path / "bars.nnw")
    with pytest.raises(NeuroNetError, match="list of layers is empty"):
        load(patched("core/transposes", 44, 0))


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(44, 2**31 - 1, "cut short"), (60, 2, "holds 2 elements"), (100, 2**31 - 1, "cut short"), (100, -5, "negative")],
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
        (lambda r: r.child("update_gru").child("norm").fields.update(samples=7), "update_gru/norm .* batch 7 where 50"),
        (lambda r: setattr(r.child("update_gru").child("gates"), "activation", 0), "TANH where SIGMOID"),
        (lambda r: setattr(r.child("gate"), "activation", 99), "activation code 99"),
        (lambda r: r.child("update_gru").child("gates").fields.update(step=1), "step 1 where 16"),
        (lambda r: r.child("update_gru").child("gates").fields.update(weights=[0]), "weight count 1 where 136"),
        (lambda r: r.children("context").pop(0), "context has 2 layers where 3"),
        (lambda r: r.children("features").reverse(), "1/features/0|1/features/1"),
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


def test_a_dense_layer_without_weights():
    net = records("core/dense_activations")
    net.layers[1].outgoing = None
    with pytest.raises(NeuroNetError, match=r"layer 2, .*holds no weights"):
        load(encode(net))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_damage_gives_a_located_error_or_a_model(case):
    rng = random.Random(case)
    data = model(case).read_bytes()
    words = struct.unpack(f"<{len(data) // 4}i", data)
    # Most of a file is weights. Aim at the small integers, which are its structure.
    targets = [4 * i for i, word in enumerate(words) if i > 10 and (word == -1 or 0 < word < 0x9000)]
    values = [0, 1, 2, 3, -1, 2**31 - 1, -(2**31), 0x7F800001, 0x7883, 0x7885, 0x809D]
    refused = 0
    for _ in range(30):
        damaged = bytearray(data)
        for offset in rng.sample(targets, rng.randint(1, 2)):
            struct.pack_into("<i", damaged, offset, rng.choice(values))
        try:
            load(damaged)
        except NeuroNetError as error:
            assert "model.nnw" in str(error)
            refused += 1
    assert refused

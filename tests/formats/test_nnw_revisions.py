"""Telling the library's revisions apart, and the records of the articles' own code."""

import struct

import numpy as np
import pytest

import neuronet as nn
from neuronet.formats import read_model
from neuronet.library import QUIRKS_2024
from neuronet.type_codes import type_code
from tests.fixtures import model, trace
from tests.formats.support import encode, load, records


@pytest.mark.parametrize(
    ("case", "revision"),
    [
        ("rev2024/conv_pool", 2024),
        ("rev2024/lstm", 2024),
        ("core/lstm", 2026),
        ("core/batchnorm_running", 2026),  # by an activation
        ("agent/batchnorm_with_noise", 2026),  # by a type
        ("rev2024/concat_vae", 2026),  # both compute it alike
        ("rev2024/batchnorm_softmax", None),
        ("core/concat_softmax", None),
    ],
)
def test_the_revision_is_detected(case, revision):
    assert read_model(model(case)).origin.revision == revision


@pytest.mark.parametrize("converted", [False, True])
def test_running_asks_for_a_revision_that_matters(ctx, converted, tmp_path):
    path, recorded = model("rev2024/batchnorm_softmax"), trace("rev2024/batchnorm_softmax")
    if converted:
        nn.convert(path, path := tmp_path / "a.h5")
    with pytest.raises(nn.NeuroNetError, match="--revision 2024 or --revision 2026"):
        nn.Net.load(ctx, path)
    old, new = (nn.Net.load(ctx, path, revision=revision) for revision in (2024, 2026))
    assert (old.quirks, new.quirks) == (set(QUIRKS_2024), set(nn.QUIRKS))
    np.testing.assert_allclose(old.run(recorded["inputs"]), recorded["layer_7"], atol=1e-5)


def test_convert_can_settle_the_revision(ctx, tmp_path):
    nn.convert(model("rev2024/batchnorm_softmax"), tmp_path / "a.h5", revision=2024)
    assert nn.Net.load(ctx, tmp_path / "a.h5").quirks == set(QUIRKS_2024)


def test_the_new_layout_may_have_the_old_arithmetic(ctx, tmp_path):
    net, recorded = records("rev2024/conv_pool"), trace("rev2024/conv_pool")
    net.layout = 2026
    (tmp_path / "a.nnw").write_bytes(encode(net))
    loaded = nn.Net.load(ctx, tmp_path / "a.nnw", revision=2024)
    np.testing.assert_allclose(loaded.run(recorded["inputs"]), recorded["layer_8"], atol=1e-5)
    loaded.save(tmp_path / "b.nnw")
    assert (tmp_path / "b.nnw").read_bytes() == encode(net)


@pytest.mark.parametrize("after", [b"", b"\x05\0\0\0 and another net"])
def test_an_old_net_may_end_in_its_only_convolution(after):
    net = records("rev2024/conv_pool")
    del net.layers[2:]
    assert load(encode(net) + after).origin.revision == 2024


def test_a_new_file_that_lacks_its_last_field_is_cut_and_not_old():
    with pytest.raises(nn.NeuroNetError, match="cut short"):
        load(model("agent/actor_4_heads").read_bytes()[:-4])


@pytest.mark.parametrize("case", ["rev2024/conv_pool", "rev2024/lstm", "core/concat_softmax"])
def test_the_old_arithmetic_has_true_gradients(ctx, case, tmp_path):
    layers, recorded = records(case), trace(case)
    del layers.layers[4:]  # the last LSTM would give 0
    (tmp_path / "a.nnw").write_bytes(encode(layers))
    net, rng = nn.Net.load(ctx, tmp_path / "a.nnw", revision=2024), np.random.default_rng(0)
    start, x, second = net.snapshot(), recorded["inputs"][0], recorded.get("inputs2", [None])[0]
    seed, direction = rng.normal(size=net.sizes[-1]), rng.normal(size=x.size)

    def loss(shift):
        net.restore(start)
        return net.feedForward(x + shift * direction, second).astype(float) @ seed

    numeric = (loss(2e-3) - loss(-2e-3)) / 4e-3
    loss(0)
    assert abs(numeric) > 1e-3
    assert net.gradients(seed)["input"] @ direction == pytest.approx(numeric, rel=0.03)


def test_the_old_dropout_leaves_a_short_last_group_unwritten(ctx):
    net = nn.Net.load(ctx, model("rev2024/conv_pool"))
    net.TrainMode(True)
    net.feedForward(trace("rev2024/conv_pool")["inputs"][0], noise=np.zeros(7))
    assert net.GetLayerOutput(5).tolist() == [0, 0, 0, 0, 1, 1, 1]


def as_the_articles_write_it(case):
    data = bytearray(model(case).read_bytes())
    for record in records(case).layers[1].walk():
        if record.name == "SpikeConvGRU":
            struct.pack_into("<i", data, record.offset, type_code("STFS"))
    return bytes(data)


def test_the_articles_gru_is_loaded(ctx, tmp_path, caplog):
    (tmp_path / "a.nnw").write_bytes(as_the_articles_write_it("flow/spike_conv_gru"))
    assert nn.verify(ctx, tmp_path / "a.nnw", model("flow/spike_conv_gru").with_suffix(".npz"))
    assert "articles' own code" in caplog.text


def test_the_articles_stack_is_refused():
    with pytest.raises(nn.NeuroNetError, match=r"layer 1, byte \d+: .*articles' own code .* cannot be reproduced"):
        load(as_the_articles_write_it("flow/ste_encoder"))

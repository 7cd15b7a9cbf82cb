"""Writing .nnw: an unchanged model goes back byte for byte, and a changed one computes the same or is refused."""

import dataclasses
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neuronet as nn
from neuronet.formats import read_hdf5, read_model, write_model
from neuronet.formats.nnw import blueprint_of
from neuronet.formats.nnw.defects import dependence
from neuronet.formats.nnw.parser import parse
from neuronet.formats.nnw.writing import to_records
from neuronet.library import QUIRKS_2024
from tests.engine.cases import STE, WITH_QUIRKS, bars, layer, net_of, randomise
from tests.fixtures import CASES, facts, model
from tests.formats.support import encode, load, records

SAVABLE = [case for case in WITH_QUIRKS if case != "ste_encoder_and_decoder"]


def through_hdf5(data, folder):
    (folder / "a.nnw").write_bytes(data)
    nn.convert(folder / "a.nnw", folder / "b.h5", overwrite=True)
    nn.convert(folder / "b.h5", folder / "c.nnw", overwrite=True)
    return (folder / "c.nnw").read_bytes()


@pytest.mark.parametrize("case", [*CASES, "core/train_dense_adam.after"])
def test_every_fixture_comes_back_from_hdf5_byte_for_byte(case, tmp_path):
    assert through_hdf5(data := model(case).read_bytes(), tmp_path) == data


@pytest.mark.parametrize("case", ["agent/actor_4_heads", "core/lstm", "flow/raft", "rev2024/batchnorm_softmax"])
def test_and_from_a_net(ctx, case, tmp_path):
    nn.Net.load(ctx, model(case), revision=facts(case)["revision"]).save(tmp_path / "net.h5")
    nn.Net.load(ctx, tmp_path / "net.h5").save(tmp_path / "NET.NNW")
    assert (tmp_path / "NET.NNW").read_bytes() == model(case).read_bytes()


def test_what_only_a_terminal_writes_comes_back_too(tmp_path):
    net = records("core/batchnorm_running")
    del net.layers[0]  # another net's layer stands in for the input
    net.error, net.undefine, net.time = -1.0, np.nan, 1_700_000_000
    net.layers[1].previous_output = np.full(100, np.nan)  # a shared buffer of another length
    net.layers[0].outgoing = np.where(np.arange(len(net.layers[0].outgoing)) % 2, np.inf, -0.0)
    assert through_hdf5(data := encode(net) + b"and more", tmp_path) == data


@pytest.mark.parametrize("case", CASES)
def test_without_its_remainder_a_model_has_the_librarys_sizes_flags_and_arrays(case):
    snapshot = read_model(model(case), facts(case)["revision"])
    plain = to_records(snapshot, blueprint_of(snapshot, snapshot.origin.revision), snapshot.origin.layout)

    def outline(net):
        return [(r.code, r.size, r.batch, r.training) for top in net.layers for r in top.walk()]

    assert outline(plain) == outline(records(case))
    again = load(encode(plain), snapshot.origin.revision)
    assert again.descriptions == snapshot.descriptions
    assert all(np.array_equal(again.arrays[path], array) for path, array in snapshot.arrays.items())
    assert all(np.array_equal(again.moments[path], moments) for path, moments in snapshot.moments.items())


def test_an_edited_array_is_written_and_not_the_original(tmp_path):
    snapshot = read_model(model("spiking/spike_activation"))
    snapshot.arrays["1/gate/weight"][3] = 7
    write_model(tmp_path / "a.nnw", snapshot)
    assert read_model(tmp_path / "a.nnw").arrays["1/gate/weight"][3] == 7


def test_training_drops_the_remainder(ctx, tmp_path):
    net = nn.Net.load(ctx, model("core/train_dense_adam"))
    net.fit(np.ones((2, net.sizes[0])), np.ones((2, net.sizes[-1])), streams=1)
    net.save(tmp_path / "a.h5")
    assert read_hdf5(tmp_path / "a.h5").origin.remainder == b""


def test_a_damaged_remainder_is_refused(tmp_path):
    snapshot = read_model(model("spiking/residual"))
    snapshot.origin = dataclasses.replace(snapshot.origin, remainder=snapshot.origin.remainder[:-3])
    with pytest.raises(nn.NeuroNetError, match="damaged"):
        write_model(tmp_path / "a.nnw", snapshot)
    assert not list(tmp_path.iterdir())


def evaluated(net, xs, second):
    """As the Test expert runs it."""
    net.TrainMode(False)
    net.Clear()
    noise = {i: np.ones(d.count) for i, d in enumerate(net.descriptions) if d.name == "VAEOCL"}
    return np.array([net.feedForward(x, other, noise=noise or None) for x, other in zip(xs, second, strict=True)])


@pytest.mark.parametrize("case", SAVABLE)
def test_a_net_and_its_file_compute_the_same(ctx, case, tmp_path):
    rng = np.random.default_rng(0)
    net = randomise(nn.Net(ctx, WITH_QUIRKS[case], dialect="mql5"), rng)
    xs, second = bars(net, rng, 5)
    for x, other in zip(xs[:3], second, strict=False):  # fewer than the Norms' batch
        net.feedForward(x, other)
    net.save(tmp_path / "net.nnw")
    loaded = nn.Net.load(ctx, tmp_path / "net.nnw", revision=2026)
    assert_allclose(evaluated(loaded, xs, second), evaluated(net, xs, second), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("optimization", ["SGD", "ADAM"])
def test_training_goes_on_from_the_file(ctx, optimization, tmp_path):
    options = {"optimization": optimization, "activation": "TANH"}
    layers = [
        layer("ConvOCL", count=2, window=3, step=3, window_out=2, **options),
        layer("BaseOCL", count=2, **options),
    ]
    net, rng = nn.Net(ctx, net_of(6, *layers), dialect="mql5"), np.random.default_rng(0)
    data = rng.normal(size=(5, 6)), rng.normal(size=(5, 2))
    net.fit(*data, streams=1)
    net.save(tmp_path / "net.nnw")
    loaded = nn.Net.load(ctx, tmp_path / "net.nnw")
    assert loaded.fit(*data, streams=1) == net.fit(*data, streams=1)


@pytest.mark.parametrize(("optimization", "lengths"), [("LS", [12, 12]), ("ADAM_MINI", [12, 3]), ("SGD", [12])])
def test_each_optimiser_gets_buffers_of_its_own_sizes(ctx, optimization, lengths, tmp_path):
    nn.Net(ctx, net_of(3, layer("BaseOCL", count=3, optimization=optimization))).save(tmp_path / "a.nnw")
    first = parse(io.BytesIO((tmp_path / "a.nnw").read_bytes()), "a.nnw").layers[0]
    assert (first.optimization, [*map(len, first.outgoing_moments)]) == (nn.Optimization[optimization], lengths)


def test_a_corrected_net_that_depends_on_no_quirk_is_saved(ctx, tmp_path):
    layers = [layer("BatchNormOCL", count=6), layer("SpikeActivation", count=6), layer("BaseOCL", count=2)]
    net, xs = randomise(nn.Net(ctx, net_of(6, *layers)), rng := np.random.default_rng(0)), rng.normal(size=(9, 6))
    net.set_arrays({"1/gamma": [0, 1, 0, 2, 1, 1]})  # the library reads a gamma of 0 as 1
    net.save(tmp_path / "a.nnw")
    assert_array_equal(evaluated(nn.Net.load(ctx, tmp_path / "a.nnw"), xs, xs), evaluated(net, xs, xs))


OLD_LAYERS = net_of(6, layer("ConvOCL", count=2, window=3, step=3, window_out=1), layer("BaseOCL", count=2))
ONE_STAGE = net_of(6, layer("STEFlowNet", windows=[3, 2], units=[2, 2], count=2, **STE))


@pytest.mark.parametrize(
    ("layers", "options", "target", "message"),
    [
        (WITH_QUIRKS["gru"], {}, {}, r'element_mult \(layer 1\), live_norms .*dialect="mql5"'),
        (WITH_QUIRKS["gru"], {"dialect": "mql5", "fixes": ["element_mult"]}, {}, "--fixes element_mult"),
        (WITH_QUIRKS["gru"], {"dialect": "mql5"}, {"fixes": ["element_mult"]}, "Leave them out of fixes"),
        (WITH_QUIRKS["gru"], {"dialect": "mql5", "training": nn.Training(freeze_statistics=True)}, {}, "Unset freeze"),
        (WITH_QUIRKS["norm"], {}, {}, "Norm 2 adds an epsilon"),
        (WITH_QUIRKS["ste_encoder_and_decoder"], {"dialect": "mql5"}, {}, "layer 2 .* Use one STEFlowNet"),
        (ONE_STAGE, {"dialect": "mql5"}, {}, "single stage"),
        (WITH_QUIRKS["softmax"], {"dialect": "mql5"}, {"revision": 2024}, "2024 library .* softmax_scale"),
        (WITH_QUIRKS["dense"], {}, {"revision": 2024}, "layer 4 .* Save for 2026"),
        (WITH_QUIRKS["gru"], {"dialect": "mql5"}, {"revision": 2024}, "2024"),
        (OLD_LAYERS, {}, {"revision": 2025}, "2024 or 2026"),
    ],
)
def test_what_the_library_would_not_compute_is_refused(ctx, layers, options, target, message, tmp_path):
    (tmp_path / "a.nnw").write_bytes(b"earlier")
    with pytest.raises(nn.NeuroNetError, match=message):
        nn.Net(ctx, layers, **options).save(tmp_path / "a.nnw", **target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_layer_that_the_library_lacks_is_refused(tmp_path):
    snapshot = read_model(model("agent/vae"))
    snapshot.descriptions[1] = layer("TripletLoss", count=5)
    with pytest.raises(nn.NeuroNetError, match=r"TripletLoss.* lacks this type"):
        write_model(tmp_path / "a.nnw", snapshot)


def test_a_patched_library_is_a_target(ctx, tmp_path):
    nn.Net.load(ctx, model("spiking/stfs_fixed"), fixes=["stfs_offset"]).save(tmp_path / "a.nnw", fixes=["stfs_offset"])
    assert (tmp_path / "a.nnw").read_bytes() == model("spiking/stfs_fixed").read_bytes()


def test_a_new_net_can_be_saved_in_either_layout(ctx, tmp_path):
    net, xs = nn.Net(ctx, OLD_LAYERS), np.random.default_rng(0).normal(size=(3, 6))
    for revision in (2024, 2026):
        net.save(path := tmp_path / f"{revision}.nnw", revision=revision)
        assert read_model(path).origin.layout == revision
        assert_allclose(nn.Net.load(ctx, path).run(xs), net.run(xs), atol=1e-6)


@pytest.mark.parametrize(
    "case",
    ["gru_2d", "st_gru", "multi_scale", "ssam", "embedding", "mh_feed_forward", "mh_conv", "lstm", "norm_of_one"],
)
def test_quirks_that_are_not_said_to_touch_a_net_do_not_change_it(ctx, case, tmp_path):
    rng = np.random.default_rng(0)
    net = randomise(nn.Net(ctx, WITH_QUIRKS[case], dialect="mql5"), rng)
    net.TrainMode(False)
    net.save(tmp_path / "a.nnw")
    others = set(nn.QUIRKS + QUIRKS_2024) - set(dependence(blueprint_of(net.snapshot(), 2026)))
    data, nets = bars(net, rng, 6), [nn.Net.load(ctx, tmp_path / "a.nnw", revision=2026, fixes=f) for f in ((), others)]
    assert_allclose(*(each.run(*data) for each in nets), rtol=1e-5, atol=1e-6)

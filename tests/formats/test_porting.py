"""`inspect`, `convert` and `verify` as users call them, and the porting guide."""

import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import neuronet as nn
from neuronet.formats import Snapshot, read_model, write_model
from neuronet.formats.nnw.defects import Effect
from neuronet.library import QUIRKS_2024
from tests.command import neuronet
from tests.engine.cases import layer
from tests.fixtures import CASES, model
from tests.formats.support import encode, records
from tests.manual import ROOT, run_examples


def test_inspect_and_convert_need_no_device_and_never_ask(tmp_path):
    path, none = model("rev2024/batchnorm_softmax"), {"NEURONET_DEVICE": "there is none"}
    assert "softmax_scale (in 2024 only)" in neuronet("inspect", path, **none).stdout
    assert neuronet("convert", path, tmp_path / "a.h5", **none).returncode == 0


def test_verify_exits_with_0_1_or_2():
    files = model("spiking/ssam_fixed"), model("spiking/ssam_fixed").with_suffix(".npz")
    assert neuronet("verify", *files, "--fixes", "concat, ssam_load").returncode == 0
    differs, refused = neuronet("verify", *files), neuronet("verify", files[0], files[0])
    assert (differs.returncode, refused.returncode) == (1, 2)
    assert "first at layer 1 (SSAM), step 0" in differs.stdout and "is not a trace" in refused.stderr


def test_convert_does_not_overwrite_unasked(tmp_path):
    (target := tmp_path / "a.h5").write_bytes(b"earlier")
    with pytest.raises(nn.NeuroNetError, match="--overwrite"):
        nn.convert(model("core/lstm"), target)
    with pytest.raises(nn.NeuroNetError, match="must be True or False"):
        nn.convert(model("core/lstm"), target, overwrite="False")
    assert target.read_bytes() == b"earlier"
    nn.convert(model("core/lstm"), target, overwrite=True)
    assert read_model(target).quirks == set(nn.QUIRKS)
    with pytest.raises(nn.NeuroNetError, match="which format"):
        nn.convert(model("core/lstm"), tmp_path / "a.onnx")


def test_fixes_go_with_a_converted_model(ctx, tmp_path):
    path, fixes = model("flow/spike_conv_gru_fixed"), ["element_mult"]
    nn.convert(path, tmp_path / "a.h5", fixes=fixes)
    assert nn.verify(ctx, tmp_path / "a.h5", path.with_suffix(".npz"))
    assert "element_mult (fixed in this model)" in str(nn.inspect_model(tmp_path / "a.h5"))
    with pytest.raises(nn.NeuroNetError, match="--fixes element_mult"):
        nn.convert(tmp_path / "a.h5", tmp_path / "b.nnw")
    nn.convert(tmp_path / "a.h5", tmp_path / "b.nnw", fixes=fixes)
    assert (tmp_path / "b.nnw").read_bytes() == path.read_bytes()


def test_fixes_cannot_hide_what_a_model_was_trained_with(tmp_path):
    nn.convert(model("flow/spike_conv_gru"), tmp_path / "a.h5")
    with pytest.raises(nn.NeuroNetError, match="depends on quirks that it lacks: element_mult"):
        nn.convert(tmp_path / "a.h5", tmp_path / "b.nnw", fixes=["element_mult"])


def test_the_tree_has_the_nets_shapes_and_statistics(ctx):
    found = nn.inspect_model(model("flow/raft"))
    layers = {facts.path: facts for facts in found.layers}
    assert (layers["1"].shape, layers["1/correlation"].shape) == ((3, 4), (3, 15))
    assert layers["1/skip/stages/0/conv"].depth == 2
    saved = nn.Net.load(ctx, model("flow/raft")).snapshot()
    x = np.concatenate([saved.arrays[path].ravel() for path in saved.moments])
    assert layers["1"].parameters == pytest.approx((x.size, x.min(), x.max(), x.mean(), x.std()), rel=1e-5)
    assert "1/skip/stages" not in found.text() and "1/skip/stages/0/spike/gate" in found.text(depth=3)


def test_values_that_are_not_finite_are_counted_at_their_layer(tmp_path):
    net = records("core/lstm")
    net.layers[1].outgoing = np.resize([np.nan, np.inf, *[0] * 49], 51)  # the next layer's weights
    net.layers[1].gradient = np.full(16, np.nan)
    (tmp_path / "a.nnw").write_bytes(encode(net))
    found = nn.inspect_model(tmp_path / "a.nnw")
    assert found.not_finite == {"1": 16, "2": 2} and "18, in layers 1 (16), 2 (2)" in str(found)


@pytest.mark.parametrize(
    ("case", "undefined", "changing"),
    [
        ("core/dense_activations", "", ""),
        ("flow/raft", "concat element_mult", "cached_params live_norms ones_state stack_layout"),
        ("flow/ste_flownet_batch0", "concat element_mult ssam_load", "norm_start encoder_skip decoder_width ..."),
        ("agent/actor_4_heads", "mh_conv", "eval_noise normalize ..."),
        ("spiking/stfs_fixed", "stfs_offset", ""),
        ("spiking/stfs", "", "stfs_offset"),  # its input is twice as long
        ("rev2024/lstm", "lstm_mirror", ""),
    ],
)
def test_the_defects_that_touch_a_model(case, undefined, changing):
    defects = nn.inspect_model(model(case)).defects
    found = {effect: {d.quirk for d in defects if d.quirk and d.effect is effect} for effect in Effect}
    assert found[Effect.UNDEFINED] == set(undefined.split())
    expected = set(changing.split())
    assert found[Effect.OUTPUTS] >= expected - {"..."} if "..." in expected else found[Effect.OUTPUTS] == expected


def test_a_model_with_layers_that_the_library_lacks_is_listed(tmp_path):
    snapshot = read_model(model("core/lstm"))
    snapshot.descriptions[1], snapshot.origin = layer(0xB001), None
    snapshot.arrays["1/bias"][0] = np.inf
    write_model(tmp_path / "a.h5", snapshot)
    found = nn.inspect_model(tmp_path / "a.h5")
    assert (found.layers[1].type, found.layers[1].not_finite, found.defects) == ("0xB001", 1, [])


def test_the_guides_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(model("flow/raft"), "RAFTEnc.nnw")
    shutil.copy(model("flow/raft").with_suffix(".npz"), "RAFTEnc.trace")
    assert run_examples("docs/porting.md")["verdict"]
    assert read_model("RAFTEnc-tuned.nnw").counters["updates"] > 0


def test_the_old_quirks_are_described():
    page = (ROOT / "docs/quirks.md").read_text(encoding="utf-8")
    assert [name for name in QUIRKS_2024 if f"`{name}`" not in page] == []


@pytest.mark.parametrize("case", [case for case in CASES if model(case).stat().st_size < 70_000])
def test_an_edited_description_is_used_or_refused(case, tmp_path):
    rng, original = random.Random(case), read_model(model(case))
    for _ in range(3 * int(os.environ.get("NEURONET_FUZZ", 1))):
        layers, index = list(original.descriptions), rng.randrange(len(original.descriptions))
        name = rng.choice(["count", "window", "window_out", "step", "layers", "variables", "windows", "units", "heads"])
        numbers = rng.choices([0, 1, 3, 2**32 - 1], k=rng.randint(1, 3))
        is_list = isinstance(getattr(layers[index], name), tuple)
        layers[index] = replace(layers[index], **{name: numbers if is_list else numbers[0]})
        write_model(tmp_path / "a.h5", Snapshot(layers, original.quirks, original.arrays))
        with suppress(nn.NeuroNetError):
            assert len(str(nn.inspect_model(tmp_path / "a.h5")).splitlines()) > len(layers)
        with suppress(nn.NeuroNetError):
            nn.convert(tmp_path / "a.h5", tmp_path / "a.nnw", overwrite=True)

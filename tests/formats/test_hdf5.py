import json
import random

import h5py
import numpy as np
import pytest

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.formats import Snapshot, is_nnw, read_hdf5, read_model, read_nnw, write_hdf5
from tests.fixtures import model


def example():
    weight = np.arange(6, dtype=np.float32).reshape(3, 2).T
    return Snapshot(
        [LayerDescription("BaseOCL", count=3), LayerDescription(0x9001, windows=[1, 2], activation=None)],
        quirks=frozenset({"concat", "lstm"}),
        arrays={"1/weight": weight, "1/a/0/scale": np.array(2, np.float32), "1/empty": np.zeros((0, 2), np.float32)},
        moments={"1/weight": (weight + 1, weight + 2), "1/a/0/scale": (np.array(3, np.float32),)},
        states={1: {"1/h": np.ones((1, 4), np.float32)}, 2: {"1/h": np.full((2, 4), np.inf, np.float32)}},
        flags={"0": True, "1": False},
        settings={"rate": 3e-4, "frozen": ["1/a"], "name": "модель", "clip": None},
        counters={"updates": 2**62 + 1, "average_error": 0.1},
    )


def plain(value):
    if isinstance(value, Snapshot):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return (value.dtype, value.shape, value.tolist()) if isinstance(value, np.ndarray) else value


@pytest.fixture
def saved(tmp_path):
    write_hdf5(tmp_path / "model.h5", example())
    return tmp_path / "model.h5"


@pytest.mark.parametrize("make", [example, lambda: Snapshot([]), lambda: read_nnw(model("flow/ev_mgrflownet"))])
def test_round_trip(tmp_path, make):
    write_hdf5(tmp_path / "model.h5", make())
    assert plain(read_hdf5(tmp_path / "model.h5")) == plain(make())


def test_equal_snapshots_give_equal_bytes(saved, tmp_path):
    snapshot = example()
    snapshot.arrays = dict(reversed(snapshot.arrays.items()))
    write_hdf5(tmp_path / "again.h5", snapshot)
    assert (tmp_path / "again.h5").read_bytes() == saved.read_bytes()


def test_an_array_can_be_edited_with_h5py(saved):
    with h5py.File(saved, "r+") as file:
        file["arrays/1/weight"][0, 0] = 9
    assert read_hdf5(saved).arrays["1/weight"][0, 0] == 9


def test_a_failed_save_leaves_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(NeuroNetError, match="plain JSON"):
        write_hdf5(saved, Snapshot([], settings={"callback": print}))
    with pytest.raises(NeuroNetError, match="matches no parameter"):
        write_hdf5(saved, Snapshot([], moments=example().moments))
    with pytest.raises(NeuroNetError, match="Cannot write"):
        write_hdf5(saved.parent / "missing" / "model.h5", example())
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def add_virtual(file):
    layout = h5py.VirtualLayout((2,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "x", shape=(2,))
    file.create_virtual_dataset("arrays/x", layout)


def set_document(file, text):
    del file["model"]
    file["model"] = np.frombuffer(text.encode(), np.uint8)


def edit_document(file, **entries):
    set_document(file, json.dumps(json.loads(file["model"][()].tobytes()) | entries))


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda f: f.attrs.update(format_version=2), "format version 2, .* Upgrade"),
        (lambda f: f.attrs.update(format_version="one"), "no format version"),
        (lambda f: f.attrs.clear(), "not a neuronet model"),
        (lambda f: f.update({"arrays/x": h5py.ExternalLink("other.h5", "x")}), "external link"),
        (lambda f: f.update({"arrays/x": h5py.SoftLink("/model")}), "soft or external link"),
        (lambda f: f.update({"arrays/loop": f["arrays"]}), "plain tree"),
        (lambda f: f.create_dataset("arrays/x", (2,), "f4", external=[("other.bin", 0, 8)]), "external storage"),
        (add_virtual, "virtual or external storage"),
        (lambda f: f.create_dataset("arrays/x", (2**25, 2**25), "f4", chunks=(1, 1)), "more than the file holds"),
        (lambda f: f.create_dataset("arrays/x", (4,), "f4"), "more than the file holds"),
        (lambda f: f.create_dataset("arrays/x", data=np.ones(9, "f4"), compression="gzip"), "compressed"),
        (lambda f: f.update({"arrays/x": "text"}), "not an array of float32"),
        (lambda f: f.update({"moments/x": np.ones((2, 3), "f4")}), "matches no parameter"),
        (lambda f: f.update({"states/3/x": np.ones((2, 3), "f4")}), "one row for each stream"),
        (lambda f: f.update({"x": np.ones(2, "f4")}), "not part of the format"),
        (lambda f: f.__delitem__("model"), "'model' is missing"),
        (lambda f: set_document(f, "[" * 100_000), "not JSON"),
        (lambda f: edit_document(f, flags={"0": "yes"}), "flags are missing or malformed"),
        (lambda f: edit_document(f, descriptions=[{"type": "RAFFT"}]), "Unknown layer type 'RAFFT'"),
    ],
)
def test_files_that_are_not_sound_models(saved, monkeypatch, alter, message):
    monkeypatch.chdir(saved.parent)
    with h5py.File(saved, "r+") as file:
        alter(file)
    with pytest.raises(NeuroNetError, match=f"model.h5 .*{message}"):
        read_hdf5(saved)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.999])
def test_a_cut_file(saved, kept):
    data = saved.read_bytes()
    saved.write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(NeuroNetError, match="cut short or damaged"):
        read_hdf5(saved)


def test_a_flipped_bit_is_noticed_or_harmless(saved):
    rng, noticed = random.Random(0), 0
    # A scalar cannot carry a checksum, so this file has no scalars.
    snapshot = example()
    del snapshot.arrays["1/a/0/scale"], snapshot.moments["1/a/0/scale"]
    write_hdf5(saved, snapshot)
    data = saved.read_bytes()
    for _ in range(150):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        saved.write_bytes(damaged)
        try:
            assert plain(read_hdf5(saved)) == plain(snapshot)
        except NeuroNetError:
            noticed += 1
    assert noticed


def test_the_content_decides_the_format(saved, tmp_path):
    hdf5, nnw = saved.rename(tmp_path / "really_hdf5.nnw"), tmp_path / "really_nnw.h5"
    nnw.write_bytes(model("core/transposes").read_bytes())
    assert (is_nnw(hdf5), is_nnw(nnw)) == (False, True)
    assert [len(read_model(path).descriptions) for path in (hdf5, nnw)] == [2, 5]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "No such file"), (".", "is not a file"), ("empty", "is empty"), ("text", "neither")],
)
def test_paths_that_hold_no_model(tmp_path, name, message):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("time,open\n" * 20)
    with pytest.raises(NeuroNetError, match=message):
        read_model(tmp_path / name)


def test_a_ported_model_may_be_marked_in_its_settings(tmp_path):
    write_hdf5(tmp_path / "a.h5", Snapshot([], settings={"ported": True}))
    assert read_hdf5(tmp_path / "a.h5").origin.revision == 2026

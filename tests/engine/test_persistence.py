"""Saving, loading and seeds: the same bits."""

import numpy as np
import pytest

import neuronet as nn
from tests.engine.cases import layer, net_of
from tests.fixtures import model, trace

# Every kind of thing that a net keeps: statistics, noise, membranes, hidden states, stacks, masks, both optimisers.
EVERYTHING = net_of(
    12,
    layer("BatchNormWithNoise", count=12),
    layer("ConcatDiff", count=4, layers=3),
    layer("Mamba4CastEmbeding", count=4, window=6, window_out=9, windows=[24]),
    layer("RAFT", windows=[9, 5], units=[4, 3], window=2, step=2, count=5, layers=2),
    layer("STFS", windows=[5, 2], units=[3, 3], activation="TANH"),
    layer("BaseOCL", count=4, optimization="SGD"),
)


def new_net(ctx, dialect=None, seed=3):
    training = nn.Training(rate=0.01, stfs_views=True, frozen=["3/norm/*"])
    return nn.Net(ctx, EVERYTHING, seed=seed, dialect=dialect, fixes=["stfs_offset"], training=training)


def work(net, seed):
    """Every way of using a net, with one and with several streams. Returns all that it gave."""
    rng = np.random.default_rng(seed)
    xs, times, targets = rng.normal(size=(21, 12)), rng.integers(0, 24, (21, 4)), rng.normal(size=(21, 4))
    seen = [net.feedForward(xs[0], times[0]), net.backProp(targets[0])]
    seen += [net.fit(xs, targets, times, streams=3, clear=False), net.fit(xs, targets, times, streams=7, epochs=2)]
    seen += [net.run(xs, times), net.fit(xs[:3], targets[:3], times[:3], streams=1, clear=False)]
    net.layers[2].TrainMode(False)
    return np.concatenate([np.ravel(values) for values in (*seen, net.recentAverageError)])


def file_bytes(net, path):
    net.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("stop", ["new", "used", "cleared"])
@pytest.mark.parametrize("dialect", [None, "mql5"])
def test_saving_loading_and_continuing_gives_the_same_bits(ctx, dialect, stop, tmp_path):
    net = new_net(ctx, dialect)
    if stop != "new":
        work(net, 0)
    if stop == "cleared":
        net.Clear()
    net.save(tmp_path / "net.h5")
    loaded = nn.Net.load(ctx, tmp_path / "net.h5")
    assert (loaded.descriptions, loaded.quirks, loaded.training) == (net.descriptions, net.quirks, net.training)
    np.testing.assert_array_equal(work(loaded, 1), work(net, 1))
    assert file_bytes(loaded, tmp_path / "a.h5") == file_bytes(net, tmp_path / "b.h5")


def test_one_seed_gives_the_same_bits_and_another_does_not(each_ctx):
    first, again, other = (work(new_net(each_ctx, seed=seed), 0) for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.9


def test_restore_goes_back(ctx):
    net = new_net(ctx, "mql5")
    start = net.snapshot()
    first = work(net, 0)
    net.restore(start)
    np.testing.assert_array_equal(work(net, 0), first)


def test_a_ported_net_keeps_its_quirks_and_state_in_hdf5(ctx, tmp_path):
    recorded, net = trace("flow/raft"), nn.Net.load(ctx, model("flow/raft"))
    net.run(recorded["inputs"][:5])
    net.save(tmp_path / "raft.h5")
    loaded = nn.Net.load(ctx, tmp_path / "raft.h5")
    assert loaded.quirks == set(nn.QUIRKS)
    np.testing.assert_array_equal(loaded.run(recorded["inputs"][5:]), recorded["layer_1"][5:])


def test_fixing_live_norms_freezes_them(ctx):
    xs = trace("flow/raft")["inputs"]
    for fixes, moves in (([], True), (["live_norms"], False), (nn.QUIRKS, False)):
        net = nn.Net.load(ctx, model("flow/raft"), fixes=fixes)
        before = net.arrays()["1/update_gru/norm/mean"]
        net.run(xs)
        assert (net.arrays()["1/update_gru/norm/mean"] != before).any() == moves


def test_files_hold_stacks_newest_first(ctx):
    net = nn.Net(ctx, net_of(1, layer("AddToStack", count=3)))
    net.run([[1], [2], [3], [4], [5]])
    assert net.snapshot().states[1]["1/stack"].ravel().tolist() == [5, 4, 3]


def test_a_snapshot_that_does_not_fit_changes_nothing(ctx):
    net, saved = new_net(ctx), new_net(ctx, seed=9).snapshot()
    before = net.arrays()
    del saved.arrays["6/bias"]
    with pytest.raises(nn.NeuroNetError, match="lacks the array '6/bias'"):
        net.restore(saved)
    assert all((array == before[path]).all() for path, array in net.arrays().items())

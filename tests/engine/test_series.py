"""`run` and `fit` give what the one-bar methods give, on every path."""

from functools import cache

import numpy as np
import pytest

import neuronet as nn
from neuronet import records, series
from neuronet.device import drivers
from tests.conftest import context_for
from tests.engine.cases import CASES, WITH_QUIRKS, assert_close, bars, layer, net_of, randomise
from tests.engine.test_gradients import build
from tests.reference.oracle import Oracle

MARGIN = 2e-5


@cache
def expected(case, quirks, twice, training, count, streams):
    """The oracle's outputs, for the first seed that keeps every membrane clear of its threshold."""
    net = build(context_for("default"), case, quirks, twice)
    for seed in range(500):
        rng = np.random.default_rng(seed)
        arrays, (xs, times) = randomise(net, rng).arrays(), bars(net, rng, count, streams)
        options = {"quirks": net.quirks, "epsilon": 0 if quirks else 1e-5, "streams": streams, "twice": twice}
        oracle = Oracle(net.descriptions, arrays, training=training, **options)
        outputs = np.array([oracle.forward(*bar)[-1] for bar in zip(xs, times, strict=True)])
        if oracle.threshold_margin > MARGIN:
            return arrays, xs, times, outputs
    raise AssertionError("no seed keeps the membranes clear of their thresholds")


def check_run(ctx, case, quirks=False, twice=False, training=False, count=15, streams=2):
    arrays, xs, times, outputs = expected(case, quirks, twice, training, count, streams)
    net = build(ctx, case, quirks, twice)
    net.set_arrays(arrays)
    net.TrainMode(training)
    # Blocks of several lengths, with a single bar between them, all carrying one state.
    parts = [net.run(xs[:3], times[:3]), net.feedForward(xs[3], times[3])[None], net.run(xs[4:], times[4:])]
    assert_close(np.concatenate(parts), outputs, 2e-5)


@pytest.mark.parametrize("quirks", [False, True], ids=["corrected", "quirks"])
@pytest.mark.parametrize("case", CASES)
def test_run_with_frozen_statistics(each_ctx, case, quirks):
    if case == "ev_mgrflownet":  # its neck is always wide, and a longer series would meet a threshold
        check_run(each_ctx, case, quirks, count=8, streams=1)
    elif (case, quirks) != ("vae", True):  # that one draws; see the test of noise below
        check_run(each_ctx, case, quirks)


@pytest.mark.parametrize("quirks", [False, True], ids=["corrected", "quirks"])
@pytest.mark.parametrize("case", ["fere_net", "norm", "embedding", "block", "gru_2d"])
def test_run_while_statistics_learn(each_ctx, case, quirks):
    check_run(each_ctx, case, quirks, training=True, streams=9)


@pytest.mark.parametrize("case", ["dense", "spike", "gru", "stack", "multi_scale"])
def test_run_of_a_layer_applied_twice(ctx, case):
    check_run(ctx, case, twice=True)


@pytest.mark.parametrize("shared", [False, True], ids=["by-stream", "by-rows"])
@pytest.mark.parametrize(
    ("case", "quirks"),
    [("gru", False), ("gru_2d", False), ("gru_2d", True), ("multi_scale", True), ("fere_net", False)],
)
def test_long_blocks_with_compiled_scans(each_ctx, case, quirks, shared, monkeypatch):
    monkeypatch.setattr(drivers, "_SHARED_WORK", 0 if shared else 2**60)
    monkeypatch.setattr(drivers, "_BUSY_STREAMS", 2**20)
    check_run(each_ctx, case, quirks, count=4 + 2 * drivers._BAKED_BARS + 1)


@pytest.mark.parametrize("dialect", [None, "mql5"])
def test_many_blocks_equal_one(ctx, dialect, monkeypatch):
    one, many = (nn.Net(ctx, WITH_QUIRKS["multi_scale"], dialect=dialect) for _ in range(2))
    xs, _ = bars(one, np.random.default_rng(0), 64)
    whole = one.run(xs)
    monkeypatch.setattr(series, "MOST_BARS", 4)
    monkeypatch.setattr(series, "_PIPED_BARS", 4)
    assert_close(many.run(xs), whole)


@pytest.mark.parametrize("case", ["noisy_norm", "vae", "dropout"])
def test_run_draws_the_noise_that_single_bars_draw(ctx, case):
    first, second = (nn.Net(ctx, CASES[case], seed=5) for _ in range(2))
    xs, _ = bars(first, np.random.default_rng(0), 11, 3)
    assert_close(first.run(xs), np.array([second.feedForward(x) for x in xs]))


@pytest.mark.parametrize("streams", [1, 4])
@pytest.mark.parametrize("dialect", [None, "mql5"])
def test_fit_is_a_loop_of_backprop(each_ctx, dialect, streams):
    descriptions = [*CASES["noisy_norm"], layer("SpikeConvGRU", count=1, window=7, window_out=35), CASES["stfs"][1]]
    options = {"dialect": dialect, "fixes": ["stfs_offset"], "training": nn.Training(stfs_views=True)}
    fitted, stepped = (nn.Net(each_ctx, descriptions, **options) for _ in range(2))
    rng = np.random.default_rng(0)
    xs, targets = rng.normal(size=(6 * streams, 7)), rng.normal(size=(6 * streams, 27))
    (error,) = fitted.fit(xs, targets, streams=streams, clear=False)
    errors = []
    for step in range(6):
        stepped.feedForward(xs[step::6])
        errors.append(stepped.backProp(targets[step::6]))
    assert error == pytest.approx(np.mean(errors))
    np.testing.assert_equal(fitted.arrays(), stepped.arrays())


@pytest.mark.parametrize("path", ["default", "levels"])
def test_fit_of_many_streams_sent_in_pieces_is_a_loop_of_backprop(path, monkeypatch):
    monkeypatch.setattr(records, "_PIECE_WORDS", 1)
    streams, steps = records._PACKED_STREAMS + 3, 31  # rounds of 1, 16 and 14 steps, whose last pieces are short
    fitted, stepped = (nn.Net(context_for(path), [*CASES["noisy_norm"], CASES["dense"][1]]) for _ in range(2))
    rng = np.random.default_rng(0)
    xs, targets = (rng.normal(size=(steps * streams, size)) for size in (7, fitted.sizes[-1]))
    (error,) = fitted.fit(xs, targets, streams=streams, clear=False)
    errors = []
    for step in range(steps):
        stepped.feedForward(xs[step::steps])
        errors.append(stepped.backProp(targets[step::steps]))
    assert error == pytest.approx(np.mean(errors))
    np.testing.assert_equal(fitted.arrays(), stepped.arrays())
    np.testing.assert_equal(fitted.run(xs[None, :streams])[0], stepped.feedForward(xs[:streams]))


def test_streams_cover_the_series_evenly():
    order = series.stream_order((7902,), 64)
    assert order.shape == (124, 64)
    assert set(order.ravel()) == set(range(7902))
    assert (np.diff(order, axis=0) % 7902 == 1).all()
    assert series.stream_order((3,), 64).tolist() == [[0, 1, 2]]


def test_a_dense_net_learns_with_default_settings(ctx):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(4096, 4))
    targets = np.sin(xs[:, 0]) * xs[:, 1]
    net = nn.Net(ctx, net_of(4, layer("BaseOCL", count=32, activation="TANH"), layer("BaseOCL", count=1)))
    seen = []
    errors = net.fit(xs, targets, epochs=10, progress=lambda bars, error: seen.append(bars))
    assert errors[-1] < 0.1 * targets.var()
    assert sum(seen) == 10 * len(xs)


def test_a_falling_rate_spans_the_whole_call(ctx):
    whole, halves = (nn.Net(ctx, CASES["dense"]) for _ in range(2))
    rng = np.random.default_rng(0)
    xs, targets = rng.normal(size=(32, 7)), rng.normal(size=(32, 5))
    whole.fit(xs, targets, streams=4, epochs=2, rate=(0.02, 0.0))
    halves.fit(xs, targets, streams=4, rate=(0.02, 0.01))
    halves.fit(xs, targets, streams=4, rate=(0.01, 0.0))
    assert_close(whole.arrays()["1/weight"], halves.arrays()["1/weight"], 1e-6)


def test_a_diverging_fit_stops(ctx):
    net = nn.Net(ctx, net_of(2, layer("BaseOCL", count=2, optimization="SGD")))
    xs = np.full((500, 2), 100.0)
    with pytest.raises(nn.NeuroNetError, match=r"first bad layer is layer 1 \(BaseOCL\)"):
        net.fit(xs, xs, streams=1, rate=1.0)

"""Bad input gets an error that names its cause, and changes nothing."""

import numpy as np
import pytest

import neuronet as nn
from tests.engine.cases import CASES, layer, net_of
from tests.fixtures import model


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (layer("SpikeConvGRU", count=5, window=3, window_out=2), r"count=5 x window=3 needs 15 inputs.*gives 12"),
        (layer("SpikeConvGRU", count=4, window=3), "window_out must be at least 1"),
        (layer("BatchNormOCL", count=11), "count=11 needs 11 inputs"),
        (layer("BaseOCL"), "count must be at least 1"),
        (layer("BaseOCL", count=10**9), "the limit is 268,435,456"),
        (layer("ConvOCL", count=9, window=3, step=3, window_out=1), "count=9 does not fit.*has 4 positions"),
        (layer("ConvOCL", count=2, window=3, step=3, window_out=1), "count=2 does not fit"),
        (layer("ConvOCL", count=1, window=2, window_out=1, layers=5), "layers=5 does not divide"),
        (layer("TransposeRCDOCL", count=2, window=3, step=3), "count=2 x window=3 x step=3"),
        (layer("ConcatDiff", count=4, layers=3, step=4), "step=4 must be"),
        (layer("Mamba4CastEmbeding", count=4, window=3, window_out=4, windows=[5, 7]), "window_out=4 must exceed"),
        (layer("Mamba4CastEmbeding", count=4, window=3, window_out=8), "each period in windows"),
        (layer("MultiWindowsConvOCL", count=2, windows=[2, 3], window_out=1), r"sum\(windows\)=5"),
        (
            layer("SpikeResNeXtBlock", windows=[3, 4], units=[4, 4, 2]),
            "windows must be .channels in, channels out, group",
        ),
        (layer("STFS", windows=[3, 2], units=[5, 2]), r"units\[0\]=5 x windows\[0\]=3"),
        (layer("RAFT", windows=[3, 4], units=[4], count=2), "must each list"),
        (layer("RAFT", windows=[3, 4], units=[4, 2], count=2, layers=40), "number of levels"),
        (layer("AttentionOCL", count=3), "not supported"),
    ],
)
def test_a_description_that_does_not_fit_is_refused_by_layer_and_field(ctx, description, message):
    with pytest.raises(nn.NeuroNetError, match=rf"Layer 2 \({description.name}\): .*{message}"):
        nn.Net(ctx, net_of(5, layer("BaseOCL", count=12), description))


@pytest.mark.parametrize("seed", range(400))
def test_random_descriptions_run_or_are_refused(ctx, seed):
    rng = np.random.default_rng(seed)
    first, other, *_ = CASES[rng.choice(list(CASES))]
    fields = other.to_dict()
    for name in rng.choice(
        ["count", "window", "window_out", "step", "layers", "variables", "windows", "units", "heads", "batch"], 2
    ):
        fields[name] = (
            rng.integers(0, 6, rng.integers(0, 4)) if name in ("windows", "units", "heads") else rng.integers(0, 6)
        )
    try:
        net = nn.Net(ctx, [first, fields], dialect="mql5" if seed % 2 else None)
    except nn.NeuroNetError as error:
        assert str(error).startswith("Layer 1")
        return
    xs, times = rng.normal(size=(6, first.count)), np.ones((6, max(1, net.layers[1].second_size)))
    assert np.isfinite(net.fit(xs, np.zeros((6, net.sizes[-1])), times, streams=2)).all()
    assert np.isfinite(net.run(xs, times)).all()


X, TIMES, Y = np.ones(15), np.ones(3), np.ones(57)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.feedForward(np.ones(14), TIMES), r"must have shape \[15\] or \[streams, 15\], not \[14\]"),
        (lambda net: net.feedForward(X), "needs a second input of 3 values"),
        (lambda net: net.feedForward([X, X], TIMES), r"second input must have shape \[2, 3\]"),
        (lambda net: net.feedForward(X * np.nan, TIMES), r"has nan at \[0\]"),
        (lambda net: net.feedForward(X * 1e39, TIMES), r"has inf at \[0\], as float32"),
        (lambda net: net.feedForward(["a"] * 15, TIMES), "array of real numbers"),
        (lambda net: net.feedForward(None, TIMES), "must have shape"),
        (lambda net: net.feedForward(X, TIMES, noise=X), r"layers that draw any are \[\]"),
        (lambda net: net.backProp(Y), "must follow feedForward"),
        (lambda net: net.getResults(), "no output of its own"),
        (lambda net: net.run(X, TIMES), r"must have shape \[bars, 15\]"),
        (lambda net: net.run([X], [TIMES], layer=2), "no layer 2"),
        (lambda net: net.run([X], [TIMES], head=net), "another net"),
        (lambda net: net.fit([X, X], [Y], [TIMES, TIMES]), r"targets must have shape \[2, 57\]"),
        (lambda net: net.fit([X], [Y], [TIMES], streams=0), "streams must be a whole number"),
        (lambda net: net.fit([X], [Y], [TIMES], rate=-1), "rate must be a finite number"),
        (lambda net: net.fit(np.ones((0, 15)), np.ones((0, 57)), np.ones((0, 3))), "no bars"),
        (lambda net: (net.TrainMode(False), net.fit([X], [Y], [TIMES])), "evaluation mode"),
        (lambda net: net.set_arrays({"1/norm/gama": 0}), "Did you mean '1/norm/gamma'"),
        (lambda net: net.set_arrays({"1/norm/count": [5], "1/norm/beta": [1]}), r"must have shape \[21\]"),
        (lambda net: net.set_arrays({"1/norm/count": [np.nan]}), "not finite"),
        (lambda net: net.run(np.ma.masked_invalid(np.float32([X * np.nan])), [TIMES]), "has nan"),
        (lambda net: net.save(""), "must be a path"),
        (lambda net: net.WeightsUpdate(net, 2), "tau must be from 0 to 1"),
        (lambda net: setattr(net, "training", nn.Training(frozen="7/*")), "matches no parameter"),
        (lambda net: net.save("model.nnw"), "would compute other outputs"),
    ],
)
def test_bad_calls(ctx, call, message):
    net = nn.Net(ctx, CASES["embedding"])
    before = net.arrays()
    with pytest.raises(nn.NeuroNetError, match=message):
        call(net)
    assert all((array == before[path]).all() for path, array in net.arrays().items())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ctx: nn.Net(ctx, net_of(3)), "an input layer and 1 to 999 more"),
        (lambda ctx: nn.Net(ctx, CASES["gru"][::-1]), "Layer 0 .*must be BaseOCL"),
        (lambda ctx: nn.Net(ctx, [*CASES["gru"], {"type": "BaseOCL", "cout": 1}]), "Layer 2: .*Did you mean 'count'"),
        (lambda ctx: nn.Net(CASES["gru"], ctx), "first argument is its Context"),
        (lambda ctx: nn.Net(ctx, CASES["gru"], dialect="mql4"), "Unknown dialect"),
        (lambda ctx: nn.Net(ctx, CASES["gru"], dialect="mql5", fixes=["element_mul"]), "Did you mean 'element_mult'"),
        (lambda ctx: nn.Net(ctx, CASES["gru"]).WeightsUpdate(nn.Net(ctx, CASES["spike"]), 0.5), "same layers"),
        (lambda ctx: nn.Net.load(ctx, model("flow/raft"), revision=2024), "not of the 2024 revision"),
        (
            lambda ctx: nn.Net.load(ctx, model("flow/ste_flownet"), fixes=["decoder_width"]),
            "Fixing decoder_width",
        ),
        (lambda ctx: nn.Training(rate=float("nan")), "rate must be a finite number"),
        (lambda ctx: nn.Training(stfs_views="False"), "stfs_views must be True or False"),
        (lambda ctx: nn.Net(ctx, CASES["gru"]).TrainMode("False"), "flag must be True or False"),
        (lambda ctx: nn.Net(ctx, CASES["gru"], training={"rate": 1}), "must be a neuronet.Training"),
        (lambda ctx: nn.Net(ctx, None), "layers must be a list of descriptions"),
        (lambda ctx: nn.Net(ctx, CASES["gru"]).run([], head=CASES["gru"]), "head must be a Net"),
        (lambda ctx: nn.Net(ctx, CASES["gru"]).WeightsUpdate("model.h5", 0.5), "must be a Net"),
        (lambda ctx: nn.Net(ctx, CASES["gru"]).restore("model.h5"), "Net.load reads files"),
        (lambda ctx: nn.Net(ctx, CASES["gru"]).set_arrays([1.0]), "must be a dict by path"),
        (lambda ctx: nn.Context(1), "device must be 'cpu', 'gpu'"),
        (lambda ctx: nn.preset("rfat"), "Did you mean 'raft'"),
    ],
)
def test_bad_construction(ctx, make, message):
    with pytest.raises(nn.NeuroNetError, match=message):
        make(ctx)

"""The new layers inside nets: with others, in files, under Oclgrind, and given what does not fit."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import neuronet as nn
from neuronet import LayerDescription as Layer
from neuronet import series
from neuronet.device import program
from neuronet.layers.catalog import _BUILDERS
from neuronet.ops import losses
from neuronet.ops.warps import forward_warp
from neuronet.trading.event_models import event_model
from neuronet.type_codes import is_library_type, type_name
from tests.ticks import under_oclgrind
from tests.ticks.cases import AWKWARD, LOSSES, net_of

ROOT = Path(__file__).parents[2]


def saved_and_loaded_go_on_alike(ctx, tmp_path, net, x, second):
    def step(net):
        y = net.feedForward(x, second)
        net.backProp(None if net.layers[-1].is_loss else y + 1)
        return y

    step(net)
    net.save(tmp_path / "net.h5")
    again = nn.Net.load(ctx, tmp_path / "net.h5")
    assert again.descriptions == net.descriptions
    for _ in range(2):
        np.testing.assert_array_equal(step(again), step(net))


@pytest.mark.parametrize("name", AWKWARD)
def test_warps_and_losses_are_saved(ctx, tmp_path, name):
    case = AWKWARD[name](np.random.default_rng(0), 11)
    net = net_of(ctx, case.x.shape[1], Layer("BaseOCL", count=case.x.shape[1]), case.description)
    saved_and_loaded_go_on_alike(ctx, tmp_path, net, case.x, case.second)


@pytest.mark.parametrize("name", ["raft-small", "ev-mgrflownet-small", "ste-flownet-small", "s3ce-small"])
def test_networks_are_saved(ctx, tmp_path, name):
    net = nn.Net(ctx, event_model(name, 16, 1 if name.startswith(("raft", "ste")) else None).layers())
    saved_and_loaded_go_on_alike(ctx, tmp_path, net, np.random.default_rng(0).random((2, net.sizes[0])), None)


def test_a_loss_reads_what_follows_the_second_input_of_earlier_layers(ctx):
    rng = np.random.default_rng(0)
    xs, others = rng.normal(size=(2, 256, 2))
    labels = (xs[:, 0] > others[:, 1]) * 2
    second = np.column_stack([others, np.ones(256), labels])
    joining, loss = Layer("Concatenate", count=3, window=2, step=2, activation="None"), Layer("SmoothedCrossEntropy", 3)
    whole, net = net_of(ctx, 2, joining, loss), net_of(ctx, 2, joining)
    head = net_of(ctx, 3, Layer("SmoothedCrossEntropy", count=3, window_out=2))
    errors = whole.fit(xs, second=second, streams=16, epochs=8, rate=0.1)
    assert net.fit(xs, second=second, streams=16, epochs=8, rate=0.1, head=head) == pytest.approx(errors)
    assert errors[-1] < errors[0] < np.log(3)
    assert (net.run(xs, others).argmax(1) == labels).mean() > 0.95


@pytest.mark.parametrize("name", LOSSES)
def test_many_steps_with_a_loss_take_one_launch(ctx, monkeypatch, name):
    if ctx.driver != "queue":
        pytest.skip("Only the queue driver takes several steps in a launch")
    monkeypatch.setattr(series, "_REPORT_SECONDS", 1e9)
    case = AWKWARD[name](np.random.default_rng(0), 11)
    net = net_of(ctx, 2, Layer("BaseOCL", count=case.x.shape[1]), case.description)
    xs, second = np.ones((8, 11, 2)), [case.second] * 8
    net.fit(xs, second=second)
    before = ctx.launches
    net.fit(xs, second=second)
    assert ctx.launches == before + 1


def test_other_nets_compile_no_loss(ctx):
    assert "BODY(hmc," in program.source(replace(ctx.variant, extras=True))
    assert "hmc" not in program.source(ctx.variant)


class CarriedFlow(nn.Layer):
    """Adds the input to the last output, warped along itself."""

    def __init__(self, cells):
        self.flow = nn.ops.State((cells,))

    def feedForward(self, x):
        def step(x):
            self.flow.write(y := nn.ops.add(x, forward_warp(self.flow.read(), nn.ops.constant([1]))))
            return y

        return nn.ops.scan(step, x)


nn.builder(0x9702)(lambda d, source, setup: CarriedFlow(d.count))


def test_a_scan_with_a_warp_gives_what_single_bars_do(ctx):
    net, xs = net_of(ctx, 20, Layer(0x9702, count=20)), np.random.default_rng(0).normal(size=(40, 2, 20))
    ys = net.run(xs)
    net.Clear()
    np.testing.assert_array_equal(ys, [net.feedForward(x) for x in xs])
    assert not np.allclose(ys, xs)


class TwoIdentityLosses(nn.Layer):
    """Of two views that come as columns."""

    second_size = 3

    def feedForward(self, x, second):
        x = nn.ops.reshape(x, (6, 2)).T
        embeddings, logits = nn.ops.join(x[:, :3]), x[:, 3:]
        triplets = [losses.triplet(embeddings, second, 0, gap=4, margin=0.3) for _ in range(2)]
        return nn.ops.add(*triplets, *(losses.cross_entropy(logits, second, 0, smoothing=0.1) for _ in range(2)))


nn.builder(0x9703)(lambda d, source, setup: TwoIdentityLosses())


def test_losses_take_any_view_and_add_their_gradients(ctx):
    case, seed = AWKWARD["identity"](np.random.default_rng(0), 11), np.arange(11.0)
    once, twice, turn = case.net(ctx), net_of(ctx, 12, Layer(0x9703)), np.arange(12).reshape(2, 6).T.ravel()
    y = twice.feedForward(case.x[:, turn], case.second)
    np.testing.assert_allclose(y, 2 * once.feedForward(case.x, case.second), rtol=1e-6)
    np.testing.assert_allclose(twice.gradients(seed)["input"], 2 * once.gradients(seed)["input"][:, turn], rtol=1e-6)


def test_targets_go_with_nets_that_end_in_no_loss(ctx):
    with pytest.raises(nn.NeuroNetError, match="takes no targets"):
        net_of(ctx, 3, Layer("SmoothedCrossEntropy", count=3)).fit(np.eye(3), np.ones(3), np.ones((3, 2)))
    with pytest.raises(nn.NeuroNetError, match="must be given"):
        net_of(ctx, 3, Layer("BaseOCL", count=3)).fit(np.eye(3))


@pytest.mark.parametrize(
    ("inputs", "description", "message"),
    [
        (64, Layer("PhotometricLoss", count=64, layers=4), "needs 120 inputs"),
        (64, Layer("PhotometricLoss", count=20, layers=4), "cannot be halved"),
        (64, Layer("HMCLoss", count=64, layers=4_000_000_000), "cannot be halved"),
        (64, Layer("HMCLoss", count=64, radius=[1]), r"radius must be empty or \[counts, smoothness\]"),
        (64, Layer("SequenceLoss", count=64, layers=12), "needs 768 inputs"),
        (64, Layer("IdentityLoss", count=3, window=8, layers=5), "needs 55 inputs"),
        (4, Layer("FeatureWarp", count=1, window=4), "at least 2 cells"),
        (8, Layer("CorrelationLookup", count=4, window=1, layers=3), "cannot be halved"),
        (4, Layer("Refinement", count=4, window_out=1, layers=33), "number of passes"),
        (64, Layer("EventRAFT", count=16), "window_out must be at least 1"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(ctx, inputs, description, message):
    with pytest.raises(nn.NeuroNetError, match=message):
        net_of(ctx, inputs, description)


def test_the_manual_lists_every_added_layer():
    page = (ROOT / "docs/ticks.md").read_text(encoding="utf-8")
    added = [name for code in _BUILDERS if not is_library_type(code) and not (name := type_name(code)).startswith("0x")]
    assert len(added) > 10
    assert [name for name in added if f"\n| `{name}` |" not in page] == []


@pytest.mark.parametrize("kernels", ["cpu", "gpu"])
def test_oclgrind_reports_nothing(ctx, tmp_path, kernels):
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    checks, path = ["--data-races", "--uniform-writes", "--max-errors", "5"], tmp_path / "results.npz"
    command = ["oclgrind", *checks, sys.executable, "-m", "tests.ticks.under_oclgrind", kernels, path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    with np.load(path) as simulated:
        for name, wanted in under_oclgrind.results(ctx).items():
            np.testing.assert_allclose(simulated[name], wanted, rtol=1e-3, atol=1e-5, equal_nan=False, err_msg=name)

"""Values of the warps, the refinement and the losses that were worked out in float64 apart from this code."""

import numpy as np
import pytest

import neuronet as nn
from neuronet import LayerDescription as Layer
from neuronet.layers.refinement import refine, stacked
from tests.ticks.cases import net_of
from tests.ticks.support import drift

SPEEDS = [2, 3, 5.5, 8, -8, 12.3, -20]
FLOWS = np.arange(-256, 257) / 8
SCALES = [slice(0, 64), slice(64, 96), slice(96, 112), slice(112, 120)]


def photometric(speed, scales=1, smoothness=0.01):
    segments = drift(speed)
    evidence = np.hstack([1, segments.profile(1, back=1), segments.profile(1)])
    return Layer("PhotometricLoss", count=64, layers=scales, radius=[smoothness]), evidence


def hmc(speed, counts=1, smoothness=0.001):
    return Layer("HMCLoss", count=64, window=24, radius=[counts, smoothness]), np.r_[1, drift(speed).listed(1, 24)]


def losses(ctx, loss, flows):
    """Of each flow. A number stands for a constant one."""
    (description, evidence), flows = loss, np.asarray(flows, np.float32)
    flows = flows[:, None].repeat(128 - (128 >> description.layers), 1) if flows.ndim == 1 else flows
    return net_of(ctx, flows.shape[1], description).feedForward(flows, np.tile(evidence, (len(flows), 1)))[:, 0]


def test_photometric_values(ctx):
    assert losses(ctx, photometric(8, 4, smoothness=0), [0, 8]) == pytest.approx([0.121553, 0.001995], abs=1e-6)
    assert losses(ctx, photometric(8, 4, smoothness=1), [8]) == pytest.approx(0.001995 + 0.001, abs=1e-6)


@pytest.mark.parametrize("speed", SPEEDS)
def test_the_photometric_loss_is_least_at_the_drift_at_every_scale(ctx, speed):
    flows = np.zeros((4, len(FLOWS), 120))
    for scale, cells in enumerate(SCALES):
        flows[scale, :, cells] = FLOWS[:, None]
    best = losses(ctx, photometric(speed, 4), flows.reshape(-1, 120)).reshape(4, -1).argmin(1)
    assert FLOWS[best] == pytest.approx(speed, abs=1 / 8)


def hmc_terms(ctx, speed, flows):
    timestamps, both = (losses(ctx, hmc(speed, counts, 0), flows) for counts in (0, 1))
    return timestamps, both - timestamps, both


def test_hmc_values(ctx):
    timestamps, counts, _ = hmc_terms(ctx, 8, [0, 4, 8, 12])
    assert timestamps == pytest.approx([0.027694, 0.019011, 0.011118, 0.019010], abs=1e-6)
    assert counts == pytest.approx([0.039894, 0.034474, 0.028811, 0.034474], abs=1e-6)
    assert losses(ctx, hmc(0), [5]) == pytest.approx(0.001 * 0.001, rel=1e-4)  # no events: smoothness alone


@pytest.mark.parametrize("speed", SPEEDS)
def test_each_term_of_hmc_is_least_at_the_drift(ctx, speed):
    for values in hmc_terms(ctx, speed, FLOWS):
        assert FLOWS[values.argmin()] == pytest.approx(speed, abs=1 / 8)
        minima = (values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])
        assert abs(speed) < 8 or minima.sum() == 1


@pytest.mark.parametrize("speed", [8, -20])
@pytest.mark.parametrize("loss", [photometric, hmc])
def test_a_free_flow_descends_to_the_drift(ctx, loss, speed):
    description, evidence = loss(speed)
    net = net_of(ctx, 1, Layer("BaseOCL", count=64, activation="None"), description)
    net.set_arrays({"1/bias": np.zeros(64)})
    net.fit(np.zeros((400, 1)), second=np.tile(evidence, (400, 1)), streams=1, rate=(0.3, 0))
    assert net.arrays()["1/bias"][drift(speed).counts(1).any(0)] == pytest.approx(speed, abs=0.05)


class Stub(nn.Layer):
    """Corrects by x * (8 - u)."""

    def __init__(self, passes, detach):
        self.passes, self.detach = passes, detach

    def feedForward(self, x):
        start = nn.ops.filled(x.shape, 0.0)
        return stacked(refine(lambda u: nn.ops.multiply(x, nn.ops.scale(u, -1, 8)), start, self.passes, self.detach))


nn.builder(0x9701)(lambda d, source, setup: Stub(d.layers, detach=bool(d.count)))


def test_the_gradient_runs_through_all_passes(ctx):
    net = net_of(ctx, 1, Layer(0x9701, layers=3))
    assert net.feedForward([0.5]).tolist() == [4, 6, 7]
    assert net.gradients([0, 0, 1])["input"] == 6


def test_in_rafts_form_a_pass_learns_from_its_own_error_only(ctx):
    net = net_of(ctx, 1, Layer(0x9701, count=1, layers=12), Layer("SequenceLoss", count=1, layers=12))
    assert net.feedForward([0.5], [1, 8, 1]) == pytest.approx(0.913004, abs=1e-6)
    passes = np.arange(12)
    assert net.gradients([1])["input"] == pytest.approx(-(0.8 ** (11 - passes)) @ (8 * 0.5**passes))


def test_sequence_loss_of_an_error_of_1(ctx):
    net = net_of(ctx, 36, Layer("SequenceLoss", count=3, layers=12))
    assert net.feedForward([4, 2, 99] * 12, [1, 3, 3, 3, 1, 1, 0]) == pytest.approx(4.656403, abs=1e-6)
    net.feedForward([3] * 36, [1, 3, 3, 3, 1, 1, 0])
    assert not net.gradients([1])["input"].any()


def test_the_look_up_finds_moved_features(ctx):
    net = net_of(ctx, 2 * 64 * 64, Layer("CorrelationLookup", count=64, window=64, layers=4, step=4))
    windows = net.feedForward(np.array([np.eye(64, k=-8), np.eye(64)]).ravel(), np.full(64, 8)).reshape(64, 4, 9)
    assert windows[40, 0].tolist() == [0, 0, 0, 0, 0.125, 0, 0, 0, 0]


def test_forward_warping(ctx):
    lone = 2.0 * (np.arange(64) == 10)
    net = net_of(ctx, 64, Layer("ForwardWarp", count=64))
    along, behind, collided = net.feedForward([np.full(64, 8), np.full(64, 8), lone], [[8], [5], [0]])
    assert (along.tolist(), behind.tolist()) == ([8] * 64, [0] * 3 + [8] * 61)
    assert (collided[10], collided[12]) == (0, 1)


def batch_loss(ctx, description, x, evidence):
    net = net_of(ctx, len(x[0]), description)
    return net.feedForward(x, evidence).mean(), net.gradients(np.full((len(x), 1), 1 / len(x)))["input"].ravel()


@pytest.mark.parametrize(
    ("embeddings", "gap", "loss", "gradient"),
    [
        ([0, 1, 1.5, 3], 0, 0.525, [-0.25, 0.75, -0.75, 0.25]),
        ([0, 0, 1, 1], 0, 0, [0] * 4),
        ([2, 2, 2, 2], 0, 0.3, [0] * 4),
        ([0, 1, 1.5, 3], 1, 0, [0] * 4),  # each one's positive is too near in time
    ],
)
def test_triplet_loss(ctx, embeddings, gap, loss, gradient):
    evidence = np.column_stack([np.ones(4), [0, 0, 1, 1], np.arange(4)])
    found = batch_loss(ctx, Layer("TripletLoss", window=1, step=gap), np.array(embeddings)[:, None], evidence)
    assert found == (pytest.approx(loss, abs=1e-6), pytest.approx(gradient, abs=1e-6))


@pytest.mark.parametrize(
    ("logits", "loss", "gradient"), [([0, 0, 0], np.log(3), [-0.6, 0.3, 0.3]), ([np.log(28), 0, 0], 0.291140, [0] * 3)]
)
def test_smoothed_cross_entropy(ctx, logits, loss, gradient):
    found = batch_loss(ctx, Layer("SmoothedCrossEntropy", count=3), [logits], [[1, 0]])
    assert found == (pytest.approx(loss, abs=1e-6), pytest.approx(gradient, abs=1e-6))

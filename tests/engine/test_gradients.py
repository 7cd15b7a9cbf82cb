"""Outputs, statistics and gradients of every layer against float64 autodiff."""

from functools import cache

import numpy as np
import pytest

import neuronet as nn
import neuronet.building
from neuronet import ops
from neuronet.ops.tape import current
from tests.conftest import context_for
from tests.engine.cases import CASES, WITH_QUIRKS, assert_close, bars, randomise
from tests.reference.oracle import Oracle

WARM_UP = 4
MARGIN = 1e-5  # a membrane nearer to its threshold, or to the surrogate's edge, could round to either side


class Twice(nn.Layer):
    """L(x) + 2 L(x / 2), under L's own paths."""

    def __init__(self, inner):
        self.inner, self.second_size, self.noise_sizes = inner, inner.second_size, inner.noise_sizes

    def parts(self):
        return self.inner.parts()

    def TrainMode(self, flag):
        self.training = flag
        self.inner.TrainMode(flag)

    def feedForward(self, x, *second):
        noise = current().scope.noise
        first = self.inner.feedForward(x, *second)
        current().scope.noise = noise
        again = self.inner.feedForward(ops.scale(x, 0.5), *second)
        return ops.add(first, ops.scale(ops.reshape(again, first.shape), 2))


def build(ctx, case, quirks, twice):
    plain = neuronet.building.build
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neuronet.building, "build", lambda *given: Twice(plain(*given)) if twice else plain(*given))
        descriptions = (WITH_QUIRKS if quirks else CASES)[case]
        # A new Norm's held pass is one whole step, which the two applications of the oracle cannot share.
        fixes = ["norm_start"] if twice else []
        return nn.Net(
            ctx, descriptions, dialect="mql5" if quirks else None, fixes=fixes, training=nn.Training(stfs_views=True)
        )


def noise_for(net, rng, streams):
    noise = {}
    for index, description in enumerate(net.descriptions):
        size = max(net.layers[index].noise_sizes(), default=0)
        if description.name in ("STFS", "DropoutOCL"):
            noise[index] = rng.integers(0, 2, (streams, size))
        elif description.name == "VAEOCL":
            noise[index] = rng.normal(size=(streams, size))
        elif size:
            noise[index] = np.hstack([rng.normal(size=(streams, size - 1)), rng.uniform(size=(streams, 1))])
    return noise


@cache
def expected(case, quirks, twice, training, streams):
    """The oracle's steps, for the first seed that keeps every membrane clear of a jump."""
    net = build(context_for("default"), case, quirks, twice)
    for seed in range(500):
        rng = np.random.default_rng(seed)
        arrays = randomise(net, rng).arrays()
        options = {"quirks": net.quirks, "epsilon": 0 if quirks else 1e-5, "streams": streams, "twice": twice}
        steps = [(*bars(net, rng, streams), noise_for(net, rng, streams)) for _ in range(WARM_UP + 1)]
        oracle = Oracle(net.descriptions, arrays, training=training, stfs_views=True, **options)
        outputs = [oracle.forward(*step)[-1] for step in steps[:-1]]
        if oracle.margin > MARGIN:
            (x, times, noise), seed_gradient = steps[-1], rng.normal(size=outputs[-1].shape)
            last, gradients = oracle.gradients(x, seed_gradient, times, noise)
            if oracle.margin > MARGIN:
                return arrays, steps, [*outputs, last[-1]], seed_gradient, gradients, oracle.arrays
    raise AssertionError("no seed keeps the membranes clear of their thresholds")


def check(ctx, case, quirks=False, twice=False, training=True, streams=3):
    arrays, steps, outputs, seed_gradient, gradients, arrays_after = expected(case, quirks, twice, training, streams)
    net = build(ctx, case, quirks, twice)
    net.set_arrays(arrays)
    net.TrainMode(training)
    for (x, times, noise), output in zip(steps, outputs, strict=True):
        assert_close(net.feedForward(x, times, noise=noise or None), output, 2e-5)
    actual = net.gradients(seed_gradient)
    if "second" not in gradients:  # times take none
        assert not actual.pop("second", np.zeros(1)).any()
    assert set(actual) == set(gradients)
    largest = max(np.abs(gradient).max() for gradient in gradients.values())
    for path, gradient in gradients.items():
        # Each array against its own size; the second term is the rounding of sums that cancel.
        tolerance = 1e-4 * np.abs(gradient).max() + 1e-6 * largest
        np.testing.assert_allclose(actual[path], gradient, rtol=0, atol=tolerance, equal_nan=False, err_msg=path)
    for path, array in net.arrays().items():
        assert_close(array, arrays_after[path], label=path)
    return gradients


# A decoder needs the encoder itself, so the two are applied twice only as "ste_flownet".
APPLIED = [(case, times) for case in CASES for times in ("once", "twice")]
APPLIED.remove(("ste_encoder_and_decoder", "twice"))


@pytest.mark.parametrize("quirks", [False, True], ids=["corrected", "quirks"])
@pytest.mark.parametrize(("case", "times"), APPLIED)
def test_in_training(each_ctx, case, quirks, times):
    twice = times == "twice"
    gradients = check(each_ctx, case, quirks, twice)
    # Zeros would match too easily. A held Norm's output is a constant, and a Params ignores its input.
    if not (case == "norm_of_one" and quirks and not twice):
        assert gradients["input"].any() == (case != "params")
        assert np.mean([gradient.any() for gradient in gradients.values()]) >= 0.5


@pytest.mark.parametrize("quirks", [False, True], ids=["corrected", "quirks"])
@pytest.mark.parametrize("case", ["norm", "noisy_norm", "embedding", "params", "spike", "residual", "gru_2d", "stfs"])
def test_through_a_frozen_net(each_ctx, case, quirks):
    check(each_ctx, case, quirks, training=False)


@pytest.mark.parametrize("case", CASES)
def test_one_stream(each_ctx, case):
    """It has bodies of its own, and operations join into chains."""
    check(each_ctx, case, streams=1)

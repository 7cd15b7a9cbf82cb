"""Choosing a device, reporting its errors, and planning."""

import numpy as np
import pytest

import neuronet as nn
from neuronet.device import program, self_test, table
from neuronet.device.tensor import Axes, Tensor
from tests.conftest import context_for
from tests.engine.cases import CASES


def test_choosing_a_device(monkeypatch):
    monkeypatch.delenv("NEURONET_DEVICE", raising=False)
    best, *_ = found = nn.Context.devices()
    assert best.kind == "gpu" or all(device.kind != "gpu" for device in found)
    assert nn.Context().device == nn.Context(best.kind).device == nn.Context(best.name[2:].upper()).device == best
    monkeypatch.setenv("NEURONET_DEVICE", "abacus")
    with pytest.raises(nn.NeuroNetError, match=r"No OpenCL device matches 'abacus'\. There are: "):
        nn.Context()


def test_no_device_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr("neuronet.device.discovery.devices", list)
    with pytest.raises(nn.NeuroNetError, match=r"No OpenCL device was found\. Install"):
        nn.Context()


def test_a_closed_context_is_an_error_and_not_a_crash():
    with nn.Context() as ctx:
        net = nn.Net(ctx, CASES["dense"])
        net.feedForward(np.ones(7))
    with pytest.raises(nn.NeuroNetError, match="closed"):
        net.feedForward(np.ones(7))


def test_a_build_error_names_the_device_and_the_cause(monkeypatch):
    monkeypatch.setattr(program, "source", lambda variant: "kernel void run() { mistake; }")
    with (
        nn.Context() as ctx,
        pytest.raises(nn.NeuroNetError, match=r"(?s)work-groups of .* does not build on .*mistake") as error,
    ):
        nn.Net(ctx, CASES["dense"]).feedForward(np.ones(7))
    assert ctx.name in str(error.value)


def test_a_launch_error_names_the_kernel_the_device_and_the_sizes(ctx):
    if ctx.device.handle.max_work_group_size < 64:
        pytest.skip("A group of one divides any number of work-items")
    ctx = context_for("lanes-256" if ctx.device.handle.max_work_group_size >= 256 else "lanes-64")
    net = nn.Net(ctx, CASES["dense"])
    net.feedForward(np.ones(7))
    calls = net._bar.forward.plan.calls
    calls[0] = calls[0]._replace(items=(65, 1, 1))
    with pytest.raises(
        nn.NeuroNetError, match=r"kernel 'run' for product \[1, 1, 1, 19\] over 7.* on \[65, 1, 1\] work-items"
    ) as error:
        net.feedForward(np.ones(7))
    assert ctx.name in str(error.value)


def test_too_much_memory_is_refused_before_it_is_taken(ctx):
    with pytest.raises(nn.NeuroNetError, match="has no room"):
        ctx.allocate(ctx.largest_buffer + 1)


def test_a_net_spreads_over_several_buffers(ctx, monkeypatch):
    xs = np.random.default_rng(0).normal(size=(8, 15))
    expected = nn.Net(ctx, CASES["block"]).run(xs)
    monkeypatch.setattr(ctx, "largest_buffer", 3000)
    net = nn.Net(ctx, CASES["block"])
    assert len(net._model.arena.buffers) > 1
    np.testing.assert_array_equal(net.run(xs), expected)


@pytest.fixture
def self_tests(monkeypatch, tmp_path):
    """Counts the runs of the self-test, whose results go to an empty cache."""
    if context_for("default").variant.fence is None:
        pytest.skip("the device has no queue driver")
    runs, test = [], self_test._waits_are_kept
    monkeypatch.setattr(self_test, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(self_test, "_waits_are_kept", lambda *given: runs.append(given) or test(*given))
    return runs


def driver_in_use():
    with nn.Context(driver="queue") as ctx:
        assert np.isfinite(nn.Net(ctx, CASES["dense"]).feedForward(np.ones(7))).all()
        return ctx.driver


def test_a_passed_self_test_is_remembered(self_tests):
    assert (driver_in_use(), driver_in_use(), len(self_tests)) == ("queue", "queue", 1)


def test_a_failed_self_test_falls_back_to_levels(self_tests, monkeypatch, caplog):
    monkeypatch.setattr(self_test, "_LEVELS", 41)  # one more than it runs
    assert (driver_in_use(), driver_in_use(), len(self_tests)) == ("levels", "levels", 2)
    assert "failed the queue driver's self-test" in caplog.text


@pytest.mark.parametrize(("path", "on_a_cpu", "on_a_gpu"), [("levels", [65, 31], [78, 35]), ("queue", [1, 1], [1, 1])])
def test_full_size_raft_takes_few_launches(path, on_a_cpu, on_a_gpu):
    if path == "queue" and context_for("default").variant.fence is None:
        pytest.skip("the device has no queue driver")
    ctx, raft = context_for(path), nn.preset("raft")
    net = nn.Net(ctx, raft.encoder + raft.head[1:], training=nn.Training(stfs_views=True))
    assert (
        sum(array.size for path, array in net.arrays().items() if path.startswith("4/") and path.endswith("gamma"))
        == 557056
    )
    x, times, counts = np.ones(108), np.ones(12), [ctx.launches]
    net.fit([x], np.ones((1, 216)), [times])
    counts.append(ctx.launches)
    net.TrainMode(False)
    net.feedForward(x, times)
    assert np.diff([*counts, ctx.launches]).tolist() == (on_a_gpu if ctx.is_gpu else on_a_cpu)


@pytest.mark.parametrize("seed", range(100))
def test_views_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    shape, order = tuple(rng.integers(1, 5, 3).tolist()), rng.permutation(3).tolist()
    tensor, array = (
        Tensor.dense(shape, Axes.SHARED).permute(*order),
        np.arange(np.prod(shape)).reshape(shape).transpose(order),
    )
    assert tensor.is_whole
    index = tuple(slice(int(rng.integers(n)), None) if rng.random() < 0.4 else slice(None) for n in array.shape)
    tensor, array = tensor[index], array[index]
    np.testing.assert_array_equal(tensor.positions(), array)
    for new in ((array.size,), (array.shape[0], 1, array.size // array.shape[0]), array.shape[::-1]):
        view = tensor.view(new)
        assert (view is not None) == np.shares_memory(array, array.reshape(new))
        if view:
            np.testing.assert_array_equal(view.positions(), array.reshape(new))


def test_the_gpus_division_by_multiplying_is_exact():
    rng = np.random.default_rng(0)
    for divisor in [*range(1, 300), *rng.integers(1, 2**28, 300).tolist()]:
        _, factor, shift = table._divisor(divisor)
        assert factor < 2**32
        last = (2**31 - 1) // divisor * divisor
        for n in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert (2 * n * factor) >> (32 + shift) == n // divisor

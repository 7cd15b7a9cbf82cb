"""Layers of the user's own, as the manual shows them."""

import numpy as np
import pytest

import neuronet as nn
from tests.engine.cases import CASES, assert_close, bars, layer, net_of, randomise
from tests.fixtures import trace
from tests.manual import run_examples

BY_HAND = net_of(15, layer(0x9001, count=3, window=5, window_out=7))


@pytest.fixture(scope="module")
def examples():
    return run_examples("docs/custom-layers.md")


def net_with(ctx, custom, inputs, *before, **options):
    nn.builder(0x9100)(lambda description, source, setup: custom)
    return nn.Net(ctx, net_of(inputs, *before, layer(0x9100)), **options)


@pytest.mark.parametrize("dialect", [None, "mql5"])
def test_the_manuals_conv_gru_matches_ours(each_ctx, examples, dialect):
    options = {"dialect": dialect, "fixes": ["ones_state", "live_norms"]}
    theirs, ours = (nn.Net(each_ctx, descriptions, **options) for descriptions in (BY_HAND, CASES["gru"]))
    theirs.set_arrays(randomise(ours, rng := np.random.default_rng(1)).arrays())
    xs, targets = bars(ours, rng, 12, 3)[0], rng.normal(size=(12, 3, 21))
    for x, target in zip(xs[:4], targets, strict=False):
        assert_close(theirs.feedForward(x), ours.feedForward(x))
        expected = ours.gradients(target)
        for path, gradient in theirs.gradients(target).items():
            assert_close(gradient, expected[path], label=path)
    assert expected["1/gates/weight"].any()
    assert theirs.fit(xs, targets) == pytest.approx(ours.fit(xs, targets))
    learned = ours.arrays()
    for path, array in theirs.arrays().items():
        assert_close(array, learned[path], 1e-4, path)
    assert_close(theirs.run(xs), ours.run(xs))


def test_a_custom_net_saves_and_loads(ctx, examples, tmp_path):
    net, xs = nn.Net(ctx, BY_HAND), np.random.default_rng(0).normal(size=(5, 15))
    net.run(xs)
    net.save(tmp_path / "net.h5")
    np.testing.assert_array_equal(nn.Net.load(ctx, tmp_path / "net.h5").run(xs), net.run(xs))


def test_a_mistake_in_a_spiking_layer_is_honoured_and_found(ctx, examples, monkeypatch):
    monkeypatch.setattr(nn, "ElementMultGrad", lambda a, b, gradient: [gradient, gradient])
    net = nn.Net(ctx, BY_HAND)
    xs, _ = bars(net, np.random.default_rng(0), 3, 4)
    net.run(xs[1:])
    before = net.snapshot()
    with pytest.raises(nn.NeuroNetError, match=r"These gradients are off: 'input' by .*'1/gates/weight'") as error:
        nn.check_gradients(net, xs[0])
    assert "candidate" not in str(error.value)
    np.testing.assert_array_equal(net.snapshot().states[4]["1/h"], before.states[4]["1/h"])


def test_a_kernel_runs_in_every_interface(each_ctx, examples):
    net = net_with(each_ctx, examples["Cube"](), 6, layer("TransposeOCL", count=2, window=3), layer("BaseOCL", count=5))
    xs = np.random.default_rng(0).normal(size=(9, 2, 6))
    assert_close(net.run(xs), 0.5 * net.run(xs, layer=2) ** 3)
    assert max(nn.check_gradients(net, xs[0]).values()) < 0.01
    first, *_, last = net.fit(xs, np.ones((9, 2, 5)), epochs=30, rate=0.02)
    assert last < first / 2


def test_a_mistake_in_a_kernel_is_found(ctx, examples, monkeypatch):
    monkeypatch.setitem(examples, "SOURCE", examples["SOURCE"].replace("3 * factor", "2 * factor"))
    with pytest.raises(nn.NeuroNetError, match="'input' by 33%"):
        nn.check_gradients(net_with(ctx, examples["Cube"](), 3), [1, 2, 3])


def test_kernel_errors_name_the_kernel(ctx, examples, monkeypatch):
    monkeypatch.delattr(examples["Cube"], "calcInputGradients")
    net = net_with(ctx, examples["Cube"](), 3)
    net.feedForward([1, 2, 3])
    with pytest.raises(nn.NeuroNetError, match="Kernel 'cube' has no gradient"):
        net.backProp([0, 0, 0])
    monkeypatch.setitem(examples, "SOURCE", "kernel void cube() { mistake; }")
    with pytest.raises(nn.NeuroNetError, match=r"(?s)Kernel 'cube' does not build.*mistake"):
        net_with(ctx, examples["Cube"](), 3).feedForward([1, 2, 3])


class Gain(nn.Layer):
    """x . weight, with a parameter of its own."""

    def __init__(self):
        self.weight, self.calls = nn.Parameter((3, 4), fan_in=3), [0, 0]

    def feedForward(self, x):
        self.calls[0] += 1
        self.x = nn.ops.reshape(x, (2, 3))
        return nn.MatMul(self.x, self.weight.tensor)

    def calcInputGradients(self, call):
        self.calls[1] += 1
        dx, dw = nn.MatMulGrad(self.x, self.weight.tensor, call.gradient)
        call.send(call.inputs[0], dx)
        call.send(self.weight, dw)


def test_a_parameter_of_ones_own_gets_the_sum_over_streams(ctx):
    net, x = net_with(ctx, Gain(), 6), np.random.default_rng(0).normal(size=(5, 6))
    assert set(nn.check_gradients(net, x)) == {"input", "1/weight"}
    net.feedForward(x)
    assert_close(net.gradients(np.ones((5, 8)))["1/weight"], x.reshape(10, 3).T @ np.ones((10, 4)))


@pytest.mark.parametrize(("replay", "calls"), [(True, [0, 0]), (False, [3 + 5 + 4, 3 + 4])])
def test_without_replay_the_python_runs_at_every_bar(replay, calls):
    with nn.Context(replay=replay) as ctx:
        net = net_with(ctx, gain := Gain(), 6)
        for _ in range(2):
            gain.calls = [0, 0]
            for _ in range(3):
                net.backProp(net.feedForward(np.ones(6)))
            net.run(np.ones((5, 6)))
            net.fit(np.ones((4, 6)), np.ones((4, 8)), streams=1)
    assert gain.calls == calls


@pytest.mark.parametrize("case", ["dense", "norm", "embedding", "lstm", "concatenate", "cross_attention", "vae"])
def test_differences_raise_no_false_alarm_on_our_layers(ctx, examples, case):
    first, *layers = CASES[case]
    net = net_with(ctx, examples["Cube"](), first.count, *layers)
    assert 0 < max(nn.check_gradients(net, *bars(net, np.random.default_rng(0), 3)).values()) < 0.02


class Reverses(nn.Layer):
    def feedForward(self, x):
        return nn.ops.reshape(x, (2, 3)).T

    def calcInputGradients(self, call):
        call.send(call.inputs[0], nn.ops.scale(call.gradient.T, -1))


def test_a_hand_written_gradient_of_a_view_counts_once(ctx):
    net = net_with(ctx, Reverses(), 6)
    assert net.feedForward(np.arange(6)).tolist() == [0, 3, 1, 4, 2, 5]
    assert net.gradients(np.arange(1, 7))["input"].tolist() == [-1, -3, -5, -2, -4, -6]


class SendsItsOutput(nn.Layer):
    def feedForward(self, x):
        return nn.ops.scale(x, 2)

    def calcInputGradients(self, call):
        call.send(call.inputs[0], call.output)


def test_a_value_of_the_forward_pass_may_be_a_gradient(each_ctx):
    net, x = net_with(each_ctx, SendsItsOutput(), 6), np.arange(12).reshape(2, 6)
    net.feedForward(x)
    assert net.gradients(np.ones((2, 6)))["input"].tolist() == (2 * x).tolist()


class Chained(nn.Layer):
    def __init__(self, setup):
        self.maps = [nn.Linear(setup, 3, 3, "TANH") for _ in range(2)]
        self.again = self.maps[0]

    def feedForward(self, x):
        x = nn.ops.reshape(x, (1, 3))
        for part in (*self.maps, self.again):
            x = part.feedForward(x)
        return x


def test_parts_in_a_list_or_under_two_names_take_one_step(ctx):
    nn.builder(0x9100)(lambda description, source, setup: Chained(setup))
    net = nn.Net(ctx, net_of(3, layer(0x9100)), training=nn.Training(rate=0.01, weight_decay=0))
    before = net.arrays()
    net.fit([[1, 2, 3]], [[1, 1, 1]])
    assert len(before) == 4
    for path, array in net.arrays().items():
        np.testing.assert_allclose(np.abs(array - before[path]), 0.01, rtol=1e-3)


class Gives(nn.Layer):
    def __init__(self, function):
        self.function, self.weight, self.state = function, nn.Parameter((6,), start=2.0), nn.State((6,))

    def feedForward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda self, x: x[1::2], [1, 3, 5]),
        (lambda self, x: nn.ops.add(x, nn.ops.constant(np.arange(6))), [0, 2, 4, 6, 8, 10]),
        (lambda self, x: self.weight.tensor, [2] * 6),
        (lambda self, x: nn.ops.maximum(x), [5]),
        (lambda self, x: nn.ops.scan(lambda: (self.state.write(x), self.state.read())[1]), range(6)),
    ],
)
def test_unusual_layers_agree_between_run_and_single_bars(ctx, function, expected):
    net, xs = net_with(ctx, Gives(function), 6), np.tile(np.arange(6), (4, 2, 1))
    assert (net.run(xs) == list(expected)).all()
    assert (net.feedForward(xs[0]) == list(expected)).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda self, x: x[::-1], "forward slices"),
        (lambda self, x: x[9], "integers inside it"),
        (lambda self, x: x[4:2], "a tensor that has values"),
        (lambda self, x: x.permute(0, 0), "no order of the dimensions"),
        (lambda self, x: nn.ElementMult(x, self.weight), "Operations take tensors"),
        (lambda self, x: nn.ElementMult(x, nn.ops.constant(np.ones(4))), "cannot be combined"),
        (lambda self, x: nn.ElementMult(x, nn.Parameter((6,)).tensor), "a part that it does not own"),
        (lambda self, x: self.state.write(x[:3]), r"state of shape \[6\] cannot take \[3\]"),
    ],
)
def test_mistakes_in_a_layer_are_refused(ctx, function, message):
    with pytest.raises(nn.NeuroNetError, match=f"Layer 1 .*{message}"):
        net_with(ctx, Gives(function), 6)


class Applies(nn.Layer):
    """Gives function(a, b, c, gate)."""

    def __init__(self, function):
        self.function = function

    def feedForward(self, x):
        return self.function(*nn.ops.reshape(x, (96,)).split(4))


def cut(x, *shape):
    return nn.ops.reshape(x[: int(np.prod(shape))], shape)


HELPERS = {
    "sum_normalize": lambda a, b, c, gate: nn.SumAndNormalize(cut(a, 6, 4), cut(b, 6, 4), multiplier=0.7),
    "element_mult": lambda a, b, c, gate: nn.ElementMult(a, b),
    "gate_mult": lambda a, b, c, gate: nn.GateElementMult(a, b, gate),
    "concat2": lambda a, b, c, gate: nn.Concat(cut(a, 4, 2), cut(b, 4, 3)),
    "concat3": lambda a, b, c, gate: nn.Concat(a, b, c, widths=(1, 3, 2), rows=4),
    "concat4": lambda a, b, c, gate: nn.Concat(a, b, c, gate, widths=(1, 3, 2, 1), rows=4),
    "deconcat3_0": lambda a, b, c, gate: nn.DeConcat(cut(a, 4, 6), 1, 3, 2)[0],
    "deconcat3_1": lambda a, b, c, gate: nn.DeConcat(cut(a, 4, 6), 1, 3, 2)[1],
    "deconcat3_2": lambda a, b, c, gate: nn.DeConcat(cut(a, 4, 6), 1, 3, 2)[2],
    "matmul": lambda a, b, c, gate: nn.MatMul(cut(a, 2, 3, 4), cut(b, 2, 4, 3)),
    "matmul_shared": lambda a, b, c, gate: nn.MatMul(cut(a, 2, 3, 4), cut(b, 4, 3)),
}


@pytest.mark.parametrize("name", HELPERS)
def test_the_named_operations_match_the_librarys(each_ctx, name):
    recorded = trace("core/ops/helper_ops")
    net = net_with(each_ctx, Applies(HELPERS[name]), 96, dialect="mql5")
    y = net.feedForward(np.concatenate([recorded[each] for each in ("a", "b", "c", "gate")]))
    # The recording filled its buffers with -7 first; the library's layers fill theirs with 1.
    assert_close(y, np.where(recorded[name] == -7, 1, recorded[name]).ravel()[: len(y)])


def test_the_librarys_soft_update_matches_its_recording(each_ctx):
    recorded, descriptions = trace("core/ops/helper_ops"), net_of(24, layer("BaseOCL", count=1))
    own, other = (nn.Net(each_ctx, descriptions, training=nn.Training.library()) for _ in range(2))
    own.set_arrays({"1/weight": recorded["a"][None]})
    other.set_arrays({"1/weight": recorded["b"][None]})
    for _ in range(2):
        own.WeightsUpdate(other, 0.99)
    assert_close(own.arrays()["1/weight"][0], recorded["soft_update_adam"])


def test_a_kernel_can_tell_its_stream_at_every_step_of_a_fit(ctx):
    kernel = nn.Kernel("kernel void stream(global float *y) { *y = get_global_id(2) % 3; }", "stream")

    class AddStream(nn.Layer):
        def feedForward(self, x):
            (stream,) = kernel(1, [], [1])
            stream.storage.constant = True
            return nn.ops.add(x, stream)

    nn.builder(990001)(lambda description, source, setup: AddStream())
    layers = [{"type": "BaseOCL", "count": 1}, {"type": "BaseOCL", "count": 1}, {"type": 990001}]
    net = nn.Net(ctx, layers)
    net.set_arrays({"1/weight": [[0.0]], "1/bias": [0.0]})
    targets = np.broadcast_to(np.arange(3.0)[:, None], (40, 3, 1))
    assert net.fit(np.ones((40, 3, 1)), targets, rate=0) == [0]

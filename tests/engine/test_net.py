"""The Net interface: links, optimisers, soft updates, modes and noise."""

import gc
from contextlib import nullcontext

import numpy as np
import pytest

import neuronet as nn
from tests.engine.cases import CASES, assert_close, bars, layer, net_of, randomise


def dense(ctx, *sizes, optimization="ADAM", **options):
    layers = [layer("BaseOCL", count=size, activation="TANH", optimization=optimization) for size in sizes[1:]]
    return nn.Net(ctx, net_of(sizes[0], *layers), **options)


def test_descriptions_may_be_dicts_codes_or_names(ctx):
    described = [{"type": "defNeuronBaseOCL", "count": 6}, {"type": 0x80A2, "count": 2, "window": 3, "window_out": 4}]
    net = nn.Net(ctx, [*described, nn.LayerDescription("defNeuron", count=3)])
    assert net.sizes == [6, 8, 3]
    assert net.feedForward(np.ones((2, 3))).shape == (3,)
    assert net.feedForward(np.ones((5, 6))).shape == (5, 3)
    assert net.run(np.ones((7, 2, 3))).shape == (7, 3)
    assert net.run(np.ones((7, 4, 6)), layer=1).shape == (7, 4, 8)
    assert net.run(np.ones((0, 6))).shape == (0, 3)


def test_results_are_copies(ctx):
    net = dense(ctx, 3, 2)
    y = net.feedForward([1, 2, 3])
    kept = y.copy()
    y[:] = 9
    assert net.backProp(kept) == 0
    np.testing.assert_array_equal(net.getResults(), kept)


def test_position_code_is_added_only_when_asked(ctx):
    net = dense(ctx, 4, 1)
    net.feedForward(np.zeros(4))
    assert not net.GetLayerOutput(0).any()
    net.feedForward(np.zeros(4), tem=True, window=2)
    assert_close(net.GetLayerOutput(0), np.array([0, 1, np.sin(1e4 ** (-1 / 3)), np.cos(1e-4)]))


@pytest.mark.parametrize("optimization", ["SGD", "ADAM"])
def test_optimisers_follow_their_formulas(each_ctx, optimization):
    conv = layer("ConvOCL", count=1, window=5, step=5, window_out=3, optimization=optimization)
    net = nn.Net(each_ctx, net_of(5, conv), training=nn.Training(rate=0.05, weight_decay=0.2, clip=0.5))
    rng, weight, first, second = np.random.default_rng(0), net.arrays()["1/weight"].astype(np.float64), 0, 0
    for update in range(1, 6):
        x, target = rng.normal(size=(4, 5)), rng.normal(size=(4, 3))
        gradient = np.clip((target - net.feedForward(x)).T @ x / 4, -0.5, 0.5)
        net.backProp(target)
        if optimization == "SGD":
            step = first = 0.05 * gradient + 0.9 * first
        else:
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            step = 0.05 * first / (1 - 0.9**update) / np.sqrt(second / (1 - 0.999**update))
        weight = (1 - 0.2 * 0.05) * weight + step
        assert_close(net.arrays()["1/weight"], weight)


def test_other_optimisers_train_with_adam_and_say_so(ctx, caplog):
    nets = [dense(ctx, 3, 2, optimization=name) for name in ("LS", "ADAM")]
    for net in nets:
        net.fit(np.ones((4, 3)), np.zeros((4, 2)), streams=1)
    assert "asks for LS and will train with Adam" in caplog.text
    np.testing.assert_array_equal(*(net.arrays()["1/weight"] for net in nets))


def changed(net, before):
    return {path for path, array in net.arrays().items() if (array != before[path]).any()}


def test_frozen_parameters_and_layers_stay(ctx):
    net = dense(ctx, 3, 4, 4, 2, training=nn.Training(frozen="*/bias"))
    net.layers[2].TrainMode(False)
    before = net.arrays()
    net.feedForward(np.ones(3))
    net.backProp(np.ones(2))
    assert changed(net, before) == {"1/weight", "3/weight"}


def test_frozen_statistics_stay_while_the_weights_learn(ctx):
    net, xs = nn.Net(ctx, CASES["norm"]), np.random.default_rng(0).normal(size=(8, 19))
    net.feedForward(xs)
    net.training = nn.Training(freeze_statistics=True)
    before = net.arrays()
    y = net.feedForward(xs)
    net.TrainMode(False)
    np.testing.assert_array_equal(net.feedForward(xs), y)
    net.TrainMode(True)
    net.fit(xs, xs)
    assert changed(net, before) == {"1/gamma", "1/beta", "2/gamma", "2/beta"}


@pytest.mark.parametrize("trained", [False, True])
def test_the_flows_feedback_is_trained_only_when_asked(ctx, trained):
    net = nn.Net(ctx, CASES["ev_mgrflownet"], training=nn.Training(train_feedback=trained))
    before, xs = net.arrays(), np.random.default_rng(0).normal(size=(16, 6))
    net.fit(xs, xs, streams=4)
    assert "1/decoder/0/flow/weight" in changed(net, before)
    assert ("1/decoder/1/flow/weight" in changed(net, before)) == trained


def test_weights_on_correlations_start_and_move_slowly(each_ctx):
    encoder = layer("STEFlowNetEncoder", windows=[3, 5], units=[2, 3], count=9, window=2, window_out=2)
    net = nn.Net(each_ctx, net_of(6, encoder), training=nn.Training(rate=0.01, weight_decay=0))
    xs, path = np.random.default_rng(0).normal(size=(12, 8, 6)), "1/grus/0/gates/weight"
    net.run(xs)
    before = net.arrays()[path]
    net.fit(xs[:1], np.ones((1, 8, 15)), clear=False)
    # Adam's first step is the rate itself. The columns are 5 features, 9 correlations and 5 of the state.
    scale = np.repeat([1, 1 / (5 * 3), 1], [5, 9, 5])
    np.testing.assert_allclose(np.abs(net.arrays()[path] - before)[0].max(0), 0.01 * scale, rtol=1e-3)
    np.testing.assert_allclose(np.abs(before)[0].max(0), scale / 20**0.5, rtol=0.5)


@pytest.mark.parametrize(
    ("training", "values"), [(nn.Training(), (0.5, 0.95, 0.1)), (nn.Training.library(), (0.0024757, 0.5, 1))]
)
def test_first_values_follow_the_settings(ctx, training, values):
    net = nn.Net(ctx, CASES["block"], training=training)
    net.feedForward(np.ones(15))
    found = [net.GetLayerOutput(f"1/spike/{name}")[0] for name in ("threshold", "gate")]
    assert [*found, net.arrays()["1/a/stages/3/norm/gamma"][0]] == pytest.approx(values, rel=1e-5)
    assert (net.arrays()["1/a/stages/2/norm/gamma"] == 1).all()


def test_evaluation_mode_changes_nothing_but_passes_gradients(ctx):
    net = nn.Net(ctx, CASES["norm"])
    net.TrainMode(False)
    before = net.arrays()
    net.feedForward(np.ones(19))
    net.backProp(np.zeros(19))
    assert not changed(net, before)
    assert net.GetLayerGradient(0).all()


@pytest.mark.parametrize("how", ["linked", "head"])
def test_two_nets_learn_as_one(ctx, how):
    whole, encoder, head = dense(ctx, 3, 5, 4, 2), dense(ctx, 3, 5, 4), dense(ctx, 4, 2)
    arrays = whole.arrays()
    encoder.set_arrays({path: array for path, array in arrays.items() if path[0] != "3"})
    head.set_arrays({"1/weight": arrays["3/weight"], "1/bias": arrays["3/bias"]})
    rng = np.random.default_rng(0)
    xs, targets = rng.normal(size=(6, 3)), rng.normal(size=(6, 2))
    whole.fit(xs, targets, streams=1)
    if how == "head":
        encoder.fit(xs, targets, streams=1, head=head)
    for x, target in zip(xs, targets, strict=True) if how == "linked" else ():
        encoder.feedForward(x)
        head.feedForward(encoder)
        head.backProp(target)
        encoder.backPropGradient()
    assert_close(encoder.arrays()["1/weight"], whole.arrays()["1/weight"], 1e-6)
    assert_close(encoder.run(xs, head=head), whole.run(xs), 1e-6)


def test_a_link_to_an_inner_layer_trains_the_layers_up_to_it(ctx):
    encoder, head = dense(ctx, 3, 5, 4), dense(ctx, 5, 2)
    before = encoder.arrays()
    encoder.feedForward(np.ones(3))
    assert_close(head.feedForward(encoder, layer=1), head.feedForward(encoder.GetLayerOutput(1)))
    head.feedForward(encoder, layer=-2)
    head.backProp(np.ones(2))
    with pytest.raises(nn.NeuroNetError, match="No net has left a gradient at layer 2"):
        encoder.backPropGradient()
    encoder.backPropGradient(layer=1)
    assert changed(encoder, before) == {"1/weight", "1/bias"}


def test_a_gradient_never_lands_on_a_later_bar(ctx):
    encoder, head = dense(ctx, 3, 4), dense(ctx, 4, 2)
    encoder.feedForward(np.ones(3))
    head.feedForward(encoder)
    encoder.feedForward(np.zeros(3))
    head.backProp(np.ones(2))
    with pytest.raises(nn.NeuroNetError, match="No net has left a gradient"):
        encoder.backPropGradient()


def test_fit_clears_as_clear_does(ctx):
    nets = [nn.Net(ctx, [*CASES["norm"], layer("BaseOCL", count=1)], dialect="mql5") for _ in range(2)]
    nets[0].Clear()
    xs = np.random.default_rng(0).normal(size=(5, 19))
    assert nets[0].fit(xs, xs[:, 0], streams=1) == nets[1].fit(xs, xs[:, 0], streams=1)


class AddsSecond(nn.Layer):
    second_size = 4

    def feedForward(self, x, second):
        return nn.ops.add(nn.ops.reshape(x, (4,)), nn.ops.scale(second, 3))


def test_a_second_input_from_a_net_gets_its_gradient(ctx, monkeypatch):
    source = nn.Net(ctx, net_of(3, layer("BaseOCL", count=4)))
    monkeypatch.setattr("neuronet.building.build", lambda *_: AddsSecond())
    net, gradient = nn.Net(ctx, net_of(4, layer(0x9001))), np.array([1.0, 2, 3, 4])
    for first, factor in ((np.zeros(4), 3), (source, 4)):
        y = source.feedForward(np.ones(3))
        assert_close(net.feedForward(first, source), factor * y)
        net.backPropGradient(gradient)
        source.backPropGradient()
        assert_close(source.GetLayerGradient(1), factor * gradient)


def test_soft_update_blends_parameters_and_statistics(each_ctx):
    own, other = (randomise(nn.Net(each_ctx, CASES["block"]), np.random.default_rng(seed)) for seed in range(2))
    mine, theirs = own.arrays(), other.arrays()
    own.WeightsUpdate(other, 0.25)
    for path, array in own.arrays().items():
        assert_close(array, 0.25 * theirs[path] + 0.75 * mine[path], 1e-6, path)
    own.WeightsUpdate(other, 1)
    assert not changed(own, theirs)


def test_the_librarys_soft_update_takes_adam_steps(ctx):
    own, other = (dense(ctx, 5, 3, seed=seed, training=nn.Training.library(init_scale=1)) for seed in range(2))
    weight, target, first, second = own.arrays()["1/weight"].astype(np.float64), other.arrays()["1/weight"], 0, 0
    for _ in range(3):
        own.WeightsUpdate(other, 0.99)
        first, second = 0.9 * first + 0.1 * (target - weight), 0.999 * second + 0.001 * (target - weight) ** 2
        weight = weight + 0.01 * first / np.sqrt(second)
    assert_close(own.arrays()["1/weight"], weight)


@pytest.mark.parametrize("case", ["gru_2d", "multi_scale", "raft"])
def test_clear_forgets_the_past(ctx, case):
    net = randomise(nn.Net(ctx, CASES[case]), rng := np.random.default_rng(0))
    net.TrainMode(False)
    xs, _ = bars(net, rng, 9)
    first = net.run(xs)
    assert (net.run(xs) != first).any()
    net.Clear()
    np.testing.assert_array_equal(net.run(xs), first)


def test_a_new_mql5_norm_holds_its_output_for_one_pass(ctx):
    for cleared, held in ((False, 1), (True, 0)):
        net = nn.Net(ctx, net_of(2, layer("BatchNormOCL", count=2)), dialect="mql5")
        if cleared:
            net.Clear()
        # The second pass is the first of two samples: mean x / 2, variance x^2 / 8.
        assert_close(net.run([[5, 7], [2, -4]]), np.array([[held, held], [2**0.5, -(2**0.5)]]))


def test_training_noise_has_the_stated_law(each_ctx):
    size, streams = 500, 40
    nets = [nn.Net(each_ctx, net_of(size, layer("BatchNormWithNoise", count=size))) for _ in range(2)]
    x = np.random.default_rng(0).normal(size=(streams, size))
    noisy, z = nets[0].feedForward(x), nets[1].feedForward(x, noise=np.zeros((streams, size + 1)))
    assert (np.sign(noisy) == np.sign(z)).all()
    # Near z = 0 the push is sqrt(u / 100) |normal|, and u is one uniform draw for each stream.
    pushes = [np.abs(row - plain)[np.abs(plain) < 0.3] for row, plain in zip(noisy, z, strict=True)]
    uniform = np.array([100 * np.square(push).mean() for push in pushes])
    assert 0.35 < uniform.mean() < 0.65 and uniform.min() < 0.15 and 0.8 < uniform.max() < 1.5
    assert np.mean([push.mean() / np.square(push).mean() ** 0.5 for push in pushes]) == pytest.approx(0.8, abs=0.03)


class Mask(nn.Layer):
    def feedForward(self, x):
        return nn.ops.draw(100, nn.device.table.Distribution.MASK)


def test_masks_pick_half_as_often_as_they_are_long(each_ctx, monkeypatch):
    monkeypatch.setattr("neuronet.building.build", lambda *_: Mask())
    masks = nn.Net(each_ctx, net_of(1, layer(0x9001))).run(np.zeros((40, 8, 1))).reshape(320, 100)
    assert set(np.unique(masks)) == {0, 1}
    assert len(np.unique(masks, axis=0)) == 320
    assert masks.mean() == pytest.approx(1 - 0.99**50, abs=0.01)
    assert masks.mean(0).min() > 0.25


def test_a_dropped_net_frees_its_memory_at_once(ctx):
    gc.collect()
    gc.disable()
    try:
        before = len(ctx._buffers)
        net = nn.Net(ctx, CASES["raft"])
        net.fit(np.ones((8, 15)), np.ones((8, 9)), streams=2)
        net.run(np.ones((8, 15)))
        net.feedForward(np.ones(15))
        net.backProp(np.ones(9))
        del net
        assert len(ctx._buffers) == before
    finally:
        gc.enable()


def test_dropout_drops_an_exact_count_evenly(each_ctx):
    net = nn.Net(each_ctx, CASES["dropout"])
    ys = net.run(np.ones((2000, 19)))
    assert ((ys == 0).sum(1) == 5).all()
    assert_close(ys[ys != 0], np.full(2000 * 14, 1 / 0.7))
    assert np.abs((ys == 0).mean(0) - 5 / 19).max() < 0.04
    net.TrainMode(False)
    assert (net.feedForward(np.ones(19)) == 1).all()


def test_a_vae_draws_normal_values_in_training_only(each_ctx):
    net, x = nn.Net(each_ctx, net_of(2, layer("VAEOCL", count=1))), [3, np.log(4)]
    ys = net.run(np.tile(x, (20000, 1)))
    assert (ys.mean(), ys.std(), (np.abs(ys - 3) < 2).mean()) == pytest.approx((3, 2, 0.683), abs=0.04)
    net.TrainMode(False)
    assert net.feedForward(x) == 3


@pytest.mark.parametrize("interface", ["backProp", "fit"])
def test_a_softmax_at_the_end_learns_by_cross_entropy(ctx, interface):
    descriptions = net_of(2, layer("BaseOCL", count=3, optimization="SGD"), layer("SoftMaxOCL", count=3))
    net, x, target = nn.Net(ctx, descriptions, training=nn.Training(rate=0.1)), np.array([1, 2]), np.array([0, 1, 0])
    before, y = net.arrays()["1/bias"], net.feedForward(x)
    error = net.backProp(target) if interface == "backProp" else net.fit([x], [target])[0]
    assert error == pytest.approx(-np.log(y[1]))
    assert_close(net.arrays()["1/bias"] - before, 0.1 * (target - y))


@pytest.mark.parametrize("training", [False, True])
def test_any_inner_output_can_be_read_by_path(ctx, training):
    net = randomise(nn.Net(ctx, CASES["bottleneck"]), np.random.default_rng(0))
    net.TrainMode(training)
    x = np.random.default_rng(1).normal(size=(2, 15))
    y, stage = net.feedForward(x), "1/stages/0"
    own = {path.removeprefix(f"{stage}/"): array for path, array in net.arrays().items()}
    conv = np.logaddexp(0, x.reshape(2, 5, 3) @ own["conv/weight"][0].T + own["conv/bias"]).reshape(2, -1)
    norm = own["norm/gamma"] * (conv - own["norm/mean"]) / np.sqrt(own["norm/variance"] + 1e-5) + own["norm/beta"]
    threshold, charge = np.logaddexp(0, own["spike/threshold/weight"]), norm / (1 + np.exp(-own["spike/gate/weight"]))
    assert_close(net.GetLayerOutput(f"{stage}/conv"), conv)
    assert_close(net.GetLayerOutput(f"{stage}/norm"), norm)
    assert_close(net.GetLayerOutput(f"{stage}/spike/threshold")[1], threshold)
    assert_close(net.GetLayerOutput(f"{stage}/spike"), np.sign(charge) * (np.abs(charge) >= threshold))
    assert_close(net.GetLayerOutput("1"), y)


@pytest.mark.parametrize("case", CASES)
def test_every_inner_layer_but_a_list_has_an_output(ctx, case):
    net = nn.Net(ctx, CASES[case])
    net.feedForward(*bars(net, np.random.default_rng(0)))
    for path, part in net.layers.walk():
        if isinstance(part, nn.Layer) and not isinstance(part, nn.CLayer):
            assert np.isfinite(net.GetLayerOutput(path)).all()


def test_summary_counts_parameters_state_and_memory(ctx):
    lines = [
        line.split()
        for line in nn.Net(ctx, net_of(512, layer("BaseOCL", count=512), layer("SpikeActivation", count=512)))
        .summary()
        .splitlines()
    ]
    assert lines[2] == ["1", "BaseOCL", "[512]", "262,656", "0", "3.01"]
    assert lines[3][:5] == ["2", "SpikeActivation", "[512]", "1,024", "512"]
    assert lines[4][:3] == ["total", "263,680", "512"]


def test_an_overflow_behind_spikes_is_noticed_and_located(ctx):
    """The spikes turn it into zeros, so the loss stays finite."""
    net = nn.Net(ctx, [*CASES["ev_mgrflownet"], layer("BaseOCL", count=1)])
    net.set_arrays({"1/decoder/1/flow/weight": 50 * np.eye(3)[None]})
    xs = np.random.default_rng(0).normal(size=(200, 6))
    with pytest.raises(nn.Diverged, match=r"first bad layer is layer 1 \(EVMGRFlowNet\)"):
        net.fit(xs, xs[:, 0], streams=2)
    assert all(np.isfinite(array).all() for path, array in net.arrays().items() if path.endswith("weight"))


@pytest.mark.parametrize("place", [0, 21, 31])
@pytest.mark.parametrize(("size", "is_sound"), [(9e17, True), (-9e17, True), (2e18, False), (-3e38, False)])
def test_a_gradient_too_large_to_square_is_left_out(each_ctx, size, is_sound, place):
    net = nn.Net(each_ctx, net_of(2, layer("BaseOCL", count=32, activation="None")))
    before, gradient = net.arrays()["1/weight"], np.ones(32)
    gradient[place] = size
    net.feedForward([1, -1])
    with nullcontext() if is_sound else pytest.raises(nn.Diverged, match="gradient of '1/"):
        net.backPropGradient(gradient)
    moved = np.isclose(np.abs(net.arrays()["1/weight"] - before), 1e-3, rtol=1e-3).all(1)
    assert np.flatnonzero(~moved).tolist() == ([] if is_sound else [place])

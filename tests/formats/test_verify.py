"""`verify`: it passes what matches, and says where and why the rest does not."""

import random
import struct

import numpy as np
import pytest

import neuronet as nn
from neuronet.formats import read_model, write_model
from neuronet.porting import trace as traces
from tests.fixtures import CASES, facts, model, trace


def verify(ctx, case, path=None, recording=None, **options):
    options = {"revision": facts(case)["revision"], "fixes": facts(case)["fixes"]} | options
    return nn.verify(ctx, path or model(case), recording or model(case).with_suffix(".npz"), **options)


@pytest.mark.parametrize("case", CASES)
def test_every_fixture_passes(ctx, case):
    verdict, recorded = verify(ctx, case), trace(case)
    assert verdict and not verdict.flips and set(verdict.errors) == set(range(1, len(verdict.types)))
    is_binding = "targets" not in recorded or case == "core/train_dense_adam"
    assert verdict.steps >= len(recorded["inputs"]) if is_binding else verdict.steps == 1


@pytest.mark.parametrize(
    ("case", "path"),
    [
        ("core/dense_activations", "5/bias"),
        ("core/conv_variables", "2/weight"),
        ("core/train_dense_adam", "3/weight"),
        ("rev2024/conv_pool", "3/bias"),
        ("agent/actor_4_heads", "2/blocks/0/feed_forward/first/bias"),
        ("spiking/residual", "3/stages/0/conv/bias"),
        ("flow/spike_conv_gru", "1/candidate/bias"),
    ],
)
def test_a_changed_weight_fails_at_its_layer(ctx, case, path, tmp_path):
    snapshot = read_model(model(case))
    snapshot.arrays[path].flat[0] += 0.3
    write_model(tmp_path / "a.nnw", snapshot)
    verdict = verify(ctx, case, tmp_path / "a.nnw")
    assert not verdict and (verdict.mismatch.layer, verdict.fixes, verdict.flips) == (int(path[0]), None, [])
    assert f"first at layer {path[0]} " in str(verdict) and "The difference is real" in str(verdict)


def saved(tmp_path, arrays):
    np.savez(tmp_path / "trace.npz", **arrays)
    return tmp_path / "trace.npz"


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_the_first_step_that_differs_is_named(ctx, value, tmp_path):
    recorded = trace("core/lstm")
    recorded["layer_2"][2, 1] += value
    recorded["layer_1"][3] += 1
    mismatch = verify(ctx, "core/lstm", recording=saved(tmp_path, recorded)).mismatch
    assert (mismatch.step, mismatch.layer, mismatch.values, mismatch.position) == (2, 2, 1, 1)


@pytest.mark.parametrize("case", ["spiking/stfs_fixed", "spiking/ssam_fixed", "flow/fere_net_fixed"])
def test_a_patched_library_is_recognised(ctx, case):
    verdict = verify(ctx, case, fixes=[])
    assert not verdict and verdict.fixes == facts(case)["fixes"]
    assert f"--fixes {','.join(verdict.fixes)}" in str(verdict)
    assert verify(ctx, case, fixes=[], search=False).fixes is None


def test_the_other_revision_is_recognised(ctx):
    assert "matches with --revision 2024" in str(verify(ctx, "rev2024/batchnorm_softmax", revision=2026))


def record(net, inputs):
    rows = []
    for x in inputs:
        net.feedForward(x)
        rows.append([net.GetLayerOutput(index) for index in range(len(net.layers))])
    return {"inputs": inputs} | {f"layer_{i}": np.array(column) for i, column in enumerate(zip(*rows, strict=True))}


@pytest.mark.parametrize(
    ("case", "spike", "training"),
    [
        ("spiking/spike_activation", "1", False),
        ("spiking/spike_activation", "1", True),
        ("spiking/spike_conv", "1", False),
        ("spiking/bottleneck", "1/stages/2/spike", False),
    ],
)
@pytest.mark.parametrize("gap", [1e-6, 4e-6, 1e-2])
def test_a_flip_is_told_from_a_real_difference(ctx, case, spike, training, gap, tmp_path):
    """Two models have a threshold just below and just above its first charge. One is given the other's trace."""
    net, inputs = nn.Net.load(ctx, model(case)), trace(case)["inputs"]
    net.TrainMode(training)
    start = net.snapshot()
    net.feedForward(inputs[0])
    if case == "spiking/spike_conv":
        charge = abs(net.GetLayerOutput(f"{spike}/conv"))
    else:
        fired = abs(net.GetLayerOutput(spike)) * net.arrays()[f"{spike}/threshold/cache"]
        charge = abs(net.snapshot().states[1][f"{spike}/membrane"][0]) + fired
    position = int(charge.argmax())
    for name, threshold in (("ours", charge[position] - gap), ("theirs", charge[position] + gap)):
        start.arrays[f"{spike}/threshold/cache"][position] = threshold
        start.arrays[f"{spike}/threshold/weight"][position] = np.log(np.expm1(float(threshold)))
        write_model(tmp_path / f"{name}.nnw", start)
    recording = saved(tmp_path, record(nn.Net.load(ctx, tmp_path / "theirs.nnw"), inputs))
    verdict = nn.verify(ctx, tmp_path / "ours.nnw", recording, search=False)
    assert bool(verdict) == (gap < 1e-5) == ("flipped at their threshold" in str(verdict))
    assert [flip[:3] for flip in verdict.flips] == ([(0, spike, position)] if verdict else [])


def as_the_script_writes(arrays):
    def row(name, values):
        return f"{name:<16}".encode() + struct.pack(f"<i{len(values)}f", len(values), *values)

    steps = [row(name, rows[step]) for step in range(len(arrays["inputs"])) for name, rows in arrays.items()]
    return b"".join([b"NNTRACE1", row("train_mode", [0]), row("cleared", [1]), *steps, row("end", [1])])


def test_the_scripts_trace_starts_as_the_test_expert_does(ctx, tmp_path):
    net = nn.Net.load(ctx, model("flow/spike_conv_gru"))
    net.TrainMode(True)
    net.save(tmp_path / "a.nnw")
    recorded = trace("flow/spike_conv_gru")
    net.TrainMode(False)
    net.Clear()
    (tmp_path / "a.trace").write_bytes(as_the_script_writes(record(net, recorded["inputs"])))
    assert nn.verify(ctx, tmp_path / "a.nnw", tmp_path / "a.trace")


def test_a_vae_without_its_draws_lets_the_other_layers_be_checked(ctx, tmp_path):
    recorded = trace("rev2024/concat_vae")
    del recorded["noise_3"]
    verdict = verify(ctx, "rev2024/concat_vae", recording=saved(tmp_path, recorded))
    assert verdict and "Layer 3 (VAEOCL) is not checked" in str(verdict)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer_9": np.zeros((6, 1))}, "has layers 0 to 2"),
        ({"layer_1": np.zeros((6, 5))}, "layer_1 has 5 values a step, where the model has 16"),
        ({"layer_1": np.zeros((2, 16))}, "each of its 6 steps"),
        ({"membrane_1": np.zeros((6, 16))}, "a spike for layer 1"),
        ({"inputs": np.array([{}], object)}, "Cannot read the trace"),
        ({"inputs": np.array([["a"]])}, "real numbers"),
    ],
)
def test_a_trace_that_does_not_fit(ctx, change, message, tmp_path):
    recorded = {name: np.resize(rows, (6, rows.shape[1])) for name, rows in trace("core/lstm").items() if rows.ndim}
    with pytest.raises(nn.NeuroNetError, match=message):
        verify(ctx, "core/lstm", recording=saved(tmp_path, recorded | change))


def test_files_that_hold_no_trace(tmp_path, monkeypatch):
    whole = as_the_script_writes({"inputs": [[1]], "layer_1": [[2]]})
    for data, message in ((b"time,open", "is not a trace"), (whole[:-24], "cut short at byte 104"), (b"PK", "Cannot")):
        (tmp_path / "a").write_bytes(data)
        with pytest.raises(nn.NeuroNetError, match=message):
            traces.read_trace(tmp_path / "a")
    with pytest.raises(nn.NeuroNetError, match="needs the arrays"):
        traces.read_trace(saved(tmp_path, {"inputs": np.ones((2, 2))}))
    monkeypatch.setattr(traces, "MOST_BYTES", 100)
    with pytest.raises(nn.NeuroNetError, match="the limit is 100"):
        traces.read_trace(model("core/lstm").with_suffix(".npz"))


def test_a_damaged_trace_is_read_or_refused(tmp_path):
    rng, arrays, refused = random.Random(0), trace("core/lstm"), 0
    script = as_the_script_writes({name: rows for name, rows in arrays.items() if rows.ndim})
    for original in [model("core/lstm").with_suffix(".npz").read_bytes(), script] * 150:
        data = bytearray(original)
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / "a").write_bytes(data)
        try:
            traces.read_trace(tmp_path / "a")
        except nn.NeuroNetError:
            refused += 1
    assert 50 < refused < 300

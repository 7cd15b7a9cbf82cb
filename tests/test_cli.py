"""The command line, as users call it."""

import json
import subprocess
import sys

import numpy as np
import pytest

import neuronet as nn
from neuronet.cli.run import run
from neuronet.market.periods import parse_period
from neuronet.market.synthetic import synthetic_bars
from neuronet.market.task import forecast_task
from neuronet.trading.forecast import CLOCK_PERIOD, WARM_UP
from tests.shared_data import data_file

TRAIN, TEST = "2023-11-01:2024-01-31", "2024-02-01:2024-02-20"


def neuronet(*arguments, cwd=None):
    command = [sys.executable, "-m", "neuronet", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def small_run(bars, folder, *more):
    bars.to_csv(file := folder.with_suffix(".csv"))
    options = ["--model", "raft-small", "--train", TRAIN, "--test", TEST, "--epochs", 3, "--forecast-only"]
    result = neuronet("run", file, *options, "--out", folder, *more)
    assert result.returncode == 0, result.stderr
    return result.stdout, json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "first"
    return folder, *small_run(synthetic_bars(2600), folder)


def test_with_no_arguments_it_beats_the_mean_on_a_market_labelled_synthetic(tmp_path):
    result = neuronet("run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("Device", "synthetic market", "bars/s", "left", "ridge"))
    report = json.loads((tmp_path / result.stdout.rpartition("Results: ")[2].strip()).read_text())
    assert report["settings"]["synthetic"]
    assert report["forecast"]["mse"] < 0.8 * report["forecast"]["baselines"]["mean"]


def test_the_saved_nets_give_the_saved_forecast_and_score(ctx, finished):
    folder, _, report = finished
    task = forecast_task(folder.with_suffix(".csv"), parse_period(TRAIN), parse_period(TEST))
    encoder, head = (nn.Net.load(ctx, folder / name) for name in ("encoder.h5", "stfs.h5"))
    bars = np.arange(task.test[0] - WARM_UP, task.test[-1] + 1)
    forecast = encoder.run(task.inputs(bars), task.clock(bars, CLOCK_PERIOD), head=head)[WARM_UP:]
    with np.load(folder / "forecast.npz") as saved:
        np.testing.assert_array_equal(saved["time"], task.times[task.test])
        np.testing.assert_array_equal(saved["forecast"], task.in_feature_units(forecast))
    assert report["forecast"]["mse"] == task.score(forecast, task.test).mse
    assert report["forecast"]["validation_mse"] == min(epoch["validation"] for epoch in report["epochs"])


def test_later_bars_change_no_weight_and_no_earlier_forecast(finished, tmp_path):
    folder, bars = finished[0], synthetic_bars(2600)
    bars.loc["2024-02-12":, ["open", "high", "low", "close"]] *= 1.01
    small_run(bars, tmp_path / "other")
    for name in ("encoder.h5", "stfs.h5"):
        assert (tmp_path / "other" / name).read_bytes() == (folder / name).read_bytes()
    with np.load(folder / "forecast.npz") as first, np.load(tmp_path / "other/forecast.npz") as other:
        same = (first["forecast"] == other["forecast"]).all((1, 2))
        earlier = first["time"] < np.datetime64("2024-02-12", "s").astype(int)
    assert same[earlier].all() and not same[~earlier].all()


def test_an_earlier_run_is_not_overwritten_unasked(finished):
    result = neuronet("run", "--out", finished[0])
    assert result.returncode == 2
    assert "--overwrite" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--model", "rfat"], "Did you mean 'raft'"),
        (["--train", "2024-01-01"], "2024-01-01"),
        (["--train", TRAIN, "--test", "2024-01-15:2024-03-01"], "overlap"),
        (["--device", "abacus"], "No OpenCL device matches"),
        (["--epochs", "0"], "epochs"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(arguments, message, tmp_path):
    result = neuronet("run", *arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_devices_runs_a_net_on_each():
    result = neuronet("devices")
    assert result.returncode == 0
    assert nn.Context.devices()[0].name in result.stdout and "works" in result.stdout


def test_the_small_net_learns_real_bars(tmp_path):
    periods = ["--train", "2024-01-01:2025-06-30", "--test", "2025-07-01:2025-09-30"]
    result = neuronet(
        "run", data_file("EURUSD_H1.csv"), "--model", "raft-small", *periods, "--epochs", 4, "--out", tmp_path
    )
    assert result.returncode == 0, result.stderr
    forecast = json.loads((tmp_path / "report.json").read_text())["forecast"]
    assert forecast["baselines"] == pytest.approx({"mean": 0.907, "last_bar": 1.362, "ridge": 0.692}, abs=5e-4)
    assert forecast["mse"] < 0.9 * forecast["baselines"]["mean"]


def test_a_diverging_run_stops_and_keeps_its_best_models(ctx, tmp_path, monkeypatch):
    fit, epochs = nn.Net.fit, []

    def spoil_the_second_epoch(net, *given, **options):
        epochs.append(net.arrays())
        if len(epochs) == 2:
            net._model.set_arrays({"3/projection/bias": np.full_like(epochs[0]["3/projection/bias"], np.nan)})
        return fit(net, *given, **options)

    monkeypatch.setattr(nn.Net, "fit", spoil_the_second_epoch)
    with pytest.raises(nn.Diverged, match=r"layer 3 \(Mamba4CastEmbeding\).*of epoch 1, are in"):
        run(train=TRAIN, test=TEST, out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["encoder.h5", "stfs.h5"]
    for path, array in nn.Net.load(ctx, tmp_path / "encoder.h5").arrays().items():
        np.testing.assert_array_equal(array, epochs[1][path])

"""The command line, as users call it."""

import json
import logging
import sys

import pytest
from typer.testing import CliRunner

import neuronet as nn
from neuronet.cli import app, main
from neuronet.cli.progress import ConsoleWatcher
from tests.command import neuronet
from tests.shared_data import data_file
from tests.trading.runs import BARS, TRAIN, undrawn


def invoke(*arguments):
    """In this process, which saves starting another."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def refusal(monkeypatch, capsys, caplog):
    """Calls the entry point in this process. It must exit with 2, and not raise. Gives its message."""

    def refusal(*arguments):
        monkeypatch.setattr(sys, "argv", ["neuronet", *map(str, arguments)])
        with caplog.at_level(logging.INFO, "neuronet"), pytest.raises(SystemExit) as stop:  # puts back what main sets
            main()
        assert stop.value.code == 2
        return capsys.readouterr().err

    return refusal


def test_with_no_arguments_it_earns_on_a_market_labelled_synthetic(tmp_path, refusal):
    result = neuronet("run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("Device", "synthetic market", "bars/s", "left", "ridge"))
    page = tmp_path / result.stdout.splitlines()[-1].removeprefix("Report: ")
    report = json.loads(page.with_suffix(".json").read_text())
    assert report["settings"]["synthetic"]
    assert report["forecast"]["mse"] < 0.8 * report["forecast"]["baselines"]["mean"]
    assert report["trading"]["net_profit"] > 0 and report["trading"]["luck"]["edge"]
    assert "unlikely to be luck" in page.read_text(encoding="utf-8")
    assert "--overwrite" in refusal("run", "--out", page.parent)


@undrawn()
def test_a_day_of_ticks_is_split_70_to_30(tmp_path):
    ticks = data_file("CADJPY_ticks_dukascopy.csv")
    invoke("run", ticks, "--model", "embedding", "--epochs", 1, "--refine", 2, "--out", tmp_path)
    settings = json.loads((tmp_path / "report.json").read_text())["settings"]
    assert (settings["train"], settings["test"]) == (
        "2012-05-01T04:10:00:2012-05-01T18:03:00",
        "2012-05-01T18:03:00:2012-05-01",
    )
    assert (settings["terms"]["symbol"], settings["bar_seconds"]) == ("CADJPY", 60)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--model", "rfat"], "Did you mean 'raft'"),
        (["--train", "2024-01-01"], "2024-01-01"),
        (["--train", TRAIN, "--test", "2023-12-01:2024-03-01"], "overlap"),
        (["--device", "abacus"], "No OpenCL device matches"),
        (["--epochs", "0"], "epochs"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(arguments, message, tmp_path, monkeypatch, refusal):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("run", *arguments)
    assert not list(tmp_path.iterdir())


def test_devices_runs_a_net_on_each():
    result = neuronet("devices")
    assert result.returncode == 0
    assert nn.Context.devices()[0].name in result.stdout and "works" in result.stdout


def test_the_small_net_learns_real_bars(tmp_path):
    periods = ["--train", "2024-01-01:2025-06-30", "--test", "2025-07-01:2025-09-30"]
    training = ["--model", "raft-small", "--epochs", 4, "--forecast-only"]
    result = neuronet("run", data_file("EURUSD_H1.csv"), *periods, *training, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    forecast = json.loads((tmp_path / "report.json").read_text())["forecast"]
    assert forecast["baselines"] == pytest.approx({"mean": 0.907, "last_bar": 1.362, "ridge": 0.692}, abs=5e-4)
    assert forecast["mse"] < 0.9 * forecast["baselines"]["mean"]
    assert not (tmp_path / "trades.csv").exists()


@undrawn()
def test_the_stages_and_walk_forward_are_commands(tmp_path):
    BARS.head(700).to_csv(file := tmp_path / "EURUSD.csv")
    small = ["--model", "embedding", "--epochs", "1", "--history", "4", "--horizon", "2", "--features", "rsi,atr"]
    invoke("study", file, *small, "--out", tmp_path / "run")
    invoke("study-online", "--out", tmp_path / "run")
    invoke("test", "--from", tmp_path / "run", "--deposit", 500)
    output = invoke("walk-forward", file, *small, "--folds", 1, "--forecast-only", "--out", tmp_path / "walk")
    settings = json.loads((tmp_path / "run/report.json").read_text())["settings"]
    assert (settings["terms"]["deposit"], settings["features"], "online" in settings) == (500, ["rsi", "atr"], True)
    assert output.splitlines()[-1] == f"Report: {tmp_path / 'walk/report.html'}"


def test_ctrl_c_says_how_to_resume(tmp_path, monkeypatch):
    def press(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ConsoleWatcher, "advance", press)
    result = CliRunner().invoke(app, ["run", "--model", "embedding", "--out", str(tmp_path)])
    assert result.exit_code == 130
    assert f'repeat the command with --out "{tmp_path}"' in result.output

"""`neuronet run --events`, and the manual's page on it."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import neuronet as nn
from neuronet.cli import app
from neuronet.trading.learning.refine import refined
from tests.manual import run_examples
from tests.shared_data import data_file


def run(*arguments):
    return CliRunner().invoke(app, ["run", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("model", "options", "measure"),
    [
        ("s3ce-small", [], "accuracy"),
        ("STE-FlowNet-small", ["--refine", 1], "flow_and_last_move"),
        (
            "raft-small",
            ["--refine", 2, "--segment", 30, "--train", "2012-05-01 06:00:2012-05-01 10:00"],
            "error_by_pass",
        ),
        ("ev-mgrflownet-small", [], "flow_and_last_move"),
    ],
)
def test_all_four_run_on_real_ticks(tmp_path, model, options, measure):
    ticks = data_file("CADJPY_ticks_dukascopy.csv")
    result = run(ticks, "--events", "--model", model, "--epochs", 1, "--out", tmp_path, *options)
    assert result.exit_code == 0, result.output
    assert "segments/s" in result.output
    report = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
    assert report["settings"]["test"].startswith("2012-05-01T10:00" if "--train" in options else "2012-05-01T16:47")
    assert np.isfinite(report["events"][measure]).all()
    assert set(report["forecast"]["baselines"]) == {"no_change", "mean", "last_move", "ridge"}
    with np.load(tmp_path / "forecast.npz") as saved:
        assert report["forecast"]["mse"] == pytest.approx(np.nanmean((saved["forecast"] - saved["target"]) ** 2))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ('alt="The events, the estimated flow', "proves little", "not forecasting"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--events", "--model", "embedding"], "No model 'embedding' learns from events"),
        (["--events", "--model", "s3ce", "--refine", 2], "has no refinement"),
        (["--events", "--refine", 33], "at most 32"),
        (["--events", "--segment", 0], "seconds must be"),
        (["--events", "--dialect", "mql5"], "--dialect has no use"),
        (["--events", "--from", "elsewhere"], "--from has no use"),
        (["--events", "--spread", 0], "--spread has no use"),
        (["--segment", 10], "Add --events"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(tmp_path, options, message):
    with pytest.raises(nn.NeuroNetError, match=message):
        run(*options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bars_are_no_ticks(tmp_path):
    with pytest.raises(nn.NeuroNetError, match="holds bars, not ticks"):
        run(data_file("EURUSD_H1.csv"), "--events", "--out", tmp_path)


def test_a_refined_head_learns(ctx):
    rng = np.random.default_rng(0)
    head = nn.Net(ctx, refined(nn.preset("embedding", history=2, horizon=3, features=2), 3).head)
    assert [layer.name for layer in head.descriptions[1:]] == ["STFS", "Refinement", "BatchNormOCL"]
    xs = rng.normal(size=(512, 2)).repeat(64, 1)
    errors = head.fit(xs, xs[:, ::22], streams=16, epochs=6)
    assert errors[-1] < errors[0] / 2


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/ticks.md")
    assert np.isfinite(names["drift"])
    assert np.corrcoef(names["flows"][:, 30:35].mean(1), names["segments"].move)[0, 1] > 0.5

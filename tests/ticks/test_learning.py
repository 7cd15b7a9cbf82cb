"""The networks learn a planted drift, see no future, and forecast live as they did in the test."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import neuronet as nn
from neuronet.market.event_task import correlation, event_task
from neuronet.market.events import Encoding, EventEncoder, encode_ticks
from neuronet.market.synthetic_ticks import synthetic_ticks
from neuronet.trading.event_forecast import EventForecaster, EventTrainer, net_outputs
from neuronet.trading.event_models import event_model
from neuronet.trading.event_run import run_events
from neuronet.trading.watcher import Watcher
from tests.conftest import context_for
from tests.ticks.support import THRESHOLD, rough_ticks
from tests.trading.runs import undrawn

TICKS = synthetic_ticks(1440)
MODELS = {"raft-small": 3, "ev-mgrflownet-small": 4, "ste-flownet-small": 3, "s3ce-small": 24}  # and their epochs


@cache
def trained(name):
    task = event_task([TICKS])
    trainer = EventTrainer(context_for("default"), event_model(name), task, seed=0)
    trainer.train(MODELS[name], Watcher())
    return task, *trainer.forecaster()


@pytest.mark.parametrize("name", ["ste-flownet-small", "ev-mgrflownet-small"])
def test_a_planted_drift_is_recovered_with_no_labels(name):
    task, _, readings = trained(name)
    planted, found = TICKS["drift"].to_numpy()[60 * task.test] / task.encoding.threshold, readings[task.test, 0]
    assert correlation(found, planted) >= 0.9
    assert np.polyfit(planted, found, 1)[0] == pytest.approx(1, abs=0.25)


def test_rafts_error_falls_from_its_first_refinement_to_its_last():
    task, forecaster, readings = trained("raft-small")
    errors = forecaster.model.scores(task, readings)["error_by_pass"]
    assert len(errors) == 12
    assert errors[-1] < 0.8 * errors[0]


@pytest.mark.parametrize("name", MODELS)
def test_a_persistent_drift_is_forecast_live_as_in_bulk(name):
    task, forecaster, readings = trained(name)
    bulk = forecaster.head.run(readings)[:, 0]
    assert task.score(bulk)["mse"] < task.score(0 * bulk)["mse"] / 2
    forecaster.net.Clear()
    encoder, live = EventEncoder(task.encoding), []
    for time, bid, ask, _ in TICKS[: 30 * 60 + 1].itertuples():
        closed = encoder.feed(time, bid, ask)
        live += forecaster.forecast(encoder.segments, range(-closed, 0)).tolist()
    np.testing.assert_allclose(live, bulk[:30], atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_nothing_is_remembered_over_a_closure(name):
    forecaster, ticks = trained(name)[1], rough_ticks(0, 800)
    segments = encode_ticks([ticks], Encoding(THRESHOLD))
    reopening = np.flatnonzero(segments.fresh)[1]
    turned = np.where(np.arange(len(segments.level)) < segments.size[: reopening + 1].sum(), -1, 1)
    outputs = []
    for each in (segments, replace(segments, polarity=turned * segments.polarity)):
        forecaster.net.Clear()
        outputs.append(net_outputs(forecaster.model, forecaster.net, each, np.arange(reopening + 4)))
    assert not np.array_equal(outputs[0][: reopening + 1], outputs[1][: reopening + 1])
    np.testing.assert_array_equal(outputs[0][reopening + 1 :], outputs[1][reopening + 1 :])


@undrawn()
def test_later_ticks_change_no_forecast_of_a_run(ctx, tmp_path):
    ticks, forecasts = TICKS[: 400 * 60], []
    changed = ticks.mul(np.where(np.arange(len(ticks)) >= 350 * 60, 1.001, 1), axis=0)
    for each, folder in ((ticks, tmp_path / "a"), (changed, tmp_path / "b")):
        report = run_events(each, "ev-mgrflownet-small", epochs=1, out=folder, device=ctx)
        assert report == json.loads((folder / "report.json").read_text(encoding="utf-8"))
        with np.load(folder / "forecast.npz") as saved:
            forecasts.append(saved["forecast"])
            before = saved["time"] < ticks.index[350 * 60].floor("min").timestamp()
    np.testing.assert_array_equal(forecasts[0][before], forecasts[1][before])
    assert forecasts[0][before.sum()] != forecasts[1][before.sum()]

    loaded = EventForecaster.load(ctx, tmp_path / "a")
    segments = encode_ticks(ticks, loaded.encoding)
    np.testing.assert_allclose(loaded.forecast(segments, range(399))[-len(before) :], forecasts[0], atol=1e-5)
    with pytest.raises(nn.NeuroNetError, match="longer history"):
        loaded.forecast(segments.since(100), 3)
    with pytest.raises(nn.NeuroNetError, match="already holds"):
        run_events(ticks, out=tmp_path / "a")

import numpy as np
import pytest

from neuronet.market import baselines as module
from neuronet.market.baselines import baselines
from neuronet.market.periods import parse_period
from neuronet.market.synthetic import synthetic_bars
from neuronet.market.task import forecast_task
from tests.shared_data import data_file


def test_scores_on_eurusd():
    """The figures come from a separate implementation of the features, the split and the forecasts."""
    train, test = parse_period("2024-01-01:2025-06-30"), parse_period("2025-07-01:2025-09-30")
    task = forecast_task(data_file("EURUSD_H1.csv"), train, test)
    assert (len(task.fit), len(task.validation), len(task.test)) == (7902, 1375, 1560)
    scores = {name: (round(score.mse, 3), round(score.next_bar, 3)) for name, score in baselines(task).items()}
    assert scores == {"mean": (0.907, 0.911), "last_bar": (1.362, 0.717), "ridge": (0.692, 0.403)}


@pytest.mark.parametrize("seed", range(3))
def test_synthetic_market_can_be_forecast_but_not_its_direction(seed):
    scores = baselines(forecast_task(synthetic_bars(4000, seed)))
    assert scores["ridge"].mse < 0.8 * scores["mean"].mse
    assert scores["ridge"].per_feature["close-open"] > 0.98 * scores["mean"].per_feature["close-open"]


def test_ridge_depends_on_neither_history_nor_block_size(monkeypatch):
    bars = synthetic_bars(1500, 0)
    expected = baselines(forecast_task(bars))["ridge"].mse
    monkeypatch.setattr(module, "_BLOCK_SAMPLES", 100)
    assert baselines(forecast_task(bars, history=240))["ridge"].mse == pytest.approx(expected, rel=1e-9)


def test_bars_without_volume_have_finite_scores():
    scores = baselines(forecast_task(synthetic_bars(1500, 0).drop(columns="tick_volume")))
    assert all(np.isfinite(score.mse) and score.per_feature["volume"] == 0 for score in scores.values())

"""Simple forecasts that a net has to beat."""

import numpy as np

from neuronet.device.tensor import Doubles, Integers
from neuronet.market.clock import DAY
from neuronet.market.ridge import Blocks, best_ridge
from neuronet.market.task import ForecastTask, Score

# Fixed, so that nets with different histories meet the same baseline.
RIDGE_BARS = 12
PENALTIES = (0.1, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000)

_BLOCK_SAMPLES = 8192


def baselines(task: ForecastTask, samples: Integers | None = None) -> dict[str, Score]:
    """Scores of the training `mean`, the `last_bar` repeated, and `ridge` regression; by default, on the test."""
    t = task.test if samples is None else samples
    shape = (len(t), task.horizon, len(task.names))
    forecasts = {
        "mean": np.broadcast_to(0.0, shape),
        "last_bar": np.broadcast_to(task.standardised(t, np.array([0])), shape),
    }
    if len(task.fit):
        weights, bias = best_ridge(_blocks(task, task.fit), _blocks(task, task.validation), PENALTIES, places=4)
        forecasts["ridge"] = _design(task, t) @ weights + bias
    return {name: task.score(forecast, t) for name, forecast in forecasts.items()}


def _blocks(task: ForecastTask, t: Integers) -> Blocks:
    for block in np.split(t, range(_BLOCK_SAMPLES, len(t), _BLOCK_SAMPLES)):
        yield _design(task, block), task.targets(block).astype(np.float64)


def _design(task: ForecastTask, t: Integers) -> Doubles:
    """The standardised recent bars, and the hour and weekday, one-hot."""
    # A user's column may be blank just before the bars that a net with a shorter history reads.
    window = np.nan_to_num(task.standardised(t, -np.arange(RIDGE_BARS))).reshape(len(t), -1)
    day, second = np.divmod(task.times[t], DAY)
    return np.column_stack([window, np.eye(24)[second // 3600], np.eye(7)[day % 7]])

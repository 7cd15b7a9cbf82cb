"""Feeds bars to an encoder in the way that its quirks ask for."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from neuronet.device.tensor import Floats, Integers
from neuronet.errors import NeuroNetError
from neuronet.market.features import FeatureSeries
from neuronet.market.task import CLOCK_PERIOD, ForecastTask
from neuronet.net import Net

_TIMED = ("Mamba4CastEmbeding", "TSPositionEncoder")
_AT_ONCE = 2048  # bars, so that memory does not grow with the period

Samples = Integers


def history_of(encoder: Net, names: tuple[str, ...]) -> int:
    history, rest = divmod(encoder.sizes[0], len(names))
    if rest or encoder.second_size not in (0, history):
        raise NeuroNetError(
            f"The encoder takes {encoder.sizes[0]} inputs and {encoder.second_size} times, which does not fit bars of "
            f"{len(names)} features with one time each. Give the features that it was made for."
        )
    return history


def series_for(encoder: Net, bars: pd.DataFrame, names: tuple[str, ...]) -> FeatureSeries:
    return FeatureSeries.of(bars, names, history_of(encoder, names), "live_inputs" in encoder.quirks)


def inputs_for(encoder: Net, series: FeatureSeries, t: Samples) -> tuple[Floats, Floats]:
    """The first and the second input."""
    periods = [period for layer in encoder.descriptions if layer.name in _TIMED for period in layer.windows]
    period = math.lcm(*periods) if periods else CLOCK_PERIOD
    return series.inputs(t), series.clock(t, None if "raw_time" in encoder.quirks or period >= 2**32 else period)


def encoded(
    encoder: Net, series: FeatureSeries, t: Samples, head: Net | None = None
) -> Iterator[tuple[Samples, Floats]]:
    """Pieces of the consecutive samples `t` with their outputs, from nets that are cleared and then warmed up."""
    for net in (encoder, head) if head else (encoder,):
        net.Clear()
    warm = series.warmed_up(t[0], t[0])
    for part in (warm, *np.split(t, range(_AT_ONCE, len(t), _AT_ONCE))):
        outputs = encoder.run(*inputs_for(encoder, series, part), head=head)
        if part is not warm:
            yield part, outputs


def forecast(encoder: Net, head: Net, task: ForecastTask, t: Samples) -> Floats:
    return np.concatenate([outputs for _, outputs in encoded(encoder, task, t, head)])

"""The page's sections on how the nets were trained."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neuronet.trading.report.blocks import GREEN, GREY, PURPLE, RED, Report, Section, Table, figure, label, legend


def forecast_headline(forecast: Report) -> dict[str, str]:
    errors = {"Forecast error": forecast["mse"], **forecast.get("baselines", {})}
    return {label(name).capitalize(): f"{error:.3f}" for name, error in errors.items()}


def _forecast_sentence(forecast: Report) -> str:
    sentence = f"The forecast's mean squared error on the test period is {forecast['mse']:.3f}"
    if not (baselines := forecast.get("baselines")):
        return sentence + "."
    best = min(baselines, key=baselines.get)
    relation = "lower than" if forecast["mse"] < baselines[best] else "no lower than"
    return f"{sentence}, {relation} that of the best simple baseline, {label(best)}, at {baselines[best]:.3f}."


def training_sections(report: Report) -> list[Section]:
    forecast, blocks = report.get("forecast") or {}, list[str | Table | Figure]()
    if "mse" in forecast:
        blocks.append(_forecast_sentence(forecast))
    if report.get("epochs"):
        kept, baselines = forecast.get("best_epoch"), forecast.get("validation_baselines", {})
        blocks.append(epochs_chart("Mean squared error", report["epochs"], kept, baselines))
    if "mse" in forecast:
        errors = {"this model": forecast["mse"], **forecast.get("baselines", {})}
        for heading, values in (("On the test period", errors), ("By feature", forecast.get("per_feature"))):
            if values:
                blocks.append(Table([heading, "Error"], [[label(name), f"{x:.3f}"] for name, x in values.items()]))
    curves = {name: series for name, series in (report.get("curves") or {}).items() if any(series.values())}
    return [
        Section("Forecast", blocks),
        Section("Learning to trade", [_curves_chart(curves, len(report.get("epochs", ())))] if curves else []),
    ]


def epochs_chart(title: str, epochs: Sequence[Report], best: int | None, baselines: Mapping[str, float]) -> Figure:
    """`baselines` are those of the validation period, since only they compare with its curve."""
    chart, axes = figure(height=3.2)
    chart.set_label(f"{title} by epoch")
    for name in ("train", "validation"):
        axes.plot([epoch["number"] for epoch in epochs], [epoch.get(name) for epoch in epochs], ".-", label=name)
    if best:
        axes.axvline(best, color=GREY, linewidth=0.8, label="epoch kept")
    for (name, error), colour in zip(baselines.items(), (GREY, RED, GREEN, PURPLE), strict=False):
        axes.axhline(error, color=colour, linestyle="--", linewidth=1, label=label(name))
    axes.set(title=title, xlabel="Epoch; baselines on the validation period" if baselines else "Epoch")
    _whole_ticks(axes)
    legend(axes)
    return chart


def _curves_chart(curves: Mapping[str, Mapping[str, Sequence[float]]], epochs: int) -> Figure:
    """Side by side. A curve that is shorter than the training is of its last epochs."""
    chart, row = figure(1, len(curves), height=2.7, squeeze=False)
    chart.set_label(f"Learning curves: {', '.join(curves)}")
    for axes, (title, series) in zip(row.flat, curves.items(), strict=True):
        for name, values in series.items():
            numbers = max(epochs - len(values), 0) + 1 + np.arange(len(values))
            axes.plot(numbers, values, ".-" if len(values) < 50 else "-", label=label(name))
        axes.set(title=title, xlabel="Epoch")
        _whole_ticks(axes)
        axes.legend(frameon=False, fontsize=9)
    return chart


def _whole_ticks(axes: Any) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

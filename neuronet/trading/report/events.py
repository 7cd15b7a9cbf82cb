"""The report's sections on events, the estimated flow and the loss."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.market.clock import DAY
from neuronet.market.event_task import HORIZON, EventTask
from neuronet.trading.report.blocks import BLUE, GREY, RED, Report, Section, Table, figure, label, legend
from neuronet.trading.report.training import epochs_chart

_MEASURES = {
    "flow_and_last_move": "Correlation of the flow with the move just made",
    "flow_and_next_move": "Correlation of the flow with the next segment's move",
    "flow_and_planted_drift": "Correlation of the flow with the planted drift",
    "accuracy": "Share of the classes that are right",
    "majority_accuracy": "The same for always naming the commonest class of the training",
    "collapsed": "The embeddings have collapsed, so that the net says the same everywhere",
}


def event_sections(
    task: EventTask, report: Report, k: Integers, flow: Floats | None, forecast: Doubles
) -> list[Section]:
    """`k` are the segments to draw, and `flow` is theirs."""
    found, scores, encoding = report["events"], report["forecast"], task.encoding
    days, loss = len(task.test) * encoding.seconds / DAY, report["settings"]["loss"]
    rows = {"this model": scores, **scores["baseline_scores"]}
    tables = [
        Table(
            ["Forecast", "Mean squared error", "Mean absolute error", "Correlation"],
            [[label(name), each["mse"], each["mae"], each["correlation"]] for name, each in rows.items()],
        )
    ]
    if measures := [[text, found[name]] for name, text in _MEASURES.items() if name in found]:
        tables.append(Table(["On the test period", ""], measures))
    if errors := found.get("error_by_pass"):
        tables.append(Table(["Refinement", "Mean absolute error"], list(enumerate(errors, 1))))
    return [
        Section(
            "Events and flow",
            [
                f"An event is a move of the mid price by one level, {encoding.threshold:.2g} of it. A flow is in "
                f"levels a segment of {encoding.seconds:g} s. These are the first {len(k)} segments of the test.",
                _events_chart(task, k, flow, forecast),
                f"The forecast is of the mean move of the next {HORIZON} segments. Measuring the drift of the segment "
                f"just closed is not forecasting it. The test covers {days:.2g} days of open market"
                + (", which proves little." if days < 30 else "."),
                *tables,
            ],
        ),
        Section("Learning", [epochs_chart(loss[0].upper() + loss[1:], found["losses"], found["best_epoch"], {})]),
    ]


def _events_chart(task: EventTask, k: Integers, flow: Floats | None, forecast: Doubles) -> Figure:
    segments, edges = task.segments, np.arange(len(k) + 1)
    chart, (events, *middle, drift) = figure(2 + (flow is not None), height=5.5 if flow is None else 8.5, sharex=True)
    chart.set_label("The events, the estimated flow, and the forecast beside what came")
    shown, base = slice(segments.size[: k[0]].sum(), segments.size[: k[-1] + 1].sum()), segments.reference[k[0]]
    when = np.repeat(edges[:-1], segments.size[k]) + segments.time[shown] % segments.length / segments.length
    for sign, name, colour in ((1, "up", BLUE), (-1, "down", RED)):
        chosen = segments.polarity[shown] == sign
        events.scatter(when[chosen], segments.level[shown][chosen] - base, 3, colour, label=name, rasterized=True)
    events.set(title="Events", ylabel="Level")
    legend(events)

    if flow is not None:
        (axes,), visited = middle, segments.profile(k) > 0
        limit, cells = max(float(np.quantile(np.abs(flow[visited]), 0.98)), 1e-3), segments.cells
        offsets = np.arange(cells + 1) - (cells + 1) / 2
        mesh = axes.pcolormesh(
            edges,
            offsets,
            np.where(visited, flow, np.nan).T,
            cmap="coolwarm_r",
            vmin=-limit,
            vmax=limit,
            rasterized=True,
        )
        reached = np.flatnonzero(visited.any(0))
        axes.set(
            title="Estimated flow, in the cells that the price visited", ylabel="Levels from the segment's opening"
        )
        axes.set_ylim(offsets[reached[0]], offsets[reached[-1] + 1])
        chart.colorbar(mesh, ax=axes, label="Levels a segment", pad=0.01)

    drift.plot(edges[1:], task.target[k], color=GREY, label="what came")
    drift.plot(edges[1:], forecast[k], color=BLUE, label="forecast")
    drift.set(title=f"Drift over the next {HORIZON} segments", ylabel="Levels a segment", xlim=(0, len(k)))
    times = np.datetime_as_string(segments.start[k], "s")
    drift.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    drift.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: times[int(x)].replace("T", " ") if 0 <= x < len(k) else "")
    )
    legend(drift)
    return chart

"""The main job on ticks: encode, train, fit the head, score on later ticks, and report."""

import os
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from neuronet.arguments import checked_flag, whole_number
from neuronet.device.tensor import Doubles, Floats
from neuronet.files import FilePath, make_folder
from neuronet.market.event_task import HORIZON, EventTask, correlation, event_task
from neuronet.market.events import SEGMENT_SECONDS
from neuronet.market.periods import Period, as_period
from neuronet.market.reading.sources import PathOrFrame
from neuronet.market.synthetic_ticks import synthetic_ticks
from neuronet.market.ticks import tick_chunks
from neuronet.trading.event_forecast import HEAD, NET, EventForecaster, EventTrainer, net_outputs
from neuronet.trading.event_models import event_model
from neuronet.trading.runs.folder import chosen_folder, refuse_results, remove_run, write_forecast
from neuronet.trading.stages.ending import say_errors
from neuronet.trading.stages.job import Device, context_of
from neuronet.trading.watcher import Watcher

SYNTHETIC_MINUTES = 1440
DRAWN, _WARM_UP = 180, 64  # segments that the report shows, and that a recurrent net sees before them


def run_events(
    ticks: PathOrFrame | None = None,
    model: str | None = None,
    *,
    train: Period | str | None = None,
    test: Period | str | None = None,
    seed: int = 0,
    epochs: int | None = None,
    refine: int | None = None,
    segment: float = SEGMENT_SECONDS,
    out: FilePath | None = None,
    overwrite: bool = False,
    device: Device = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """`neuronet run --events`. Returns what it writes to report.json. With no ticks, they are synthetic."""
    started, watcher, seed = time.perf_counter(), Watcher.of(watcher), whole_number("seed", seed, 0)
    chosen, periods = event_model(model or "raft", passes=refine), (as_period(train), as_period(test))
    epochs = epochs if epochs is None else whole_number("epochs", epochs, 1)
    folder = chosen_folder(out, f"{chosen.name}-events")
    if not checked_flag("overwrite", overwrite):
        refuse_results(folder, (NET, HEAD))
    source = synthetic_ticks(SYNTHETIC_MINUTES, seed) if ticks is None else ticks
    task = event_task(list(tick_chunks(source, dayfirst=dayfirst, decimal=decimal)), *periods, segment, chosen.cells)
    data = Path(ticks).name if isinstance(ticks, str | os.PathLike) else "a DataFrame"
    data = f"synthetic ticks, seed {seed}" if ticks is None else data

    with context_of(device) as context:
        make_folder(folder)
        trainer = EventTrainer(context, chosen, task, seed)
        settings: dict[str, Any] = {"data": data, "synthetic": ticks is None, "seed": seed} | _settings(trainer, epochs)
        _introduce(watcher, settings, task)
        history = trainer.train(settings["epochs"], watcher)
        forecaster, readings = trainer.forecaster()
        forecast, flow = forecaster.head.run(readings)[:, 0].astype(np.float64), _drawn_flow(forecaster, task)
        remove_run(folder)  # only now, so that a run that fails loses nothing
        forecaster.net.save(folder / NET)
        forecaster.head.save(folder / HEAD)

    found = chosen.scores(task, readings)
    if ticks is None and "flow_and_last_move" in found:
        found["flow_and_planted_drift"] = correlation(readings[task.test, 0], _planted(task, seed))
    found |= {"best_epoch": min(history, key=lambda epoch: epoch.validation).number}
    report = {
        "settings": settings,
        "forecast": _forecast_scores(task, forecast),
        "events": found | {"losses": [asdict(epoch) for epoch in history]},
        "seconds": round(time.perf_counter() - started, 1),
    }
    page = _write(folder, task, report, forecast, flow)
    _conclude(watcher, report)
    watcher.say(f"Report: {page}")
    return report


def _settings(trainer: EventTrainer, epochs: int | None) -> dict[str, Any]:
    model, task = trainer.model, trainer.task
    return {
        "model": model.name,
        "events": True,
        "loss": model.loss_name,
        "refine": model.passes or None,
        "epochs": epochs or trainer.usual_epochs,
        "streams": trainer.streams,
        "train": str(task.train_period),
        "test": str(task.test_period),
        "horizon": HORIZON,
        "encoding": asdict(task.encoding),
        "device": trainer.context.description,
    }


def _write(folder: Path, task: EventTask, report: Mapping[str, Any], forecast: Doubles, flow: Floats | None) -> Path:
    from neuronet.trading.report import write_report
    from neuronet.trading.report.events import event_sections  # matplotlib is slow to import

    times = task.segments.start[task.test].astype(np.int64) / 1e9
    write_forecast(folder, time=times, forecast=forecast[task.test], target=task.target[task.test])
    return write_report(folder, report, sections=event_sections(task, report, task.test[:DRAWN], flow, forecast))


def _introduce(watcher: Watcher, settings: Mapping[str, Any], task: EventTask) -> None:
    segments = task.segments
    watcher.say(f"Device  {settings['device']}")
    watcher.say(f"Data    {settings['data']}")
    watcher.say(
        f"Events  {len(segments.level):,} in {len(segments):,} segments of {task.encoding.seconds:g} s; "
        f"a level is {task.encoding.threshold:.2g} of the price"
    )
    watcher.say(f"Train   {task.train_period}: {len(task.fit):,} segments to fit, {len(task.validation):,} to validate")
    watcher.say(f"Test    {task.test_period}: {len(task.test):,} segments")
    watcher.say(f"Model   {settings['model']}, with the {settings['loss']}")


def _drawn_flow(forecaster: EventForecaster, task: EventTask) -> Floats | None:
    drawn, model = task.test[:DRAWN], forecaster.model
    outputs = net_outputs(model, forecaster.net, task.segments, np.arange(drawn[0] - _WARM_UP, drawn[-1] + 1))
    forecaster.net.Clear()
    return model.flow(outputs[_WARM_UP:])


def _planted(task: EventTask, seed: int) -> Doubles:
    """The synthetic drift in the minute in which each test segment starts."""
    drift = synthetic_ticks(SYNTHETIC_MINUTES, seed)["drift"].resample("1min").first()
    return np.asarray(drift.reindex(task.segments.start[task.test], method="ffill"), np.float64)


def _forecast_scores(task: EventTask, forecast: Doubles) -> dict[str, Any]:
    others = {name: task.score(each) for name, each in task.baselines().items()}
    parts = {"fit": task.fit, "validation": task.validation, "test": task.test}
    return task.score(forecast) | {
        "baselines": {name: score["mse"] for name, score in others.items()},
        "baseline_scores": others,
        "samples": {name: len(task.scored(part)) for name, part in parts.items()},
    }


def _conclude(watcher: Watcher, report: Mapping[str, Any]) -> None:
    say_errors(watcher, report, f"Mean squared error of the drift over the next {HORIZON} segments,")
    if (measured := report["events"].get("flow_and_last_move")) is not None:
        watcher.say(f"The flow correlates {measured:.2f} with the move just made. That is measuring, not forecasting.")
    if report["events"].get("collapsed"):
        watcher.say("The embeddings have collapsed: the net found nothing that tells the classes apart.")

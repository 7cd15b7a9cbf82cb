"""`neuronet run`: the main job."""

import time
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from neuronet import presets
from neuronet.cli.progress import TrainingProgress
from neuronet.device.context import Context
from neuronet.errors import Diverged
from neuronet.market.bars import read_bars
from neuronet.market.baselines import baselines
from neuronet.market.features import FEATURES
from neuronet.market.periods import parse_period
from neuronet.market.synthetic import synthetic_bars
from neuronet.market.task import ForecastTask, Score, forecast_task
from neuronet.series import stream_order
from neuronet.trading import results
from neuronet.trading.forecast import STREAMS, Epoch, Forecaster

SYNTHETIC_BARS = 13000
_PERIOD = "Inclusive dates, as in {}. Default: the bars {}."


def run(
    file: Annotated[
        Path | None, Argument(help="Bars, as MetaTrader exports them. Default: a synthetic market.")
    ] = None,
    model: Annotated[
        str | None, Option(help=f"One of {', '.join(presets.NAMES)}. Default: raft with a file, raft-small without.")
    ] = None,
    train: Annotated[str | None, Option(help=_PERIOD.format("2024-01-01:2025-06-30", "before the test"))] = None,
    test: Annotated[
        str | None, Option(help=_PERIOD.format("2025-07-01:2025-09-30", "after --train, or the last 15%"))
    ] = None,
    seed: Annotated[int, Option(min=0, help="Of the weights, the training noise and the synthetic market.")] = 0,
    epochs: Annotated[
        int | None,
        Option(
            min=1,
            help="Passes over the training bars; the rate falls to 0 over them. Default: 16, or 8 if deep.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Folder for the results. Default: a new one under runs.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run's results in that folder.")] = False,
    forecast_only: Annotated[
        bool, Option("--forecast-only", help="Stop after the forecast, which is so far the only stage.")
    ] = False,
    stfs_views: Annotated[bool, Option(help="Also train the head's four masked views, as the articles do.")] = False,
    device: Annotated[str | None, Option(help="cpu, gpu or part of a name. Default: the best.")] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read dates such as 01/02/2024.")
    ] = None,
    decimal: Annotated[str | None, Option(help="The file's decimal mark, where it is ambiguous: . or ,")] = None,
) -> None:
    """Train an encoder to forecast the next bars, and score it on a held-out period beside simple baselines."""
    started, console = time.perf_counter(), Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    name = (model or ("raft" if file else "raft-small")).lower()
    preset = presets.preset(name)
    preset = replace(preset, training=replace(preset.training, stfs_views=stfs_views))
    epochs = epochs or preset.epochs
    periods = [None if text is None else parse_period(text) for text in (train, test)]
    bars = read_bars(file, dayfirst=day_first, decimal=decimal) if file else synthetic_bars(SYNTHETIC_BARS, seed)
    task = forecast_task(bars, periods[0], periods[1], preset.history, preset.horizon)
    data = str(file) if file else f"synthetic market, seed {seed}"
    folder = out or Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")

    with Context(device) as context:
        results.prepare(folder, overwrite)
        console.print(f"Device  {context.description}")
        console.print(f"Data    {data}" + ("" if file else " (not real prices)"))
        console.print(
            f"Train   {task.train_period}: {len(task.fit):,} samples to fit, {len(task.validation):,} to validate"
        )
        console.print(f"Test    {task.test_period}: {len(task.test):,} samples")
        forecaster = Forecaster(context, preset, task, seed)
        console.print(f"Model   {name}. A first run on a device compiles the kernels, which takes some seconds.")
        with TrainingProgress(console, epochs, stream_order(task.fit.shape, STREAMS).size) as progress:
            best = _train(forecaster, epochs, progress, folder)
        forecast = forecaster.forecast(task.test)
        score, others = task.score(forecast, task.test), baselines(task)
        settings = {"data": data, "synthetic": not file, "model": name, "seed": seed, "epochs": epochs}
        settings |= {
            "train": str(task.train_period),
            "test": str(task.test_period),
            "streams": STREAMS,
            "training": asdict(preset.training),
        }
        report = {
            "settings": settings | {"device": context.description},
            "forecast": _forecast_report(task, score, others)
            | {"best_epoch": best.number, "validation_mse": best.validation},
            "epochs": [asdict(epoch) for epoch in progress.epochs],
            "seconds": round(time.perf_counter() - started, 1),
        }
        results.write(folder, forecaster, forecast, report)

    console.print(f"\nMean squared error on the {'' if file else 'synthetic '}test period (lower is better)")
    for label, each in {f"{name}, epoch {best.number}": score, **others}.items():
        console.print(f"  {label.replace('_', ' '):<32}{each.mse:.3f}")
    if not forecast_only:
        console.print("The run ends with the forecast: this version does not trade.")
    console.print(f"Results: {folder / results.REPORT}")


def _train(forecaster: Forecaster, epochs: int, progress: TrainingProgress, folder: Path) -> Epoch:
    try:
        return forecaster.train(epochs, progress.advance, progress.finish_epoch)
    except Diverged as error:
        if forecaster.best is None:
            raise Diverged(f"{error} No epoch had finished, so no model was saved.") from None
        results.write_models(folder, forecaster)
        raise Diverged(f"{error} The best models so far, of epoch {forecaster.best.number}, are in {folder}.") from None


def _forecast_report(task: ForecastTask, score: Score, others: dict[str, Score]) -> dict[str, Any]:
    return asdict(score) | {
        "baselines": {name: other.mse for name, other in others.items()},
        "samples": {"fit": len(task.fit), "validation": len(task.validation), "test": len(task.test)},
        # The head's outputs are standardised; these turn them back into the features' units.
        "feature_mean": dict(zip(FEATURES, task.mean.tolist(), strict=True)),
        "feature_deviation": dict(zip(FEATURES, task.std.tolist(), strict=True)),
    }

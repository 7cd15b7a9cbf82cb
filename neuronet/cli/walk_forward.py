"""`neuronet walk-forward`: the main job over folds and seeds."""

from typing import Annotated

from typer import Option

from neuronet.cli.options import TermOptions, option_groups
from neuronet.cli.progress import ConsoleWatcher
from neuronet.cli.stage_options import (
    File,
    Finer,
    ForecastOnly,
    ModelOptions,
    PlaceOptions,
    ReadOptions,
    Seed,
    shared_arguments,
)
from neuronet.trading.stages import walk_forward as walking
from neuronet.trading.stages.ending import say_outcome


@option_groups
def walk_forward(
    file: File = None,
    train: Annotated[
        str | None, Option(help="The first fold's training dates. Default: the bars before the test.")
    ] = None,
    test: Annotated[
        str | None, Option(help="The dates that the folds share out. Default: those after --train, or the last 40%.")
    ] = None,
    folds: Annotated[int, Option(min=1, help="Parts of the test period, each with nets trained on earlier bars.")] = 4,
    seeds: Annotated[int, Option(min=1, help="Runs of each fold, with seeds counted from --seed.")] = 1,
    seed: Seed = 0,
    gap: Annotated[int | None, Option(min=0, help="Bars between training and test. Default: the horizon.")] = None,
    rolling: Annotated[
        bool, Option("--rolling", help="Move the start of training too, where by default the period grows.")
    ] = False,
    scheduler: Annotated[
        str | None, Option(help="The address of a Dask scheduler, whose workers do the runs. Default: run here.")
    ] = None,
    forecast_only: ForecastOnly = False,
    finer: Finer = None,
    *,
    place: PlaceOptions,
    nets: ModelOptions,
    reading: ReadOptions,
    terms: TermOptions,
) -> None:
    """Train and test on successive periods, and pool the results. Runs that have finished in --out are not repeated."""
    settings = nets.settings(train=train, test=test, seed=seed, forecast_only=forecast_only)
    with ConsoleWatcher() as watcher:
        options = shared_arguments(place, terms, watcher, folds=folds, seeds=seeds, gap=gap, rolling=rolling)
        outcome = walking.walk_forward(reading.data(file), scheduler=scheduler, finer=finer, **options, **settings)
        say_outcome(watcher, outcome)

"""`neuronet run`, the main job, and its three stages alone."""

from typing import Annotated

from typer import Option

from neuronet.cli.events import EventOptions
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
    StartOptions,
    Test,
    Train,
    shared_arguments,
)
from neuronet.trading.stages import protocol
from neuronet.trading.stages.ending import say_outcome


@option_groups
def run(
    file: File = None,
    train: Train = None,
    test: Test = None,
    seed: Seed = 0,
    forecast_only: ForecastOnly = False,
    finer: Finer = None,
    *,
    place: PlaceOptions,
    nets: ModelOptions,
    saved: StartOptions,
    reading: ReadOptions,
    terms: TermOptions,
    ticks: EventOptions,
) -> None:
    """Train, fine-tune by trading, test on later bars, and write a report."""
    if ticks.events:
        ticks.run(file, {"train": train, "test": test, "seed": seed}, place, nets, reading, saved, terms, finer=finer)
        return
    settings = nets.settings(train=train, test=test, seed=seed, forecast_only=forecast_only)
    with ConsoleWatcher() as watcher:
        options = shared_arguments(place, terms, watcher, start=saved.models())
        say_outcome(watcher, protocol.run(reading.data(file), finer=finer, **options, **settings))


@option_groups
def study(
    file: File = None,
    train: Train = None,
    test: Test = None,
    seed: Seed = 0,
    forecast_only: ForecastOnly = False,
    *,
    place: PlaceOptions,
    nets: ModelOptions,
    saved: StartOptions,
    reading: ReadOptions,
    terms: TermOptions,
) -> None:
    """Train the encoder, head, actor and critic, new or --from saved ones. The test period is only set aside."""
    settings = nets.settings(train=train, test=test, seed=seed, forecast_only=forecast_only)
    with ConsoleWatcher() as watcher:
        options = shared_arguments(place, terms, watcher, start=saved.models())
        watcher.say(f"Models: {protocol.study(reading.data(file), **options, **settings)}")


@option_groups
def study_online(
    file: File = None,
    period: Annotated[
        str | None, Option("--period", "--train", help="Dates to trade. Default: the last 15% of the training period.")
    ] = None,
    *,
    place: PlaceOptions,
    saved: StartOptions,
    reading: ReadOptions,
    terms: TermOptions,
) -> None:
    """Fine-tune a saved actor and critic by trading, bar by bar. Give a run's folder as --out or --from."""
    with ConsoleWatcher() as watcher:
        options = shared_arguments(place, terms, watcher, start=saved.models(place.out))
        watcher.say(f"Models: {protocol.study_online(reading.data(file), period=period, **options)}")


@option_groups
def test(
    file: File = None,
    period: Annotated[
        str | None, Option("--test", "--period", help="Dates to trade. Default: the run's own, or the last 15%.")
    ] = None,
    finer: Finer = None,
    *,
    place: PlaceOptions,
    saved: StartOptions,
    reading: ReadOptions,
    terms: TermOptions,
) -> None:
    """Trade with frozen nets, and write the report. Give a run's folder as --out or --from."""
    with ConsoleWatcher() as watcher:
        options = shared_arguments(place, terms, watcher, start=saved.models(place.out))
        say_outcome(watcher, protocol.test(reading.data(file), period=period, finer=finer, **options))

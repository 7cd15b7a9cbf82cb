"""`neuronet run`, the main job, and its three stages alone."""

from dataclasses import asdict
from typing import Annotated, Any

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
)
from neuronet.trading.stages import protocol
from neuronet.trading.stages.testing import Outcome
from neuronet.trading.watcher import Watcher, say_errors, tested_on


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
        show(protocol.run(reading.data(file), finer=finer, **options, **settings), watcher)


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
        show(protocol.test(reading.data(file), period=period, finer=finer, **options), watcher)


def shared_arguments(place: PlaceOptions, terms: TermOptions, watcher: Watcher, **more: Any) -> dict[str, Any]:
    return asdict(place) | {"terms": asdict(terms), "watcher": watcher} | more


def show(outcome: Outcome, watcher: Watcher) -> None:
    report, say = outcome.report, watcher.say
    if "mse" in report.get("forecast", {}):
        say_errors(watcher, report, "The forecast's mean squared error")
    if trading := report.get("trading"):
        factor = trading["profit_factor"]
        say(f"\nTrading {tested_on(report)}")
        say(f"  {'net profit':<24}{trading['net_profit']:>+10,.2f}")
        say(f"  {'trades':<24}{trading['trades']:>10,}")
        say(f"  {'profit factor':<24}{'none' if factor is None else format(factor, '.2f'):>10}")
        say(trading["luck"]["sentence"])
    say(f"Report: {outcome.page}")

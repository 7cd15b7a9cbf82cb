"""The articles' protocol: `run`, and its stages `study`, `study_online` and `test` alone.

Each works in a folder, `out`. Called again with the same arguments after an interruption, it resumes there.
`bars` is a file of bars or ticks, or a DataFrame. `terms` is a Terms, or a dict of those that differ from the symbol's.
`device` is a Context, or what `Context()` takes. `start` names saved models: a folder, a file or a `Models`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from neuronet.arguments import checked_flag
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath
from neuronet.market.bars import BarSource
from neuronet.market.periods import Period, as_period
from neuronet.trading.recipe import Recipe
from neuronet.trading.runs.data import Data
from neuronet.trading.runs.saved import Models, Saved
from neuronet.trading.stages.ending import Outcome
from neuronet.trading.stages.job import Device, Job, context_of
from neuronet.trading.stages.online import online_stage
from neuronet.trading.stages.study import study_stage
from neuronet.trading.stages.testing import test_stage
from neuronet.trading.symbols import GivenTerms, given_terms
from neuronet.trading.watcher import Watcher

Bars = BarSource | Data | None
Start = Models | FilePath | None


def run(
    bars: Bars = None,
    *,
    out: FilePath | None = None,
    overwrite: bool = False,
    start: Start = None,
    terms: GivenTerms = None,
    finer: BarSource | None = None,
    device: Device = None,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Outcome:
    """All three stages. `settings` are the fields of `Recipe`. With no bars, a synthetic market."""
    recipe = Recipe.of(settings)
    with _job(bars, out, overwrite, terms, device, watcher) as job:
        tester_bars = job.data.finer_bars(finer)
        folder = study_stage(job, recipe, _saved(start), in_run=True)
        later = replace(job, out=folder.path, overwrite=False)
        if not recipe.forecast_only:
            online_stage(later, folder.saved, None, may_be_done=True)
        return test_stage(later, Saved.find(folder.path), None, tester_bars)


def study(
    bars: Bars = None,
    *,
    out: FilePath | None = None,
    overwrite: bool = False,
    start: Start = None,
    terms: GivenTerms = None,
    device: Device = None,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Path:
    """Trains the encoder, head, actor and critic, new or from `start`. Returns the folder."""
    recipe = Recipe.of(settings)
    with _job(bars, out, overwrite, terms, device, watcher) as job:
        return study_stage(job, recipe, _saved(start)).path


def study_online(
    bars: Bars = None,
    *,
    start: Start = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    period: Period | str | None = None,
    terms: GivenTerms = None,
    device: Device = None,
    watcher: Watcher | None = None,
) -> Path:
    """Fine-tunes the actor and critic by trading `period`, by default the last 15% of the training period.

    The models are those in `start`, or else in `out`. With no bars, those that they were trained on.
    """
    source, chosen = _source(start, out), as_period(period)
    with _job(bars, out, overwrite, terms, device, watcher) as job:
        return online_stage(job, source, chosen).path


def test(
    bars: Bars = None,
    *,
    start: Start = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    period: Period | str | None = None,
    terms: GivenTerms = None,
    finer: BarSource | None = None,
    device: Device = None,
    watcher: Watcher | None = None,
) -> Outcome:
    """Trades `period`, by default the run's own test period, with frozen nets, and writes the report.

    The models are those in `start`, or else in `out`. With no bars, those that they were trained on.
    """
    source, chosen = _source(start, out), as_period(period)
    with _job(bars, out, overwrite, terms, device, watcher) as job:
        return test_stage(job, source, chosen, job.data.finer_bars(finer))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it wherever it is imported


@contextmanager
def _job(
    bars: Bars, out: FilePath | None, overwrite: bool, terms: GivenTerms, device: Device, watcher: Watcher | None
) -> Iterator[Job]:
    given, watcher, overwrite = given_terms(terms), Watcher.of(watcher), checked_flag("overwrite", overwrite)
    with context_of(device) as context:
        watcher.say(f"Device  {context.description}")
        yield Job(context, watcher, Data.of(bars), given, out, overwrite)


def _saved(start: Start) -> Saved | None:
    return None if start is None else Saved.find(start)


def _source(start: Start, out: FilePath | None) -> Saved:
    if (saved := _saved(out if start is None else start)) is None:
        raise NeuroNetError("Name the saved models: --from FOLDER, or start= in Python.")
    return saved

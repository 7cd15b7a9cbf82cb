"""The whole protocol over several folds and seeds, with one pooled report."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import Any

from neuronet.arguments import checked_flag, require_type, whole_number
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, make_folder, reading, replacing
from neuronet.market.bars import BarSource
from neuronet.market.features import FeatureSeries
from neuronet.market.folds import Fold, choose_folds
from neuronet.market.periods import as_period
from neuronet.market.task import least_bars, timeline
from neuronet.presets import HORIZON
from neuronet.trading.outcome import Result, pool
from neuronet.trading.recipe import Recipe
from neuronet.trading.runs.data import Data
from neuronet.trading.runs.fingerprints import bars_fingerprint, fingerprint
from neuronet.trading.runs.folder import (
    FIGURES,
    RESULT,
    TEST_FILES,
    chosen_folder,
    read_figures,
    refuse_results,
    remove_files,
    remove_run,
)
from neuronet.trading.stages import protocol
from neuronet.trading.stages.cluster import run_on_cluster
from neuronet.trading.stages.ending import Outcome, reported
from neuronet.trading.stages.job import Device
from neuronet.trading.symbols import GivenTerms, given_terms, terms_for
from neuronet.trading.watcher import Watcher

PLAN = "walk-forward.json"
MOST_RUNS = 10000
_OF_ONE_RUN = ("seed", "train", "test", "online", "device", "full_lot", "lot_stretch", "tp_range", "sl_range")


def walk_forward(
    bars: protocol.Bars = None,
    *,
    folds: int = 4,
    seeds: int = 1,
    gap: int | None = None,
    rolling: bool = False,
    scheduler: str | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    terms: GivenTerms = None,
    finer: BarSource | None = None,
    device: Device = None,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Outcome:
    """`run` for each of `folds` parts of the test period and each of `seeds` seeds, counted from `seed`.

    `train` is the first fold's training period. Later ones are longer, or with `rolling` as long. `gap` bars, by
    default the horizon, lie between training and test. Runs go to the Dask cluster at `scheduler`, if there is one.
    Those that have finished in `out` are not repeated.
    """
    watcher, data, recipe = Watcher.of(watcher), Data.of(bars), Recipe.of(settings)
    overwrite, rolling = checked_flag("overwrite", overwrite), checked_flag("rolling", rolling)
    require_type("The scheduler", scheduler, (str, type(None)), "an address such as tcp://127.0.0.1:8786")
    if whole_number("folds", folds, 1) * whole_number("seeds", seeds, 1) > MOST_RUNS:
        raise NeuroNetError(f"{folds} folds with {seeds} seeds are too many runs. Ask for at most {MOST_RUNS:,}.")
    if scheduler and not isinstance(device, str | None):
        raise NeuroNetError("A Context cannot go to a cluster. Give the device's name, such as 'gpu'.")
    recipe = recipe.with_model_for(data)
    label, recipe = recipe.label, recipe.self_contained()
    data = replace(data, seed=recipe.seed if data.source is None else 0).read(recipe.names())
    assert data.bars is not None
    watcher.say(data.notice)
    horizon = recipe.horizon or HORIZON
    gap = horizon if gap is None else whole_number("gap", gap, 0)
    line = timeline(FeatureSeries.of(data.bars, recipe.names(), recipe.history or 1, False))
    periods = as_period(recipe.train), as_period(recipe.test)
    parts = choose_folds(line, *periods, folds, gap, rolling, least_bars(horizon))
    given = given_terms(terms)
    finer_bars = data.finer_bars(finer)

    own = {name: value for name, value in vars(recipe).items() if name not in ("train", "test", "seed")}
    plan = own | {
        "model": fingerprint(repr(recipe.model).encode()),
        "folds": [list(map(str, fold)) for fold in parts],
        "bars": bars_fingerprint(data.bars.iloc[: parts[-1].test.bars(line.times).stop]),
        "finer": None if finer_bars is None else bars_fingerprint(finer_bars),
        "terms": asdict(terms_for(data.bars, data.symbol_hint, **given)),
    }
    folder = _prepare(chosen_folder(out, f"{label}-walk-forward"), plan, overwrite)
    watcher.working_in(folder)
    runs = {
        folder / f"fold-{number}-seed-{seed}": {"train": fold.train, "test": fold.test, "seed": seed}
        for number, fold in enumerate(parts, 1)
        for seed in range(recipe.seed, recipe.seed + seeds)
    }
    left = {path: each for path, each in runs.items() if not (path / FIGURES).exists()}
    watcher.say(f"Runs    {len(runs)}, of which {len(runs) - len(left)} have finished")
    shared = own | {"bars": data, "terms": given, "finer": finer_bars, "device": device}
    finishing = run_on_cluster(scheduler, shared, left) if scheduler and left else _run_here(shared, left, watcher)
    for done, path in enumerate(finishing, len(runs) - len(left) + 1):
        watcher.say(f"Done    {path.name}, {done} of {len(runs)}")
    return _report(folder, list(runs), parts, {"model": label, "seeds": seeds, "gap": gap, "rolling": rolling})


def _prepare(folder: Path, plan: Mapping[str, Any], overwrite: bool) -> Path:
    text = json.dumps(plan, indent=2) + "\n"
    if not overwrite and (make_folder(folder) / PLAN).exists():
        with reading(folder / PLAN) as file:
            if file.read() == text.encode():
                return folder
    if not overwrite:
        refuse_results(folder, [PLAN, *(path.name for path in folder.glob("fold-*-seed-*"))])
    remove_files(make_folder(folder), [*TEST_FILES, PLAN])
    for path in folder.glob("fold-*-seed-*/"):
        remove_run(path)
    with replacing(folder / PLAN) as path:
        path.write_bytes(text.encode())
    return folder


def _run_here(shared: Mapping[str, Any], runs: Mapping[Path, Mapping[str, Any]], watcher: Watcher) -> Iterator[Path]:
    whole = watcher.folder
    for folder, own in runs.items():
        try:
            yield protocol.run(out=folder, watcher=watcher, **shared, **own).folder
        finally:
            watcher.folder = whole


def _report(folder: Path, runs: list[Path], folds: list[Fold], settings: Mapping[str, Any]) -> Outcome:
    reports, rows = [read_figures(path) for path in runs], []
    for place, each in enumerate(reports):
        row = {"fold": place // settings["seeds"] + 1} | {
            key: each["settings"][key] for key in ("seed", "train", "test")
        }
        trading = {key: each["trading"][key] for key in ("net_profit", "trades", "profit_factor") if "trading" in each}
        rows.append(row | {"forecast_mse": each["forecast"].get("mse")} | trading)
    scored = [each["forecast"] for each in reports if "mse" in each["forecast"]]
    common = {key: value for key, value in reports[0]["settings"].items() if key not in _OF_ONE_RUN}
    whole = {"folds": len(folds), "test": f"{folds[0].test.start.isoformat()}:{folds[-1].test.end.isoformat()}"}
    report: dict[str, Any] = {"settings": common | whole | dict(settings), "runs": rows}
    if scored:
        baselines = {name: mean(each["baselines"][name] for each in scored) for name in scored[0]["baselines"]}
        report["forecast"] = {"mse": mean(each["mse"] for each in scored), "baselines": baselines}
    result = pool([Result.load(path / RESULT) for path in runs]) if "trading" in reports[0] else None
    return reported(folder, report, result)

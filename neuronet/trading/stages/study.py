"""The first stage, from bars and a recipe to a folder of trained nets."""

import logging
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from neuronet.errors import Diverged
from neuronet.market.baselines import baselines
from neuronet.market.split import check_order
from neuronet.market.task import ForecastTask, forecast_task
from neuronet.net import Net
from neuronet.trading.learning import shaping
from neuronet.trading.learning.offline import STREAMS, Study
from neuronet.trading.learning.teacher import Teacher
from neuronet.trading.recipe import Recipe
from neuronet.trading.runs.fingerprints import bars_fingerprint, fingerprint
from neuronet.trading.runs.folder import RunFolder, chosen_folder
from neuronet.trading.runs.record import STUDY, Record
from neuronet.trading.runs.saved import Saved, file_names
from neuronet.trading.stages.job import Job


def study_stage(job: Job, recipe: Recipe, source: Saved | None, in_run: bool = False) -> RunFolder:
    """`in_run`, it may have been done before, and must leave bars to test on."""
    if source:
        job.find_data(source)
    elif job.data.source is None and job.data.bars is None:
        job.data = replace(job.data, seed=recipe.seed)
    recipe = recipe if source else recipe.with_model_for(job.data)
    names = recipe.names(source)
    bars = job.bars_for(source) if source and not recipe.features else job.read(names)
    preset, nets, new = recipe.nets(job.context, source)
    quirks = nets["encoder"].quirks
    task = forecast_task(
        bars,
        recipe.train,
        recipe.test,
        preset.history,
        preset.horizon,
        names,
        live_inputs="live_inputs" in quirks,
        test_share=job.data.test_share,
        needs_test=in_run,
    )
    training, fixes = task.train_period.bars(task.times), source.fixes if source else []
    for_metatrader = recipe.dialect or (source and source.files["encoder"].lower().endswith(".nnw"))
    settings = _settings(job, recipe, task, preset.epochs, nets["encoder"])
    record = job.new_record(
        bars,
        training,
        names,
        settings=settings,
        models=file_names(nets, preset.file_name if for_metatrader else None),
        revision=source.revision if source else None,
        fixes=fixes,
        inherited=[str(period) for period in source.record.learned] if source and source.record else [],
    )
    if in_run and task.test_period:
        for learned in record.learned:
            check_order(learned, task.test_period)
    if for_metatrader:
        _try_saving(record, nets)
    teacher = _teacher(bars, record, nets, new, task.horizon)
    work = _work(record, nets, bars.iloc[: training.stop], source)
    record.stages[STUDY] = {"job": work}
    folder = RunFolder.create(chosen_folder(job.out, recipe.label), record, job.overwrite, source)
    if folder.begin(STUDY, work, job.overwrite, in_run):
        _announce(job, folder, task)
        _train(job, folder, Study(nets, task, teacher, preset.epochs, recipe.seed))
    return folder


def _try_saving(record: Record, nets: dict[str, Net]) -> None:
    """So that nets which MetaTrader could not take are refused before they are trained."""
    log, mute = logging.getLogger("neuronet"), logging.Filter("nothing")  # it would warn that they are untrained
    log.addFilter(mute)
    try:
        with tempfile.TemporaryDirectory() as trial:
            Saved(Path(trial), record.models, record.revision, record.fixes, record).save(nets)
    finally:
        log.removeFilter(mute)


def _teacher(bars: pd.DataFrame, record: Record, nets: dict[str, Net], new: list[str], horizon: int) -> Teacher | None:
    """Also gives a new actor and critic their first values, which depend on its scale."""
    if "actor" not in nets:
        return None
    scale = record.scale(record.terms, nets["encoder"].quirks)
    if "actor" in new:
        shaping.start_actor(nets["actor"], scale)
    if "critic" in new:
        shaping.start_critic(nets["critic"])
    return Teacher(bars, record.terms, scale, horizon)


def _work(record: Record, nets: dict[str, Net], seen: pd.DataFrame, source: Saved | None) -> dict[str, Any]:
    """All that the result depends on. The file's name is not part of it."""
    layers = repr([net.descriptions for net in nets.values()]).encode()
    return {name: value for name, value in record.settings.items() if name != "data"} | {
        "period": record.settings["train"],
        "bars": bars_fingerprint(seen),
        "layers": fingerprint(layers),
        "terms": asdict(record.terms),
        "start": source.fingerprint() if source else None,
    }


def _settings(job: Job, recipe: Recipe, task: ForecastTask, epochs: int, encoder: Net) -> dict[str, Any]:
    return {
        "data": job.data.label,
        "synthetic": job.data.source is None,
        "model": recipe.label,
        "seed": recipe.seed,
        "epochs": epochs,
        "train": str(task.train_period),
        "test": str(task.test_period) if task.test_period else None,
        "history": task.history,
        "horizon": task.horizon,
        "features": list(task.names),
        "dialect": "mql5" if encoder.quirks else None,
        "refine": recipe.refine,
        "forecast_only": recipe.forecast_only,
        "streams": STREAMS,
        "training": asdict(encoder.training),
    }


def _announce(job: Job, folder: RunFolder, task: ForecastTask) -> None:
    say, record = job.watcher.say, folder.record
    job.watcher.working_in(folder.path)
    say(f"Train   {task.train_period}: {len(task.fit):,} samples to fit, {len(task.validation):,} to validate")
    if "volume" in task.names and not record.volumes:
        say("The bars have no volumes, so the nets learn without them.")
    say(f"Model   {record.settings['model']}. A first run on a device compiles the kernels, which takes some seconds.")


def _train(job: Job, folder: RunFolder, study: Study) -> None:
    try:
        study.train(folder.checkpoint, job.watcher)
    except Diverged as error:
        if not study.epochs:
            raise Diverged(f"{error} No epoch had finished, so no model was saved.") from None
        _finish(job, folder, study)
        raise Diverged(f"{error} The best models so far, of epoch {study.best.number}, are in {folder.path}.") from None
    _finish(job, folder, study)


def _finish(job: Job, folder: RunFolder, study: Study) -> None:
    task, best = study.task, study.best
    if best.actor:
        stretch = folder.record.settings["lot_stretch"] = round(study.embolden(), 2)
        if stretch > 1:
            job.watcher.say(
                f"The actor would hardly trade, so the differences of its lots are stretched {stretch} times."
            )
    else:  # an actor that has not learned must not be taken for one that has
        folder.record.models = {name: folder.record.models[name] for name in ("encoder", "head")}
    folder.saved.save({name: study.nets[name] for name in folder.record.models})
    forecast = {
        "best_epoch": best.number,
        "validation_mse": best.validation,
        "validation_baselines": {name: score.mse for name, score in baselines(task, task.validation).items()},
        "samples": {"fit": len(task.fit), "validation": len(task.validation)},
        # The head's outputs are standardised; these turn them back into the features' units.
        "feature_mean": dict(zip(task.names, task.mean.tolist(), strict=True)),
        "feature_deviation": dict(zip(task.names, task.std.tolist(), strict=True)),
    }
    folder.finish(STUDY, {"forecast": forecast, "epochs": [asdict(epoch) for epoch in study.epochs]})

"""The folder that a run fills, and the rules for resuming in it and for replacing what it holds."""

import glob
import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path, explaining, make_folder, reading, replacing
from neuronet.trading.runs.checkpoint import Checkpoint
from neuronet.trading.runs.record import RECORD, STAGES, TEST, Record, read_record
from neuronet.trading.runs.saved import Saved

TRADES, DECISIONS, PAGE, FIGURES = "trades.csv", "decisions.csv", "report.html", "report.json"
FORECAST, RESULT = "forecast.npz", "result.npz"
# The figures come first: they are written last, and say that the rest is whole.
TEST_FILES = (FIGURES, PAGE, TRADES, DECISIONS, FORECAST, RESULT)
OFFLINE = "offline"  # the folder that keeps the actor and critic as they were before StudyOnline
TUNED = ("actor", "critic")


def chosen_folder(out: FilePath | None, label: str) -> Path:
    """`out`, or else a name under `runs` that is not taken."""
    if out is not None:
        return as_path(out, "The folder")
    name = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    return next(path for n in count(1) if not (path := Path("runs", name + f"-{n}" * (n > 1))).exists())


def refuse_results(folder: Path, names: Iterable[str] = ()) -> None:
    """Raises if the folder holds a run, or any of these files."""
    with explaining(f"read {folder}"):
        for name in (*TEST_FILES, RECORD, *names):
            if (folder / name).exists():
                raise NeuroNetError(f"{folder} already holds {name}. Choose another --out, or pass --overwrite.")


def remove_files(folder: Path, names: Iterable[str]) -> None:
    with explaining(f"clear {folder}"):
        for name in names:
            (folder / name).unlink(missing_ok=True)


def remove_run(folder: Path) -> None:
    """Only the files that a run wrote."""
    models = []
    with suppress(NeuroNetError):  # a damaged record is a reason to overwrite
        models = _with_offline(read_record(folder).models)
    Checkpoint(folder).remove()
    remove_files(folder, (*TEST_FILES, RECORD, *models))


def read_figures(folder: Path) -> dict[str, Any]:
    try:
        with reading(folder / FIGURES) as file:
            return dict(json.load(file))
    except (ValueError, TypeError) as error:
        raise NeuroNetError(f"{folder / FIGURES} is damaged: {error}. Delete it to repeat that test.") from None


def write_forecast(folder: Path, **arrays: Any) -> None:
    with replacing(folder / FORECAST) as path, path.open("wb") as file:
        np.savez(file, **arrays)


class RunFolder:
    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record
        self.checkpoint = Checkpoint(self.path)

    @classmethod
    def create(cls, folder: Path, record: Record, overwrite: bool, source: Saved | None = None) -> "RunFolder":
        """The folder of a new run, or of the same one if that was begun before. `source` is only read."""
        with explaining(f"read {folder}"):
            is_source = source and folder.exists() and folder.samefile(source.folder)
            has_record = (folder / RECORD).exists()
        if is_source:
            raise NeuroNetError(f"{folder} holds the models to start from, which would be lost. Choose another --out.")
        if has_record and not overwrite and (earlier := read_record(folder)).origin == record.origin:
            return cls(folder, earlier)
        names = _with_offline(record.models)
        if not overwrite:
            refuse_results(folder, names)
        run = cls(make_folder(folder), record)
        remove_run(folder)
        remove_files(folder, names)
        record.write(folder)
        return run

    @property
    def saved(self) -> Saved:
        return Saved(self.path, self.record.models, self.record.revision, self.record.fixes, self.record)

    @property
    def offline(self) -> Saved:
        return replace(self.saved, folder=self.path / OFFLINE)

    def take(self, source: Saved, names: Iterable[str], folder: str = "") -> None:
        """Copies those of the nets that are not here yet."""
        target = make_folder(self.path / folder)
        for file in (source.files[name] for name in names):
            if not (target / file).exists():
                with replacing(target / file) as path:
                    shutil.copyfile(source.folder / file, path)

    def is_done(self, stage: str) -> bool:
        return (self.path / FIGURES).exists() if stage == TEST else self.record.results(stage) is not None

    def begin(self, stage: str, job: Mapping[str, Any], overwrite: bool, may_be_done: bool = False) -> bool:
        """Returns whether there is work to do. An unfinished stage with the same `job` keeps its checkpoint."""
        later = STAGES[STAGES.index(stage) + 1 :]
        job, earlier = json.loads(json.dumps([job, self.record.stages.get(stage, {}).get("job")]))  # as when saved
        if not overwrite:
            if earlier == job and self.is_done(stage) and may_be_done:
                return False
            if self.is_done(stage) or any(self.is_done(name) for name in later):
                raise NeuroNetError(
                    f"{self.path} already holds the results of {next(filter(self.is_done, (stage, *later)))}. "
                    "Choose another --out, or pass --overwrite."
                )
            if earlier and earlier != job:
                differing = ", ".join(name for name in job if job[name] != earlier.get(name))
                raise NeuroNetError(
                    f"{self.path} holds an unfinished {stage} that differs from this one in: {differing}. "
                    "Repeat its command to resume it, choose another --out, or pass --overwrite."
                )
        make_folder(self.path)
        for file in (self.path / name for name in (*TEST_FILES, RECORD, *_with_offline(self.record.models))):
            left_by_a_kill = file.parent.glob(f".{glob.escape(file.name)}.*.tmp")
            remove_files(file.parent, [path.name for path in left_by_a_kill])
        if overwrite or earlier != job:
            remove_files(self.path, TEST_FILES)
            self.checkpoint.remove()
            self.record.stages = {name: each for name, each in self.record.stages.items() if name not in later}
            self.record.stages[stage] = {"job": job}
            self.record.write(self.path)
        return True

    def finish(self, stage: str, results: dict[str, Any]) -> None:
        self.record.stages[stage]["results"] = results
        self.record.write(self.path)
        self.checkpoint.remove()


def _with_offline(models: Mapping[str, str]) -> list[str]:
    return [*models.values(), *(f"{OFFLINE}/{models[name]}" for name in TUNED if name in models)]

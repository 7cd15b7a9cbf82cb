"""The folder that a run fills."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neuronet.device.tensor import Floats
from neuronet.errors import NeuroNetError
from neuronet.files import replacing
from neuronet.trading.forecast import Forecaster

ENCODER, HEAD, FORECAST, REPORT = "encoder.h5", "stfs.h5", "forecast.npz", "report.json"


def prepare(folder: Path, overwrite: bool) -> None:
    """Fails now, not after the training, if the results could not be written."""
    try:
        earlier = [name for name in (ENCODER, HEAD, FORECAST, REPORT) if (folder / name).exists()]
        if earlier and not overwrite:
            raise NeuroNetError(f"{folder} already holds {earlier[0]}. Choose another --out, or pass --overwrite.")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise NeuroNetError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error


def write_models(folder: Path, forecaster: Forecaster) -> None:
    """Removes what an earlier run's models gave, so that the folder never mixes two runs."""
    for name in (REPORT, FORECAST):
        (folder / name).unlink(missing_ok=True)
    forecaster.encoder.save(folder / ENCODER)
    forecaster.head.save(folder / HEAD)


def write(folder: Path, forecaster: Forecaster, forecast: Floats, report: Mapping[str, Any]) -> None:
    """The report goes last, so a folder that has one is complete."""
    task = forecaster.task
    write_models(folder, forecaster)
    with replacing(folder / FORECAST) as path, path.open("wb") as file:
        np.savez(file, time=task.times[task.test], forecast=task.in_feature_units(forecast))
    with replacing(folder / REPORT) as path:
        path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

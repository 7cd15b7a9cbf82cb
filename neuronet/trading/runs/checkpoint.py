"""Saves a stage's nets and its place, so that a kill at any moment leaves a whole checkpoint."""

import json
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neuronet.errors import NeuroNetError
from neuronet.files import make_folder, reading, replacing
from neuronet.formats import Snapshot, read_hdf5, write_hdf5

FOLDER = "neuronet-checkpoint"
_INDEX = "index.json"
_PATIENCE = 20  # times as long as a save took is worked before the next, so saving costs 5% at most


class Checkpoint:
    """Nets go to new files first. Replacing the index, which names them, is the one step that counts."""

    def __init__(self, run_folder: Path) -> None:
        self._folder, self._next, self._number = run_folder / FOLDER, 0.0, 0
        self._written: dict[Snapshot, str] = {}

    def load(self) -> tuple[dict[str, Any], dict[str, Snapshot]]:
        """The state and the nets; both empty if nothing was saved."""
        if not (self._folder / _INDEX).exists():
            return {}, {}
        try:
            with reading(self._folder / _INDEX) as file:
                index = json.load(file)
            nets = {name: read_hdf5(self._folder / file) for name, file in index["files"].items()}
            self._number, self._written = index["number"], {nets[name]: index["files"][name] for name in nets}
            return index["state"], nets
        except (NeuroNetError, ValueError, KeyError, TypeError) as error:
            raise NeuroNetError(
                f"The checkpoint is damaged: {error} Delete {self._folder} to start this stage again."
            ) from error

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, state: Mapping[str, Any], nets: Mapping[str, Snapshot]) -> None:
        """A snapshot that the last save had too is not written again."""
        started, self._number = time.monotonic(), self._number + 1
        make_folder(self._folder)
        written = {snapshot: self._written[snapshot] for snapshot in nets.values() if snapshot in self._written}
        for name, snapshot in nets.items():
            if snapshot not in written:
                written[snapshot] = f"{name}-{self._number}.h5"
                write_hdf5(self._folder / written[snapshot], snapshot)
        index = {"number": self._number, "files": {name: written[nets[name]] for name in nets}, "state": state}
        with replacing(self._folder / _INDEX) as path:
            path.write_text(json.dumps(index), encoding="utf-8")
        for path in self._folder.iterdir():
            if path.name not in (_INDEX, *written.values()):
                path.unlink()
        self._written, now = written, time.monotonic()
        self._next = now + _PATIENCE * (now - started)

    def remove(self) -> None:
        (self._folder / _INDEX).unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)

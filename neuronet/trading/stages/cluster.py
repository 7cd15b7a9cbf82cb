"""Runs on a Dask cluster. A worker needs neuronet and a device, but none of this machine's files."""

import logging
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from neuronet.errors import NeuroNetError
from neuronet.files import make_folder, replacing
from neuronet.trading.runs.folder import FIGURES, remove_run
from neuronet.trading.stages import protocol

_CONNECT_SECONDS = 15
_ONE_AT_A_TIME = threading.Lock()  # a run fills the device, and the engine is not made for threads


class _Parcel:
    """Dask looks inside dicts and dataclasses for tasks, and takes them apart."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = dict(arguments)


def run_on_cluster(scheduler: str, shared: Mapping[str, Any], runs: Mapping[Path, Mapping[str, Any]]) -> Iterator[Path]:
    """Calls `protocol.run` with the `shared` arguments and each run's own. Yields its folder here, once that is filled.

    Dask gives the run of a worker that dies to another. A run that fails does not stop the rest.
    """
    try:
        import distributed
    except ImportError:
        raise NeuroNetError('--scheduler needs Dask. Install it with: python -m pip install "neuronet[dask]"') from None
    dask: Any = distributed
    try:
        client = dask.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NeuroNetError(
            f"Cannot reach a Dask scheduler at {scheduler}: {error}. Give the address that `dask scheduler` prints."
        ) from None
    with client:
        if not client.nthreads():
            logging.getLogger("neuronet").warning("%s has no worker yet. Waiting for `dask worker`.", scheduler)
        # A task, unlike scattered data, is computed again if the worker that held it dies.
        common = client.submit(_arguments, _Parcel(shared), pure=False)
        folders = {client.submit(_run, common, _Parcel(own), pure=False): folder for folder, own in runs.items()}
        failures = []
        for future in dask.as_completed(folders, loop=client.loop):
            folder = folders.pop(future)
            try:
                files = future.result()
            except NeuroNetError as error:
                failures.append(f"{folder.name}: {error}")
            except Exception as error:  # such as workers that keep dying, or a lost scheduler
                failures.append(f"{folder.name} failed on the cluster: {error!r}. See the workers' logs.")
            else:
                _store(folder, files)
                yield folder
            future.release()
    if failures:
        raise NeuroNetError(f"{failures[0]} Runs that failed: {len(failures)}; the others are kept.")


def _arguments(parcel: _Parcel) -> dict[str, Any]:
    return parcel.arguments


def _run(shared: Mapping[str, Any], own: _Parcel) -> dict[str, bytes]:
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as name:
        folder = protocol.run(out=name, **shared, **own.arguments).folder
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _store(folder: Path, files: Mapping[str, bytes]) -> None:
    remove_run(make_folder(folder))
    for name in sorted(files, key=FIGURES.__eq__):  # the figures last, as in any run
        target = (folder / name).resolve()
        if not target.is_relative_to(folder.resolve()):
            raise NeuroNetError(f"A worker sent the file {name!r}, which lies outside {folder}. Check the cluster.")
        make_folder(target.parent)
        with replacing(target) as path:
            path.write_bytes(files[name])

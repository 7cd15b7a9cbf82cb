"""From one model format to the other, without a device."""

import os
from collections.abc import Iterable

from neuronet.arguments import checked_flag
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path
from neuronet.formats import is_nnw, read_model, write_hdf5, write_nnw
from neuronet.formats.source import MODEL_SUFFIXES
from neuronet.library import quirk_names


def convert(
    source: FilePath,
    target: FilePath,
    *,
    revision: int | None = None,
    fixes: Iterable[str] = (),
    overwrite: bool = False,
) -> None:
    """Writes the model in `source` as `target`, whose name ends in .nnw, .h5 or .hdf5.

    `revision` and `fixes` describe the MQL5 library that saved, or will load, the .nnw file.
    """
    path, names = as_path(target, "The target"), quirk_names(fixes)
    suffix = path.suffix.lower()
    if suffix not in MODEL_SUFFIXES:
        raise NeuroNetError(f"The name {path} does not tell which format to write. End it in .h5 or .nnw.")
    if not checked_flag("overwrite", overwrite) and os.path.lexists(path):
        raise NeuroNetError(f"{path} exists. Choose another name, or pass --overwrite (in Python, overwrite=True).")
    if suffix != ".nnw":
        write_hdf5(path, read_model(source, revision, names))
        return
    # An HDF5 file's quirks are what its weights were trained with, so here the options cannot restate them.
    snapshot = read_model(source, revision, names) if is_nnw(source) else read_model(source)
    if revision and snapshot.origin and snapshot.origin.revision is None:
        snapshot = read_model(source, revision)
    write_nnw(path, snapshot, revision, names)

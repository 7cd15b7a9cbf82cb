"""Model files. Nothing here needs a device."""

from collections.abc import Iterable
from dataclasses import replace

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path
from neuronet.formats.hdf5 import SIGNATURE, read_hdf5, write_hdf5
from neuronet.formats.nnw import read_nnw, write_nnw
from neuronet.formats.nnw.parser import NO_SIGNATURE, SIGNATURE_SIZE, has_signature
from neuronet.formats.nnw.revisions import check_revision
from neuronet.formats.snapshot import Snapshot
from neuronet.formats.source import first_bytes
from neuronet.library import NEW, quirk_names, quirks_of, require_revision

__all__ = ["Snapshot", "is_nnw", "read_hdf5", "read_model", "read_nnw", "write_hdf5", "write_model", "write_nnw"]


def is_nnw(path: FilePath) -> bool:
    """Whether the file starts like a .nnw model, whatever its name."""
    return has_signature(first_bytes(path, SIGNATURE_SIZE))


def read_model(path: FilePath, revision: int | None = None, fixes: Iterable[str] = ()) -> Snapshot:
    """Reads an HDF5 or a .nnw model. The content decides which, not the name.

    A model from the MQL5 library gets the arithmetic of `revision`, if that is given. Any loses the quirks in `fixes`.
    """
    require_revision(revision)
    names, start = quirk_names(fixes), first_bytes(path, len(SIGNATURE))
    if start == SIGNATURE:
        return _fixed(_revised(read_hdf5(path), revision, path), names, path)
    if is_nnw(path):
        return _fixed(read_nnw(path, revision), names, path)
    problem = f"is neither an HDF5 model nor a .nnw model: {NO_SIGNATURE}" if start else "is empty"
    raise NeuroNetError(f"{path} {problem}. Give a file saved by neuronet, or by the MQL5 library's CNet::Save.")


def write_model(path: FilePath, snapshot: Snapshot, revision: int | None = None, fixes: Iterable[str] = ()) -> None:
    """Writes .nnw if the name ends so, for the library of `revision` with `fixes`, and otherwise HDF5."""
    require_revision(revision)
    if as_path(path).suffix.lower() == ".nnw":
        write_nnw(path, snapshot, revision, fixes)
    elif revision is not None or quirk_names(fixes):
        raise NeuroNetError(f"revision and fixes describe the library that will load a .nnw file, and {path} is none.")
    else:
        write_hdf5(path, snapshot)


def _revised(snapshot: Snapshot, revision: int | None, path: FilePath) -> Snapshot:
    origin = snapshot.origin
    if origin is None or revision is None or revision == origin.revision:
        return snapshot
    check_revision(snapshot.descriptions, revision, str(path))
    fixed = quirks_of(origin.revision or NEW) - snapshot.quirks
    return replace(snapshot, quirks=quirks_of(revision) - fixed, origin=replace(origin, revision=revision))


def _fixed(snapshot: Snapshot, fixes: frozenset[str], path: FilePath) -> Snapshot:
    fixes, flags = fixes & snapshot.quirks, snapshot.flags
    decoders = (layer for layer in snapshot.descriptions if layer.name in ("STEFlowNet", "STEFlowNetDecoder"))
    if "decoder_width" in fixes and any(len(layer.windows) > 2 for layer in decoders):
        raise NeuroNetError(f"Cannot load {path}. Fixing decoder_width changes its shapes; load it without that.")
    if "live_norms" in fixes:  # TrainMode now reaches the parts that the quirk kept it from
        flags = {k: on if k.endswith("/waiting") else flags.get(k.partition("/")[0], on) for k, on in flags.items()}
    return replace(snapshot, quirks=snapshot.quirks - fixes, flags=flags)

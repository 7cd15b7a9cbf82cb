"""Model files. Nothing here needs a device."""

from neuronet.errors import NeuroNetError
from neuronet.formats.hdf5 import SIGNATURE, read_hdf5, write_hdf5
from neuronet.formats.nnw import is_nnw, read_nnw
from neuronet.formats.snapshot import Snapshot
from neuronet.formats.source import FilePath, read_bytes

__all__ = ["Snapshot", "is_nnw", "read_hdf5", "read_model", "read_nnw", "write_hdf5"]


def read_model(path: FilePath) -> Snapshot:
    """Reads an HDF5 or a .nnw model. The content decides which, not the name."""
    start = read_bytes(path, len(SIGNATURE))
    if start == SIGNATURE:
        return read_hdf5(path)
    if is_nnw(path):
        return read_nnw(path)
    problem = "is neither an HDF5 model nor a .nnw model" if start else "is empty"
    raise NeuroNetError(f"{path} {problem}. Give a file saved by neuronet, or by the MQL5 library's CNet::Save.")

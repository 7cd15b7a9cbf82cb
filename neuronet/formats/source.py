"""Reading a model file's bytes, with the errors that every format shares."""

import os
import stat
from pathlib import Path

from neuronet.errors import NeuroNetError

FilePath = str | os.PathLike[str]


def read_bytes(path: FilePath, limit: int = -1) -> bytes:
    """The first `limit` bytes of a regular file, or all of them."""
    try:
        # A pipe would block, and a device need never end.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise NeuroNetError(f"{path} is not a file. Give the path of a .h5 or .nnw model.")
        with Path(path).open("rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        raise NeuroNetError(f"The model file {path} does not exist. Check the path.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise NeuroNetError(f"Cannot read {path}: {reason}. Check the path and its permissions.") from error

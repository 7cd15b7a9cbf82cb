"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neuronet.errors import NeuroNetError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path to write. It replaces `path` only if the block ends without an error."""
    target = Path(path)
    if not target.name:
        raise NeuroNetError(f"Cannot write {str(path)!r}: give a file's name.")
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise NeuroNetError(f"Cannot write {target}: {reason}. Check the folder and its free space.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()

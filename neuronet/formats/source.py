"""Opening a model file, with the limit that every format shares."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, reading

MOST_BYTES = 2**33
MODEL_SUFFIXES = (".nnw", ".h5", ".hdf5")


@contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    with reading(path) as file:
        if (size := os.fstat(file.fileno()).st_size) > MOST_BYTES:
            raise NeuroNetError(f"{path} has {size:,} bytes, and the limit is {MOST_BYTES:,}. Check the path.")
        yield file


def first_bytes(path: FilePath, count: int) -> bytes:
    with opened(path) as file:
        return file.read(count)

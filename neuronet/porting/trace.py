"""Recordings of a net's inputs and outputs: NumPy archives, and what tools/Trace.mq5 writes."""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath
from neuronet.formats.snapshot import Floats
from neuronet.formats.source import opened
from neuronet.inputs import as_floats

SIGNATURE = b"NNTRACE1"
MOST_BYTES = 2**31  # once unpacked
MOST_ROWS = 10**6

_ROW_HEAD = struct.Struct("<16sI")  # an array's name, padded with spaces, and the number of values that follow
_FLAGS = ("train_mode", "cleared")
_BY_LAYER = re.compile(r"(layer|membrane|noise)_([0-9]{1,6})")
_OTHERS = ("inputs", "inputs2", "targets", "noise", "pre_spike", "after_clear")


@dataclass(frozen=True)
class Trace:
    source: str
    arrays: dict[str, Floats]  # each [steps, values]
    train_mode: bool | None
    cleared: bool  # before the first step

    @property
    def steps(self) -> int:
        return len(self.arrays["inputs"])

    def row(self, name: str, step: int) -> Floats | None:
        return self.arrays[name][step] if name in self.arrays else None

    def check_sizes(self, sizes: Sequence[int]) -> None:
        """Against those of a net's layers."""
        expected = {"inputs": sizes[0]} | dict.fromkeys(("targets", "after_clear", "pre_spike"), sizes[-1])
        expected |= {f"{kind}_{index}": size for index, size in enumerate(sizes) for kind in ("layer", "membrane")}
        for name, array in self.arrays.items():
            if name.startswith(("layer_", "membrane_")) and name not in expected:
                problem = f"it has {name}, and the model has layers 0 to {len(sizes) - 1}"
            elif array.shape[1] != expected.get(name, array.shape[1]):
                problem = f"its {name} has {array.shape[1]} values a step, where the model has {expected[name]}"
            else:
                continue
            raise NeuroNetError(
                f"{self.source} is not a trace of this model: {problem}. Give the one recorded from it."
            )


def read_trace(path: FilePath) -> Trace:
    with opened(path) as file:
        start = file.read(len(SIGNATURE))
        try:
            if start == SIGNATURE:
                arrays = _from_script(file)
            elif start.startswith(b"PK"):
                arrays = _from_archive(file)
            else:
                raise NeuroNetError(f"{path} is not a trace. Give an .npz file, or one written by tools/Trace.mq5.")
        except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise NeuroNetError(f"Cannot read the trace {path}: {error}. Record or copy it again.") from None
    flags = {name: bool(arrays.pop(name).any()) for name in _FLAGS if name in arrays}
    if not any(name.startswith("layer_") and name != "layer_0" for name in arrays) or "inputs" not in arrays:
        raise NeuroNetError(f"{path} is not a trace: it needs the arrays inputs and layer_1, layer_2, ...")
    steps = len(np.atleast_1d(arrays["inputs"]))
    for name, array in arrays.items():
        if array.ndim < 2 or len(array) != steps or not array.size:
            raise NeuroNetError(
                f"The trace {path} has {name} of shape {list(array.shape)}, where a row for each of its {steps} steps"
                " belongs. Record it again."
            )
    rows = {name: array.reshape(steps, -1) for name, array in arrays.items()}
    return Trace(str(path), rows, flags.get("train_mode"), flags.get("cleared", False))


def _is_used(name: str) -> bool:
    return name in _FLAGS + _OTHERS or bool(_BY_LAYER.fullmatch(name))


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {MOST_BYTES:,}")


def _from_archive(file: BinaryIO) -> dict[str, Floats]:
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        _check_size(sum(member.file_size for member in archive.zip.infolist()))
        return {name: as_floats(f"The trace's {name}", archive[name]) for name in archive if _is_used(name)}


def _from_script(file: BinaryIO) -> dict[str, Floats]:
    rows: dict[str, list[Floats]] = {}
    for name, values in _rows(file):
        rows.setdefault(name, []).append(values)
    return {name: np.stack(found) for name, found in rows.items() if _is_used(name)}


def _rows(file: BinaryIO) -> Iterator[tuple[str, Floats]]:
    end = file.seek(0, io.SEEK_END)
    _check_size(end)
    file.seek(len(SIGNATURE))
    for _ in range(MOST_ROWS):
        start, head = file.tell(), file.read(_ROW_HEAD.size)
        name, count = _ROW_HEAD.unpack(head.ljust(_ROW_HEAD.size))
        if len(head) < _ROW_HEAD.size or 4 * count > end - file.tell():
            raise ValueError(f"it is cut short at byte {start}")
        if name.rstrip() == b"end":
            return
        yield name.rstrip().decode("ascii"), np.frombuffer(file.read(4 * count), "<f4")
    raise ValueError(f"it has more than {MOST_ROWS:,} rows, which is the limit")

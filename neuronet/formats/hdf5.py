"""The native model file: HDF5 with one dataset for each array and one JSON document for the rest."""

import io
import json
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, replacing
from neuronet.formats.snapshot import Floats, Snapshot
from neuronet.formats.source import first_bytes
from neuronet.library import NEW, OLD, Origin

FORMAT = "neuronet-model"
FORMAT_VERSION = 1
SIGNATURE = b"\x89HDF\r\n\x1a\n"

_DOCUMENT, _REMAINDER = "model", "nnw_remainder"
_MAX_DEPTH = 64


class _InvalidError(Exception):
    """Datasets that do not make a model."""


def write_hdf5(path: FilePath, snapshot: Snapshot) -> None:
    """Writes the whole file or nothing. With one HDF5 library, equal snapshots give equal bytes."""
    try:
        datasets = _datasets(snapshot)
        _to_snapshot(dict(datasets))  # never replace a good file with one that would not load
    except (TypeError, ValueError, _InvalidError) as error:
        raise NeuroNetError(
            f"Cannot save {path}: {error}. Arrays must agree in shape, and settings must be plain JSON values."
        ) from error
    # Built in memory, because the HDF5 library does not recover from a full disk.
    image = io.BytesIO()
    # The 1.10 format puts a checksum on all of its own structures.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = np.int32(FORMAT_VERSION)
        groups = {"": file.id}
        for name in sorted(datasets):
            _write_dataset(groups, name, datasets[name])
    with replacing(path) as temporary:
        temporary.write_bytes(image.getvalue())


def _datasets(snapshot: Snapshot) -> dict[str, NDArray[Any]]:
    document = {
        "descriptions": [description.to_dict() for description in snapshot.descriptions],
        "quirks": sorted(snapshot.quirks),
        "flags": {path: bool(flag) for path, flag in snapshot.flags.items()},
        "settings": snapshot.settings,
        "counters": snapshot.counters,
    }
    if origin := snapshot.origin:
        document["origin"] = {"revision": origin.revision, "layout": origin.layout}
    text = json.dumps(document, sort_keys=True, default=_plain_number)
    floats: dict[str, object] = {f"arrays/{path}": array for path, array in snapshot.arrays.items()}
    floats |= {f"moments/{path}": moments for path, moments in snapshot.moments.items() if moments}
    for streams, state in snapshot.states.items():
        floats |= {f"states/{streams}/{path}": array for path, array in state.items()}
    datasets: dict[str, NDArray[Any]] = {name: np.asarray(value, "<f4", order="C") for name, value in floats.items()}
    if origin and origin.remainder:
        datasets[_REMAINDER] = np.frombuffer(origin.remainder, np.uint8)
    return datasets | {_DOCUMENT: np.frombuffer(text.encode(), np.uint8)}


def _plain_number(value: object) -> object:
    if not isinstance(value, np.generic):
        raise TypeError(f"a {type(value).__name__} cannot be stored")
    return value.item()


# The low-level interface is used below because it is several times faster over a thousand small arrays.
def _group(groups: dict[str, Any], name: str) -> Any:
    if name not in groups:
        parent, _, leaf = name.rpartition("/")
        options = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
        options.set_obj_track_times(False)
        groups[name] = h5py.h5g.create(_group(groups, parent), leaf.encode(), gcpl=options)
    return groups[name]


def _write_dataset(groups: dict[str, Any], name: str, array: NDArray[Any]) -> None:
    parent, _, leaf = name.rpartition("/")
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_obj_track_times(False)
    if array.ndim and array.size:
        # Only chunked data can carry a checksum.
        options.set_chunk(array.shape)
        options.set_fletcher32()
    space, dtype = h5py.h5s.create_simple(array.shape), h5py.h5t.py_create(array.dtype)
    dataset = h5py.h5d.create(_group(groups, parent), leaf.encode(), dtype, space, dcpl=options)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array)
    dataset.close()  # which places its data, so the layout must not wait for a profiler to let go of this frame


def read_hdf5(path: FilePath) -> Snapshot:
    """Reads nothing outside the file, and allocates no more for arrays than the file's own size."""
    if first_bytes(path, len(SIGNATURE)) != SIGNATURE:
        raise NeuroNetError(f"{path} is not an HDF5 file. Give a model saved by neuronet.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            _check_format(file, path)
            datasets = _read_datasets(file.id, Path(path).stat().st_size)
        return _to_snapshot(datasets)
    except _InvalidError as error:
        raise NeuroNetError(f"{path} is not a valid model: {error}. Save it again with neuronet.") from None
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        # h5py reports damage under any of these, depending on where it meets it.
        raise NeuroNetError(f"{path} is cut short or damaged ({error}). Copy or save it again.") from error


def _check_format(file: Any, path: FilePath) -> None:
    name, version = file.attrs.get("format"), file.attrs.get("format_version")
    if not isinstance(name, bytes | str) or name not in (FORMAT, FORMAT.encode()):
        raise NeuroNetError(f"{path} is an HDF5 file, but not a neuronet model. Give a file saved by Net.save.")
    if not isinstance(version, np.integer) or version < 1:
        raise _InvalidError("it has no format version")
    if version > FORMAT_VERSION:
        raise NeuroNetError(
            f"{path} has format version {version}, and this neuronet reads up to {FORMAT_VERSION}. Upgrade neuronet."
        )


def _read_datasets(root: Any, budget: int) -> dict[str, NDArray[Any]]:
    """Every dataset by name. Together they may not declare more than `budget` bytes."""
    datasets: dict[str, NDArray[Any]] = {}
    pending, seen = [("", root)], set()
    while pending:
        prefix, group = pending.pop()
        for link in group:
            name = prefix + link.decode()
            if group.links.get_info(link).type != h5py.h5l.TYPE_HARD:
                raise _InvalidError(f"{name} is a soft or external link")
            item = h5py.h5o.open(group, link)
            if isinstance(item, h5py.h5d.DatasetID):
                datasets[name] = _read_dataset(item, name, budget)
                budget -= datasets[name].nbytes
            elif isinstance(item, h5py.h5g.GroupID) and item not in seen and name.count("/") < _MAX_DEPTH:
                seen.add(item)
                pending.append((f"{name}/", item))
            else:
                raise _InvalidError(f"{name} is neither an array nor part of a plain tree of groups")
    return datasets


def _read_dataset(dataset: Any, name: str, budget: int) -> NDArray[Any]:
    options = dataset.get_create_plist()
    layout = options.get_layout()
    if layout == h5py.h5d.VIRTUAL or options.get_external_count():
        raise _InvalidError(f"{name} uses virtual or external storage")
    # Other filters can expand without bound, and can make the library load plug-ins.
    if any(options.get_filter(i)[0] != h5py.h5z.FILTER_FLETCHER32 for i in range(options.get_nfilters())):
        raise _InvalidError(f"{name} is compressed")
    dtype, shape = np.dtype(np.uint8 if name in (_DOCUMENT, _REMAINDER) else np.float32), dataset.shape
    if shape is None or dataset.dtype.newbyteorder("=") != dtype:
        raise _InvalidError(f"{name} is not an array of {dtype}")
    size = math.prod(shape) * dtype.itemsize
    chunk = math.prod(options.get_chunk()) * dtype.itemsize if layout == h5py.h5d.CHUNKED else 0
    if max(size, chunk) > budget or size > dataset.get_storage_size():
        raise _InvalidError(f"{name} declares {max(size, chunk)} bytes, more than the file holds for it")
    array = np.empty(shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def _to_snapshot(datasets: dict[str, NDArray[Any]]) -> Snapshot:
    if _DOCUMENT not in datasets:
        raise _InvalidError(f"its dataset {_DOCUMENT!r} is missing")
    snapshot = _from_document(datasets.pop(_DOCUMENT).tobytes(), datasets.pop(_REMAINDER, np.empty(0)).tobytes())
    # Sorted, so that arrays come before their moments.
    for name, array in sorted(datasets.items()):
        _place(snapshot, name, array)
    return snapshot


def _place(snapshot: Snapshot, name: str, array: Floats) -> None:
    match name.split("/", 1):
        case ["arrays", path]:
            snapshot.arrays[path] = array
        case ["moments", path]:
            parameter = snapshot.arrays.get(path)
            if parameter is None or array.shape not in ((1, *parameter.shape), (2, *parameter.shape)):
                raise _InvalidError(f"{name} matches no parameter")
            snapshot.moments[path] = tuple(array[index, ...] for index in range(len(array)))
        case ["states", rest]:
            streams, _, path = rest.partition("/")
            if not path or not array.ndim or streams != str(len(array)):
                raise _InvalidError(f"{name} does not have one row for each stream")
            snapshot.states.setdefault(len(array), {})[path] = array
        case _:
            raise _InvalidError(f"{name} is not part of the format")


def _from_document(text: bytes, remainder: bytes) -> Snapshot:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise _InvalidError(f"its dataset {_DOCUMENT!r} is not JSON") from None

    def entry(name: str, container: type, items: type | tuple[type, ...]) -> Any:
        value: Any = document.get(name) if isinstance(document, dict) else None
        members = value.values() if isinstance(value, dict) else value
        if not isinstance(value, container) or not all(isinstance(member, items) for member in members):
            raise _InvalidError(f"its {name} are missing or malformed")
        return value

    try:
        descriptions = [LayerDescription.of(fields) for fields in entry("descriptions", list, dict)]
    except NeuroNetError as error:
        raise _InvalidError(str(error).rstrip(".?")) from None
    settings = entry("settings", dict, object)
    origin = Origin(NEW, NEW) if settings.get("ported") else None  # as files of this format version may also say it
    return Snapshot(
        descriptions,
        quirks=frozenset(entry("quirks", list, str)),
        flags=entry("flags", dict, bool),
        settings=settings,
        counters=entry("counters", dict, (int, float)),
        origin=_origin(entry("origin", dict, object), remainder) if "origin" in document else origin,
    )


def _origin(fields: dict[str, Any], remainder: bytes) -> Origin:
    revision, layout = fields.get("revision"), fields.get("layout")
    if revision not in (OLD, NEW, None) or layout not in (OLD, NEW):
        raise _InvalidError("its origin is malformed")
    return Origin(revision, layout, remainder)

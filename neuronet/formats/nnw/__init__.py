"""The MQL5 library's .nnw files.

Bytes become records (`parser`) and records a snapshot (`reading`); `writing` and `encoder` go the other way.
Both follow the layers' schemas, of which each family has a file.
"""

import logging
import struct
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, replacing
from neuronet.formats.nnw import attention, embedding, mgrflownet, remainder  # noqa: F401 (they register schemas)
from neuronet.formats.nnw.defects import dependence
from neuronet.formats.nnw.encoder import encode
from neuronet.formats.nnw.parser import parse
from neuronet.formats.nnw.promise import check_arithmetic, check_loadable
from neuronet.formats.nnw.reading import paired, to_snapshot
from neuronet.formats.nnw.records import Buffer
from neuronet.formats.nnw.revisions import check_revision, evident_revision
from neuronet.formats.nnw.schema import Blueprint
from neuronet.formats.nnw.writing import to_records
from neuronet.formats.snapshot import Snapshot
from neuronet.formats.source import opened
from neuronet.library import NEW, OLD, Origin, quirk_names, quirks_of


def read_nnw(path: FilePath, revision: int | None = None) -> Snapshot:
    """The model with all the quirks of its revision. Where that is neither given nor evident, they are 2026's."""
    with opened(path) as file:
        return read_stream(file, str(path), revision)


def read_stream(file: BinaryIO, source: str, revision: int | None = None) -> Snapshot:
    net = parse(file, source)
    revision = revision or evident_revision(net)
    snapshot, blueprint = to_snapshot(net, revision or net.layout or NEW, source)
    check_revision(snapshot.descriptions, revision, source)
    if revision is None and not (quirks_of(OLD) ^ quirks_of(NEW)) & dependence(blueprint).keys():
        revision = blueprint.revision
    snapshot.quirks, layout = quirks_of(revision or NEW), net.layout or blueprint.revision
    snapshot.origin = Origin(revision, layout, remainder.difference(file, net, to_records(snapshot, blueprint, layout)))
    if net.from_articles:
        message = "%s has the GRUs of the articles' own code. They compute the same here, but Clear resets their state."
        logging.getLogger("neuronet").warning(message, source)
    return snapshot


def blueprint_of(snapshot: Snapshot, revision: int) -> Blueprint:
    """The descriptions come from a net that was built, or from a file that anyone may have edited."""
    blueprint = Blueprint(revision, snapshot.settings.get("neck_batches", {}))
    for index, layer in enumerate(snapshot.descriptions):
        try:
            blueprint.add(layer)
        except (NeuroNetError, ValueError, LookupError, ZeroDivisionError, AttributeError) as error:
            raise NeuroNetError(
                f"Layer {index} ({layer.name}) cannot be a .nnw record: {str(error).rstrip('.')}."
            ) from None
    return blueprint


def write_nnw(path: FilePath, snapshot: Snapshot, revision: int | None = None, fixes: Iterable[str] = ()) -> None:
    """Writes the whole file or nothing, for the library of that revision with those quirks fixed."""
    origin, patches = snapshot.origin or Origin(None, NEW), quirk_names(fixes)
    revision = revision or origin.revision or NEW
    layout = origin.layout if snapshot.origin and origin.revision in (None, revision) else revision
    with replacing(path) as temporary:
        try:
            blueprint = blueprint_of(snapshot, revision)
            check_arithmetic(snapshot, blueprint, patches)
            plain = to_records(snapshot, blueprint, layout)
            if remainder.fits(origin.remainder, plain):
                sections = remainder.restored(origin.remainder, plain)
            else:
                check_loadable(plain, revision)
                sections = encode(plain)
            with temporary.open("wb") as file:
                file.writelines(sections)
        except NeuroNetError as error:
            raise NeuroNetError(f"Cannot save {path}. {error}") from None
        except (ValueError, MemoryError, struct.error) as error:
            raise NeuroNetError(f"Cannot save {path}: it is damaged ({error}). Convert or save it again.") from None


def count_not_finite(path: FilePath, blueprint: Blueprint) -> dict[str, int]:
    """NaNs and infinities in all of a file's buffers, by the path of their layer. A snapshot has none."""
    counts = dict.fromkeys(blueprint.parts, 0)
    with opened(path) as file:
        for top, layer in zip(blueprint.elements, parse(file, str(path)).layers, strict=True):
            for element, record in paired(top, layer):
                own = [record.output, record.previous_output, record.gradient, *record.fields.values()]
                places = {element.path: [*own, *record.fields.get("moments", ())]}
                if element.outgoing:
                    places.setdefault(element.outgoing.path, []).extend([record.outgoing, *record.outgoing_moments])
                for place, values in places.items():
                    buffers = (np.asarray(value) for value in values if isinstance(value, Buffer))
                    counts[place] += sum(int(buffer.size - np.isfinite(buffer).sum()) for buffer in buffers)
    return counts

"""What a file's types, activations and optimisers tell of the revision of the library that saved it."""

from collections.abc import Sequence

from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.records import NetRecord, Record
from neuronet.library import NEW, OLD

_LAST_OLD_TYPE, _LAST_OLD_ACTIVATION, _LAST_OLD_OPTIMIZATION = 0x7926, 2, 2


def is_later_type(code: int) -> bool:
    return code > _LAST_OLD_TYPE


def rules_out_2024(record: Record) -> bool:
    return (
        is_later_type(record.code)
        or record.activation > _LAST_OLD_ACTIVATION
        or record.optimization > _LAST_OLD_OPTIMIZATION
    )


def evident_revision(net: NetRecord) -> int | None:
    if any(map(rules_out_2024, net.layers)):
        return None if net.layout == OLD else NEW  # with the old layout, it is from between the two
    return net.layout


def check_revision(layers: Sequence[LayerDescription], revision: int | None, source: str) -> None:
    for index, layer in enumerate(layers):
        if revision == OLD and is_later_type(layer.type):
            raise NeuroNetError(
                f"{source} is not of the {OLD} revision, which has no {layer.name} (layer {index}). Use revision {NEW}."
            )

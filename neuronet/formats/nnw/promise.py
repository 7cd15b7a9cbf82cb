"""Saving as .nnw promises that the library will load the file and compute the same. These checks keep the promise."""

import logging

from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.defects import dependence
from neuronet.formats.nnw.records import NetRecord
from neuronet.formats.nnw.revisions import rules_out_2024
from neuronet.formats.nnw.schema import Blueprint
from neuronet.formats.nnw.steflownet import DECODER
from neuronet.formats.snapshot import Snapshot
from neuronet.library import NEW, OLD, quirks_of

_NORMS = ("BatchNormOCL", "BatchNormWithNoise")
_DIALECT = 'Build and train it with dialect="mql5" (--dialect mql5), or save it as .h5.'


def check_arithmetic(snapshot: Snapshot, blueprint: Blueprint, fixes: frozenset[str]) -> None:
    target, places = quirks_of(blueprint.revision) - fixes, dependence(blueprint)
    # A net without cached_params gets its caches computed as it is written.
    lacking = sorted((target - snapshot.quirks - {"cached_params"}) & places.keys())
    extra = sorted((snapshot.quirks - target) & places.keys())
    opening = f"The {blueprint.revision} library would compute other outputs:"

    def listed(quirks: list[str]) -> str:
        return ", ".join(f"{quirk} (layer {places[quirk][0].partition('/')[0]})" for quirk in quirks)

    if extra:
        remedy = "Leave them out of fixes" if fixes.intersection(extra) else "Save it for its own revision"
        raise NeuroNetError(f"{opening} the net depends on quirks that it lacks: {listed(extra)}. {remedy}.")
    if lacking:
        patched = f" If your library is patched, say so with fixes={lacking} (--fixes {','.join(lacking)})."
        remedy = _DIALECT if blueprint.revision == NEW else "Only a net loaded from that revision has them."
        can_patch = not snapshot.settings.get("norm_epsilon") and "decoder_width" not in lacking
        raise NeuroNetError(
            f"{opening} it has quirks that the net lacks: {listed(lacking)}. {remedy}{patched * can_patch}"
        )
    training, live = snapshot.settings.get("training"), sorted(target & places.keys() & {"live_norms", "norm_always"})
    if live and isinstance(training, dict) and training.get("freeze_statistics"):
        raise NeuroNetError(f"{opening} it cannot freeze the statistics of {listed(live)}. Unset freeze_statistics.")
    norms = {path: part.layer.batch for path, part in blueprint.parts.items() if part.layer.name in _NORMS}
    # The Norm that takes the raw inputs has no epsilon.
    padded = [path for path, batch in norms.items() if batch > 1 and path != "1"]
    if padded and snapshot.settings.get("norm_epsilon"):
        raise NeuroNetError(
            f"{opening} the Norm {padded[0]} adds an epsilon to its variance, and it does not. {_DIALECT}"
        )
    if any(snapshot.flags.get(f"{path}/waiting") for path in norms):
        message = "The net is untrained. Once loaded, its Norms take their empty statistics for a full batch's."
        logging.getLogger("neuronet").warning(message)


def check_loadable(net: NetRecord, revision: int) -> None:
    for index, layer in enumerate(net.layers):
        opening = f"The {revision} library could not load layer {index} ({layer.name}):"
        if layer.name == DECODER:
            raise NeuroNetError(f"{opening} a decoder loses its encoder there. Use one STEFlowNet, or save as .h5.")
        if any(value == [] for record in layer.walk() for value in record.fields.values() if isinstance(value, list)):
            raise NeuroNetError(f"{opening} it rejects the empty list of a single stage. Add one, or save as .h5.")
        if net.layout == OLD and (layer.fields.get("variables", 1) > 1 or (revision == OLD and rules_out_2024(layer))):
            raise NeuroNetError(
                f"{opening} it lacks that type, activation or optimiser, or more than one variable. Save for {NEW}."
            )

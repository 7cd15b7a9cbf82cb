"""Between a model on the device and a Snapshot on the host."""

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from neuronet.building import Design
from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.formats import Snapshot, is_nnw, read_model
from neuronet.inputs import whole_number
from neuronet.layers import Layer
from neuronet.layers.neurons import Norm
from neuronet.layers.quirks import QUIRKS, Quirks, quirk_names
from neuronet.model import Model, shaped
from neuronet.settings import Training, checked_amount

_COUNTS = ("updates", "draws", "errors_seen")


def snapshot(model: Model) -> Snapshot:
    settings = {"training": asdict(model.training), "norm_epsilon": model.design.epsilon, "seed": model.seed}
    settings |= {"neck_batches": dict(model.design.neck_batches)} if model.design.neck_batches else {}
    return Snapshot(
        descriptions=list(model.descriptions),
        quirks=model.quirks.names,
        arrays=model.arrays(),
        moments={
            path: tuple(model.arena.read(moment).reshape(parameter.shape) for moment in parameter.moments)
            for path, parameter in model.parameters.items()
        },
        states={
            streams: {path: state.fetch(model.state(streams)) for path, state in model.states.items()}
            for streams in sorted(model.used_states)
        },
        flags=model.flags(),
        settings=settings | {"ported": model.quirks.ported, "cleared": model.was_cleared},
        counters={name: getattr(model, name) for name in (*_COUNTS, "average_error")},
    )


def load(context: Context, path: str | os.PathLike[str], fixes: frozenset[str], training: Training | None) -> Model:
    saved = read_model(path)
    if is_nnw(path):
        saved = replace(saved, quirks=frozenset(QUIRKS), settings=saved.settings | {"ported": True})
    try:
        model = _model_for(context, replace(saved, quirks=saved.quirks - fixes), training)
        if is_nnw(path) and saved.states:  # the library saves only some of its state
            start = {name: np.full((1, *state.shape), state.start, np.float32) for name, state in model.states.items()}
            saved.states = {1: start | saved.states[1]}
        restore(model, saved)
    except NeuroNetError as error:
        reshaping = Quirks(saved.quirks & fixes).shapes_arrays
        hint = f" Fixing {' or '.join(reshaping)} can change shapes; load it without that." if reshaping else ""
        raise NeuroNetError(f"Cannot load {path}. {error}{hint}") from None
    if Quirks(saved.quirks & fixes).inner_layers_stay_live:
        for layer in model.layers:
            layer.TrainMode(layer.training)  # now reaches the Norms that the quirk kept it from
    return model


def _model_for(context: Context, saved: Snapshot, training: Training | None) -> Model:
    """A model of the saved layers and settings, with nothing in it yet."""
    settings: dict[str, Any] = saved.settings
    try:
        training = training or Training(**settings.get("training", {}))
    except TypeError as error:
        raise NeuroNetError(f"Its training settings are damaged: {error}.") from None
    quirks = Quirks(quirk_names(saved.quirks), bool(settings.get("ported")))
    epsilon = checked_amount("Its norm_epsilon", settings.get("norm_epsilon", 0.0))
    batches = {
        index: whole_number("A neck's batch", batch, 0) for index, batch in settings.get("neck_batches", {}).items()
    }
    seed = whole_number("Its seed", settings.get("seed", 0), 0)
    return Model(context, saved.descriptions, Design(quirks, epsilon, batches), seed, training)


def restore(model: Model, saved: Snapshot) -> None:
    """Everything but the settings. Changes nothing unless all of it fits."""
    if list(saved.descriptions) != model.descriptions:
        raise NeuroNetError("The snapshot is of a net with other layers.")
    # Arrays that only a quirk uses are passed over when it has been fixed.
    arrays = {path: shaped(path, _entry(saved.arrays, path), variable.shape) for path, variable in model.shared.items()}
    moments = [
        (moment, shaped(path, values, parameter.shape))
        for path, parameter in model.parameters.items()
        if len(saved.moments.get(path, ())) == len(parameter.moments)
        for moment, values in zip(parameter.moments, saved.moments[path], strict=True)
    ]
    states = {
        streams: {
            path: shaped(path, _entry(found, path), (streams, *state.shape)) for path, state in model.states.items()
        }
        for streams, found in saved.states.items()
    }
    counts = {name: whole_number(f"Its counter {name!r}", saved.counters.get(name, 0), 0) for name in _COUNTS}

    model.arena.zero()
    model.set_arrays(arrays)
    for moment, values in moments:
        model.arena.write(moment, values)
    vars(model).update(counts, average_error=float(saved.counters.get("average_error", 0.0)))
    model.was_cleared = bool(saved.settings.get("cleared"))
    model.used_states = set(states)
    for streams, found in states.items():
        for path, values in found.items():
            model.states[path].put(model.state(streams), values)
    for streams in set(model.state_arenas) - set(states):
        model.renew(streams)
    _restore_flags(model, saved.flags)


def _entry(arrays: dict[str, Any], path: str) -> Any:
    if path not in arrays:
        raise NeuroNetError(f"It lacks the array {path!r}.")
    return arrays[path]


def _restore_flags(model: Model, flags: dict[str, bool]) -> None:
    for path, part in model.parts.items():
        part.training = flags.get(path, model.parts.get(path.rpartition("/")[0], part).training)
        if isinstance(part, Norm) and part.held:
            part.waiting = flags.get(f"{path}/waiting", False)
    Layer.mode_changes += 1
